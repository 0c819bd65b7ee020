//! The verbs that show what a limiter is doing, and charge nothing.

use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI64, AtomicU64};
use std::time::Duration;

use super::Limiter;
use super::decide::Reply;
use crate::algorithm::Mode;
use crate::clock::uptime_ns;
use crate::store::{Context, Store};
use crate::{Counters, Error, ErrorKind, Key, Limit, Result, Stats};

const WARNING_INTERVAL_NS: u64 = 60_000_000_000;

static WARNING_HOOK: OnceLock<fn(&str)> = OnceLock::new();

/// Has `hook` told when a full store evicts keys, at most once a minute for each limiter. It runs inside the call
/// that evicted them, with no lock held. Only the first hook that is set counts.
pub fn set_warning_hook(hook: fn(&str)) {
    _ = WARNING_HOOK.set(hook);
}

/// What one key has used of one limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Usage {
    /// The limit.
    pub limit: Limit,
    /// The whole units that count against the key, bookings included. It is above the count if the key is in debt.
    pub used: u64,
    /// The whole units that the limit would admit now.
    pub remaining: u64,
    /// The time until the limit has forgotten the key; `u64::MAX` nanoseconds if a count of 0 never will.
    pub reset_after: Duration,
    /// The time until a pause ends; zero if there is none.
    pub paused_for: Duration,
}

/// What is going on in one process.
#[derive(Default)]
pub(super) struct Gauges {
    pub permits: AtomicI64,
    pub waiters: AtomicI64,
    /// The uptime before which no warning is given.
    quiet_until: AtomicU64,
}

impl Limiter {
    /// What a key has used of each limit, in order. On Redis it takes one round trip.
    ///
    /// If the store fails, that is an error whatever [`OnError`](crate::OnError) says, since zeros would be false.
    ///
    /// ```
    /// let limiter = rlimit::Limiter::new("10/second; 1000/month")?;
    /// assert!(limiter.allow("alice", 3)?);
    /// let month = limiter.usage("alice")?[1];
    /// assert_eq!((month.used, month.remaining), (3, 997));
    /// # Ok::<(), rlimit::Error>(())
    /// ```
    pub fn usage<'a>(&self, key: impl Into<Key<'a>>) -> Result<Vec<Usage>> {
        self.usage_of(&key.into())
    }

    fn usage_of(&self, key: &Key<'_>) -> Result<Vec<Usage>> {
        let (compiled, cost) = (self.limits.load(), 0.into());
        let mut reply = Reply::default();
        self.ask(&compiled, |store, context| reply.consult(store, context, key, &cost, Mode::Peek))?;
        let usages = compiled.limits.iter().zip(reply.verdict.statuses).map(|(&limit, status)| Usage {
            limit,
            used: status.used,
            remaining: status.remaining,
            reset_after: Duration::from_nanos(status.idle_after.max(status.paused_for)),
            paused_for: Duration::from_nanos(status.paused_for),
        });
        Ok(usages.collect())
    }

    /// The decisions of every process that shares the store. It visits no key.
    ///
    /// If the store fails, that is an error whatever [`OnError`](crate::OnError) says, since zeros would be false.
    pub fn counters(&self) -> Result<Counters> {
        let counters = self.ask(&self.limits.load(), |store, context| store.counters(context))?;
        Ok(Counters { store_errors: self.store_errors(), ..counters })
    }

    /// The `count` keys that were refused most in about the last minute, each with its refusals. It is approximate,
    /// and needs [`Builder::track_refused`](crate::Builder::track_refused).
    pub fn most_refused(&self, count: usize) -> Result<Vec<(Vec<u8>, u64)>> {
        if !self.core.track_refused {
            let message =
                "most_refused needs a limiter with track_refused, since keys are otherwise never stored";
            return Err(Error::new(ErrorKind::Option, message));
        }
        let mut keys = self.ask(&self.limits.load(), |store, context| store.most_refused(context))?;
        keys.sort_unstable_by(|a, b| b.1.cmp(&a.1).then_with(|| a.0.cmp(&b.0)));
        keys.truncate(count);
        Ok(keys)
    }

    /// [`usage`](Self::usage) on any async runtime.
    pub async fn usage_async<'a>(&self, key: impl Into<Key<'a>>) -> Result<Vec<Usage>> {
        let key = key.into().into_owned();
        self.task(move |limiter| limiter.usage(&key)).await
    }

    /// [`counters`](Self::counters) on any async runtime.
    pub async fn counters_async(&self) -> Result<Counters> {
        self.task(Self::counters).await
    }

    /// [`most_refused`](Self::most_refused) on any async runtime.
    pub async fn most_refused_async(&self, count: usize) -> Result<Vec<(Vec<u8>, u64)>> {
        self.task(move |limiter| limiter.most_refused(count)).await
    }

    /// The calls of this limiter, in this process, that the store has failed.
    pub fn store_errors(&self) -> u64 {
        self.core.store_errors.load(Relaxed)
    }

    /// The permits that this limiter holds in this process.
    pub fn permits_held(&self) -> u64 {
        self.core.gauges.get().permits.load(Relaxed).max(0) as u64
    }

    /// The callers that are waiting on this limiter in this process.
    pub fn callers_waiting(&self) -> u64 {
        self.core.gauges.get().waiters.load(Relaxed).max(0) as u64
    }

    /// Counts what the store holds, which takes time in proportion.
    ///
    /// If the store fails, that is counted in `store_errors` and the other figures are 0, or those of the
    /// fallback of [`OnError::Local`](crate::OnError::Local).
    pub fn stats(&self) -> Result<Stats> {
        let compiled = self.limits.load();
        let stats = match (self.ask(&compiled, |store, context| store.stats(context)), &self.core.fallback) {
            (Err(error), Some(fallback)) if error.kind().is_store() => {
                fallback.stats(Context::blocking(&compiled))?
            }
            (Err(error), None) if error.kind().is_store() => Stats::default(),
            (stats, _) => stats?,
        };
        Ok(Stats { store_errors: self.store_errors(), ..stats })
    }

    #[cold]
    pub(super) fn warn_of_evictions(&self, keys: u64) {
        let (quiet_until, now) = (&self.core.gauges.get().quiet_until, uptime_ns());
        let is_due = quiet_until
            .fetch_update(Relaxed, Relaxed, |until| (until <= now).then_some(now + WARNING_INTERVAL_NS));
        if let (Ok(_), Some(hook)) = (is_due, WARNING_HOOK.get()) {
            let which = self.name().map_or_else(|| self.limits().to_string(), Into::into);
            hook(&format!(
                "the store of the limiter \"{which}\" is full, and has forgotten the usage of {keys} keys; raise max_bytes"
            ));
        }
    }
}
