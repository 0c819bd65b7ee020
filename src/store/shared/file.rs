//! Finding, creating, checking and deleting a shared store's file.

use std::fs::{self, File, Metadata};
use std::io::{self, ErrorKind as IoKind};
use std::mem::offset_of;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::create::NewFile;
use super::header::{Header, MAGIC, Preamble, VERSION, header_bytes};
use super::holder::{HOLDERS_BYTES, REPLACING_BYTE};
use super::recovery::timed_out;
use super::{reboot, version2};
use crate::clock::Clock;
use crate::os::file::{self, FileId};
use crate::store::sync::back_off;
use crate::store::table::{MAX_SHARDS, MIN_MAX_BYTES};
use crate::{Error, ErrorKind, Result, os};

const EXTENSION: &str = ".rlimit";
/// With no boot id to go by, an unused file whose clock is this far off is taken to be from before a reboot.
const MAX_CLOCK_ERROR_NS: u64 = 2_000_000_000;
/// Another process may be copying a large file.
const MIN_REPLACING_TIMEOUT: Duration = Duration::from_secs(60);

/// Which file, and how long to wait for its locks.
#[derive(Clone)]
pub(crate) struct Location {
    pub name: String,
    /// `None` for the machine's shared memory, where each user has names of their own.
    pub folder: Option<PathBuf>,
    pub timeout: Duration,
}

impl Location {
    pub(super) fn path(&self, manual_clock: bool) -> PathBuf {
        let clock = if manual_clock { "-manual" } else { "" };
        self.folder().join(format!("{}{}{clock}", file::escape_name(&self.name), self.suffix()))
    }

    fn folder(&self) -> PathBuf {
        self.folder.clone().unwrap_or_else(file::default_folder)
    }

    fn suffix(&self) -> String {
        if self.folder.is_some() { EXTENSION.into() } else { format!("@{}{EXTENSION}", file::user_id()) }
    }

    fn file_names(&self) -> Result<impl Iterator<Item = String>> {
        let entries = fs::read_dir(self.folder()).map_err(|error| unusable(&self.folder(), error))?;
        Ok(entries.flatten().filter_map(|entry| entry.file_name().into_string().ok()))
    }

    /// The names in the folder that are on the real clock.
    pub(crate) fn names(&self) -> Result<Vec<String>> {
        let suffix = self.suffix();
        let names =
            self.file_names()?.filter_map(|name| Some(file::unescape_name(name.strip_suffix(&suffix)?)));
        Ok(names.filter(|name| !name.contains('@')).collect())
    }

    /// The other users who have this name in the machine's shared memory.
    pub(crate) fn other_users(&self) -> Result<Vec<String>> {
        let user = |name: String| {
            Some(
                name.strip_prefix(&file::escape_name(&self.name))?
                    .strip_prefix('@')?
                    .strip_suffix(EXTENSION)?
                    .to_owned(),
            )
        };
        Ok(self.file_names()?.filter_map(user).filter(|user| user.parse::<u32>().is_ok()).collect())
    }
}

pub(super) fn unusable(path: &Path, why: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::StoreUnavailable, format!("cannot use the shared store {path:?}: {why}"))
}

/// A file that has passed the checks, and what its header says.
pub(super) struct Checked {
    pub file: File,
    pub id: FileId,
    pub shards: usize,
    pub max_bytes: u64,
    pub file_bytes: u64,
}

/// Opens the file. It creates one if there is none, and copies one of version 2 or from before a reboot to a new one.
pub(super) fn open_or_create(
    path: &Path,
    max_bytes: u64,
    is_manual: bool,
    timeout: Duration,
) -> Result<Checked> {
    for _ in 0..1000 {
        let Some(file) = open(path)? else {
            NewFile::empty(path, max_bytes)
                .and_then(NewFile::link)
                .map_err(|error| cannot_create(path, &error))?;
            continue;
        };
        let start = Start::read(path, &file)?;
        match start.version() {
            Some(2 | VERSION) if start.preamble().removed.load(Relaxed) != 0 => unlink(path, &file, timeout)?,
            Some(2) => replacing(path, &file, timeout, || {
                version2::migrate(path, &file, start.has_rebooted(&file, is_manual), timeout)
            })?,
            Some(VERSION) if start.has_rebooted(&file, is_manual) => {
                replacing(path, &file, timeout, || reboot::recover(path, &file, is_manual))?
            }
            _ => return start.check(path, file),
        }
    }
    Err(unusable(path, "it keeps being replaced"))
}

pub(super) fn is_version_2(path: &Path) -> Result<bool> {
    open(path)?.map_or(Ok(false), |file| Ok(Start::read(path, &file)?.version() == Some(2)))
}

fn cannot_create(path: &Path, error: &io::Error) -> Error {
    let advice =
        "pass store=\"shared:/a/writable/folder\", a Redis URL, or store=\"memory\" for this process alone";
    unusable(path, format_args!("{error}; {advice}"))
}

/// Deletes the file, of whichever format version, if it is a limiter's.
pub(super) fn remove(path: &Path, timeout: Duration) -> Result<()> {
    let Some(file) = open(path)? else { return Ok(()) };
    if let Some(2 | VERSION) = Start::read(path, &file)?.version() {
        mark_removed(&file).map_err(|error| unusable(path, error))?;
    }
    unlink(path, &file, timeout)
}

pub(super) fn mark_removed(file: &File) -> io::Result<()> {
    file::write_at(file, &1u64.to_ne_bytes(), offset_of!(Preamble, removed) as u64)
}

/// Opens an existing file if it is a regular one that only this user can touch.
fn open(path: &Path) -> Result<Option<File>> {
    let opened = file::open(path);
    let metadata = match &opened {
        Ok(file) => file.metadata(),
        Err(error) if error.kind() == IoKind::NotFound => return Ok(None),
        Err(_) => fs::symlink_metadata(path),
    };
    match metadata.as_ref().ok().and_then(objection) {
        Some(objection) => Err(unusable(path, objection)),
        None => {
            opened.and_then(|file| metadata.map(|_| Some(file))).map_err(|error| cannot_create(path, &error))
        }
    }
}

fn objection(metadata: &Metadata) -> Option<String> {
    match metadata {
        _ if metadata.is_symlink() => Some("it is a symlink".into()),
        _ if !metadata.is_file() => Some("it is not a regular file".into()),
        _ => file::why_not_private(metadata),
    }
}

fn unlink(path: &Path, file: &File, timeout: Duration) -> Result<()> {
    replacing(path, file, timeout, || file::remove(path).map_err(|error| unusable(path, error)))
}

/// Runs `replace` in one process at a time, and only if the path still leads to this file.
fn replacing(
    path: &Path,
    file: &File,
    timeout: Duration,
    replace: impl FnOnce() -> Result<()>,
) -> Result<()> {
    let (start, timeout) = (Instant::now(), timeout.max(MIN_REPLACING_TIMEOUT));
    for tries in 0.. {
        match file::try_lock(file, REPLACING_BYTE).map_err(|error| unusable(path, error))? {
            true => break,
            false if start.elapsed() > timeout => return Err(timed_out(timeout)),
            false => back_off(tries),
        }
    }
    let replaced = if FileId::at(path).ok() == FileId::of(file).ok() { replace() } else { Ok(()) };
    // A child that was forked meanwhile would otherwise keep the lock.
    replaced.and(file::unlock(file, REPLACING_BYTE).map_err(|error| unusable(path, error)))
}

const START_BYTES: usize = offset_of!(Header, space);

/// The first bytes of a file, read without mapping it.
#[repr(C, align(8))]
struct Start {
    bytes: [u8; START_BYTES],
    len: usize,
}

impl Start {
    fn read(path: &Path, file: &File) -> Result<Self> {
        let mut bytes = [0; START_BYTES];
        let len = file::read_at(file, &mut bytes, 0).map_err(|error| unusable(path, error))?;
        if bytes[..len].iter().zip(MAGIC).any(|(&byte, magic)| byte != magic) {
            return Err(unusable(path, "it is not a rate limiter's file"));
        }
        Ok(Self { bytes, len })
    }

    fn preamble(&self) -> Preamble {
        // SAFETY: the bytes are more than a preamble's and aligned for one, and any bytes are a valid one.
        unsafe { self.bytes.as_ptr().cast::<Preamble>().read() }
    }

    /// `None` if the file is too short to have a header.
    fn version(&self) -> Option<u32> {
        (self.len == START_BYTES).then(|| self.preamble().version.into_inner())
    }

    fn has_rebooted(&self, file: &File, is_manual: bool) -> bool {
        let preamble = self.preamble();
        if let (Some(then), Some(now)) = (preamble.boot_id(), os::boot_id()) {
            return then != now;
        }
        let wall_offset = self.bytes[offset_of!(Header, table)..]
            .first_chunk()
            .map_or(0, |bytes| u64::from_ne_bytes(*bytes));
        let expected = preamble.boot_time.into_inner().wrapping_add(if self.version() == Some(VERSION) {
            wall_offset
        } else {
            0
        });
        let is_off =
            (Clock::machine_boot_time().wrapping_sub(expected) as i64).unsigned_abs() > MAX_CLOCK_ERROR_NS;
        !is_manual && is_off && matches!(file::is_locked(file, HOLDERS_BYTES), Ok(false))
    }

    fn check(&self, path: &Path, file: File) -> Result<Checked> {
        let Preamble { shard_count, max_bytes, file_bytes, .. } = self.preamble();
        let (shards, max_bytes, backed) =
            (shard_count.into_inner() as usize, max_bytes.into_inner(), file_bytes.into_inner());
        // The size is read after the header, since another process may be growing the file.
        let found = file.metadata().and_then(|metadata| Ok((metadata.len(), FileId::of(&file)?)));
        let (len, id) = found.map_err(|error| unusable(path, error))?;
        let objection = match self.version() {
            Some(version) if version != VERSION => {
                format!("its format version is {version}, and this library's is {VERSION}")
            }
            _ if self.len < START_BYTES || len < backed => "it is truncated".into(),
            _ if !shards.is_power_of_two()
                || shards > MAX_SHARDS
                || backed < header_bytes(shards) as u64
                || max_bytes < MIN_MAX_BYTES =>
            {
                "its header is damaged".into()
            }
            _ => return Ok(Checked { file, id, shards, max_bytes, file_bytes: backed }),
        };
        Err(unusable(path, format_args!("{objection}; remove the limiter to start afresh")))
    }
}
