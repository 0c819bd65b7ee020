//! One attempt at a decision on the fast path: lock the shard, find the records, ask the algorithms, write.

use std::sync::atomic::Ordering::{Relaxed, Release, SeqCst};

use arrayvec::ArrayVec;

use super::Lookup;
use crate::algorithm::{Debit, Kind, LimitStatus, Mode, Rule, State, Times};
use crate::store::compiled::{CompiledLimit, CompiledLimits};
use crate::store::current::{CurrentLimits, Dispatch, Dispatched};
use crate::store::table::block::{Block, JOURNAL_WORDS, Probe, Slot};
use crate::store::table::permits::Permits;
use crate::store::table::record::{has_hash, has_hash_unpaused, record_id, tag_of};
use crate::store::table::{Memory, Shard, Table};
use crate::store::{Call, LimitRequest, Outcome, Source};

/// A locked shard. Dropping it commits.
pub(super) struct Guard<'a>(&'a Shard, bool);

impl Drop for Guard<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        if self.1 {
            self.0.shape.journal_len.store(0, Release);
        }
        self.0.lock.unlock();
    }
}

/// One limit's record of the key.
struct Found {
    slot: Slot,
    /// The id to fill the slot with, if it is vacant.
    new_id: Option<u64>,
    state: State,
    /// Under a concurrent limit, the part of the state that is in other processes' records.
    held_by_others: u64,
    cost: u64,
    fits: bool,
}

impl Found {
    #[inline(always)]
    fn accepts_at<S: Dispatched, M: Memory, const N: usize>(
        &self,
        rule: &Rule,
        block: &Block<'_, M>,
        now: u64,
    ) -> u64 {
        let is_accepted = self.fits || (N > 1 && rule.dry_run);
        if is_accepted { now } else { S::earliest(rule, &self.state, block, now, self.cost) }
    }
}

/// For each limit, if the call wants them. They are large, and so are filled in place.
pub(super) type Details<const N: usize> = (ArrayVec<LimitRequest, N>, ArrayVec<LimitStatus, N>);

/// A call that is decided. Its shard stays locked, which keeps its limits alive.
pub(super) struct Decided<'a> {
    _guard: Guard<'a>,
    compiled: &'a CompiledLimits,
    allowed: bool,
}

impl Decided<'_> {
    #[inline(always)]
    pub(super) fn outcome<'a, const N: usize>(&'a self, (requests, statuses): &'a Details<N>) -> Outcome<'a> {
        let Self { compiled, allowed, .. } = *self;
        Outcome { compiled, requests, statuses, allowed, delay: 0, source: Source::Store }
    }
}

impl<M: Memory> Table<M> {
    /// Decides a call under at most `N` limits, all of which have the strategy `S`.
    #[inline(always)]
    pub(super) fn try_decide<'a, S: Dispatched, C: Call, const N: usize, const LEAN: bool>(
        &self,
        limits: &'a CurrentLimits,
        Lookup { hash, shard, location, clock }: Lookup<'a>,
        call: C,
        (requests, statuses): &mut Details<N>,
    ) -> Option<Decided<'a>> {
        let _guard = self.lock::<LEAN>(shard, clock)?;
        // SAFETY: the shard stays locked for as long as the limits and the block are used, and the fast path
        // never replaces a block.
        let (compiled, block) = unsafe {
            if !shard.is_unchanged::<M>(location, clock) {
                return None;
            }
            (limits.read(), Block::of(&self.memory, shard, location)?)
        };
        // The limits may have changed since the call was dispatched.
        if !S::serves(compiled.dispatch)
            || (!LEAN && matches!(compiled.dispatch, Dispatch::One(_)) != (N == 1))
        {
            return None;
        }
        let has_permits = N > 1 && compiled.has_concurrent();
        if has_permits && !call.takes_permits() {
            return None;
        }
        let entries = if N == 1 { std::slice::from_ref(&compiled.first) } else { &compiled.entries[..] };

        let (mut records, mut now) = (ArrayVec::<Found, N>::new(), clock);
        for (index, entry) in entries.iter().enumerate() {
            let cost = call.cost(compiled, index).filter(|&cost| entry.rule.could_fit(cost))?;
            if has_permits && entry.rule.kind == Kind::Concurrent {
                let Permits { slot, held_by_others, data } =
                    Permits::find(&self.memory, &block, hash, entry.identity);
                let (slot, state) = (
                    slot.filter(|&slot| is_wanted(&block, block.id(slot), hash, entry))?,
                    State { time: clock, data },
                );
                records.push(Found { slot, new_id: None, state, held_by_others, cost, fits: false });
                continue;
            }
            let (slot, new_id) = find::<M, N, LEAN>(&block, hash, entry)?;
            let state = match new_id {
                Some(_) => State::default(),
                None if LEAN => block
                    .read_if_past(slot, clock)
                    .filter(|state| call.is_weighted() || S::is_simple(&entry.rule, state))?,
                None => block.read_unless_booked(slot)?,
            };
            if M::SHARED && !S::is_sound(&entry.rule, &state, &block) {
                return None;
            }
            now = now.max(state.time);
            records.push(Found { slot, new_id, state, held_by_others: 0, cost, fits: false });
        }

        let (mut allowed, mut words) = (true, 0);
        for (CompiledLimit { rule, .. }, record) in entries.iter().zip(&mut records) {
            if C::HAS_FIELDS {
                record.state = S::pruned(rule, record.state, &block, now);
            }
            record.fits = S::fits(rule, &record.state, &block, now, record.cost);
            allowed &= record.fits || (N > 1 && rule.dry_run);
            if record.fits {
                words += if M::SHARED { JOURNAL_WORDS } else { 0 };
                words +=
                    if LEAN { 0 } else { S::words_to_charge(rule, &record.state, &block, now, record.cost) };
            }
        }

        let mode = call.mode();
        match mode {
            Mode::Peek => {}
            _ if allowed => {
                if !block.has_room(records[0].new_id.is_some().into(), words) {
                    return None;
                }
                let wall_offset =
                    if S::FOLLOWS_WALL_CLOCK { self.memory.header().wall_offset.load(Relaxed) } else { 0 };
                for (index, (CompiledLimit { rule, .. }, record)) in
                    entries.iter().zip(&mut records).enumerate()
                {
                    if N > 1 && !record.fits {
                        self.count_refusal(compiled, index);
                        continue;
                    }
                    let debit = Debit { at: now, cost: record.cost, backdate: mode.backdate(), wall_offset };
                    record.state = match S::charge_simply(rule, &record.state, &block, debit) {
                        Some(charged) => charged,
                        None if LEAN => return None,
                        None => S::charge(rule, &record.state, &block, debit),
                    };
                    let mut own = record.state;
                    own.data[0] -= record.held_by_others;
                    match record.new_id {
                        Some(id) => block.fill(record.slot, hash, id, &own, false),
                        None => block.write(record.slot, &own, false),
                    }
                }
                self.count_locked_admission(shard);
            }
            Mode::Reserve { .. } => return None,
            // The slow path arranges for a release to wake the caller.
            _ if has_permits => return None,
            Mode::Hit if self.tracks_refused.load(Relaxed) => return None,
            Mode::Hit => {
                // The order in which a decision picks its limit: the longest wait, then the least remaining.
                let tightness = |&index: &usize| {
                    let (record, rule) = (&records[index], &entries[index].rule);
                    let remaining = rule.remaining(S::used(rule, &record.state, &block, now));
                    (record.accepts_at::<S, M, N>(rule, &block, now), !remaining)
                };
                let refusers = (0..records.len()).rev().filter(|&index| !records[index].fits);
                let binding = if N == 1 { 0 } else { refusers.max_by_key(tightness)? };
                if !self.count_locked_refusal(shard, entries[binding].identity) {
                    if LEAN {
                        return None;
                    }
                    self.count_refusal(compiled, binding);
                }
                block.mark_active(records[binding].slot);
            }
            Mode::Wait(_) => {}
        }

        for (index, record) in records[..if C::HAS_FIELDS { records.len() } else { 0 }].iter().enumerate() {
            let accepts_at = record.accepts_at::<S, M, N>(&entries[index].rule, &block, now);
            let times = Times { clock, now, accepts_at, paused_until: 0 };
            let status = LimitStatus::new::<S>(&entries[index].rule, &record.state, &block, times);
            statuses.push(LimitStatus { would_refuse: N > 1 && allowed && !record.fits, ..status });
            requests.push(LimitRequest { key: hash.into(), cost: record.cost });
        }
        Some(Decided { _guard, compiled, allowed })
    }

    /// Locks a shard, unless maintenance is due or something that another process has done stands in the way.
    #[inline(always)]
    pub(super) fn lock<'a, const LEAN: bool>(&self, shard: &'a Shard, clock: u64) -> Option<Guard<'a>> {
        let holder = self.memory.holder();
        if clock >= self.maintenance_at.load(Relaxed)
            || !if LEAN { shard.lock.take(holder) } else { shard.lock.try_lock(holder) }
        {
            return None;
        }
        // A private table that is closed has no blocks.
        if M::SHARED
            && (self.closed.load(SeqCst)
                || self.memory.is_removed()
                || shard.shape.journal_len.load(Relaxed) != 0)
        {
            shard.lock.unlock();
            return None;
        }
        Some(Guard(shard, M::SHARED))
    }
}

/// Whether a record is the key's, was last charged under this very rule, and is not paused.
#[inline(always)]
fn is_wanted<M: Memory>(block: &Block<'_, M>, id: u64, hash: u64, entry: &CompiledLimit) -> bool {
    has_hash_unpaused(id, hash) && block.fingerprint_of(tag_of(id)) == entry.fingerprint
}

/// The slot of the key's record under this very rule. Under one limit, a key that has no records at all gets a
/// vacant slot, and the id to fill it with.
#[inline(always)]
fn find<M: Memory, const N: usize, const LEAN: bool>(
    block: &Block<'_, M>,
    hash: u64,
    entry: &CompiledLimit,
) -> Option<(Slot, Option<u64>)> {
    if LEAN {
        return block
            .first_candidate(hash)
            .filter(|&slot| is_wanted(block, block.id(slot), hash, entry))
            .map(|slot| (slot, None));
    }
    let mut has_records = false;
    let probe = block.probe(hash, |_, id| {
        has_records |= has_hash(id, hash);
        is_wanted(block, id, hash, entry)
    });
    match probe {
        Probe::Found(slot) => Some((slot, None)),
        Probe::Vacant(slot) if N == 1 && !has_records => {
            Some((slot, Some(record_id(hash, block.find_rule(entry.fingerprint)?, 0))))
        }
        _ => None,
    }
}
