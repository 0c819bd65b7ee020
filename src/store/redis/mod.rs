//! State on a Redis or Valkey server, or a cluster of them. Each verb is one run of a script in `lua/`.

mod batch;
mod client;
mod connection;
mod decide;
mod handshake;
mod keyspace;
mod leases;
mod location;
mod named;
mod node;
mod pending;
mod refusals;
mod report;
mod request;
mod script;
mod tally;
mod tls;
mod topology;
mod watch;

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use arc_swap::ArcSwapOption;
use redis::Value;

pub(crate) use location::Location;
pub(crate) use named::{names, remembered_limits, remove};

use super::counters::{Counters, Event};
use super::remote::{Remote, TICK_NS};
use super::{
    Change, Charge, Context, Correction, KeyId, LimitRequest, Listener, Settings, Stats, Store, Subscription,
    Target, would_block,
};
use crate::algorithm::{Mode, Verdict};
use crate::clock::uptime_ns;
use crate::store::compiled::{CompiledLimits, NO_LABEL};
use crate::{ManualClock, Result};
use client::Client;
use keyspace::Keyspace;
use node::unexpected_reply;
use report::Report;
use request::Command;
use script::{Call, KEYS_PER_SCRIPT, Script, Verb, numbers, wall_clock_ns};

const KEYS_PER_ROUND_TRIP: usize = 1 << 16;

pub(crate) struct RedisStore {
    /// `None` once the store is closed.
    client: ArcSwapOption<Client>,
    is_cluster: bool,
    keyspaces: Vec<Keyspace>,
    clock: Option<ManualClock>,
    /// Tells this store's leases from those of others with the same client.
    serial: u64,
    report: Arc<Report>,
}

/// What a script returned.
fn bytes(reply: Value) -> Result<Vec<u8>> {
    if let Value::BulkString(bytes) = reply { Ok(bytes) } else { Err(unexpected_reply()) }
}

impl RedisStore {
    pub(crate) fn new(location: &Location, settings: &Settings) -> Self {
        static OPENED: AtomicU64 = AtomicU64::new(0);
        let [counters_key, refused_key] = ["counters", "refused"]
            .map(|tally| keyspace::tally_key(location, tally, settings.clock.is_some()));
        let (clock, (limits, tally, is_closed)) = (settings.clock.clone(), Default::default());
        Self {
            report: Arc::new(Report { counters_key, refused_key, clock, limits, tally, is_closed }),
            serial: OPENED.fetch_add(1, Relaxed),
            client: Some(Client::of(&location.server)).into(),
            is_cluster: location.server.is_cluster(),
            keyspaces: Keyspace::all(location, settings.clock.is_some()),
            clock: settings.clock.clone(),
        }
    }

    fn client(&self) -> Result<Arc<Client>> {
        self.client.load_full().ok_or_else(super::closed)
    }

    /// On a cluster, limits with labels keep to one slot, since a call may name a key for each.
    fn keyspace(&self, compiled: &CompiledLimits) -> &Keyspace {
        &self.keyspaces[usize::from(self.is_cluster && compiled.entries[0].label != NO_LABEL)]
    }

    fn call(&self, verb: Verb, compiled: Option<&CompiledLimits>) -> Call {
        Call::new(Script::of(verb, compiled), self.clock.as_ref())
    }

    /// Runs a script, whose timeout counts from `started` if that is given.
    fn run(&self, call: Call, started: Option<u64>) -> Result<Vec<u8>> {
        bytes(self.client()?.start(Command::Script(call), started, true).finish()?)
    }

    /// Runs scripts in one round trip to each node, and joins the replies.
    fn run_all(&self, mut calls: Vec<Call>) -> Result<Vec<u8>> {
        if calls.len() == 1 {
            return self.run(calls.remove(0), None);
        }
        let pending = self.client()?.start_all(calls.into_iter().map(Command::Script).collect(), true)?;
        Ok(pending.into_iter().map(|pending| bytes(pending.finish()?)).collect::<Result<Vec<_>>>()?.concat())
    }

    /// Makes a call with each key in the place of its own, and joins the replies.
    fn run_for_each(&self, call: &Call, keys: &[Vec<u8>]) -> Result<Vec<u8>> {
        let size = if self.client()?.has_one_keyspace()? { KEYS_PER_SCRIPT } else { 1 };
        self.run_all(keys.chunks(size).map(|keys| call.with_keys(keys)).collect())
    }

    /// Runs a call on every key of a keyspace, and tells waiters in other processes.
    fn change_all(&self, keyspace: &Keyspace, call: &Call) -> Result<()> {
        let changed = self.client()?.scan(&keyspace.prefix, |keys| self.run_for_each(call, &keys).map(drop));
        refusals::forget_all();
        changed?;
        // The verb has done its work, and waiters find that out by themselves if this fails.
        _ = self.run(self.call(Verb::Announce, None).with_keys(&[keyspace.prefix.clone().into()]), None);
        Ok(())
    }

    /// Runs a pause or a reset. On a cluster it is repeated where the keys would be if the limits gained or lost
    /// their labels, so that it holds through that change, and for workers on either side of it.
    fn mark(&self, context: Context<'_>, call: &Call, targets: &[Target]) -> Result<()> {
        let for_targets = |keyspace: &Keyspace, targets: &[Target]| {
            let mut call = call.clone();
            targets.iter().for_each(|target| _ = call.key(keyspace.key(target.key)).label(target.label));
            call
        };
        let own = self.keyspace(context.compiled);
        let marked = self.run(for_targets(own, targets), context.started);
        refusals::forget(targets.iter().map(|target| target.key));
        marked?;
        for other in self.keyspaces.iter().filter(|other| other.prefix != own.prefix) {
            let calls: Vec<_> = targets.chunks(1).map(|target| for_targets(other, target)).collect();
            // The verb has done its work, and a node that is down elsewhere does not undo that.
            _ = self.run_all(calls);
        }
        Ok(())
    }

    fn forget_all(&self) -> Result<()> {
        let (call, started) = (self.call(Verb::Forget, None), uptime_ns());
        for keyspace in &self.keyspaces {
            self.change_all(keyspace, &call)?;
            let is_cleared = |lease: &leases::Lease| lease.key.starts_with(keyspace.prefix.as_bytes());
            self.client()?.leases.get().note_reset(started, is_cleared);
        }
        Ok(())
    }
}

impl Store for RedisStore {
    fn identify(&self, key: &[u8]) -> KeyId {
        keyspace::identify(key)
    }

    fn decide(
        &self,
        context: Context<'_>,
        requests: &[LimitRequest],
        mode: Mode,
        verdict: &mut Verdict,
    ) -> Result<()> {
        *verdict = self.start_decision(context, requests, mode, true)?.wait(context.compiled)?;
        Ok(())
    }

    fn remote(&self) -> Option<&dyn Remote> {
        Some(self)
    }

    fn settle(
        &self,
        Context { compiled, started, .. }: Context<'_>,
        corrections: &mut [Correction],
    ) -> Result<()> {
        let mut call = self.call(Verb::Settle, Some(compiled));
        for &Correction { limit, key, change, amount, at } in &*corrections {
            let at = if change == Change::Extra { -1.0 } else { at as f64 };
            call.limit((compiled, limit), self.keyspace(compiled).key(key), amount, 0).number(at);
        }
        let reply = self.run(call, started);
        refusals::forget(corrections.iter().map(|correction| correction.key));
        let times = numbers(&reply?, corrections.len())?;
        corrections.iter_mut().zip(times).for_each(|(correction, at)| correction.at = at as u64);
        Ok(())
    }

    fn pause(&self, context: Context<'_>, targets: &[Target], duration: u64) -> Result<()> {
        if duration == 0 {
            return Ok(());
        }
        self.mark(context, self.call(Verb::Pause, None).number(duration.div_ceil(TICK_NS) as f64), targets)
    }

    fn reset(&self, context @ Context { compiled, .. }: Context<'_>, targets: &[Target]) -> Result<()> {
        let mut call = self.call(Verb::Reset, None);
        call.byte(compiled.entries.len() as u8);
        compiled.entries.iter().for_each(|entry| _ = call.label(entry.label));
        let started = uptime_ns();
        self.mark(context, &call, targets)?;
        for target in targets {
            let keys: Vec<_> = self.keyspaces.iter().map(|keyspace| keyspace.key(target.key)).collect();
            self.client()?.leases.get().note_reset(started, |lease| {
                [NO_LABEL, lease.label].contains(&target.label) && keys.contains(&lease.key)
            });
        }
        Ok(())
    }

    fn clear(&self, _: Context<'_>) -> Result<()> {
        self.forget_all()
    }

    fn release(&self, may_block: bool, charges: &[Charge]) -> Result<bool> {
        let client = self.client()?;
        if !may_block {
            return Err(would_block());
        }
        client.leases.get().release(&client, charges)
    }

    fn holds(&self, charges: &[Charge]) -> Result<bool> {
        Ok(self.client()?.leases.get().holds(charges))
    }

    fn watch(
        &self,
        compiled: &CompiledLimits,
        requests: &[LimitRequest],
        listener: Listener,
    ) -> Option<Subscription> {
        let keys = requests.iter().map(|request| (self.keyspace(compiled).key(request.key), request.key));
        let watch = watch::Watch::new(&self.client().ok()?, keys.collect(), listener.clone()).ok()?;
        // A permit may have been released since the refusal, and the first sweep is too long to wait for.
        if compiled.has_concurrent() {
            listener(requests[0].key);
        }
        Some(Box::new(watch))
    }

    fn count(&self, compiled: &CompiledLimits, event: Event<'_>) {
        if let Some(client) = &*self.client.load() {
            self.report.update(client, |tally| tally.add(compiled, event, self.clock.as_ref()));
        }
    }

    fn counters(&self, context: Context<'_>) -> Result<Counters> {
        Ok(self.read_counts(context.started)?.0)
    }

    fn most_refused(&self, context: Context<'_>) -> Result<Vec<(Vec<u8>, u64)>> {
        let started = context.started.unwrap_or(self.flush()?);
        tally::read_refused(
            &self.run(self.report.call(Verb::AddRefused, &self.report.refused_key), Some(started))?,
        )
    }

    fn remember(&self, limits: &CompiledLimits, replace: bool) {
        refusals::forget_all();
        let given = (limits.limits.to_string(), if replace { wall_clock_ns() } else { 0 });
        // A constructor connects to nothing, so its limits go with the first counts.
        if let (Some(_), Ok(client)) = (self.report.limits.swap(Some(Arc::new(given))), self.client()) {
            self.report.update(&client, |_| ());
        }
    }

    fn stats(&self, Context { compiled, .. }: Context<'_>) -> Result<Stats> {
        let (call, mut stats, mut seen) = (self.call(Verb::Count, None), Stats::default(), HashSet::new());
        self.client()?.scan(&self.keyspace(compiled).prefix, |mut keys| {
            keys.retain(|key| seen.insert(keyspace::identify(key)));
            for size in numbers(&self.run_for_each(&call, &keys)?, keys.len())? {
                stats.keys += u64::from(size >= 0.0);
                stats.bytes += size as u64;
            }
            Ok(())
        })?;
        Ok(stats)
    }

    fn close(&self) {
        self.report.is_closed.store(true, Relaxed);
        if let Some(client) = self.client.swap(None) {
            client.leases.get().release_all(&client, self.serial);
            client.reporter.get().flush_last(&client);
        }
    }
}

impl Drop for RedisStore {
    fn drop(&mut self) {
        self.report.is_closed.store(true, Relaxed);
        // Counts that are due keep the connections open, so they are sent now.
        if let Some(client) = self.client.load_full().filter(|_| self.report.is_due()) {
            client.reporter.get().flush(Duration::ZERO);
        }
    }
}
