//! Calls in flight: `acquire`, and the permit that it returns.

use std::convert::Infallible;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;
use std::{fmt, mem, thread};

use smallvec::SmallVec;

use super::Limiter;
use super::verb::Purpose;
use crate::os::fork::Origin;
use crate::store::{Charge, Source, Store};
use crate::{Cost, Decision, ErrorKind, Key, Result, Task};

/// How often a release is tried again while a stopped process holds the store's lock.
const RETRY_INTERVAL: Duration = Duration::from_millis(100);

/// What [`Limiter::acquire`] returns: the permit, or the refusal.
pub type Acquired = std::result::Result<Permit, Decision>;

/// An admitted call's hold on the concurrent limits. Dropping it releases them, and never blocks.
///
/// It belongs to its process, and comes back when that dies. A forked child neither keeps nor releases it.
#[must_use = "dropping a permit releases it"]
pub struct Permit {
    decision: Decision,
    /// `None` once it is released, or if the limiter has no concurrent limit.
    held: Option<Held>,
    was_lost: bool,
}

/// The charges that a permit holds, and whom to return them to. Dropping it returns them, if need be on a worker.
struct Held {
    limiter: Limiter,
    source: Source,
    /// Empty once they have been returned.
    charges: SmallVec<[Charge; 1]>,
    origin: Origin,
}

impl Limiter {
    /// Waits as [`wait`](Self::wait) does, and takes a permit of each concurrent limit along with the other costs.
    ///
    /// It works on any limiter. With no concurrent limit, the permit holds nothing.
    ///
    /// ```
    /// use std::time::Duration;
    /// let exports = rlimit::Limiter::new("1 concurrent; 100/hour")?;
    /// let permit = exports.acquire("alice", 1, None)?.expect("there is room");
    /// assert!(exports.acquire("alice", 1, Some(Duration::ZERO))?.is_err());
    /// drop(permit);
    /// assert!(exports.acquire("alice", 1, Some(Duration::ZERO))?.is_ok());
    /// # Ok::<(), rlimit::Error>(())
    /// ```
    pub fn acquire<'a>(
        &self,
        key: impl Into<Key<'a>>,
        cost: impl Into<Cost<'a>>,
        timeout: Option<Duration>,
    ) -> Result<Acquired> {
        let (key, cost) = (key.into(), cost.into());
        if let Some(permit) = self.try_acquire(&key, &cost)? {
            return Ok(Ok(permit));
        }
        let Ok(result) = self.acquire_task(key, cost, timeout).block(|| Ok::<(), Infallible>(()));
        result
    }

    /// [`acquire`](Self::acquire) on any async runtime. Dropping the future leaves the queue, and takes nothing.
    pub async fn acquire_async<'a>(
        &self,
        key: impl Into<Key<'a>>,
        cost: impl Into<Cost<'a>>,
        timeout: Option<Duration>,
    ) -> Result<Acquired> {
        let (key, cost) = (key.into(), cost.into());
        match self.try_acquire(&key, &cost)? {
            Some(permit) => Ok(Ok(permit)),
            None => self.acquire_task(key, cost, timeout).await,
        }
    }

    /// The first half of `acquire`, which never blocks: the permit, if there is room now and nobody is ahead.
    #[inline]
    pub fn try_acquire(&self, key: &Key<'_>, cost: &Cost<'_>) -> Result<Option<Permit>> {
        Ok(self.try_admit(key, cost, Purpose::Acquire)?.map(|decision| Permit::new(self, decision)))
    }

    /// `acquire`, for the caller to drive.
    pub fn acquire_task(&self, key: Key<'_>, cost: Cost<'_>, timeout: Option<Duration>) -> Task<Acquired> {
        let limiter = self.clone();
        self.waiter_task(key, cost, timeout, Purpose::Acquire, move |decision| {
            if decision.allowed() { Ok(Permit::new(&limiter, decision)) } else { Err(decision) }
        })
    }

    /// Whether any of the limits is a concurrent one, so that only `acquire` admits calls.
    #[inline]
    pub fn needs_permit(&self) -> bool {
        self.limits.needs_permit()
    }

    /// Takes back an admission that never reached its caller.
    pub(super) fn undo(&self, mut decision: Decision) {
        // Nobody is left to tell of a failure, and a charge that stays errs on the safe side. A refusal holds nothing.
        _ = self.settle(&mut decision, 0);
        Permit::new(self, decision).release();
    }
}

impl Permit {
    #[inline]
    fn new(limiter: &Limiter, decision: Decision) -> Self {
        let (charges, source): (SmallVec<_>, _) =
            (decision.receipt.permits().collect(), decision.receipt.source);
        let held = (!charges.is_empty() && source != Source::Policy).then(|| {
            limiter.core.gauges.get().permits.fetch_add(1, Relaxed);
            Held { limiter: limiter.clone(), source, charges, origin: Origin::here() }
        });
        Self { decision, held, was_lost: false }
    }

    /// The admission.
    pub fn decision(&self) -> &Decision {
        &self.decision
    }

    /// The admission, for [`Limiter::settle`], which leaves concurrent limits alone.
    pub fn decision_mut(&mut self) -> &mut Decision {
        &mut self.decision
    }

    /// The admission, to keep apart from the permit. What stays behind cannot be settled.
    pub fn take_decision(&mut self) -> Decision {
        let Decision { fields, limit, ref would_refuse, ref mut receipt } = self.decision;
        Decision { fields, limit, would_refuse: would_refuse.clone(), receipt: mem::take(receipt) }
    }

    /// Whether there is anything left to release.
    #[inline]
    pub fn is_held(&self) -> bool {
        self.held.as_ref().is_some_and(Held::is_held)
    }

    /// Whether the permit was taken away while it was held: by `reset` or `clear`, or on Redis when its lease ran
    /// out. It never waits, and so on Redis it knows of a `reset` elsewhere only from the lease's next renewal.
    pub fn is_lost(&self) -> bool {
        let is_gone = |held: &Held| match held.store().holds(&held.charges) {
            Ok(holds) => !holds,
            Err(error) => error.kind() == ErrorKind::Closed,
        };
        self.was_lost || self.held.as_ref().filter(|held| held.is_held()).is_some_and(is_gone)
    }

    /// Releases the concurrent limits, and waits until the store has them back. Doing so again does nothing.
    ///
    /// A store that fails is no error: the release is tried again, or on Redis the lease runs out.
    #[inline]
    pub fn release(&mut self) {
        if let Some(mut held) = self.held.take() {
            self.was_lost = held.release(true) == Some(false);
        }
    }

    /// [`release`](Self::release) if that takes no waiting. Returns whether the permit is now released.
    #[inline]
    pub fn try_release(&mut self) -> bool {
        let Some(held) = &mut self.held else { return true };
        self.was_lost |= held.release(false) == Some(false);
        self.held.take_if(|held| !held.is_held()).is_some()
    }

    /// [`release`](Self::release) on any async runtime. If the future is dropped, the permit is still released.
    pub async fn release_async(&mut self) {
        if !self.try_release() {
            _ = self.release_task().await;
        }
    }

    /// `release`, for the caller to drive. If the task is dropped, the permit is still released.
    pub fn release_task(&mut self) -> Task<()> {
        self.was_lost = self.is_lost();
        let Some(mut held) = self.held.take() else { return Task::new(|_| async { Ok(()) }) };
        held.limiter.clone().task(move |limiter| {
            held.release(limiter.is_remote());
            Ok(())
        })
    }
}

impl Held {
    #[inline]
    fn is_held(&self) -> bool {
        !self.charges.is_empty() && self.origin.is_here()
    }

    /// The store that issued the permit. A limiter that was closed may have shared that with others.
    #[inline]
    fn store(&self) -> &dyn Store {
        match (self.source, &self.limiter.core.fallback) {
            (Source::Local, Some(fallback)) => fallback,
            _ => &*self.limiter.core.store,
        }
    }

    /// Returns whether the store still had the charges, if it told. They stay held if trying again may work.
    #[inline]
    fn release(&mut self, may_block: bool) -> Option<bool> {
        if !self.is_held() {
            return None;
        }
        let released = self.store().release(may_block, &self.charges);
        let was_held = match released.map_err(|error| self.limiter.note(error).kind()) {
            Ok(was_held) => Some(was_held),
            Err(ErrorKind::WouldBlock) => return None,
            // A shared store has no lease that would run out.
            Err(ErrorKind::StoreTimeout) if !self.limiter.is_remote() => return None,
            Err(kind) => (kind == ErrorKind::Closed).then_some(false),
        };
        self.limiter.core.gauges.get().permits.fetch_sub(1, Relaxed);
        self.limiter.notify_waiters(self.charges.drain(..).map(|charge| charge.key));
        was_held
    }

    #[cold]
    fn release_on_worker(&mut self) {
        // If no worker can be had, dropping this must not try again.
        let (charges, mut held) = (
            mem::take(&mut self.charges),
            Self { limiter: self.limiter.clone(), charges: SmallVec::new(), ..*self },
        );
        self.limiter.in_background(move || {
            held.charges = charges;
            while held.release(true).is_none() && held.is_held() {
                thread::sleep(RETRY_INTERVAL);
            }
        });
    }
}

impl Drop for Held {
    #[inline]
    fn drop(&mut self) {
        if self.release(false).is_none() && self.is_held() {
            self.release_on_worker();
        }
    }
}

impl fmt::Debug for Permit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Permit").field("held", &self.is_held()).field("decision", &self.decision).finish()
    }
}
