//! Growth and idle keys.

use std::collections::VecDeque;
use std::time::Duration;

use rlimit::{Limiter, ManualClock};

#[cfg(unix)]
use crate::support::process::cpu_time;
use crate::support::{Shared, on_each_store};

pub const SMALL: u64 = 64 << 10;
pub const HOUR: Duration = Duration::from_secs(3600);

pub fn admit_all(limiter: &Limiter, keys: std::ops::Range<u64>) {
    keys.for_each(|key| assert!(limiter.allow(key.to_le_bytes(), 1).unwrap()));
}

#[test]
#[cfg(unix)]
fn the_memory_of_idle_keys_is_reused_and_no_call_pauses() {
    on_each_store(|store| {
        let (limiter, clock) = store.manual("5/minute");
        admit_all(&limiter, 0..1_000_000);
        let full = limiter.stats().unwrap().bytes;
        assert!(full <= 64_000_000, "{full}");
        clock.advance(HOUR).unwrap();
        let batch = |batch: u64| {
            let start = cpu_time();
            admit_all(&limiter, 1_000_000 + batch * 10..1_000_010 + batch * 10);
            clock.advance(Duration::from_millis(10)).unwrap();
            cpu_time() - start
        };
        // A sweep of the whole table would take several times this, even in an optimised build.
        let pauses = (0..100_000).map(batch).filter(|time| *time > Duration::from_millis(20));
        assert_eq!(pauses.count(), 0);
        let stats = limiter.stats().unwrap();
        assert!(stats.bytes <= full + full / 10 && stats.evicted == 0, "{full}, then {stats:?}");
    });
}

#[test]
fn logs_that_come_and_go_take_no_more_memory() {
    on_each_store(|store| {
        let (limiter, clock) = store.manual("100/s");
        let round = |round: u64| {
            for _ in 0..30 {
                admit_all(&limiter, round * 200..round * 200 + 200);
                clock.advance(Duration::from_millis(30)).unwrap();
            }
            limiter.stats().unwrap().bytes
        };
        let sizes: Vec<_> = (0..100).map(round).collect();
        assert!(sizes[99] <= 2 * sizes[24], "{sizes:?}");
    });
}

/// Bursts and lulls make a log wrap around before it grows, and newcomers make its block move.
#[test]
fn a_long_log_stays_whole_as_it_wraps_grows_and_moves() {
    on_each_store(|store| {
        let clock = ManualClock::default();
        let limiter = store.open(Limiter::builder("500/s").clock(clock.clone()).max_bytes(4 * SMALL));
        let (mut random, mut admitted) = (fastrand::Rng::with_seed(7), VecDeque::new());
        for call in 0..20_000u64 {
            let longest_gap = [100_000, 30_000, 9000, 1000][(call / 700 % 4) as usize];
            clock.advance(Duration::from_micros(random.u64(..longest_gap))).unwrap();
            admitted.retain(|time| time + 1_000_000_000 > clock.now_ns());
            let fits = admitted.len() < 500;
            assert_eq!(limiter.allow("long", 1).unwrap(), fits, "call {call}");
            admitted.extend(fits.then(|| clock.now_ns()));
            assert_eq!(
                limiter.peek("long", 1).unwrap().remaining(),
                500 - admitted.len() as u64,
                "call {call}"
            );
            assert!(limiter.allow(call.to_string(), 1).unwrap());
        }
    });
}

/// The log has thousands of entries and wraps around, so a correction changes its totals at every level.
#[test]
fn any_entry_of_a_long_weighted_log_can_be_settled() {
    const LIMIT: u64 = 10_000_000;
    on_each_store(|store| {
        let (limiter, clock) = store.manual(&format!("{LIMIT}/s"));
        let (mut random, mut calls) = (fastrand::Rng::with_seed(8), VecDeque::new());
        for call in 0..20_000 {
            clock.advance(Duration::from_micros(random.u64(1..400))).unwrap();
            let cost = random.u64(1..1000);
            calls.push_back((clock.now_ns(), cost, limiter.hit("long", cost).unwrap()));
            while calls[0].0 + 1_000_000_000 <= clock.now_ns() {
                calls.pop_front();
            }
            let index = random.usize(..calls.len());
            let (_, cost, decision) = &mut calls[index];
            *cost = random.u64(..=*cost);
            limiter.settle(decision, *cost).unwrap();
            if call % 16 == 0 {
                // A cost that fits only once a call picked at random, and all before it, have expired.
                let (time, cost, _) = calls[index];
                let later: u64 = calls.range(index + 1..).map(|call| call.1).sum();
                let wait = limiter.peek("long", LIMIT - later).unwrap().retry_after().unwrap();
                let expiry = Duration::from_nanos(time + 1_000_000_000 - clock.now_ns());
                assert!(if cost > 0 { wait == expiry } else { wait < expiry }, "call {call}");
                let used: u64 = calls.iter().map(|call| call.1).sum();
                assert_eq!(limiter.usage("long").unwrap()[0].used, used, "call {call}");
            }
        }
    });
}

#[test]
fn growth_keeps_every_keys_usage() {
    on_each_store(|store| {
        for limits in ["9/hour", "9/hour token_bucket; 20/day sliding_counter"] {
            let (limiter, clock) = store.manual(limits);
            let keys = || (0..30_000u64).map(|key| (key.to_le_bytes(), key % 9));
            for round in 0..8 {
                keys().filter(|it| it.1 > round).for_each(|it| assert!(limiter.allow(it.0, 1).unwrap()));
                clock.advance(Duration::from_millis(1)).unwrap();
            }
            keys().for_each(|(key, used)| assert_eq!(limiter.peek(key, 0).unwrap().remaining(), 9 - used));
        }
    });
}

#[test]
fn a_key_of_any_length_or_content_takes_one_slot() {
    on_each_store(|store| {
        let limiter = store.manual("1/minute").0;
        let long = vec![b'k'; 10 << 20];
        let other_long = [&long[1..], b"j"].concat();
        let keys =
            [&long, &other_long, &b""[..], b"\0", b"\0\0", b"a", b"a\0", b"a\0b", "é".as_bytes(), b"\xe9"];
        assert_eq!(limiter.allow_many(&keys, 1).unwrap(), [true; 10]);
        assert_eq!(limiter.allow_many(&keys, 1).unwrap(), [false; 10]);
        let stats = limiter.stats().unwrap();
        assert!(stats.keys == 10 && stats.bytes <= 1 << 20, "{stats:?}");
    });
}

#[test]
fn a_limiter_follows_a_file_that_grew_while_its_bound_was_raised() {
    let shared = Shared::new();
    let open = |max_bytes| shared.builder("1/hour").max_bytes(max_bytes).build().unwrap();
    let first = open(SMALL);
    admit_all(&open(64 * SMALL), 0..20_000);
    open(SMALL);
    (0..20_000u64).for_each(|key| assert_eq!(first.allow(key.to_le_bytes(), 1), Ok(false)));
}

#[test]
fn a_bound_holds_for_the_file_that_replaces_a_removed_one() {
    let shared = Shared::new();
    let bounded = shared.builder("2/hour").max_bytes(32 * SMALL).build().unwrap();
    rlimit::remove(Shared::NAME, Some(&shared.store())).unwrap();
    shared.limiter("2/hour");
    admit_all(&bounded, 0..100_000);
    assert!(bounded.stats().unwrap().bytes <= 32 * SMALL);
}
