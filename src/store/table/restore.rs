//! Reading the records of a file that no process has open, and putting them in a new table.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::block::Block;
use super::record::{PAUSE_TAG, PAUSED, record_id, tag_of};
use super::stored_rule::StoredRule;
use super::transaction::{Demand, Transaction};
use super::{LockWait, Memory, Shape, Table};
use crate::Result;
use crate::algorithm::{AnyStrategy, Kind, SlidingWindow, State, Strategy};

pub(crate) struct SavedRecord {
    /// Its low byte picks the shard.
    pub hash: u64,
    /// `None` for a pause.
    pub rule: Option<StoredRule>,
    pub state: State,
    pub booked: bool,
    pub paused: bool,
    /// The entries of a sliding window that has them on the heap.
    pub log: Option<Vec<(u64, u64)>>,
}

impl SavedRecord {
    /// The record with its log; `None` if it is not whole. A block of version 2 has no shape.
    pub(crate) fn with_log<M: Memory>(self, block: &[AtomicU64], shape: Option<&Shape>) -> Option<Self> {
        let no_shape = Shape::default();
        let heap = &Block::<M>::new(block, 1, shape.unwrap_or(&no_shape))?;
        let Some(StoredRule { rule, .. }) = &self.rule else { return Some(self) };
        if rule.kind == Kind::SlidingWindow && SlidingWindow::ring_capacity(&self.state).is_some() {
            let log = match shape {
                Some(_) => SlidingWindow::read_log(&self.state, self.booked, heap),
                None => SlidingWindow::read_version2_log(&self.state, heap),
            }?;
            return Some(Self { log: Some(log), ..self });
        }
        AnyStrategy::is_sound(rule, &self.state, heap).then_some(self)
    }
}

/// The records of a block whose pages may be of different ages; `None` for each that is there but not whole.
/// Permits ended with their processes, and are left out.
pub(crate) fn read_block<M: Memory>(
    words: &[AtomicU64],
    shape: &Shape,
    shard: usize,
) -> Vec<Option<SavedRecord>> {
    let Some(block) = Block::<M>::new(words, shape.homes.load(Relaxed), shape) else { return Vec::new() };
    let tags = shape.first_tag.load(Relaxed)..shape.end_tag.load(Relaxed);
    let read = |(slot, hash)| {
        let (id, (state, booked)) = (block.id(slot), block.read(slot));
        let mut is_reachable = false;
        block.each_record(hash, |found, _| is_reachable |= found == slot);
        let rule = match tag_of(id) {
            _ if !is_reachable => return None,
            PAUSE_TAG if id & PAUSED != 0 && state.data[1] == 0 => None,
            tag if tags.contains(&tag) => {
                Some(block.rule(tag).filter(|it| it.rule.kind != Kind::Concurrent)?)
            }
            _ => return None,
        };
        let record = SavedRecord {
            hash: hash | shard as u64,
            rule,
            state,
            booked,
            paused: id & PAUSED != 0,
            log: None,
        };
        Some(record.with_log::<M>(words, Some(shape)))
    };
    block.filled().filter_map(read).collect()
}

impl<M: Memory> Table<M> {
    /// Adds a record. On a clock that stands at 0, making room for it can neither drop nor evict another.
    pub(crate) fn restore(&self, record: &SavedRecord) -> Result<()> {
        let (hash, shard) = (record.hash, self.memory.shard(record.hash));
        let mut transaction = Transaction::on_shard(self, shard, LockWait::NEVER)?;
        let is_new = |rule: &StoredRule| {
            transaction.block(hash).is_ok_and(|block| block.find_rule(rule.fingerprint()).is_none())
        };
        let demand = Demand {
            hash,
            new_slots: 1,
            new_rules: record.rule.as_ref().is_some_and(is_new).into(),
            heap_words: record.log.as_ref().map_or(0, |log| SlidingWindow::words_to_write(log)),
            writes: 1,
        };
        if let Some((_, mut need)) = transaction.shortfall(&[demand])? {
            need.rules = 1;
            transaction.grow_or_evict(shard, need, &[], false)?;
        }
        let block = transaction.block(hash)?;
        let tag = record.rule.map_or(PAUSE_TAG, |rule| block.find_or_add_rule(&rule));
        let state = record
            .log
            .as_ref()
            .map_or(record.state, |log| SlidingWindow::write_log(log, record.state.time, &block));
        let flags = if record.paused || record.rule.is_none() { PAUSED } else { 0 };
        block.init_record(hash, record_id(hash, tag, flags), &state, record.booked);
        Ok(())
    }
}
