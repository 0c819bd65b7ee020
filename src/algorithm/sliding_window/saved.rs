//! The logs of a file that no process has open, as `(time, cost)` entries, oldest first.

use super::SlidingWindow;
use super::ring::Ring;
use crate::algorithm::{Heap, State};

impl SlidingWindow {
    /// The entries of a ring; `None` if its pages are of different ages.
    pub(crate) fn read_log(state: &State, booked: bool, heap: &impl Heap) -> Option<Vec<(u64, u64)>> {
        let ring = Ring::of(state).filter(|ring| ring.is_within(heap))?;
        // A log of ones has no checksum, but it ends with the record's last charge unless that booked nothing.
        let is_whole = match ring.weighted {
            true => ring.totals().matches_checksum(heap),
            false => booked || ring.len == 0 || ring.time(heap, ring.len - 1) == state.time,
        };
        is_whole.then(|| checked(ring.entries(heap).collect(), state))?
    }

    /// The same from a file of version 2, in which a Fenwick tree of the costs follows a weighted ring's times.
    pub(crate) fn read_version2_log(state: &State, heap: &impl Heap) -> Option<Vec<(u64, u64)>> {
        let ring = Ring::of(state)
            .filter(|ring| ring.head < ring.capacity && ring.start + ring.capacity <= heap.size())?;
        let prefix = |end: usize| {
            let nodes = std::iter::successors(Some(end), |node| Some(node & node.wrapping_sub(1)));
            let sums = nodes
                .take_while(|&node| node > 0)
                .map(|node| heap.get(ring.start + ring.capacity + node - 1));
            sums.fold(0, u64::wrapping_add)
        };
        let cost =
            |position| if ring.weighted { prefix(position + 1).wrapping_sub(prefix(position)) } else { 1 };
        checked(
            (0..ring.len).map(|index| (ring.time(heap, index), cost(ring.position(index)))).collect(),
            state,
        )
    }

    /// The words that [`write_log`](Self::write_log) would allocate.
    pub(crate) fn words_to_write(log: &[(u64, u64)]) -> usize {
        Ring::words(log.len() + 1, is_weighted(log))
    }

    /// The state of a log that has been read.
    pub(crate) fn write_log(log: &[(u64, u64)], time: u64, heap: &impl Heap) -> State {
        Ring::build(heap, log.len() + 1, is_weighted(log), log.iter().copied()).state(time)
    }
}

fn is_weighted(log: &[(u64, u64)]) -> bool {
    log.iter().any(|entry| entry.1 != 1)
}

/// The log, if it is in order. It is made to end at its key's time, so that its copy passes for whole.
fn checked(mut log: Vec<(u64, u64)>, state: &State) -> Option<Vec<(u64, u64)>> {
    if log.last().is_some_and(|newest| newest.0 != state.time) {
        log.push((state.time, 0));
    }
    let total = log.iter().fold(0u64, |total, entry| total.saturating_add(entry.1));
    (log.is_sorted_by_key(|entry| entry.0) && total < u64::MAX).then_some(log)
}
