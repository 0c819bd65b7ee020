//! How a task gets a decision from the store, such that cancelling it costs nothing.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;

use super::Blocking;
use super::decide::{Reply, check_purpose};
use super::verb::{Decide, Purpose, WithStatuses};
use crate::algorithm::{LimitStatus, Mode, PerLimit};
use crate::clock::{nanos, uptime_ns};
use crate::os::fork::Origin;
use crate::store::compiled::CompiledLimits;
use crate::store::remote::{PendingVerdict, Progress, Remote};
use crate::store::{Call, LimitRequest, Source};
use crate::wait::task::Driver;
use crate::wait::worker::{self, on_worker};
use crate::{Cost, Decision, ErrorKind, Key, Limiter, Result};

const RETRY_NS: u64 = 1_000_000;

pub(super) struct OwnedCall {
    pub limiter: Limiter,
    pub key: Key<'static>,
    pub cost: Cost<'static>,
    pub purpose: Purpose,
}

/// A decision, with the limits that it was made under and how each stood.
pub(super) type Answer = (Decision, Arc<CompiledLimits>, PerLimit<LimitStatus>);

impl OwnedCall {
    pub(super) fn new(limiter: &Limiter, key: Key<'_>, cost: Cost<'_>, purpose: Purpose) -> Arc<Self> {
        Arc::new(Self { limiter: limiter.clone(), key: key.into_owned(), cost: cost.into_owned(), purpose })
    }

    pub(super) async fn ask(self: &Arc<Self>, driver: &Driver, mode: Mode) -> Result<Answer> {
        let Some(remote) = self.limiter.core.store.remote().filter(|_| !driver.is_thread()) else {
            let this = self.clone();
            return call(&self.limiter, driver, move |limiter| this.decide(limiter, mode)).await;
        };
        let mut awaited = Awaited(Some(self.send(remote, mode, driver.watches_sockets())?));
        awaited.receive(driver).await
    }

    fn decide(&self, limiter: &Limiter, mode: Mode) -> Result<Answer> {
        let compiled = limiter.limits.load_full();
        let verb = Decide::new(limiter, &self.cost, mode, self.purpose);
        let (decision, statuses) = limiter.decide_slowly(&compiled, &self.key, WithStatuses(&verb))?;
        Ok((decision, compiled, statuses))
    }

    /// The decision that a reply stands for, which stays out of the counters since it may yet be undone.
    pub(super) fn uncounted(&self, compiled: &CompiledLimits, mode: Mode, reply: &Reply) -> Decision {
        Decide::new(&self.limiter, &self.cost, mode, self.purpose).output(reply.outcome(compiled))
    }

    fn send(self: &Arc<Self>, remote: &dyn Remote, mode: Mode, watches_sockets: bool) -> Result<Sent> {
        let compiled = self.limiter.limits.load_full();
        check_purpose(&compiled, mode, self.purpose)?;
        let requests = compiled.requests(&*self.limiter.core.store, &self.key, &self.cost)?;
        let verdict = remote.send(&compiled, &requests, mode, watches_sockets)?;
        Ok(Sent { call: self.clone(), compiled, requests, mode, verdict, origin: Origin::here() })
    }
}

impl Limiter {
    /// Leaves to a worker what nobody waits for, such as a refund. If there is no worker, the job is dropped.
    pub(super) fn in_background(&self, job: impl FnOnce() + Send + 'static) {
        // A shared store is busy so seldom that it keeps no workers.
        if let Ok(workers) = self.core.store.remote().map_or_else(|| Ok(Arc::default()), Remote::workers) {
            _ = worker::spawn(&workers, job);
        }
    }
}

/// A call that has gone to the store.
struct Sent {
    call: Arc<OwnedCall>,
    compiled: Arc<CompiledLimits>,
    requests: PerLimit<LimitRequest>,
    mode: Mode,
    verdict: Box<dyn PendingVerdict>,
    origin: Origin,
}

impl Sent {
    fn finish(self) -> Result<Answer> {
        let Self { call, compiled, requests, mode, verdict, .. } = self;
        let OwnedCall { limiter, key, cost, purpose } = &*call;
        let reply =
            verdict.finish(&compiled).map(|verdict| Reply { requests, verdict, source: Source::Store });
        let (reply, verb) =
            (reply.map_err(|error| limiter.note(error)), Decide::new(limiter, cost, mode, *purpose));
        let (decision, statuses) =
            limiter.conclude(&compiled, key, WithStatuses(&verb), reply.as_ref().map_err(Clone::clone))?;
        Ok((decision, compiled, statuses))
    }

    fn undo(self) {
        let Self { call, compiled, requests, mode, verdict, .. } = self;
        if let Ok(verdict) = verdict.finish(&compiled) {
            let decision =
                call.uncounted(&compiled, mode, &Reply { requests, verdict, source: Source::Store });
            call.limiter.with_blocking(Blocking::Allowed).undo(decision);
        }
    }
}

/// If its task is cancelled after the call has left, a worker takes the reply and refunds any charge.
struct Awaited(Option<Sent>);

impl Awaited {
    async fn receive(&mut self, driver: &Driver) -> Result<Answer> {
        const TAKEN: &str = "a call is finished once";
        loop {
            let verdict = &mut self.0.as_mut().expect(TAKEN).verdict;
            match poll_fn(|context| Poll::Ready(verdict.poll(context.waker()))).await {
                Progress::Awaited { socket: Some(socket), time_left } => {
                    driver.watch(socket, nanos(time_left)).await
                }
                Progress::Awaited { socket: None, time_left } => driver.sleep(nanos(time_left)).await,
                Progress::Ready => return self.0.take().expect(TAKEN).finish(),
            }
        }
    }
}

impl Drop for Awaited {
    fn drop(&mut self) {
        // In a forked child, the call is the parent's.
        if let Some(sent) = self.0.take().filter(|sent| sent.origin.is_here() && !sent.verdict.cancel()) {
            sent.call.limiter.clone().in_background(move || sent.undo());
        }
    }
}

/// Runs a call: on the spot if it need not block, else on a worker for Redis, else again until the store
/// answers or reports its timeout.
pub(super) async fn call<T: Send + 'static>(
    limiter: &Limiter,
    driver: &Driver,
    mut call: impl FnMut(&Limiter) -> Result<T> + Send + 'static,
) -> Result<T> {
    if driver.is_thread() {
        return call(&limiter.with_blocking(Blocking::Allowed));
    }
    if let Some(workers) = limiter.core.store.remote().map(Remote::workers) {
        let limiter = limiter.with_blocking(Blocking::Since(uptime_ns()));
        return on_worker(&workers?, move || call(&limiter)).await;
    }
    let limiter = limiter.nonblocking();
    loop {
        match call(&limiter) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => driver.sleep(RETRY_NS).await,
            result => return result,
        }
    }
}
