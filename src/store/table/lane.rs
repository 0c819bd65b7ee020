//! The short way into a table, for the usual call: one limit, one key, no pause, no booking, room to spare.
//!
//! It uses the same algorithms and blocks as the verbs do, and leaves to them every call that it is unsure of.

use std::ptr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicPtr, AtomicU64, AtomicUsize, fence};

use super::{Memory, Table};
use crate::algorithm::{Kind, Meter, Rule, with_meter};
use crate::plan::Plan;
use crate::store::private::PrivateTable;
use crate::store::shared::SharedTable;
use crate::store::{Mode, Reading};

/// The low bits of a lane's version: the tag, then the kind, whether the table is shared, and whether the lane
/// is open. The rest counts changes.
const WAY_SHIFT: u32 = 8;
const KIND: usize = 0x7;
const IS_SHARED: usize = 0x8;
const IS_OPEN: usize = 0x10;
const WAYS: usize = 0x20;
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
        let plan = ptr::from_ref(plan).addr();
        Some(Route { table, plan, rule: entry.rule, identity: entry.identity, tag })
    }
}

/// A copy of the route under a sequence lock, so that a call needs no reference count to read it.
#[derive(Default)]
#[repr(align(64))]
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

/// A lane as a call found it.
#[derive(Clone, Copy)]
pub(super) struct Pass<'a> {
    lane: &'a Lane,
    version: u64,
}

/// A decision that the lane made.
#[derive(Default)]
pub(crate) struct Quick {
    pub hash: u64,
    pub at: u64,
    pub reading: Reading,
}

/// For each value of a version's way bits, `$function` for that meter and table, or `$closed`.
macro_rules! ways {
    ($function:ident, $closed:expr) => {
        const {
            let (mut ways, mut way) = ([$closed; WAYS], IS_OPEN);
            while way < WAYS {
                if let Some(kind) = Kind::from_number((way & KIND) as u64) {
                    ways[way] = with_meter!(kind, M => if way & IS_SHARED == 0 {
                        PrivateTable::$function::<M>
                    } else {
                        SharedTable::$function::<M>
                    });
                }
                way += 1;
            }
            ways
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
        let way =
            IS_OPEN | if matches!(table, TableRef::Shared(_)) { IS_SHARED } else { 0 } | rule.kind as usize;
        self.version.store(version | (way as u64) << WAY_SHIFT | u64::from(tag), Release);
    }

    /// Whether the cost was admitted; `None` if the call must take the long way.
    #[inline(always)]
    pub(crate) fn allow(&self, key: &[u8], cost: u64) -> Option<bool> {
        type Way = fn(Pass<'_>, &[u8], u64) -> Option<bool>;
        static ALLOW: [Way; WAYS] = ways!(allow, (|_, _, _| None) as Way);
        let (pass, way) = self.pass();
        ALLOW[way](pass, key, cost)
    }

    /// Appends an answer for each key, up to the first that must take the long way.
    pub(crate) fn allow_many(&self, keys: &[&[u8]], cost: u64, allowed: &mut Vec<bool>) {
        type Way = fn(Pass<'_>, &[&[u8]], u64, &mut Vec<bool>);
        static ALLOW_MANY: [Way; WAYS] = ways!(allow_many, (|_, _, _, _| ()) as Way);
        let (pass, way) = self.pass();
        ALLOW_MANY[way](pass, keys, cost, allowed);
    }

    /// [`allow`](Self::allow) for any verb, with the figures under this plan.
    #[inline(always)]
    pub(crate) fn decide(
        &self,
        plan: &Plan,
        key: &[u8],
        cost: u64,
        mode: &Mode,
        quick: &mut Quick,
    ) -> Option<bool> {
        type Way = fn(Pass<'_>, &[u8], (u64, &Mode), &mut Quick) -> Option<bool>;
        static DECIDE: [Way; WAYS] = ways!(decide_quickly, (|_, _, _, _| None) as Way);
        let (pass, way) = self.pass();
        let is_for_plan = self.plan.load(Relaxed) == ptr::from_ref(plan).addr();
        if is_for_plan { DECIDE[way](pass, key, (cost, mode), quick) } else { None }
    }

    #[inline(always)]
    fn pass(&self) -> (Pass<'_>, usize) {
        let version = self.version.load(Acquire);
        (Pass { lane: self, version }, (version >> WAY_SHIFT) as usize % WAYS)
    }
}

impl<'a> Pass<'a> {
    /// # Safety
    /// The version is that of an open lane, and the table's type is the one that its way bits stand for.
    #[inline(always)]
    pub(super) unsafe fn table<M, const SHARED: bool>(self) -> &'a Table<M, SHARED> {
        let table = if SHARED {
            self.lane.shared.load(Acquire).cast()
        } else {
            self.lane.private.load(Acquire).cast()
        };
        // SAFETY: it was set before the version, and outlives the lane, as `Lane::set` was promised.
        unsafe { &*(table as *const Table<M, SHARED>) }
    }

    #[inline(always)]
    pub(super) fn tag(self) -> u8 {
        self.version as u8
    }

    #[inline(always)]
    pub(super) fn identity(self) -> u64 {
        self.lane.identity.load(Relaxed)
    }

    /// The rule, if the lane has not changed since the call found it.
    #[inline(always)]
    pub(super) fn rule<A: Meter>(self) -> Option<Rule> {
        let lane = self.lane;
        let (count, has_windows) = (lane.count.load(Relaxed), A::KIND.has_windows());
        let rule = Rule {
            kind: A::KIND,
            count,
            period: lane.period.load(Relaxed),
            max_cost: if A::KIND.is_bucket() { lane.max_cost.load(Relaxed) } else { count },
            has_capacity: false,
            shift: if has_windows { lane.shift.load(Relaxed) } else { 0 },
            reciprocal: if has_windows { lane.reciprocal.load(Relaxed) } else { 0 },
        };
        fence(Acquire);
        if lane.version.load(Relaxed) == self.version { Some(rule) } else { None }
    }
}
