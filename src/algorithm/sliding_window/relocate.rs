//! Moving a log to another heap: as it is, or with fewer entries if a full store has no room for it.

use super::ring::Ring;
use super::{Growth, Inline, SlidingWindow, capacity, entries};
use crate::algorithm::{Heap, Rule, State};

/// How a log is laid out in its new place.
#[derive(Clone, Copy)]
pub(crate) struct Relocation {
    pub growth: Growth,
    /// A log with more entries is merged down to about this many. Each entry moves to a later time, by less than
    /// this fraction of the period, so the log can only refuse more.
    pub max_entries: usize,
    /// Makes room for costs other than 1, so that the next charge or refund takes no second copy of the log.
    pub weighted: bool,
}

impl Relocation {
    pub(crate) const fn unmerged(growth: Growth) -> Self {
        Self { growth, max_entries: usize::MAX, weighted: false }
    }

    /// The entries to make room for, whether they are weighted, and the span within which they merge.
    fn layout(&self, rule: &Rule, ring: Ring, len: usize) -> (usize, bool, Option<u64>) {
        if len > self.max_entries {
            let span = rule.period.div_ceil(self.max_entries as u64);
            return (capacity(rule, self.max_entries + 1, true, Growth::Roomy), true, Some(span));
        }
        let weighted = ring.weighted || self.weighted;
        (capacity(rule, len, weighted, self.growth), weighted, None)
    }
}

impl SlidingWindow {
    /// The words that [`relocate`](Self::relocate) would allocate.
    pub(crate) fn words_to_relocate(
        rule: &Rule,
        state: &State,
        heap: &impl Heap,
        t: u64,
        how: Relocation,
    ) -> usize {
        let log = entries(rule, state, heap, t);
        log.ring.filter(|_| log.len > 0).map_or(0, |ring| {
            let (capacity, weighted, _) = how.layout(rule, ring, log.len);
            Ring::words(capacity, weighted)
        })
    }

    /// Copies what counts at `t` of a log that has a ring to another heap.
    pub(crate) fn relocate(
        rule: &Rule,
        state: &State,
        (from, to): (&impl Heap, &impl Heap),
        t: u64,
        how: Relocation,
    ) -> State {
        let log = entries(rule, state, from, t);
        let Some(ring) = log.ring.filter(|_| log.len > 0) else { return Inline::single(state.time, 0) };
        let ring = match how.layout(rule, ring, log.len) {
            (capacity, weighted, None) => log.copy(from, to, capacity, weighted),
            (capacity, _, Some(span)) => {
                let mut each = ring.entries(from).filter(|&(_, cost)| cost > 0).peekable();
                let merged = std::iter::from_fn(|| {
                    let (mut time, mut cost) = each.next()?;
                    while let Some(next) = each.next_if(|next| next.0 / span == time / span) {
                        (time, cost) = (next.0, cost.wrapping_add(next.1));
                    }
                    Some((time, cost))
                });
                // Only a damaged log has more.
                Ring::build(to, capacity, true, merged.take(capacity))
            }
        };
        ring.state_with_age(to, state.time, rule.count)
    }
}
