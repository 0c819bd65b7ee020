//! `rlimit.ManualClock`.

use pyo3::prelude::*;
use pyo3::types::PyType;

use crate::args::{Seconds, whole};
use crate::errors::OrRaise;

/// A clock that moves only when it is told to, for tests and replays.
///
/// `start` is in seconds since the Unix epoch. `Limiter.wait` moves the clock forward instead of sleeping.
#[pyclass(frozen, module = "rlimit")]
pub(crate) struct ManualClock(pub rlimit::ManualClock);

#[pymethods]
impl ManualClock {
    #[new]
    #[pyo3(signature = (start=Seconds::ZERO), text_signature = "(start=0)")]
    fn new(start: Seconds) -> PyResult<Self> {
        let clock = Self(rlimit::ManualClock::default());
        clock.advance(start).map(|()| clock)
    }

    /// Move the time forward by seconds or a timedelta.
    fn advance(&self, duration: Seconds) -> PyResult<()> {
        self.0.advance(duration.0).or_raise()
    }

    /// The time, in nanoseconds since the Unix epoch. Setting it back is a ValueError.
    #[getter]
    fn now_ns(&self) -> u64 {
        self.0.now_ns()
    }

    #[setter]
    fn set_now_ns(&self, now_ns: &Bound<'_, PyAny>) -> PyResult<()> {
        self.0.set_now_ns(whole("now_ns", now_ns)?).or_raise()
    }

    fn __reduce__<'py>(&self, py: Python<'py>) -> (Bound<'py, PyType>, (u8,), u64) {
        (py.get_type::<Self>(), (0,), self.now_ns())
    }

    fn __setstate__(&self, now_ns: &Bound<'_, PyAny>) -> PyResult<()> {
        self.set_now_ns(now_ns)
    }

    fn __repr__(&self) -> String {
        format!("<ManualClock now_ns={}>", self.now_ns())
    }
}
