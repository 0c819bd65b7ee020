//! A shard's block of words: slots, a control byte for each, rules, a heap for logs, and a journal at the far end.
//!
//! Slots are only ever filled, never emptied; a rebuild makes a new block. A key's records all have its hash,
//! so one probe finds every one of them.

use std::marker::PhantomData;
use std::sync::atomic::Ordering::{Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64};

use super::Memory;
use super::group::{GROUP, Group, prefetch};
use super::record::{ACTIVITY, PAUSE_TAG, SLOT_WORDS, control, has_hash, home, stored_hash};
use super::shard::{BlockLocation, Shape, Shard};
use super::stored_rule::RULE_WORDS;
use crate::algorithm::{Heap, State};

/// In a slot's second word: the time was a booking.
const BOOKED: u64 = 1 << 63;
/// The most journal words that writing one record takes, with one level of its log's totals.
pub(super) const JOURNAL_WORDS: usize = 2 * (SLOT_WORDS + 3 + 32);
/// In a well-filled block, many records lie some cache lines past the slot at which their probe starts.
const PREFETCHED_LINES: usize = 4;

/// Where a probe ended.
pub(super) enum Probe {
    Found(Slot),
    /// The first empty slot on the way.
    Vacant(Slot),
    /// There is no empty slot, which takes a damaged file.
    Full,
}

/// The index of a slot, which only a block hands out.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Slot(usize);

/// In shared memory each write is noted in the journal first, so that a call that dies part-way can be undone.
pub(super) struct Block<'a, M> {
    /// They hold the slots and their control bytes, at least.
    words: &'a [AtomicU64],
    homes: usize,
    pub shape: &'a Shape,
    memory: PhantomData<M>,
}

impl<M> Copy for Block<'_, M> {}

impl<M> Clone for Block<'_, M> {
    fn clone(&self) -> Self {
        *self
    }
}

/// The words that the slots and their control bytes take.
#[inline(always)]
pub(super) fn table_words(capacity: usize) -> usize {
    capacity * SLOT_WORDS + capacity.div_ceil(8)
}

/// Where the control bytes start, in words.
#[inline(always)]
fn controls_start(homes: usize) -> usize {
    (homes + GROUP - 1) * SLOT_WORDS
}

/// Asks for what a probe reads first. That is only a hint, so the block need not be locked, nor be there.
#[inline(always)]
pub(super) fn prefetch_probe(memory: &impl Memory, location: BlockLocation, hash: u64) {
    let (block, homes) = (memory.address(location.start), location.homes as usize);
    let home = home(hash, homes);
    prefetch(block.wrapping_add(controls_start(homes)).cast::<u8>().wrapping_add(home));
    let slot = block.wrapping_add(home * SLOT_WORDS).cast::<u8>();
    (0..PREFETCHED_LINES).for_each(|line| prefetch(slot.wrapping_add(64 * line)));
}

impl<'a, M: Memory> Block<'a, M> {
    /// A view of a block; `None` if its slots do not fit the words.
    #[inline(always)]
    pub(super) fn new(words: &'a [AtomicU64], homes: u32, shape: &'a Shape) -> Option<Self> {
        let block = Self { words, homes: homes as usize, shape, memory: PhantomData };
        (homes > 0 && table_words(block.capacity()) <= words.len()).then_some(block)
    }

    /// A shard's block, if it has one that can be used without asking the kernel anything.
    ///
    /// # Safety
    /// As for [`Memory::words`], and the location was read under the lock, or is the same as one that was.
    #[inline(always)]
    pub(super) unsafe fn of(memory: &'a M, shard: &'a Shard, location: BlockLocation) -> Option<Self> {
        // SAFETY: the caller holds the shard's lock for as long as it keeps the block.
        let words = unsafe { memory.words(shard, location.start) }?;
        if M::SHARED {
            return Self::new(words, location.homes, &shard.shape);
        }
        // Only `format` shapes a private block, so its slots fit.
        Some(Self { words, homes: location.homes as usize, shape: &shard.shape, memory: PhantomData })
    }

    /// Stands in for the block of a shard that has none: it is empty, and has no room.
    pub(super) fn none() -> Self {
        const WORDS: usize = 5 * GROUP;
        const fn field(value: usize) -> AtomicU32 {
            AtomicU32::new(value as u32)
        }
        static ZEROS: [AtomicU64; WORDS] = [const { AtomicU64::new(0) }; WORDS];
        static SHAPE: Shape = Shape {
            words: field(WORDS),
            homes: field(1),
            room: field(0),
            heap_top: field(WORDS),
            journal_len: field(0),
            rule_base: field(0),
            first_tag: field(0),
            next_tag: field(0),
            end_tag: field(0),
        };
        Self::new(&ZEROS, 1, &SHAPE).expect("the shape fits the words")
    }

    /// Lays out any words as a block with no keys. `room` of its slots may be filled, and `seed` picks its tags.
    pub(super) fn format(
        words: &'a [AtomicU64],
        shape: &'a Shape,
        [capacity, room, rules]: [usize; 3],
        seed: u64,
    ) -> Option<Self> {
        let first_tag = (seed % (u64::from(PAUSE_TAG) + 1 - rules as u64)) as usize;
        let (homes, rules_start) = (capacity + 1 - GROUP, table_words(capacity));
        for (field, value) in [
            (&shape.words, words.len()),
            (&shape.homes, homes),
            (&shape.room, room),
            (&shape.heap_top, rules_start + rules * RULE_WORDS),
            (&shape.rule_base, rules_start.wrapping_sub(first_tag * RULE_WORDS)),
            (&shape.first_tag, first_tag),
            (&shape.next_tag, first_tag),
            (&shape.end_tag, first_tag + rules),
        ] {
            field.store(value as u32, Relaxed);
        }
        let block = Self::new(words, homes as u32, shape)?;
        block.controls().iter().for_each(|word| word.store(0, Relaxed));
        Some(block)
    }

    /// The number of slots.
    #[inline(always)]
    pub(super) fn capacity(&self) -> usize {
        self.homes + GROUP - 1
    }

    /// Whether this many slots can be filled, and this many words taken for logs and the journal.
    #[inline(always)]
    pub(super) fn has_room(&self, slots: usize, words: usize) -> bool {
        (slots == 0 || slots <= self.shape.room.load(Relaxed) as usize)
            && (words == 0 || self.shape.heap_top.load(Relaxed) as usize + words <= self.words.len())
    }

    /// Shows `visit` each slot whose control byte matches the hash, with its id, until it returns `true`.
    #[inline(always)]
    pub(super) fn probe(&self, hash: u64, mut visit: impl FnMut(Slot, u64) -> bool) -> Probe {
        let last = self.homes - 1;
        let mut position = home(hash, self.homes);
        for _ in 0..self.capacity() / GROUP + 2 {
            // SAFETY: the position is at most the last home.
            let group = unsafe { self.group(position) };
            for slot in group.matching_control(hash).map(|offset| Slot(position + offset)) {
                if visit(slot, self.id(slot)) {
                    return Probe::Found(slot);
                }
            }
            if let Some(offset) = group.vacant().next() {
                return Probe::Vacant(Slot(position + offset));
            }
            position = if position == last { 0 } else { last.min(position + GROUP) };
        }
        Probe::Full
    }

    /// The first slot that a probe for the hash would see.
    #[inline(always)]
    pub(super) fn first_candidate(&self, hash: u64) -> Option<Slot> {
        let position = home(hash, self.homes);
        // SAFETY: the position is a home.
        let slot = position + unsafe { self.group(position) }.matching_control(hash).next()?;
        // SAFETY: a group ends with the last slot at the latest. Saying so spares a check at each use.
        unsafe { std::hint::assert_unchecked(slot < self.capacity()) };
        Some(Slot(slot))
    }

    /// Shows `visit` each record of a key. It may see one twice.
    #[inline(always)]
    pub(super) fn each_record(&self, hash: u64, mut visit: impl FnMut(Slot, u64)) {
        self.probe(hash, |slot, id| {
            if has_hash(id, hash) {
                visit(slot, id);
            }
            false
        });
    }

    fn controls(&self) -> &'a [AtomicU64] {
        &self.words[controls_start(self.homes)..table_words(self.capacity())]
    }

    /// The slots that are filled, each with what the block keeps of its hash.
    pub(super) fn filled(&self) -> impl Iterator<Item = (Slot, u64)> {
        let words = self.controls().iter().map(|word| word.load(Relaxed)).enumerate();
        let slots = words.flat_map(|(index, word)| {
            Group::filled_in(word).map(move |byte| (Slot(index * 8 + byte), word.to_ne_bytes()[byte]))
        });
        slots
            .filter(|(slot, _)| slot.0 < self.capacity())
            .map(|(slot, control)| (slot, stored_hash(self.id(slot), control)))
    }

    /// # Safety
    /// The position is below `homes`.
    #[inline(always)]
    unsafe fn group(&self, position: usize) -> Group {
        // SAFETY: 15 more slots follow the last home, and the control bytes of all are within the words.
        unsafe { Group::load(self.words.as_ptr().add(controls_start(self.homes)).cast::<u8>().add(position)) }
    }

    /// The check costs nothing where the compiler has seen the slot come from a probe.
    #[inline(always)]
    fn slot(&self, Slot(slot): Slot) -> &'a [AtomicU64; SLOT_WORDS] {
        assert!(slot < self.capacity());
        // SAFETY: the slots are within the words.
        unsafe { &*self.words.as_ptr().add(slot * SLOT_WORDS).cast() }
    }

    #[inline(always)]
    pub(super) fn id(&self, slot: Slot) -> u64 {
        Self::load(&self.slot(slot)[0])
    }

    /// A record's state, and whether its time was a booking.
    #[inline(always)]
    pub(super) fn read(&self, slot: Slot) -> (State, bool) {
        let State { time, data } = self.read_as_stored(slot);
        (State { time: time & !BOOKED, data }, time & BOOKED != 0)
    }

    /// A record's state, unless its time was a booking or is after `time`.
    #[inline(always)]
    pub(super) fn read_if_past(&self, slot: Slot, time: u64) -> Option<State> {
        Some(self.read_as_stored(slot)).filter(|state| state.time <= time)
    }

    #[inline(always)]
    pub(super) fn read_unless_booked(&self, slot: Slot) -> Option<State> {
        self.read_if_past(slot, !BOOKED)
    }

    #[inline(always)]
    fn read_as_stored(&self, slot: Slot) -> State {
        let [_, time, first, second] = self.slot(slot);
        State { time: Self::load(time), data: [Self::load(first), Self::load(second)] }
    }

    /// The compiler folds a plain load into the instruction that uses it, as it does no atomic one.
    #[inline(always)]
    fn load(word: &AtomicU64) -> u64 {
        // SAFETY: only the holder of its shard's lock has a view of a private block.
        if M::SHARED { word.load(Relaxed) } else { unsafe { word.as_ptr().read() } }
    }

    #[inline(always)]
    pub(super) fn write(&self, slot: Slot, state: &State, booked: bool) {
        self.store(slot.0 * SLOT_WORDS + 1, &self.slot(slot)[1..], encode(state, booked));
    }

    #[inline(always)]
    pub(super) fn set_id(&self, slot: Slot, id: u64) {
        self.store(slot.0 * SLOT_WORDS, &self.slot(slot)[..1], [id]);
    }

    /// Notes that the record's key has just been refused. That needs no undoing.
    #[inline(always)]
    pub(super) fn mark_active(&self, slot: Slot) {
        let id = self.id(slot);
        if id & ACTIVITY != ACTIVITY {
            self.slot(slot)[0].store(id | ACTIVITY, Relaxed);
        }
    }

    /// Fills a vacant slot. The caller has made sure that there is room.
    #[inline(always)]
    pub(super) fn fill(&self, slot: Slot, hash: u64, id: u64, state: &State, booked: bool) {
        let (index, controls) = self.write_vacant(slot, hash, id, state, booked);
        self.set(index, controls);
    }

    /// Adds a record in the first vacant slot on its way.
    #[inline]
    pub(super) fn insert(&self, hash: u64, id: u64, state: &State, booked: bool) {
        if let Probe::Vacant(slot) = self.probe(hash, |_, _| false) {
            self.fill(slot, hash, id, state, booked);
        }
    }

    /// [`insert`](Self::insert) into a block that is still being built, and so needs no journal.
    #[inline]
    pub(super) fn init_record(&self, hash: u64, id: u64, state: &State, booked: bool) {
        if let Probe::Vacant(slot) = self.probe(hash, |_, _| false) {
            let (index, controls) = self.write_vacant(slot, hash, id, state, booked);
            self.init(index, controls);
        }
    }

    /// The slot does not count until the caller has written the word of control bytes that this returns.
    #[inline(always)]
    fn write_vacant(&self, slot: Slot, hash: u64, id: u64, state: &State, booked: bool) -> (usize, u64) {
        // Room that an undone call used up comes back with the next rebuild.
        self.shape.room.store(self.shape.room.load(Relaxed).saturating_sub(1), Relaxed);
        let [time, first, second] = encode(state, booked);
        for (word, value) in self.slot(slot).iter().zip([id, time, first, second]) {
            word.store(value, Relaxed);
        }
        let (index, mut bytes) = (controls_start(self.homes) + slot.0 / 8, [0; 8]);
        bytes[slot.0 % 8] = control(hash);
        (index, self.get(index) | u64::from_ne_bytes(bytes))
    }

    /// Writes adjacent words, the first of which is at `index`. Iterators here are not always inlined.
    #[inline(always)]
    fn store<const N: usize>(&self, index: usize, words: &[AtomicU64], values: [u64; N]) {
        if M::SHARED {
            let len = self.shape.journal_len.load(Relaxed) as usize;
            let start = self.words.len().wrapping_sub(2 * (len + N));
            let Some(entries) = self.words.get(start..start.wrapping_add(2 * N)) else { return };
            for offset in 0..N {
                entries[2 * offset].store((index + offset) as u64, Relaxed);
                entries[2 * offset + 1].store(words[offset].load(Relaxed), Relaxed);
            }
            self.shape.journal_len.store((len + N) as u32, Release);
        }
        for offset in 0..N {
            // Release keeps each write after its journal entry, for the compiler as for the CPU.
            words[offset].store(values[offset], if M::SHARED { Release } else { Relaxed });
        }
    }
}

#[inline(always)]
fn encode(state: &State, booked: bool) -> [u64; 3] {
    [state.time | if booked { BOOKED } else { 0 }, state.data[0], state.data[1]]
}

/// Copies as many words as both runs have.
///
/// # Safety
/// No other thread uses either run.
pub(crate) unsafe fn copy_words(from: &[AtomicU64], to: &[AtomicU64]) {
    // SAFETY: the runs are that long, and atomics may be written through a shared reference.
    unsafe { std::ptr::copy(from.as_ptr(), to.as_ptr().cast_mut(), from.len().min(to.len())) };
}

/// Undoes the journaled writes, newest first. If it is cut short it can be run again.
pub(crate) fn roll_back(words: &[AtomicU64], journal_len: &AtomicU32) {
    let start = words.len().saturating_sub(2 * journal_len.load(Relaxed) as usize);
    for entry in words[start..].chunks_exact(2) {
        if let Some(word) = words.get(entry[0].load(Relaxed) as usize) {
            word.store(entry[1].load(Relaxed), Release);
        }
    }
    journal_len.store(0, Release);
}

/// A damaged file can send a log anywhere, so an index outside the block reads 0 and writes nothing.
impl<M: Memory> Heap for Block<'_, M> {
    #[inline(always)]
    fn size(&self) -> usize {
        self.words.len()
    }

    #[inline(always)]
    fn get(&self, index: usize) -> u64 {
        #[cold]
        fn outside() -> u64 {
            0
        }
        self.words.get(index).map_or_else(outside, Self::load)
    }

    #[inline(always)]
    fn set(&self, index: usize, value: u64) {
        if let Some(word) = self.words.get(index) {
            self.store(index, std::slice::from_ref(word), [value]);
        }
    }

    #[inline(always)]
    fn init(&self, index: usize, value: u64) {
        if let Some(word) = self.words.get(index) {
            word.store(value, Relaxed);
        }
    }

    fn init_from(&self, index: usize, source: &[AtomicU64]) {
        // SAFETY: both runs are in blocks, of which only the holder of the lock has a view.
        unsafe { copy_words(source, self.run(index, source.len())) };
    }

    #[inline(always)]
    fn run(&self, index: usize, len: usize) -> &[AtomicU64] {
        self.words.get(index..index + len).unwrap_or_default()
    }

    #[inline(always)]
    fn prefetch(&self, index: usize) {
        prefetch(self.words.as_ptr().wrapping_add(index).cast());
    }

    fn allocate(&self, words: usize) -> usize {
        let start = self.shape.heap_top.load(Relaxed);
        self.shape.heap_top.store(start.saturating_add(words as u32), Release);
        start as usize
    }

    #[inline(always)]
    fn checksum_seed(&self) -> Option<u64> {
        M::SHARED.then(|| self.shape.first_tag.load(Relaxed).into())
    }
}
