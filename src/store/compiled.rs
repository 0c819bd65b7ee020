//! A limiter's limits as stores see them, and how a call's keys and costs are shared out among them.

use std::borrow::Cow;

use rapidhash::v3::rapidhash_v3;

use super::current::Dispatch;
use super::{LimitRequest, Store, Target};
use crate::algorithm::{Kind, LimitStatus, PerLimit, Rule};
use crate::clock::NEVER;
use crate::limit::quote;
use crate::{Cost, Error, ErrorKind, Key, Limit, Limits, MAX_COST, MAX_LIMITS, Result};

/// The label of a limit that has none, and the scope of a pause that holds for every label.
pub(crate) const NO_LABEL: u64 = 0;

pub(crate) struct CompiledLimits {
    pub limits: Limits,
    pub entries: Vec<CompiledLimit>,
    /// A copy, which spares the fast path a pointer.
    pub first: CompiledLimit,
    pub dispatch: Dispatch,
}

#[derive(Clone, Copy)]
pub(crate) struct CompiledLimit {
    pub rule: Rule,
    /// Limits with one identity share their usage.
    pub identity: u64,
    pub label: u64,
    /// Stands for the identity and the numbers together.
    pub fingerprint: u64,
}

impl CompiledLimit {
    fn new(limit: &Limit) -> Self {
        let (rule, identity) = (Rule::of(limit), fingerprint(&limit.identity()));
        let label = limit.label().map_or(NO_LABEL, fingerprint);
        Self { rule, identity, label, fingerprint: rule_fingerprint(identity, &rule, None) }
    }

    /// Whether a pause or a reset with this label covers the limit.
    #[inline]
    pub(super) fn is_under(&self, label: u64) -> bool {
        label == NO_LABEL || label == self.label
    }
}

/// A number that stands for a label or an identity. It is stored, so it never changes; it is never 0 or 1.
pub(crate) fn fingerprint(text: &str) -> u64 {
    rapidhash_v3(text.as_bytes()).max(2)
}

/// It is stored too.
pub(super) fn rule_fingerprint(identity: u64, rule: &Rule, debt: Option<u64>) -> u64 {
    let numbers = [identity, rule.count, rule.max_cost, debt.unwrap_or(u64::MAX)];
    rapidhash_v3(numbers.map(u64::to_le_bytes).as_flattened()).max(1)
}

pub(crate) fn check_cost(cost: u64) -> Result<u64> {
    if cost <= MAX_COST {
        return Ok(cost);
    }
    Err(Error::new(ErrorKind::Range, format!("a cost is from 0 to 2^48, not {cost}")))
}

/// An error unless every label is known and none is given twice.
pub(crate) fn check_labels<T>(pairs: &[(Cow<'_, str>, T)], is_known: impl Fn(&str) -> bool) -> Result<()> {
    for (index, (label, _)) in pairs.iter().enumerate() {
        if !is_known(label) {
            return Err(Error::new(ErrorKind::Label, format!("no limit has the label {}", quote(label))));
        }
        if pairs[..index].iter().any(|(earlier, _)| earlier == label) {
            return Err(Error::new(ErrorKind::Label, format!("the label {} is given twice", quote(label))));
        }
    }
    Ok(())
}

impl CompiledLimits {
    pub(crate) fn new(limits: Limits) -> Self {
        let entries: Vec<_> = limits.iter().map(CompiledLimit::new).collect();
        Self { first: entries[0], dispatch: Dispatch::of(&entries), entries, limits }
    }

    /// Whether a call that is admitted holds a permit.
    #[inline]
    pub(crate) fn has_concurrent(&self) -> bool {
        self.dispatch == Dispatch::WithPermits
    }

    /// One limit's share of a cost; `None` if that names a label that is unknown, or one twice.
    #[inline(always)]
    pub(crate) fn cost_of(&self, cost: &Cost<'_>, index: usize) -> Option<u64> {
        match cost {
            Cost::One(cost) => Some(*cost),
            Cost::ByLabel(costs) => self.cost_by_label(costs, index),
        }
    }

    #[inline(never)]
    fn cost_by_label(&self, costs: &[(Cow<'_, str>, u64)], index: usize) -> Option<u64> {
        let is_valid = index > 0 || self.check_labels(costs).is_ok();
        is_valid.then(|| Pairs::new(costs).find(self.limits[index].label()).map_or(1, |cost| *cost))
    }

    /// The index of the limit with the longest wait, or else the least remaining. A dry run comes last.
    #[inline(always)]
    pub(crate) fn binding_limit(&self, statuses: &[LimitStatus]) -> usize {
        if statuses.len() == 1 {
            return 0;
        }
        let mut tightest = (0, (u64::MAX, u64::MAX));
        for (index, (status, entry)) in statuses.iter().zip(&self.entries).enumerate() {
            // Nothing has 2^62 remaining.
            let rank = u64::from(entry.rule.dry_run) << 63
                | u64::from(!status.would_refuse) << 62
                | status.remaining;
            let looseness = (NEVER - status.retry_after, rank);
            if looseness < tightest.1 {
                tightest = (index, looseness);
            }
        }
        tightest.0
    }

    /// One limit's key.
    pub(crate) fn key_of<'a>(&self, key: &'a Key<'_>, index: usize) -> Option<&'a [u8]> {
        match key {
            Key::One(key) => Some(key),
            Key::ByLabel(keys) => Pairs::new(keys).find(self.limits[index].label()).map(|key| &**key),
        }
    }

    /// The key and the cost for each limit.
    pub(crate) fn requests(
        &self,
        store: &dyn Store,
        key: &Key<'_>,
        cost: &Cost<'_>,
    ) -> Result<PerLimit<LimitRequest>> {
        let mut requests = PerLimit::new();
        self.add_requests(store, key, cost, &mut requests).map(|()| requests)
    }

    /// [`requests`](Self::requests), written in place.
    #[inline(always)]
    pub(crate) fn add_requests(
        &self,
        store: &dyn Store,
        key: &Key<'_>,
        cost: &Cost<'_>,
        requests: &mut PerLimit<LimitRequest>,
    ) -> Result<()> {
        let (one_key, keys) = match key {
            Key::One(key) => (Some(store.identify(key)), &[][..]),
            Key::ByLabel(keys) => (None, &keys[..]),
        };
        let (one_cost, costs) = match cost {
            Cost::One(cost) => (*cost, &[][..]),
            Cost::ByLabel(costs) => (1, &costs[..]),
        };
        let (mut keys, mut costs) = (Pairs::new(keys), Pairs::new(costs));
        for limit in self.limits.iter() {
            let Some(key) = one_key.or_else(|| Some(store.identify(keys.find(limit.label())?))) else {
                break;
            };
            requests
                .push(LimitRequest { key, cost: costs.find(limit.label()).map_or(one_cost, |cost| *cost) });
        }
        if !(keys.are_all_found() && costs.are_all_found()) {
            self.check_labels(costs.all)?;
            self.check_labels(keys.all)?;
        }
        for (index, entry) in self.entries.iter().enumerate() {
            let LimitRequest { cost, .. } =
                *requests.get(index).ok_or_else(|| no_key(self.limits[index].label()))?;
            if cost > entry.rule.max_cost {
                self.check_large_cost(index, cost)?;
            }
        }
        Ok(())
    }

    /// Tells a cost that is an error from one that merely never fits.
    #[cold]
    fn check_large_cost(&self, index: usize, cost: u64) -> Result<()> {
        check_cost(cost)?;
        let rule = &self.entries[index].rule;
        if rule.kind == Kind::LeakyBucket && rule.count > 0 && !rule.has_capacity && !rule.dry_run {
            let message =
                format!("a cost of {cost} would take over 100 years to drain at {}", self.limits[index]);
            return Err(Error::new(ErrorKind::Range, message));
        }
        Ok(())
    }

    /// The keys that `reset` or `pause` is given, which need not name every label.
    pub(crate) fn targets(&self, store: &dyn Store, key: &Key<'_>) -> Result<PerLimit<Target>> {
        let target = |label, key: &[u8]| Target { label, key: store.identify(key) };
        match key {
            Key::One(key) => Ok([target(NO_LABEL, key)].into_iter().collect()),
            Key::ByLabel(keys) if keys.is_empty() => Err(no_key(None)),
            Key::ByLabel(keys) => {
                self.check_labels(keys)?;
                Ok(keys.iter().map(|(label, key)| target(fingerprint(label), key)).collect())
            }
        }
    }

    fn check_labels<T>(&self, pairs: &[(Cow<'_, str>, T)]) -> Result<()> {
        check_labels(pairs, |label| self.limits.iter().any(|limit| limit.label() == Some(label)))
    }
}

/// Keys or costs by label. If each is found for some limit, none is unknown or given twice.
struct Pairs<'a, T> {
    all: &'a [(Cow<'a, str>, T)],
    /// A bit for each.
    found: u64,
}

impl<'a, T> Pairs<'a, T> {
    fn new(all: &'a [(Cow<'a, str>, T)]) -> Self {
        Self { all, found: 0 }
    }

    #[inline(always)]
    fn find(&mut self, label: Option<&str>) -> Option<&'a T> {
        let index = self.all.iter().take(MAX_LIMITS).position(|(given, _)| Some(&**given) == label)?;
        self.found |= 1 << index;
        Some(&self.all[index].1)
    }

    fn are_all_found(&self) -> bool {
        self.all.len() <= MAX_LIMITS && self.found == (1 << self.all.len()) - 1
    }
}

#[cold]
fn no_key(label: Option<&str>) -> Error {
    let which = label.map_or("any label".into(), |label| format!("the label {}", quote(label)));
    Error::new(ErrorKind::Label, format!("no key is given for {which}"))
}
