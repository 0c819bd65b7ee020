//! One call's hold on the shards of its keys. It reads, makes room if need be, and only then writes.

use std::ptr;
use std::sync::atomic::Ordering::{Relaxed, Release, SeqCst};

use arrayvec::ArrayVec;

use super::block::{Block, JOURNAL_WORDS, prefetch_probe, roll_back};
use super::rebuild::{Need, full};
use super::{LockWait, Memory, Shard, Table, damaged};
use crate::algorithm::PerLimit;
use crate::clock::Clock;
use crate::{MAX_LIMITS, Result, store};

/// In the `leader` of the first shard of a call: every write of the call stands.
const COMMITTED: u32 = u32::MAX;
/// More than the clocks of two cores ever differ by.
const MAX_SKEW_NS: u64 = 1_000_000;
/// A rebuild leaves each log room to grow, so afterwards only a log that leaves its slot needs words, and fewer
/// than this. Asking for more would fail in a small block that has room.
const WORDS_AFTER_REBUILD: usize = 32;

pub(super) struct Transaction<'t, M: Memory> {
    pub table: &'t Table<M>,
    /// Those that are locked. The first leads the others.
    shards: ArrayVec<&'t Shard, MAX_LIMITS>,
    pub wait: LockWait,
    rebuilds: usize,
    /// The time, read once the locks were held.
    pub clock: u64,
}

/// What one key of a call is about to take.
#[derive(Clone, Copy, Default)]
pub(super) struct Demand {
    pub hash: u64,
    pub new_slots: usize,
    pub new_rules: usize,
    pub heap_words: usize,
    /// How often a record is written.
    pub writes: usize,
}

impl<'t, M: Memory> Transaction<'t, M> {
    /// A transaction that holds nothing yet.
    #[inline(always)]
    pub(super) fn new(table: &'t Table<M>, wait: LockWait) -> Self {
        #[cfg(test)]
        super::fast::TRANSACTIONS.with(|count| count.set(count.get() + 1));
        Self { table, shards: ArrayVec::new(), wait, rebuilds: 0, clock: 0 }
    }

    pub(super) fn on_shard(table: &'t Table<M>, shard: &'t Shard, wait: LockWait) -> Result<Self> {
        let mut transaction = Self::new(table, wait);
        transaction.lock_one(shard).map(|()| transaction)
    }

    /// Locks the shards of some keys.
    #[inline(always)]
    pub(super) fn lock_keys(&mut self, hashes: impl Iterator<Item = u64> + Clone) -> Result<()> {
        let first = hashes.clone().next().unwrap_or_default();
        if hashes.clone().all(|hash| hash == first) {
            self.lock_one(self.prefetched_shard(first))
        } else {
            self.lock_several(hashes)
        }
    }

    #[inline(always)]
    fn prefetched_shard(&self, hash: u64) -> &'t Shard {
        let shard = self.table.memory.shard(hash);
        prefetch_probe(&self.table.memory, shard.location(), hash);
        shard
    }

    #[inline(always)]
    fn lock_one(&mut self, shard: &'t Shard) -> Result<()> {
        if !shard.lock.take(self.table.memory.holder()) {
            self.table.memory.acquire(&shard.lock, self.wait)?;
        }
        self.shards.push(shard);
        self.begin()
    }

    /// Waits with one lock at most, so that a stopped process holds up only the keys behind its own.
    fn lock_several(&mut self, hashes: impl Iterator<Item = u64>) -> Result<()> {
        let memory = &self.table.memory;
        let mut wanted = ArrayVec::<&Shard, MAX_LIMITS>::new();
        for shard in hashes.map(|hash| self.prefetched_shard(hash)) {
            if !wanted.iter().any(|&other| ptr::eq(other, shard)) {
                wanted.push(shard);
            }
        }
        let mut awaited =
            wanted.iter().copied().min_by_key(|&shard| ptr::from_ref(shard)).expect("a call has a key");
        loop {
            memory.acquire(&awaited.lock, self.wait)?;
            self.shards.push(awaited);
            let mut others = wanted.iter().filter(|&&shard| !ptr::eq(shard, awaited));
            let is_busy = |&&shard: &&&'t Shard| {
                shard.lock.try_lock(memory.holder()).then(|| self.shards.push(shard)).is_none()
            };
            let Some(&busy) = others.find(is_busy) else { break };
            self.unlock();
            awaited = busy;
        }
        self.begin()?;
        if M::SHARED {
            let leader = self.shards[0].index_from(memory.shard(0)) as u32 + 1;
            self.shards[1..].iter().for_each(|shard| shard.leader.store(leader, Release));
        }
        Ok(())
    }

    /// Checks the shards that were just locked, and reads the clock.
    #[inline(always)]
    fn begin(&mut self) -> Result<()> {
        if self.table.closed.load(SeqCst) {
            return Err(store::closed());
        }
        self.clock = self.table.clock.now();
        for shard in &self.shards {
            if M::SHARED && shard.shape.journal_len.load(Relaxed) != 0 {
                return Err(damaged());
            }
            if let Clock::Real { .. } = self.table.clock {
                // Cores may differ by nanoseconds, and the keys that were dropped were idle only from then on.
                self.clock = shard.compacted_at.load(Relaxed).min(self.clock + MAX_SKEW_NS).max(self.clock);
            }
        }
        Ok(())
    }

    /// Undoes what was not committed, and lets go. The first shard goes last, since the others refer to it.
    #[inline(always)]
    fn unlock(&mut self) {
        while let Some(shard) = self.shards.pop() {
            if M::SHARED {
                if shard.shape.journal_len.load(Relaxed) != 0 && !self.table.closed.load(SeqCst) {
                    // SAFETY: the shard is still locked.
                    let words = unsafe { self.table.memory.words(shard, shard.location().start) };
                    roll_back(words.unwrap_or_default(), &shard.shape.journal_len);
                }
                shard.leader.store(0, Release);
            }
            shard.lock.unlock();
        }
    }

    /// The block of a key that the transaction was opened on.
    #[inline(always)]
    pub(super) fn block(&self, hash: u64) -> Result<Block<'_, M>> {
        self.block_of(self.table.memory.shard(hash))
    }

    #[inline(always)]
    pub(super) fn block_of(&self, shard: &'t Shard) -> Result<Block<'_, M>> {
        assert!(self.shards.iter().any(|&held| ptr::eq(held, shard)));
        // SAFETY: the shard is locked while `self` lives, and replacing a block takes `&mut self`.
        let block = || unsafe { Block::of(&self.table.memory, shard, shard.location()) };
        match block() {
            Some(block) => Ok(block),
            None if shard.shape.words() == 0 => Ok(Block::none()),
            None => {
                self.table.memory.measure();
                block().ok_or_else(damaged)
            }
        }
    }

    /// The shard that lacks room for the demands, and what it needs.
    #[inline(always)]
    pub(super) fn shortfall(&self, demands: &[Demand]) -> Result<Option<(&'t Shard, Need)>> {
        // A private table has no journal, so the usual call takes nothing.
        if !M::SHARED && demands.iter().all(|it| it.new_slots + it.new_rules + it.heap_words == 0) {
            return Ok(None);
        }
        for &shard in &self.shards {
            let (need, block) = (self.need(shard, demands, usize::MAX), self.block_of(shard)?);
            if !block.has_room(need.slots, need.heap_words + need.journal_words)
                || (need.rules > 0 && !block.has_room_for_rules(need.rules))
            {
                return Ok(Some((shard, need)));
            }
        }
        Ok(None)
    }

    #[inline(always)]
    fn need(&self, shard: &Shard, demands: &[Demand], most_words: usize) -> Need {
        let mut need = Need::default();
        for demand in demands.iter().filter(|demand| ptr::eq(self.table.memory.shard(demand.hash), shard)) {
            need.slots += demand.new_slots;
            need.rules += demand.new_rules;
            need.heap_words += demand.heap_words.min(most_words);
            need.journal_words += if M::SHARED { demand.writes * JOURNAL_WORDS } else { 0 };
        }
        need
    }

    /// Rebuilds a shard that fell short, before anything is written. The call's own keys are not evicted.
    #[cold]
    pub(super) fn make_room(&mut self, (shard, need): (&'t Shard, Need), demands: &[Demand]) -> Result<()> {
        self.rebuilds += 1;
        if self.rebuilds > 4 * self.shards.len() {
            return Err(full());
        }
        let least = self.need(shard, demands, WORDS_AFTER_REBUILD);
        let own_keys: PerLimit<u64> = demands.iter().map(|demand| demand.hash).collect();
        // A log that still falls short after one rebuild is changing to costs other than 1.
        let is_weighing = self.rebuilds > 1 && need.heap_words > least.heap_words;
        self.grow_or_evict(shard, least, &own_keys, is_weighing)
    }

    /// Makes room for what `demands` returns, which changes as records move.
    pub(super) fn provide(&mut self, demands: impl Fn(&Self) -> Result<PerLimit<Demand>>) -> Result<()> {
        loop {
            let demands = demands(self)?;
            let Some(shortfall) = self.shortfall(&demands)? else { return Ok(()) };
            self.make_room(shortfall, &demands)?;
        }
    }

    /// Makes the writes so far stand, in all shards at one instant.
    #[inline(always)]
    pub(super) fn commit(&self) {
        if !M::SHARED {
            return;
        }
        if self.shards.len() > 1 {
            self.shards[0].leader.store(COMMITTED, Release);
        }
        self.shards.iter().for_each(|shard| shard.shape.journal_len.store(0, Release));
    }
}

impl<M: Memory> Drop for Transaction<'_, M> {
    #[inline(always)]
    fn drop(&mut self) {
        self.unlock();
    }
}

#[cfg(feature = "shared")]
impl Shard {
    /// Whether the call that held this shard when its process died had been committed.
    pub(crate) fn was_committed(&self, shards: &[Shard]) -> bool {
        let leader = match self.leader.load(Relaxed) {
            0 | COMMITTED => Some(self),
            number => shards.get(number as usize - 1),
        };
        leader.is_some_and(|leader| leader.leader.load(Relaxed) == COMMITTED)
    }
}
