//! One process's view of a shared file.

use std::fs::File;
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, AtomicUsize};
use std::{io, slice};

use super::header::{Header, header_bytes};
use super::holder::Holder;
use crate::store::table::{self, Budget, CounterTable, Lock, LockWait, Memory, Shape, Shard, TableHeader};
use crate::{Result, os};

/// A multiple of every page size.
const PAGE_BYTES: usize = 64 << 10;
/// Address space is not endless, whatever `max_bytes` and the file system allow.
const MAX_MAPPED_BYTES: u64 = 1 << 40;

const _: () = assert!(header_bytes(table::MAX_SHARDS) <= PAGE_BYTES);

pub(crate) struct Mapping {
    base: NonNull<u8>,
    /// A power of two.
    shard_count: usize,
    /// The words that are both mapped and known to be within the file.
    usable_words: AtomicUsize,
    /// A copy of the holder's, which spares the fast path a pointer.
    number: AtomicU32,
    pub(super) holder: Arc<Holder>,
    pub(super) mapped_bytes: usize,
    is_released: AtomicBool,
    /// While a file is filled from an older one, it may grow into the file system's reserve.
    pub(super) ignores_reserve: bool,
}

// SAFETY: the mapped memory is only ever used as atomics, or under the locks in it.
unsafe impl Send for Mapping {}
// SAFETY: as above.
unsafe impl Sync for Mapping {}

/// The bound on a store in this file: at most half its file system.
pub(super) fn bound(file: &File, max_bytes: u64) -> io::Result<u64> {
    let half = os::file::file_system_bytes(file)?.map_or(u64::MAX, |(size, _)| size / 2);
    Ok(max_bytes.min(half).clamp(table::MIN_MAX_BYTES, MAX_MAPPED_BYTES))
}

/// The largest file for this bound, which does not count the header.
pub(super) fn file_bytes_for(max_bytes: u64) -> u64 {
    max_bytes.min(MAX_MAPPED_BYTES) + size_of::<Header>() as u64
}

impl Mapping {
    /// Maps this many bytes of a file that is another opening than the holder's, since a forked child inherits it.
    pub(super) fn new(file: &File, holder: Arc<Holder>, shard_count: usize, bytes: u64) -> io::Result<Self> {
        let file_bytes = file.metadata()?.len() as usize;
        if !shard_count.is_power_of_two()
            || shard_count > table::MAX_SHARDS
            || file_bytes < header_bytes(shard_count)
        {
            return Err(io::Error::other("its header is damaged"));
        }
        let mapped_bytes =
            (bytes.clamp(1, file_bytes_for(MAX_MAPPED_BYTES)) as usize).next_multiple_of(PAGE_BYTES);
        Ok(Self {
            base: os::file::map(file, mapped_bytes)?,
            shard_count,
            usable_words: AtomicUsize::new(mapped_bytes.min(file_bytes) / 8),
            number: holder.number().into(),
            holder,
            mapped_bytes,
            is_released: false.into(),
            ignores_reserve: false,
        })
    }

    #[inline(always)]
    pub(super) fn file_header(&self) -> &Header {
        // SAFETY: the header's pages stay mapped until `drop`, and any bytes are a valid header.
        unsafe { self.base.cast().as_ref() }
    }

    #[inline(always)]
    pub(super) fn all_shards(&self) -> &[Shard] {
        // SAFETY: the file was seen to hold this many shards after the header, on the pages that stay mapped.
        unsafe { slice::from_raw_parts(self.base.cast::<Header>().add(1).cast().as_ptr(), self.shard_count) }
    }

    /// Takes a new number, as a forked child must.
    pub(super) fn rejoin(&self) -> io::Result<()> {
        self.holder.join().map(|()| self.number.store(self.holder.number(), SeqCst))
    }

    /// Whether blocks may lie past the end of the mapping. They stay there if the bound is lowered again.
    #[inline]
    pub(super) fn is_outgrown(&self) -> bool {
        let preamble = &self.file_header().preamble;
        file_bytes_for(preamble.max_bytes.load(Relaxed)).max(preamble.file_bytes.load(Relaxed))
            > self.mapped_bytes as u64
    }

    /// Words of the file, if they are mapped and within it.
    ///
    /// # Safety
    /// The caller holds one of the file's locks, or the byte of a dead holder, for as long as it uses them.
    pub(super) unsafe fn range(&self, start: u64, words: usize) -> Option<&[AtomicU64]> {
        // SAFETY: the caller holds a lock.
        let known = || unsafe { self.known_range(start, words) };
        known().or_else(|| {
            self.measure();
            known()
        })
    }

    /// # Safety
    /// As for [`range`](Self::range).
    #[inline(always)]
    unsafe fn known_range(&self, start: u64, words: usize) -> Option<&[AtomicU64]> {
        if (start as usize).checked_add(words)? > self.usable_words.load(Relaxed) {
            return None;
        }
        // SAFETY: the range is mapped and within the file, which never gets shorter. It is unmapped only once no
        // lock is held.
        Some(unsafe { slice::from_raw_parts(self.address(start), words) })
    }

    /// Lets go of the file. The header's pages turn to private zeros, on which a late caller's attempt at a
    /// lock does no harm.
    ///
    /// # Safety
    /// No thread of this process holds a lock in this mapping or is recovering in it, and any that gets a lock
    /// from now on lets go of it without touching a block.
    pub(super) unsafe fn release(&self) {
        if !self.is_released.swap(true, SeqCst) {
            self.usable_words.store(0, Relaxed);
            // SAFETY: the mapping is ours, and the caller has seen to its users.
            unsafe { os::file::detach(self.base, PAGE_BYTES, self.mapped_bytes) };
        }
    }

    pub(super) fn is_released(&self) -> bool {
        self.is_released.load(SeqCst)
    }

    /// Every lock in the file.
    pub(super) fn locks(&self) -> impl Iterator<Item = &Lock> {
        self.shards().map(|shard| &shard.lock).chain([&self.file_header().space.lock])
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: nothing refers to the mapping any more, and `release` has left only the header's pages.
        unsafe {
            os::file::unmap(self.base, if self.is_released() { PAGE_BYTES } else { self.mapped_bytes })
        };
    }
}

// SAFETY: the shards are on the pages that stay mapped, and `known_range` checks a block's place.
unsafe impl Memory for Mapping {
    const SHARED: bool = true;

    #[inline(always)]
    fn holder(&self) -> u32 {
        self.number.load(Relaxed)
    }

    fn owner(&self) -> u32 {
        self.holder()
    }

    fn is_alive(&self, owner: u32) -> bool {
        self.holder.is_alive(owner)
    }

    fn permit_serial(&self) -> &AtomicU32 {
        &self.holder.permit_serial
    }

    #[inline]
    fn acquire(&self, lock: &Lock, wait: LockWait) -> Result<()> {
        if lock.try_lock(self.holder()) { Ok(()) } else { self.wait_for(lock, wait) }
    }

    #[inline(always)]
    fn is_removed(&self) -> bool {
        self.file_header().preamble.removed.load(Relaxed) != 0
    }

    #[inline(always)]
    fn header(&self) -> &TableHeader {
        &self.file_header().table
    }

    fn counters(&self) -> &CounterTable {
        &self.file_header().counters
    }

    #[inline(always)]
    fn existing_shard(&self, hash: u64) -> Option<&Shard> {
        Some(self.shard(hash))
    }

    #[inline(always)]
    fn shard(&self, hash: u64) -> &Shard {
        // SAFETY: the number of shards is a power of two, so the mask leaves an index below it.
        unsafe { self.all_shards().get_unchecked(hash as usize & (self.shard_count - 1)) }
    }

    fn shards(&self) -> impl Iterator<Item = &Shard> {
        self.all_shards().iter()
    }

    #[inline(always)]
    fn address(&self, start: u64) -> *const AtomicU64 {
        self.base.cast::<AtomicU64>().as_ptr().wrapping_add(start as usize)
    }

    #[inline(always)]
    unsafe fn words<'a>(&'a self, shard: &'a Shard, start: u64) -> Option<&'a [AtomicU64]> {
        // SAFETY: the caller holds the shard's lock.
        unsafe { self.known_range(start, shard.shape.words()) }
    }

    /// It asks the kernel, since the header could be lying.
    #[cold]
    fn measure(&self) {
        let file_bytes = self.holder.with_file(|file| Ok(file.metadata()?.len()));
        // A process that has lost both its descriptor and the right to open the file has only the header to go by.
        let file_bytes = file_bytes.unwrap_or_else(|_| self.file_header().preamble.file_bytes.load(Relaxed));
        if !self.is_released() {
            self.usable_words.fetch_max(self.mapped_bytes.min(file_bytes as usize) / 8, Relaxed);
        }
    }

    fn budget(&self) -> Budget {
        let budget = Budget::new(self.max_file_bytes(), header_bytes(self.shard_count), self.shard_count);
        Budget { floor: budget.floor.max(table::SMALL_BLOCK_WORDS), ..budget }
    }

    unsafe fn replace(
        &self,
        shard: &Shard,
        words: usize,
        wait: LockWait,
        build: &mut dyn FnMut(&[AtomicU64], &Shape),
    ) -> Result<bool> {
        self.place_block(shard, words, wait, build)
    }

    fn trim(&self) -> Option<&Shard> {
        self.return_pages()
    }

    fn announce_release(&self, hash: u64) {
        self.shard(hash).releases.fetch_add(1, Release);
        self.file_header().releases.fetch_add(1, Release);
        os::wake_processes(&self.file_header().releases);
    }

    fn bytes(&self) -> u64 {
        (size_of_val(self.all_shards()) + 8 * self.shards().map(|shard| shard.shape.words()).sum::<usize>())
            as u64
    }
}
