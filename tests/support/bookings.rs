//! Waiters with large costs, which book their turns once other callers have kept putting those off.

use std::task::Waker;
use std::thread;
use std::time::Duration;

use rlimit::{Acquired, Cost, Key, Limiter, Permit, Step, Task};

use super::Backend;
use super::process::eventually;

const TOKENS: &str = "tokens: 50/s token_bucket burst=1000";

fn step(task: &mut Task<Acquired>) -> Option<Permit> {
    thread::sleep(Duration::from_millis(2));
    if let Step::Done(result) = task.step(Waker::noop()) { Some(result.unwrap().unwrap()) } else { None }
}

fn finish(task: &mut Task<Acquired>) -> Permit {
    let mut permit = None;
    eventually(|| step(task).map(|it| permit = Some(it)).is_some());
    permit.unwrap()
}

fn tokens(count: u64) -> Cost<'static> {
    [("tokens", count)].into()
}

/// A waiter for all the tokens of the key "", which has booked a turn a second or two from now. Its timeout
/// is too short for a second such turn.
fn booked(limiter: &Limiter, key: Key<'_>) -> Task<Acquired> {
    let rival = limiter.with_limits(TOKENS).unwrap();
    let mut small = rival.hit("", 50).unwrap();
    let mut task = limiter.acquire_task(key, tokens(1000), Some(Duration::from_secs(15)));
    let is_booked = |cost| {
        rival.settle(&mut small, cost).unwrap();
        assert!((0..4).all(|_| step(&mut task).is_none()));
        !rival.peek("", 1).unwrap().allowed()
    };
    assert!((51..200).any(is_booked));
    task
}

fn used_tokens(limiter: &Limiter) -> u64 {
    limiter.with_limits(TOKENS).unwrap().usage("").unwrap()[0].used
}

pub fn check_all(backend: &dyn Backend) {
    let open = |others: &str| backend.open(Limiter::builder(format!("{others}; {TOKENS}")));
    a_cancelled_waiter_is_refunded_and_not_counted(&open("calls: 1 concurrent"));
    the_permit_is_taken_at_the_turn(&open("calls: 1 concurrent; tokens: 9/day dry_run"));
    a_turn_with_no_permit_is_refunded(&open("calls: 1 concurrent"));
    only_the_contested_key_is_booked(&open("user: 5/day"));
}

fn a_cancelled_waiter_is_refunded_and_not_counted(limiter: &Limiter) {
    drop(booked(limiter, "".into()));
    eventually(|| used_tokens(limiter) < 200);
    assert_eq!(limiter.counters().unwrap().admitted, 1);
}

fn the_permit_is_taken_at_the_turn(limiter: &Limiter) {
    let mut task = booked(limiter, "".into());
    let held = || limiter.usage("").unwrap()[0].used;
    assert_eq!(held(), 0);
    let mut permit = finish(&mut task);
    assert!(held() == 1 && used_tokens(limiter) > 500);
    assert_eq!(permit.decision().would_refuse(), Some(&limiter.limits()[1]));
    let counters = limiter.counters().unwrap();
    assert_eq!((counters.admitted, counters.refused, counters.refused_by.values().sum()), (2, 0, 1u64));
    // The second time changes nothing.
    (0..2).for_each(|_| limiter.settle(permit.decision_mut(), tokens(600)).unwrap());
    assert!((300..=600).contains(&used_tokens(limiter)));
    permit.release();
    assert_eq!(held(), 0);
}

fn a_turn_with_no_permit_is_refunded(limiter: &Limiter) {
    let mut task = booked(limiter, "".into());
    let other = limiter.with_limits("calls: 1 concurrent").unwrap().acquire("", 1, None).unwrap().unwrap();
    eventually(|| {
        assert!(step(&mut task).is_none());
        used_tokens(limiter) == 0
    });
    drop(other);
    assert!(finish(&mut task).is_held() && used_tokens(limiter) > 500);
}

fn only_the_contested_key_is_booked(limiter: &Limiter) {
    let mut task = booked(limiter, [("user", "alice"), ("tokens", "")].into());
    let users = limiter.with_limits("user: 5/day").unwrap();
    assert_eq!(users.hit("alice", 1).unwrap().remaining(), 4);
    drop(finish(&mut task));
    assert!(users.usage("alice").unwrap()[0].used == 2 && used_tokens(limiter) > 500);
}
