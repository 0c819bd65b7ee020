//! The slow path of a decision, and `settle`: any limits, keys and costs, in one transaction.

use std::sync::atomic::Ordering::Relaxed;

use arrayvec::ArrayVec;

use super::block::{Block, Slot};
use super::pauses::read_pause;
use super::permits::Permits;
use super::record::{PAUSE_TAG, PAUSED, record_id, tag_of};
use super::stored_rule::StoredRule;
use super::transaction::{Demand, Transaction};
use super::{LockWait, Memory, Table, damaged};
use crate::algorithm::{
    Admission, AnyStrategy, Debit, Kind, LimitState, Mode, PerLimit, State, Strategy, Verdict,
};
use crate::store::compiled::{CompiledLimit, CompiledLimits};
use crate::store::{Change, Correction, LimitRequest};
use crate::{MAX_LIMITS, Result};

/// Where one limit's record of a key is, or is to go.
#[derive(Clone, Copy)]
struct Record<'a> {
    limit: &'a CompiledLimit,
    hash: u64,
    slot: Option<Slot>,
    /// Its tag, if that names the caller's own rule.
    own_tag: Option<u32>,
    /// `PAUSED` or 0.
    flags: u64,
    /// Under a concurrent limit, the units that other processes hold.
    held_by_others: u64,
}

type Loaded<'a, M> = LimitState<'a, Block<'a, M>>;

impl Record<'_> {
    #[inline(always)]
    fn demand<M: Memory>(&self, loaded: &Loaded<'_, M>, heap_words: usize) -> Demand {
        let has_rule = self.own_tag.is_some()
            || (loaded.last_rate.is_none() && loaded.heap.find_rule(self.limit.fingerprint).is_some());
        let (new_slots, new_rules) = (self.slot.is_none().into(), (!has_rule).into());
        Demand { hash: self.hash, new_slots, new_rules, heap_words, writes: 1 }
    }

    #[inline(always)]
    fn save<M: Memory>(&self, loaded: &Loaded<'_, M>) {
        let LimitState { heap: block, mut state, booked, last_rate, .. } = *loaded;
        state.data[0] -= self.held_by_others;
        let tag =
            self.own_tag.unwrap_or_else(|| block.find_or_add_rule(&StoredRule::of(self.limit, last_rate)));
        let id = record_id(self.hash, tag, self.flags);
        let Some(slot) = self.slot else { return block.insert(self.hash, id, &state, booked) };
        block.write(slot, &state, booked);
        if block.id(slot) != id {
            block.set_id(slot, id);
        }
    }
}

impl<M: Memory> Transaction<'_, M> {
    #[inline(always)]
    fn load<'a>(
        &'a self,
        limit: &'a CompiledLimit,
        hash: u64,
        cost: u64,
    ) -> Result<(Loaded<'a, M>, Record<'a>)> {
        let (block, rule, mut paused_until) = (self.block(hash)?, &limit.rule, 0);
        let mut record = Record { limit, hash, slot: None, own_tag: None, flags: 0, held_by_others: 0 };
        block.each_record(hash, |slot, id| {
            if tag_of(id) == PAUSE_TAG {
                let (label, end) = read_pause(&block, slot);
                record.flags |= if end > self.clock { PAUSED } else { 0 };
                paused_until = paused_until.max(if limit.is_under(label) { end } else { 0 });
            } else if block.identity_of(tag_of(id)) == limit.identity {
                record.slot = Some(slot);
            }
        });
        let (mut state, mut booked) = record.slot.map(|slot| block.read(slot)).unwrap_or_default();
        if rule.kind == Kind::Concurrent {
            let permits = Permits::find(&self.table.memory, &block, hash, limit.identity);
            (record.slot, record.held_by_others) = (permits.slot, permits.held_by_others);
            (state, booked) = (State { time: self.clock, data: permits.data }, false);
        }
        let mut last_rate = None;
        match record.slot.map(|slot| tag_of(block.id(slot))) {
            Some(tag) if block.fingerprint_of(tag) == limit.fingerprint => record.own_tag = Some(tag),
            Some(tag) if rule.kind.is_bucket() => {
                last_rate = Some(block.rule(tag).ok_or_else(damaged)?.last_rate())
            }
            _ => {}
        }
        if M::SHARED && !AnyStrategy::is_sound(rule, &state, &block) {
            return Err(damaged());
        }
        let (accepts_at, would_refuse) = (0, false);
        Ok((
            LimitState {
                rule,
                heap: block,
                state,
                last_rate,
                booked,
                paused_until,
                cost,
                accepts_at,
                would_refuse,
            },
            record,
        ))
    }

    #[inline(always)]
    fn debit(&self, at: u64, cost: u64) -> Debit {
        Debit { wall_offset: self.table.memory.header().wall_offset.load(Relaxed), ..Debit::new(at, cost) }
    }
}

impl<M: Memory> Table<M> {
    /// Charges every limit its cost, or none.
    pub(super) fn decide(
        &self,
        compiled: &CompiledLimits,
        requests: &[LimitRequest],
        mode: Mode,
        wait: LockWait,
        verdict: &mut Verdict,
    ) -> Result<()> {
        let mut transaction = Transaction::new(self, wait);
        transaction.lock_keys(requests.iter().map(|request| request.key as u64))?;
        loop {
            // These are large, and so are filled in place and never moved.
            let mut limits = ArrayVec::<_, MAX_LIMITS>::new();
            let mut records = ArrayVec::<_, MAX_LIMITS>::new();
            for (limit, request) in compiled.entries.iter().zip(requests) {
                let (mut loaded, record) = transaction.load(limit, request.key as u64, request.cost)?;
                loaded.prune(transaction.clock);
                limits.push(loaded);
                records.push(record);
            }
            let admission = Admission::find(&mut limits, transaction.clock, mode)?;
            match admission.at {
                _ if mode == Mode::Peek => {}
                None => {
                    let refusers =
                        limits.iter().zip(&records).filter(|(limit, _)| limit.accepts_at > admission.now);
                    refusers.for_each(|(limit, record)| self.note_refusal(limit, record, mode));
                }
                Some(at) => {
                    let mut demands = ArrayVec::<_, MAX_LIMITS>::new();
                    for (limit, record) in
                        limits.iter().zip(&records).filter(|(limit, _)| admission.charges(limit))
                    {
                        demands.push(record.demand(limit, limit.words_to_charge(at)));
                    }
                    if let Some(shortfall) = transaction.shortfall(&demands)? {
                        drop(limits);
                        drop(records);
                        transaction.make_room(shortfall, &demands)?;
                        continue;
                    }
                    for (limit, record) in
                        limits.iter_mut().zip(&records).filter(|(limit, _)| admission.charges(limit))
                    {
                        let debit =
                            Debit { backdate: admission.backdate(mode), ..transaction.debit(at, limit.cost) };
                        limit.charge(admission.now, debit);
                        record.save(limit);
                    }
                    transaction.commit();
                }
            }
            (verdict.allowed, verdict.delay) = (admission.at.is_some(), admission.delay());
            for limit in &limits {
                verdict.statuses.push(limit.status(admission.clock, admission.now));
            }
            return Ok(());
        }
    }

    fn note_refusal(&self, limit: &Loaded<'_, M>, record: &Record<'_>, mode: Mode) {
        match (limit.rule.kind, record.slot) {
            (Kind::Concurrent, _) if mode != Mode::Hit => self.note_permit_waiter(record.hash),
            (_, Some(slot)) => limit.heap.mark_active(slot),
            _ => {}
        }
    }

    pub(super) fn settle(
        &self,
        compiled: &CompiledLimits,
        corrections: &mut [Correction],
        wait: LockWait,
    ) -> Result<()> {
        let mut transaction = Transaction::new(self, wait);
        transaction.lock_keys(corrections.iter().map(|correction| correction.key as u64))?;
        transaction.provide(|transaction| {
            let mut demands = PerLimit::new();
            for &Correction { limit, key, change, amount, .. } in &*corrections {
                let (loaded, record) = transaction.load(&compiled.entries[limit], key as u64, amount)?;
                let at = transaction.clock.max(loaded.state.time);
                match change {
                    Change::Extra => {
                        loaded.check_reach(transaction.clock, at)?;
                        demands.push(record.demand(&loaded, loaded.words_to_charge(at)));
                    }
                    Change::Refund if record.slot.is_some() => {
                        let LimitState { rule, state, heap, .. } = &loaded;
                        let demand = record.demand(&loaded, AnyStrategy::words_to_refund(rule, state, heap));
                        demands.push(Demand {
                            writes: AnyStrategy::writes_to_refund(rule, state, heap),
                            ..demand
                        });
                    }
                    Change::Refund => {}
                }
            }
            Ok(demands)
        })?;
        for Correction { limit, key, change, amount, at } in corrections {
            let (mut loaded, mut record) =
                transaction.load(&compiled.entries[*limit], *key as u64, *amount)?;
            let now =
                if loaded.booked { transaction.clock } else { transaction.clock.max(loaded.state.time) };
            match (change, record.slot) {
                (Change::Extra, _) => {
                    loaded.charge(now, transaction.debit(now.max(loaded.state.time), *amount));
                    *at = AnyStrategy::charged_at(loaded.rule, &loaded.state);
                }
                (Change::Refund, None) => continue,
                (Change::Refund, Some(slot)) => {
                    loaded.refund(now, *at);
                    // A refund is no charge, so the key is still judged by the numbers that it had.
                    record.own_tag = loaded.last_rate.is_none().then(|| tag_of(loaded.heap.id(slot)));
                }
            }
            record.save(&loaded);
            self.memory.shard(record.hash).full_until.store(0, Relaxed);
        }
        transaction.commit();
        Ok(())
    }
}
