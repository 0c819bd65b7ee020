//! `rlimit.Decision`.

use std::cell::UnsafeCell;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyType;
use rlimit::{Cost, Error, ErrorKind};

use crate::args::{CostArg, Seconds, seconds_to_wait};
use crate::errors::RateLimited;
use crate::limit::Limit;
use crate::limiter::Limiter;

/// Whether a call was admitted, and the figures of the limit that binds it. It is true when allowed.
#[pyclass(frozen, module = "rlimit")]
pub(crate) struct Decision {
    contents: UnsafeCell<Option<Contents>>,
    /// The figures are kept apart from this, so that reading them never waits for a `settle`.
    receipt: UnsafeCell<Option<Receipt>>,
}

// SAFETY: it is written only as it is made, before anything else can see the object, and its parts are `Sync`.
unsafe impl Sync for Decision where (Contents, Receipt): Sync {}

pub(crate) struct Contents {
    pub allowed: bool,
    degraded: bool,
    pub remaining: u64,
    pub retry_after: Duration,
    pub reset_after: Duration,
    delay: Duration,
    pub limit: rlimit::Limit,
}

/// What it takes to settle a call.
pub(crate) struct Receipt {
    pub limiter: Py<Limiter>,
    decision: Mutex<rlimit::Decision>,
}

impl Receipt {
    /// Waits for any other thread that is settling the same call. None of them needs the GIL to finish.
    pub(crate) fn settle(&self, limiter: &rlimit::Limiter, cost: &Cost<'_>) -> rlimit::Result<()> {
        limiter.settle(&mut self.decision.lock().unwrap_or_else(PoisonError::into_inner), cost)
    }

    pub(crate) fn try_settle(&self, cost: &Cost<'_>) -> rlimit::Result<()> {
        let mut decision = self.decision.try_lock().map_err(|_| Error::new(ErrorKind::WouldBlock, ""))?;
        self.limiter.get().quick.settle(&mut decision, cost)
    }
}

/// A new object that nothing else refers to. It is filled in place, since pyo3 would copy the contents several
/// times on their way in.
pub(crate) struct Blank<'py>(Bound<'py, Decision>);

impl Blank<'_> {
    #[inline(always)]
    pub(crate) fn fill(self, limiter: &Bound<'_, Limiter>, decision: rlimit::Decision) -> Py<Decision> {
        let (limiter, place) = (limiter.clone().unbind(), self.0.get().receipt.get());
        // SAFETY: nothing else refers to the object, and the `None` that is overwritten needs no dropping.
        let receipt = unsafe {
            place.write(Some(Receipt { limiter, decision: Mutex::new(decision) }));
            (*place).as_mut().unwrap_unchecked()
        };
        let decision = receipt.decision.get_mut().unwrap_or_else(PoisonError::into_inner);
        self.fill_figures(Contents {
            allowed: decision.allowed(),
            degraded: decision.degraded(),
            remaining: decision.remaining(),
            retry_after: decision.retry_after().unwrap_or(Duration::MAX),
            reset_after: decision.reset_after(),
            delay: decision.delay(),
            limit: decision.limit().clone(),
        })
    }

    #[inline(always)]
    fn fill_figures(self, contents: Contents) -> Py<Decision> {
        // SAFETY: as in `fill`.
        unsafe { self.0.get().contents.get().write(Some(contents)) };
        self.0.unbind()
    }
}

impl Decision {
    pub(crate) fn new(limiter: &Bound<'_, Limiter>, decision: rlimit::Decision) -> PyResult<Py<Self>> {
        Ok(Self::blank(limiter.py())?.fill(limiter, decision))
    }

    /// What a wait gives: the admission, or `RateLimited`.
    pub(crate) fn of_wait(limiter: &Bound<'_, Limiter>, decision: rlimit::Decision) -> PyResult<Py<Self>> {
        let decision = Self::new(limiter, decision)?;
        if decision.get().allowed() { Ok(decision) } else { Err(RateLimited::new_err(decision)) }
    }

    pub(crate) fn receipt(&self) -> PyResult<&Receipt> {
        // SAFETY: the writes are over.
        let receipt = unsafe { &*self.receipt.get() }.as_ref();
        receipt.ok_or_else(|| PyValueError::new_err("a copy of a decision cannot be settled"))
    }

    #[inline(never)]
    pub(crate) fn blank(py: Python<'_>) -> PyResult<Blank<'_>> {
        Bound::new(py, Self { contents: UnsafeCell::new(None), receipt: UnsafeCell::new(None) }).map(Blank)
    }

    pub(crate) fn contents(&self) -> &Contents {
        // SAFETY: the writes are over.
        unsafe { &*self.contents.get() }.as_ref().expect("a decision is filled as it is made")
    }
}

#[pymethods]
impl Decision {
    /// Whether the call was admitted or, from `peek`, would be.
    #[getter]
    fn allowed(&self) -> bool {
        self.contents().allowed
    }

    /// Whether `on_error` gave the answer in the store's place.
    #[getter]
    fn degraded(&self) -> bool {
        self.contents().degraded
    }

    /// The whole units that `limit` would admit right after this call. A leaky bucket gives 1 or 0.
    #[getter]
    fn remaining(&self) -> u64 {
        self.contents().remaining
    }

    /// Seconds until the same call would be admitted: 0 if it was, `math.inf` if it never can be.
    #[getter]
    fn retry_after(&self) -> f64 {
        seconds_to_wait(self.contents().retry_after)
    }

    /// Seconds until `limit` has forgotten this key.
    #[getter]
    fn reset_after(&self) -> f64 {
        seconds_to_wait(self.contents().reset_after)
    }

    /// From `reserve`, seconds until the booked turn; otherwise 0.
    #[getter]
    fn delay(&self) -> f64 {
        seconds_to_wait(self.contents().delay)
    }

    /// The limit that binds: that with the longest `retry_after` in a refusal, else the least `remaining`.
    #[getter]
    fn limit<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, Limit>> {
        Limit::wrap(py, &self.contents().limit)
    }

    /// Set the cost of an admitted call, once it is known. `settle(0)` gives it all back.
    ///
    /// Extra cost is charged now, even into debt. If the cost was a dict, give a dict or 0; a label that is
    /// left out keeps its cost. Settling a refusal or a peek is a ValueError.
    fn settle(&self, py: Python<'_>, cost: CostArg) -> PyResult<()> {
        let receipt = self.receipt()?;
        let first_try = receipt.try_settle(&cost.0);
        receipt.limiter.get().or_block(py, first_try, |limiter| receipt.settle(limiter, &cost.0))
    }

    fn __bool__(&self) -> bool {
        self.allowed()
    }

    fn __reduce__<'py>(&self, py: Python<'py>) -> PyResult<(Bound<'py, PyAny>, impl IntoPyObject<'py>)> {
        let times = [self.retry_after(), self.reset_after(), self.delay()];
        let figures = (self.allowed(), self.degraded(), self.remaining(), times, self.limit(py)?);
        Ok((py.get_type::<Self>().getattr("_unpickle")?, figures))
    }

    #[classmethod]
    fn _unpickle(
        class: &Bound<'_, PyType>,
        allowed: bool,
        degraded: bool,
        remaining: u64,
        times: [Seconds; 3],
        limit: &Limit,
    ) -> PyResult<Py<Self>> {
        let ([retry_after, reset_after, delay], limit) = (times.map(|time| time.0), limit.0.clone());
        let copy = Contents { allowed, degraded, remaining, retry_after, reset_after, delay, limit };
        Ok(Self::blank(class.py())?.fill_figures(copy))
    }

    fn __repr__(&self) -> String {
        let Contents { allowed, degraded, remaining, limit, .. } = self.contents();
        let verdict = if *allowed { "allowed" } else { "refused" };
        let mut text = format!("<Decision {verdict} by '{limit}' remaining={remaining}");
        for (name, time) in [("retry_after", self.retry_after()), ("delay", self.delay())] {
            if time > 0.0 {
                text += &format!(" {name}={time}");
            }
        }
        format!("{text} reset_after={}{}>", self.reset_after(), if *degraded { " degraded" } else { "" })
    }
}
