//! The parts of the HTTP helpers that run on every request. Python sees them as `rlimit._http._native`.

mod addresses;
mod headers;
mod socket;

use std::borrow::Cow;

use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyString, PyTuple};

use crate::limiter::Limiter;

const MODULE: &str = "rlimit._http._native";

/// Makes the module importable.
pub(crate) fn register(py: Python<'_>) -> PyResult<()> {
    let module = PyModule::new(py, MODULE)?;
    module.add_class::<addresses::Addresses>()?;
    module.add_class::<headers::SendWithHeaders>()?;
    module.add_function(wrap_pyfunction!(addresses::escape_key, &module)?)?;
    module.add_function(wrap_pyfunction!(default_wait, &module)?)?;
    module.add_function(wrap_pyfunction!(headers::decision_headers, &module)?)?;
    module.add_function(wrap_pyfunction!(headers::headers_to_set, &module)?)?;
    module.add_function(wrap_pyfunction!(headers::problem, &module)?)?;
    module.add_function(wrap_pyfunction!(headers::with_asgi_headers, &module)?)?;
    module.add_function(wrap_pyfunction!(headers::with_wsgi_headers, &module)?)?;
    module.add_function(wrap_pyfunction!(joint_limits, &module)?)?;
    module.add_function(wrap_pyfunction!(socket::has_hung_up, &module)?)?;
    py.import("sys")?.getattr("modules")?.set_item(MODULE, module)
}

/// The seconds that a request may wait by default: none, unless a leaky bucket has a queue to drain.
#[pyfunction]
fn default_wait(limiter: &Bound<'_, Limiter>) -> f64 {
    rlimit::http::server::default_wait(&limiter.get().nonblocking).as_secs_f64()
}

/// The limits that stand for both limiters, if a charge to each would count twice in some limit.
#[pyfunction]
fn joint_limits(outer: &Limiter, inner: &Limiter) -> Option<String> {
    rlimit::http::server::joint_limits(&outer.nonblocking, &inner.nonblocking).map(|joint| joint.to_string())
}

/// The content of `bytes`, or of a `str` as UTF-8. A client may send a lone surrogate, which is no reason to fail.
fn bytes_of<'a>(text: &'a Bound<'_, PyAny>) -> PyResult<Cow<'a, [u8]>> {
    if let Ok(bytes) = text.cast::<PyBytes>() {
        return Ok(bytes.as_bytes().into());
    }
    match text.cast::<PyString>().map(|text| text.to_str()) {
        Ok(Ok(text)) => Ok(text.as_bytes().into()),
        Ok(Err(_)) => {
            Ok(text.call_method1("encode", ("utf-8", "surrogatepass"))?.extract::<Vec<u8>>()?.into())
        }
        Err(_) => Ok(text.extract::<Vec<u8>>()?.into()),
    }
}

/// Visits the name, the value and the pair itself of each header, in any iterable of pairs.
fn for_each_header<'py>(
    headers: &Bound<'py, PyAny>,
    mut visit: impl FnMut(&[u8], &Bound<'py, PyAny>, &Bound<'py, PyAny>) -> PyResult<()>,
) -> PyResult<()> {
    for header in headers.try_iter()? {
        let header = header?;
        let pair = match header.cast_into::<PyTuple>() {
            Ok(pair) => pair,
            Err(other) => {
                PyTuple::new(headers.py(), other.into_inner().try_iter()?.collect::<PyResult<Vec<_>>>()?)?
            }
        };
        visit(&bytes_of(&*pair.get_borrowed_item(0)?)?, &*pair.get_borrowed_item(1)?, pair.as_any())?;
    }
    Ok(())
}
