//! The store for one process: a table on the heap.

use std::alloc::{self, Layout};
use std::convert::Infallible;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicPtr, AtomicU32, AtomicU64, AtomicUsize};
use std::time::Duration;
use std::{ptr, slice};

use super::Settings;
use super::table::{
    self, Budget, CounterTable, Lock, LockWait, MAX_SHARDS, Memory, Shape, Shard, Table, TableHeader,
    TableStore,
};
use crate::clock::Clock;
use crate::os::fork::{ForkAware, Watchers};
use crate::{Error, ErrorKind, Result};

const HOLDER: u32 = 1;
/// A block starts on a cache line, somewhere within this many words of padding.
const PADDING: usize = 8;

/// Boxed, since the fork handlers keep its address.
pub(crate) struct MemoryStore(pub(super) Box<Table<Allocations>>);

impl MemoryStore {
    pub(crate) fn new(settings: &Settings) -> Result<Self> {
        let memory = Allocations::new(table::check_max_bytes(settings.max_bytes)?);
        let secret = super::random()
            .map_err(|error| Error::new(ErrorKind::StoreUnavailable, format!("no random source: {error}")))?;
        let clock = settings
            .clock
            .clone()
            .map_or_else(|| Clock::Real { boot_time: Clock::boot_time() }, Clock::Manual);
        let store = Self(Box::new(Table::new(memory, secret, clock)));
        store.0.tracks_refused.store(settings.track_refused, Relaxed);
        // SAFETY: the table is boxed, and `drop` removes it.
        unsafe { Watchers::lock().add(&store.0.memory) };
        Ok(store)
    }
}

impl Drop for MemoryStore {
    fn drop(&mut self) {
        Watchers::lock().remove(&self.0.memory);
    }
}

impl TableStore for MemoryStore {
    type Memory = Allocations;

    #[inline]
    fn table(&self) -> Result<&Table<Allocations>> {
        Ok(&self.0)
    }

    fn timeout(&self) -> Duration {
        Duration::MAX
    }

    #[inline]
    fn prepare(&self) -> Result<()> {
        if self.0.is_maintenance_due() {
            self.0.maintain();
        }
        Ok(())
    }

    fn is_fast_path_left(&self) -> bool {
        self.0.has_been_left()
    }

    fn close(&self) {
        self.0.closed.store(true, SeqCst);
        for shard in self.0.memory.shards() {
            wait_for(&shard.lock);
            // SAFETY: the shard is locked, and nothing here uses its words.
            _ = unsafe { self.0.memory.replace(shard, 0, LockWait::NEVER, &mut |_, _| {}) };
            shard.lock.unlock();
        }
    }
}

/// Shards and counters are allocated when they are first needed, so that a limiter with few keys is small.
///
/// A shard's `start` is the address of its block, and the word before the block is that of its allocation.
pub(crate) struct Allocations {
    header: TableHeader,
    shard_mask: u8,
    shards: [AtomicPtr<Shard>; MAX_SHARDS],
    /// They hold the shards, in the order in which those were added. Each is twice as long as the last, so that the
    /// shards of a busy table share a few pages.
    chunks: [OnceLock<Box<[Shard]>>; MAX_SHARDS.ilog2() as usize + 1],
    counters: AtomicPtr<CounterTable>,
    /// Held to add a shard.
    adding: Lock,
    budget: Budget,
    /// The blocks' shares of the budget, added up.
    spent: AtomicUsize,
    /// Goes up in a forked child, whose copy of the parent's permits then counts for nothing.
    owner: AtomicU32,
    permit_serial: AtomicU32,
}

fn wait_for(lock: &Lock) {
    let Ok(()) = lock.lock(HOLDER, |_| Ok::<(), Infallible>(()));
}

fn block_layout(words: usize) -> Layout {
    Layout::array::<u64>(words + PADDING).expect("a block has under 2^31 words")
}

/// The bytes that a table takes with this many shards, apart from their blocks.
fn header_bytes(shards: usize) -> usize {
    size_of::<Table<Allocations>>() + shards * (size_of::<Shard>() + 8 * PADDING)
}

impl Allocations {
    fn new(max_bytes: u64) -> Self {
        let shards = table::shard_count(max_bytes);
        let budget = Budget::new(max_bytes, header_bytes(shards), shards);
        let (header, chunks, counters, adding, owner, permit_serial) = Default::default();
        let (shard_mask, spent) = ((shards - 1) as u8, AtomicUsize::new(shards * budget.share(0)));
        let shards = [const { AtomicPtr::new(ptr::null_mut()) }; MAX_SHARDS];
        Self { header, shard_mask, shards, chunks, counters, adding, budget, spent, owner, permit_serial }
    }

    #[cold]
    fn add_shard(&self, hash: u64) -> &Shard {
        wait_for(&self.adding);
        let _held = self.adding.held();
        self.existing_shard(hash).unwrap_or_else(|| {
            let number = self.shards().count() + 1;
            let first = 1 << number.ilog2();
            let len = first.min(usize::from(self.shard_mask) + 2 - first);
            let chunk = self.chunks[number.ilog2() as usize]
                .get_or_init(|| (0..len).map(|_| Shard::default()).collect());
            let shard = &chunk[number - first];
            self.shards[usize::from(hash as u8 & self.shard_mask)]
                .store(ptr::from_ref(shard).cast_mut(), SeqCst);
            shard
        })
    }

    #[cold]
    fn add_counters(&self) {
        // SAFETY: the table is made of atomic integers, for which all zeros is a value.
        let counters = Box::into_raw(Box::<CounterTable>::new(unsafe { std::mem::zeroed() }));
        if self.counters.compare_exchange(ptr::null_mut(), counters, SeqCst, SeqCst).is_err() {
            // SAFETY: another thread won, so this one was never published.
            drop(unsafe { Box::from_raw(counters) });
        }
    }

    /// Moves a block's share of the budget from one size to another, if the budget allows.
    fn resize_share(&self, from: usize, to: usize) -> bool {
        let resized = |spent: usize| Some(spent - self.budget.share(from) + self.budget.share(to));
        self.spent
            .fetch_update(Relaxed, Relaxed, |spent| {
                resized(spent).filter(|&spent| spent <= self.budget.total)
            })
            .is_ok()
    }

    /// Zeroed words on a cache line; `None` if the process is out of memory.
    fn allocate(words: usize) -> Option<*const AtomicU64> {
        // SAFETY: the layout is not empty, and the padding leaves room for the aligned block and the word before.
        unsafe {
            let allocation =
                ptr::NonNull::new(alloc::alloc_zeroed(block_layout(words)))?.cast::<usize>().as_ptr();
            let block = allocation.add(PADDING - allocation.addr() / 8 % PADDING);
            block.sub(1).write(allocation.expose_provenance());
            Some(block.cast())
        }
    }

    /// # Safety
    /// Nothing uses the shard's block again.
    unsafe fn free(&self, shard: &Shard) {
        if let words @ 1.. = shard.shape.words() {
            // SAFETY: the block came from `allocate`, with this size.
            unsafe {
                let allocation = self.address(shard.start.load(Relaxed)).cast::<usize>().sub(1).read();
                alloc::dealloc(ptr::with_exposed_provenance_mut(allocation), block_layout(words));
            }
        }
    }
}

// SAFETY: a shard is freed only by `drop`, and its block only under its lock.
unsafe impl Memory for Allocations {
    const SHARED: bool = false;

    #[inline(always)]
    fn holder(&self) -> u32 {
        HOLDER
    }

    fn owner(&self) -> u32 {
        self.owner.load(Relaxed)
    }

    fn is_alive(&self, owner: u32) -> bool {
        owner == self.owner()
    }

    fn permit_serial(&self) -> &AtomicU32 {
        &self.permit_serial
    }

    /// A holder in this process is always about to let go, so waiting for it does not count as blocking.
    #[inline]
    fn acquire(&self, lock: &Lock, _: LockWait) -> Result<()> {
        wait_for(lock);
        Ok(())
    }

    #[inline(always)]
    fn header(&self) -> &TableHeader {
        &self.header
    }

    fn counters(&self) -> &CounterTable {
        if self.counters.load(Acquire).is_null() {
            self.add_counters();
        }
        // SAFETY: it is set once, and only `drop` frees it.
        unsafe { &*self.counters.load(Acquire) }
    }

    #[inline(always)]
    fn existing_shard(&self, hash: u64) -> Option<&Shard> {
        // SAFETY: only `drop` frees a shard.
        unsafe { self.shards[usize::from(hash as u8 & self.shard_mask)].load(Acquire).as_ref() }
    }

    #[inline(always)]
    fn shard(&self, hash: u64) -> &Shard {
        self.existing_shard(hash).unwrap_or_else(|| self.add_shard(hash))
    }

    fn shards(&self) -> impl Iterator<Item = &Shard> {
        // SAFETY: only `drop` frees a shard.
        self.shards.iter().filter_map(|shard| unsafe { shard.load(SeqCst).as_ref() })
    }

    #[inline(always)]
    fn address(&self, start: u64) -> *const AtomicU64 {
        ptr::with_exposed_provenance(start as usize)
    }

    #[inline(always)]
    unsafe fn words<'a>(&'a self, shard: &'a Shard, start: u64) -> Option<&'a [AtomicU64]> {
        let block = self.address(start);
        // SAFETY: a shard with an address owns this many words there, until the lock's holder replaces them.
        (!block.is_null())
            .then(|| unsafe { slice::from_raw_parts(block, shard.shape.words.as_ptr().read() as usize) })
    }

    fn budget(&self) -> Budget {
        self.budget
    }

    unsafe fn replace(
        &self,
        shard: &Shard,
        words: usize,
        _: LockWait,
        build: &mut dyn FnMut(&[AtomicU64], &Shape),
    ) -> Result<bool> {
        let (old_words, shape, mut block) = (shard.shape.words(), Shape::default(), ptr::null());
        // A share is given up only once the new block is there.
        let held = words.max(old_words);
        if !self.resize_share(old_words, held) {
            return Ok(false);
        }
        if words > 0 {
            let Some(allocated) = Self::allocate(words) else {
                self.resize_share(held, old_words);
                return Ok(false);
            };
            block = allocated;
            // SAFETY: the words were just allocated, and zeroed.
            build(unsafe { slice::from_raw_parts(block, words) }, &shape);
        }
        // SAFETY: the caller holds the lock and is done with the old block, whose address goes next.
        unsafe { self.free(shard) };
        shard.start.store(block.expose_provenance() as u64, Release);
        shard.shape.copy_from(&shape);
        self.resize_share(held, words);
        Ok(true)
    }

    fn bytes(&self) -> u64 {
        (header_bytes(self.shards().count())
            + 8 * self.shards().map(|shard| shard.shape.words()).sum::<usize>()) as u64
    }
}

/// No other thread is in the table at a fork, so the child's copy is whole.
impl ForkAware for Allocations {
    fn before_fork(&self) {
        wait_for(&self.adding);
        self.shards().for_each(|shard| wait_for(&shard.lock));
    }

    fn after_fork(&self, in_child: bool) {
        self.owner.fetch_add(in_child.into(), Relaxed);
        self.shards().for_each(|shard| shard.lock.unlock());
        self.adding.unlock();
    }
}

impl Drop for Allocations {
    fn drop(&mut self) {
        // SAFETY: it came from a box, and nothing else refers to the table any more.
        ptr::NonNull::new(*self.counters.get_mut())
            .inspect(|counters| drop(unsafe { Box::from_raw(counters.as_ptr()) }));
        // SAFETY: nothing else refers to the table any more.
        self.shards().for_each(|shard| unsafe { self.free(shard) });
    }
}
