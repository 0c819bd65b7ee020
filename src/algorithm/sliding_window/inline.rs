//! A log that is short enough to live in its key's state, as most are when there are many keys.
//!
//! `data` is `[0, cost]` for one entry of any cost. With [`UNITS`] it is an entry of cost 1 and the ages, at its time,
//! of two earlier ones. An entry that is not there has an age of a period or more.

use crate::algorithm::{MAX_DEBT, Rule, State};

/// In a state's first word. No ring has both bits.
pub(super) const UNITS: u64 = 0b11 << 62;

#[derive(Clone, Copy)]
pub(super) struct Inline {
    /// Of the newest entry.
    time: u64,
    cost: u64,
    ages: [u64; 2],
}

impl Inline {
    /// The log of a state that has no ring.
    #[inline(always)]
    pub(super) fn of(rule: &Rule, &State { time, data }: &State) -> Self {
        match data {
            [0, cost] => Self { time, cost, ages: [rule.period; 2] },
            [second, third] => Self { time, cost: 1, ages: [second ^ UNITS, third] },
        }
    }

    /// The state of a log of one entry, or with a cost of 0 of none.
    #[inline(always)]
    pub(super) fn single(time: u64, cost: u64) -> State {
        State { time, data: [0, cost] }
    }

    /// What each entry counts for at `t`, newest first.
    #[inline(always)]
    fn costs_at(&self, rule: &Rule, t: u64) -> [u64; 3] {
        let counts = |age: u64| u64::from(t - self.time + age < rule.period);
        [self.cost * counts(0), counts(self.ages[0]), counts(self.ages[1])]
    }

    #[inline(always)]
    pub(super) fn used(&self, rule: &Rule, t: u64) -> u64 {
        let [first, second, third] = self.costs_at(rule, t);
        first + second + third
    }

    /// Each `(time, cost)` that counts at `t`, oldest first.
    pub(super) fn entries(&self, rule: &Rule, t: u64) -> impl Iterator<Item = (u64, u64)> + use<> {
        let times = [0, self.ages[0], self.ages[1]].map(|age| self.time.saturating_sub(age));
        times.into_iter().zip(self.costs_at(rule, t)).rev().filter(|&(_, cost)| cost > 0)
    }

    /// When a log that holds more than `room` will have shrunk to that.
    #[inline(always)]
    pub(super) fn shrinks_to(&self, rule: &Rule, room: u64) -> u64 {
        let age = room.checked_sub(self.cost).map_or(0, |spare| self.ages[usize::from(spare > 0)]);
        (self.time + rule.period).saturating_sub(age)
    }

    #[inline(always)]
    pub(super) fn idle_at(&self, rule: &Rule) -> u64 {
        self.time + if self.cost > 0 { rule.period } else { 0 }
    }

    /// The state after a charge, unless that takes a ring.
    #[inline(always)]
    pub(super) fn charged(&self, rule: &Rule, t: u64, cost: u64) -> Option<State> {
        let gap = (t - self.time).min(rule.period);
        if cost == 1 && self.cost == 1 {
            let data = [UNITS | gap, gap + self.ages[0]];
            return (gap + self.ages[1] >= rule.period).then_some(State { time: t, data });
        }
        let [newest, second, _] = self.costs_at(rule, t);
        (second == 0 && (newest == 0 || gap == 0)).then(|| Self::single(t, newest + cost))
    }

    /// The state after a refund, unless that takes a ring.
    pub(super) fn refunded(&self, rule: &Rule, at: u64, amount: u64) -> Option<State> {
        let amount = if at == self.time { amount } else { 0 };
        (self.ages[0] >= rule.period).then(|| Self::single(self.time, self.cost.saturating_sub(amount)))
    }

    #[inline(always)]
    pub(super) fn is_sound(&self, rule: &Rule) -> bool {
        self.cost < 2 * MAX_DEBT && self.ages[0] <= self.ages[1] && self.ages[1] <= 2 * rule.period
    }
}
