//! Where state lives, and how one call is made atomic.

mod address;
mod any;
pub(crate) mod compiled;
pub(crate) mod counters;
pub(crate) mod current;
mod lock;
mod memory;
mod most_refused;
mod rcu;
#[cfg(feature = "redis")]
mod redis;
pub(crate) mod remote;
#[cfg(feature = "shared")]
mod shared;
mod sync;
mod table;
mod text;

use std::sync::Arc;

pub(crate) use address::Address;
pub(crate) use any::AnyStore;
pub(crate) use memory::MemoryStore;
pub(crate) use table::BATCH;
#[cfg(test)]
pub(crate) use table::TRANSACTIONS;

use crate::algorithm::{LimitStatus, Mode, Verdict};
use crate::{Error, ErrorKind, ManualClock, Result};
use compiled::CompiledLimits;
use counters::{Counters, Event};

/// A store's digest of a key, which stands in for it from then on.
pub(crate) type KeyId = u128;

/// What a call asks of one limit.
#[derive(Clone, Copy, Debug)]
pub(crate) struct LimitRequest {
    pub key: KeyId,
    pub cost: u64,
}

/// A key under one label or, with `NO_LABEL`, under all.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Target {
    pub label: u64,
    pub key: KeyId,
}

/// What one limit was charged.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Charge {
    pub key: KeyId,
    pub identity: u64,
    pub label: u64,
    /// The store's [own number](LimitStatus::charged_at) for it.
    pub at: u64,
    pub cost: u64,
}

/// Who decided a call, and so who must be told of a correction.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Source {
    /// In a receipt: a refusal or a peek, which cannot be settled.
    #[default]
    Nobody = 0,
    Store = 1,
    /// The fallback of `OnError::Local`.
    Local = 2,
    /// `OnError::Allow` or `Deny`, which charge nothing.
    Policy = 3,
}

/// A call that has been decided, on either path.
#[derive(Clone, Copy)]
pub(crate) struct Outcome<'a> {
    pub compiled: &'a CompiledLimits,
    pub requests: &'a [LimitRequest],
    pub statuses: &'a [LimitStatus],
    pub allowed: bool,
    pub delay: u64,
    pub source: Source,
}

/// A verb with its cost, and what it makes of an outcome. The fast path is compiled for each.
pub(crate) trait Call: Copy {
    type Output;
    /// If not, the fast path leaves an outcome's requests and statuses empty.
    const HAS_FIELDS: bool;

    fn mode(self) -> Mode;
    /// One limit's share of the cost; `None` if the slow path must report a mistake in it.
    fn cost(self, compiled: &CompiledLimits, index: usize) -> Option<u64>;
    fn output(self, outcome: Outcome<'_>) -> Self::Output;

    /// Whether it is a step of `acquire`, which alone may charge a concurrent limit.
    fn takes_permits(self) -> bool {
        false
    }

    /// Whether the cost may be other than 1.
    fn is_weighted(self) -> bool {
        true
    }
}

/// How the fast path returns. `()` returns `None` when it is unsure. A function is called then, to take the slow
/// path, which lets a large output be written straight to where the caller wants it.
pub(crate) trait Exit<C: Call>: Copy {
    type Value;

    fn decided(output: C::Output) -> Self::Value;
    fn unsure(self) -> Self::Value;
}

impl<C: Call> Exit<C> for () {
    type Value = Option<C::Output>;

    #[inline(always)]
    fn decided(output: C::Output) -> Self::Value {
        Some(output)
    }

    #[inline(always)]
    fn unsure(self) -> Self::Value {
        None
    }
}

impl<C: Call, F: Fn() -> Result<C::Output>> Exit<C> for &F {
    type Value = Result<C::Output>;

    #[inline(always)]
    fn decided(output: C::Output) -> Self::Value {
        Ok(output)
    }

    #[inline(always)]
    fn unsure(self) -> Self::Value {
        self()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Change {
    /// Refunds part of the charge that `at` names.
    Refund,
    /// Charges more at the key's own time. The store writes its number for that charge to `at`.
    Extra,
}

/// One step of a settlement. A limit has one extra charge, or refunds, or neither.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Correction {
    /// The index of the limit.
    pub limit: usize,
    pub key: KeyId,
    pub change: Change,
    pub amount: u64,
    pub at: u64,
}

/// How much a store holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// The keys that have usage, a pause, a booking or a permit.
    pub keys: u64,
    /// The size of the state.
    pub bytes: u64,
    /// The keys that a full store forgot while they still had usage.
    pub evicted: u64,
    /// The calls of this limiter, in this process, that the store failed.
    pub store_errors: u64,
}

/// What a store is told with every call.
#[derive(Clone, Copy)]
pub(crate) struct Context<'a> {
    pub compiled: &'a CompiledLimits,
    /// If not, a store that would have to wait for another process returns `ErrorKind::WouldBlock`.
    pub may_block: bool,
    /// The uptime from which the timeout counts, if that was before this call.
    #[cfg_attr(not(feature = "redis"), allow(dead_code))]
    pub started: Option<u64>,
}

impl<'a> Context<'a> {
    pub(crate) fn blocking(compiled: &'a CompiledLimits) -> Self {
        Self { compiled, may_block: true, started: None }
    }
}

/// The settings that a store is opened with.
#[derive(Clone, Default)]
pub(crate) struct Settings {
    pub clock: Option<ManualClock>,
    pub max_bytes: Option<u64>,
    pub track_refused: bool,
}

/// Is told, on a thread of the store's, that another process may have made room for a key. It must not block.
pub(crate) type Listener = Arc<dyn Fn(KeyId) + Send + Sync>;
/// Dropping it stops a listener's calls.
pub(crate) type Subscription = Box<dyn Send + Sync>;

/// Each method but `clear` and `stats` is atomic, and changes nothing if it fails.
pub(crate) trait Store: Send + Sync {
    /// Comes before each call: it does periodic work if some is due, and opens the state again if it must.
    fn prepare(&self) -> Result<()> {
        Ok(())
    }

    /// Whether each thread that was on the fast path when this was called has since left it.
    fn is_fast_path_left(&self) -> bool {
        true
    }

    fn remote(&self) -> Option<&dyn remote::Remote> {
        None
    }

    fn identify(&self, key: &[u8]) -> KeyId;

    /// Charges every limit its cost, or none. Under a concurrent limit, the charge is a permit.
    ///
    /// The answer is written to `verdict`, which starts empty. It is large, and returning it would copy it.
    fn decide(
        &self,
        context: Context<'_>,
        requests: &[LimitRequest],
        mode: Mode,
        verdict: &mut Verdict,
    ) -> Result<()>;

    fn settle(&self, context: Context<'_>, corrections: &mut [Correction]) -> Result<()>;

    /// Releases a permit's charges, and returns whether all were still held.
    fn release(&self, may_block: bool, charges: &[Charge]) -> Result<bool>;

    /// Whether all of a permit's charges are still held. It never blocks.
    fn holds(&self, charges: &[Charge]) -> Result<bool>;

    /// Calls the listener when another process may have made room for the requests, and once soon after the start,
    /// which covers a change just before that. `None` if the store does not tell of such changes.
    fn watch(
        &self,
        compiled: &CompiledLimits,
        requests: &[LimitRequest],
        listener: Listener,
    ) -> Option<Subscription>;

    /// Refuses the targets for this many nanoseconds, or for longer if they are paused already.
    fn pause(&self, context: Context<'_>, targets: &[Target], duration: u64) -> Result<()>;

    /// Forgets the targets' usage, permits and pauses, under limits that the caller does not have too.
    fn reset(&self, context: Context<'_>, targets: &[Target]) -> Result<()>;

    fn clear(&self, context: Context<'_>) -> Result<()>;

    fn stats(&self, context: Context<'_>) -> Result<Stats>;

    /// It never blocks. The fast path counts for itself.
    fn count(&self, compiled: &CompiledLimits, event: Event<'_>);

    fn counters(&self, context: Context<'_>) -> Result<Counters>;

    /// Keys with their refusals in about the last minute, in no order.
    fn most_refused(&self, context: Context<'_>) -> Result<Vec<(Vec<u8>, u64)>>;

    /// The keys that this process has evicted since it last asked.
    fn take_evictions(&self) -> u64 {
        0
    }

    /// Keeps the limits' text for operators: always, or without `replace` only if the name has none. It neither
    /// fails nor waits for a server.
    fn remember(&self, limits: &CompiledLimits, replace: bool);

    /// Lets go of memory, files and connections. Other threads may still be in a call.
    fn close(&self);
}

fn random<const N: usize>() -> std::io::Result<[u64; N]> {
    let mut words = [[0; 8]; N];
    getrandom::fill(words.as_flattened_mut()).map_err(|error| std::io::Error::other(error.to_string()))?;
    Ok(words.map(u64::from_ne_bytes))
}

#[cold]
pub(crate) fn closed() -> Error {
    Error::new(ErrorKind::Closed, "the limiter is closed")
}

#[cold]
pub(crate) fn would_block() -> Error {
    Error::new(ErrorKind::WouldBlock, "the store cannot answer without blocking")
}
