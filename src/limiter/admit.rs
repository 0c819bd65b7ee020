//! The verbs that admit or refuse.

use std::sync::Arc;
use std::time::Duration;

use arc_swap::Guard;

use super::{Limiter, OnError};
use crate::clock::{NEVER, nanos};
use crate::decision::Figures;
use crate::plan::{PerLimit, Plan};
use crate::store::{Context, Mode, Part, Reading, Store, Verdict};
use crate::ticket::{Issuer, Ticket};
use crate::{Cost, Decision, Error, ErrorKind, Key, Result};

/// When `OnError::Deny` says to try again.
const DENIED_FOR_NS: u64 = 1_000_000_000;

/// A verdict, with what it takes to settle it.
pub(crate) struct Outcome {
    pub verdict: Verdict,
    pub parts: PerLimit<Part>,
    pub issuer: Issuer,
}

impl Limiter {
    /// Charges the cost if it fits now. This is the fastest verb.
    #[inline(always)]
    pub fn allow<'a>(&self, key: impl Into<Key<'a>>, cost: impl Into<Cost<'a>>) -> Result<bool> {
        let (key, cost) = (key.into(), cost.into());
        if let (Key::One(key), Cost::One(cost)) = (&key, &cost) {
            return self.core.lane.allow(key, *cost).map_or_else(|| self.allow_one(key, *cost), Ok);
        }
        Ok(self.outcome(&self.core.plan.load(), &key, &cost, Mode::Hit)?.verdict.allowed)
    }

    #[inline(never)]
    fn allow_one(&self, key: &[u8], cost: u64) -> Result<bool> {
        Ok(self.outcome(&self.core.plan.load(), &key.into(), &cost.into(), Mode::Hit)?.verdict.allowed)
    }

    /// Charges the cost if it fits now, and gives the figures.
    ///
    /// With several limits, all are charged or none. Keys and costs may be given by label:
    ///
    /// ```
    /// let login = rlimit::Limiter::new("user: 5/15min; ip: 50/hour")?;
    /// let attempt = login.hit([("user", "alice"), ("ip", "192.0.2.7")], 1)?;
    /// assert_eq!((attempt.allowed(), attempt.remaining()), (true, 4));
    /// # Ok::<(), rlimit::Error>(())
    /// ```
    #[inline]
    pub fn hit<'a>(&self, key: impl Into<Key<'a>>, cost: impl Into<Cost<'a>>) -> Result<Decision> {
        self.decide(&key.into(), &cost.into(), Mode::Hit)
    }

    /// What [`hit`](Self::hit) would answer, without charging.
    #[inline]
    pub fn peek<'a>(&self, key: impl Into<Key<'a>>, cost: impl Into<Cost<'a>>) -> Result<Decision> {
        self.decide(&key.into(), &cost.into(), Mode::Peek)
    }

    /// Books the earliest turn at which the cost fits, for callers with timers of their own.
    ///
    /// It is refused if the turn is past the timeout, or a leaky bucket is full. Every limit is charged at that
    /// one time, and until then the key refuses `hit`. It takes one key, not keys by label.
    ///
    /// ```
    /// use std::time::Duration;
    /// let limiter = rlimit::Limiter::builder("2/s leaky_bucket").clock(Default::default()).build()?;
    /// assert_eq!(limiter.reserve("", 1, None)?.delay(), Duration::ZERO);
    /// assert_eq!(limiter.reserve("", 1, None)?.delay(), Duration::from_millis(500));
    /// # Ok::<(), rlimit::Error>(())
    /// ```
    pub fn reserve<'a>(
        &self,
        key: impl Into<Key<'a>>,
        cost: impl Into<Cost<'a>>,
        timeout: Option<Duration>,
    ) -> Result<Decision> {
        match key.into() {
            Key::ByLabel(_) => Err(Error::new(ErrorKind::Label, "reserve takes one key, not keys by label")),
            key => self.decide(&key, &cost.into(), Mode::Reserve { timeout: timeout.map_or(NEVER, nanos) }),
        }
    }

    /// [`allow`](Self::allow) for each key in order, but faster: lookups overlap, and Redis takes one round trip.
    pub fn allow_many<'a>(&self, keys: &[impl AsRef<[u8]>], cost: impl Into<Cost<'a>>) -> Result<Vec<bool>> {
        let mut allowed = Vec::new();
        self.allow_many_into(keys, cost, &mut allowed).map(|()| allowed)
    }

    /// [`allow_many`](Self::allow_many) that starts at the key `allowed.len()` and appends each answer.
    ///
    /// If it fails, `allowed` tells which keys were decided, and the same call carries on from there.
    pub fn allow_many_into<'a>(
        &self,
        keys: &[impl AsRef<[u8]>],
        cost: impl Into<Cost<'a>>,
        allowed: &mut Vec<bool>,
    ) -> Result<()> {
        let cost = cost.into();
        allowed.reserve(keys.len().saturating_sub(allowed.len()));
        if keys.is_empty() || self.core.address.is_remote() {
            return self.allow_batch(keys, &cost, allowed);
        }
        loop {
            if let (Cost::One(cost), Some(rest)) = (&cost, keys.get(allowed.len()..)) {
                self.core.lane.allow_many(rest, *cost, allowed);
            }
            let Some(key) = keys.get(allowed.len()) else { return Ok(()) };
            allowed.push(self.allow(key.as_ref(), &cost)?);
        }
    }

    fn allow_batch(&self, keys: &[impl AsRef<[u8]>], cost: &Cost<'_>, allowed: &mut Vec<bool>) -> Result<()> {
        let plan = self.core.plan.load();
        let asked = self.ask(&plan, |store, context| {
            let costs = plan.parts(store, &"".into(), cost)?;
            let ids = keys.iter().skip(allowed.len()).map(|key| store.identify(key.as_ref()));
            let parts: Vec<_> =
                ids.flat_map(|key| costs.iter().map(move |part| Part { key, ..*part })).collect();
            store.decide_many(context, &parts, allowed)
        });
        if let Err(error) = asked {
            if !self.absorbs(&error) {
                return Err(error);
            }
            for key in keys.iter().skip(allowed.len()) {
                allowed.push(
                    self.stand_in(&error, &plan, &key.as_ref().into(), cost, Mode::Hit)?.verdict.allowed,
                );
            }
        }
        Ok(())
    }

    #[inline]
    pub(crate) fn decide(&self, key: &Key<'_>, cost: &Cost<'_>, mode: Mode) -> Result<Decision> {
        let plan = self.core.plan.load();
        let (figures, ticket) = self.answer(&plan, key, cost, mode)?;
        Ok(Decision { figures, ticket, plan: Guard::into_inner(plan) })
    }

    /// A decision without its hold on the plan, which threads would contend for.
    #[inline]
    pub(crate) fn answer(
        &self,
        plan: &Arc<Plan>,
        key: &Key<'_>,
        cost: &Cost<'_>,
        mode: Mode,
    ) -> Result<(Figures, Ticket)> {
        if let (Key::One(key), &Cost::One(cost)) = (key, cost)
            && let Some(quick) = self.core.lane.decide(plan, key, cost, mode)
        {
            let parts = [Part { key: quick.key, cost }];
            let charged = quick.allowed && mode != Mode::Peek;
            let ticket =
                charged.then(|| Ticket::new(self.core.serial, Issuer::Store, false, plan, &parts, quick.at));
            return Ok((Figures::of(quick.allowed, 0, &[quick.reading]), ticket.unwrap_or_default()));
        }
        Ok(self.conclude(plan, cost, mode, &self.outcome(plan, key, cost, mode)?))
    }

    pub(crate) fn conclude(
        &self,
        plan: &Plan,
        cost: &Cost<'_>,
        mode: Mode,
        outcome: &Outcome,
    ) -> (Figures, Ticket) {
        let Outcome { verdict, parts, issuer } = outcome;
        let figures = Figures::of(verdict.allowed, verdict.delay, &verdict.readings);
        let by_label = matches!(cost, Cost::ByLabel(_));
        let charged = verdict.allowed && mode != Mode::Peek;
        let ticket =
            charged.then(|| Ticket::new(self.core.serial, *issuer, by_label, plan, parts, verdict.at));
        (Figures { degraded: *issuer != Issuer::Store, ..figures }, ticket.unwrap_or_default())
    }

    /// The one step behind every verb that admits.
    pub(crate) fn outcome(&self, plan: &Plan, key: &Key<'_>, cost: &Cost<'_>, mode: Mode) -> Result<Outcome> {
        let asked = self.ask(plan, |store, context| consult(store, context, key, cost, mode, Issuer::Store));
        asked.or_else(|error| self.stand_in(&error, plan, key, cost, mode))
    }

    /// What the policy gives in the place of a store that failed.
    #[cold]
    fn stand_in(
        &self,
        error: &Error,
        plan: &Plan,
        key: &Key<'_>,
        cost: &Cost<'_>,
        mode: Mode,
    ) -> Result<Outcome> {
        if !self.absorbs(error) {
            return Err(error.clone());
        }
        if let Some(local) = &self.core.local {
            let context = Context { plan, may_block: true };
            local.upkeep(context)?;
            return consult(local, context, key, cost, mode, Issuer::Local);
        }
        let parts = plan.parts(&*self.core.store, key, cost)?;
        let readings = parts.iter().zip(&plan.entries).map(|(part, entry)| match self.core.on_error {
            _ if part.cost > entry.rule.max_cost => Reading { retry_after: NEVER, ..Reading::default() },
            OnError::Allow => Reading { remaining: entry.rule.remaining(part.cost), ..Reading::default() },
            _ => Reading { retry_after: DENIED_FOR_NS, idle_after: DENIED_FOR_NS, ..Reading::default() },
        });
        let readings: PerLimit<_> = readings.collect();
        let allowed = readings.iter().all(|reading| reading.retry_after == 0);
        Ok(Outcome {
            verdict: Verdict { allowed, readings, ..Verdict::default() },
            parts,
            issuer: Issuer::Policy,
        })
    }
}

#[inline]
fn consult(
    store: &dyn Store,
    context: Context<'_>,
    key: &Key<'_>,
    cost: &Cost<'_>,
    mode: Mode,
    issuer: Issuer,
) -> Result<Outcome> {
    let parts = context.plan.parts(store, key, cost)?;
    Ok(Outcome { verdict: store.decide(context, &parts, mode)?, parts, issuer })
}
