//! A limiter's options.

use std::str::FromStr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::{env, fmt};

use super::{Blocking, Core, Limiter};
use crate::limit::quote;
use crate::store::compiled::CompiledLimits;
use crate::store::current::CurrentLimits;
use crate::store::{Address, MemoryStore, Settings};
use crate::{Error, ErrorKind, Limits, ManualClock, Result};

/// What a call gives when the store fails.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum OnError {
    /// The error.
    #[default]
    Raise,
    /// An admission, unless the cost could never fit.
    Allow,
    /// A refusal.
    Deny,
    /// The answer of the same limits, kept in this process.
    Local,
}

impl OnError {
    fn name(self) -> &'static str {
        match self {
            Self::Raise => "raise",
            Self::Allow => "allow",
            Self::Deny => "deny",
            Self::Local => "local",
        }
    }
}

impl fmt::Display for OnError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl FromStr for OnError {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let mut policies = [Self::Raise, Self::Allow, Self::Deny, Self::Local].into_iter();
        policies.find(|policy| policy.name().eq_ignore_ascii_case(text)).ok_or_else(|| {
            let message =
                format!("on_error is \"raise\", \"allow\", \"deny\" or \"local\", not {}", quote(text));
            Error::new(ErrorKind::Option, message)
        })
    }
}

/// Gathers the options of a [`Limiter`]. Any mistake in them is reported by [`build`](Self::build).
#[must_use]
pub struct Builder {
    limits: Result<Limits>,
    name: Option<String>,
    store: Option<String>,
    settings: Settings,
    on_error: OnError,
    replaces_remembered: bool,
}

impl Builder {
    pub(super) fn new(limits: Result<Limits>) -> Self {
        Self {
            limits,
            name: None,
            store: None,
            settings: Settings::default(),
            on_error: OnError::Raise,
            replaces_remembered: true,
        }
    }

    /// Shares the limit with every limiter of this name: on this machine, unless a store says otherwise.
    pub fn name(self, name: &str) -> Self {
        Self { name: Some(name.into()), ..self }
    }

    /// Where the state lives: `memory`, `shared:/some/dir`, or a Redis URL. A named limiter that is given none takes
    /// it from the environment variable `RLIMIT_STORE`.
    pub fn store(self, store: &str) -> Self {
        Self { store: Some(store.into()), ..self }
    }

    /// Takes the time from this clock. A named limiter then keeps its state apart from the real clock's.
    pub fn clock(mut self, clock: ManualClock) -> Self {
        self.settings.clock = Some(clock);
        self
    }

    /// Bounds the state in memory; 256 MiB by default, and at least 16 KiB.
    pub fn max_bytes(mut self, max_bytes: u64) -> Self {
        self.settings.max_bytes = Some(max_bytes);
        self
    }

    /// What a call gives when the store fails.
    pub fn on_error(self, on_error: OnError) -> Self {
        Self { on_error, ..self }
    }

    /// Keeps the text of the keys that are refused most, for [`Limiter::most_refused`]. Keys may be secrets, and
    /// are otherwise never stored.
    pub fn track_refused(mut self, track_refused: bool) -> Self {
        self.settings.track_refused = track_refused;
        self
    }

    /// Leaves a name the [limits that it has](crate::remembered_limits), as a tool for operators should.
    pub fn keep_remembered_limits(self) -> Self {
        Self { replaces_remembered: false, ..self }
    }

    /// Opens the store. A Redis server is not contacted until the first call.
    ///
    /// A shared store that cannot be opened is an error only under [`OnError::Raise`]. Otherwise each call tries again.
    pub fn build(self) -> Result<Limiter> {
        self.build_and(true)
    }

    /// Leaves the store untouched until the first call, for a limiter that a test may only use a stand-in of.
    #[doc(hidden)]
    pub fn build_unopened(self) -> Result<Limiter> {
        self.build_and(false)
    }

    fn build_and(self, opens: bool) -> Result<Limiter> {
        static BUILT: AtomicU64 = AtomicU64::new(0);
        let compiled = CompiledLimits::new(self.limits?);
        let store = if self.store.is_none() && self.name.is_some() { default_store()? } else { self.store };
        let address = Address::parse(self.name.as_deref(), store.as_deref())?;
        let has_default_store = self.name.is_some() && store.is_none();
        if has_default_store {
            check_no_months(&compiled)?;
        }
        let fallback = (self.on_error == OnError::Local)
            .then(|| MemoryStore::new(&Settings { track_refused: false, ..self.settings.clone() }));
        let store = address.store(&self.settings)?;
        store.remember(&compiled, self.replaces_remembered);
        let opened = if opens { store.open(&self.settings) } else { Ok(()) };
        let (retired, queues, gauges) = Default::default();
        let core = Core {
            store,
            fallback: fallback.transpose()?,
            address,
            name: self.name,
            has_default_store,
            clock: self.settings.clock,
            on_error: self.on_error,
            track_refused: self.settings.track_refused,
            serial: BUILT.fetch_add(1, Relaxed) + 1,
            closed: AtomicBool::new(false),
            store_errors: AtomicU64::new(0),
            retired,
            queues,
            gauges,
        };
        let limiter = Limiter {
            core: Arc::new(core),
            limits: Arc::new(CurrentLimits::new(compiled, 0)),
            blocking: Blocking::Allowed,
        };
        match opened.map_err(|error| limiter.note(error)) {
            Err(error) if !limiter.absorbs(&error) => Err(error),
            _ => Ok(limiter),
        }
    }
}

/// The store of a named limiter that names none: `RLIMIT_STORE`, if that is set.
pub fn default_store() -> Result<Option<String>> {
    let invalid = |message| Err(Error::new(ErrorKind::Option, message));
    match env::var("RLIMIT_STORE") {
        Ok(store) if matches!(Address::parse(None, Some(&store)), Ok(Address::Memory)) => {
            invalid("RLIMIT_STORE cannot be \"memory\": each process would then admit the whole limit")
        }
        Ok(store) => Ok(Some(store).filter(|store| !store.trim().is_empty())),
        Err(env::VarError::NotPresent) => Ok(None),
        Err(env::VarError::NotUnicode(_)) => invalid("RLIMIT_STORE is not valid Unicode"),
    }
}

pub(super) fn check_no_months(compiled: &CompiledLimits) -> Result<()> {
    let has_months =
        compiled.entries.iter().position(|entry| entry.rule.calendar.is_some_and(|it| it.has_months()));
    let Some(index) = has_months else { return Ok(()) };
    let message = format!(
        "\"{}\" would start afresh at a reboot, since a named limiter lives in shared memory: give it a Redis URL \
         or store=\"shared:/a/folder/on/disk\", or store=\"shared\" to accept that",
        compiled.limits[index]
    );
    Err(Error::new(ErrorKind::Option, message))
}
