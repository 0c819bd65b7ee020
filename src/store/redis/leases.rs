//! The permits that this process holds on a server, and the thread that renews their leases.

use std::collections::HashMap;
use std::sync::{Arc, Condvar, Mutex, PoisonError, Weak};
use std::task::Waker;
use std::time::Duration;

use super::client::Client;
use super::node::{spawn, unexpected_reply};
use super::pending::Pending;
use super::request::Command;
use super::script::{Call, Script, Verb};
use super::{TICK_NS, bytes};
use crate::clock::{NEVER, uptime_ns};
use crate::os::fork::lock;
use crate::store::Charge;
use crate::store::remote::Progress;
use crate::{ManualClock, Result};

/// So two renewals in a row may fail before a lease runs out.
const RENEWALS_PER_LEASE: u64 = 3;
/// A renewal that failed is tried again after this share of the lease.
const RETRIES_PER_LEASE: u64 = 20;
const PERMITS_PER_SCRIPT: usize = 128;
/// How often the thread looks for replies. It waits for none, so that a silent node costs no other node's leases.
const POLL_NS: u64 = 5_000_000;
const THREAD_IDLE_NS: u64 = 1_000_000_000;

/// A permit's token, and the identity of one of its limits.
type LeaseId = (u64, u64);

/// One permit's hold on one limit. Times are uptimes.
pub(super) struct Lease {
    /// The serial number of the store that took it.
    pub store: u64,
    pub clock: Option<ManualClock>,
    pub key: Vec<u8>,
    pub label: u64,
    pub length: u64,
    /// When the last call that the server confirmed was started. The lease lasts at least `length` from then.
    pub confirmed: u64,
}

struct Entry {
    lease: Lease,
    taken: u64,
    /// `NEVER` while a renewal is on its way.
    renew_at: u64,
    is_lost: bool,
}

impl Entry {
    fn may_have_ended(&self) -> bool {
        self.is_lost || uptime_ns() >= self.lease.confirmed + self.lease.length
    }
}

#[derive(Default)]
pub(super) struct Leases {
    state: Mutex<State>,
    has_new: Condvar,
}

#[derive(Default)]
struct State {
    entries: HashMap<LeaseId, Entry>,
    /// When the thread next looks; `None` if there is no thread.
    wakes_at: Option<u64>,
}

struct Renewal {
    ids: Vec<LeaseId>,
    started: u64,
    pending: Pending,
}

/// The call that renews leases, or releases them. Their keys must be able to share a script.
fn call<'a>(leases: impl IntoIterator<Item = (LeaseId, &'a Lease)>, renews: bool) -> Option<Command> {
    let mut call = None;
    for ((token, identity), lease) in leases {
        call.get_or_insert_with(|| Call::new(Script::of(Verb::Renew, None), lease.clock.as_ref()))
            .key(lease.key.clone())
            .label(lease.label)
            .word(identity)
            .word(token)
            .number(if renews { (lease.length / TICK_NS) as f64 } else { 0.0 });
    }
    call.map(Command::Script)
}

/// Reads the reply of lua/renew.lua.
fn were_held(pending: Pending, count: usize) -> Result<Vec<bool>> {
    let reply = bytes(pending.finish()?)?;
    if reply.len() == count {
        Ok(reply.iter().map(|&byte| byte == 1).collect())
    } else {
        Err(unexpected_reply())
    }
}

impl Leases {
    /// Keeps a lease renewed until it is released or lost.
    pub(super) fn add(self: &Arc<Self>, client: &Arc<Client>, id: LeaseId, lease: Lease) -> Result<()> {
        let (mut state, renew_at) = (lock(&self.state), lease.confirmed + lease.length / RENEWALS_PER_LEASE);
        match state.wakes_at {
            None => {
                let (leases, client) = (self.clone(), Arc::downgrade(client));
                spawn(move || leases.run(&client))?;
                state.wakes_at = Some(0);
            }
            Some(wakes_at) if renew_at < wakes_at => self.has_new.notify_one(),
            Some(_) => {}
        }
        state.entries.insert(id, Entry { lease, taken: uptime_ns(), renew_at, is_lost: false });
        Ok(())
    }

    /// A holder that has been told of a loss is never told otherwise.
    pub(super) fn holds(&self, charges: &[Charge]) -> bool {
        let mut state = lock(&self.state);
        charges.iter().all(|charge| {
            state.entries.get_mut(&(charge.at, charge.identity)).is_some_and(|entry| {
                entry.is_lost = entry.may_have_ended();
                !entry.is_lost
            })
        })
    }

    /// Returns whether all the charges were still held. If it fails, their leases run out.
    pub(super) fn release(&self, client: &Arc<Client>, charges: &[Charge]) -> Result<bool> {
        let mut state = lock(&self.state);
        let ids = charges.iter().map(|charge| (charge.at, charge.identity));
        let entries: Vec<_> = ids.filter_map(|id| state.entries.remove_entry(&id)).collect();
        drop(state);
        let Some(call) = call(entries.iter().map(|(id, entry)| (*id, &entry.lease)), false) else {
            return Ok(false);
        };
        let had_ended = entries.iter().any(|(_, entry)| entry.may_have_ended());
        match were_held(client.start(call, None, true), entries.len()) {
            Ok(held) => Ok(entries.iter().zip(held).all(|((_, entry), held)| held && !entry.is_lost)),
            Err(_) if had_ended => Ok(false),
            Err(error) => Err(error),
        }
    }

    /// Releases all the permits of a store that is closing.
    pub(super) fn release_all(&self, client: &Arc<Client>, store: u64) {
        let entries: Vec<_> = lock(&self.state).entries.extract_if(|_, it| it.lease.store == store).collect();
        let calls = entries.iter().filter_map(|(id, entry)| call([(*id, &entry.lease)], false));
        let pending: Vec<_> = calls.map(|call| client.start(call, None, false)).collect();
        // A lease that cannot be released runs out.
        pending.into_iter().for_each(|pending| _ = pending.finish());
    }

    /// Notes a `reset` or `clear` that began at this uptime. Of a later permit, only the server can tell.
    pub(super) fn note_reset(&self, started: u64, covers: impl Fn(&Lease) -> bool) {
        for entry in lock(&self.state).entries.values_mut() {
            entry.is_lost |= entry.taken <= started && covers(&entry.lease);
        }
    }

    /// The life of the thread. It ends once it has found no permit twice in a row.
    fn run(&self, client: &Weak<Client>) {
        let (mut renewals, mut was_idle) = (Vec::<Renewal>::new(), false);
        while let Some(client) = client.upgrade() {
            let has_ended = |it: &mut Renewal| matches!(it.pending.poll(Waker::noop()), Progress::Ready);
            renewals.extract_if(.., has_ended).for_each(|renewal| self.finish(renewal));
            let started = uptime_ns();
            for (ids, call) in self.take_due(started) {
                renewals.push(Renewal { ids, started, pending: client.start(call, None, false) });
            }
            drop(client);

            let (mut state, now) = (lock(&self.state), uptime_ns());
            let next = state.entries.values().filter(|it| !it.is_lost).map(|it| it.renew_at).min();
            if std::mem::replace(&mut was_idle, next.is_none()) && next.is_none() {
                state.wakes_at = None;
                return;
            }
            let latest = now + if renewals.is_empty() { THREAD_IDLE_NS } else { POLL_NS };
            let wakes_at = *state.wakes_at.insert(next.unwrap_or(NEVER).min(latest));
            let sleep = Duration::from_nanos(wakes_at.saturating_sub(now));
            drop(self.has_new.wait_timeout(state, sleep).unwrap_or_else(PoisonError::into_inner));
        }
    }

    /// The renewals to send now. A lease that is nearly due goes early, so that those of one key come to share a script.
    fn take_due(&self, now: u64) -> Vec<(Vec<LeaseId>, Command)> {
        let (mut state, mut by_key) = (lock(&self.state), HashMap::<_, Vec<_>>::new());
        let is_due = |entry: &Entry, early: u64| !entry.is_lost && entry.renew_at <= now + early;
        if !state.entries.values().any(|entry| is_due(entry, 0)) {
            return Vec::new();
        }
        for (id, entry) in &mut state.entries {
            if is_due(entry, entry.lease.length / RETRIES_PER_LEASE) {
                entry.renew_at = NEVER;
                by_key.entry(&entry.lease.key).or_default().push((*id, &entry.lease));
            }
        }
        let scripts = by_key.values().flat_map(|leases| leases.chunks(PERMITS_PER_SCRIPT));
        scripts
            .filter_map(|leases| {
                Some((leases.iter().map(|lease| lease.0).collect(), call(leases.iter().copied(), true)?))
            })
            .collect()
    }

    fn finish(&self, Renewal { ids, started, pending }: Renewal) {
        let (held, mut state) = (were_held(pending, ids.len()), lock(&self.state));
        for (index, id) in ids.iter().enumerate() {
            let Some(Entry { lease, renew_at, is_lost, .. }) = state.entries.get_mut(id) else { continue };
            match held.as_ref().map(|held| held[index]) {
                Ok(true) => {
                    (lease.confirmed, *renew_at) = (started, started + lease.length / RENEWALS_PER_LEASE)
                }
                Ok(false) => *is_lost = true,
                Err(_) => *renew_at = uptime_ns() + (lease.length / RETRIES_PER_LEASE).min(THREAD_IDLE_NS),
            }
        }
    }
}
