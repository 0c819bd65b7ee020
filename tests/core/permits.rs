//! Calls in flight: cancellation, wake-ups, and the verbs that cannot hold a permit.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use rlimit::{ErrorKind, Limiter, Step};

use crate::support::on_each_store;
use crate::support::scenarios::{try_acquire, used};

#[test]
fn a_verb_that_holds_no_permit_is_an_error_that_names_acquire() {
    on_each_store(|store| {
        let limiter = store.manual("2 concurrent; 5/minute").0;
        let errors = [
            limiter.allow("", 1).unwrap_err(),
            limiter.allow_many(&[""], 1).unwrap_err(),
            limiter.hit("", 1).unwrap_err(),
            limiter.wait("", 1, None).unwrap_err(),
            limiter.reserve("", 1, None).unwrap_err(),
        ];
        for error in errors {
            assert!(error.kind() == ErrorKind::Limit && error.to_string().contains("acquire"), "{error:?}");
        }
        assert!(limiter.peek("", 1).unwrap().allowed() && used(&limiter) == [0, 0]);
    });
}

/// Futures are made, polled and dropped in a seeded order, while permits come and go.
#[test]
fn dropped_futures_leak_no_permit_and_spend_no_rate() {
    on_each_store(|store| {
        let limiter = store.open(Limiter::builder("2 concurrent; 1000000/day"));
        let (mut random, mut context) = (fastrand::Rng::with_seed(18), Context::from_waker(Waker::noop()));
        let (mut futures, mut permits, mut admitted) = (vec![], vec![], 0);
        for _ in 0..5000 {
            let index = random.usize(..futures.len().max(1));
            match random.u32(..10) {
                0 | 1 if futures.len() < 5 => futures.push(Box::pin(limiter.acquire_async("", 1, None))),
                2 => drop(permits.pop()),
                _ if futures.is_empty() => {}
                3 => drop(futures.remove(index)),
                _ => {
                    if let Poll::Ready(acquired) = futures[index].as_mut().poll(&mut context) {
                        drop(futures.remove(index));
                        permits.push(acquired.unwrap().unwrap());
                        admitted += 1;
                    }
                }
            }
            assert_eq!(used(&limiter), [permits.len() as u64, admitted]);
        }
        drop((futures, permits));
        assert!(admitted > 200, "{admitted}");
        assert_eq!((used(&limiter)[0], limiter.permits_held(), limiter.callers_waiting()), (0, 0, 0));
        assert!(try_acquire(&limiter).is_some());
    });
}

#[derive(Default)]
struct Woken(AtomicBool);

impl Wake for Woken {
    fn wake(self: Arc<Self>) {
        self.0.store(true, SeqCst);
    }
}

#[test]
fn a_release_among_many_waiters_wakes_only_those_that_fit() {
    on_each_store(|store| {
        let limiter = store.open(Limiter::builder("3 concurrent"));
        let first = limiter.acquire("", 3, None).unwrap().unwrap();
        let waiter = |_| {
            let (mut task, woken) =
                (limiter.acquire_task("".into(), 1.into(), None), Arc::<Woken>::default());
            assert!(matches!(task.step(&woken.clone().into()), Step::Sleep(_)));
            (task, woken)
        };
        let mut waiters: Vec<_> = (0..10_000).map(waiter).collect();
        drop(first);
        let (mut admitted, mut last_woken) = (vec![], 0);
        while let Some(index) = waiters.iter().position(|(_, woken)| woken.0.swap(false, SeqCst)) {
            let (task, woken) = &mut waiters[index];
            last_woken = last_woken.max(index);
            if !admitted.iter().any(|(done, _)| *done == index)
                && let Step::Done(acquired) = task.step(&woken.clone().into())
            {
                admitted.push((index, acquired.unwrap().unwrap()));
            }
        }
        assert_eq!(admitted.iter().map(|(index, _)| *index).collect::<Vec<_>>(), [0, 1, 2]);
        // The next becomes the head, and one more keeps watch on it.
        assert!(last_woken <= 4, "{last_woken}");
    });
}

#[test]
fn a_waiter_behind_one_that_awaits_a_permit_keeps_its_timeout() {
    on_each_store(|store| {
        for limiter in [store.manual("1 concurrent").0, store.open(Limiter::builder("1 concurrent"))] {
            let _held = try_acquire(&limiter).unwrap();
            let mut head = limiter.acquire_task("".into(), 1.into(), None);
            assert!(matches!(head.step(Waker::noop()), Step::Sleep(_)));
            for timeout in [0, 20].map(Duration::from_millis) {
                let refusal = limiter.acquire("", 1, Some(timeout)).unwrap().unwrap_err();
                assert_eq!(refusal.retry_after(), Some(Duration::from_secs(1)));
            }
            assert_eq!(limiter.counters().unwrap().refused, 2);
        }
    });
}

#[test]
fn a_cost_that_fits_is_refused_without_a_sleep_behind_one_that_awaits_a_permit() {
    on_each_store(|store| {
        let limiter = store.open(Limiter::builder("2 concurrent"));
        let _held = try_acquire(&limiter).unwrap();
        let mut head = limiter.acquire_task("".into(), 2.into(), None);
        // It asks once more when it starts to watch a shared store.
        (0..2).for_each(|_| assert!(matches!(head.step(Waker::noop()), Step::Sleep(_))));
        let mut hasty = limiter.acquire_task("".into(), 1.into(), Some(Duration::ZERO));
        let Step::Done(Ok(Err(refusal))) = hasty.step(Waker::noop()) else { panic!("it was not refused") };
        assert_eq!(refusal.retry_after(), Some(Duration::from_secs(1)));
    });
}

#[test]
fn permits_survive_the_growth_of_the_table_and_a_change_of_limits() {
    on_each_store(|store| {
        let (limiter, clock) = store.manual("1 concurrent");
        let acquire = |key: u32| limiter.acquire(key.to_le_bytes(), 1, Some(Duration::ZERO)).unwrap().ok();
        let permits: Vec<_> = (0..5000).map(|key| acquire(key).unwrap()).collect();
        clock.advance(Duration::from_secs(1 << 25)).unwrap();
        assert!((0..5000).all(|key| acquire(key).is_none()));
        limiter.set_limits("1/s").unwrap();
        assert!(permits.into_iter().all(|permit| !permit.is_lost()));
        assert_eq!(limiter.stats().unwrap().keys, 0);
    });
}
