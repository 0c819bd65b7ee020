//! What the workers do.

use std::os::unix::fs::MetadataExt;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use fastrand::Rng;
use rlimit::{ErrorKind, Limiter, Result};

use crate::audit::{Audit, LIMITS, MAX_COST, wall};
use crate::permits::{self, Permits};
use crate::support::Shared;
use crate::support::process::{counters, eventually};

pub const THREADS: u64 = 3;
const TOTAL: u64 = 1 << 48;
const QUOTA: u64 = 20_000;
const MOMENT: Option<Duration> = Some(Duration::from_millis(3));
const UNRULY_LIMITS: [&str; 3] = [
    "a: 20/100ms; b: 50/200ms token_bucket; b: 900/s leaky_bucket",
    "a: 30/100ms; b: 70/200ms token_bucket",
    "b: 40/100ms sliding_counter; a: 10/100ms",
];

pub struct Traffic {
    pub audit: Audit,
    pub permits: Permits,
    pub calls: &'static AtomicU64,
    pub timeouts: &'static AtomicU64,
    audited: [Limiter; LIMITS.len()],
    /// Never runs out or forgets, so that it must end up holding what the callers counted.
    total: Limiter,
    counted_total: &'static AtomicU64,
    /// For the verbs that may pass the bound: one shared, one private, and one that is always full.
    unruly: [Limiter; 3],
    /// A calendar window that runs out, and the calls that it admitted and refused.
    quota: Limiter,
    counted_quota: &'static [AtomicU64],
    /// A small store in which every call exhausts a new key, beside one key that is paused.
    flooded: Limiter,
}

impl Traffic {
    pub fn new(store: &Shared) -> Self {
        let text = store.store() + "?timeout=100ms";
        let named = |name: &str, limits: &str| Limiter::builder(limits).name(name).store(&text);
        let total = format!("a: {TOTAL}/3660d fixed_window; b: {TOTAL}/3660d token_bucket refill=interval");
        let unruly = [
            named("unruly", UNRULY_LIMITS[0]),
            Limiter::builder(UNRULY_LIMITS[0]),
            named("small", UNRULY_LIMITS[0]).max_bytes(64 << 10),
        ];
        let [calls, timeouts, counted_total] = counters(3) else { unreachable!() };
        let flooded = named("flooded", "1/day").max_bytes(128 << 10).build().unwrap();
        flooded.pause("paused", Duration::from_secs(365 * 86_400)).unwrap();
        Self {
            audit: Audit::new(),
            permits: Permits::new(named("permits", permits::LIMITS).build().unwrap()),
            quota: named("quota", &format!("{QUOTA}/10 years tz=Europe/Berlin")).build().unwrap(),
            counted_quota: counters(2),
            flooded,
            audited: LIMITS.map(|(limits, _)| named("audited", limits).build().unwrap()),
            total: named("audited", &total).build().unwrap(),
            unruly: unruly.map(|builder| builder.build().unwrap()),
            calls,
            timeouts,
            counted_total,
        }
    }

    /// Calls from several threads, until the process is killed or one of them panics.
    pub fn work(&self, worker: usize, seed: u64) {
        let report = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            report(panic);
            std::process::abort();
        }));
        std::thread::scope(|scope| {
            for thread in 0..THREADS {
                let mut rng = Rng::with_seed(seed * THREADS + thread);
                scope.spawn(move || {
                    loop {
                        self.call(worker, &mut rng);
                    }
                });
            }
        });
    }

    fn call(&self, worker: usize, rng: &mut Rng) {
        let kind = rng.usize(..11);
        let result = match kind {
            0..3 => self.unruly_call(&self.unruly[kind], rng),
            3 | 4 => self.add_to_total(rng),
            5 => self.permits.call(worker, rng),
            6 => self.use_quota(),
            7 => self.flooded.allow(rng.u128(..).to_le_bytes(), 1).map(|allowed| assert!(allowed)),
            _ => self.audited_call(rng),
        };
        self.calls.fetch_add(1, Relaxed);
        match result {
            Err(error) if error.kind() == ErrorKind::StoreTimeout => _ = self.timeouts.fetch_add(1, Relaxed),
            Err(error) if error.kind() == ErrorKind::StoreFull && kind == 2 => {}
            result => result.unwrap(),
        }
    }

    fn audited_call(&self, rng: &mut Rng) -> Result<()> {
        let (index, mut cost) = (rng.usize(..LIMITS.len()), rng.u64(1..=MAX_COST));
        let (limiter, key, from) = (&self.audited[index], LIMITS[index].0, wall());
        let (allowed, delay) = match rng.u32(..1000) {
            0 if rng.u32(..20) == 0 => return limiter.pause(key, Duration::from_millis(2)),
            1 => return limiter.set_limits(key),
            2..5 => (limiter.wait(key, cost, MOMENT)?.allowed(), Duration::ZERO),
            5..100 => limiter.reserve(key, cost, MOMENT).map(|turn| (turn.allowed(), turn.delay()))?,
            100..200 => return limiter.peek(key, cost).map(drop),
            // Switching to a smaller plan and back must gain nothing.
            600..700 => (limiter.with_limits(key.replace("500/", "300/"))?.allow(key, cost)?, Duration::ZERO),
            200..300 => (limiter.allow_many(&[key], cost)?[0], Duration::ZERO),
            // A refund returns to its own window, so only the cost that is left counts.
            300..600 if !key.contains("bucket") => {
                let mut decision = limiter.hit(key, cost)?;
                if decision.allowed() {
                    cost -= 1;
                    limiter.settle(&mut decision, cost)?;
                }
                (decision.allowed(), Duration::ZERO)
            }
            _ => (limiter.allow(key, cost)?, Duration::ZERO),
        };
        if allowed {
            self.audit.count(index, cost, from + delay, wall() + delay);
        }
        Ok(())
    }

    fn add_to_total(&self, rng: &mut Rng) -> Result<()> {
        assert!(self.total.allow([("a", &[rng.u8(..)]), ("b", &[rng.u8(..)])], 1)?);
        self.counted_total.fetch_add(1, Relaxed);
        Ok(())
    }

    /// Each thread that was killed may have been charged for one call that it never counted.
    pub fn check_total(&self, killed_threads: u64) {
        let used = |label: &str, other: &str, key: u8| {
            let keys = [(label, &[key][..]), (other, b"unused")];
            TOTAL - self.total.peek(keys, 0).unwrap().remaining()
        };
        let [a, b] = [("a", "b"), ("b", "a")]
            .map(|(label, other)| (0..=255).map(|key| used(label, other, key)).sum::<u64>());
        let counted = self.counted_total.load(Relaxed);
        println!("two limits charged together hold {a} and {b}; the callers counted {counted}");
        assert!(a == b && (counted..=counted + killed_threads).contains(&a));
    }

    fn use_quota(&self) -> Result<()> {
        let is_refused = !self.quota.allow("", 1)?;
        self.counted_quota[usize::from(is_refused)].fetch_add(1, Relaxed);
        Ok(())
    }

    /// The store's counters too may be ahead by one call for each thread that was killed.
    pub fn check_quota(&self, killed_threads: u64) {
        let [admitted, refused] = [0, 1].map(|index| self.counted_quota[index].load(Relaxed));
        let (used, counters) = (self.quota.usage("").unwrap()[0].used, self.quota.counters().unwrap());
        println!(
            "a quota of {QUOTA} holds {used}; the callers counted {admitted} and {refused}; {counters:?}"
        );
        assert!(used == QUOTA && admitted <= counters.admitted && counters.admitted <= QUOTA);
        assert!(
            refused <= counters.refused && QUOTA + counters.refused <= admitted + refused + killed_threads
        );
    }

    pub fn check_flood(&self) {
        let stats = self.flooded.stats().unwrap();
        println!("the flooded store: {stats:?}");
        assert!(stats.evicted > stats.keys && !self.flooded.allow("paused", 1).unwrap());
    }

    /// Whatever the kills have left behind, a store whose keys have gone idle returns its pages.
    pub fn check_idle(&self, store: &Shared) {
        let stored = || store.folder().join("unruly.rlimit").metadata().unwrap().blocks() * 512;
        let busy = stored();
        eventually(|| self.unruly[0].allow("", 0).is_ok() && stored() <= 64 << 10);
        println!("a store went from {} KiB to {} KiB once it was idle", busy >> 10, stored() >> 10);
    }

    fn unruly_call(&self, limiter: &Limiter, rng: &mut Rng) -> Result<()> {
        // New keys come with the time, so that the number that are live does not depend on the machine's speed.
        let newest = wall().as_micros() as u64 / 100;
        let mut key = || if rng.bool() { rng.u64(..20) } else { newest - rng.u64(..100) }.to_le_bytes();
        let (one, other, cost) = (key(), key(), rng.u64(..5));
        let keys = [("a", &one), ("b", &other)];
        match rng.u32(..100_000) {
            0 => limiter.clear(),
            1..10 => limiter.stats().map(drop),
            10..20 => limiter.set_limits(UNRULY_LIMITS[rng.usize(..UNRULY_LIMITS.len())]),
            20..500 => limiter.wait(keys, cost, MOMENT).map(drop),
            500..2000 => limiter.pause(keys, Duration::from_millis(cost)),
            2000..10_000 => limiter.reset(one),
            10_000..20_000 => limiter.reserve(one, cost, MOMENT).map(drop),
            20_000..30_000 => limiter.allow_many(&[one, other], cost).map(drop),
            30_000..40_000 => limiter.peek(keys, cost).map(drop),
            _ => match limiter.hit(keys, [("b", cost)])? {
                mut decision if decision.allowed() => limiter.settle(&mut decision, [("a", cost), ("b", 1)]),
                _ => Ok(()),
            },
        }
    }
}
