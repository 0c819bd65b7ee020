//! Forks at awkward moments.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;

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
