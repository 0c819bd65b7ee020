//! Which records of a block are worth keeping, and copying them to another.

use super::Memory;
use super::block::{Block, Slot};
use super::permits::owner_of;
use super::record::{ACTIVITY, PAUSE_TAG, control, flags_of, record_id, stored_hash, tag_of};
use super::stored_rule::StoredRule;
use crate::algorithm::{AnyStrategy, Kind, Relocation, Rule, SlidingWindow, State, Strategy};

const HOUR_NS: u64 = 3_600_000_000_000;

/// A record that is not idle.
#[derive(Clone, Copy)]
pub(super) struct Live {
    /// As the block keeps it.
    pub hash: u64,
    pub slot: Slot,
    pub tag: u32,
    /// What its log takes in a new block.
    pub heap_words: u32,
}

/// What a new block must hold.
#[derive(Clone, Copy, Default)]
pub(super) struct Contents {
    pub records: usize,
    pub rules: usize,
    pub heap_words: usize,
}

pub(super) struct Scan {
    pub live: Vec<Live>,
    pub contents: Contents,
    pub idle: usize,
    /// How long the live records have to go, on average, counting an hour at most.
    pub mean_life: u64,
    pub now: u64,
    /// Whether the copy counts the records' activity down.
    pub ages: bool,
    relocation: Relocation,
    /// The keys whose logs get room for costs other than 1.
    weighed: Vec<u64>,
    first_tag: u32,
    /// By tag: each rule, unless it is damaged, and how many live records have it.
    rules: Vec<(Option<StoredRule>, usize)>,
}

/// As much of each hash as a block keeps.
pub(super) fn stored_hashes(hashes: &[u64]) -> Vec<u64> {
    hashes.iter().map(|&hash| stored_hash(hash, control(hash))).collect()
}

impl Scan {
    /// Counts as live the records that have been idle for less than `grace`.
    pub(super) fn new<M: Memory>(
        memory: &M,
        block: &Block<'_, M>,
        (now, grace): (u64, u64),
        relocation: Relocation,
        weighed: &[u64],
    ) -> Self {
        let mut scan = Self {
            live: Vec::with_capacity(block.capacity()),
            contents: Contents::default(),
            idle: 0,
            mean_life: 0,
            now,
            ages: false,
            relocation,
            weighed: stored_hashes(weighed),
            first_tag: block.tags().start,
            rules: block.tags().map(|tag| (block.rule(tag), 0)).collect(),
        };
        let mut life = 0u64;
        block.filled().for_each(|(slot, hash)| {
            let (tag, (state, _)) = (tag_of(block.id(slot)), block.read(slot));
            let idle_at = match scan.rule(tag) {
                Some(rule) if rule.kind == Kind::Concurrent => {
                    let is_held = state.data[0] > 0 && memory.is_alive(owner_of(&state));
                    if is_held { now + 1 } else { 0 }
                }
                Some(rule) if AnyStrategy::is_sound(rule, &state, block) => {
                    AnyStrategy::idle_at(rule, &state, block)
                }
                None if tag == PAUSE_TAG => state.time,
                _ => 0,
            };
            if idle_at <= now.saturating_sub(grace) {
                scan.idle += 1;
                return;
            }
            let record = Live { hash, slot, tag, heap_words: 0 };
            scan.add(Live { heap_words: scan.log_words(block, &record, &state), ..record });
            life = life.saturating_add(idle_at.saturating_sub(now).min(HOUR_NS));
        });
        Self { mean_life: life / scan.live.len().max(1) as u64, ..scan }
    }

    #[inline]
    pub(super) fn rule(&self, tag: u32) -> Option<&Rule> {
        Some(&self.rules.get(tag.wrapping_sub(self.first_tag) as usize)?.0.as_ref()?.rule)
    }

    #[inline]
    fn add(&mut self, record: Live) {
        if let Some((_, uses)) = self.rules.get_mut(record.tag.wrapping_sub(self.first_tag) as usize) {
            self.contents.rules += usize::from(*uses == 0);
            *uses += 1;
        }
        self.contents.records += 1;
        self.contents.heap_words += record.heap_words as usize;
        self.live.push(record);
    }

    /// Takes a record out of the contents. The caller takes it out of `live`.
    pub(super) fn subtract(&mut self, record: Live) {
        if let Some((_, uses)) = self.rules.get_mut(record.tag.wrapping_sub(self.first_tag) as usize) {
            *uses -= 1;
            self.contents.rules -= usize::from(*uses == 0);
        }
        self.contents.records -= 1;
        self.contents.heap_words -= record.heap_words as usize;
    }

    /// The rule of a record that has a log on the heap, and how that is to be laid out.
    #[inline]
    fn log(&self, record: &Live, state: &State) -> Option<(&Rule, Relocation)> {
        let rule = self.rule(record.tag).filter(|rule| rule.kind == Kind::SlidingWindow)?;
        SlidingWindow::ring_capacity(state)?;
        Some((rule, Relocation { weighted: self.weighed.contains(&record.hash), ..self.relocation }))
    }

    #[inline]
    fn log_words<M: Memory>(&self, block: &Block<'_, M>, record: &Live, state: &State) -> u32 {
        let words = self.log(record, state).map_or(0, |(rule, how)| {
            SlidingWindow::words_to_relocate(rule, state, block, self.now.max(state.time), how)
        });
        words.try_into().unwrap_or(u32::MAX)
    }

    /// Has the copy merge each log that has more entries than this.
    pub(super) fn merge_logs<M: Memory>(&mut self, block: &Block<'_, M>, max_entries: usize) {
        self.relocation.max_entries = max_entries;
        for index in 0..self.live.len() {
            let record = self.live[index];
            if record.heap_words > 0 {
                self.live[index].heap_words = self.log_words(block, &record, &block.read(record.slot).0);
                self.contents.heap_words += self.live[index].heap_words as usize;
                self.contents.heap_words -= record.heap_words as usize;
            }
        }
    }

    /// Copies the live records to an empty block that has room for them.
    pub(super) fn copy<M: Memory>(&self, from: &Block<'_, M>, to: &Block<'_, M>) {
        let new_tag = |(rule, uses): &(Option<StoredRule>, usize)| {
            rule.filter(|_| *uses > 0).map(|rule| to.add_rule(&rule))
        };
        let new_tags: Vec<_> = self.rules.iter().map(new_tag).collect();
        for record in &self.live {
            let (mut flags, (mut state, booked)) = (flags_of(from.id(record.slot)), from.read(record.slot));
            if let Some((rule, how)) = self.log(record, &state) {
                state = SlidingWindow::relocate(rule, &state, (from, to), self.now.max(state.time), how);
            }
            if self.ages && flags & ACTIVITY != 0 {
                flags -= 1 << ACTIVITY.trailing_zeros();
            }
            let tag = new_tags.get(record.tag.wrapping_sub(self.first_tag) as usize).copied().flatten();
            to.init_record(
                record.hash,
                record_id(record.hash, tag.unwrap_or(PAUSE_TAG), flags),
                &state,
                booked,
            );
        }
    }

    /// The number of keys that the live records belong to.
    pub(super) fn keys(mut self) -> usize {
        let is_one_rate = |rule: &Rule| self.contents.rules == 1 && rule.kind != Kind::Concurrent;
        if !self.live.iter().all(|record| self.rule(record.tag).is_some_and(is_one_rate)) {
            self.live.sort_unstable_by_key(|record| record.hash);
            self.live.dedup_by_key(|record| record.hash);
        }
        self.live.len()
    }
}
