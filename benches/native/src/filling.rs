//! Keys that each call once: the memory they take, and the slowest call. Each row runs in a new process.

use std::process::Command;
use std::time::Instant;
use std::{env, fs, slice};

use crate::contenders::{Library, governor, tuned_governor};
use crate::race::heading;
use crate::traffic::address;

pub const CHILD: &str = "--fill";

pub fn table(library: &'static Library) {
    heading(
        "Keys that call once",
        &["limiter", "keys", "per call", "resident memory", "slowest call, CPU time"],
    );
    let contenders = [
        "token_bucket",
        "fixed_window",
        "sliding_counter",
        "sliding_window",
        "shared",
        "governor",
        "tuned governor",
    ];
    let million = contenders.map(|contender| (contender, 1_000_000));
    let other_sizes = [
        ("sliding_window", 700_000),
        ("sliding_window", 1_300_000),
        ("sliding_window", 10_000_000),
        ("governor", 10_000_000),
    ];
    for (contender, keys) in million.into_iter().chain(other_sizes) {
        let arguments = [&library.path, CHILD, contender, &keys.to_string()];
        assert!(Command::new(env::current_exe().unwrap()).args(arguments).status().unwrap().success());
    }
}

pub fn child(library: &'static Library, name: &str, count: &str) {
    let keys: Vec<_> = (0..count.parse().unwrap()).map(address).collect();
    let build = || match name {
        "governor" => governor(10),
        "tuned governor" => tuned_governor(10),
        "shared" => library.shared("10/day").one_by_one(),
        algorithm => library.private(&format!("10/day {algorithm}")).one_by_one(),
    };
    build()(&keys[..1]);
    let (before, contender, start) = (resident_bytes(), build(), Instant::now());
    assert_eq!(contender(&keys), keys.len());
    let each = start.elapsed().as_nanos() as f64 / keys.len() as f64;
    let bytes = (resident_bytes() - before) as f64 / keys.len() as f64;

    // The first limiter stays, so that the second too gets memory that was never touched.
    let second = build();
    let (mut slowest, mut last) = (0, cpu_ns());
    for key in &keys {
        second(slice::from_ref(key));
        let now = cpu_ns();
        (slowest, last) = (slowest.max(now - last), now);
    }
    println!("| {name} | {count} | {each:.1} ns | {bytes:.1} B a key | {:.2} ms |", slowest as f64 / 1e6);
}

fn resident_bytes() -> u64 {
    let rollup = fs::read_to_string("/proc/self/smaps_rollup").unwrap();
    let kibibytes = rollup.lines().find_map(|line| line.strip_prefix("Rss:")?.trim().strip_suffix(" kB"));
    kibibytes.unwrap().parse::<u64>().unwrap() * 1024
}

fn cpu_ns() -> u64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `time` is a valid place for the result.
    unsafe { libc::clock_gettime(libc::CLOCK_THREAD_CPUTIME_ID, &mut time) };
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}
