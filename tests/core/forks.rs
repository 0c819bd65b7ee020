//! Forks at awkward moments.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Waker;
use std::thread;

use rlimit::{Limiter, Step};

use crate::support::Shared;
use crate::support::process::Child;

#[test]
fn a_child_forked_while_a_thread_checks_on_a_locks_holder_can_call() {
    let shared = Shared::new();
    let limiter = shared.limiter("1000/s token_bucket").nonblocking();
    let mut holder = Child::fork(|| {
        loop {
            _ = limiter.allow("", 1);
        }
    });
    holder.stop_inside_a_call(&limiter, "");
    let is_done = AtomicBool::new(false);
    let children = thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| {
                while !is_done.load(Relaxed) {
                    _ = limiter.allow("", 1);
                }
            });
        }
        let children: Vec<_> = (0..200).map(|_| Child::fork(|| _ = limiter.allow("", 1))).collect();
        is_done.store(true, Relaxed);
        children
    });
    children.into_iter().for_each(Child::join);
}

#[test]
fn a_wait_from_before_a_fork_takes_no_place_of_the_childs_with_it() {
    let limiter = Limiter::new("1/hour").unwrap();
    assert!(limiter.allow("", 1).unwrap());
    let queued = || {
        let mut task = limiter.wait_task("".into(), 1.into(), None);
        assert!(matches!(task.step(Waker::noop()), Step::Sleep(_)));
        task
    };
    let inherited = queued();
    Child::fork(|| {
        let _own = queued();
        drop(inherited);
        limiter.reset("").unwrap();
        assert!(limiter.try_wait(&"".into(), &1.into()).unwrap().is_none(), "a newcomer overtook");
    })
    .join();
}
