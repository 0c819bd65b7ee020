//! Giving a shard a new block. This is the one way in which a table grows, shrinks, drops idle keys and evicts.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::block::{Block, JOURNAL_WORDS, copy_words, table_words};
use super::group::GROUP;
use super::memory::MAX_BLOCK_WORDS;
use super::scan::{Contents, Scan};
use super::stored_rule::{MAX_RULES, RULE_WORDS};
use super::transaction::Transaction;
use super::{Memory, Shape, Shard};
use crate::algorithm::{Growth, Heap, Relocation};
use crate::{Error, ErrorKind, MAX_LIMITS, Result};

/// While there is room, a key is kept this long after it goes idle, since it may well call again.
pub(super) const GRACE_NS: u64 = 1_000_000_000;
/// After a vain search for a key to evict, the wait before the next, for each record searched.
const FULL_NS_PER_RECORD: u64 = 20_000;
/// Replacing a shared block takes a lock that all shards share, so they start larger. One that cannot grow gives the
/// spare slots' words to logs.
const SMALLEST_SHARED_CAPACITY: usize = 48;
/// A shared block of this size has room for a key with a few limits and their merged logs.
#[cfg(feature = "shared")]
pub(crate) const SMALL_BLOCK_WORDS: usize = 1000;
/// A log is merged before keys are evicted for it once it has an entry for this many words of its block.
const WORDS_PER_LOG_ENTRY: usize = 16;
/// What logs are merged down to when nothing is left to evict.
const FEWEST_LOG_ENTRIES: usize = 2;
/// An eviction takes a tenth of the keys, so a refusal's mark lasts about as long as a key does.
const EVICTIONS_PER_AGEING: u32 = 3;

/// What a call needs of a block, beyond what is in it.
#[derive(Clone, Copy, Default)]
pub(super) struct Need {
    pub slots: usize,
    pub rules: usize,
    pub heap_words: usize,
    pub journal_words: usize,
}

#[derive(Clone, Copy)]
struct Layout {
    capacity: usize,
    rules: usize,
    words: usize,
}

/// How much room a layout leaves for more.
#[derive(Clone, Copy)]
enum Slack {
    /// For a small table, or one whose keys keep changing: rebuilds should be rare, and in a file rarer still.
    Ample,
    Usual,
    Tight,
    /// Only keys that must not be evicted are left.
    None,
}

impl Layout {
    fn new<M: Memory>(contents: Contents, need: Need, slack: Slack) -> Self {
        let (records, heap) = (contents.records + need.slots, contents.heap_words + need.heap_words);
        let (capacity, spare_heap) = match slack {
            Slack::Ample => (records * 16 / 7, heap / 2 + records + if M::SHARED { 512 } else { 128 }),
            Slack::Usual => (records * 10 / 7, heap / 2 + records),
            Slack::Tight => (records * 9 / 7, heap / 8 + records / 8),
            Slack::None => (records * 8 / 7, 0),
        };
        let rules = contents.rules + need.rules;
        let rules = match slack {
            Slack::Ample | Slack::Usual if rules > MAX_LIMITS => {
                (rules + rules / 2).min(MAX_RULES.max(rules))
            }
            Slack::Tight => rules + rules / 8,
            _ => rules,
        };
        let is_roomy = matches!(slack, Slack::Ample | Slack::Usual);
        let smallest = if M::SHARED && is_roomy { SMALLEST_SHARED_CAPACITY } else { GROUP };
        let capacity = (capacity + 1).max(smallest).next_multiple_of(8);
        let journal = if M::SHARED { need.journal_words.max(JOURNAL_WORDS) } else { 0 };
        let heap = if heap > 0 { heap + spare_heap } else { 0 };
        let words = table_words(capacity) + rules * RULE_WORDS + heap + journal;
        Self { capacity, rules, words: words.next_multiple_of(8) }
    }

    fn roomy<M: Memory>(scan: &Scan, need: Need) -> Self {
        let records = scan.contents.records;
        let slack = if records < 512 || scan.idle > records / 8 { Slack::Ample } else { Slack::Usual };
        Self::new::<M>(scan.contents, need, slack)
    }

    fn fits_in(&self, words: usize) -> bool {
        self.words <= words && self.rules <= MAX_RULES
    }

    /// How many slots may be filled in all. Even a table of protected keys has some for newcomers to pass
    /// through, or each would cost a rebuild.
    fn fillable(&self, records: usize) -> usize {
        (self.capacity * 7 / 8).max(records + self.capacity / 32).min(self.capacity - 1)
    }
}

#[cold]
pub(super) fn full() -> Error {
    let message = "the store is full of keys that are paused, booked or holding a permit: raise max_bytes, \
                   or make room on a shared store's file system";
    Error::new(ErrorKind::StoreFull, message)
}

impl<'t, M: Memory> Transaction<'t, M> {
    /// Makes room for `need`: by growing if the budget allows, else by dropping every idle key, else by merging
    /// long logs, else by evicting. With `is_weighing`, the logs of the call's own keys get room for any cost.
    pub(super) fn grow_or_evict(
        &mut self,
        shard: &'t Shard,
        need: Need,
        own_keys: &[u64],
        is_weighing: bool,
    ) -> Result<()> {
        if need.slots > 0 && self.clock < shard.full_until.load(Relaxed) {
            return Err(full());
        }
        let weighed = if is_weighing { own_keys } else { &[] };
        let scan = self.scan(shard, GRACE_NS, Growth::Roomy, weighed)?;
        if self.install(shard, &scan, Layout::roomy::<M>(&scan, need), need)? {
            return Ok(());
        }
        let mut scan = self.scan(shard, 0, Growth::Tight, weighed)?;
        let (searched, old_words) = (scan.live.len() as u64, shard.shape.words());
        let tight = Layout::new::<M>(scan.contents, need, Slack::Tight);
        if self.install(shard, &scan, Layout { words: tight.words.max(old_words), ..tight }, need)? {
            return Ok(());
        }
        let mut evicted = 0;
        for words in [self.table.memory.budget().share(old_words), old_words] {
            let (block, layout) =
                (self.block_of(shard)?, |contents, slack| Layout::new::<M>(contents, need, slack));
            let fits = |contents| layout(contents, Slack::Tight).fits_in(words);
            let mut max_entries = (words / WORDS_PER_LOG_ENTRY).max(FEWEST_LOG_ENTRIES);
            scan.merge_logs(&block, max_entries);
            evicted += scan.evict(&block, own_keys, fits);
            while !fits(scan.contents) && max_entries > FEWEST_LOG_ENTRIES {
                max_entries = (max_entries / 4).max(FEWEST_LOG_ENTRIES);
                scan.merge_logs(&block, max_entries);
            }
            let evictions = shard.evictions.load(Relaxed).wrapping_add((evicted > 0).into());
            scan.ages = evicted > 0 && evictions.is_multiple_of(EVICTIONS_PER_AGEING);
            let layouts = [Slack::Tight, Slack::None].map(|slack| layout(scan.contents, slack));
            if let Some(fitting) = layouts.into_iter().find(|layout| layout.fits_in(words))
                && self.install(shard, &scan, Layout { words, ..fitting }, need)?
            {
                shard.evictions.store(evictions, Relaxed);
                self.table.memory.header().evicted.fetch_add(evicted as u64, Relaxed);
                self.table.unreported_evictions.fetch_add(evicted as u64, Relaxed);
                return Ok(());
            }
        }
        if M::SHARED && old_words == 0 {
            let message = "the shared store cannot grow: its file system is full, or max_bytes is too low";
            return Err(Error::new(ErrorKind::StoreFull, message));
        }
        if need.slots > 0 {
            shard.full_until.store(self.clock + searched * FULL_NS_PER_RECORD, Relaxed);
        }
        Err(full())
    }

    /// Drops the idle keys if that frees half the block.
    pub(super) fn sweep(&mut self, shard: &'t Shard) -> Result<()> {
        let scan = self.scan(shard, GRACE_NS, Growth::Roomy, &[])?;
        let layout = Layout::roomy::<M>(&scan, Need::default());
        self.schedule_sweep(shard, &scan);
        if scan.live.is_empty() {
            self.empty(shard)?;
        } else if layout.words <= shard.shape.words() / 2 {
            self.install(shard, &scan, layout, Need::default())?;
        }
        Ok(())
    }

    /// Takes the shard's block away.
    pub(super) fn empty(&mut self, shard: &'t Shard) -> Result<()> {
        shard.full_until.store(0, Relaxed);
        // SAFETY: the shard is locked, and `&mut self` shows that no view of its block is left.
        unsafe { self.table.memory.replace(shard, 0, self.wait, &mut |_, _| {}) }?;
        shard.compacted_at.store(self.clock, Relaxed);
        Ok(())
    }

    /// Has the memory put the shard's block, as it is, wherever suits it best.
    pub(super) fn move_block(&mut self, shard: &'t Shard) -> Result<()> {
        let old = self.block_of(shard)?;
        let mut build = |words: &[AtomicU64], shape: &Shape| {
            // SAFETY: the shard is locked, and the new words are not yet anybody's.
            unsafe { copy_words(old.run(0, old.size()), words) };
            shape.copy_from(old.shape);
        };
        // SAFETY: the shard is locked, `&mut self` shows that `old` is the only view, and it ends here.
        unsafe { self.table.memory.replace(shard, shard.shape.words(), self.wait, &mut build) }.map(drop)
    }

    pub(super) fn scan(&self, shard: &'t Shard, grace: u64, growth: Growth, weighed: &[u64]) -> Result<Scan> {
        let (block, relocation) = (self.block_of(shard)?, Relocation::unmerged(growth));
        Ok(Scan::new(&self.table.memory, &block, (self.clock, grace), relocation, weighed))
    }

    fn schedule_sweep(&self, shard: &Shard, scan: &Scan) {
        shard.sweep_at.store(self.clock + scan.mean_life + GRACE_NS, Relaxed);
    }

    fn install(&mut self, shard: &'t Shard, scan: &Scan, layout: Layout, need: Need) -> Result<bool> {
        if !layout.fits_in(MAX_BLOCK_WORDS - 1) {
            return Ok(false);
        }
        let old = self.block_of(shard)?;
        let history = [self.clock, old.tags().start.into(), std::ptr::from_ref(shard).addr() as u64];
        let seed = self.table.hash(history.map(u64::to_ne_bytes).as_flattened());
        let mut build = |words: &[AtomicU64], shape: &Shape| {
            let fillable = layout.fillable(scan.live.len() + need.slots);
            if let Some(new) = Block::format(words, shape, [layout.capacity, fillable, layout.rules], seed) {
                scan.copy(&old, &new);
            }
        };
        // SAFETY: the shard is locked, `&mut self` shows that `old` is the only view, and it ends here.
        let installed = unsafe { self.table.memory.replace(shard, layout.words, self.wait, &mut build) }?;
        if installed {
            shard.compacted_at.store(self.clock, Relaxed);
            self.schedule_sweep(shard, scan);
        }
        Ok(installed)
    }
}
