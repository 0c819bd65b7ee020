//! A key's log of charges, oldest first, in a ring of words on the heap.
//!
//! While every cost is 1, an entry is just its time. A weighted ring has [`Totals`] too. Entries that have expired
//! may stay until they are overwritten.

use std::sync::atomic::Ordering::Relaxed;

use super::inline::UNITS;
use super::totals::Totals;
use crate::algorithm::{Heap, State};

const WEIGHTED: u64 = 1 << 63;
/// In a state's second word: the ring is full, and the place of its length holds the age of its oldest entry.
const HAS_AGE: u64 = 1 << 63;
/// How many of the oldest entries are checked for expiry without a branch.
const LOOKED_AT_ONCE: usize = 6;

#[derive(Clone, Copy)]
pub(super) struct Ring {
    pub start: usize,
    pub capacity: usize,
    pub head: usize,
    pub len: usize,
    pub weighted: bool,
}

impl Ring {
    /// The ring that a state refers to, if it has one.
    #[inline(always)]
    pub(super) fn of(state: &State) -> Option<Self> {
        let [place, extent] = state.data;
        if place.wrapping_sub(1) >= UNITS - 1 {
            return None;
        }
        let capacity = ((place & !WEIGHTED) >> 32) as usize;
        Some(Self {
            start: place as u32 as usize,
            capacity,
            head: extent as u32 as usize,
            len: capacity.min((extent >> 32) as usize),
            weighted: place & WEIGHTED != 0,
        })
    }

    #[inline(always)]
    pub(super) fn state(&self, time: u64) -> State {
        let place =
            self.start as u64 | (self.capacity as u64) << 32 | if self.weighted { WEIGHTED } else { 0 };
        State { time, data: [place, self.head as u64 | (self.len as u64) << 32] }
    }

    /// [`state`](Self::state), which also says how old the oldest entry is if the ring is full with `count` entries
    /// of cost 1. Most refusals then need not wait for the ring to come from memory.
    #[inline(always)]
    pub(super) fn state_with_age(&self, heap: &impl Heap, time: u64, count: u64) -> State {
        let mut state = self.state(time);
        if self.len as u64 == count && self.len == self.capacity && !self.weighted {
            let age = rounded(time.saturating_sub(self.oldest(heap)));
            state.data[1] = HAS_AGE | age << 32 | self.head as u64;
        }
        state
    }

    /// Whether the state alone shows that every entry of its ring is at `time` or later.
    #[inline(always)]
    pub(super) fn is_surely_since(state: &State, time: u64) -> bool {
        (state.data[1] ^ HAS_AGE) >> 32 < rounded(state.time.saturating_sub(time))
    }

    #[inline(always)]
    pub(super) fn words(capacity: usize, weighted: bool) -> usize {
        if weighted { Totals::words(capacity) } else { capacity }
    }

    #[inline(always)]
    pub(super) fn totals(&self) -> Totals {
        Totals { start: self.start, capacity: self.capacity }
    }

    #[inline(always)]
    pub(super) fn is_within(&self, heap: &impl Heap) -> bool {
        self.head < self.capacity && self.start + Self::words(self.capacity, self.weighted) <= heap.size()
    }

    /// A new ring of this one's entries, which all cost 1.
    pub(super) fn copy(&self, from: &impl Heap, to: &impl Heap, capacity: usize) -> Self {
        let (start, before_wrap) = (to.allocate(capacity), self.len.min(self.capacity - self.head));
        to.init_from(start, from.run(self.start + self.head, before_wrap));
        to.init_from(start + before_wrap, from.run(self.start, self.len - before_wrap));
        Self { start, capacity, head: 0, ..*self }
    }

    /// A new ring of `(time, cost)` entries. A weighted one drops costs of 0 and has one entry for each time.
    pub(super) fn build(
        heap: &impl Heap,
        capacity: usize,
        weighted: bool,
        entries: impl Iterator<Item = (u64, u64)>,
    ) -> Self {
        let start = heap.allocate(Self::words(capacity, weighted));
        let mut ring = Self { start, capacity, head: 0, len: 0, weighted };
        if weighted {
            return Self { len: ring.totals().init(heap, entries), ..ring };
        }
        for (time, _) in entries {
            heap.init(start + ring.len, time);
            ring.len += 1;
        }
        ring
    }

    #[inline(always)]
    pub(super) fn position(&self, index: usize) -> usize {
        let position = self.head + index;
        if position >= self.capacity { position - self.capacity } else { position }
    }

    /// Where on the heap an entry's time is.
    #[inline(always)]
    pub(super) fn word(&self, index: usize) -> usize {
        self.start + self.position(index)
    }

    #[inline(always)]
    pub(super) fn time(&self, heap: &impl Heap, index: usize) -> u64 {
        heap.get(self.word(index))
    }

    #[inline(always)]
    pub(super) fn oldest(&self, heap: &impl Heap) -> u64 {
        heap.get(self.start + self.head)
    }

    /// Each `(time, cost)`, oldest first.
    pub(super) fn entries(self, heap: &impl Heap) -> impl Iterator<Item = (u64, u64)> {
        (0..self.len).map(move |index| (self.time(heap, index), self.cost(heap, index)))
    }

    /// The index of the first entry at `time` or later; `len` if there is none.
    #[inline(always)]
    pub(super) fn first_since(&self, heap: &impl Heap, time: u64) -> usize {
        if self.len == 0 || self.oldest(heap) >= time { 0 } else { self.later_first_since(heap, time) }
    }

    /// [`first_since`](Self::first_since), where a few entries may have expired, too randomly to branch on each.
    #[inline(always)]
    pub(super) fn count_before(&self, heap: &impl Heap, time: u64) -> usize {
        if self.len.min(self.capacity - self.head) >= LOOKED_AT_ONCE
            && let [earlier @ .., last] = heap.run(self.start + self.head, LOOKED_AT_ONCE)
            && last.load(Relaxed) >= time
        {
            return earlier.iter().filter(|word| word.load(Relaxed) < time).count();
        }
        self.first_since(heap, time)
    }

    #[inline(never)]
    fn later_first_since(self, heap: &impl Heap, time: u64) -> usize {
        first_where(self.len, |index| self.time(heap, index) >= time)
    }

    /// The index from which the entries of a weighted ring cost `room` or less together.
    #[inline(never)]
    pub(super) fn first_of_last(self, heap: &impl Heap, room: u64) -> usize {
        first_where(self.len, |index| self.sum_from(heap, index) <= room)
    }

    /// What the entries from `index` on cost together.
    #[inline(always)]
    pub(super) fn sum_from(&self, heap: &impl Heap, index: usize) -> u64 {
        if !self.weighted || index == self.len {
            return (self.len - index) as u64;
        }
        self.totals().end(heap).wrapping_sub(self.totals().before(heap, self.position(index)))
    }

    #[inline(always)]
    pub(super) fn cost(&self, heap: &impl Heap, index: usize) -> u64 {
        self.sum_from(heap, index).wrapping_sub(self.sum_from(heap, index + 1))
    }

    /// Adds to the cost of an entry in a weighted ring, modulo 2^64.
    #[inline(never)]
    pub(super) fn change_cost(self, heap: &impl Heap, index: usize, change: u64) {
        let (from, to) = (self.head + index + 1, self.head + self.len);
        let before_wrap = (from.min(self.capacity), to.min(self.capacity));
        let after_wrap = (from.saturating_sub(self.capacity), to.saturating_sub(self.capacity));
        self.totals().add_to_cost(heap, [before_wrap, after_wrap], change);
    }

    /// Forgets the `count` oldest entries.
    #[inline(always)]
    pub(super) fn drop_oldest(&mut self, count: usize) {
        self.head = self.position(count);
        self.len -= count;
    }

    /// Whether a charge at `time` joins the newest entry, as it does in a weighted ring.
    #[inline(always)]
    pub(super) fn ends_at(&self, heap: &impl Heap, time: u64) -> bool {
        self.weighted && self.len > 0 && self.time(heap, self.len - 1) == time
    }

    /// Appends a time to a ring that is not full.
    #[inline(always)]
    pub(super) fn push(self, heap: &impl Heap, time: u64) -> Self {
        let word = self.word(self.len);
        heap.set(word, time);
        // The next lock would wait for a write that misses.
        heap.prefetch(word + 8);
        Self { len: self.len + 1, ..self }
    }

    /// Drops the oldest entry of a full ring, and appends a time in its place.
    #[inline(always)]
    pub(super) fn replace_oldest(self, heap: &impl Heap, time: u64) -> Self {
        heap.set(self.start + self.head, time);
        heap.prefetch(self.start + self.head + 8);
        Self {
            head: if self.head + 1 < self.capacity { self.head + 1 } else { 0 },
            len: self.capacity,
            ..self
        }
    }

    /// Adds a charge to a ring that can take it.
    #[inline(always)]
    pub(super) fn append(self, heap: &impl Heap, time: u64, cost: u64) -> Self {
        if !self.weighted {
            return self.push(heap, time);
        }
        if self.ends_at(heap, time) {
            self.change_cost(heap, self.len - 1, cost);
            return self;
        }
        self.totals().append(heap, self.position(self.len), time, cost);
        Self { len: self.len + 1, ..self }
    }
}

/// A duration in 31 bits. Rounding keeps the order, so a smaller result means a shorter duration.
#[inline(always)]
fn rounded(nanos: u64) -> u64 {
    // Times are below 2^63, and a signed number converts in one instruction.
    (nanos as i64 as f32).to_bits().into()
}

/// The first index below `len` that passes a test which all later ones pass too; `len` if none does.
#[inline]
fn first_where(len: usize, test: impl Fn(usize) -> bool) -> usize {
    // The answer is nearly always close to the oldest entry, so look there first.
    let mut bound = 1;
    while bound <= len && !test(bound - 1) {
        bound *= 2;
    }
    let (mut low, mut high) = (bound / 2, (bound - 1).min(len));
    while low < high {
        let middle = low + (high - low) / 2;
        if test(middle) { high = middle } else { low = middle + 1 }
    }
    low
}
