//! Waiters that something holds up: a stopped runtime, a signal handler, a replaced file or another process.

use std::fs::File;
#[cfg(unix)]
use std::os::fd::AsRawFd;
use std::sync::atomic::Ordering::SeqCst;
use std::task::Waker;
use std::thread;
use std::time::Duration;

use rlimit::{Decision, Limiter, Reactor, Step, Task};
use tokio::runtime::Runtime;

#[cfg(unix)]
use crate::support::process::{Child, counters};
use crate::support::process::{PATIENCE, eventually};
use crate::support::{Shared, on_each_store};

const HOUR: Duration = Duration::from_secs(3600);

fn queued(limiter: &Limiter, cost: u64) -> Task<Decision> {
    let mut task = limiter.wait_task("".into(), cost.into(), None);
    assert!(matches!(task.step(Waker::noop()), Step::Sleep(_)));
    task
}

fn is_admitted(task: &mut Task<Decision>) -> bool {
    matches!(task.step(Waker::noop()), Step::Done(result) if result.as_ref().unwrap().allowed())
}

fn runtime() -> Runtime {
    tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap()
}

#[test]
#[cfg(unix)]
fn a_waiter_that_was_passed_over_finishes_after_the_file_is_replaced() {
    let store = Shared::new();
    // A waiter that spins would never return, so a child runs it.
    Child::fork(|| {
        let limiter = store.limiter("1/hour");
        assert!(limiter.allow("", 1).unwrap());
        let mut stalled = queued(&limiter, 1);
        limiter.reset("").unwrap();
        assert!(limiter.wait("", 1, None).unwrap().allowed());
        rlimit::remove(Shared::NAME, Some(&store.store())).unwrap();
        eventually(|| limiter.peek("", 1).unwrap().allowed());
        assert!(is_admitted(&mut stalled));
    })
    .join();
}

#[test]
fn a_newcomer_stays_behind_after_the_file_is_replaced() {
    let store = Shared::new();
    let limiter = store.limiter("1/hour");
    assert!(limiter.allow("", 1).unwrap());
    let mut first = queued(&limiter, 1);
    rlimit::remove(Shared::NAME, Some(&store.store())).unwrap();
    eventually(|| limiter.peek("", 1).unwrap().allowed());
    let _second = queued(&limiter, 1);
    limiter.reset("").unwrap();
    assert!(is_admitted(&mut first));
}

#[test]
fn a_stopped_runtime_holds_up_no_other() {
    for is_on_another_thread in [false, true] {
        let (limiter, stopped) = (Limiter::new("1/hour").unwrap(), runtime());
        assert!(limiter.allow("", 1).unwrap());
        let early = [(); 3].map(|()| stopped.spawn(limiter.wait_task("".into(), 1.into(), None)));
        stopped.block_on(async { tokio::time::sleep(Duration::from_millis(1)).await });
        limiter.reset("").unwrap();
        let wait = || {
            let wait = async { tokio::time::timeout(PATIENCE, limiter.wait_async("", 1, None)).await };
            assert!(runtime().block_on(wait).unwrap().unwrap().allowed());
        };
        if is_on_another_thread {
            thread::scope(|scope| _ = scope.spawn(wait))
        } else {
            wait()
        }
        for task in early {
            assert!(!task.is_finished());
            limiter.reset("").unwrap();
            assert!(stopped.block_on(task).unwrap().unwrap().allowed());
        }
    }
}

#[test]
fn a_hopeless_waiter_takes_its_refusal_from_the_store() {
    let store = Shared::new();
    let limiter = store.limiter("1/hour");
    assert!(limiter.allow("", 1).unwrap());
    let _head = queued(&limiter, 1);
    // The head is not run again, so only the store can tell of this pause.
    store.limiter("1/hour").pause("", 10 * HOUR).unwrap();
    assert!(limiter.wait("", 1, Some(HOUR / 2)).unwrap().retry_after() > Some(9 * HOUR));
}

#[test]
fn a_wait_inside_a_wait_on_the_same_thread_goes_first() {
    on_each_store(|store| {
        let limiter = store.open(Limiter::builder("1/100ms"));
        limiter.pause("", Duration::from_millis(300)).unwrap();
        let mut inner = None;
        // Python runs its signal handlers here.
        let handler = || {
            if inner.is_none() {
                inner = Some(limiter.wait("", 1, Some(PATIENCE))?.allowed());
            }
            Ok::<_, rlimit::Error>(())
        };
        assert!(limiter.wait_task("".into(), 1.into(), None).block(handler).unwrap().unwrap().allowed());
        assert_eq!(inner, Some(true));
    });
}

#[test]
#[cfg(unix)]
fn a_large_cost_is_not_starved_by_another_process_with_small_ones() {
    for limits in ["100/s token_bucket burst=50", "50/500ms"] {
        let store = Shared::new();
        let (limiter, is_over) = (store.limiter(limits), counters(1));
        assert!(limiter.allow("", 50).unwrap());
        let small = Child::fork(|| {
            while is_over[0].load(SeqCst) == 0 {
                assert!(limiter.wait("", 1, None).unwrap().allowed());
                thread::sleep(Duration::from_millis(5));
            }
        });
        let large = limiter.wait("", 50, Some(PATIENCE / 2)).unwrap();
        is_over[0].store(1, SeqCst);
        assert!(large.allowed() && large.delay().is_zero(), "{limits}");
        small.join();
    }
}

/// A waiter for 100 that has booked a turn within 3 hours, because other calls kept putting its turn off.
fn booked(store: &Shared) -> (Limiter, Task<Decision>) {
    let limiter = store.limiter("10/hour token_bucket burst=100");
    let mut other = limiter.hit("", 1).unwrap();
    let mut task = queued(&limiter, 100);
    let is_booked = |cost| {
        limiter.settle(&mut other, cost).unwrap();
        assert!(!is_admitted(&mut task));
        !limiter.peek("", 1).unwrap().allowed()
    };
    assert!((2..30).any(is_booked));
    (limiter, task)
}

#[test]
fn a_cancelled_waiter_refunds_the_turn_that_it_booked() {
    let store = Shared::new();
    let (limiter, task) = booked(&store);
    drop(task);
    assert!(limiter.peek("", 100).unwrap().retry_after() <= Some(3 * HOUR));
    assert_eq!(limiter.counters().unwrap().admitted, 1);
}

#[test]
fn a_booking_works_beside_permits_and_keys_by_label() {
    crate::support::bookings::check_all(&Shared::new());
}

#[test]
fn a_waiter_behind_a_booking_gives_up_early_after_the_key_has_changed() {
    let store = Shared::new();
    let (limiter, mut task) = booked(&store);
    limiter.pause("", Duration::from_millis(1)).unwrap();
    assert!(!is_admitted(&mut task));
    let mut late = limiter.wait_task("".into(), 1.into(), Some(HOUR / 60));
    assert!(matches!(late.step(Waker::noop()), Step::Done(Ok(refusal)) if !refusal.allowed()));
}

#[test]
fn a_reset_or_a_pause_reaches_a_waiter_that_has_booked() {
    let store = Shared::new();
    let (limiter, mut task) = booked(&store);
    limiter.reset("").unwrap();
    assert!(is_admitted(&mut task) && !limiter.allow("", 1).unwrap());

    limiter.reset("").unwrap();
    let (limiter, mut task) = booked(&store);
    limiter.pause("", 4 * HOUR).unwrap();
    assert!(!is_admitted(&mut task));
    assert!(limiter.peek("", 100).unwrap().retry_after() <= Some(4 * HOUR), "the booking is refunded");
}

#[test]
#[cfg(unix)]
fn a_reactor_leaves_alone_the_descriptors_that_took_its_numbers() {
    let file = tempfile::NamedTempFile::new().unwrap();
    Child::fork(|| {
        let close_all = || {
            // SAFETY: the child uses none of these descriptors again, but through the reactors under test.
            (3..1024).for_each(|descriptor| _ = unsafe { libc::close(descriptor) });
        };
        let limiter = Limiter::new("1/hour").unwrap();
        let wake_and_drop = |reactor: Reactor| {
            assert!(limiter.allow("", 1).unwrap());
            let mut task = limiter.wait_task("".into(), 1.into(), None);
            assert!(task.step_on(&reactor, 0).is_none());
            limiter.reset("").unwrap();
            assert_eq!(reactor.take_ready(), [0]);
        };

        close_all();
        let old = Reactor::new().unwrap();
        close_all();
        let files = [(); 2].map(|()| File::options().append(true).open(file.path()).unwrap());
        assert!(files.iter().any(|file| file.as_raw_fd() == old.as_raw_fd()));
        wake_and_drop(old);
        assert_eq!(files.map(|file| file.metadata().unwrap().len()), [0; 2]);

        let old = Reactor::new().unwrap();
        close_all();
        let new = Reactor::new().unwrap();
        assert_eq!(new.as_raw_fd(), old.as_raw_fd());
        wake_and_drop(old);
        let mut watched = libc::pollfd { fd: new.as_raw_fd(), events: libc::POLLIN, revents: 0 };
        // SAFETY: `watched` is an array of one.
        assert_eq!(unsafe { libc::poll(&mut watched, 1, 10) }, 0, "it was woken or closed");
    })
    .join();
}
