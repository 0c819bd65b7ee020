//! A file on a disk, after a reboot or a power cut.

use std::fs;
use std::time::Duration;

use rlimit::Limiter;

use crate::old_file::{BOOT_ID, EARLIER_BOOT};
use crate::support::{ALGORITHMS, SECOND, Shared, scale};

const BOOT_TIME_AT: usize = 32;
const WALL_OFFSET_AT: usize = 128;
const PAGE: usize = 4096;
const HOUR: i64 = 3600 * SECOND as i64;

fn subtract(bytes: &mut [u8], at: usize, amount: i64) {
    let word: &mut [u8; 8] = bytes[at..].first_chunk_mut().unwrap();
    *word = i64::from_ne_bytes(*word).wrapping_sub(amount).to_ne_bytes();
}

/// Makes the file one from an earlier boot, since which the wall clock has moved by this much more than it really has.
fn reboot(store: &Shared, boot_id: &[u8; 16], down_for: i64) {
    let mut bytes = fs::read(store.file()).unwrap();
    bytes[BOOT_ID].copy_from_slice(boot_id);
    subtract(&mut bytes, BOOT_TIME_AT, 1000 * HOUR);
    subtract(&mut bytes, WALL_OFFSET_AT, down_for);
    fs::write(store.file(), bytes).unwrap();
}

#[test]
fn usage_survives_and_the_time_that_the_machine_was_down_has_passed() {
    // Some systems have no boot id, and some come up with their clock behind.
    for boot_id in [EARLIER_BOOT, &[0; 16]] {
        for (down_for, hours_left) in [(0, 23), (5 * HOUR, 18), (-5 * HOUR, 23)] {
            let store = Shared::new();
            let limiter = store.limiter("2/day");
            assert!(limiter.allow("used", 1).unwrap() && limiter.allow("used", 1).unwrap());
            limiter.pause("paused", Duration::from_secs(86_400)).unwrap();
            drop(limiter);
            // The file notes the time twice a second, and a clock that is behind goes on from there.
            assert!(!store.limiter("2/day").peek("used", 1).unwrap().allowed());
            reboot(&store, boot_id, down_for);
            for key in ["used", "paused"] {
                let wait = store.limiter("2/day").peek(key, 1).unwrap().retry_after().unwrap();
                assert_eq!(wait.as_secs() / 3600, hours_left, "{key}, down for {down_for}");
            }
        }
    }
}

#[test]
fn a_log_whose_last_charge_was_refunded_or_free_survives_one_reboot_after_another() {
    let (store, limits) = (Shared::new(), "log: 9/day; other: 1/hour");
    let limiter = store.limiter(limits);
    for key in ["refunded", "booked"].repeat(3) {
        assert!(limiter.allow(key, [("log", 1), ("other", 0)]).unwrap());
    }
    limiter.settle(&mut limiter.hit("refunded", 1).unwrap(), 0).unwrap();
    (0..2).for_each(|_| {
        assert!(limiter.reserve("booked", [("log", 0), ("other", 1)], None).unwrap().allowed())
    });
    // Growing drops the entry that was refunded.
    (0..20_000).for_each(|key| assert!(limiter.allow(key.to_string(), 1).unwrap()));
    drop(limiter);
    for _ in 0..2 {
        reboot(&store, EARLIER_BOOT, HOUR);
        let limiter = store.limiter(limits);
        assert_eq!(["refunded", "booked"].map(|key| limiter.usage(key).unwrap()[0].used), [3, 3]);
    }
}

#[test]
fn a_quota_survives_and_a_permit_does_not() {
    let (store, after) = (Shared::new(), Shared::new());
    let limits = "1 concurrent; 10/10 years";
    let permit = store.limiter(limits).acquire("", 1, None).unwrap().unwrap();
    after.plant(store.file().file_name().unwrap(), &fs::read(store.file()).unwrap());
    drop(permit);
    reboot(&after, EARLIER_BOOT, HOUR);
    assert_eq!(
        rlimit::remembered_limits(Shared::NAME, Some(&after.store())).unwrap(),
        Some(store.limiter(limits).limits())
    );
    let used: Vec<_> = after.limiter(limits).usage("").unwrap().iter().map(|usage| usage.used).collect();
    assert_eq!(used, [0, 1]);
}

const KEYS: u64 = 1500;

fn used(limiter: &Limiter) -> Vec<u64> {
    (0..KEYS).map(|key| limiter.usage(key.to_string()).unwrap()[0].used).collect()
}

/// The file and each key's usage, after each of some rounds of calls. Nothing expires meanwhile.
fn history(limits: &str, keys_in_round: impl Fn(u64) -> u64, weighted: bool) -> Vec<(Vec<u8>, Vec<u64>)> {
    let store = Shared::new();
    let limiter = store.builder(limits).clock(Default::default()).max_bytes(2 << 20).build().unwrap();
    let round = |round| {
        for key in 0..keys_in_round(round) {
            limiter.clock().unwrap().advance(Duration::from_nanos(10)).unwrap();
            let cost = if weighted { 1 + key % 7 } else { 1 };
            assert!(limiter.reserve(key.to_string(), cost, None).unwrap().allowed());
        }
        (fs::read(store.file()).unwrap(), used(&limiter))
    };
    (0..6).map(round).collect()
}

/// Opens a file whose pages are each from any of these ages, as is its length.
fn after_power_cut(limits: &str, ages: &[(Vec<u8>, Vec<u64>)], seed: u64) -> (Vec<u64>, u64) {
    let (store, mut rng) = (Shared::new(), fastrand::Rng::with_seed(seed));
    let mut bytes = vec![0; ages[rng.usize(..ages.len())].0.len()];
    for (index, page) in bytes.chunks_mut(PAGE).enumerate() {
        let source = ages[rng.usize(..ages.len())].0.chunks(PAGE).nth(index).unwrap_or_default();
        page.iter_mut().zip(source).for_each(|(to, from)| *to = *from);
    }
    bytes[BOOT_ID].copy_from_slice(EARLIER_BOOT);
    store.plant("test.rlimit-manual".as_ref(), &bytes);
    let limiter = store.limiter_at(limits, 1_000_000);
    let found = (used(&limiter), limiter.stats().unwrap().evicted);
    assert!(limiter.allow("new", 1).unwrap());
    found
}

#[test]
fn a_power_cut_while_the_file_grows_invents_no_usage() {
    for (algorithm, weighted) in
        ALGORITHMS.map(|algorithm| (algorithm, true)).into_iter().chain([("", false)])
    {
        let limits = format!("100/3000d {algorithm}");
        let ages = history(&limits, |round| KEYS * (round + 1) / 6, weighted);
        for seed in 0..12 * scale() {
            let (found, _) = after_power_cut(&limits, &ages[seed as usize % 5..], seed);
            let invented = found.iter().zip(&ages[5].1).position(|(found, latest)| found > latest);
            assert_eq!(invented, None, "{limits}, seed {seed}");
        }
    }
}

#[test]
fn a_power_cut_keeps_each_record_as_it_was_at_some_time() {
    for algorithm in &ALGORITHMS[1..] {
        let limits = format!("100/3000d {algorithm}");
        let ages = history(&limits, |_| KEYS, true);
        for seed in 0..4 * scale() {
            let (found, evicted) = after_power_cut(&limits, &ages, seed);
            let is_lost = |key: &usize| ages.iter().all(|(_, used)| used[*key] != found[*key]);
            assert_eq!(((0..found.len()).find(is_lost), evicted), (None, 0), "{limits}, seed {seed}");
        }
    }
}

#[test]
fn a_log_that_a_power_cut_tore_is_counted_as_evicted() {
    for weighted in [false, true] {
        // The fifth call fits the room that an earlier one made, so no block moves.
        let ages = history("100/3000d", |_| KEYS, weighted);
        let mut torn = 0;
        for seed in 0..8 * scale() {
            let (found, evicted) = after_power_cut("100/3000d", &ages[3..5], seed);
            let is_whole = |key: &usize| ages[3..5].iter().any(|(_, used)| used[*key] == found[*key]);
            let lost: Vec<_> = (0..found.len()).filter(|key| !is_whole(key)).map(|key| found[key]).collect();
            assert_eq!(lost, vec![0; evicted as usize], "seed {seed}");
            torn += evicted;
        }
        assert!(torn > 0);
    }
}
