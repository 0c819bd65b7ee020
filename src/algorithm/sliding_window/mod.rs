//! The exact sliding window, which keeps a log of charges.
//!
//! A short log is [`Inline`], in the state itself. A longer one is a [`Ring`].

mod inline;
mod relocate;
mod ring;
#[cfg(feature = "shared")]
mod saved;
mod totals;

pub(crate) use relocate::Relocation;

use arrayvec::ArrayVec;

use super::{Debit, Heap, Rule, State, Strategy};
use inline::Inline;
use ring::Ring;
use totals::Totals;

pub(crate) struct SlidingWindow;

/// Up to this many are copied faster one by one.
const FEW_ENTRIES: usize = 8;

/// How much spare room a log gets when it is laid out anew, in eighths of its entries.
#[derive(Clone, Copy)]
pub(crate) enum Growth {
    Tight = 1,
    Roomy = 4,
    Double = 8,
}

/// The earliest time of a charge that still counts at `t`.
#[inline(always)]
fn counts_since(rule: &Rule, t: u64) -> u64 {
    (t + 1).saturating_sub(rule.period)
}

/// The ring without the entries that have expired by `t`.
#[inline(always)]
fn live(rule: &Rule, mut ring: Ring, heap: &impl Heap, t: u64) -> Ring {
    ring.drop_oldest(ring.first_since(heap, counts_since(rule, t)));
    ring
}

/// When the entries that count will have shrunk to `room` or less; 0 if they never exceeded it.
#[inline(always)]
fn shrinks_to(rule: &Rule, ring: Ring, heap: &impl Heap, t: u64, room: u64) -> u64 {
    let (ring, first_kept) = if ring.weighted {
        let ring = live(rule, ring, heap, t);
        (ring, ring.first_of_last(heap, room))
    } else {
        (ring, ring.len.saturating_sub(room as usize))
    };
    if first_kept == 0 { 0 } else { ring.time(heap, first_kept - 1).saturating_add(rule.period) }
}

/// The capacity for a log that must hold `entries`.
fn capacity(rule: &Rule, entries: usize, weighted: bool, growth: Growth) -> usize {
    let grown = entries + entries * growth as usize / 8 + 2;
    // With costs of 1, no more than the count can be live, short of debt.
    if !weighted && entries as u64 <= rule.count { grown.min(rule.count as usize) } else { grown }
}

/// The ring, if it can take a charge at `t`: it has a free position, or its oldest entry has expired.
#[inline(always)]
fn with_room(rule: &Rule, mut ring: Ring, heap: &impl Heap, t: u64, cost: u64) -> Option<Ring> {
    if !ring.weighted && cost > 1 {
        return None;
    }
    if ring.len == ring.capacity && cost > 0 && !ring.ends_at(heap, t) {
        if ring.oldest(heap) >= counts_since(rule, t) {
            return None;
        }
        ring.drop_oldest(1);
    }
    Some(ring)
}

/// The part of a log that counts at some time.
struct Entries {
    ring: Option<Ring>,
    inline: ArrayVec<(u64, u64), 3>,
    /// How many have a cost above 0.
    len: usize,
}

#[inline(never)]
fn entries(rule: &Rule, state: &State, heap: &impl Heap, t: u64) -> Entries {
    match Ring::of(state).map(|ring| live(rule, ring, heap, t)) {
        Some(ring) => {
            let paid = || (0..ring.len).filter(|&index| ring.cost(heap, index) > 0).count();
            Entries {
                ring: Some(ring),
                inline: ArrayVec::new(),
                len: if ring.weighted { paid() } else { ring.len },
            }
        }
        None => {
            let inline: ArrayVec<_, 3> = Inline::of(rule, state).entries(rule, t).collect();
            Entries { ring: None, len: inline.len(), inline }
        }
    }
}

impl Entries {
    /// The capacity of a new ring for these and a charge, and whether it is weighted.
    fn grown(&self, rule: &Rule, cost: u64) -> (usize, bool) {
        let weighted = cost != 1
            || self.ring.is_some_and(|ring| ring.weighted)
            || self.inline.iter().any(|entry| entry.1 != 1);
        (capacity(rule, self.len + 1, weighted, Growth::Double), weighted)
    }

    #[inline(never)]
    fn copy(&self, from: &impl Heap, to: &impl Heap, capacity: usize, weighted: bool) -> Ring {
        match self.ring {
            Some(ring) if !weighted && ring.len > FEW_ENTRIES => ring.copy(from, to, capacity),
            Some(ring) => Ring::build(to, capacity, weighted, ring.entries(from)),
            None => Ring::build(to, capacity, weighted, self.inline.iter().copied()),
        }
    }
}

/// The capacity of the weighted ring that a refund moves a log to, unless it can be made in place.
fn capacity_to_refund(rule: &Rule, state: &State, heap: &impl Heap) -> Option<usize> {
    let is_in_place = match Ring::of(state) {
        Some(ring) => ring.weighted,
        None => Inline::of(rule, state).refunded(rule, 0, 0).is_some(),
    };
    (!is_in_place).then(|| capacity(rule, entries(rule, state, heap, state.time).len, true, Growth::Roomy))
}

impl SlidingWindow {
    /// The entries that the log has room for, if it is on the heap.
    #[inline]
    pub(crate) fn ring_capacity(state: &State) -> Option<usize> {
        Ring::of(state).map(|ring| ring.capacity)
    }

    /// The words of the heap that the next call is most likely to use.
    #[inline(always)]
    pub(crate) fn ends(state: &State) -> Option<[usize; 2]> {
        Ring::of(state).map(|ring| [0, ring.len].map(|index| ring.word(index)))
    }
}

impl Strategy for SlidingWindow {
    const FOLLOWS_WALL_CLOCK: bool = false;

    #[inline(always)]
    fn fits(rule: &Rule, state: &State, heap: &impl Heap, t: u64, cost: u64) -> bool {
        let room = rule.count - cost;
        match Ring::of(state) {
            Some(ring) if !ring.weighted => {
                let Some(must_have_expired) = ring.len.checked_sub(room as usize + 1) else { return true };
                let since = counts_since(rule, t);
                !Ring::is_surely_since(state, since) && ring.time(heap, must_have_expired) < since
            }
            Some(ring) if ring.sum_from(heap, 0) <= room => true,
            _ => Self::used(rule, state, heap, t) <= room,
        }
    }

    #[inline(always)]
    fn earliest(rule: &Rule, state: &State, heap: &impl Heap, t: u64, cost: u64) -> u64 {
        match Ring::of(state) {
            Some(ring) => shrinks_to(rule, ring, heap, t, rule.count - cost),
            None => Inline::of(rule, state).shrinks_to(rule, rule.count - cost),
        }
    }

    #[inline(always)]
    fn pruned(rule: &Rule, state: State, heap: &impl Heap, t: u64) -> State {
        let Some(mut ring) = Ring::of(&state) else { return state };
        ring.drop_oldest(ring.count_before(heap, counts_since(rule, t)));
        ring.state(state.time)
    }

    #[inline(always)]
    fn is_simple(_: &Rule, state: &State) -> bool {
        Ring::of(state).is_none_or(|ring| !ring.weighted)
    }

    #[inline(always)]
    fn charge_simply(rule: &Rule, state: &State, heap: &impl Heap, debit: Debit) -> Option<State> {
        let Debit { at: t, cost, .. } = debit;
        match Ring::of(state) {
            None => Inline::of(rule, state).charged(rule, t, cost),
            Some(ring) if ring.weighted || cost != 1 => {
                // Dropping what has expired lets the next calls see that they fit without a search.
                let is_near_limit = ring.sum_from(heap, 0).saturating_add(cost) > rule.count;
                let ring = if is_near_limit { live(rule, ring, heap, t) } else { ring };
                let ring = with_room(rule, ring, heap, t, cost)?;
                Some(if cost == 0 { ring } else { ring.append(heap, t, cost) }.state(t))
            }
            Some(ring) if ring.len < ring.capacity => {
                Some(ring.push(heap, t).state_with_age(heap, t, rule.count))
            }
            Some(ring) if ring.oldest(heap) >= counts_since(rule, t) => None,
            Some(ring) => Some(ring.replace_oldest(heap, t).state_with_age(heap, t, rule.count)),
        }
    }

    #[inline]
    fn charge(rule: &Rule, state: &State, heap: &impl Heap, debit: Debit) -> State {
        Self::charge_simply(rule, state, heap, debit).unwrap_or_else(|| {
            let (Debit { at: t, cost, .. }, log) = (debit, entries(rule, state, heap, debit.at));
            let (capacity, weighted) = log.grown(rule, cost);
            let ring = log.copy(heap, heap, capacity, weighted);
            if cost == 0 { ring } else { ring.append(heap, t, cost) }.state_with_age(heap, t, rule.count)
        })
    }

    fn refund(rule: &Rule, state: &State, heap: &impl Heap, at: u64, amount: u64, _: bool) -> State {
        let ring = match (capacity_to_refund(rule, state, heap), Ring::of(state)) {
            (Some(capacity), _) => entries(rule, state, heap, state.time).copy(heap, heap, capacity, true),
            (None, Some(ring)) => ring,
            (None, None) => return Inline::of(rule, state).refunded(rule, at, amount).unwrap_or(*state),
        };
        let index = if ring.ends_at(heap, at) { ring.len - 1 } else { ring.first_since(heap, at) };
        if index < ring.len && ring.time(heap, index) == at {
            ring.change_cost(heap, index, amount.min(ring.cost(heap, index)).wrapping_neg());
        }
        ring.state(state.time)
    }

    #[inline(always)]
    fn used(rule: &Rule, state: &State, heap: &impl Heap, t: u64) -> u64 {
        match Ring::of(state) {
            Some(ring) => ring.sum_from(heap, ring.first_since(heap, counts_since(rule, t))),
            None => Inline::of(rule, state).used(rule, t),
        }
    }

    #[inline(always)]
    fn idle_at(rule: &Rule, state: &State, heap: &impl Heap) -> u64 {
        match Ring::of(state) {
            Some(ring) if ring.len > 0 && ring.sum_from(heap, ring.len - 1) > 0 => {
                ring.time(heap, ring.len - 1).saturating_add(rule.period).max(state.time)
            }
            Some(ring) => shrinks_to(rule, ring, heap, state.time, 0).max(state.time),
            None => Inline::of(rule, state).idle_at(rule),
        }
    }

    #[inline(always)]
    fn is_sound(rule: &Rule, state: &State, heap: &impl Heap) -> bool {
        match Ring::of(state) {
            Some(ring) => ring.is_within(heap),
            None => Inline::of(rule, state).is_sound(rule),
        }
    }

    #[inline(always)]
    fn words_to_charge(rule: &Rule, state: &State, heap: &impl Heap, t: u64, cost: u64) -> usize {
        let is_in_place = match Ring::of(state) {
            Some(ring) => with_room(rule, ring, heap, t, cost).is_some(),
            None => Inline::of(rule, state).charged(rule, t, cost).is_some(),
        };
        if is_in_place {
            return 0;
        }
        let (capacity, weighted) = entries(rule, state, heap, t).grown(rule, cost);
        Ring::words(capacity, weighted)
    }

    fn words_to_refund(rule: &Rule, state: &State, heap: &impl Heap) -> usize {
        capacity_to_refund(rule, state, heap).map_or(0, Totals::words)
    }

    fn writes_to_refund(rule: &Rule, state: &State, heap: &impl Heap) -> usize {
        capacity_to_refund(rule, state, heap).or(Self::ring_capacity(state)).map_or(1, Totals::level_count)
    }
}
