//! Makes a store of whatever keeps a table.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::{LockWait, Memory, Table};
use crate::algorithm::{Mode, Verdict};
use crate::clock::uptime_ns;
use crate::store::compiled::CompiledLimits;
use crate::store::counters::{Counters, Event};
use crate::store::{
    Charge, Context, Correction, KeyId, LimitRequest, Listener, Stats, Store, Subscription, Target,
};
use crate::{ErrorKind, Result};

pub(crate) trait TableStore: Send + Sync {
    type Memory: Memory;

    /// An error if the store has not been able to open one.
    fn table(&self) -> Result<&Table<Self::Memory>>;

    /// How long another process may hold a lock.
    fn timeout(&self) -> Duration;

    /// The rest are as in [`Store`].
    fn prepare(&self) -> Result<()>;
    fn is_fast_path_left(&self) -> bool;
    fn remember(&self, _limits: &CompiledLimits, _replace: bool) {}
    fn watch_releases(&self, _requests: &[LimitRequest], _listener: Listener) -> Option<Subscription> {
        None
    }
    fn close(&self);

    /// Makes a call on the current table, and again on the next if that was replaced or outgrown meanwhile.
    #[inline(always)]
    fn call<T>(
        &self,
        may_block: bool,
        mut call: impl FnMut(&Table<Self::Memory>, LockWait) -> Result<T>,
    ) -> Result<T> {
        let (wait, mut may_reattach) = (LockWait { may_block, timeout: self.timeout() }, true);
        loop {
            let table = self.table()?;
            match call(table, wait) {
                Err(error)
                    if Self::Memory::SHARED
                        && matches!(error.kind(), ErrorKind::Closed | ErrorKind::StoreUnavailable) =>
                {
                    if std::mem::take(&mut may_reattach) {
                        self.prepare()?;
                    }
                    if std::ptr::eq(table, self.table()?) {
                        return Err(error);
                    }
                }
                result => return result,
            }
        }
    }
}

impl<T: TableStore> Store for T {
    #[inline]
    fn prepare(&self) -> Result<()> {
        TableStore::prepare(self)
    }

    fn is_fast_path_left(&self) -> bool {
        TableStore::is_fast_path_left(self)
    }

    #[inline]
    fn identify(&self, key: &[u8]) -> KeyId {
        self.table().map_or(0, |table| table.hash(key).into())
    }

    #[inline]
    fn decide(
        &self,
        context: Context<'_>,
        requests: &[LimitRequest],
        mode: Mode,
        verdict: &mut Verdict,
    ) -> Result<()> {
        self.call(context.may_block, |table, wait| {
            table.decide(context.compiled, requests, mode, wait, verdict)
        })
    }

    fn settle(&self, context: Context<'_>, corrections: &mut [Correction]) -> Result<()> {
        self.call(context.may_block, |table, wait| table.settle(context.compiled, corrections, wait))
    }

    fn release(&self, may_block: bool, charges: &[Charge]) -> Result<bool> {
        self.call(may_block, |table, wait| table.release(charges, wait))
    }

    fn holds(&self, charges: &[Charge]) -> Result<bool> {
        self.call(false, |table, wait| table.holds(charges, wait))
    }

    fn watch(
        &self,
        compiled: &CompiledLimits,
        requests: &[LimitRequest],
        listener: Listener,
    ) -> Option<Subscription> {
        // Other waiters look twice a second, which spares their process a thread.
        compiled.has_concurrent().then(|| self.watch_releases(requests, listener))?
    }

    fn pause(&self, context: Context<'_>, targets: &[Target], duration: u64) -> Result<()> {
        self.call(context.may_block, |table, wait| table.pause(targets, duration, wait))
    }

    fn reset(&self, context: Context<'_>, targets: &[Target]) -> Result<()> {
        self.call(context.may_block, |table, wait| table.reset(context.compiled, targets, wait))
    }

    fn clear(&self, context: Context<'_>) -> Result<()> {
        self.call(context.may_block, Table::clear)
    }

    fn stats(&self, context: Context<'_>) -> Result<Stats> {
        self.call(context.may_block, Table::stats)
    }

    #[inline]
    fn count(&self, compiled: &CompiledLimits, event: Event<'_>) {
        let Ok(table) = self.table() else { return };
        match event {
            Event::Admitted(key) => table.count_admission(key as u64),
            Event::RefusedBy(index) => table.count_refusal(compiled, index),
            Event::RefusedByPause => table.count_other_refusal(),
            Event::RefusedKey(key) => {
                table.memory.counters().most_refused.add(key, table.clock.now(), uptime_ns())
            }
        }
    }

    fn counters(&self, _: Context<'_>) -> Result<Counters> {
        Ok(self.table()?.counters())
    }

    fn most_refused(&self, _: Context<'_>) -> Result<Vec<(Vec<u8>, u64)>> {
        self.table().map(|table| table.memory.counters().most_refused.list(table.clock.now()))
    }

    #[inline]
    fn take_evictions(&self) -> u64 {
        let unreported = self.table().ok().map(|table| &table.unreported_evictions);
        unreported.filter(|count| count.load(Relaxed) > 0).map_or(0, |count| count.swap(0, Relaxed))
    }

    fn remember(&self, limits: &CompiledLimits, replace: bool) {
        TableStore::remember(self, limits, replace);
    }

    fn close(&self) {
        TableStore::close(self);
    }
}
