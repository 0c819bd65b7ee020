//! The store for all of a machine's processes: a table in a mapped file.

mod attachment;
mod create;
mod file;
mod header;
mod holder;
mod mapping;
mod reboot;
mod recovery;
mod releases;
mod space;
mod version2;

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use arc_swap::ArcSwapOption;

pub(crate) use file::Location;

use super::compiled::CompiledLimits;
use super::table::{self, LockWait, Memory, Table, TableStore};
use super::{LimitRequest, Listener, Settings, Subscription};
use crate::os::fork::{Watchers, lock};
use crate::{Error, ErrorKind, ManualClock, Result};
use attachment::SharedFile;
use mapping::Mapping;

/// The files that limiters have open, each with the number of those limiters. It is locked only along with
/// `Watchers`, so a forked child finds it whole. A child that has changed its user thus still finds its parent's file.
static OPEN_FILES: Mutex<Vec<(Location, Arc<SharedFile>, usize)>> = Mutex::new(Vec::new());

/// One limiter's use of a file.
pub(crate) struct SharedStore {
    file: Arc<SharedFile>,
    timeout: Duration,
    closed: AtomicBool,
    max_bytes: Option<u64>,
    /// The limits' text, and whether it is to replace a file's own.
    limits: ArcSwapOption<(String, bool)>,
    /// The address of the last table that was offered the limits; 0 until this store has opened the file.
    known_table: AtomicUsize,
}

pub(super) fn remove(location: &Location) -> Result<()> {
    [false, true]
        .into_iter()
        .try_for_each(|manual_clock| file::remove(&location.path(manual_clock), location.timeout))
}

/// The text of the limits that an existing name was last given.
pub(super) fn remembered_limits(location: &Location) -> Result<Option<String>> {
    if !location.names()?.contains(&location.name) {
        let users = location.other_users()?.join(", ");
        let detail = if users.is_empty() {
            users
        } else {
            format!(" for this user, only for uid {users}: run this as that user")
        };
        return Err(super::address::no_such_name(&location.name, &detail));
    }
    // Opening it would migrate it, and so take it from any program of release 0.1.0 that is running.
    if file::is_version_2(&location.path(false))? {
        return Ok(None);
    }
    let store = SharedStore::new(location, &Settings::default())?;
    store.open(None)?;
    Ok(store.table()?.memory.file_header().limits.read().and_then(|text| String::from_utf8(text).ok()))
}

/// A file's tables are kept for as long as its users are, so no two have the same.
fn address(table: &Table<Mapping>) -> usize {
    std::ptr::from_ref(table).addr()
}

impl SharedStore {
    /// It touches no file until [`open`](Self::open) or the first call.
    pub(crate) fn new(location: &Location, settings: &Settings) -> Result<Self> {
        table::check_max_bytes(settings.max_bytes)?;
        let mut watchers = Watchers::lock();
        let mut files = lock(&OPEN_FILES);
        let known = files.iter().position(|(other, file, _)| {
            let clocks = [&file.clock, &settings.clock].map(|clock| clock.as_ref().map(ManualClock::address));
            (&other.name, &other.folder) == (&location.name, &location.folder) && clocks[0] == clocks[1]
        });
        let index = known.unwrap_or_else(|| {
            let file = SharedFile::new(location.clone(), settings.clock.clone(), &mut watchers);
            files.push((location.clone(), file, 0));
            files.len() - 1
        });
        let (_, file, users) = &mut files[index];
        *users += 1;
        file.tracks_refused.fetch_or(settings.track_refused, Relaxed);
        let (timeout, max_bytes, (closed, limits, known_table)) =
            (location.timeout, settings.max_bytes, Default::default());
        Ok(Self { file: file.clone(), timeout, closed, max_bytes, limits, known_table })
    }

    pub(crate) fn open(&self, max_bytes: Option<u64>) -> Result<()> {
        self.file.open(max_bytes, self.timeout).map(|()| self.offer_limits(true))
    }

    /// Writes the limits' text to a file that has none or, with `may_replace`, as `remember` was told to.
    fn offer_limits(&self, may_replace: bool) {
        let Some(table @ Table { memory: mapping, .. }) = self.file.table() else { return };
        self.known_table.store(address(table), Relaxed);
        let Some(limits) = self.limits.load_full() else { return };
        let (header, text, replace) = (mapping.file_header(), limits.0.as_bytes(), limits.1 && may_replace);
        let is_wanted = header.limits.read().is_none_or(|known| replace && known != text);
        // The lock only keeps two writers from tearing the text.
        let wait = LockWait { may_block: true, timeout: self.timeout };
        if is_wanted && mapping.acquire(&header.space.lock, wait).is_ok() {
            header.limits.write(text);
            header.space.lock.unlock();
        }
    }

    /// The table, if the fast path may use it.
    #[inline(always)]
    pub(super) fn open_table(&self) -> Option<&Table<Mapping>> {
        self.file.table().filter(|_| !self.closed.load(Relaxed))
    }
}

impl TableStore for SharedStore {
    type Memory = Mapping;

    #[inline]
    fn table(&self) -> Result<&Table<Mapping>> {
        self.file
            .table()
            .ok_or_else(|| Error::new(ErrorKind::StoreUnavailable, "the shared store is not open"))
    }

    fn timeout(&self) -> Duration {
        self.timeout
    }

    #[inline]
    fn prepare(&self) -> Result<()> {
        let known_table = self.known_table.load(Relaxed);
        if known_table == 0 {
            return self.open(self.max_bytes);
        }
        self.file.prepare(self.timeout)?;
        if self.file.table().map(address) != Some(known_table) {
            self.offer_limits(false);
        }
        Ok(())
    }

    fn is_fast_path_left(&self) -> bool {
        self.file.has_been_left()
    }

    fn remember(&self, compiled: &CompiledLimits, replace: bool) {
        self.limits.store(Some(Arc::new((compiled.limits.to_string(), replace))));
        if self.known_table.load(Relaxed) != 0 {
            self.offer_limits(true);
        }
    }

    fn watch_releases(&self, requests: &[LimitRequest], listener: Listener) -> Option<Subscription> {
        releases::watch(&self.file, requests, listener)
    }

    fn close(&self) {
        if self.closed.swap(true, SeqCst) {
            return;
        }
        let (watchers, mut files) = (Watchers::lock(), lock(&OPEN_FILES));
        let index = files
            .iter()
            .position(|(_, file, _)| Arc::ptr_eq(file, &self.file))
            .expect("an open store's file is listed");
        files[index].2 -= 1;
        let unused = (files[index].2 == 0).then(|| files.swap_remove(index));
        drop((files, watchers));
        unused.inspect(|(_, file, _)| file.close());
    }
}

impl Drop for SharedStore {
    fn drop(&mut self) {
        TableStore::close(self);
    }
}
