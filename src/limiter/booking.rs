//! A turn that a waiter has booked in the store, so that other processes' small costs cannot starve its large one.
//!
//! Only the rate limits of the contested key are booked. A permit cannot be, and a booking would hold up the call's
//! other keys for no reason. Those limits are charged at the turn, and if they refuse then, the booking is refunded.

use std::sync::Arc;

use super::Blocking;
use super::async_call::{self, OwnedCall};
use super::decide::{Reply, check_purpose};
use crate::algorithm::{Backdate, Kind, LimitStatus, Mode, Verdict};
use crate::clock::{NEVER, uptime_ns};
use crate::os::fork::Origin;
use crate::store::compiled::CompiledLimits;
use crate::store::counters::Refusers;
use crate::store::{Context, Source};
use crate::wait::task::Driver;
use crate::{Decision, ErrorKind, Limiter, Result};

pub(super) struct Booking {
    /// The uptime of the turn.
    pub turn: u64,
    /// The limits that are booked.
    identities: Vec<u64>,
    charged: Charged,
}

/// An admission under some of a call's limits, which has not been counted. Dropping it undoes it.
struct Charged {
    decision: Option<Decision>,
    compiled: Arc<CompiledLimits>,
    refusers: Refusers,
    call: Arc<OwnedCall>,
    origin: Origin,
}

impl Booking {
    /// Books the earliest turn after this refusal, unless that is after the deadline or a leaky bucket is full.
    pub(super) async fn make(
        call: &Arc<OwnedCall>,
        driver: &Driver,
        (compiled, statuses): (&CompiledLimits, &[LimitStatus]),
        deadline: u64,
    ) -> Option<Box<Self>> {
        let (rule, key) =
            (|index: usize| &compiled.entries[index].rule, |index| compiled.key_of(&call.key, index));
        let rates = (0..statuses.len()).filter(|&it| rule(it).kind != Kind::Concurrent && !rule(it).dry_run);
        let contested = rates.clone().max_by_key(|&index| statuses[index].retry_after)?;
        // A cost of 1 has no smaller one to starve it.
        compiled.cost_of(&call.cost, contested).filter(|&cost| cost > 1)?;
        let identities: Vec<_> =
            rates.filter(|&it| key(it) == key(contested)).map(|it| compiled.entries[it].identity).collect();

        let timeout = if deadline == NEVER { NEVER } else { deadline.saturating_sub(uptime_ns()) };
        let booked = identities.clone();
        let charged = charge(call, driver, Mode::Reserve { timeout }, move |it| booked.contains(it)).await?;
        let turn = uptime_ns().saturating_add(charged.decision.as_ref()?.fields.delay);
        Some(Box::new(Self { turn, identities, charged }))
    }

    /// Whether the waiter may still leave at the turn. It may not if a key was paused past it or has been reset.
    pub(super) async fn is_valid(&mut self, driver: &Driver) -> Result<bool> {
        if !self.charged.origin.is_here() {
            return Ok(false);
        }
        let (peek, compiled, statuses) = self.charged.call.ask(driver, Mode::Peek).await?;
        let time_left = self.turn.saturating_sub(uptime_ns());
        let mut booked =
            compiled.entries.iter().zip(&statuses).filter(|it| self.identities.contains(&it.0.identity));
        if !peek.degraded() && time_left > 0 && booked.all(|(_, status)| status.idle_after == 0) {
            // The charge went with the reset, so there is nothing to refund.
            self.charged.decision = None;
        }
        Ok(self.charged.decision.is_some() && statuses.iter().all(|status| status.paused_for <= time_left))
    }

    /// Charges the limits that are not booked, and returns the admission under all of them.
    pub(super) async fn admit(&mut self, driver: &Driver) -> Option<Decision> {
        let Self { identities, charged, .. } = self;
        let (call, booked) = (charged.origin.is_here().then_some(&charged.call)?, identities.clone());
        let mut rest = charge(call, driver, Mode::Wait(Backdate::No), move |it| !booked.contains(it)).await?;
        let (booking, mut decision) = charged.decision.take().zip(rest.decision.take())?;
        for charge in decision.receipt.charges.iter_mut().filter(|it| identities.contains(&it.identity)) {
            *charge =
                *booking.receipt.charges.iter().find(|it| it.identity == charge.identity).unwrap_or(charge);
        }
        call.limiter.count(&rest.compiled, &call.key, decision.receipt.charges[0].key, rest.refusers);
        Some(decision)
    }

    /// Waits for the refund, as dropping does not, so that the waiter's next try does not meet its own charge.
    pub(super) async fn cancel(self, driver: &Driver) {
        let (limiter, mut charged) = (self.charged.call.limiter.clone(), self.charged);
        _ = async_call::call(&limiter, driver, move |limiter| charged.refund(limiter)).await;
    }
}

/// Charges the limits whose identities are picked. If the store refuses or fails, the waiter's next try deals with that.
async fn charge(
    call: &Arc<OwnedCall>,
    driver: &Driver,
    mode: Mode,
    picks: impl Fn(&u64) -> bool + Send + 'static,
) -> Option<Charged> {
    let owned = call.clone();
    let attempt = move |limiter: &Limiter| {
        let (call, compiled) = (owned.clone(), limiter.limits.load_full());
        check_purpose(&compiled, mode, call.purpose)?;
        let reply = limiter.ask(&compiled, |store, context| {
            let mut picked = CompiledLimits::new(compiled.limits.clone());
            let mut requests = compiled.requests(store, &call.key, &call.cost)?;
            // A store reports on a dry run that costs nothing, and obeys its pause, but leaves it as it is.
            for (entry, request) in
                picked.entries.iter_mut().zip(&mut requests).filter(|it| !picks(&it.0.identity))
            {
                (entry.rule.dry_run, request.cost) = (true, 0);
            }
            let mut verdict = Verdict::default();
            store.decide(Context { compiled: &picked, ..context }, &requests, mode, &mut verdict)?;
            Ok(Reply { requests, verdict, source: Source::Store })
        })?;
        let refusers = Refusers::of(&compiled, true, &reply.verdict.statuses);
        let decision = Some(call.uncounted(&compiled, mode, &reply)).filter(Decision::allowed);
        Ok(Charged { decision, compiled, refusers, call, origin: Origin::here() })
    };
    async_call::call(&call.limiter, driver, attempt).await.ok().filter(|charged| charged.decision.is_some())
}

impl Charged {
    /// The only error is `WouldBlock`. After any other the store may have made the refund, so it is not tried again.
    fn refund(&mut self, limiter: &Limiter) -> Result<()> {
        // In a forked child, the charge is the parent's.
        let decision = self.decision.as_mut().filter(|_| self.origin.is_here());
        match decision.map(|decision| limiter.settle(decision, 0)) {
            Some(Err(error)) if error.kind() == ErrorKind::WouldBlock => return Err(error),
            _ => self.decision = None,
        }
        Ok(())
    }
}

impl Drop for Charged {
    fn drop(&mut self) {
        let limiter = self.call.limiter.with_blocking(Blocking::Allowed);
        // Only a call to a server can be cancelled halfway, and so leave a permit here.
        if !limiter.is_remote() {
            _ = self.refund(&limiter.nonblocking());
        }
        if let Some(decision) = self.decision.take().filter(|_| self.origin.is_here()) {
            self.call.limiter.in_background(move || limiter.undo(decision));
        }
    }
}
