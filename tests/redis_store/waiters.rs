//! Waiters that sleep for long, while other processes change their keys or the server goes away.

use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use rlimit::{Limiter, Reactor};

use crate::redis_server::eventually;
use crate::tasks::finish_all;
use crate::{RedisServer, calls, limiter, statistic};

pub const RELEASED_RIGHTS: &str =
    "~rlimit:* resetchannels +eval +evalsha +time +hget +hset +hdel +pexpire +unlink +scan";

/// Starts a waiter for each key, all a day from their turns. Each admission is sent to the receiver.
fn sleepers(limiter: &Limiter, keys: &[String]) -> mpsc::Receiver<usize> {
    assert!(limiter.allow_many(keys, 1).unwrap().iter().all(|&allowed| allowed));
    let mut tasks: Vec<_> =
        keys.iter().map(|key| Some(limiter.wait_task(key.into(), 1.into(), None))).collect();
    let (sender, receiver) = mpsc::channel();
    thread::spawn(move || {
        let (reactor, mut due) = (Reactor::new().unwrap(), Vec::from_iter(0..tasks.len()));
        while tasks.iter().any(Option::is_some) {
            for number in due {
                if let Some(result) = tasks[number].as_mut().and_then(|task| task.step_on(&reactor, number)) {
                    tasks[number] = None;
                    _ = result.map(|decision| decision.allowed().then(|| sender.send(number)));
                }
            }
            thread::sleep(Duration::from_millis(2));
            due = reactor.take_ready();
        }
    });
    receiver
}

fn next(admitted: &mpsc::Receiver<usize>) -> usize {
    admitted.recv_timeout(Duration::from_secs(30)).expect("a waiter is admitted")
}

#[test]
fn thousands_of_sleepers_cost_little_and_hear_of_other_processes_changes() {
    let server = crate::without_counters();
    // With another URL, it shares nothing with the first but the server.
    let (other, limiter) =
        (limiter("1/day", &format!("{}?timeout=2m", server.url())), limiter("1/day", &server.store()));
    let keys: Vec<_> = (0..2000).map(|index| index.to_string()).collect();
    let admitted = sleepers(&limiter, &keys);
    eventually("all have asked", || {
        calls(&server, "hget") >= 4000 && statistic(&server, "pubsub_channels:") == 1
    });
    thread::sleep(Duration::from_millis(600));
    let (start, before) = (Instant::now(), calls(&server, "hget"));
    thread::sleep(Duration::from_secs(1));
    // A sweep reads 128 keys, and their waiters ask once more after the first. Polling would read all 2,000.
    let reads = calls(&server, "hget") - before;
    assert!(reads <= 256 * (2 + start.elapsed().as_millis() as u64 / 500), "{reads}");

    other.reset("7").unwrap();
    assert_eq!(next(&admitted), 7);
    assert_eq!(calls(&server, "publish"), 1);
    other.clear().unwrap();
    (1..2000).for_each(|_| _ = next(&admitted));
    eventually("the subscription ends", || statistic(&server, "pubsub_channels:") == 0);
}

#[test]
fn a_refund_in_another_process_is_published() {
    let server = RedisServer::start();
    let (other, limiter) =
        (limiter("2/day", &format!("{}?timeout=2m", server.url())), limiter("2/day", &server.store()));
    let mut charge = other.hit("k", 1).unwrap();
    let admitted = sleepers(&limiter, &["k".into()]);
    eventually("it listens", || statistic(&server, "pubsub_channels:") == 1);
    other.settle(&mut charge, 0).unwrap();
    assert_eq!((next(&admitted), calls(&server, "publish")), (0, 1));
}

#[test]
fn a_change_that_nobody_publishes_is_found_by_a_user_with_no_right_to_channels() {
    let server = RedisServer::start();
    server.run::<()>(&format!("ACL SETUSER app on >secret {RELEASED_RIGHTS}"));
    let store = |timeout| format!("redis://app:secret@127.0.0.1:{}?timeout={timeout}", server.port);
    let admitted = sleepers(&limiter("1/day", &store("1m")), &["a".into(), "b".into()]);
    // Each is read by the charge, the first try, the first sweep, the try after it, and another sweep.
    eventually("they have settled down", || calls(&server, "hget") >= 10);
    limiter("1/day", &store("2m")).reset("b").unwrap();
    assert_eq!(next(&admitted), 1);
    server.run::<()>("FLUSHALL");
    assert_eq!((next(&admitted), calls(&server, "publish")), (0, 0));
}

#[test]
fn waiters_outlive_an_outage_that_is_over_before_their_turns() {
    let mut server = RedisServer::start();
    let limiter = limiter("1/3s", &server.store());
    assert!(limiter.allow("", 1).unwrap());
    let (reactor, mut tasks) =
        (Reactor::new().unwrap(), [(); 3].map(|()| limiter.wait_task("".into(), 1.into(), None)));
    eventually("the first knows its turn", || {
        assert!(tasks.iter_mut().enumerate().all(|(number, task)| task.step_on(&reactor, number).is_none()));
        statistic(&server, "pubsub_channels:") == 1
    });
    server.stop();
    let [first, rest @ ..] = &mut tasks;
    // Its turn falls in the outage, but those of the others are seconds later.
    assert!(finish_all(&reactor, std::slice::from_mut(first))[0].as_ref().unwrap_err().kind().is_store());
    for _ in 0..20 {
        assert!(rest.iter_mut().enumerate().all(|(number, task)| task.step_on(&reactor, number).is_none()));
        thread::sleep(Duration::from_millis(5));
    }
    server.restart();
    assert!(finish_all(&reactor, rest).into_iter().all(|result| result.unwrap().allowed()));
}

#[test]
fn a_booking_works_beside_permits_and_keys_by_label() {
    let server = RedisServer::start();
    crate::support::bookings::check_all(&crate::Store(server.store()));
}
