//! What a store counts.

use std::collections::BTreeMap;

use super::KeyId;
use super::compiled::CompiledLimits;
use crate::algorithm::LimitStatus;

/// The refusals of any further limits are counted together, as [`OTHER`].
pub(crate) const MAX_COUNTED_IDENTITIES: usize = 64;
pub(crate) const OTHER: &str = "other";

/// The decisions of every process that shares a store. A wait counts once, and a peek not at all.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counters {
    /// The calls that were admitted.
    pub admitted: u64,
    /// The calls that were refused.
    pub refused: u64,
    /// The keys that a full store forgot while they still had usage.
    pub evicted: u64,
    /// The calls of this limiter, in this process, that the store failed.
    pub store_errors: u64,
    /// By [identity](crate::Limit::identity_text), the refusals that a limit bound or, in a dry run, would have
    /// made. Past 64 identities, the rest are under `other`.
    pub refused_by: BTreeMap<String, u64>,
}

impl Counters {
    pub(super) fn add_refusals(&mut self, identity: String, refusals: u64, is_dry_run: bool) {
        if refusals > 0 {
            let total = self.refused_by.entry(identity).or_default();
            *total = total.wrapping_add(refusals);
            self.refused = self.refused.wrapping_add(if is_dry_run { 0 } else { refusals });
        }
    }
}

/// Something to count.
#[derive(Clone, Copy)]
pub(crate) enum Event<'a> {
    /// With any key of the call.
    Admitted(KeyId),
    /// The limit at this index refused a call or, if it is a dry run, would have.
    RefusedBy(usize),
    /// A pause refused a call whose limits are all dry runs. It is counted under [`OTHER`].
    RefusedByPause,
    /// The text of a key that was refused, if the limiter tracks those.
    RefusedKey(&'a [u8]),
}

/// The limits that refused a call, or would have.
#[derive(Clone, Copy)]
pub(crate) struct Refusers {
    /// The index of the limit with the longest wait; `None` if the call was admitted.
    pub binding: Option<usize>,
    /// A bit for each dry run that would have refused the admitted call.
    pub dry_runs: u16,
}

impl Refusers {
    #[inline(always)]
    pub(crate) fn of(compiled: &CompiledLimits, allowed: bool, statuses: &[LimitStatus]) -> Self {
        let dry_runs = statuses.iter().rfold(0, |bits, status| bits << 1 | u16::from(status.would_refuse));
        Self { binding: (!allowed).then(|| compiled.binding_limit(statuses)), dry_runs }
    }
}
