//! The verbs that correct, pause, forget and reconfigure.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, Release};
use std::time::Duration;

use super::Limiter;
use super::receipt::Receipt;
use crate::algorithm::too_far_ahead;
use crate::clock::nanos;
use crate::limit::HORIZON_NS;
use crate::os::fork::lock;
use crate::store::compiled::CompiledLimits;
use crate::store::{self, Context, Source, Store, Target};
use crate::{Cost, Decision, Error, ErrorKind, IntoLimits, Key, Result};

impl Limiter {
    /// Sets the cost of an admitted call, once it is known. A cost of 0 refunds it all.
    ///
    /// Extra cost is charged now, even into debt. Cost that is refunded returns to the window it was taken
    /// from, if that still counts.
    ///
    /// ```
    /// let llm = rlimit::Limiter::new("requests: 60/minute; tokens: 9000/minute")?;
    /// let mut call = llm.hit("", [("tokens", 9000)])?;
    /// llm.settle(&mut call, [("tokens", 1200)])?;
    /// assert!(llm.allow("", [("tokens", 7800)])?);
    /// # Ok::<(), rlimit::Error>(())
    /// ```
    pub fn settle<'a>(&self, decision: &mut Decision, cost: impl Into<Cost<'a>>) -> Result<()> {
        self.settle_receipt(&mut decision.receipt, &cost.into())
    }

    pub(crate) fn settle_receipt(&self, receipt: &mut Receipt, cost: &Cost<'_>) -> Result<()> {
        let compiled = self.limits.load();
        let mut corrections = receipt.corrections(self.issuer(), &compiled, cost)?;
        let settled = match (receipt.source, &self.core.fallback) {
            _ if self.core.closed.load(Relaxed) => Err(store::closed()),
            _ if corrections.is_empty() => return Ok(()),
            (Source::Store, _) => {
                self.ask(&compiled, |store, context| store.settle(context, &mut corrections))
            }
            (Source::Local, Some(fallback)) => {
                fallback.settle(Context::blocking(&compiled), &mut corrections)
            }
            _ => return Ok(()),
        };
        match settled {
            Ok(()) => receipt.record(&compiled, &corrections),
            Err(error) if self.absorbs(&error) => {}
            Err(error) => return Err(error),
        }
        self.notify_waiters(corrections.iter().map(|correction| correction.key));
        Ok(())
    }

    /// Refuses the key for this long: a ban, or an upstream's `Retry-After`. It never shortens a pause.
    ///
    /// Keys by label need not name every label.
    pub fn pause<'a>(&self, key: impl Into<Key<'a>>, duration: Duration) -> Result<()> {
        let duration = nanos(duration);
        if duration > HORIZON_NS {
            return Err(too_far_ahead("pause"));
        }
        self.change_keys(&key.into(), |store, context, targets| store.pause(context, targets, duration))
    }

    /// Forgets a key's usage, bookings, permits and pause. Keys by label need not name every label.
    pub fn reset<'a>(&self, key: impl Into<Key<'a>>) -> Result<()> {
        self.change_keys(&key.into(), |store, context, targets| store.reset(context, targets))
    }

    /// Forgets every key.
    pub fn clear(&self) -> Result<()> {
        self.change(&self.limits.load(), |store, context| store.clear(context))?;
        self.core.queues.get().notify_all();
        Ok(())
    }

    /// Changes the limits, for this limiter and its clones, while other threads go on calling.
    ///
    /// Usage carries over when only a count, a burst or a capacity changes. A limiter from [`with_limits`](Self::with_limits)
    /// cannot change its limits.
    pub fn set_limits(&self, limits: impl IntoLimits) -> Result<()> {
        let compiled = Arc::new(CompiledLimits::new(limits.into_limits()?));
        if self.limits.id != 0 {
            let message = "the limits from with_limits never change: call with_limits again, or set_limits on its limiter";
            return Err(Error::new(ErrorKind::Option, message));
        }
        self.core.check_durable(|| compiled.clone())?;
        let mut retired = lock(self.core.retired.get());
        if self.core.closed.load(Relaxed) {
            return Err(store::closed());
        }
        // SAFETY: the lock keeps other threads out. Only this core's store sees these limits, and a call there
        // borrows the core, which owns `retired`.
        unsafe {
            self.limits.replace(compiled.clone(), &mut retired, || self.core.store.is_fast_path_left())
        };
        self.core.store.remember(&compiled, true);
        drop(retired);
        self.core.queues.get().notify_all();
        Ok(())
    }

    /// Lets go of the store now, and not when the last clone is dropped. Waiters and later calls get an error.
    pub fn close(&self) {
        self.core.closed.store(true, Release);
        self.core.store.close();
        self.core.fallback.iter().for_each(Store::close);
        self.core.queues.get().wake_all();
    }

    fn change_keys(
        &self,
        key: &Key<'_>,
        call: impl Fn(&dyn Store, Context<'_>, &[Target]) -> Result<()>,
    ) -> Result<()> {
        self.change(&self.limits.load(), |store, context| {
            let targets = context.compiled.targets(store, key)?;
            call(store, context, &targets)?;
            self.notify_waiters(targets.iter().map(|target| target.key));
            Ok(())
        })
    }

    /// Makes a change in the store, and in its fallback too, so that it holds when the store fails later.
    fn change(
        &self,
        compiled: &CompiledLimits,
        call: impl Fn(&dyn Store, Context<'_>) -> Result<()>,
    ) -> Result<()> {
        match (self.ask(compiled, &call), &self.core.fallback) {
            (Err(error), _) if !self.absorbs(&error) => Err(error),
            (_, Some(fallback)) => call(fallback, Context::blocking(compiled)),
            _ => Ok(()),
        }
    }
}
