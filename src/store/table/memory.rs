//! What a table needs of the memory that it lives in.

use std::sync::atomic::{AtomicU32, AtomicU64};
use std::time::Duration;

use super::{CounterTable, Lock, Shape, Shard};
use crate::{Error, ErrorKind, Result};

const DEFAULT_MAX_BYTES: u64 = 256 << 20;
pub(crate) const MIN_MAX_BYTES: u64 = 16 << 10;
/// A hash's low byte picks the shard.
pub(crate) const MAX_SHARDS: usize = 256;
/// Eviction looks within one shard, so each must be large enough to stand for the whole.
const BYTES_PER_SHARD: u64 = 32 << 10;
/// A ring's capacity has 31 bits, and 30 if it is weighted, when each entry takes over two words.
pub(super) const MAX_BLOCK_WORDS: usize = 1 << 31;

/// How a call waits for a lock that another process holds.
#[derive(Clone, Copy)]
#[cfg_attr(not(feature = "shared"), allow(dead_code))]
pub(crate) struct LockWait {
    pub may_block: bool,
    /// How long one holder may keep it.
    pub timeout: Duration,
}

impl LockWait {
    /// For work that can be left until later.
    pub(crate) const NEVER: Self = Self { may_block: false, timeout: Duration::MAX };
}

/// What all users of a table share, apart from its shards.
#[derive(Default)]
#[repr(C)]
pub(crate) struct TableHeader {
    /// The wall clock's time less the table's, modulo 2^64. It is 0 until the wall clock is corrected.
    pub wall_offset: AtomicU64,
    /// The identity of the limit whose refusals each shard counts for itself.
    pub first_refuser: AtomicU64,
    pub evicted: AtomicU64,
}

/// # Safety
/// A shard stays where it is for as long as the memory does, and `words` are valid as their contract says.
pub(crate) unsafe trait Memory: Send + Sync + 'static {
    /// Other processes use the memory: they may die in a call, or damage it.
    const SHARED: bool;

    /// What this process writes to a lock to hold it.
    fn holder(&self) -> u32;

    /// The number under which this process holds permits. A forked child has another.
    fn owner(&self) -> u32;

    /// Whether the process that has this number may still be alive.
    fn is_alive(&self, owner: u32) -> bool;

    /// Counts the records that this process has taken permits in.
    fn permit_serial(&self) -> &AtomicU32;

    /// Waits for one of the table's locks.
    fn acquire(&self, lock: &Lock, wait: LockWait) -> Result<()>;

    /// Whether the state was deleted, and the table is about to give way to a new one.
    #[inline(always)]
    fn is_removed(&self) -> bool {
        false
    }

    fn header(&self) -> &TableHeader;

    fn counters(&self) -> &CounterTable;

    /// The shard of a hash, unless no key has needed it yet.
    fn existing_shard(&self, hash: u64) -> Option<&Shard>;

    fn shard(&self, hash: u64) -> &Shard;

    /// Those that exist.
    fn shards(&self) -> impl Iterator<Item = &Shard>;

    /// The address that a shard's `start` stands for, which is not to be read without the lock.
    fn address(&self, start: u64) -> *const AtomicU64;

    /// The words of a shard's block, given its `start`; `None` if they are not known to be within the memory.
    ///
    /// # Safety
    /// The caller holds the shard's lock, and drops the words before it lets go or replaces the block.
    unsafe fn words<'a>(&'a self, shard: &'a Shard, start: u64) -> Option<&'a [AtomicU64]>;

    /// Finds out how far another process has grown the memory.
    fn measure(&self) {}

    fn budget(&self) -> Budget;

    /// Gives a shard a new block, or none if `words` is 0. Returns `false` if there is no room; there always is
    /// for one no larger than the old. `build` fills in the words and their shape, and may read the old block.
    ///
    /// # Safety
    /// The caller holds the shard's lock, and does not use the old block's words afterwards.
    unsafe fn replace(
        &self,
        shard: &Shard,
        words: usize,
        wait: LockWait,
        build: &mut dyn FnMut(&[AtomicU64], &Shape),
    ) -> Result<bool>;

    /// Returns unused memory to the system. If moving a shard's block would free more, it returns that shard.
    fn trim(&self) -> Option<&Shard> {
        None
    }

    /// Tells other processes' waiters that there may be room for a key.
    fn announce_release(&self, _hash: u64) {}

    /// The size of the state.
    fn bytes(&self) -> u64;
}

/// How `max_bytes` is shared out among the shards, in words.
#[derive(Clone, Copy)]
pub(crate) struct Budget {
    pub total: usize,
    /// What is set aside for each shard, so that a few long logs cannot starve the other keys.
    pub floor: usize,
}

impl Budget {
    pub(crate) fn new(max_bytes: u64, header_bytes: usize, shards: usize) -> Self {
        let total = (max_bytes as usize).saturating_sub(header_bytes) / 8;
        Self { total, floor: (total / shards / 4).min(MAX_BLOCK_WORDS) / 8 * 8 }
    }

    /// What a block of this size counts for.
    pub(crate) fn share(&self, words: usize) -> usize {
        words.max(self.floor)
    }
}

/// The bound that a store is to keep.
pub(crate) fn check_max_bytes(max_bytes: Option<u64>) -> Result<u64> {
    match max_bytes.unwrap_or(DEFAULT_MAX_BYTES) {
        small @ ..MIN_MAX_BYTES => {
            Err(Error::new(ErrorKind::Option, format!("max_bytes is at least {MIN_MAX_BYTES}, not {small}")))
        }
        max_bytes => Ok(max_bytes),
    }
}

/// A power of two, and at least 1.
pub(crate) fn shard_count(max_bytes: u64) -> usize {
    1 << (max_bytes / BYTES_PER_SHARD).clamp(1, MAX_SHARDS as u64).ilog2()
}
