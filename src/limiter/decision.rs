//! The answer to a call.

use std::fmt;
use std::time::Duration;

use super::receipt::Receipt;
use crate::Limit;
use crate::clock::NEVER;
use crate::store::{Outcome, Source};

/// A decision's numbers. Times are in nanoseconds.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct DecisionFields {
    pub allowed: bool,
    pub degraded: bool,
    /// The index of the first dry run that would have refused the call.
    pub would_refuse: Option<u8>,
    pub limit_index: usize,
    pub remaining: u64,
    pub retry_after: u64,
    pub reset_after: u64,
    pub delay: u64,
}

impl DecisionFields {
    #[inline(always)]
    pub(super) fn of(Outcome { compiled, statuses, allowed, delay, source, .. }: Outcome<'_>) -> Self {
        let limit_index = compiled.binding_limit(statuses);
        let status = &statuses[limit_index];
        Self {
            allowed,
            degraded: source != Source::Store,
            would_refuse: match statuses {
                [only] => only.would_refuse.then_some(0),
                _ => statuses.iter().position(|status| status.would_refuse).map(|index| index as u8),
            },
            limit_index,
            remaining: status.remaining,
            retry_after: status.retry_after,
            reset_after: status.idle_after.max(status.paused_for),
            delay,
        }
    }
}

/// Whether a call was admitted, and the figures of the limit that binds it.
///
/// ```
/// let limiter = rlimit::Limiter::new("10/second; 2/hour")?;
/// let decision = limiter.hit("alice", 1)?;
/// assert!(decision.allowed());
/// assert_eq!(decision.remaining(), 1);
/// assert_eq!(decision.limit(), &"2/hour".parse()?);
/// # Ok::<(), rlimit::Error>(())
/// ```
#[must_use = "a refusal is not an error; check `allowed`"]
pub struct Decision {
    pub(crate) fields: DecisionFields,
    pub(crate) receipt: Receipt,
    pub(crate) limit: Limit,
    pub(crate) would_refuse: Option<Box<Limit>>,
}

impl Decision {
    /// Whether the call was admitted or, from `peek`, would be.
    #[inline]
    pub fn allowed(&self) -> bool {
        self.fields.allowed
    }

    /// The time until the same call would be admitted: zero if it was, `None` if it never can be.
    #[inline]
    pub fn retry_after(&self) -> Option<Duration> {
        (self.fields.retry_after != NEVER).then(|| Duration::from_nanos(self.fields.retry_after))
    }

    /// From `reserve`, the time until the booked turn; otherwise zero.
    #[inline]
    pub fn delay(&self) -> Duration {
        Duration::from_nanos(self.fields.delay)
    }

    /// The limit that binds: that with the longest `retry_after` in a refusal, otherwise the least `remaining`.
    #[inline]
    pub fn limit(&self) -> &Limit {
        &self.limit
    }

    /// The place of [`limit`](Self::limit) among the limits that were in use for the call.
    #[inline]
    pub fn limit_index(&self) -> usize {
        self.fields.limit_index
    }

    /// The whole units that `limit` would admit right after this call. A leaky bucket gives 1 or 0.
    #[inline]
    pub fn remaining(&self) -> u64 {
        self.fields.remaining
    }

    /// The time until `limit` has forgotten this key; `u64::MAX` nanoseconds if a count of 0 never will.
    #[inline]
    pub fn reset_after(&self) -> Duration {
        Duration::from_nanos(self.fields.reset_after)
    }

    /// The first limit that is a dry run, and would have refused this admitted call.
    #[inline]
    pub fn would_refuse(&self) -> Option<&Limit> {
        self.would_refuse.as_deref()
    }

    /// Whether [`OnError`](crate::OnError) gave the answer in the store's place.
    #[inline]
    pub fn degraded(&self) -> bool {
        self.fields.degraded
    }
}

impl fmt::Debug for Decision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Decision")
            .field("allowed", &self.allowed())
            .field("limit", &format_args!("{}", self.limit()))
            .field("remaining", &self.remaining())
            .field("retry_after", &self.retry_after())
            .field("reset_after", &self.reset_after())
            .field("delay", &self.delay())
            .field("would_refuse", &self.would_refuse().map(Limit::to_string))
            .field("degraded", &self.degraded())
            .finish()
    }
}
