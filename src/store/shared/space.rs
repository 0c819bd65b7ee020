//! Where blocks go in the file, and how much of the file system that takes.
//!
//! Free space is whatever lies between the shards' blocks, so there is no allocator for a crash to corrupt.
//! After the last block there is always scratch space for the largest, so a full store can still evict.

use std::ptr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicU64, fence};

use super::header::header_bytes;
use super::mapping::{Mapping, file_bytes_for};
use crate::Result;
use crate::os::file;
use crate::store::table::{LockWait, Memory, SMALL_BLOCK_WORDS, Shape, Shard, copy_words, damaged};

/// The file grows and shrinks by whole pages of this size.
const STEP_BYTES: u64 = 4 << 10;
/// The most that it grows beyond a call's need. That call waits while the kernel finds the pages.
const MAX_SPARE_BYTES: u64 = 128 << 10;
/// Stores leave free a quarter of their file system or this, whichever is less.
const MAX_RESERVE_BYTES: u64 = 256 << 20;
/// A store this small may grow into the reserve.
const SMALL_STORE_BYTES: u64 = 1 << 20;

/// A block's place, in words.
#[derive(Clone, Copy)]
struct Extent<'a> {
    start: u64,
    words: u64,
    shard: &'a Shard,
}

impl<'a> Extent<'a> {
    fn of(shard: &'a Shard) -> Self {
        Self { start: shard.start.load(Relaxed).min(u64::MAX / 64), words: shard.shape.words() as u64, shard }
    }

    fn end(&self) -> u64 {
        self.start + self.words
    }
}

impl Mapping {
    pub(super) fn max_file_bytes(&self) -> u64 {
        file_bytes_for(self.file_header().preamble.max_bytes.load(Relaxed)).min(self.mapped_bytes as u64)
    }

    fn first_word(&self) -> u64 {
        (header_bytes(self.all_shards().len()) / 8) as u64
    }

    /// The blocks, in the file's order.
    fn extents(&self) -> Vec<Extent<'_>> {
        let mut extents: Vec<_> = self.shards().map(Extent::of).filter(|extent| extent.words > 0).collect();
        extents.sort_unstable_by_key(|extent| extent.start);
        extents
    }

    /// Where the first gap of this size starts, which may be after the last block.
    fn first_gap(&self, extents: &[Extent<'_>], words: u64) -> u64 {
        let mut start = self.first_word();
        for extent in extents {
            if start + words <= extent.start {
                break;
            }
            start = start.max(extent.end());
        }
        start
    }

    /// Builds a shard's new block in its place or, if the old one is in the way, in the scratch space first.
    pub(super) fn place_block(
        &self,
        shard: &Shard,
        words: usize,
        wait: LockWait,
        build: &mut dyn FnMut(&[AtomicU64], &Shape),
    ) -> Result<bool> {
        let space = &self.file_header().space;
        self.acquire(&space.lock, wait)?;
        let _held = space.lock.held();
        let place = if words == 0 { Some((0, 0)) } else { self.find_place(shard, words as u64) };
        let (Some((start, scratch)), old) = (place, Extent::of(shard)) else { return Ok(false) };
        let built_at = if start + words as u64 <= old.start || old.end() <= start { start } else { scratch };
        space.shape.copy_from(&Shape::default());
        // SAFETY: the space is locked.
        build(unsafe { self.range(built_at, words) }.ok_or_else(damaged)?, &space.shape);
        space.from.store(built_at, Relaxed);
        space.to.store(start, Relaxed);
        space.moving.store(shard.index_from(self.shard(0)) as u32 + 1, Release);
        // SAFETY: the space is locked, and the caller holds the shard's lock.
        unsafe { self.finish_move() };
        Ok(true)
    }

    /// Completes the move in progress, if there is one. If it is cut short it can be run again.
    ///
    /// # Safety
    /// The caller holds the locks of the space and of the shard that is moving.
    pub(super) unsafe fn finish_move(&self) {
        let space = &self.file_header().space;
        let shard = self.all_shards().get((space.moving.load(Acquire) as usize).wrapping_sub(1));
        let (start, in_use) = (space.to.load(Relaxed), space.shape.heap_top.load(Relaxed) as usize);
        // SAFETY: the locks keep others out of both ranges.
        unsafe {
            if let (Some(shard), Some(from), Some(to)) =
                (shard, self.range(space.from.load(Relaxed), in_use), self.range(start, in_use))
            {
                // Even the compiler must not start the copy before it is announced.
                fence(SeqCst);
                if !ptr::eq(from, to) {
                    copy_words(from, to);
                }
                shard.start.store(start, Release);
                shard.shape.copy_from(&space.shape);
            }
        }
        space.moving.store(0, Release);
    }

    /// Where the new block and its scratch copy go, in words, having grown the file to hold them.
    fn find_place(&self, shard: &Shard, words: u64) -> Option<(u64, u64)> {
        let (old, mut others) = (Extent::of(shard), self.extents());
        let end_of_old = others.iter().map(Extent::end).fold(self.first_word(), u64::max);
        others.retain(|other| !ptr::eq(other.shard, shard));
        let start = self.first_gap(&others, words);
        // A block that shrinks takes the first gap too, or small ones would stay strewn over the whole file.
        if words <= old.words {
            return Some((start.min(old.start), end_of_old));
        }
        let (budget, shards) = (self.budget(), self.all_shards().len());
        let without_block = shards - 1 - others.len();
        let spent = others.iter().map(|other| budget.share(other.words as usize)).sum::<usize>()
            + without_block * budget.floor;
        // A block needs as much again in scratch space, and must leave some for the other shards.
        let most = budget.total / if shards == 1 { 2 } else { 3 };
        let is_in_budget = spent + budget.share(words as usize) <= budget.total && words as usize <= most;
        let scratch = end_of_old.max(start + words);
        let bytes = (scratch + others.iter().fold(words, |largest, other| largest.max(other.words))) * 8;
        // Evicting makes no room in less than a small block, so each shard can always have one. That goes past
        // `max_bytes` only if the file was made, and its shards counted, for a much higher one.
        let is_small = |words: u64| words <= SMALL_BLOCK_WORDS as u64;
        let may_grow = without_block + others.iter().filter(|other| is_small(other.words + 1)).count();
        let has_room = match is_small(words) {
            true => bytes <= self.mapped_bytes as u64,
            false => {
                is_in_budget && bytes + (may_grow * SMALL_BLOCK_WORDS * 8) as u64 <= self.max_file_bytes()
            }
        };
        let is_first = old.words == 0 && is_small(words);
        (has_room && self.grow_file(bytes, is_first)).then_some((start, scratch))
    }

    /// Backs the file up to `bytes`, or returns `false` if the file system cannot spare that.
    fn grow_file(&self, bytes: u64, is_first_block: bool) -> bool {
        let file_bytes = &self.file_header().preamble.file_bytes;
        let backed = file_bytes.load(Relaxed);
        if bytes <= backed {
            return true;
        }
        let grow_to = |size: &u64| {
            let may_use_reserve =
                *size < SMALL_STORE_BYTES || self.ignores_reserve || (is_first_block && *size == bytes);
            let grown = self.holder.with_file(|file| {
                let spare = file::file_system_bytes(file)?
                    .map(|(size, free)| free.saturating_sub((size / 4).min(MAX_RESERVE_BYTES)));
                let has_room =
                    may_use_reserve || spare.is_none_or(|spare| size - backed + STEP_BYTES <= spare);
                Ok(has_room && file::allocate(file, backed, *size).is_ok())
            });
            grown.unwrap_or(false)
        };
        // Each step is a system call, so the file grows by an eighth while it can.
        let spare = (backed.saturating_sub(self.first_word() * 8) / 8).min(MAX_SPARE_BYTES);
        let ample = bytes.max(backed + spare).next_multiple_of(STEP_BYTES);
        let grown = [ample.min(self.max_file_bytes()).max(bytes), bytes].into_iter().find(grow_to);
        grown.inspect(|&size| file_bytes.store(size, Release)).is_some()
    }

    /// Returns the pages past the scratch space to the file system. If the file is mostly gaps, it returns the
    /// shard whose block should move to an earlier one.
    pub(super) fn return_pages(&self) -> Option<&Shard> {
        let (header, first) = (self.file_header(), self.first_word());
        self.acquire(&header.space.lock, LockWait::NEVER).ok()?;
        let _held = header.space.lock.held();
        let extents = self.extents();
        let end = extents.iter().map(Extent::end).fold(first, u64::max);
        let needed = end + extents.iter().map(|extent| extent.words).max().unwrap_or(0);
        let [kept, tolerated] =
            [needed, needed + (needed - first) / 4].map(|words| (words * 8).next_multiple_of(STEP_BYTES));
        let backed = header.preamble.file_bytes.load(Relaxed);
        if backed > tolerated {
            header.preamble.file_bytes.store(kept, SeqCst);
            _ = self.holder.with_file(|file| file::deallocate(file, kept, backed));
        }
        let (last, others) = extents.split_last()?;
        let is_sparse = end - first > 3 * extents.iter().map(|extent| extent.words).sum::<u64>();
        (is_sparse && self.first_gap(others, last.words) < last.start).then_some(last.shard)
    }
}
