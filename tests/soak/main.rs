//! `make soak SOAK_SECONDS=600`: processes and threads use every verb while some are killed and stopped. What
//! they were admitted is counted apart from the library. Then ten million keys go in under a memory cap.

#[path = "../support/mod.rs"]
mod support;

mod audit;
mod permits;
mod traffic;

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use rlimit::Limiter;
use support::process::{Child, cpu_time};
use support::{Backend, Private, Shared};
use traffic::{THREADS, Traffic};

const WORKERS: usize = 4;
const MIB: u64 = 1 << 20;

fn main() {
    let seconds =
        env::args().nth(1).and_then(|seconds| seconds.parse().ok()).filter(|&seconds| seconds >= 20);
    soak(Duration::from_secs(seconds.expect("give the number of seconds, at least 20")));
    ten_million_keys("private", &Private);
    ten_million_keys("shared", &Shared::new());
}

/// A size in /proc's status of a process, in bytes.
fn memory(pid: impl std::fmt::Display, field: &str) -> u64 {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix(field)).expect("the process has ended");
    line.split_whitespace().nth(1).unwrap().parse::<u64>().unwrap() << 10
}

fn soak(duration: Duration) {
    let store = Shared::new();
    let traffic = Traffic::new(&store);
    let start_worker = |worker, seed| Child::fork(|| traffic.work(worker, seed));
    let mut workers: Vec<_> = (0..WORKERS).map(|worker| start_worker(worker, worker as u64)).collect();
    let (start, mut rng) = (Instant::now(), fastrand::Rng::with_seed(1));
    let (mut kills, mut stops, mut sizes) = (0, 0, vec![]);
    while start.elapsed() < duration {
        thread::sleep(Duration::from_millis(rng.u64(..40)));
        // The first worker is never killed, so that a leak would build up in it.
        if rng.u32(..8) > 0 {
            kills += 1;
            let worker = rng.usize(1..WORKERS);
            traffic.permits.without(worker, || workers.remove(worker).kill());
            workers.insert(worker, start_worker(worker, WORKERS as u64 + kills));
        } else {
            stops += 1;
            let worker = &mut workers[rng.usize(..WORKERS)];
            worker.stop();
            thread::sleep(Duration::from_millis(rng.u64(..200)));
            worker.signal(libc::SIGCONT);
        }
        traffic.audit.check();
        let files = store.files().iter().filter_map(|file| file.metadata().ok()).map(|file| file.len()).sum();
        sizes.push([memory(workers[0].pid, "RssAnon"), files]);
    }
    workers
        .into_iter()
        .enumerate()
        .for_each(|(worker, child)| traffic.permits.without(worker, || child.kill()));

    let (calls, timeouts) = (traffic.calls.load(Relaxed), traffic.timeouts.load(Relaxed));
    println!(
        "{calls} calls in {duration:?}, with {kills} kills, {stops} stops and {timeouts} store timeouts"
    );
    traffic.audit.conclude();
    traffic.permits.conclude();
    let killed_threads = (kills + WORKERS as u64) * THREADS;
    traffic.check_total(killed_threads);
    traffic.check_quota(killed_threads);
    traffic.check_flood();
    traffic.check_idle(&store);
    for (index, what) in ["the oldest worker's own memory", "the shared files"].into_iter().enumerate() {
        let peak = |sizes: &[[u64; 2]]| sizes.iter().map(|size| size[index]).max().unwrap();
        let (early, late) = (peak(&sizes[..sizes.len() / 2]), peak(&sizes[sizes.len() / 2..]));
        println!("{what}: at most {} KiB in the first half, {} KiB in the second", early >> 10, late >> 10);
        assert!(late <= early + early / 4 + MIB, "it keeps growing");
    }
}

/// The store's default bound is 256 MiB, and the process may have only a quarter more.
fn ten_million_keys(name: &str, store: &dyn Backend) {
    const KEYS: u64 = 10_000_000;
    let mut child = Child::fork(|| {
        let cap = memory("self", "VmSize") + 320 * MIB;
        // SAFETY: the pointer is to a valid limit.
        let status =
            unsafe { libc::setrlimit(libc::RLIMIT_AS, &libc::rlimit { rlim_cur: cap, rlim_max: cap }) };
        assert_eq!(status, 0);
        let limiter = store.open(Limiter::builder("5/hour"));
        assert!(limiter.allow("exhausted", 5).unwrap());
        assert!((0..KEYS).all(|key| limiter.allow(key.to_le_bytes(), 1).unwrap()));
        let (time, stats, peak) = (cpu_time(), limiter.stats().unwrap(), memory("self", "VmHWM") / MIB);
        println!("{KEYS} keys, {name} store: {time:.1?} of CPU, {peak} MiB resident at most, {stats:?}");
        assert!(!limiter.allow("exhausted", 1).unwrap() && stats.bytes <= 256 * MIB);
        assert_eq!(stats.keys + stats.evicted, KEYS + 1);
    });
    assert_eq!(child.status(0), Some(0));
}
