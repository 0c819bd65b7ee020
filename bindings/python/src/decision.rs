//! `rlimit.Decision`.

use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyType;
use rlimit::{Cost, Error, ErrorKind};

use crate::args::{CostArg, Seconds, seconds};
use crate::errors::RateLimited;
use crate::limit::Limit;
use crate::limiter::Limiter;

/// Whether a call was admitted, and the figures of the limit that binds it. It is true when allowed.
#[pyclass(frozen, module = "rlimit")]
pub(crate) struct Decision {
    /// Whether the call was admitted or, from `peek`, would be.
    #[pyo3(get)]
    allowed: bool,
    /// Whether `on_error` gave the answer in the store's place.
    #[pyo3(get)]
    degraded: bool,
    /// The whole units that `limit` would admit right after this call. A leaky bucket gives 1 or 0.
    #[pyo3(get)]
    remaining: u64,
    retry_after: Duration,
    reset_after: Duration,
    delay: Duration,
    limit: rlimit::Limit,
    /// The figures are kept apart from this, so that reading them never waits for a `settle`.
    receipt: Option<Receipt>,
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

impl Decision {
    #[inline(always)]
    pub(crate) fn new(limiter: &Bound<'_, Limiter>, decision: rlimit::Decision) -> Self {
        Self {
            allowed: decision.allowed(),
            degraded: decision.degraded(),
            remaining: decision.remaining(),
            retry_after: decision.retry_after().unwrap_or(Duration::MAX),
            reset_after: decision.reset_after(),
            delay: decision.delay(),
            limit: decision.limit().clone(),
            receipt: Some(Receipt { limiter: limiter.clone().unbind(), decision: Mutex::new(decision) }),
        }
    }

    /// What a wait gives: the admission, or `RateLimited`.
    pub(crate) fn admitted(self, py: Python<'_>) -> PyResult<Self> {
        if self.allowed { Ok(self) } else { Err(RateLimited::new_err(Py::new(py, self)?)) }
    }

    pub(crate) fn receipt(&self) -> PyResult<&Receipt> {
        self.receipt.as_ref().ok_or_else(|| PyValueError::new_err("a copy of a decision cannot be settled"))
    }
}

type Figures<'py> = (bool, bool, u64, f64, f64, f64, Bound<'py, Limit>);

#[pymethods]
impl Decision {
    /// Seconds until the same call would be admitted: 0 if it was, `math.inf` if it never can be.
    #[getter]
    fn retry_after(&self) -> f64 {
        seconds(self.retry_after)
    }

    /// Seconds until `limit` has forgotten this key.
    #[getter]
    fn reset_after(&self) -> f64 {
        seconds(self.reset_after)
    }

    /// From `reserve`, seconds until the booked turn; otherwise 0.
    #[getter]
    fn delay(&self) -> f64 {
        seconds(self.delay)
    }

    /// The limit that binds: that with the longest `retry_after` in a refusal, otherwise the least `remaining`.
    #[getter]
    fn limit<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, Limit>> {
        Limit::wrap(py, &self.limit)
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
        self.allowed
    }

    fn __reduce__<'py>(&self, py: Python<'py>) -> PyResult<(Bound<'py, PyAny>, (Figures<'py>,))> {
        let Self { allowed, degraded, remaining, .. } = *self;
        let figures = (
            allowed,
            degraded,
            remaining,
            self.retry_after(),
            self.reset_after(),
            self.delay(),
            self.limit(py)?,
        );
        Ok((py.get_type::<Self>().getattr("_unpickle")?, (figures,)))
    }

    #[classmethod]
    fn _unpickle(
        _class: &Bound<'_, PyType>,
        figures: (bool, bool, u64, Seconds, Seconds, Seconds, Bound<'_, Limit>),
    ) -> Self {
        let (allowed, degraded, remaining, Seconds(retry_after), Seconds(reset_after), Seconds(delay), limit) =
            figures;
        let limit = limit.get().0.clone();
        Self { allowed, degraded, remaining, retry_after, reset_after, delay, limit, receipt: None }
    }

    fn __repr__(&self) -> String {
        let verdict = if self.allowed { "allowed" } else { "refused" };
        let mut text = format!("<Decision {verdict} by '{}' remaining={}", self.limit, self.remaining);
        for (name, time) in [("retry_after", self.retry_after()), ("delay", self.delay())] {
            if time > 0.0 {
                text += &format!(" {name}={time}");
            }
        }
        let degraded = if self.degraded { " degraded" } else { "" };
        format!("{text} reset_after={}{degraded}>", self.reset_after())
    }
}
