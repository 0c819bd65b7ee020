//! `rlimit.Limiter`, and its blocking methods. `async_verbs` starts the async ones.

use std::borrow::Cow;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use pyo3::IntoPyObjectExt;
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{IntoPyDict, PyDict, PyString, PyTuple};

use crate::args::{CostArg, HowMany, KeyArg, KeysArg, Seconds, whole};
use crate::clock::ManualClock;
use crate::errors::OrRaise;
use crate::limit::{Limit, LimitsArg};
use crate::stats::Stats;
use crate::verbs::Form::{Async, Blocking};
use crate::verbs::{Call, Returned};
use crate::{runtimes, testing};

/// One or more limits, and the store that counts each key's use of them. Any thread or task may call it.
///
/// limits: text such as "100/minute; 5/s token_bucket", a Limit, or a sequence of them.
/// name: shares the limits with every process on this machine that gives the same name.
/// store: "memory", "shared:/some/dir" or a Redis URL.
/// clock: a ManualClock, in place of the real time.
/// max_bytes: bounds the state; 256 MiB by default.
/// on_error: what a call returns when the store fails: "raise", "allow", "deny" or "local".
/// track_refused: keeps the text of the keys that are refused most, for `most_refused`.
#[pyclass(frozen, weakref, eq, hash, module = "rlimit")]
pub(crate) struct Limiter {
    /// Never waits, so it is called with the GIL held.
    pub nonblocking: rlimit::Limiter,
    pub blocking: rlimit::Limiter,
    base: Arc<Base>,
    /// What `with_limits` has returned, by text, since making an object takes longer than a call.
    derived: PyOnceLock<Py<PyDict>>,
}

/// What the constructor made and was given. The limiters from `with_limits` share it.
struct Base {
    limiter: rlimit::Limiter,
    /// As the caller or RLIMIT_STORE had it, with any password.
    store: Option<String>,
    max_bytes: Option<u64>,
    clock: Option<Py<ManualClock>>,
}

const MAX_DERIVED: usize = 1024;

impl PartialEq for Limiter {
    fn eq(&self, other: &Self) -> bool {
        self.blocking == other.blocking
    }
}

impl Hash for Limiter {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.blocking.hash(state);
    }
}

impl Limiter {
    fn over(blocking: rlimit::Limiter, base: Arc<Base>) -> Self {
        Self { nonblocking: blocking.nonblocking(), blocking, base, derived: PyOnceLock::new() }
    }

    /// The limiter that takes a call: this one or, under `rlimit.testing`, its stand-in. A decision or permit
    /// keeps it, and so is settled or released where it was charged.
    #[inline(always)]
    pub(crate) fn current<'a, 'py>(this: &'a Bound<'py, Self>) -> PyResult<Cow<'a, Bound<'py, Self>>> {
        let Some(sandbox) = testing::sandbox() else { return Ok(Cow::Borrowed(this)) };
        let core = sandbox.for_one_call(this.get().core()?).or_raise()?;
        Bound::new(this.py(), Self::over(core, this.get().base.clone())).map(Cow::Owned)
    }

    /// The core's limiter or, under `rlimit.testing`, its stand-in.
    fn core(&self) -> PyResult<rlimit::Limiter> {
        let Some(sandbox) = testing::sandbox() else { return Ok(self.blocking.clone()) };
        sandbox.stand_in(&self.base.limiter, &self.blocking, self.base.max_bytes).or_raise()
    }

    /// Makes a call that may take long on any store, without the GIL.
    fn detach<T: Send + 'static>(
        &self,
        py: Python<'_>,
        verb: impl FnOnce(&rlimit::Limiter) -> rlimit::Result<T> + Send + 'static,
    ) -> PyResult<T> {
        let core = self.core()?;
        runtimes::detach(py, core.is_remote(), move || verb(&core))?.or_raise()
    }

    /// The store's text for another process, whose working directory may differ.
    fn portable_store(&self) -> Option<String> {
        let (given, resolved) = (self.base.store.as_ref()?, self.blocking.store());
        let options = given.find('?').map_or("", |start| &given[start..]);
        Some(if resolved.starts_with("shared:") { resolved + options } else { given.clone() })
    }
}

#[pymethods]
impl Limiter {
    #[new]
    #[pyo3(signature = (limits, *, name=None, store=None, clock=None, max_bytes=None, on_error="raise", track_refused=false))]
    #[expect(clippy::too_many_arguments, reason = "they are Python's keyword arguments")]
    fn new(
        py: Python<'_>,
        limits: LimitsArg,
        name: Option<&str>,
        mut store: Option<String>,
        clock: Option<Py<ManualClock>>,
        max_bytes: Option<&Bound<'_, PyAny>>,
        on_error: &str,
        track_refused: bool,
    ) -> PyResult<Self> {
        let max_bytes = max_bytes.map(|max_bytes| whole("max_bytes", max_bytes)).transpose()?;
        if name.is_some() && store.is_none() {
            // Read here, so that a pickled copy has the same store whatever its process's environment.
            store = rlimit::default_store().or_raise()?;
        }
        let mut builder = rlimit::Limiter::builder(limits.0).on_error(on_error.parse().or_raise()?);
        builder = name.into_iter().fold(builder.track_refused(track_refused), rlimit::Builder::name);
        builder = store.as_deref().into_iter().fold(builder, rlimit::Builder::store);
        builder = clock.iter().map(|clock| clock.get().0.clone()).fold(builder, rlimit::Builder::clock);
        builder = max_bytes.into_iter().fold(builder, rlimit::Builder::max_bytes);
        let built = match name {
            _ if testing::is_in_force() => builder.build_unopened(),
            Some(_) => runtimes::detach(py, rlimit::is_remote(store.as_deref()), || builder.build())?,
            None => builder.build(),
        };
        let limiter = built.or_raise()?;
        Ok(Self::over(limiter.clone(), Arc::new(Base { limiter, store, max_bytes, clock })))
    }

    /// A limiter over the same state, store and options, with other limits. It is cheap enough for every request.
    fn with_limits<'py>(&self, limits: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
        let py = limits.py();
        let wrap =
            |core: rlimit::Result<_>| Self::over(core.or_raise()?, self.base.clone()).into_bound_py_any(py);
        let Ok(text) = limits.cast_exact::<PyString>() else {
            return wrap(self.blocking.with_limits(limits.extract::<LimitsArg>()?.0));
        };
        if let Some(known) = self.derived.get(py).map(|it| it.bind(py).get_item(text)).transpose()?.flatten()
        {
            return Ok(known);
        }
        let limiter = wrap(self.blocking.with_limits(text.to_str()?))?;
        // If derived limiters kept theirs too, a chain of them would have no bound.
        if !self.blocking.is_derived() {
            let derived = self.derived.get_or_init(py, || PyDict::new(py).unbind()).bind(py);
            if derived.len() >= MAX_DERIVED {
                derived.clear();
            }
            derived.set_item(text, &limiter)?;
        }
        Ok(limiter)
    }

    /// Charge the cost if it fits now, and return whether it did. This is the fastest call.
    #[pyo3(signature = (key=KeyArg::EMPTY, cost=CostArg::ONE), text_signature = "($self, key='', cost=1)")]
    fn allow(this: &Bound<'_, Self>, key: KeyArg<'_>, cost: CostArg) -> Returned {
        Call(&*Self::current(this)?, Blocking).allow(key, cost)
    }

    /// Charge the cost if it fits now, and return a Decision.
    ///
    /// With several limits, all are charged or none. `key` and `cost` may be dicts by label.
    #[pyo3(signature = (key=KeyArg::EMPTY, cost=CostArg::ONE), text_signature = "($self, key='', cost=1)")]
    fn hit(this: &Bound<'_, Self>, key: KeyArg<'_>, cost: CostArg) -> Returned {
        Call(&*Self::current(this)?, Blocking).hit(key, cost)
    }

    /// Return what `hit` would, but charge nothing.
    #[pyo3(signature = (key=KeyArg::EMPTY, cost=CostArg::ONE), text_signature = "($self, key='', cost=1)")]
    fn peek(this: &Bound<'_, Self>, key: KeyArg<'_>, cost: CostArg) -> Returned {
        Call(&*Self::current(this)?, Blocking).peek(key, cost)
    }

    /// `allow` for each key in order, but faster. On Redis it takes one round trip.
    #[pyo3(signature = (keys, cost=CostArg::ONE), text_signature = "($self, keys, cost=1)")]
    fn allow_many(this: &Bound<'_, Self>, keys: KeysArg<'_>, cost: CostArg) -> Returned {
        Call(&*Self::current(this)?, Blocking).allow_many(keys, cost)
    }

    /// Book the earliest turn at which the cost fits, and return the time until then as `delay`.
    ///
    /// It is refused if the turn is past `timeout`, or a leaky bucket is full. Until the turn, the key refuses `hit`.
    #[pyo3(signature = (key=KeyArg::EMPTY, cost=CostArg::ONE, timeout=None))]
    #[pyo3(text_signature = "($self, key='', cost=1, timeout=None)")]
    fn reserve(this: &Bound<'_, Self>, key: KeyArg<'_>, cost: CostArg, timeout: Option<Seconds>) -> Returned {
        Call(&*Self::current(this)?, Blocking).reserve(key, cost, timeout)
    }

    /// Block until the call is admitted, or raise RateLimited if that cannot be within `timeout`.
    ///
    /// Waiters on one key leave in the order in which they came. One that gives up costs nothing.
    #[pyo3(signature = (key=KeyArg::EMPTY, cost=CostArg::ONE, timeout=None))]
    #[pyo3(text_signature = "($self, key='', cost=1, timeout=None)")]
    fn wait(this: &Bound<'_, Self>, key: KeyArg<'_>, cost: CostArg, timeout: Option<Seconds>) -> Returned {
        Call(&*Self::current(this)?, Blocking).wait(key, cost, timeout)
    }

    /// Wait as `wait` does, and return a Permit, which holds the concurrent limits until it is released.
    #[pyo3(signature = (key=KeyArg::EMPTY, cost=CostArg::ONE, timeout=None))]
    #[pyo3(text_signature = "($self, key='', cost=1, timeout=None)")]
    fn acquire(this: &Bound<'_, Self>, key: KeyArg<'_>, cost: CostArg, timeout: Option<Seconds>) -> Returned {
        Call(&*Self::current(this)?, Blocking).acquire(key, cost, timeout)
    }

    fn _start_acquire(
        this: &Bound<'_, Self>,
        key: KeyArg<'_>,
        cost: CostArg,
        timeout: Option<Seconds>,
    ) -> Returned {
        Call(&*Self::current(this)?, Async).acquire(key, cost, timeout)
    }

    fn _admit(this: &Bound<'_, Self>, key: KeyArg<'_>, cost: CostArg, timeout: Option<Seconds>) -> Returned {
        Call(&*Self::current(this)?, Blocking).admit(key, cost, timeout)
    }

    fn _start_admit(
        this: &Bound<'_, Self>,
        key: KeyArg<'_>,
        cost: CostArg,
        timeout: Option<Seconds>,
    ) -> Returned {
        Call(&*Self::current(this)?, Async).admit(key, cost, timeout)
    }

    fn _start_hit(this: &Bound<'_, Self>, key: KeyArg<'_>, cost: CostArg) -> Returned {
        Call(&*Self::current(this)?, Async).hit(key, cost)
    }

    fn _start_wait(
        this: &Bound<'_, Self>,
        key: KeyArg<'_>,
        cost: CostArg,
        timeout: Option<Seconds>,
    ) -> Returned {
        Call(&*Self::current(this)?, Async).wait(key, cost, timeout)
    }

    /// Refuse the key for this long: a ban, or an upstream's Retry-After. It never shortens a pause.
    fn pause(this: &Bound<'_, Self>, key: KeyArg<'_>, duration: Seconds) -> Returned {
        Call(&*Self::current(this)?, Blocking).pause(key, duration)
    }

    /// Forget a key's usage, bookings and pause.
    #[pyo3(signature = (key=KeyArg::EMPTY), text_signature = "($self, key='')")]
    fn reset(this: &Bound<'_, Self>, key: KeyArg<'_>) -> Returned {
        Call(&*Self::current(this)?, Blocking).reset(key)
    }

    /// Forget every key.
    fn clear(&self, py: Python<'_>) -> PyResult<()> {
        self.detach(py, |core| core.clear())
    }

    /// Change the limits. Usage carries over when only a count, a burst or a capacity changes.
    fn set_limits(&self, py: Python<'_>, limits: LimitsArg) -> PyResult<()> {
        self.detach(py, |core| core.set_limits(limits.0))
    }

    /// What a key has used of each limit, in order. It charges nothing.
    #[pyo3(signature = (key=KeyArg::EMPTY), text_signature = "($self, key='')")]
    fn usage(this: &Bound<'_, Self>, key: KeyArg<'_>) -> Returned {
        Call(&*Self::current(this)?, Blocking).usage(key)
    }

    /// The decisions of every process that shares the store. It visits no key.
    fn counters(this: &Bound<'_, Self>) -> Returned {
        Call(&*Self::current(this)?, Blocking).counters()
    }

    /// The `n` keys that were refused most in about the last minute, with their refusals. It needs `track_refused`.
    #[pyo3(signature = (n=HowMany(10)), text_signature = "($self, n=10)")]
    fn most_refused(this: &Bound<'_, Self>, n: HowMany) -> Returned {
        Call(&*Self::current(this)?, Blocking).most_refused(n)
    }

    /// Count what the store holds, which takes time in proportion.
    fn stats(&self, py: Python<'_>) -> PyResult<Stats> {
        self.detach(py, |core| core.stats()).map(Stats::from)
    }

    /// Let go of the store now. Waiters and later calls raise StoreError.
    fn close(&self, py: Python<'_>) -> PyResult<()> {
        self.detach(py, |core| {
            core.close();
            Ok(())
        })
    }

    /// The limits in use, as a tuple.
    #[getter]
    fn limits<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        let limits: PyResult<Vec<_>> =
            self.core()?.limits().iter().map(|limit| Limit::wrap(py, limit)).collect();
        PyTuple::new(py, limits?)
    }

    /// The name that was given, or None.
    #[getter]
    fn name(&self) -> Option<&str> {
        self.blocking.name()
    }

    /// The store that was given or that RLIMIT_STORE named, without any password, or None.
    #[getter]
    fn store(&self) -> Option<String> {
        self.base.store.as_ref().map(|_| self.blocking.store())
    }

    /// What a call returns when the store fails.
    #[getter]
    fn on_error(&self) -> String {
        self.blocking.on_error().to_string()
    }

    /// The ManualClock that was given, or None.
    #[getter]
    fn clock(&self) -> Option<&Py<ManualClock>> {
        self.base.clock.as_ref()
    }

    /// Whether refused keys are kept for `most_refused`.
    #[getter]
    fn track_refused(&self) -> bool {
        self.blocking.tracks_refused()
    }

    /// Whether any of the limits is a concurrent one, so that only `acquire` and `throttle` admit calls.
    #[getter]
    fn _needs_permit(&self) -> PyResult<bool> {
        Ok(if testing::is_in_force() { self.core()?.needs_permit() } else { self.blocking.needs_permit() })
    }

    /// This process's store errors, permits held and callers waiting. Reading them asks no store.
    fn _gauges(&self) -> PyResult<(u64, u64, u64)> {
        self.core().map(|core| (core.store_errors(), core.permits_held(), core.callers_waiting()))
    }

    /// The limiter that the constructor made, which is equal to this one unless it came from `with_limits`.
    fn _base(&self) -> Self {
        Self::over(self.base.limiter.clone(), self.base.clone())
    }

    fn __copy__(this: Bound<'_, Self>) -> Bound<'_, Self> {
        this
    }

    #[pyo3(signature = (_memo, /))]
    fn __deepcopy__<'py>(this: Bound<'py, Self>, _memo: &Bound<'py, PyAny>) -> Bound<'py, Self> {
        this
    }

    fn __reduce__<'py>(&self, py: Python<'py>) -> PyResult<(Bound<'py, PyAny>, Bound<'py, PyTuple>)> {
        if self.blocking.is_private() {
            return Err(PyTypeError::new_err(
                "a private limiter cannot be pickled, because the copy would count apart and so allow \
                 the limit twice; share it between processes with Limiter(..., name=\"shop-api\")",
            ));
        }
        let (class, limits) = (py.get_type::<Self>(), self.blocking.limits().to_string());
        if self.blocking.is_derived() {
            return Ok((class.getattr("with_limits")?, (self._base(), limits).into_pyobject(py)?));
        }
        let options = [("name", self.name())].into_py_dict(py)?;
        options.set_item("store", self.portable_store())?;
        options.set_item("clock", self.clock())?;
        options.set_item("max_bytes", self.base.max_bytes)?;
        options.set_item("on_error", self.on_error())?;
        options.set_item("track_refused", self.track_refused())?;
        let call = (class, (limits,), options).into_pyobject(py)?;
        Ok((py.import("copyreg")?.getattr("__newobj_ex__")?, call))
    }

    fn __repr__(&self, py: Python<'_>) -> PyResult<String> {
        let mut text = format!("Limiter('{}'", self.core()?.limits());
        let on_error = (self.blocking.on_error() != rlimit::OnError::Raise).then(|| self.on_error());
        let options = (
            self.name(),
            self.store(),
            self.clock(),
            self.base.max_bytes,
            on_error,
            self.track_refused().then_some(true),
        )
            .into_pyobject(py)?;
        for (name, value) in
            ["name", "store", "clock", "max_bytes", "on_error", "track_refused"].into_iter().zip(options)
        {
            if !value.is_none() {
                text += &format!(", {name}={}", value.repr()?);
            }
        }
        Ok(text + ")")
    }
}
