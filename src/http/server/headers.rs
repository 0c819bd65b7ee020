//! A decision as response headers.

use std::convert::Infallible;
use std::mem;
use std::time::{Duration, SystemTime};

use arrayvec::{ArrayString, ArrayVec};

use crate::clock::NEVER;
use crate::{Algorithm, Decision, Limit};

/// The name of a policy whose limit has no label.
const UNLABELLED: &str = "default";
/// The largest integer of a structured field (RFC 9651).
const MAX_INTEGER: u128 = 999_999_999_999_999;
const MICROS_PER_SECOND: u128 = 1_000_000;
/// How long after a decision its headers are expected to be written. An admitted request is served meanwhile.
const MAX_ADMISSION_AGE: Duration = Duration::from_secs(600);
const MAX_REFUSAL_AGE: Duration = Duration::from_secs(1);

/// Enough for the longest labels and numbers.
const MAX_VALUES_LEN: usize = 384;

/// One of the headers that tell a client about its limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Header {
    /// `X-RateLimit-Limit`: the most that can remain, which is the count or a token bucket's burst.
    Limit,
    /// `X-RateLimit-Remaining`: the units left.
    Remaining,
    /// `X-RateLimit-Reset`, in seconds since the epoch. An admission by a concurrent limit has none.
    Reset,
    /// The IETF's `RateLimit-Policy`.
    Policy,
    /// The IETF's `RateLimit`, with `r` and `t` as in draft 11, and the same as `a` and `w` for draft 12.
    RateLimit,
    /// `Retry-After`, which only a refusal has.
    RetryAfter,
}

impl Header {
    /// Every header, each at the index of its discriminant.
    pub const ALL: [Self; 6] =
        [Self::Limit, Self::Remaining, Self::Reset, Self::Policy, Self::RateLimit, Self::RetryAfter];

    /// The name in its usual letter case.
    pub fn name(self) -> &'static str {
        match self {
            Self::Limit => "X-RateLimit-Limit",
            Self::Remaining => "X-RateLimit-Remaining",
            Self::Reset => "X-RateLimit-Reset",
            Self::Policy => "RateLimit-Policy",
            Self::RateLimit => "RateLimit",
            Self::RetryAfter => "Retry-After",
        }
    }

    /// Returns the header of this name, in any letter case.
    pub fn from_name(name: &[u8]) -> Option<Self> {
        Self::ALL.into_iter().find(|header| name.eq_ignore_ascii_case(header.name().as_bytes()))
    }
}

/// What the headers say of one decision. Times are rounded up to whole seconds. A dry run is in no header.
#[derive(Clone, Copy, Debug)]
pub struct Headers {
    limit: Limit,
    allowed: bool,
    remaining: u64,
    /// `None` if the moment never comes.
    reset: Option<Duration>,
}

impl Headers {
    /// The headers of a decision.
    pub fn new(decision: &Decision) -> Self {
        let (limit, remaining) = (decision.limit(), decision.remaining());
        match decision.allowed() {
            true => Self::admitted(limit, remaining, decision.reset_after()),
            false => Self::refused(limit, remaining, decision.retry_after()),
        }
    }

    /// The headers of an admission, from a decision's figures.
    pub fn admitted(limit: &Limit, remaining: u64, reset_after: Duration) -> Self {
        let reset = (reset_after < Duration::from_nanos(NEVER)).then_some(reset_after);
        Self { limit: *limit, allowed: true, remaining, reset }
    }

    /// The headers of a refusal, from a decision's figures. The IETF has its reset agree with its `Retry-After`.
    pub fn refused(limit: &Limit, remaining: u64, retry_after: Option<Duration>) -> Self {
        Self { limit: *limit, allowed: false, remaining, reset: retry_after }
    }

    /// Whether there is no header at all, as when a request is admitted and all its limits are dry runs.
    pub fn is_empty(&self) -> bool {
        self.limit.is_dry_run() && self.retry_after().is_none()
    }

    /// Of two limits on one request, whether this is the one to show: a refusal, else one that is enforced, else
    /// the least left, else the later reset.
    pub fn is_tighter_than(&self, other: &Self) -> bool {
        (self.allowed, self.limit.is_dry_run(), self.remaining, other.reset)
            < (other.allowed, other.limit.is_dry_run(), other.remaining, self.reset)
    }

    /// Whether a response with this status keeps the rate limit headers that it has, and only gains the others.
    ///
    /// The author of a refusal has the last word. Any other response may come from a cache, with the figures of
    /// another client, so its own are replaced, unless there are none to put in their place.
    pub fn defer_to_response(&self, status: u16) -> bool {
        !self.allowed || status == 429 || self.is_empty()
    }

    /// The value of `Retry-After`. An admission has none, nor has a cost that can never fit.
    pub fn retry_after(&self) -> Option<u64> {
        self.reset.filter(|_| !self.allowed).map(whole_seconds)
    }

    /// Hands each header and its value to `emit`, with no allocation. The values are ASCII.
    pub fn try_for_each<E>(&self, emit: impl FnMut(Header, &str) -> Result<(), E>) -> Result<(), E> {
        self.try_for_each_at(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default(), emit)
    }

    /// Returns each header's name and value.
    pub fn to_vec(&self) -> Vec<(&'static str, String)> {
        let mut all = Vec::with_capacity(Header::ALL.len());
        let Ok(()) = self.try_for_each(|header, value| {
            all.push((header.name(), value.to_owned()));
            Ok::<(), Infallible>(())
        });
        all
    }

    /// `now` is the time since the epoch.
    pub(super) fn try_for_each_at<E>(
        &self,
        now: Duration,
        mut emit: impl FnMut(Header, &str) -> Result<(), E>,
    ) -> Result<(), E> {
        let (mut values, mut start) = (Values::default(), 0);
        self.write(now, &mut values);
        let Values { all, ends } = &values;
        ends.iter().try_for_each(|&(header, end)| emit(header, &all[mem::replace(&mut start, end)..end]))
    }

    fn write(&self, now: Duration, values: &mut Values) {
        if !self.limit.is_dry_run() {
            let ((quota, window), reset) = self.policy_and_reset(now);
            // A label needs no escaping: it is at most 64 of `A-Z a-z 0-9 . _ -`.
            let label = self.limit.label().unwrap_or(UNLABELLED);
            let [mut remaining, mut seconds] = [itoa::Buffer::new(); 2];
            let remaining = remaining.format(self.remaining);

            values.number(capacity(&self.limit)).end(Header::Limit);
            values.text(remaining).end(Header::Remaining);
            if let Some(reset) = reset {
                values.number(whole_seconds(now + reset)).end(Header::Reset);
            }
            values.text("\"").text(label).text("\";q=").number(quota);
            match window {
                Some(window) => values.text(";w=").number(window),
                None => values.text(";qu=\"concurrent-requests\""),
            }
            .end(Header::Policy);
            values.text("\"").text(label).text("\";r=").text(remaining);
            match reset.map(|reset| seconds.format(whole_seconds(reset))) {
                Some(seconds) => {
                    values.text(";t=").text(seconds).text(";a=").text(remaining).text(";w=").text(seconds)
                }
                None => values.text(";a=").text(remaining),
            }
            .end(Header::RateLimit);
        }
        if let Some(seconds) = self.retry_after() {
            values.number(seconds).end(Header::RetryAfter);
        }
    }

    /// The policy's quota and any window, and the time until the reset if there is one to tell of.
    fn policy_and_reset(&self, now: Duration) -> ((u64, Option<u64>), Option<Duration>) {
        let (count, reset) = (self.limit.count(), self.reset.unwrap_or(self.limit.period()));
        match self.limit.algorithm() {
            // Nobody knows when a call in flight will end, and a client would wait for any reset that it is told.
            Algorithm::Concurrent { .. } => ((count, None), self.reset.filter(|_| !self.allowed)),
            Algorithm::CalendarWindow(calendar) => {
                let (start, end) = calendar.window(now.as_nanos() as u64);
                let length = Duration::from_nanos(end - start).as_secs();
                // The decision was made a while ago, which must not move the window's end.
                let until_end = Duration::from_nanos(end).saturating_sub(now);
                let most_age = if self.allowed { MAX_ADMISSION_AGE } else { MAX_REFUSAL_AGE };
                let reset = if reset.abs_diff(until_end) < most_age { until_end } else { reset };
                ((count, Some(length)), Some(reset))
            }
            _ => {
                let (quota, window) = policy(&self.limit);
                ((quota, Some(window)), Some(reset))
            }
        }
    }
}

/// The values of the headers, end to end in one buffer.
#[derive(Default)]
struct Values {
    all: ArrayString<MAX_VALUES_LEN>,
    /// Each header, and where its value ends.
    ends: ArrayVec<(Header, usize), { Header::ALL.len() }>,
}

impl Values {
    #[inline(always)]
    fn text(&mut self, text: &str) -> &mut Self {
        self.all.push_str(text);
        self
    }

    fn number(&mut self, number: u64) -> &mut Self {
        self.text(itoa::Buffer::new().format(number))
    }

    fn end(&mut self, header: Header) {
        self.ends.push((header, self.all.len()));
    }
}

/// Whether this value of `Cache-Control` offers a response to shared caches, such as a CDN.
///
/// They would show one client's figures to every other, so such a response should get no rate limit headers.
pub fn is_for_shared_caches(cache_control: &[u8]) -> bool {
    let has = |wanted: &[u8]| {
        let mut words = cache_control.split(|byte| b",=".contains(byte));
        words.any(|word| word.trim_ascii().eq_ignore_ascii_case(wanted))
    };
    (has(b"public") || has(b"s-maxage")) && !has(b"private") && !has(b"no-store")
}

/// The most that can remain.
pub(super) fn capacity(limit: &Limit) -> u64 {
    match limit.algorithm() {
        Algorithm::TokenBucket { burst, .. } => burst,
        _ => limit.count(),
    }
}

/// The limit's rate as a quota in a window of whole seconds, which is long enough to earn all that can remain.
fn policy(limit: &Limit) -> (u64, u64) {
    let (count, period) = (limit.count(), limit.period());
    if count == 0 || period.subsec_nanos() == 0 && capacity(limit) <= count {
        return (count, whole_seconds(period).max(1));
    }
    let (most, count, period) =
        (u128::from(capacity(limit).max(count)), u128::from(count), period.as_micros());
    let shortest = (most * period).div_ceil(count * MICROS_PER_SECOND);
    // A slightly longer window may state the rate exactly. Otherwise the quota is rounded down.
    let is_exact = |window: &u128| (count * window * MICROS_PER_SECOND).is_multiple_of(period);
    let window = (shortest..shortest + 10).find(is_exact).unwrap_or(shortest);
    ((count * window * MICROS_PER_SECOND / period).min(MAX_INTEGER) as u64, window as u64)
}

fn whole_seconds(duration: Duration) -> u64 {
    duration.as_secs() + u64::from(duration.subsec_nanos() > 0)
}
