//! The verbs that admit or refuse, as [`Limiter::decide`] takes them. They differ in how much of the outcome they keep.

use super::Limiter;
use super::decision::DecisionFields;
use super::receipt::Receipt;
use crate::algorithm::{LimitStatus, Mode, PerLimit};
use crate::store::compiled::CompiledLimits;
use crate::store::{Call, Outcome};
use crate::{Cost, Decision};

/// What a call is a step of.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Purpose {
    /// It stands alone.
    Call,
    Wait,
    /// A wait that ends in a permit.
    Acquire,
}

pub(crate) trait Verb: Call {
    fn whole_cost(&self) -> Cost<'_>;

    fn purpose(self) -> Purpose {
        Purpose::Call
    }

    /// If not, a store that cannot answer at once is a `WouldBlock` error.
    fn may_block(self) -> bool {
        true
    }
}

/// A hit with this cost, which returns only whether it was admitted.
#[derive(Clone, Copy)]
pub(crate) struct Allow(pub u64);

impl Call for Allow {
    type Output = bool;
    const HAS_FIELDS: bool = false;

    #[inline(always)]
    fn mode(self) -> Mode {
        Mode::Hit
    }

    #[inline(always)]
    fn cost(self, _: &CompiledLimits, _: usize) -> Option<u64> {
        Some(self.0)
    }

    #[inline(always)]
    fn is_weighted(self) -> bool {
        self.0 != 1
    }

    #[inline(always)]
    fn output(self, outcome: Outcome<'_>) -> bool {
        outcome.allowed
    }
}

impl Verb for Allow {
    fn whole_cost(&self) -> Cost<'_> {
        self.0.into()
    }
}

/// It returns a decision's numbers alone, which are much less to copy.
#[cfg(feature = "capi")]
pub(crate) struct FieldsOnly {
    pub cost: u64,
    pub mode: Mode,
}

#[cfg(feature = "capi")]
impl Call for &FieldsOnly {
    type Output = DecisionFields;
    const HAS_FIELDS: bool = true;

    #[inline(always)]
    fn mode(self) -> Mode {
        self.mode
    }

    #[inline(always)]
    fn cost(self, _: &CompiledLimits, _: usize) -> Option<u64> {
        Some(self.cost)
    }

    #[inline(always)]
    fn output(self, outcome: Outcome<'_>) -> DecisionFields {
        DecisionFields::of(outcome)
    }
}

#[cfg(feature = "capi")]
impl Verb for &FieldsOnly {
    fn whole_cost(&self) -> Cost<'_> {
        self.cost.into()
    }
}

/// It returns a [`Decision`].
pub(crate) struct Decide<'a> {
    cost: &'a Cost<'a>,
    mode: Mode,
    purpose: Purpose,
    issuer: u64,
    may_block: bool,
}

impl<'a> Decide<'a> {
    #[inline(always)]
    pub(crate) fn new(limiter: &Limiter, cost: &'a Cost<'a>, mode: Mode, purpose: Purpose) -> Self {
        Self { cost, mode, purpose, issuer: limiter.issuer(), may_block: true }
    }

    #[inline(always)]
    pub(super) fn without_blocking(self) -> Self {
        Self { may_block: false, ..self }
    }
}

impl Call for &Decide<'_> {
    type Output = Decision;
    const HAS_FIELDS: bool = true;

    #[inline(always)]
    fn mode(self) -> Mode {
        self.mode
    }

    #[inline(always)]
    fn cost(self, compiled: &CompiledLimits, index: usize) -> Option<u64> {
        compiled.cost_of(self.cost, index)
    }

    #[inline(always)]
    fn takes_permits(self) -> bool {
        self.purpose == Purpose::Acquire
    }

    #[inline(always)]
    fn output(self, outcome: Outcome<'_>) -> Decision {
        let (fields, limits) = (DecisionFields::of(outcome), &outcome.compiled.limits);
        let receipt = match outcome.allowed && self.mode != Mode::Peek {
            true => Receipt::new(self.issuer, matches!(self.cost, Cost::ByLabel(_)), outcome),
            false => Receipt::default(),
        };
        let would_refuse = fields.would_refuse.map(|index| Box::new(limits[usize::from(index)]));
        Decision { fields, receipt, limit: limits[fields.limit_index], would_refuse }
    }
}

impl Verb for &Decide<'_> {
    fn whole_cost(&self) -> Cost<'_> {
        self.cost.into()
    }

    fn purpose(self) -> Purpose {
        self.purpose
    }

    fn may_block(self) -> bool {
        self.may_block
    }
}

/// It returns the status of every limit too, for a waiter.
#[derive(Clone, Copy)]
pub(super) struct WithStatuses<'a>(pub &'a Decide<'a>);

impl Call for WithStatuses<'_> {
    type Output = (Decision, PerLimit<LimitStatus>);
    const HAS_FIELDS: bool = true;

    fn mode(self) -> Mode {
        self.0.mode()
    }

    fn cost(self, compiled: &CompiledLimits, index: usize) -> Option<u64> {
        self.0.cost(compiled, index)
    }

    fn output(self, outcome: Outcome<'_>) -> Self::Output {
        (self.0.output(outcome), outcome.statuses.into())
    }
}

impl Verb for WithStatuses<'_> {
    fn whole_cost(&self) -> Cost<'_> {
        self.0.whole_cost()
    }

    fn purpose(self) -> Purpose {
        self.0.purpose
    }
}
