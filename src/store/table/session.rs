//! One call's hold on the shards of its keys.

use std::ptr;
use std::sync::atomic::Ordering::{Relaxed, Release, SeqCst};

use smallvec::SmallVec;

use super::block::{Block, JOURNAL_WORDS, roll_back};
use super::group::GROUP;
use super::rebuild::{Need, full};
use super::{Memory, Shape, Shard, Table, damaged};
use crate::Result;
use crate::store;

/// In the `leader` of the first shard of a call: every write of the call stands.
const COMMITTED: u32 = u32::MAX;
/// A first rebuild lets each log grow as it needs to. Only a second makes room for more than this.
const FIRST_REBUILD_WORDS: usize = 256;

pub(super) struct Session<'t, M: Memory, const SHARED: bool> {
    pub table: &'t Table<M, SHARED>,
    /// In the order of their addresses.
    shards: SmallVec<[&'t Shard; 2]>,
    may_block: bool,
    rebuilds: usize,
    /// The time, read once the locks were held.
    pub clock: u64,
}

/// What one record of a call is about to take.
#[derive(Clone, Copy)]
pub(super) struct Demand {
    pub hash: u64,
    pub new_slots: usize,
    pub heap_words: usize,
    /// How often a record is written.
    pub writes: usize,
}

impl<'t, M: Memory, const SHARED: bool> Session<'t, M, SHARED> {
    /// Locks the shards of some keys.
    #[inline]
    pub(super) fn on_keys(
        table: &'t Table<M, SHARED>,
        hashes: impl Iterator<Item = u64>,
        may_block: bool,
    ) -> Result<Self> {
        let mut shards = SmallVec::<[&Shard; 2]>::new();
        for shard in hashes.map(|hash| table.shard(hash)) {
            if let Err(place) = shards.binary_search_by_key(&ptr::from_ref(shard), |&held| held) {
                shards.insert(place, shard);
            }
        }
        Self::lock(table, shards, may_block)
    }

    pub(super) fn on_shard(table: &'t Table<M, SHARED>, shard: &'t Shard, may_block: bool) -> Result<Self> {
        Self::lock(table, [shard].into_iter().collect(), may_block)
    }

    #[inline]
    fn lock(table: &'t Table<M, SHARED>, shards: SmallVec<[&'t Shard; 2]>, may_block: bool) -> Result<Self> {
        // Wait with one lock at most, so that a stopped process holds up only the keys behind its own.
        let mut awaited = 0;
        loop {
            table.memory.acquire(&shards[awaited].lock, may_block)?;
            let others = || (0..shards.len()).filter(move |&index| index != awaited);
            let Some(busy) = others().find(|&index| !shards[index].lock.try_lock(table.memory.holder()))
            else {
                break;
            };
            others()
                .take_while(|&index| index < busy)
                .chain([awaited])
                .for_each(|index| shards[index].lock.unlock());
            awaited = busy;
        }
        let mut session = Self { table, shards, may_block, rebuilds: 0, clock: table.clock.now() };
        if table.closed.load(SeqCst) {
            return Err(store::closed());
        }
        if SHARED && session.shards.iter().any(|shard| shard.shape.journal_len.load(Relaxed) != 0) {
            return Err(damaged());
        }
        if let crate::clock::Clock::Real { .. } = table.clock {
            // Cores may differ by nanoseconds, and the keys that were dropped were idle only from then on.
            let tidied_at = session.shards.iter().map(|shard| shard.tidied_at.load(Relaxed)).max();
            session.clock = tidied_at.unwrap_or(0).clamp(session.clock, session.clock + 1_000_000);
        }
        if SHARED && session.shards.len() > 1 {
            let leader = table.memory.shards().iter().position(|shard| ptr::eq(shard, session.shards[0]));
            session.shards[1..]
                .iter()
                .for_each(|shard| shard.leader.store(leader.unwrap_or(0) as u32 + 1, Release));
        }
        Ok(session)
    }

    /// The block of a key that the session was opened on.
    #[inline]
    pub(super) fn block(&self, hash: u64) -> Result<Block<'_, SHARED>> {
        self.block_of(self.table.shard(hash))
    }

    #[inline]
    pub(super) fn block_of(&self, shard: &'t Shard) -> Result<Block<'_, SHARED>> {
        debug_assert!(self.shards.iter().any(|&held| ptr::eq(held, shard)));
        // SAFETY: the shard is locked while `self` lives, and replacing a block takes `&mut self`.
        let words = unsafe { self.table.memory.words(shard) };
        match words.and_then(|words| Block::new(words, &shard.shape)) {
            Some(block) => Ok(block),
            None if SHARED => Err(damaged()),
            None => Ok(no_block()),
        }
    }

    /// The shard that lacks room for the demands, and what it needs.
    #[inline]
    pub(super) fn shortfall(&self, demands: &[Demand]) -> Result<Option<(&'t Shard, Need)>> {
        for &shard in &self.shards {
            let mut need = Need::default();
            for demand in demands.iter().filter(|demand| ptr::eq(self.table.shard(demand.hash), shard)) {
                need.slots += demand.new_slots;
                need.heap_words += demand.heap_words;
                need.journal_words += if SHARED { demand.writes * JOURNAL_WORDS } else { 0 };
            }
            if !self.block_of(shard)?.has_room(need.slots, need.heap_words + need.journal_words) {
                return Ok(Some((shard, need)));
            }
        }
        Ok(None)
    }

    /// Rebuilds a shard that fell short, before anything is written. The call's own keys are not evicted.
    #[cold]
    pub(super) fn make_room(
        &mut self,
        (shard, mut need): (&'t Shard, Need),
        demands: &[Demand],
    ) -> Result<()> {
        self.rebuilds += 1;
        if self.rebuilds > 4 * self.shards.len() {
            return Err(full());
        }
        if self.rebuilds == 1 {
            need.heap_words = need.heap_words.min(FIRST_REBUILD_WORDS);
        }
        let own_keys: SmallVec<[u64; 4]> = demands.iter().map(|demand| demand.hash).collect();
        self.grow_or_evict(shard, need, &own_keys)
    }

    pub(super) fn may_block(&self) -> bool {
        self.may_block
    }

    /// Makes the writes so far stand, in all shards at one instant.
    #[inline]
    pub(super) fn commit(&self) {
        if !SHARED {
            return;
        }
        if self.shards.len() > 1 {
            self.shards[0].leader.store(COMMITTED, Release);
        }
        self.shards.iter().for_each(|shard| shard.shape.journal_len.store(0, Release));
    }
}

impl<M: Memory, const SHARED: bool> Drop for Session<'_, M, SHARED> {
    #[inline]
    fn drop(&mut self) {
        for shard in self.shards.iter().rev() {
            if SHARED {
                if shard.shape.journal_len.load(Relaxed) != 0 && !self.table.closed.load(SeqCst) {
                    // SAFETY: the shard is still locked.
                    roll_back(unsafe { self.table.memory.words(shard) }.unwrap_or_default(), &shard.shape);
                }
                shard.leader.store(0, Release);
            }
            shard.lock.unlock();
        }
    }
}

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

/// Stands in for the block of a private shard that has none: it is empty, and has no room.
fn no_block<const SHARED: bool>() -> Block<'static, SHARED> {
    use std::sync::atomic::{AtomicU32, AtomicU64};
    const WORDS: usize = 5 * GROUP;
    static ZEROS: [AtomicU64; WORDS] = [const { AtomicU64::new(0) }; WORDS];
    static SHAPE: Shape = Shape {
        words: AtomicU32::new(WORDS as u32),
        capacity: AtomicU32::new(GROUP as u32),
        room: AtomicU32::new(0),
        heap_top: AtomicU32::new(WORDS as u32),
        journal_len: AtomicU32::new(0),
    };
    Block::new(&ZEROS, &SHAPE).expect("the shape fits the words")
}
