//! The short way through a table, for the usual call: one limit, one key, no pause, no booking, room to spare.
//!
//! It uses the same algorithms and blocks as the verbs do, and leaves to them every call that it is unsure of.

use std::ptr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicPtr, AtomicU64, AtomicUsize, fence};

use super::block::{Block, JOURNAL_WORDS, Probe, first_reads, record_id, same_key};
use super::group::prefetch;
use super::{Memory, Shard, Table};
use crate::algorithm::{Account, Backdate, Kind, Meter, Rule, State, with_meter};
use crate::plan::Plan;
use crate::store::private::PrivateTable;
use crate::store::shared::SharedTable;
use crate::store::{KeyId, Mode, Reading};

/// How many keys of a batch are looked up ahead.
const BATCH: usize = 32;

/// The bits of a lane's version: the kind, whether the table is shared, whether the lane is open, and the tag.
const KIND: u64 = 0x7;
const IS_SHARED: u64 = 0x8;
const IS_OPEN: u64 = 0x10;
const TAG_SHIFT: u32 = 8;
const NEXT_VERSION: u64 = 1 << 16;

#[derive(Clone, Copy)]
pub(crate) enum TableRef {
    Private(*const PrivateTable),
    Shared(*const SharedTable),
}

/// What a lane is set to.
pub(crate) struct Route {
    table: TableRef,
    plan: usize,
    rule: Rule,
    identity: u64,
    tag: u8,
}

impl<M: Memory, const SHARED: bool> Table<M, SHARED> {
    /// The route to this table, which `table` points to, if the plan has a single limit.
    pub(crate) fn route(&self, plan: &Plan, table: TableRef) -> Option<Route> {
        let [entry] = &plan.entries[..] else { return None };
        let tag = self.memory.registry().find(entry.identity)?;
        Some(Route {
            table,
            plan: ptr::from_ref(plan).addr(),
            rule: entry.rule,
            identity: entry.identity,
            tag,
        })
    }
}

/// A copy of the route under a sequence lock, so that a call needs no reference count to read it.
#[derive(Default)]
pub(crate) struct Lane {
    version: AtomicU64,
    private: AtomicPtr<PrivateTable>,
    shared: AtomicPtr<SharedTable>,
    count: AtomicU64,
    period: AtomicU64,
    max_cost: AtomicU64,
    shift: AtomicU64,
    reciprocal: AtomicU64,
    identity: AtomicU64,
    plan: AtomicUsize,
}

/// A decision that the lane made.
pub(crate) struct Quick {
    pub allowed: bool,
    pub key: KeyId,
    pub at: u64,
    pub reading: Reading,
}

/// Evaluates `$body` for an open lane, with `$table` and the meter `M` that the version stands for.
macro_rules! dispatch {
    ($lane:expr, $version:expr, $table:ident => $body:expr) => {
        match Kind::from_number($version & KIND).filter(|_| $version & IS_OPEN != 0) {
            None => None,
            Some(kind) if $version & IS_SHARED == 0 => {
                // SAFETY: this was set before the version, and outlives the lane, as `set` was promised.
                let $table = unsafe { &*$lane.private.load(Acquire) };
                with_meter!(kind, M => $body)
            }
            Some(kind) => {
                // SAFETY: as above.
                let $table = unsafe { &*$lane.shared.load(Acquire) };
                with_meter!(kind, M => $body)
            }
        }
    };
}

impl Lane {
    /// Opens the lane on a route, or closes it.
    ///
    /// # Safety
    /// The route's table outlives the lane, and one thread at a time calls this.
    pub(crate) unsafe fn set(&self, route: Option<Route>) {
        let version = (self.version.load(Relaxed) | (NEXT_VERSION - 1)) + 1;
        self.version.store(version, SeqCst);
        fence(Release);
        let Some(Route { table, plan, rule, identity, tag }) = route else { return };
        match table {
            TableRef::Private(table) => self.private.store(table.cast_mut(), Release),
            TableRef::Shared(table) => self.shared.store(table.cast_mut(), Release),
        }
        self.count.store(rule.count, Relaxed);
        self.period.store(rule.period, Relaxed);
        self.max_cost.store(rule.max_cost, Relaxed);
        self.shift.store(rule.shift, Relaxed);
        self.reciprocal.store(rule.reciprocal, Relaxed);
        self.identity.store(identity, Relaxed);
        self.plan.store(plan, Relaxed);
        let shared = if matches!(table, TableRef::Shared(_)) { IS_SHARED } else { 0 };
        self.version
            .store(version | u64::from(tag) << TAG_SHIFT | IS_OPEN | shared | rule.kind as u64, Release);
    }

    /// Whether the cost was admitted; `None` if the call must take the long way.
    #[inline(always)]
    pub(crate) fn allow(&self, key: &[u8], cost: u64) -> Option<bool> {
        let version = self.version.load(Acquire);
        dispatch!(self, version, table => table.allow::<M>(self, version, key, cost))
    }

    /// Appends an answer for each key, up to the first that must take the long way.
    pub(crate) fn allow_many(&self, keys: &[impl AsRef<[u8]>], cost: u64, allowed: &mut Vec<bool>) {
        let version = self.version.load(Acquire);
        dispatch!(self, version, table => table.allow_many::<M>(self, version, keys, cost, allowed));
    }

    /// A decision under this plan; `None` if the call must take the long way.
    #[inline]
    pub(crate) fn decide(&self, plan: &Plan, key: &[u8], cost: u64, mode: Mode) -> Option<Quick> {
        let version = self.version.load(Acquire);
        if self.plan.load(Relaxed) != ptr::from_ref(plan).addr() {
            return None;
        }
        dispatch!(self, version, table => table.decide_quickly::<M>(self, version, key, cost, mode))
    }

    /// The rule, if the lane has not changed since `version` was read.
    #[inline(always)]
    fn rule<A: Meter>(&self, version: u64) -> Option<Rule> {
        let in_windows = |word: &AtomicU64| if A::KIND.has_windows() { word.load(Relaxed) } else { 0 };
        let rule = Rule {
            kind: A::KIND,
            count: self.count.load(Relaxed),
            period: self.period.load(Relaxed),
            max_cost: self.max_cost.load(Relaxed),
            has_capacity: false,
            shift: in_windows(&self.shift),
            reciprocal: in_windows(&self.reciprocal),
        };
        fence(Acquire);
        (self.version.load(Relaxed) == version).then_some(rule)
    }
}

/// A locked shard.
struct Guard<'a, const SHARED: bool>(&'a Shard);

impl<const SHARED: bool> Drop for Guard<'_, SHARED> {
    #[inline(always)]
    fn drop(&mut self) {
        if SHARED {
            self.0.shape.journal_len.store(0, Release);
        }
        self.0.lock.unlock();
    }
}

/// A key's record, or the slot for it, under the shard's lock.
struct Visit<'a, const SHARED: bool> {
    rule: Rule,
    block: Block<'a, SHARED>,
    slot: usize,
    /// The id to fill the slot with, if it is vacant.
    new_id: Option<u64>,
    state: State,
    /// The clock, or the key's own time if that is later.
    now: u64,
    _guard: Guard<'a, SHARED>,
}

impl<const SHARED: bool> Visit<'_, SHARED> {
    #[inline(always)]
    fn fits<A: Meter>(&self, cost: u64) -> bool {
        A::fits(&self.rule, &self.state, &self.block, self.now, cost)
    }

    #[inline(always)]
    fn charge<A: Meter>(&mut self, cost: u64, backdate: Backdate) -> Option<()> {
        let Self { ref rule, ref block, slot, new_id, ref mut state, now, .. } = *self;
        let words =
            A::words_to_charge(rule, state, block, now, cost) + if SHARED { JOURNAL_WORDS } else { 0 };
        block.has_room(new_id.is_some().into(), words).then(|| {
            *state = A::charge(rule, state, block, now, cost, backdate);
            match new_id {
                Some(id) => block.fill(slot, id, state, false),
                None => block.write(slot, state, false),
            }
        })
    }
}

impl<M: Memory, const SHARED: bool> Table<M, SHARED> {
    #[inline(never)]
    fn allow<A: Meter>(&self, lane: &Lane, version: u64, key: &[u8], cost: u64) -> Option<bool> {
        let hash = self.hash(key);
        self.prefetch(hash);
        self.admit::<A>(lane, version, hash, cost, self.clock.now())
    }

    fn allow_many<A: Meter>(
        &self,
        lane: &Lane,
        version: u64,
        keys: &[impl AsRef<[u8]>],
        cost: u64,
        allowed: &mut Vec<bool>,
    ) -> Option<()> {
        // The first key goes alone, so that little is wasted while calls take the long way.
        let (first, rest) = keys.split_first()?;
        allowed.push(self.allow::<A>(lane, version, first.as_ref(), cost)?);
        for batch in rest.chunks(BATCH) {
            let mut hashes = [0; BATCH];
            for (hash, key) in hashes.iter_mut().zip(batch) {
                *hash = self.hash(key.as_ref());
                self.prefetch(*hash);
            }
            let clock = self.clock.now();
            for &hash in &hashes[..batch.len()] {
                allowed.push(self.admit::<A>(lane, version, hash, cost, clock)?);
            }
        }
        Some(())
    }

    #[inline(never)]
    fn decide_quickly<A: Meter>(
        &self,
        lane: &Lane,
        version: u64,
        key: &[u8],
        cost: u64,
        mode: Mode,
    ) -> Option<Quick> {
        let hash = self.hash(key);
        self.prefetch(hash);
        let clock = self.clock.now();
        let mut visit = self.visit::<A>(lane, version, hash, cost, clock)?;
        let allowed = visit.fits::<A>(cost);
        match mode {
            // The verbs know about bookings, and the capacity that bounds them.
            Mode::Reserve { .. } if !allowed => return None,
            Mode::Hit | Mode::Reserve { .. } if allowed => visit.charge::<A>(cost, Backdate::No)?,
            Mode::Release(backdate) if allowed => visit.charge::<A>(cost, backdate)?,
            _ => {}
        }
        let Visit { ref rule, block, state, now, .. } = visit;
        let accepts_at = if allowed { now } else { A::earliest(rule, &state, &block, now, cost) };
        let account = Account { rule, heap: block, state, booked: false, paused_until: 0, cost };
        Some(Quick {
            allowed,
            key: hash.into(),
            at: now,
            reading: account.reading_by::<A>(clock, now, accepts_at),
        })
    }

    #[inline(always)]
    fn prefetch(&self, hash: u64) {
        let shard = self.shard(hash);
        let capacity = shard.shape.capacity.load(Relaxed) as usize;
        first_reads(self.memory.address(shard), capacity, hash).into_iter().for_each(prefetch);
    }

    #[inline(always)]
    fn admit<A: Meter>(&self, lane: &Lane, version: u64, hash: u64, cost: u64, clock: u64) -> Option<bool> {
        let mut visit = self.visit::<A>(lane, version, hash, cost, clock)?;
        if visit.fits::<A>(cost) { visit.charge::<A>(cost, Backdate::No).map(|()| true) } else { Some(false) }
    }

    #[inline(always)]
    fn visit<A: Meter>(
        &self,
        lane: &Lane,
        version: u64,
        hash: u64,
        cost: u64,
        clock: u64,
    ) -> Option<Visit<'_, SHARED>> {
        let shard = self.shard(hash);
        if clock >= self.upkeep_at.load(Relaxed) || !shard.lock.try_lock(self.memory.holder()) {
            return None;
        }
        let guard = Guard(shard);
        let tag = (version >> TAG_SHIFT) as u8;
        if SHARED && !self.is_current(tag, lane.identity.load(Relaxed)) {
            return None;
        }
        let rule = lane.rule::<A>(version).filter(|rule| cost.wrapping_sub(1) < rule.max_cost)?;
        // SAFETY: the words go into the visit along with the guard, and the lane never replaces a block.
        let block = Block::new(unsafe { self.memory.words(shard) }?, &shard.shape)?;
        if clock < shard.tidied_at.load(Relaxed) {
            return None;
        }
        let (id, mut has_other_records) = (record_id(hash, tag), false);
        let probe = block.probe(hash, |_, found| {
            has_other_records |= same_key(found, id);
            found == id
        });
        let (slot, new_id, (state, booked)) = match probe {
            Probe::Found(slot) => (slot, None, block.read(slot)),
            Probe::Vacant(slot) if !has_other_records => (slot, Some(id), Default::default()),
            _ => return None,
        };
        if booked || (SHARED && !A::is_sound(&state, &block)) {
            return None;
        }
        Some(Visit { rule, block, slot, new_id, state, now: clock.max(state.time), _guard: guard })
    }

    /// Whether nothing that another process or thread has done stands in the way of using the tag.
    #[inline(always)]
    fn is_current(&self, tag: u8, identity: u64) -> bool {
        !self.closed.load(SeqCst) && !self.memory.is_removed() && self.memory.registry().holds(tag, identity)
    }
}
