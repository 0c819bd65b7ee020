//! Pairs of workers that are killed at random moments, one while the other goes on.

use std::collections::HashMap;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use fastrand::Rng;
use rlimit::Limiter;

use crate::support::Shared;
use crate::support::process::{Child, counters};

const COUNT: u64 = 1 << 40;

/// A call's number alone tells its keys. They spread as the calls go on, so that the table keeps growing.
fn keys(worker: usize, call: u64) -> [String; 2] {
    let mut rng = Rng::with_seed(call);
    [(); 2].map(|()| format!("{worker} {}", rng.u64(..=call / 4)))
}

/// Has the kernel send SIGKILL. Unlike the parent, it is on time however busy the machine is.
fn die_in(nanos: i64) {
    // SAFETY: zeros are valid for these C structs, and each pointer is to one of them.
    unsafe {
        let (mut event, mut timer, mut time): (libc::sigevent, _, libc::itimerspec) = std::mem::zeroed();
        (event.sigev_notify, event.sigev_signo, time.it_value.tv_nsec) =
            (libc::SIGEV_SIGNAL, libc::SIGKILL, nanos);
        assert_eq!(libc::timer_create(libc::CLOCK_MONOTONIC, &mut event, &mut timer), 0);
        assert_eq!(libc::timer_settime(timer, 0, &time, std::ptr::null_mut()), 0);
    }
}

fn work(limiter: &Limiter, worker: usize, finished: &AtomicU64, life: i64) {
    die_in(life);
    loop {
        let [a, b] = keys(worker, finished.load(SeqCst));
        let allowed = match limiter.limits().len() {
            1 => limiter.allow(&a, 1),
            _ => limiter.allow([("a", &a), ("b", &b)], 1),
        };
        assert!(allowed.unwrap());
        finished.fetch_add(1, SeqCst);
    }
}

/// One worker's calls, as the test has counted them for each limit and key.
#[derive(Default)]
struct Tally {
    calls: u64,
    used: HashMap<(usize, String), u64>,
}

fn kill_workers(limits: &[String], kills: u32) {
    let store = Shared::new();
    let patient =
        |limits: &str| store.builder(limits).store(&(store.store() + "?timeout=1m")).build().unwrap();
    let observers: Vec<_> = limits.iter().map(|limit| patient(limit)).collect();
    let used = |limit: usize, key: &str| COUNT - observers[limit].peek(key, 0).unwrap().remaining();
    let (limiter, finished, mut rng) = (patient(&limits.join(";")), counters(2), Rng::with_seed(1));
    let mut tallies = [Tally::default(), Tally::default()];

    for _ in 0..kills / 2 {
        let lives = [0, 1].map(|worker| (worker, rng.i64(100_000..1_500_000)));
        let workers =
            lives.map(|(worker, life)| Child::fork(|| work(&limiter, worker, &finished[worker], life)));
        assert_eq!(workers.map(|mut worker| worker.status(0)), [Some(libc::SIGKILL); 2]);
        for (worker, tally) in tallies.iter_mut().enumerate() {
            let places = |call| keys(worker, call).into_iter().enumerate().take(limits.len());
            let last = finished[worker].load(SeqCst);
            (tally.calls..last).flat_map(places).for_each(|place| *tally.used.entry(place).or_default() += 1);
            let unknown =
                |place: (usize, String)| used(place.0, &place.1) - tally.used.get(&place).unwrap_or(&0);
            let charged: Vec<_> = places(last).map(unknown).collect();
            assert!(
                charged.iter().all(|&it| it == charged[0] && it <= 1),
                "{limits:?}: the last call took {charged:?}"
            );
            tally.calls = last;
            if charged[0] == 1 {
                places(last).for_each(|place| *tally.used.entry(place).or_default() += 1);
                tally.calls = finished[worker].fetch_add(1, SeqCst) + 1;
            }
        }
    }
    assert!(tallies.iter().all(|tally| tally.calls > 100));
    for ((limit, key), count) in tallies.iter().flat_map(|tally| &tally.used) {
        assert_eq!(used(*limit, key), *count, "{limits:?}: {key}");
    }
}

#[test]
fn a_thousand_kills_lose_no_usage_and_charge_no_call_by_half() {
    let limit = |label, algorithm| format!("{label}: {COUNT}/3000d {algorithm}");
    kill_workers(&[limit("a", "sliding_window")], 250);
    kill_workers(&[limit("a", "fixed_window")], 250);
    kill_workers(&[limit("a", "sliding_window"), limit("b", "fixed_window")], 250);
    kill_workers(&[limit("a", "token_bucket refill=interval"), limit("b", "sliding_window")], 250);
}
