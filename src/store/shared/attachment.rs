//! The file that a name stands for in this process. All limiters of the name share it.

use std::ptr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use super::file::{self, Location, unusable};
use super::holder::Holder;
use super::mapping::{Mapping, bound, file_bytes_for};
use super::releases::Watches;
use crate::clock::{self, Clock};
use crate::os::file::{FileId, is_unlinked};
use crate::os::fork::{ForkAware, PerProcess, Watchers, lock};
use crate::store::sync::back_off;
use crate::store::table::{self, Memory, Table};
use crate::{ManualClock, Result, store};

/// Only a damaged file keeps a lock of this process held for so long.
const MAX_RETIRING_TIME: Duration = Duration::from_secs(5);

/// A table in one mapping. There is a new one when the file is replaced or outgrown.
struct Attachment {
    table: Table<Mapping>,
    /// What this process's time namespace added to the uptime when the table's clock was set.
    uptime_offset: i64,
    /// Other threads may still refer to it, so its few bytes are kept for as long as the file's users are.
    previous: *mut Attachment,
}

pub(super) struct SharedFile {
    /// Null until the file has been opened.
    current: AtomicPtr<Attachment>,
    location: Location,
    pub clock: Option<ManualClock>,
    /// The last that a limiter was given, or 0.
    pub max_bytes: AtomicU64,
    pub tracks_refused: AtomicBool,
    /// Held to change `current`, or to close.
    attaching: PerProcess<Mutex<()>>,
    closed: AtomicBool,
    pub watches: PerProcess<Watches>,
}

impl SharedFile {
    pub(super) fn new(location: Location, clock: Option<ManualClock>, watchers: &mut Watchers) -> Arc<Self> {
        let (current, max_bytes, tracks_refused, attaching, closed, watches) = Default::default();
        let file = Arc::new(Self {
            current,
            location,
            clock,
            max_bytes,
            tracks_refused,
            attaching,
            closed,
            watches,
        });
        // SAFETY: it stays in its `Arc`, and `drop` removes it.
        unsafe { watchers.add(&*file) };
        file
    }

    #[inline(always)]
    pub(super) fn table(&self) -> Option<&Table<Mapping>> {
        self.attachments().next().map(|attachment| &attachment.table)
    }

    /// The newest first.
    #[inline(always)]
    fn attachments(&self) -> impl Iterator<Item = &Attachment> {
        // SAFETY: attachments are freed only by `drop`.
        let follow = |attachment: *mut Attachment| unsafe { attachment.as_ref() };
        std::iter::successors(follow(self.current.load(SeqCst)), move |attachment| {
            follow(attachment.previous)
        })
    }

    pub(super) fn has_been_left(&self) -> bool {
        self.attachments().all(|it| it.table.memory.is_released() || it.table.has_been_left())
    }

    /// Comes before each call on the slow path.
    #[inline]
    pub(super) fn prepare(&self, timeout: Duration) -> Result<()> {
        let Some(table) = self.table() else { return self.attach(None, None, timeout) };
        let is_due = table.is_maintenance_due();
        if is_stale(table) || is_due && is_gone(&table.memory) {
            return self.attach(Some(table), None, timeout);
        }
        if is_due {
            table.memory.file_header().last_time.store(table.clock.now(), Relaxed);
            table.maintain();
        }
        Ok(())
    }

    /// Opens the file for one more limiter, whose `max_bytes` replaces the file's own.
    pub(super) fn open(&self, max_bytes: Option<u64>, timeout: Duration) -> Result<()> {
        max_bytes.inspect(|&max_bytes| self.max_bytes.store(max_bytes, Relaxed));
        let Some(table) = self.table().filter(|table| !is_stale(table) && !is_gone(&table.memory)) else {
            return self.attach(self.table(), max_bytes, timeout);
        };
        table.tracks_refused.fetch_or(self.tracks_refused.load(Relaxed), Relaxed);
        if let Some(max_bytes) = max_bytes {
            let bound = table
                .memory
                .holder
                .with_file(|file| bound(file, max_bytes))
                .map_err(|error| unusable(&table.memory.holder.path, error))?;
            table.memory.file_header().preamble.max_bytes.store(bound, Relaxed);
        }
        Ok(())
    }

    /// Makes the file that the name now stands for the current one, unless another thread has replaced `stale`.
    #[cold]
    fn attach(
        &self,
        stale: Option<&Table<Mapping>>,
        max_bytes: Option<u64>,
        timeout: Duration,
    ) -> Result<()> {
        let attaching = lock(self.attaching.get());
        if self.closed.load(Acquire) {
            return Err(store::closed());
        }
        if stale.map(ptr::from_ref) != self.table().map(ptr::from_ref) {
            return Ok(());
        }
        while !self.try_attach(stale, max_bytes, timeout)? {}
        let is_kept = |stale: &Table<Mapping>| {
            self.table().is_some_and(|new| Arc::ptr_eq(&new.memory.holder, &stale.memory.holder))
        };
        let leaves = stale.is_some_and(|stale| !is_kept(stale));
        drop(attaching);
        stale.inspect(|stale| retire(stale, leaves));
        Ok(())
    }

    /// Returns `false` if the file was replaced meanwhile.
    fn try_attach(
        &self,
        stale: Option<&Table<Mapping>>,
        max_bytes: Option<u64>,
        timeout: Duration,
    ) -> Result<bool> {
        // It depends on the user, who may have changed since the last time.
        let path = self.location.path(self.clock.is_some());
        let (failed, uptime_offset) = (|error| unusable(&path, error), clock::read_uptime_offset());
        let own_max_bytes = Some(self.max_bytes.load(Relaxed)).filter(|&max_bytes| max_bytes > 0);
        let checked = file::open_or_create(
            &path,
            table::check_max_bytes(own_max_bytes)?,
            self.clock.is_some(),
            timeout,
        )?;
        let known = stale.map(|stale| &stale.memory.holder).filter(|holder| holder.id == checked.id);
        // A file gets this process's bound once, so that a later opener's is not undone.
        let max_bytes = max_bytes.or(own_max_bytes.filter(|_| known.is_none())).unwrap_or(checked.max_bytes);
        let max_bytes = bound(&checked.file, max_bytes).map_err(failed)?;
        let _no_forks = Watchers::lock();
        // Keeping the holder keeps this process's permits.
        let holder = match known.filter(|holder| holder.number() != 0) {
            Some(holder) => holder.clone(),
            None => match Holder::new(&path, checked.id) {
                Err(error) if error.kind() == std::io::ErrorKind::NotFound => return Ok(false),
                holder => Arc::new(holder.map_err(failed)?),
            },
        };
        // Each shard may grow to a small block whatever the bound, and leave a gap behind.
        let small_blocks = 2 * (checked.shards + 1) * table::SMALL_BLOCK_WORDS * 8;
        let bytes = file_bytes_for(max_bytes).max(checked.file_bytes + small_blocks as u64);
        let mapping = Mapping::new(&checked.file, holder, checked.shards, bytes).map_err(failed)?;
        let preamble = &mapping.file_header().preamble;
        preamble.max_bytes.store(max_bytes, Relaxed);
        let boot_time = preamble.boot_time.load(Relaxed).wrapping_add_signed(uptime_offset.wrapping_neg());
        let (clock, secret) =
            (self.clock.clone().map_or(Clock::Real { boot_time }, Clock::Manual), preamble.secret());
        if clock.now() > ManualClock::MAX_NS {
            return Err(table::damaged());
        }
        let table = Table::new(mapping, secret, clock);
        table.tracks_refused.store(self.tracks_refused.load(Relaxed), Relaxed);
        table.follow_wall_clock();
        let attachment = Attachment { table, uptime_offset, previous: self.current.load(Acquire) };
        self.current.store(Box::into_raw(Box::new(attachment)), SeqCst);
        Ok(true)
    }

    pub(super) fn close(&self) {
        let _attaching = lock(self.attaching.get());
        self.closed.store(true, Release);
        self.table().inspect(|table| retire(table, true));
    }
}

/// Whether the table must give way to another, by its header.
#[inline]
fn is_stale(table: &Table<Mapping>) -> bool {
    table.closed.load(Relaxed) || table.memory.is_removed() || table.memory.is_outgrown()
}

/// Whether the file has lost its name. A process that can no longer see the folder still has its descriptor to ask.
fn is_gone(mapping: &Mapping) -> bool {
    let holder = &mapping.holder;
    let is_unlinked =
        holder.with_file(is_unlinked).unwrap_or_else(|error| error.kind() == std::io::ErrorKind::NotFound);
    is_unlinked || FileId::at(&holder.path).is_ok_and(|id| id != holder.id)
}

/// Lets go of a table's mapping once this process's other threads are out of it, and with `leaves` of its holder.
fn retire(table: &Table<Mapping>, leaves: bool) {
    table.closed.store(true, SeqCst);
    let (mapping, start) = (&table.memory, Instant::now());
    for lock in mapping.locks() {
        for tries in (0..).take_while(|_| lock.holder() == Some(mapping.holder())) {
            if start.elapsed() > MAX_RETIRING_TIME {
                return;
            }
            back_off(tries);
        }
    }
    let _recovering = lock(mapping.holder.recovering.get());
    let _no_forks = Watchers::lock();
    // SAFETY: the table is closed, and each lock has been free of this process since.
    unsafe { mapping.release() };
    if leaves {
        mapping.holder.leave();
    }
}

/// A child keeps the mapping, but is a holder of its own.
impl ForkAware for SharedFile {
    fn after_fork(&self, in_child: bool) {
        let Some(current) = self.attachments().next().filter(|_| in_child) else { return };
        for attachment in self.attachments().filter(|attachment| !attachment.table.memory.is_released()) {
            let Attachment { table, uptime_offset, .. } = attachment;
            let is_kept = ptr::eq(attachment, current)
                && !table.closed.load(SeqCst)
                && clock::read_uptime_offset() == *uptime_offset;
            if !is_kept || table.memory.rejoin().is_err() {
                table.closed.store(true, SeqCst);
                // SAFETY: the child's only thread is in `fork`, and the table is closed.
                unsafe { table.memory.release() };
                if ptr::eq(attachment, current)
                    || !Arc::ptr_eq(&table.memory.holder, &current.table.memory.holder)
                {
                    table.memory.holder.leave();
                }
            }
        }
    }
}

impl Drop for SharedFile {
    fn drop(&mut self) {
        Watchers::lock().remove(self);
        let mut next = *self.current.get_mut();
        while !next.is_null() {
            // SAFETY: each attachment came from a box, and nothing else refers to it any more.
            next = unsafe { Box::from_raw(next) }.previous;
        }
    }
}
