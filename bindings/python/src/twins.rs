//! The start of each async verb. It gives the answer if the store has one at once, and otherwise a `Task`.

use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use rlimit::{Cost, Key};

use crate::args::{CostArg, KeyArg, KeysArg, Seconds};
use crate::decision::Decision;
use crate::errors::OrRaise;
use crate::limiter::{Limiter, would_block};
use crate::task::Task;

pub(crate) type Started = PyResult<Py<PyAny>>;

/// What a verb of the core gives.
trait Answer: Send + 'static {
    fn convert(self, limiter: &Bound<'_, Limiter>) -> Started;
}

impl Answer for rlimit::Decision {
    #[inline]
    fn convert(self, limiter: &Bound<'_, Limiter>) -> Started {
        Decision::new(limiter, self).map(Py::into_any)
    }
}

impl Answer for bool {
    fn convert(self, limiter: &Bound<'_, Limiter>) -> Started {
        self.into_py_any(limiter.py())
    }
}

impl Answer for Vec<bool> {
    fn convert(self, limiter: &Bound<'_, Limiter>) -> Started {
        self.into_py_any(limiter.py())
    }
}

impl Answer for () {
    fn convert(self, limiter: &Bound<'_, Limiter>) -> Started {
        Ok(limiter.py().None())
    }
}

/// The first try's answer or, if it would have blocked, a task that makes the call that `retry` gives.
#[inline(always)]
fn answer_or_task<T: Answer, F: FnMut(&rlimit::Limiter) -> rlimit::Result<T> + Send + 'static>(
    limiter: &Bound<'_, Limiter>,
    first_try: rlimit::Result<T>,
    retry: impl FnOnce() -> F,
) -> Started {
    if !would_block(&first_try) {
        return first_try.or_raise()?.convert(limiter);
    }
    let (task, owner) = (limiter.get().patient.task(retry()), limiter.clone().unbind());
    Task::new(task, move |py, answer| answer.convert(owner.bind(py))).into_py_any(limiter.py())
}

#[inline(always)]
fn start<T: Answer>(
    limiter: &Bound<'_, Limiter>,
    KeyArg(key): KeyArg<'_>,
    CostArg(cost): CostArg,
    verb: impl Fn(&rlimit::Limiter, &Key<'_>, &Cost<'_>) -> rlimit::Result<T> + Send + 'static,
) -> Started {
    answer_or_task(limiter, verb(&limiter.get().quick, &key, &cost), || {
        let key = key.into_owned();
        move |limiter| verb(limiter, &key, &cost)
    })
}

#[pyfunction]
pub(crate) fn start_allow(limiter: &Bound<'_, Limiter>, key: KeyArg<'_>, cost: CostArg) -> Started {
    start(limiter, key, cost, |limiter, key, cost| limiter.allow(key, cost))
}

/// This and `start_wait` are methods of the limiter, so that `fast` can shorten them.
pub(crate) fn start_hit(limiter: &Bound<'_, Limiter>, key: KeyArg<'_>, cost: CostArg) -> Started {
    start(limiter, key, cost, |limiter, key, cost| limiter.hit(key, cost))
}

#[pyfunction]
pub(crate) fn start_peek(limiter: &Bound<'_, Limiter>, key: KeyArg<'_>, cost: CostArg) -> Started {
    start(limiter, key, cost, |limiter, key, cost| limiter.peek(key, cost))
}

#[pyfunction]
pub(crate) fn start_reserve(
    limiter: &Bound<'_, Limiter>,
    key: KeyArg<'_>,
    cost: CostArg,
    timeout: Option<Seconds>,
) -> Started {
    start(limiter, key, cost, move |limiter, key, cost| limiter.reserve(key, cost, Seconds::timeout(timeout)))
}

#[pyfunction]
pub(crate) fn start_pause(limiter: &Bound<'_, Limiter>, key: KeyArg<'_>, duration: Seconds) -> Started {
    start(limiter, key, CostArg::ONE, move |limiter, key, _| limiter.pause(key, duration.0))
}

#[pyfunction]
pub(crate) fn start_reset(limiter: &Bound<'_, Limiter>, key: KeyArg<'_>) -> Started {
    start(limiter, key, CostArg::ONE, |limiter, key, _| limiter.reset(key))
}

#[pyfunction]
pub(crate) fn start_allow_many(limiter: &Bound<'_, Limiter>, keys: KeysArg<'_>, cost: CostArg) -> Started {
    let (keys, mut allowed) = (keys.bytes()?, Vec::new());
    let first_try = limiter.get().quick.allow_many_into(&keys, &cost.0, &mut allowed);
    answer_or_task(limiter, first_try.map(|()| std::mem::take(&mut allowed)), || {
        let keys: Vec<_> = keys.into_iter().map(<[u8]>::to_vec).collect();
        move |limiter| {
            limiter.allow_many_into(&keys, &cost.0, &mut allowed).map(|()| std::mem::take(&mut allowed))
        }
    })
}

#[pyfunction]
pub(crate) fn start_settle(decision: &Bound<'_, Decision>, cost: CostArg) -> Started {
    let receipt = decision.get().receipt()?;
    answer_or_task(receipt.limiter.bind(decision.py()), receipt.try_settle(&cost.0), || {
        let decision = decision.clone().unbind();
        move |limiter| decision.get().receipt().map_or(Ok(()), |receipt| receipt.settle(limiter, &cost.0))
    })
}

pub(crate) fn start_wait(
    limiter: &Bound<'_, Limiter>,
    key: KeyArg<'_>,
    cost: CostArg,
    timeout: Option<Seconds>,
) -> Started {
    let core = &limiter.get().patient;
    if let Some(admitted) = core.try_wait(&key.0, &cost.0).or_raise()? {
        return admitted.convert(limiter);
    }
    let (task, owner) = (core.wait_task(key.0, cost.0, Seconds::timeout(timeout)), limiter.clone().unbind());
    let convert =
        move |py: Python<'_>, decision| Decision::of_wait(owner.bind(py), decision).map(Py::into_any);
    Task::new(task, convert).into_py_any(limiter.py())
}
