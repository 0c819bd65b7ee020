//! A call in progress, which `rlimit/_loop.py` steps, and the doorbell by which other threads wake it.

use std::io::{Read, Write};
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Wake, Waker};

use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;
use rlimit::Step;

use crate::args::seconds;
use crate::errors::OrRaise;

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Whether the task is done; then its result, or else the most seconds to sleep (None for no bound).
type Progress = (bool, Py<PyAny>);
type Stepper = Box<dyn FnMut(Python<'_>, &Waker) -> PyResult<Progress> + Send>;

/// A call that has to wait.
#[pyclass(frozen, generic, module = "rlimit._rlimit")]
pub(crate) struct Task(Mutex<Option<Stepper>>);

impl Task {
    pub(crate) fn new<T: Send + 'static>(
        mut task: rlimit::Task<T>,
        convert: impl Fn(Python<'_>, T) -> PyResult<Py<PyAny>> + Send + 'static,
    ) -> Self {
        Self(Mutex::new(Some(Box::new(move |py, waker| match task.step(waker) {
            Step::Done(result) => Ok((true, convert(py, result.or_raise()?)?)),
            Step::Sleep(time) => Ok((false, time.map(seconds).into_pyobject(py)?.unbind())),
        }))))
    }
}

#[pymethods]
impl Task {
    /// Do what can be done now. Return (True, the result), or (False, the most seconds to sleep or None).
    ///
    /// If the task wants its next step sooner, the doorbell rings with the task's `id()`.
    fn step(this: &Bound<'_, Self>, doorbell: &Doorbell) -> PyResult<Progress> {
        let stepper = lock(&this.get().0).take();
        let mut stepper = stepper.ok_or_else(|| PyRuntimeError::new_err("the task is over"))?;
        let waker = Arc::new(Button { bell: doorbell.0.clone(), task: this.as_ptr().addr() });
        let progress = stepper(this.py(), &waker.into())?;
        if !progress.0 {
            *lock(&this.get().0) = Some(stepper);
        }
        Ok(progress)
    }

    /// Give up the call, and any place in a queue, now. A traceback may keep the task itself for long.
    fn cancel(&self) {
        let stepper = lock(&self.0).take();
        drop(stepper);
    }
}

/// A socket that an event loop watches, and the tasks that have been woken.
///
/// Ringing it runs no Python code and needs no GIL. So any thread may ring, with any lock held, even after the
/// loop has closed or while the interpreter exits.
#[pyclass(frozen, module = "rlimit._rlimit")]
pub(crate) struct Doorbell(Arc<Bell>);

struct Bell {
    reader: UnixStream,
    writer: UnixStream,
    /// Whoever adds the first of these sends a byte.
    woken: Mutex<Vec<usize>>,
}

#[pymethods]
impl Doorbell {
    #[new]
    fn new() -> PyResult<Self> {
        let (reader, writer) = UnixStream::pair()?;
        reader.set_nonblocking(true)?;
        Ok(Self(Arc::new(Bell { reader, writer, woken: Mutex::default() })))
    }

    /// The descriptor that is readable once the bell has rung.
    fn fileno(&self) -> RawFd {
        self.0.reader.as_raw_fd()
    }

    /// Silence the bell, and return the `id()` of each task that rang.
    fn answer(&self) -> Vec<usize> {
        // The byte goes first, so that a ring in between is either in the list or sends a new byte.
        let _ = (&self.0.reader).read(&mut [0; 8]);
        std::mem::take(&mut lock(&self.0.woken))
    }
}

struct Button {
    bell: Arc<Bell>,
    task: usize,
}

impl Wake for Button {
    fn wake(self: Arc<Self>) {
        let mut woken = lock(&self.bell.woken);
        woken.push(self.task);
        let is_first = woken.len() == 1;
        drop(woken);
        if is_first {
            // Both ends are open and the socket is all but empty, so this neither fails nor blocks.
            let _ = (&self.bell.writer).write_all(&[0]);
        }
    }
}
