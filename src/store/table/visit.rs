//! What a call in the lane does in the table.
//!
//! `allow` first tries a lean visit, which calls nothing, and so needs no stack: the lock must be free, and the
//! key's record the first that a probe sees. Any other call in the lane makes a full visit.

use std::sync::atomic::Ordering::{Relaxed, Release, SeqCst};

use super::block::{Block, JOURNAL_WORDS, Probe, first_reads, record_id, same_key};
use super::group::prefetch;
use super::lane::{Pass, Quick};
use super::{Memory, SHORT_KEY, Shard, Table};
use crate::algorithm::{Backdate, Meter, Rule, State, Times, reading};
use crate::store::Mode;

/// How many keys of a batch are looked up ahead.
const BATCH: usize = 64;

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
    fn charge<A: Meter, const LEAN: bool>(&mut self, cost: u64, backdate: Backdate) -> Option<()> {
        let Self { ref rule, ref block, slot, new_id, ref mut state, now, .. } = *self;
        let journal = if SHARED { JOURNAL_WORDS } else { 0 };
        if !block.has_room(new_id.is_some().into(), journal) {
            return None;
        }
        *state = match A::charge_simply(rule, state, block, now, cost, backdate) {
            Some(charged) => charged,
            None if !LEAN
                && block.has_room(0, A::words_to_charge(rule, state, block, now, cost) + journal) =>
            {
                A::charge(rule, state, block, now, cost, backdate)
            }
            None => return None,
        };
        match new_id {
            Some(id) => block.fill(slot, id, state, false),
            None => block.write(slot, state, false),
        }
        Some(())
    }
}

/// The functions that take only a `Pass` are the lane's ways, and are reached only by the version's way bits.
impl<M: Memory, const SHARED: bool> Table<M, SHARED> {
    #[inline(always)]
    fn of(pass: Pass<'_>) -> &Self {
        // SAFETY: the way bits chose a function of this type of table.
        unsafe { pass.table() }
    }

    pub(super) fn allow<A: Meter>(pass: Pass<'_>, key: &[u8], cost: u64) -> Option<bool> {
        if key.len() > SHORT_KEY {
            return Self::allow_long::<A>(pass, key, cost);
        }
        Self::allow_hashed::<A>(pass, Self::of(pass).hash(key), cost)
    }

    #[inline(never)]
    fn allow_long<A: Meter>(pass: Pass<'_>, key: &[u8], cost: u64) -> Option<bool> {
        Self::allow_hashed::<A>(pass, Self::of(pass).hash(key), cost)
    }

    #[inline(always)]
    fn allow_hashed<A: Meter>(pass: Pass<'_>, hash: u64, cost: u64) -> Option<bool> {
        let table = Self::of(pass);
        table.prefetch(hash);
        match table.clock.now_if_at_hand() {
            Some(clock) => table.admit::<A>(pass, hash, cost, clock),
            None => Self::admit_by_kernel_clock::<A>(pass, hash, cost),
        }
    }

    #[inline(always)]
    fn admit<A: Meter>(&self, pass: Pass<'_>, hash: u64, cost: u64, clock: u64) -> Option<bool> {
        match self.try_admit::<A, true>(pass, hash, cost, clock) {
            None => Self::admit_fully::<A>(pass, hash, cost, clock),
            answer => answer,
        }
    }

    #[cold]
    #[inline(never)]
    fn admit_by_kernel_clock<A: Meter>(pass: Pass<'_>, hash: u64, cost: u64) -> Option<bool> {
        Self::admit_fully::<A>(pass, hash, cost, Self::of(pass).clock.now())
    }

    #[inline(never)]
    fn admit_fully<A: Meter>(pass: Pass<'_>, hash: u64, cost: u64, clock: u64) -> Option<bool> {
        Self::of(pass).try_admit::<A, false>(pass, hash, cost, clock)
    }

    #[inline(always)]
    fn try_admit<A: Meter, const LEAN: bool>(
        &self,
        pass: Pass<'_>,
        hash: u64,
        cost: u64,
        clock: u64,
    ) -> Option<bool> {
        let mut visit = self.visit::<A, LEAN>(pass, hash, cost, clock)?;
        if !visit.fits::<A>(cost) {
            return Some(false);
        }
        visit.charge::<A, LEAN>(cost, Backdate::No)?;
        Some(true)
    }

    pub(super) fn allow_many<A: Meter>(pass: Pass<'_>, keys: &[&[u8]], cost: u64, allowed: &mut Vec<bool>) {
        let table = Self::of(pass);
        for batch in keys.chunks(BATCH) {
            let (mut hashes, mut answers) = ([0; BATCH], [false; BATCH]);
            for (hash, key) in hashes.iter_mut().zip(batch) {
                *hash = table.hash(key);
                table.prefetch(*hash);
            }
            let (clock, mut answered) = (table.clock.now(), 0);
            while answered < batch.len()
                && let Some(answer) = table.admit::<A>(pass, hashes[answered], cost, clock)
            {
                answers[answered] = answer;
                answered += 1;
            }
            allowed.extend_from_slice(&answers[..answered]);
            if answered < batch.len() {
                return;
            }
        }
    }

    pub(super) fn decide_quickly<A: Meter>(
        pass: Pass<'_>,
        key: &[u8],
        (cost, mode): (u64, &Mode),
        quick: &mut Quick,
    ) -> Option<bool> {
        let table = Self::of(pass);
        let hash = table.hash(key);
        table.prefetch(hash);
        let clock = table.clock.now();
        let mut visit = table.visit::<A, false>(pass, hash, cost, clock)?;
        let allowed = visit.fits::<A>(cost);
        match *mode {
            // The verbs know about bookings, and the capacity that bounds them.
            Mode::Reserve { .. } if !allowed => return None,
            _ if !allowed || *mode == Mode::Peek => {}
            _ => visit.charge::<A, false>(cost, mode.backdate())?,
        }
        let Visit { ref rule, ref block, ref state, now, .. } = visit;
        let accepts_at = if allowed { now } else { A::earliest(rule, state, block, now, cost) };
        let reading = reading::<A>(rule, state, block, Times { clock, now, accepts_at, paused_until: 0 });
        *quick = Quick { hash, at: now, reading };
        Some(allowed)
    }

    /// Starts the cache misses before the lock is taken, since that holds back the loads after it.
    #[inline(always)]
    pub(super) fn prefetch(&self, hash: u64) {
        if !self.is_large.load(Relaxed) {
            return;
        }
        let shard = self.shard(hash);
        let [controls, slot] =
            first_reads(self.memory.address(shard), shard.shape.capacity.load(Relaxed) as usize, hash);
        prefetch(controls);
        prefetch(slot);
        // In a well-filled block, many records lie past the line of their first slot.
        prefetch(slot.wrapping_add(64));
    }

    #[inline(always)]
    fn visit<A: Meter, const LEAN: bool>(
        &self,
        pass: Pass<'_>,
        hash: u64,
        cost: u64,
        clock: u64,
    ) -> Option<Visit<'_, SHARED>> {
        let (shard, holder) = (self.shard(hash), self.memory.holder());
        if clock >= self.upkeep_at.load(Relaxed)
            || !(if LEAN { shard.lock.take(holder) } else { shard.lock.try_lock(holder) })
        {
            return None;
        }
        if SHARED && !self.is_current(pass, shard) {
            shard.lock.unlock();
            return None;
        }
        let guard = Guard(shard);
        if clock < shard.tidied_at.load(Relaxed) {
            return None;
        }
        // SAFETY: the block goes into the visit along with the guard, and the lane never replaces a block.
        let block = match unsafe { self.known_block(shard) } {
            None if !LEAN && !SHARED => Block::none(),
            block => block?,
        };
        let id = record_id(hash, pass.tag());
        let (slot, new_id) = if LEAN { (block.first_match(id)?, None) } else { find(&block, id)? };
        let (state, booked) = if new_id.is_some() { Default::default() } else { block.read(slot) };
        if booked
            || (LEAN && (state.time > clock || !A::is_simple(&state)))
            || (SHARED && !A::is_sound(&state, &block))
        {
            return None;
        }
        let rule = pass.rule::<A>()?;
        if cost.wrapping_sub(1) >= rule.max_cost {
            return None;
        }
        Some(Visit { rule, block, slot, new_id, state, now: clock.max(state.time), _guard: guard })
    }

    /// Whether nothing that another process or thread has done stands in the way.
    #[inline(always)]
    fn is_current(&self, pass: Pass<'_>, shard: &Shard) -> bool {
        !self.closed.load(SeqCst)
            && !self.memory.is_removed()
            && self.memory.registry().holds(pass.tag(), pass.identity())
            && shard.shape.journal_len.load(Relaxed) == 0
    }
}

/// The record's slot or, for a key that has no records at all, a vacant one and the id to fill it with.
#[inline(always)]
fn find<const SHARED: bool>(block: &Block<'_, SHARED>, id: u64) -> Option<(usize, Option<u64>)> {
    let mut has_other_records = false;
    let probe = block.probe(id, |_, found| {
        has_other_records |= same_key(found, id);
        found == id
    });
    match probe {
        Probe::Found(slot) => Some((slot, None)),
        Probe::Vacant(slot) if !has_other_records => Some((slot, Some(id))),
        _ => None,
    }
}
