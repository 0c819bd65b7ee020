//! Checks that any store must pass: a table of cases, scenarios, and properties held against a naive model.
//!
//! A test target gives a [`Backend`] to [`cases::check_all`] and to the functions of [`scenarios`] and [`properties`].

#![allow(dead_code, reason = "each test target uses a part")]

pub mod bookings;
pub mod cases;
pub mod damage;
pub mod generate;
pub mod model;
pub mod process;
pub mod properties;
pub mod scenarios;
pub mod script;

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use rlimit::{Builder, Limiter, ManualClock};
use tempfile::TempDir;

pub const SECOND: u64 = 1_000_000_000;

/// Every algorithm, as it is written in a limit.
pub const ALGORITHMS: [&str; 6] = [
    "sliding_window",
    "fixed_window",
    "sliding_counter",
    "token_bucket",
    "token_bucket refill=interval",
    "leaky_bucket",
];

/// The algorithms that admit their whole count at once.
pub const BURSTY: &[&str] = ALGORITHMS.split_at(5).0;

/// `RLIMIT_TEST_SCALE=100` makes the random tests try 100 times as many seeds.
pub fn scale() -> u64 {
    std::env::var("RLIMIT_TEST_SCALE").map_or(1, |scale| scale.parse().unwrap())
}

/// A command that runs the calling test in a new process.
pub fn this_test_again() -> std::process::Command {
    // An emulator that the kernel does not start by itself is named here.
    let runner = std::env::var("RLIMIT_TEST_RUNNER").unwrap_or_default();
    let program = std::env::current_exe().unwrap();
    let mut words = runner.split_whitespace().chain(program.to_str());
    let mut command = std::process::Command::new(words.next().unwrap());
    command.args(words).args([std::thread::current().name().unwrap(), "--exact"]);
    command
}

/// The method of Unix, on every system.
pub trait WriteAt {
    fn write_all_at(&self, bytes: &[u8], offset: u64) -> io::Result<()>;
}

impl WriteAt for File {
    fn write_all_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        let mut file = self;
        file.seek(SeekFrom::Start(offset)).and_then(|_| file.write_all(bytes))
    }
}

/// A store under test.
pub trait Backend {
    /// Builds a limiter on state that no other limiter has used. The one before it is no longer in use.
    fn open(&self, builder: Builder) -> Limiter;

    /// A limiter on a manual clock that starts at 0.
    fn manual(&self, limits: &str) -> (Limiter, ManualClock) {
        let clock = ManualClock::default();
        (self.open(Limiter::builder(limits).clock(clock.clone())), clock)
    }

    /// The store's unit of time, in nanoseconds.
    fn tick(&self) -> u64 {
        1
    }

    /// By how many nanoseconds a wait that ends at this time may be off.
    fn error_at(&self, _time: u64) -> u64 {
        0
    }

    /// Whether `stats().keys` follows a manual clock.
    fn counts_keys(&self) -> bool {
        true
    }
}

/// Runs a check on the private store, then on a shared one.
pub fn on_each_store(check: impl Fn(&dyn Backend)) {
    check(&Private);
    check(&Shared::new());
}

pub struct Private;

impl Backend for Private {
    fn open(&self, builder: Builder) -> Limiter {
        builder.build().unwrap()
    }
}

/// A folder for a shared store, which goes when this is dropped.
pub struct Shared(TempDir);

impl Shared {
    pub const NAME: &str = "test";

    pub fn new() -> Self {
        let folder = if cfg!(target_os = "linux") { "/dev/shm".into() } else { std::env::temp_dir() };
        Self(tempfile::tempdir_in(folder).unwrap())
    }

    pub fn folder(&self) -> &Path {
        self.0.path()
    }

    pub fn store(&self) -> String {
        format!("shared:{}", self.folder().display())
    }

    /// A builder for the one name that the folder holds.
    pub fn builder(&self, limits: &str) -> Builder {
        Limiter::builder(limits).name(Self::NAME).store(&self.store())
    }

    pub fn limiter(&self, limits: &str) -> Limiter {
        self.builder(limits).build().unwrap()
    }

    /// A limiter with a manual clock of its own.
    pub fn limiter_at(&self, limits: &str, now_ns: u64) -> Limiter {
        self.builder(limits).clock(ManualClock::new(now_ns).unwrap()).build().unwrap()
    }

    /// Makes a file with these bytes, which only its owner can use.
    pub fn plant(&self, name: &OsStr, bytes: &[u8]) -> PathBuf {
        let path = self.folder().join(name);
        _ = fs::remove_file(&path);
        damage::private_options().write(true).create_new(true).open(&path).unwrap().write_all(bytes).unwrap();
        path
    }

    pub fn files(&self) -> Vec<PathBuf> {
        self.folder().read_dir().unwrap().map(|entry| entry.unwrap().path()).collect()
    }

    /// The store's file.
    pub fn file(&self) -> PathBuf {
        let [file] = self.files().try_into().expect("the folder holds one file");
        file
    }
}

impl Backend for Shared {
    fn open(&self, builder: Builder) -> Limiter {
        rlimit::remove(Self::NAME, Some(&self.store())).unwrap();
        builder.name(Self::NAME).store(&self.store()).build().unwrap()
    }
}
