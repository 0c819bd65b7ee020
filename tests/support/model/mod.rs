//! A naive limiter. It keeps every charge, and finds each time by searching for where a definition starts to hold.

mod ledger;

use std::collections::{HashMap, HashSet};

use ledger::Ledger;
use rlimit::{Algorithm, ErrorKind, Limit, Limits, MAX_COST, ManualClock};

use super::script::{Answer, Each, Figures, NEVER, Op, Step, Verb};

/// 100 years.
pub const HORIZON: i128 = 36_525 * 86_400_000_000_000;
/// Later than any time that can be given.
const END: i128 = 1 << 66;
const MAX_DEBT: i128 = 1 << 52;

type Outcome<T> = Result<T, ErrorKind>;

pub fn identity(limit: &Limit) -> String {
    let options = match limit.algorithm() {
        Algorithm::FixedWindow { offset } => format!("{offset:?}"),
        Algorithm::TokenBucket { refill, .. } => refill.to_string(),
        _ => String::new(),
    };
    format!("{:?} {} {:?} {options}", limit.label(), limit.algorithm().name(), limit.period())
}

/// A leaky bucket with no capacity takes any cost that drains within 100 years.
fn is_in_range(limit: &Limit, cost: u64) -> bool {
    let is_unbounded = limit.algorithm() == Algorithm::LeakyBucket { capacity: None } && limit.count() > 0;
    let drains = i128::from(cost) * limit.period().as_nanos() as i128 <= HORIZON * i128::from(limit.count());
    cost <= MAX_COST && (drains || !is_unbounded)
}

/// What one call was charged under one limit: a time and a cost for the call, and for each extra.
#[derive(Clone)]
struct Bill {
    identity: String,
    key: String,
    charges: Vec<(i128, i128)>,
}

/// One limit's share of a call.
struct Part {
    key: String,
    cost: i128,
    ledger: Ledger,
    paused_until: i128,
}

#[derive(Clone)]
pub struct Model {
    pub limits: Limits,
    pub now: i128,
    tick: i128,
    ledgers: HashMap<(String, String), Ledger>,
    /// By label, or `None` for every label, and key.
    pauses: HashMap<(Option<String>, String), i128>,
    bills: HashMap<usize, Vec<Bill>>,
}

impl Model {
    pub fn new(limits: &str, tick: u64) -> Self {
        let (ledgers, pauses, bills) = Default::default();
        Self { limits: limits.parse().unwrap(), now: 0, tick: tick.into(), ledgers, pauses, bills }
    }

    /// Every answer that is right: there are several when limits bind equally.
    pub fn play(&mut self, step: &Step) -> Vec<Answer> {
        self.now = self.now.max(step.at.into());
        self.answers(step).unwrap_or_else(|kind| vec![Answer::Failed(kind)])
    }

    /// Whether the step was admitted, and no key of its has been forgotten since.
    pub fn can_settle(&self, id: usize) -> bool {
        self.bills.contains_key(&id)
    }

    fn answers(&mut self, step: &Step) -> Outcome<Vec<Answer>> {
        match &step.op {
            Op::Call(Verb::Allow, key, cost) => {
                return Ok(vec![Answer::Allowed(vec![self.allow(key, cost)?])]);
            }
            Op::Call(verb, key, cost) => {
                return Ok(self.call(step.id, *verb, key, cost)?.into_iter().map(Answer::Decided).collect());
            }
            Op::AllowMany(keys, cost) => {
                let allowed = keys.iter().map(|key| self.allow(&Each::All(key.clone()), cost));
                return Ok(vec![Answer::Allowed(allowed.collect::<Outcome<_>>()?)]);
            }
            Op::CountKeys => return Ok(vec![Answer::Keys(self.count_keys())]),
            Op::Settle(id, cost) => self.settle(*id, cost)?,
            Op::Pause(key, duration) => self.pause(key, (*duration).into())?,
            Op::Reset(key) => self.forget(|label, its_key| key.get(label).is_some_and(|key| key == its_key)),
            Op::Clear => self.forget(|_, _| true),
            Op::SetLimits(limits) => self.set_limits(limits.parse().unwrap()),
        }
        Ok(vec![Answer::Done])
    }

    /// The first tick from `start` at which `holds`, which then goes on holding.
    fn first(&self, start: i128, holds: impl Fn(i128) -> bool) -> i128 {
        let (mut low, mut high) = (start / self.tick, END / self.tick);
        if holds(start) {
            return start;
        }
        while low < high {
            let middle = (low + high) / 2;
            if holds(middle * self.tick) { high = middle } else { low = middle + 1 }
        }
        low * self.tick
    }

    fn until(&self, time: i128) -> u64 {
        if time >= NEVER.into() { NEVER } else { (time - self.now).max(0) as u64 }
    }

    fn parts(&self, key: &Each<String>, cost: &Each<u64>) -> Outcome<Vec<Part>> {
        let part = |limit: &Limit| {
            let key = key.get(limit.label()).ok_or(ErrorKind::Label)?.clone();
            let cost = Some(*cost.get(limit.label()).unwrap_or(&1)).filter(|&cost| is_in_range(limit, cost));
            let ledger = self.ledgers.get(&(identity(limit), key.clone())).cloned();
            let pause = |label: Option<&str>| self.pauses.get(&(label.map(Into::into), key.clone())).copied();
            Ok(Part {
                cost: cost.ok_or(ErrorKind::Range)?.into(),
                ledger: ledger.unwrap_or_else(|| Ledger::new(limit, self.tick)),
                paused_until: pause(None).max(pause(limit.label())).unwrap_or(0),
                key,
            })
        };
        self.limits.iter().map(part).collect()
    }

    fn allow(&mut self, key: &Each<String>, cost: &Each<u64>) -> Outcome<bool> {
        Ok(self.call(usize::MAX, Verb::Hit, key, cost)?[0].allowed)
    }

    fn call(&mut self, id: usize, verb: Verb, key: &Each<String>, cost: &Each<u64>) -> Outcome<Vec<Figures>> {
        let mut parts = self.parts(key, cost)?;
        let is_free = parts.iter().all(|part| part.cost == 0);
        let own_turn = |Part { cost, ledger, paused_until, .. }: &Part| {
            let start = self.now.max(*paused_until).max(if is_free { 0 } else { ledger.booked });
            self.first(start, |time| *cost == 0 || ledger.fits(time, *cost))
        };
        let turns: Vec<_> = parts.iter().map(own_turn).collect();
        let turn = *turns.iter().max().unwrap();
        let waits: Vec<_> =
            parts.iter().zip(&turns).map(|(part, &turn)| self.wait_of(verb, part, turn)).collect();
        let allowed = waits.iter().all(|&wait| wait == 0);

        if allowed && verb != Verb::Peek {
            let waited = turn > self.now;
            let from = if matches!(verb, Verb::Wait(_)) { turn } else { self.now };
            if matches!(verb, Verb::Wait(_)) && turn > ManualClock::MAX_NS.into() || turn - from > HORIZON {
                return Err(ErrorKind::Range);
            }
            self.now = from;
            for part in parts.iter_mut().filter(|part| part.cost > 0 || !is_free && turn > from) {
                part.ledger.charge(turn, id, part.cost, waited);
                self.check_reach(&part.ledger, part.cost)?;
            }
            let bills = parts.iter().map(|Part { key, cost, ledger, .. }| {
                self.ledgers.insert((identity(&ledger.limit), key.clone()), ledger.clone());
                Bill { identity: identity(&ledger.limit), key: key.clone(), charges: vec![(turn, *cost)] }
            });
            let bills = bills.collect();
            self.bills.insert(id, bills);
        }
        let figures = parts.iter().enumerate().map(|(limit, part)| {
            let Part { ledger, paused_until, .. } = part;
            let blocked_until = ledger.booked.max(*paused_until).max(self.now);
            Figures {
                allowed,
                retry_after: match verb {
                    Verb::Wait(_) if !allowed => self.until(turns[limit]),
                    _ => waits[limit],
                },
                delay: if allowed { self.until(turn) } else { 0 },
                limit,
                remaining: if blocked_until > self.now { 0 } else { ledger.remaining(self.now) as u64 },
                reset_after: self.until(self.first(blocked_until, |time| ledger.is_idle(time))),
            }
        });
        let mut figures: Vec<_> = figures.collect();
        let tightness = |it: &Figures| if allowed { NEVER - it.remaining } else { it.retry_after };
        let tightest = figures.iter().map(tightness).max().unwrap();
        figures.retain(|figures| tightness(figures) == tightest);
        Ok(figures)
    }

    /// How long until this limit would accept the call, whose turn under it is `turn`.
    fn wait_of(&self, verb: Verb, part: &Part, turn: i128) -> u64 {
        let Part { cost, ledger, .. } = part;
        let (room, timeout) = match verb {
            Verb::Reserve(None) if *cost <= ledger.most() => (self.room(part), None),
            _ if self.until(turn) == NEVER => return NEVER,
            Verb::Reserve(timeout) => (self.room(part), timeout),
            Verb::Wait(timeout) => (self.room_in_queue(part), timeout),
            _ => return self.until(turn),
        };
        self.until(room.max(timeout.map_or(0, |timeout| turn - i128::from(timeout))))
    }

    /// When a leaky bucket has the capacity for the part.
    fn room(&self, Part { cost, ledger, .. }: &Part) -> i128 {
        self.first(self.now, |time| *cost == 0 || ledger.has_capacity(time, *cost))
    }

    /// The same for a waiter, whose queue measures units in whole ticks of draining.
    fn room_in_queue(&self, Part { cost, ledger, .. }: &Part) -> i128 {
        let drained_at = self.first(self.now, |time| ledger.is_idle(time));
        ledger.ticks_to_spare(*cost).filter(|_| *cost > 0).map_or(0, |ticks| drained_at - ticks * self.tick)
    }

    /// A charge may not leave a bucket more than 100 years from idle, or any key too deep in debt.
    fn check_reach(&self, ledger: &Ledger, cost: i128) -> Outcome<()> {
        let drains = ledger.is_bucket() && ledger.limit.count() > 0;
        let too_far = drains && !ledger.is_idle(self.now + HORIZON) || ledger.units(self.now) > MAX_DEBT;
        if cost > 0 && too_far { Err(ErrorKind::Range) } else { Ok(()) }
    }

    fn settle(&mut self, id: usize, cost: &Each<u64>) -> Outcome<()> {
        let (mut bills, mut ledgers) =
            (self.bills.get(&id).ok_or(ErrorKind::Settle)?.clone(), self.ledgers.clone());
        for bill in &mut bills {
            let Some(ledger) = ledgers.get_mut(&(bill.identity.clone(), bill.key.clone())) else { continue };
            let Some(&wanted) = cost.get(ledger.limit.label()) else { continue };
            let extra = i128::from(wanted) - bill.charges.iter().map(|charge| charge.1).sum::<i128>();
            if extra > 0 {
                let at = self.now.max(ledger.booked);
                ledger.charge(at, id, extra, false);
                self.check_reach(ledger, extra)?;
                match bill.charges.iter_mut().find(|charge| charge.0 == at) {
                    Some(charge) => charge.1 += extra,
                    None => bill.charges.push((at, extra)),
                }
            } else {
                ledger.refund(self.now, id, &mut bill.charges, -extra);
            }
        }
        self.bills.insert(id, bills);
        self.ledgers = ledgers;
        Ok(())
    }

    fn pause(&mut self, key: &Each<String>, duration: i128) -> Outcome<()> {
        if duration > HORIZON {
            return Err(ErrorKind::Range);
        }
        for limit in self.limits.iter() {
            if let Some(key) = key.get(limit.label()) {
                let until = self.pauses.entry((limit.label().map(Into::into), key.clone())).or_default();
                *until = (self.now + duration).max(*until);
            }
        }
        Ok(())
    }

    fn forget(&mut self, is_named: impl Fn(Option<&str>, &str) -> bool) {
        self.pauses.retain(|(label, key), _| !is_named(label.as_deref(), key));
        let gone = self.ledgers.extract_if(|(_, key), ledger| is_named(ledger.limit.label(), key));
        let gone: HashSet<_> = gone.map(|(place, _)| place).collect();
        let is_gone = |bill: &Bill| gone.contains(&(bill.identity.clone(), bill.key.clone()));
        self.bills.retain(|_, bills| !bills.iter().any(is_gone));
    }

    fn set_limits(&mut self, limits: Limits) {
        self.ledgers.retain(|(its_identity, _), ledger| {
            let kept = limits.iter().find(|limit| identity(limit) == *its_identity);
            kept.inspect(|limit| ledger.set_limit(self.now, limit)).is_some()
        });
        self.limits = limits;
    }

    fn count_keys(&self) -> u64 {
        let used =
            self.ledgers.iter().filter(|(_, ledger)| !ledger.is_idle(self.now)).map(|((_, key), _)| key);
        let paused = self.pauses.iter().filter(|(_, until)| **until > self.now).map(|((_, key), _)| key);
        used.chain(paused).collect::<HashSet<_>>().len() as u64
    }
}
