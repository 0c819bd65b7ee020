//! The sharded hash table, written once for private and for shared memory.

mod block;
mod counters;
mod decide;
mod evict;
mod fast;
mod group;
mod hash;
mod maintenance;
mod memory;
mod pauses;
mod permits;
mod rebuild;
mod record;
#[cfg(feature = "shared")]
mod restore;
mod scan;
mod shard;
mod store;
mod stored_rule;
mod transaction;

use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};

pub(crate) use super::lock::Lock;
pub(crate) use counters::CounterTable;
pub(crate) use fast::BATCH;
#[cfg(test)]
pub(crate) use fast::TRANSACTIONS;
pub(crate) use memory::{Budget, LockWait, MAX_SHARDS, Memory, TableHeader, check_max_bytes, shard_count};
pub(crate) use shard::{Shape, Shard};
pub(crate) use store::TableStore;
#[cfg(feature = "shared")]
pub(crate) use {
    block::{copy_words, roll_back},
    memory::MIN_MAX_BYTES,
    rebuild::SMALL_BLOCK_WORDS,
    restore::{SavedRecord, read_block},
    stored_rule::StoredRule,
};

use crate::clock::Clock;
use crate::{Error, ErrorKind};
use hash::KeyHasher;

/// One process's view of a table.
pub(crate) struct Table<M> {
    hasher: KeyHasher,
    pub clock: Clock,
    /// When this process next has periodic work to do.
    maintenance_at: AtomicU64,
    /// Once this is set, whoever gets a lock lets go of it again without touching a block.
    pub closed: AtomicBool,
    /// Refusals then take the slow path, which has the key's text.
    pub tracks_refused: AtomicBool,
    /// The shard at which the search for one to sweep goes on.
    sweep_cursor: AtomicUsize,
    /// The keys that this process has evicted and not yet reported.
    unreported_evictions: AtomicU64,
    pub memory: M,
}

impl<M: Memory> Table<M> {
    pub(crate) fn new(memory: M, secret: [u64; 8], clock: Clock) -> Self {
        let (maintenance_at, closed, tracks_refused, sweep_cursor, unreported_evictions) = Default::default();
        let hasher = KeyHasher::new(secret);
        Self {
            hasher,
            clock,
            maintenance_at,
            closed,
            tracks_refused,
            sweep_cursor,
            unreported_evictions,
            memory,
        }
    }

    #[inline(always)]
    pub(crate) fn hash(&self, key: &[u8]) -> u64 {
        self.hasher.hash(key)
    }

    /// Whether each thread of this process that was in the table when this was called has since left it.
    pub(crate) fn has_been_left(&self) -> bool {
        self.memory.shards().all(|shard| shard.lock.is_soon_free_of(self.memory.holder()))
    }
}

#[cold]
pub(crate) fn damaged() -> Error {
    Error::new(
        ErrorKind::StoreUnavailable,
        "the shared store's file is damaged: remove the limiter to start afresh",
    )
}
