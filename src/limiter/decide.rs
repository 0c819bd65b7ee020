//! How a call comes to its decision: on the fast path, from the store, or from the policy if the store fails.

use super::verb::{Purpose, Verb};
use super::{Limiter, OnError};
use crate::algorithm::{LimitStatus, Mode, PerLimit, Verdict};
use crate::clock::NEVER;
use crate::store::compiled::CompiledLimits;
use crate::store::counters::{Event, Refusers};
use crate::store::{Context, KeyId, LimitRequest, Outcome, Source, Store};
use crate::{Cost, Error, ErrorKind, Key, Result};

/// When `OnError::Deny` says to try again.
const DENIED_FOR_NS: u64 = 1_000_000_000;

/// What a store, or the policy in its place, was asked and has answered.
#[derive(Default)]
pub(super) struct Reply {
    pub requests: PerLimit<LimitRequest>,
    pub verdict: Verdict,
    pub source: Source,
}

impl Reply {
    #[inline(always)]
    pub(super) fn consult(
        &mut self,
        store: &dyn Store,
        context: Context<'_>,
        key: &Key<'_>,
        cost: &Cost<'_>,
        mode: Mode,
    ) -> Result<()> {
        context.compiled.add_requests(store, key, cost, &mut self.requests)?;
        store.decide(context, &self.requests, mode, &mut self.verdict)
    }

    pub(super) fn outcome<'a>(&'a self, compiled: &'a CompiledLimits) -> Outcome<'a> {
        let Self { requests, verdict: Verdict { allowed, delay, statuses }, source } = self;
        Outcome { compiled, requests, statuses, allowed: *allowed, delay: *delay, source: *source }
    }
}

impl Limiter {
    /// Every verb that admits or refuses, in every language, comes through here.
    #[inline(always)]
    pub(crate) fn decide<V: Verb>(&self, key: &Key<'_>, verb: V) -> Result<V::Output> {
        match key {
            Key::One(key) => self.decide_one_key(key, verb),
            Key::ByLabel(_) => self.decide_slowly(&self.limits.load(), key, verb),
        }
    }

    #[inline(always)]
    pub(crate) fn decide_one_key<V: Verb>(&self, key: &[u8], verb: V) -> Result<V::Output> {
        #[cold]
        #[inline(never)]
        fn slowly<V: Verb>(&(limiter, key, verb): &(&Limiter, &[u8], V)) -> Result<V::Output> {
            limiter.decide_slowly(&limiter.limits.load(), &key.into(), verb)
        }
        // Putting these on the stack costs less than saving the registers that would otherwise hold them.
        let call = (self, key, verb);
        if V::HAS_FIELDS {
            return self.core.store.decide_fast(&self.limits, key, verb, &|| slowly(&call));
        }
        self.core.store.decide_fast(&self.limits, key, verb, ()).map_or_else(|| slowly(&call), Ok)
    }

    /// A waiter in its queue starts here, since it needs the status of every limit.
    #[inline(never)]
    pub(super) fn decide_slowly<V: Verb>(
        &self,
        compiled: &CompiledLimits,
        key: &Key<'_>,
        verb: V,
    ) -> Result<V::Output> {
        let (cost, mode) = (verb.whole_cost(), verb.mode());
        check_purpose(compiled, mode, verb.purpose())?;
        let nonblocking = (!verb.may_block() && !self.is_private()).then(|| self.nonblocking());
        let mut reply = Reply { source: Source::Store, ..Reply::default() };
        let asked = nonblocking
            .as_ref()
            .unwrap_or(self)
            .ask_any_store(compiled, |store, context| reply.consult(store, context, key, &cost, mode));
        self.conclude(compiled, key, verb, asked.map(|()| &reply))
    }

    /// The end of the slow path, which a call that a task has sent to Redis joins when its reply comes.
    #[inline(always)]
    pub(super) fn conclude<V: Verb>(
        &self,
        compiled: &CompiledLimits,
        key: &Key<'_>,
        verb: V,
        reply: Result<&Reply>,
    ) -> Result<V::Output> {
        let reply = match reply {
            Ok(reply) => reply,
            Err(error) => &self.fall_back(error, compiled, key, &verb.whole_cost(), verb.mode())?,
        };
        let outcome = reply.outcome(compiled);
        if verb.mode().counts(outcome.allowed) && (outcome.allowed || verb.purpose() == Purpose::Call) {
            let refusers = Refusers::of(compiled, outcome.allowed, outcome.statuses);
            self.count(compiled, key, outcome.requests[0].key, refusers);
        }
        Ok(verb.output(outcome))
    }

    #[inline(always)]
    pub(super) fn count(&self, compiled: &CompiledLimits, key: &Key<'_>, id: KeyId, refusers: Refusers) {
        if let Some(index) = refusers.binding {
            return self.count_refusal(compiled, key, index);
        }
        self.core.store.count(compiled, Event::Admitted(id));
        for index in (0..compiled.entries.len()).filter(|index| refusers.dry_runs >> index & 1 == 1) {
            self.core.store.count(compiled, Event::RefusedBy(index));
        }
    }

    pub(super) fn count_refusal(&self, compiled: &CompiledLimits, key: &Key<'_>, index: usize) {
        // A dry run binds only when its key is paused, and that refusal is no dry run's.
        let is_enforced = |index: &usize| !compiled.entries[*index].rule.dry_run;
        let counted = [index].into_iter().chain(0..compiled.entries.len()).find(is_enforced);
        self.core.store.count(compiled, counted.map_or(Event::RefusedByPause, Event::RefusedBy));
        if self.core.track_refused
            && let Some(key) = compiled.key_of(key, index)
        {
            self.core.store.count(compiled, Event::RefusedKey(key));
        }
    }

    /// What the policy answers in the place of a store that failed.
    #[cold]
    fn fall_back(
        &self,
        error: Error,
        compiled: &CompiledLimits,
        key: &Key<'_>,
        cost: &Cost<'_>,
        mode: Mode,
    ) -> Result<Reply> {
        if !self.absorbs(&error) {
            return Err(error);
        }
        if let Some(fallback) = &self.core.fallback {
            fallback.prepare()?;
            let mut reply = Reply { source: Source::Local, ..Reply::default() };
            return reply.consult(fallback, Context::blocking(compiled), key, cost, mode).map(|()| reply);
        }
        let requests = compiled.requests(&*self.core.store, key, cost)?;
        let statuses =
            requests.iter().zip(&compiled.entries).map(|(request, entry)| match self.core.on_error {
                _ if entry.rule.never_fits(request.cost) => {
                    LimitStatus { retry_after: NEVER, ..LimitStatus::default() }
                }
                OnError::Deny if !entry.rule.dry_run => LimitStatus {
                    retry_after: DENIED_FOR_NS,
                    idle_after: DENIED_FOR_NS,
                    ..LimitStatus::default()
                },
                _ => LimitStatus { remaining: entry.rule.remaining(request.cost), ..LimitStatus::default() },
            });
        let statuses: PerLimit<_> = statuses.collect();
        let allowed = statuses.iter().all(|status| status.retry_after == 0);
        Ok(Reply { verdict: Verdict { allowed, delay: 0, statuses }, requests, source: Source::Policy })
    }
}

/// Under a concurrent limit, any verb but `acquire` and `peek` could only leak a permit or hold none.
#[inline(always)]
pub(super) fn check_purpose(compiled: &CompiledLimits, mode: Mode, purpose: Purpose) -> Result<()> {
    if compiled.has_concurrent() && mode != Mode::Peek && purpose != Purpose::Acquire {
        let message =
            "a concurrent limit needs a permit that is released afterwards: use acquire or throttle";
        return Err(Error::new(ErrorKind::Limit, message));
    }
    Ok(())
}
