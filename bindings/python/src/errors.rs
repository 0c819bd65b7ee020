//! The core's errors as Python's exceptions.

use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::import_exception;
use pyo3::prelude::*;
use rlimit::ErrorKind;

import_exception!(rlimit._errors, RateLimited);
import_exception!(rlimit._errors, StoreError);

pub(crate) trait OrRaise<T> {
    fn or_raise(self) -> PyResult<T>;
}

impl<T> OrRaise<T> for rlimit::Result<T> {
    #[inline(always)]
    fn or_raise(self) -> PyResult<T> {
        self.map_err(exception)
    }
}

#[cold]
pub(crate) fn exception(error: rlimit::Error) -> PyErr {
    if error.kind().is_store() || error.kind() == ErrorKind::Closed {
        return StoreError::new_err(error.to_string());
    }
    PyValueError::new_err(error.to_string())
}

/// Names the type alone, since the value may be a secret.
#[cold]
pub(crate) fn wrong_type(rule: &str, value: &Bound<'_, PyAny>) -> PyErr {
    value
        .get_type()
        .name()
        .map_or_else(|error| error, |name| PyTypeError::new_err(format!("{rule}, not {name}")))
}
