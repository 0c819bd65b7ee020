//! A shorter way into the hottest methods, past pyo3's argument parsing and bookkeeping.
//!
//! It takes only the usual call, with a `str` or `bytes` key and an `int` cost, that the store answers at once.
//! Any other goes on to the method that pyo3 made, so the two cannot differ in what they accept.

use std::ffi::CStr;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::OnceLock;
use std::{ptr, slice};

use pyo3::ffi::{self, Py_ssize_t, PyCFunctionFastWithKeywords, PyMethodDef, PyObject};
use pyo3::intern;
use pyo3::panic::PanicException;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyInt, PyTuple, PyType};
use rlimit::ErrorKind;

use crate::args::usual_key;
use crate::decision::Decision;
use crate::errors::exception;
use crate::limiter::Limiter;

const ALLOW: usize = 0;
const HIT: usize = 1;
const START_HIT: usize = 2;
const PEEK: usize = 3;
const WAIT: usize = 4;
const START_WAIT: usize = 5;

/// The methods that pyo3 made.
static GENERAL: [OnceLock<PyCFunctionFastWithKeywords>; 6] = [const { OnceLock::new() }; 6];

pub(crate) fn install(py: Python<'_>) -> PyResult<()> {
    let class = py.get_type::<Limiter>();
    replace::<ALLOW>(&class, c"allow")?;
    replace::<HIT>(&class, c"hit")?;
    replace::<START_HIT>(&class, c"_start_hit")?;
    replace::<PEEK>(&class, c"peek")?;
    replace::<WAIT>(&class, c"wait")?;
    replace::<START_WAIT>(&class, c"_start_wait")
}

fn replace<const VERB: usize>(class: &Bound<'_, PyType>, name: &CStr) -> PyResult<()> {
    // SAFETY: the class has a table of methods, which holds this name and lives as long as the process. The flags
    // show the function's type. The new definition is leaked, because the descriptor points to it.
    let descriptor = unsafe {
        let table = ffi::PyType_GetSlot(class.as_type_ptr(), ffi::Py_tp_methods).cast::<PyMethodDef>();
        let methods = (0..).map(|index| *table.add(index)).take_while(|method| !method.ml_name.is_null());
        let mut method = { methods }.find(|method| CStr::from_ptr(method.ml_name) == name).expect("a method");
        assert_eq!(method.ml_flags, ffi::METH_FASTCALL | ffi::METH_KEYWORDS);
        GENERAL[VERB].get_or_init(|| method.ml_meth.PyCFunctionFastWithKeywords);
        method.ml_meth.PyCFunctionFastWithKeywords = entry::<VERB>;
        let descriptor = ffi::PyDescr_NewMethod(class.as_type_ptr(), Box::leak(Box::new(method)));
        Bound::from_owned_ptr_or_err(class.py(), descriptor)?
    };
    class.setattr(name, descriptor)
}

unsafe extern "C" fn entry<const VERB: usize>(
    this: *mut PyObject,
    args: *const *mut PyObject,
    count: Py_ssize_t,
    names: *mut PyObject,
) -> *mut PyObject {
    // SAFETY: Python calls a method attached, on an instance of its class.
    let limiter = unsafe { Borrowed::from_ptr(Python::assume_attached(), this).cast_unchecked::<Limiter>() };
    let py = limiter.py();
    let quick_answer = catch_unwind(AssertUnwindSafe(|| {
        // SAFETY: these are the arguments of a call that is in progress.
        let (key, cost) =
            unsafe { usual_arguments(py, args, count, names, matches!(VERB, WAIT | START_WAIT)) }?;
        answer::<VERB>(&limiter, key, cost)
    }));
    match quick_answer {
        Ok(Some(answer)) => answer,
        // SAFETY: this is the call that Python would have made.
        Ok(None) => unsafe { GENERAL[VERB].wait()(this, args, count, names) },
        Err(_) => raise(py, PanicException::new_err("the limiter panicked")),
    }
}

/// What to return to Python, unless the call has to wait.
#[inline(always)]
fn answer<const VERB: usize>(limiter: &Bound<'_, Limiter>, key: &[u8], cost: u64) -> Option<*mut PyObject> {
    let (py, core) = (limiter.py(), &limiter.get().quick);
    let error = if VERB == ALLOW {
        match core.allow(key, cost) {
            Ok(allowed) => return Some(PyBool::new(py, allowed).to_owned().into_ptr()),
            Err(error) => error,
        }
    } else {
        // The object comes first, so that the decision goes straight into it.
        let blank = match Decision::blank(py) {
            Ok(blank) => blank,
            Err(error) => return Some(raise(py, error)),
        };
        let decided = match VERB {
            WAIT | START_WAIT => core.try_wait(&key.into(), &cost.into()).transpose()?,
            PEEK => core.peek(key, cost),
            _ => core.hit(key, cost),
        };
        match decided {
            Ok(decision) => return Some(blank.fill(limiter, decision).into_ptr()),
            Err(error) => error,
        }
    };
    (error.kind() != ErrorKind::WouldBlock).then(|| raise(py, exception(error)))
}

#[cold]
fn raise(py: Python<'_>, error: PyErr) -> *mut PyObject {
    error.restore(py);
    ptr::null_mut()
}

/// The key and cost of `()`, `(key)`, `(key, cost)`, `(key, cost, None)`, `(cost=cost)` or `(key, cost=cost)`.
///
/// # Safety
/// `args` holds `count` objects and then one for each of `names`, a tuple or null. All outlive `'a`.
#[inline(always)]
unsafe fn usual_arguments<'a>(
    py: Python<'a>,
    args: *const *mut PyObject,
    count: Py_ssize_t,
    names: *mut PyObject,
    has_timeout: bool,
) -> Option<(&'a [u8], u64)> {
    // SAFETY: as the caller promised.
    let (key, cost) = unsafe {
        let arg = |index| Some(Borrowed::from_ptr(py, slice::from_raw_parts(args, index + 1)[index]));
        let is_cost = |names: Borrowed<'_, '_, PyAny>| {
            let names = names.cast_unchecked::<PyTuple>();
            names.len() == 1 && names.get_borrowed_item_unchecked(0).is(intern!(py, "cost"))
        };
        match (count, Borrowed::from_ptr_or_opt(py, names)) {
            (1, None) => (arg(0), None),
            (0, None) => (None, None),
            (2, None) => (arg(0), arg(1)),
            (3, None) if has_timeout && arg(2)?.is_none() => (arg(0), arg(1)),
            (1, Some(names)) if is_cost(names) => (arg(0), arg(1)),
            (0, Some(names)) if is_cost(names) => (None, arg(0)),
            _ => return None,
        }
    };
    let key = key.map_or(Some(&[][..]), usual_key)?;
    Some((key, cost.map_or(Some(1), |cost| cost.cast_exact::<PyInt>().ok()?.extract().ok())?))
}
