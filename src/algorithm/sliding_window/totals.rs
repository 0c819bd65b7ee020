//! The costs of a weighted ring, as running totals, so that a charge or a sum takes a few steps.
//!
//! A refund lowers the total before each later entry. So that this need not touch them all, that total is a sum over
//! levels: a word for the entry's position, one for its group of 16, one for its group of 256, and so on. Totals wrap
//! around, and only differences between them mean anything.

use crate::algorithm::Heap;

const GROUP: usize = 16;
/// The total after the newest entry, and the checksum.
const HEADER_WORDS: usize = 2;

/// The words of a weighted ring: its times, the header, then each level.
#[derive(Clone, Copy)]
pub(super) struct Totals {
    pub start: usize,
    pub capacity: usize,
}

impl Totals {
    /// Where each level starts, and its length.
    #[inline(always)]
    fn levels(self) -> impl Iterator<Item = (usize, usize)> {
        let first = (self.end_word() + HEADER_WORDS, self.capacity);
        std::iter::successors(Some(first), |&(start, len)| {
            (len > GROUP).then(|| (start + len, len.div_ceil(GROUP)))
        })
    }

    /// A refund writes at most 32 words at each.
    pub(super) fn level_count(capacity: usize) -> usize {
        Self { start: 0, capacity }.levels().count()
    }

    #[inline]
    pub(super) fn words(capacity: usize) -> usize {
        Self { start: 0, capacity }.levels().last().map_or(0, |(start, len)| start + len)
    }

    #[inline(always)]
    fn end_word(self) -> usize {
        self.start + self.capacity
    }

    /// Lays out `(time, cost)` entries in new words, one for each time and none for a cost of 0. Returns how many.
    pub(super) fn init(self, heap: &impl Heap, entries: impl Iterator<Item = (u64, u64)>) -> usize {
        (0..Self::words(self.capacity)).for_each(|word| heap.init(self.start + word, 0));
        let (mut len, mut total, mut newest) = (0, 0u64, None);
        for (time, cost) in entries.filter(|&(_, cost)| cost > 0) {
            if newest.replace(time) != Some(time) {
                heap.init(self.start + len, time);
                heap.init(self.end_word() + HEADER_WORDS + len, total);
                len += 1;
            }
            total = total.wrapping_add(cost);
        }
        heap.init(self.end_word(), total);
        self.checksum(heap).inspect(|&checksum| heap.init(self.end_word() + 1, checksum));
        len
    }

    /// The total after the newest entry.
    #[inline(always)]
    pub(super) fn end(self, heap: &impl Heap) -> u64 {
        heap.get(self.end_word())
    }

    /// The total before the entry at a position.
    #[inline(always)]
    pub(super) fn before(self, heap: &impl Heap, mut position: usize) -> u64 {
        self.levels().fold(0, |total, (start, _)| {
            let word = heap.get(start + position);
            position /= GROUP;
            total.wrapping_add(word)
        })
    }

    /// Writes the newest entry at a free position.
    #[inline(always)]
    pub(super) fn append(self, heap: &impl Heap, position: usize, time: u64, cost: u64) {
        let (time_word, total_word) = (self.start + position, self.end_word() + HEADER_WORDS + position);
        let changes = [
            (time_word, time.wrapping_sub(heap.get(time_word))),
            (total_word, self.end(heap).wrapping_sub(self.before(heap, position))),
            (self.end_word(), cost),
        ];
        self.change(heap, changes.into_iter());
    }

    /// Adds to the cost of an entry, modulo 2^64. `later` holds the positions of the entries after it.
    pub(super) fn add_to_cost(self, heap: &impl Heap, later: [(usize, usize); 2], change: u64) {
        let words = later.into_iter().flat_map(|range| self.words_covering(range));
        self.change(heap, words.chain([self.end_word()]).map(|word| (word, change)));
    }

    /// The words that together are part of the totals at just these positions.
    fn words_covering(self, (mut low, mut high): (usize, usize)) -> impl Iterator<Item = usize> {
        self.levels().flat_map(move |(start, len)| {
            let groups = match high - low {
                ..=GROUP => high..high,
                _ if high == len => low.next_multiple_of(GROUP)..len,
                _ => low.next_multiple_of(GROUP)..high / GROUP * GROUP,
            };
            let ends = (low..groups.start).chain(groups.end..high);
            (low, high) = (groups.start.div_ceil(GROUP), groups.end.div_ceil(GROUP));
            ends.map(move |index| start + index)
        })
    }

    /// Adds to each of some words, and keeps the checksum.
    #[inline(always)]
    fn change(self, heap: &impl Heap, changes: impl Iterator<Item = (usize, u64)>) {
        let add = |word, change: u64| heap.set(word, heap.get(word).wrapping_add(change));
        let checksum_change = changes.fold(0u64, |sum, (word, change)| {
            add(word, change);
            sum.wrapping_add(self.share_of_checksum(word, change))
        });
        if heap.checksum_seed().is_some() {
            add(self.end_word() + 1, checksum_change);
        }
    }

    /// The checksum is a sum, so that one word can change it.
    #[inline(always)]
    fn share_of_checksum(self, word: usize, value: u64) -> u64 {
        value.wrapping_mul(2 * (word - self.start) as u64 + 1)
    }

    fn checksum(self, heap: &impl Heap) -> Option<u64> {
        let words =
            (self.start..self.start + Self::words(self.capacity)).filter(|&word| word != self.end_word() + 1);
        let shares = words.map(|word| self.share_of_checksum(word, heap.get(word)));
        heap.checksum_seed().map(|seed| shares.fold(seed, u64::wrapping_add))
    }

    /// Whether all the words were written together, which a power cut may have kept them from being.
    #[cfg(feature = "shared")]
    pub(super) fn matches_checksum(self, heap: &impl Heap) -> bool {
        self.checksum(heap) == Some(heap.get(self.end_word() + 1))
    }
}
