//! One limit of a call, with what its key has used.

use super::{
    AnyStrategy as Any, Debit, Heap, Kind, LeakyBucket, LimitStatus, MAX_DEBT, Rule, State, Strategy,
};
use super::{Times, too_far_ahead, with_strategy};
use crate::clock::NEVER;
use crate::limit::HORIZON_NS;
use crate::{Error, ErrorKind, Result};

/// The numbers that last charged a bucket, where they are not simply the caller's.
///
/// The caller then sees the lesser of two levels: the stored one, drained at this rate; and the stored one capped at
/// the caller's burst plus any debt, drained at the caller's rate. A charge adds to the first. So a change of numbers
/// neither locks a key out nor admits more than the more generous numbers would.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct LastRate {
    pub count: u64,
    pub max_cost: u64,
    /// The units that `settle` charged beyond the burst. `None` if that is all of the level above the burst.
    pub debt: Option<u64>,
}

#[derive(Clone, Copy)]
pub(crate) struct LimitState<'a, H> {
    pub rule: &'a Rule,
    pub heap: H,
    pub state: State,
    pub last_rate: Option<LastRate>,
    /// Whether the state's time was a booking. If not, a time still to come means that the clock is behind.
    pub booked: bool,
    pub paused_until: u64,
    pub cost: u64,
    /// When this limit would accept the call.
    pub accepts_at: u64,
    pub would_refuse: bool,
}

impl<H: Heap + Copy> LimitState<'_, H> {
    /// The least that `measure` finds in the levels that the caller may see.
    #[inline(always)]
    fn least(&self, measure: impl Fn(&Rule, &State) -> u64) -> u64 {
        match self.last_rate {
            None => measure(self.rule, &self.state),
            Some(last) => self.least_of_both(last, &measure),
        }
    }

    #[cold]
    fn least_of_both(&self, last: LastRate, measure: &dyn Fn(&Rule, &State) -> u64) -> u64 {
        let Self { rule, ref heap, ref state, .. } = *self;
        let debt =
            last.debt.unwrap_or(Any::used(rule, state, heap, state.time).saturating_sub(last.max_cost));
        let capped = Any::capped(rule, state, rule.max_cost.saturating_add(debt));
        measure(&Rule { count: last.count, ..*rule }, state).min(measure(rule, &capped))
    }

    /// See [`Strategy::pruned`].
    #[inline(always)]
    pub(crate) fn prune(&mut self, clock: u64) {
        self.state = Any::pruned(self.rule, self.state, &self.heap, clock.max(self.state.time));
    }

    /// The first time from `now` on at which the cost fits, after any booked turn.
    #[inline(always)]
    pub(super) fn fits_at(&self, now: u64) -> u64 {
        let (heap, cost, from) = (&self.heap, self.cost, now.max(self.state.time));
        match cost {
            0 => from,
            _ if cost > self.rule.max_cost => NEVER,
            _ => self.least(|rule, state| {
                with_strategy!(rule.kind, S => {
                    if S::fits(rule, state, heap, from, cost) { from } else { S::earliest(rule, state, heap, from, cost) }
                })
            }),
        }
    }

    /// From when a leaky bucket can queue the cost. Without a capacity, only the horizon bounds it.
    pub(super) fn has_room_at(&self) -> u64 {
        let is_bounded = self.rule.kind == Kind::LeakyBucket && self.rule.has_capacity && self.cost > 0;
        if is_bounded {
            self.least(|rule, state| LeakyBucket::has_room_at(rule, state, self.cost))
        } else {
            0
        }
    }

    fn used(&self, t: u64) -> u64 {
        self.least(|rule, state| Any::used(rule, state, &self.heap, t))
    }

    /// An error if charging the cost at `at`, whether it fits or not, would leave the key owing too much.
    pub(crate) fn check_reach(&self, now: u64, at: u64) -> Result<()> {
        let Self { rule, heap, cost, .. } = *self;
        if self.used(at).saturating_add(cost) > MAX_DEBT {
            return Err(too_much_debt());
        }
        if rule.kind.is_bucket() && rule.count > 0 && cost > 0 {
            // A bucket's charge writes nothing to the heap, so it can be tried out.
            let mut charged = *self;
            charged.charge(now, Debit::new(at, cost));
            if charged.least(|rule, state| Any::idle_at(rule, state, &heap)).saturating_sub(now) > HORIZON_NS
            {
                return Err(too_far_ahead("charge"));
            }
        }
        Ok(())
    }

    /// The words of heap that `charge` would allocate.
    #[inline(always)]
    pub(crate) fn words_to_charge(&self, at: u64) -> usize {
        Any::words_to_charge(self.rule, &self.state, &self.heap, at, self.cost)
    }

    /// Afterwards the caller's numbers are the last to have charged the key.
    #[inline(always)]
    pub(crate) fn charge(&mut self, now: u64, debit: Debit) {
        let Self { rule, ref heap, ref state, .. } = *self;
        match self.last_rate {
            None => {
                self.state = with_strategy!(rule.kind, S => match S::charge_simply(rule, state, heap, debit) {
                    Some(charged) => charged,
                    None => S::charge(rule, state, heap, debit),
                });
            }
            Some(last) => self.charge_at_last_rate(last, debit),
        }
        self.booked = debit.at > now;
    }

    #[cold]
    fn charge_at_last_rate(&mut self, last: LastRate, debit: Debit) {
        let (rule, seen) = (self.rule, self.used(debit.at) + debit.cost);
        let stored = Any::capped(rule, &self.state, MAX_DEBT);
        self.state = Any::charge(&Rule { count: last.count, ..*rule }, &stored, &self.heap, debit);
        let is_hidden = Any::used(rule, &self.state, &self.heap, debit.at) > seen.max(rule.max_cost);
        let debt = Some(seen.saturating_sub(rule.max_cost));
        self.last_rate = is_hidden.then_some(LastRate { count: rule.count, max_cost: rule.max_cost, debt });
    }

    /// Refunds the cost, out of the charge made at `at`.
    pub(crate) fn refund(&mut self, now: u64, at: u64) {
        let Self { rule, ref heap, state, cost, .. } = *self;
        let rule = &Rule { count: self.last_rate.map_or(rule.count, |last| last.count), ..*rule };
        self.state = Any::refund(rule, &state, heap, at, cost, state.time > now);
        if let Some(LastRate { debt: Some(debt), .. }) = &mut self.last_rate {
            let level = |state| Any::used(rule, state, heap, self.state.time);
            *debt = debt.saturating_sub(level(&state) - level(&self.state));
        }
    }

    /// How the limit stands at the key's time `now`. Waits count from `clock`, which the caller sleeps by.
    #[inline(always)]
    pub(crate) fn status(&self, clock: u64, now: u64) -> LimitStatus {
        let Self { rule, ref heap, ref state, paused_until, accepts_at, would_refuse, .. } = *self;
        let times = Times { clock, now, accepts_at, paused_until };
        let mut status = with_strategy!(rule.kind, S => LimitStatus::new::<S>(rule, state, heap, times));
        if self.last_rate.is_some() {
            self.apply_last_rate(&mut status, times);
        }
        LimitStatus { would_refuse, ..status }
    }

    #[cold]
    fn apply_last_rate(&self, status: &mut LimitStatus, times: Times) {
        let status_under =
            |rule: &Rule, state: &State| LimitStatus::new::<Any>(rule, state, &self.heap, times);
        status.used = self.least(|rule, state| status_under(rule, state).used);
        status.idle_after = self.least(|rule, state| status_under(rule, state).idle_after);
        status.remaining = !self.least(|rule, state| !status_under(rule, state).remaining);
    }
}

#[cold]
pub(crate) fn too_much_debt() -> Error {
    Error::new(ErrorKind::Range, "the charge would put the key over 2^52 in debt")
}
