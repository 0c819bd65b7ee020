//! One waiter, from joining its queue to leaving it.

use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::task::Poll;

use super::async_call::{Answer, OwnedCall};
use super::booking::Booking;
use super::decide::check_purpose;
use crate::algorithm::{Backdate, Kind, LimitStatus, Mode, PerLimit, RETRY_HINT_NS};
use crate::clock::{NEVER, nanos, uptime_ns};
use crate::store::compiled::{CompiledLimit, CompiledLimits, fingerprint};
use crate::store::{self, KeyId, Subscription};
use crate::wait::Queues;
use crate::wait::estimate::{Costs, Estimate, Refusal, WaitRequest};
use crate::wait::queue::{Position, Status};
use crate::wait::task::{Driver, is_nested_block, thread_id};
use crate::{Decision, Error, Key, Limiter, ManualClock, Result};

/// A head asks the store this often if nothing would tell it of another process's change, or if the store has failed.
const SHARED_RECHECK_NS: u64 = 500_000_000;
/// A waiter whose time is up while those ahead are already due stays this long, since contention is no refusal.
const GRACE_NS: u64 = 100_000_000;
const GRACE_RECHECK_NS: u64 = 1_000_000;
/// A head that has not run this long after its turn is taken to be on an event loop that has stopped.
const STALL_NS: u64 = 1_000_000_000;
/// A head with a large cost books its turn once other callers have put that off this many times. Callers of
/// like costs should seldom get there, since a booking holds up the key and keeps refunds from freeing room.
const OVERTAKES_BEFORE_BOOKING: u32 = 12;
/// A turn that moves by less than this may only show the store's rounding, or its clock's drift.
const TURN_JITTER_NS: u64 = 1_000_000;

/// The same number for the same limits and the same key, or the same keys by label in any order.
pub(super) fn queue_id(limiter: &Limiter, key: &Key<'_>) -> u64 {
    let (queues, limits) = (limiter.core.queues.get(), limiter.limits.id);
    match key {
        Key::One(key) => queues.id_of((limits, key)),
        Key::ByLabel(keys) => keys.iter().fold(0, |id, pair| id.wrapping_add(queues.id_of((limits, pair)))),
    }
}

/// How far the charge of a waiter that has not slept may be dated back.
#[inline]
pub(super) fn first_backdate(limiter: &Limiter) -> Backdate {
    if limiter.core.clock.is_some() { Backdate::No } else { Backdate::Late(0) }
}

pub(super) async fn wait(call: Arc<OwnedCall>, driver: Arc<Driver>, timeout: u64) -> Result<Decision> {
    let OwnedCall { limiter, key, cost, purpose } = &*call;
    let compiled = limiter.limits.load_full();
    check_purpose(&compiled, Mode::Hit, *purpose)?;
    let requests = compiled.requests(&*limiter.core.store, key, cost)?;
    let costs = || requests.iter().zip(&compiled.entries).map(|(request, entry)| (request.cost, &entry.rule));
    let never_fits = costs().any(|(cost, rule)| rule.never_fits(cost));
    let is_free = costs().all(|(cost, rule)| cost == 0 || rule.dry_run);
    drop((requests, compiled));

    let mut waiter = Waiter::new(&call, driver, timeout);
    // A call that can never fit, or that costs nothing, has no reason to queue behind others.
    let first_try =
        if never_fits || is_free { Some(waiter.ask(Mode::Wait(Backdate::No)).await?.0) } else { None };
    let decision = match first_try.filter(|decision| never_fits || decision.allowed()) {
        Some(decision) => decision,
        None => waiter.run().await?,
    };
    let compiled = limiter.limits.load();
    if let Some(index) =
        compiled.limits.iter().position(|limit| *limit == decision.limit).filter(|_| !decision.allowed())
    {
        limiter.count_refusal(&compiled, key, index);
    }
    Ok(decision)
}

/// Times are on the manual clock if there is one, and are uptimes otherwise.
struct Waiter<'a> {
    call: &'a Arc<OwnedCall>,
    driver: Arc<Driver>,
    deadline: u64,
    /// The uptime at which the timeout is over. No manual clock moves during a wait for a permit, so that ends then.
    real_deadline: u64,
    /// Only a concurrent limit refused the head's last try.
    awaits_permit: bool,
    position: Option<Position>,
    /// What a head that was admitted, or that the store has failed, leaves for the next.
    estimate: Option<Estimate>,
    /// When the store last said that this waiter would be admitted.
    turn: Option<u64>,
    /// When the waiter, as the head, asks the store again.
    next_try: u64,
    /// How often other callers have put off its turn.
    overtakes: u32,
    booking: Option<Box<Booking>>,
    /// The store's watch on the keys, and the limits that it was made for.
    watch: Option<(Subscription, Arc<CompiledLimits>)>,
}

impl<'a> Waiter<'a> {
    fn new(call: &'a Arc<OwnedCall>, driver: Arc<Driver>, timeout: u64) -> Self {
        let core = &call.limiter.core;
        core.gauges.get().waiters.fetch_add(1, Relaxed);
        let real_deadline = uptime_ns().saturating_add(timeout);
        let deadline =
            core.clock.as_ref().map_or(real_deadline, |clock| clock.now_ns().saturating_add(timeout));
        let (awaits_permit, position, estimate, turn, next_try, overtakes, booking, watch) =
            Default::default();
        Self {
            call,
            driver,
            deadline,
            real_deadline,
            awaits_permit,
            position,
            estimate,
            turn,
            next_try,
            overtakes,
            booking,
            watch,
        }
    }

    async fn run(&mut self) -> Result<Decision> {
        let core = &*self.call.limiter.core;
        let mut position = self.join()?;
        let (mut overdue_since, mut stalled_since) = (None, None);
        loop {
            let waker = poll_fn(|context| Poll::Ready(context.waker().clone())).await;
            let (status, head_turn) = self.queues().status(position, &waker);
            let (now, deadline) = (self.now(), self.deadline);
            match status {
                _ if core.closed.load(Acquire) => return Err(store::closed()),
                Status::Refused(refusal) => return self.give_up(refusal.retry_at, Some(refusal)).await,
                Status::Absent => position = self.join()?,
                _ if self.booking.is_some() => {
                    if !matches!(status, Status::Head { notified: true }) && now < self.next_try {
                        self.driver.sleep(self.next_try - now).await;
                    } else if let Some(admitted) = Box::pin(self.try_booking(position)).await? {
                        return Ok(admitted);
                    }
                }
                Status::Behind { .. } if head_turn.is_some_and(|head_turn| head_turn > deadline) => {
                    return self.give_up(head_turn.unwrap_or(now), None).await;
                }
                Status::Behind { progress } if now < deadline && self.real_time_left() > 0 => {
                    let mut sleep = self.real_time_left();
                    if progress.is_some() {
                        let is_due = core.clock.is_some() || head_turn.is_none_or(|turn| turn <= now);
                        self.watch_head(position, progress.filter(|_| is_due), &mut stalled_since);
                        sleep = sleep.min(STALL_NS);
                    }
                    self.driver.sleep(sleep).await;
                }
                Status::Behind { .. } => {
                    let grace =
                        if core.address.is_remote() { nanos(core.address.timeout()) } else { GRACE_NS };
                    let overdue_for =
                        uptime_ns().saturating_sub(*overdue_since.get_or_insert_with(uptime_ns));
                    // Those ahead look due while they wait for a permit, which may be for any time.
                    let is_full = self.call.limiter.needs_permit()
                        && (self.queues().has_estimate(position, Estimate::awaits_permit)
                            || !self.ask(Mode::Peek).await?.0.allowed());
                    if overdue_for > grace || is_full {
                        return self.give_up(head_turn.unwrap_or(now), None).await;
                    }
                    self.driver.sleep(GRACE_RECHECK_NS).await;
                }
                Status::Head { .. } if core.clock.is_some() && self.turn.is_none() && now > deadline => {
                    return self.give_up(now, None).await;
                }
                Status::Head { notified: false } if self.awaits_permit && uptime_ns() < self.next_try => {
                    self.driver.sleep(self.next_try.saturating_sub(uptime_ns())).await;
                }
                Status::Head { notified: false } if !self.awaits_permit && now < self.next_try => {
                    match &core.clock {
                        Some(clock) => _ = clock.advance_to(self.next_try)?,
                        None => self.driver.sleep(self.next_try - now).await,
                    }
                }
                Status::Head { .. } => {
                    if let Some(decision) = Box::pin(self.try_as_head(position, head_turn, now)).await? {
                        return Ok(decision);
                    }
                }
            }
        }
    }

    /// Asks the store for admission. Returns the decision if that ends the wait, and otherwise plans the next try.
    async fn try_as_head(
        &mut self,
        position: Position,
        head_turn: Option<u64>,
        now: u64,
    ) -> Result<Option<Decision>> {
        let limiter = &self.call.limiter;
        let core = &*limiter.core;
        let due = self.turn.or(head_turn).filter(|&due| due <= now);
        let backdate = match (due, &core.clock) {
            (Some(due), None) => Backdate::Late(now - due + 1),
            (Some(_), Some(_)) if self.turn == Some(now) => Backdate::Rounding,
            _ => first_backdate(limiter),
        };
        let (decision, compiled, statuses) = match self.call.ask(&self.driver, Mode::Wait(backdate)).await {
            Ok(answer) => answer,
            Err(error) => return self.outlive(error, head_turn).map(|()| None),
        };
        self.estimate = None;
        let is_paused = statuses.iter().any(|status| status.paused_for > 0);
        let retry_after = known_wait(&compiled, &statuses);
        let at = self.now();
        if decision.allowed() {
            self.estimate = Some(self.estimate(&compiled, &statuses, at, due.unwrap_or(now)));
            return Ok(Some(decision));
        }
        let retry_at = at.saturating_add(retry_after);
        self.awaits_permit = retry_after == 0;
        if retry_at == NEVER || retry_at > self.deadline || (self.awaits_permit && self.real_time_left() == 0)
        {
            return Ok(Some(decision));
        }
        self.queues().report(position, &self.key_ids()?, self.estimate(&compiled, &statuses, at, retry_at));
        let old_turn = self.turn.replace(retry_at);
        self.next_try = retry_at;
        if self.awaits_permit {
            // Nobody announces that a holder has died, so the head asks again from time to time.
            self.watch_keys();
            (self.turn, self.next_try) = (None, uptime_ns() + self.real_time_left().min(SHARED_RECHECK_NS));
        } else if core.clock.is_some() {
            // Let other tasks run, and settle, before the clock moves.
            self.driver.sleep(0).await;
        } else if !limiter.is_private() {
            self.plan_next_try(retry_at);
            let is_later = |old: u64| old <= now || now + retry_after > old.saturating_add(TURN_JITTER_NS);
            self.overtakes += u32::from(old_turn.is_some_and(is_later) && !is_paused && !decision.degraded());
            if self.overtakes >= OVERTAKES_BEFORE_BOOKING {
                self.overtakes = 0;
                self.booking =
                    Booking::make(self.call, &self.driver, (&compiled, &statuses), self.deadline).await;
                if let Some(booking) = &self.booking {
                    self.plan_next_try(booking.turn);
                }
            }
        }
        Ok(None)
    }

    /// A limit with no status is taken to be unused, which rules out the least.
    fn estimate(&self, compiled: &CompiledLimits, statuses: &[LimitStatus], at: u64, turn: u64) -> Estimate {
        let statuses = statuses.iter().copied().chain(std::iter::repeat_with(LimitStatus::default));
        let limits = compiled.entries.iter().zip(statuses).map(|(it, status)| (it.rule, it.label, status));
        Estimate { limits: limits.collect(), at, turn, tick: self.call.limiter.core.address.tick_ns() }
    }

    /// Sleeps until the turn if a change by another process would end the sleep, and otherwise asks again sooner.
    fn plan_next_try(&mut self, turn: u64) {
        let soon = self.now() + SHARED_RECHECK_NS;
        self.next_try = if turn <= soon || (self.call.limiter.is_remote() && self.watch_keys().is_some()) {
            turn
        } else {
            soon
        };
    }

    /// The time until the timeout, as far as real time decides that.
    fn real_time_left(&self) -> u64 {
        let is_on_real_time = self.call.limiter.core.clock.is_none() || self.call.limiter.needs_permit();
        if is_on_real_time && self.real_deadline != NEVER {
            self.real_deadline.saturating_sub(uptime_ns())
        } else {
            NEVER
        }
    }

    /// Has the store notify the queue when another process changes a key, if it can.
    fn watch_keys(&mut self) -> Option<()> {
        let OwnedCall { limiter, key, cost, .. } = &**self.call;
        let compiled = limiter.limits.load_full();
        if !self.watch.as_ref().is_some_and(|watch| Arc::ptr_eq(&watch.1, &compiled)) {
            let core = Arc::downgrade(&limiter.core);
            let listener =
                move |key| _ = core.upgrade().map(|core| core.queues.get().notify([key].into_iter()));
            let requests = compiled.requests(&*limiter.core.store, key, cost).ok()?;
            self.watch =
                Some((limiter.core.store.watch(&compiled, &requests, Arc::new(listener))?, compiled));
        }
        Some(())
    }

    /// Plans another try if a remote store has failed before this waiter's turn, and otherwise returns the error.
    ///
    /// A head that the store has not told its turn takes it to follow the last head's at the limits' pace. Without
    /// that, one failure at the front would fail the whole queue.
    fn outlive(&mut self, error: Error, head_turn: Option<u64>) -> Result<()> {
        let OwnedCall { limiter, key, cost, .. } = &**self.call;
        let core = &*limiter.core;
        if !error.kind().is_store() || !core.address.is_remote() || core.clock.is_some() {
            return Err(error);
        }
        let (compiled, now) = (limiter.limits.load_full(), self.now());
        let requests = compiled.requests(&*core.store, key, cost)?;
        let paces = requests.iter().zip(&compiled.entries).map(|(request, entry)| {
            (entry.rule.period / entry.rule.count.max(1)).saturating_mul(request.cost)
        });
        let paced = head_turn.map(|turn| turn.saturating_add(paces.max().unwrap_or(0)));
        let Some(turn) = self.turn.or(self.estimate.as_ref().map(|it| it.turn)).or(paced) else {
            return Err(error);
        };
        self.estimate = Some(self.estimate(&compiled, &[], now, turn));
        self.awaits_permit = false;
        self.next_try = turn.min(self.deadline).min(now + SHARED_RECHECK_NS);
        if self.next_try > now { Ok(()) } else { Err(error) }
    }

    /// Returns the admission if the booked turn has come. A booking that can no longer be used is refunded.
    async fn try_booking(&mut self, position: Position) -> Result<Option<Decision>> {
        let Some(mut booking) = self.booking.take() else { return Ok(None) };
        let (now, turn) = (self.now(), booking.turn);
        self.next_try = 0;
        if now >= turn {
            // After a stall, using an old turn would let the waiter leave together with the next.
            let admitted = if now - turn > STALL_NS { None } else { booking.admit(&self.driver).await };
            if admitted.is_none() {
                booking.cancel(&self.driver).await;
            }
            return Ok(admitted);
        }
        match booking.is_valid(&self.driver).await {
            Ok(false) => {
                booking.cancel(&self.driver).await;
                return Ok(None);
            }
            Ok(true) => {
                // The statuses are left out, since they count the cost that the queue counts too.
                let estimate = self.estimate(&self.call.limiter.limits.load(), &[], now, turn);
                self.queues().report(position, &self.key_ids()?, estimate);
                self.plan_next_try(turn);
            }
            Err(error) => {
                self.turn = Some(turn);
                self.outlive(error, None)?;
            }
        }
        self.booking = Some(booking);
        Ok(None)
    }

    /// The watchdog's check. `progress` is the queue's counter if the head is due, and `stalled_since` holds the
    /// counter's last value and when that was first seen.
    fn watch_head(&self, position: Position, progress: Option<u64>, stalled_since: &mut Option<(u64, u64)>) {
        let (limiter, now) = (&self.call.limiter, uptime_ns());
        let unchanged = stalled_since.filter(|seen| Some(seen.0) == progress);
        *stalled_since = unchanged.or(progress.map(|progress| (progress, now)));
        if let Some((progress, since)) = unchanged {
            let store_may_take = if limiter.is_private() { 0 } else { nanos(limiter.core.address.timeout()) };
            let stalls = now.saturating_sub(since) / (STALL_NS + store_may_take);
            self.queues().pass_over_head(position, progress, stalls);
        }
    }

    /// Leaves the queue, with a refusal that says to try again at `retry_at` or later.
    async fn give_up(&mut self, retry_at: u64, cause: Option<Refusal>) -> Result<Decision> {
        self.leave();
        let (mut decision, compiled, _) = self.ask(Mode::Peek).await?;
        // If its own cost fits, it was behind a waiter whose permit may take any time to come.
        let least = if decision.allowed() && compiled.has_concurrent() { RETRY_HINT_NS } else { 1 };
        let retry_after = retry_at.saturating_sub(self.now()).clamp(least, NEVER - 1);
        let fields = &mut decision.fields;
        if retry_after > fields.retry_after {
            let limit_index =
                cause.map(|cause| cause.limit_index).filter(|&index| index < compiled.entries.len());
            fields.limit_index = limit_index.unwrap_or(fields.limit_index);
            decision.limit = compiled.limits[fields.limit_index];
            (fields.allowed, fields.remaining, fields.retry_after) = (false, 0, retry_after);
            fields.reset_after = fields.reset_after.max(retry_after);
        }
        Ok(decision)
    }

    /// Asks the store. This future and the other large ones are boxed, to keep sleeping waiters small.
    async fn ask(&self, mode: Mode) -> Result<Answer> {
        Box::pin(self.call.ask(&self.driver, mode)).await
    }

    /// Joins the queue at its end, or at the position that the waiter had before it was passed over.
    fn join(&mut self) -> Result<Position> {
        let OwnedCall { limiter, key, cost, .. } = &**self.call;
        let (id, thread) = (queue_id(limiter, key), thread_id());
        if is_nested_block() {
            // This is a signal handler, and the wait that it interrupted cannot make way until it returns.
            self.queues().pass_over_threads(id, |request| request.thread == thread);
        }
        let (costs, arrival, executor) = (Costs::of(cost, fingerprint), self.now(), self.driver.executor());
        let request = WaitRequest { costs, arrival, deadline: self.deadline, executor, thread };
        let position = self.queues().join(id, &self.key_ids()?, request, self.position);
        self.next_try = 0;
        Ok(*self.position.insert(position))
    }

    fn leave(&mut self) {
        // The refund comes first, so that the next head sees it.
        self.booking = None;
        if let Some(position) = self.position.take() {
            self.queues().leave(position, self.estimate.take());
        }
    }

    /// The store's ids of the call's keys, by which `settle`, `reset` and `pause` notify the queue.
    fn key_ids(&self) -> Result<PerLimit<KeyId>> {
        let OwnedCall { limiter, key, cost, .. } = &**self.call;
        let requests = limiter.limits.load().requests(&*limiter.core.store, key, cost)?;
        Ok(requests.iter().map(|request| request.key).collect())
    }

    fn queues(&self) -> &'a Queues {
        self.call.limiter.core.queues.get()
    }

    fn now(&self) -> u64 {
        self.call.limiter.core.clock.as_ref().map_or_else(uptime_ns, ManualClock::now_ns)
    }
}

impl Drop for Waiter<'_> {
    fn drop(&mut self) {
        self.leave();
        self.call.limiter.core.gauges.get().waiters.fetch_sub(1, Relaxed);
    }
}

/// The time until a refused call could be admitted. A concurrent limit's own wait is only a hint, and is left out.
fn known_wait(compiled: &CompiledLimits, statuses: &[LimitStatus]) -> u64 {
    let wait = |(entry, status): (&CompiledLimit, &LimitStatus)| match entry.rule.kind {
        Kind::Concurrent if status.retry_after != NEVER => status.paused_for,
        _ => status.retry_after,
    };
    compiled.entries.iter().zip(statuses).map(wait).max().unwrap_or(0)
}
