//! The admission check: from the head's estimate alone, whether a queue has room for a new waiter and how soon
//! that could be served.

use smallvec::SmallVec;

use super::queue::{Executor, QueuedCost};
use crate::Cost;
use crate::algorithm::{Kind, LimitStatus, Rule, divide_up, product};
use crate::clock::NEVER;

/// What the head of a queue last learnt from the store. Times are on the waiters' clock.
pub(crate) struct Estimate {
    /// Each limit's rule, the number that stands for its label, and its status.
    pub limits: Vec<(Rule, u64, LimitStatus)>,
    /// When the statuses were taken.
    pub at: u64,
    /// When the head will be admitted, or was.
    pub turn: u64,
    /// The store's unit of time, to which the statuses are rounded up.
    pub tick: u64,
}

impl Estimate {
    /// Whether a concurrent limit refused the head. Its turn may then be any time after `turn`.
    pub(crate) fn awaits_permit(&self) -> bool {
        self.limits.iter().any(|(rule, _, status)| rule.kind == Kind::Concurrent && status.retry_after > 0)
    }

    /// The earliest time that the store could have rounded up to `time`.
    fn unrounded(&self, time: u64) -> u64 {
        time.saturating_sub(self.tick - 1)
    }
}

/// Costs by label, or a sum of them. It does not depend on the limits, which may change during a wait.
#[derive(Default)]
pub(crate) struct Costs {
    /// The cost of a label that is not listed.
    usual: i128,
    /// How much more than the usual some labels cost.
    more: SmallVec<[(u64, i128); 1]>,
}

/// What a waiter asks for, and what runs it.
pub(crate) struct WaitRequest {
    pub costs: Costs,
    pub arrival: u64,
    pub deadline: u64,
    pub executor: Executor,
    /// The thread on which the waiter joined.
    pub thread: usize,
}

/// Why a waiter gives up: the limit at fault, and when trying again could work.
#[derive(Clone, Copy)]
pub(crate) struct Refusal {
    pub limit_index: usize,
    pub retry_at: u64,
}

impl Costs {
    pub(crate) fn of(cost: &Cost<'_>, label_number: fn(&str) -> u64) -> Self {
        match cost {
            Cost::One(cost) => Self { usual: (*cost).into(), more: SmallVec::new() },
            Cost::ByLabel(costs) => {
                let more = costs.iter().map(|(label, cost)| (label_number(label), i128::from(*cost) - 1));
                Self { usual: 1, more: more.collect() }
            }
        }
    }

    fn for_label(&self, label: u64) -> u64 {
        let more = self.more.iter().find(|listed| listed.0 == label).map_or(0, |listed| listed.1);
        (self.usual + more).try_into().unwrap_or(u64::MAX)
    }

    fn add_times(&mut self, other: &Self, sign: i128) {
        self.usual += sign * other.usual;
        for &(label, more) in &other.more {
            match self.more.iter_mut().find(|listed| listed.0 == label) {
                Some(listed) => listed.1 += sign * more,
                None => self.more.push((label, sign * more)),
            }
        }
    }
}

impl QueuedCost for Costs {
    type Request = WaitRequest;
    type Estimate = Estimate;
    type Refusal = Refusal;

    fn check(&self, estimate: &Estimate, request: &WaitRequest, is_head: bool) -> Result<(), Refusal> {
        let now = estimate.at.max(request.arrival);
        let mut refusals = SmallVec::<[Refusal; 1]>::new();
        for (limit_index, (rule, label, status)) in estimate.limits.iter().enumerate() {
            let own = if rule.dry_run { 0 } else { request.costs.for_label(*label) };
            let ahead = self.for_label(*label);
            let idle_at = estimate.at.saturating_add(status.idle_after);
            if rule.has_capacity && own > 0 {
                let empty_at = estimate.unrounded(idle_at).max(now);
                let room_at = drains_to(rule, empty_at, ahead.saturating_add(own), rule.max_cost);
                refusals.extend((room_at > now).then_some(Refusal { limit_index, retry_at: room_at }));
            }
            // The head is not refused on an estimate, since the store has told it its exact turn.
            let turn = earliest_turn(rule, estimate, idle_at, ahead, own);
            refusals.extend(
                (!is_head && turn > request.deadline).then_some(Refusal { limit_index, retry_at: turn }),
            );
        }
        refusals.into_iter().rev().max_by_key(|refusal| refusal.retry_at).map_or(Ok(()), Err)
    }

    fn add(&mut self, request: &WaitRequest) {
        self.add_times(&request.costs, 1);
    }

    fn remove(&mut self, request: &WaitRequest) {
        self.add_times(&request.costs, -1);
    }

    fn deadline(request: &WaitRequest) -> Option<u64> {
        Some(request.deadline).filter(|&deadline| deadline != NEVER)
    }

    fn executor(request: &WaitRequest) -> Executor {
        request.executor
    }

    fn turn(estimate: &Estimate) -> u64 {
        estimate.turn
    }
}

/// When a bucket that would be empty at `idle_at` is down to `most` units, if `queued` more are added to it.
///
/// `idle_at` was rounded up, so the result may be too early, by under a nanosecond.
fn drains_to(rule: &Rule, idle_at: u64, queued: u64, most: u64) -> u64 {
    let time_for = |units| product(units, rule.period);
    match queued.checked_sub(most) {
        Some(excess) => {
            let drained_in =
                time_for(excess).checked_div(rule.count.into()).and_then(|time| time.try_into().ok());
            idle_at.saturating_add(drained_in.unwrap_or(u64::MAX)).max(idle_at.saturating_add(excess.min(1)))
        }
        None => idle_at.saturating_sub(divide_up(time_for(most - queued), rule.count)),
    }
}

/// A lower bound on when this limit admits the cost `own`, if it admits the cost `ahead` first.
fn earliest_turn(rule: &Rule, estimate: &Estimate, idle_at: u64, ahead: u64, own: u64) -> u64 {
    let total = ahead.saturating_add(own);
    let periods = total.saturating_sub(rule.max_cost).div_ceil(rule.count.max(1));
    let after_periods = |periods: u64| estimate.turn.saturating_add(periods.saturating_mul(rule.period));
    let own_limit = match rule.kind {
        _ if own == 0 => 0,
        Kind::LeakyBucket => drains_to(rule, estimate.unrounded(idle_at), ahead, 0),
        Kind::TokenBucket => drains_to(rule, estimate.unrounded(idle_at), total, rule.max_cost),
        Kind::SlidingWindow => after_periods(periods),
        Kind::FixedWindow if estimate.turn == idle_at && idle_at > estimate.at => after_periods(periods),
        // The first window may be about to end.
        Kind::FixedWindow | Kind::SlidingCounter | Kind::IntervalBucket => {
            after_periods(periods.saturating_sub(1))
        }
        // No time is ruled out, so the waiter stays until the store refuses it.
        _ => 0,
    };
    own_limit.max(estimate.turn)
}
