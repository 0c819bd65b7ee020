//! Tasks on an event loop that watches the server's socket through a reactor.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::os::fd::AsRawFd;
use std::thread;
use std::time::Duration;

use rlimit::{Decision, ErrorKind, Limiter, OnError, Reactor, Result, Task};

use crate::outages::listen;
use crate::redis_server::eventually;
use crate::support::process::Child;
use crate::{RedisServer, builder, calls, limiter, statistic};

pub fn hit(limiter: &Limiter, key: &str, cost: u64) -> Task<Decision> {
    limiter.hit_task(key.into(), cost.into())
}

/// Steps each task once, and then only when the reactor names it.
pub fn finish_all(reactor: &Reactor, tasks: &mut [Task<Decision>]) -> Vec<Result<Decision>> {
    let mut results: Vec<_> = tasks.iter().map(|_| None).collect();
    let mut due: Vec<_> = (0..tasks.len()).collect();
    loop {
        for number in due {
            if let Some(result @ None) = results.get_mut(number) {
                *result = tasks[number].step_on(reactor, number);
            }
        }
        if results.iter().all(Option::is_some) {
            return results.into_iter().flatten().collect();
        }
        let mut watched = libc::pollfd { fd: reactor.as_raw_fd(), events: libc::POLLIN, revents: 0 };
        // SAFETY: `watched` is an array of one.
        assert_ne!(unsafe { libc::poll(&mut watched, 1, 30_000) }, 0, "the reactor never turned readable");
        due = reactor.take_ready();
    }
}

fn finish(reactor: &Reactor, task: Task<Decision>) -> Result<Decision> {
    finish_all(reactor, &mut [task]).remove(0)
}

/// A hit of cost 1, made as an event loop would.
pub fn hit_on_a_loop(limiter: &Limiter, key: &str) -> Decision {
    finish(&Reactor::new().unwrap(), hit(limiter, key, 1)).unwrap()
}

/// A limiter with an idle connection and its script loaded, and a reactor.
fn warm(limits: &str, store: &str) -> (Limiter, Reactor) {
    let limiter = limiter(limits, store);
    eventually("it is connected", || limiter.peek("", 1).is_ok());
    (limiter, Reactor::new().unwrap())
}

#[test]
#[cfg(not(feature = "portable"))]
fn a_call_on_an_open_connection_needs_no_other_thread() {
    let server = RedisServer::start();
    Child::fork(|| {
        let (limiter, reactor) = warm("9/day", &server.store());
        eventually("the thread that connected ends", || {
            std::fs::read_dir("/proc/self/task").unwrap().count() == 1
        });
        // Unlike a hit, a peek starts no thread to send its count.
        assert_eq!(finish(&reactor, limiter.peek_task("".into(), 0.into())).unwrap().remaining(), 9);
        assert_eq!(std::fs::read_dir("/proc/self/task").unwrap().count(), 1);
    })
    .join();
}

#[test]
fn a_crowd_admits_exactly_the_limit_on_a_bounded_number_of_connections() {
    let server = RedisServer::start();
    let (limiter, reactor) = warm("2500/day", &server.store());
    let crowd = |_| finish_all(&reactor, &mut [(); 500].map(|()| hit(&limiter, "", 1)));
    assert_eq!((0..8).flat_map(crowd).filter(|it| it.as_ref().unwrap().allowed()).count(), 2500);
    assert!(statistic(&server, "connected_clients:") <= 2 + 1);
}

#[test]
fn a_script_flush_or_a_restart_costs_no_error() {
    let mut server = RedisServer::start();
    let (limiter, reactor) = warm("9/day", &server.store());
    let remaining = || finish(&reactor, hit(&limiter, "", 1)).unwrap().remaining();
    server.run::<()>("SCRIPT FLUSH");
    assert_eq!([remaining(), remaining()], [8, 7]);
    server.restart();
    assert_eq!([remaining(), remaining()], [8, 7]);
}

#[test]
#[cfg(not(feature = "portable"))]
fn a_call_that_is_dropped_on_its_way_is_given_back_and_its_reply_goes_to_no_other() {
    let server = RedisServer::start();
    let (limiter, reactor) = warm("9/day", &server.store());
    for mut task in [hit(&limiter, "gone", 5), limiter.wait_task("gone".into(), 5.into(), None)] {
        // Counts that were on their way would hold the call back.
        limiter.counters().unwrap();
        server.run::<()>("CONFIG RESETSTAT");
        server.set_frozen(true);
        assert!(task.step_on(&reactor, 0).is_none());
        drop(task);
        server.set_frozen(false);
        assert_eq!(finish(&reactor, limiter.peek_task("next".into(), 0.into())).unwrap().remaining(), 9);
        eventually("it is charged", || calls(&server, "hset") > 0);
        eventually("it is given back", || limiter.peek("gone", 0).unwrap().remaining() == 9);
    }
    assert_eq!(limiter.counters().unwrap().admitted, 0);
}

#[test]
fn a_silent_server_gives_the_policys_answer_at_the_timeout_and_charges_once() {
    let server = RedisServer::start();
    let store = format!("{}?timeout=300ms", server.url());
    let (_connected, reactor) = warm("100/day", &store);
    let hasty = builder("100/day", &store).on_error(OnError::Deny).build().unwrap();
    server.set_frozen(true);
    let late = finish(&reactor, hit(&hasty, "late", 10)).unwrap();
    assert!(late.degraded() && !late.allowed());
    server.set_frozen(false);
    eventually("it is back", || {
        let next = finish(&reactor, hasty.peek_task("next".into(), 0.into())).unwrap();
        assert!(next.degraded() || next.remaining() == 100);
        !next.degraded()
    });
    assert_eq!(limiter("100/day", &server.store()).peek("late", 0).unwrap().remaining(), 90);
}

#[test]
#[cfg(not(feature = "portable"))]
fn a_reply_is_not_late_because_the_loop_was_nor_read_by_newer_limits() {
    let server = RedisServer::start();
    let (limiter, reactor) = warm("9/day", &format!("{}?timeout=300ms", server.url()));
    let mut task = hit(&limiter, "", 1);
    server.set_frozen(true);
    assert!(task.step_on(&reactor, 0).is_none());
    server.set_frozen(false);
    limiter.set_limits("1/s; 50/day").unwrap();
    eventually("it has run", || calls(&server, "hset") > 0);
    thread::sleep(Duration::from_millis(350));
    assert_eq!(finish(&reactor, task).unwrap().remaining(), 8);
}

#[test]
fn a_forked_child_leaves_a_reply_to_its_parent() {
    let server = RedisServer::start();
    let (limiter, reactor) = warm("9/day", &server.store());
    let mut task = hit(&limiter, "", 1);
    server.set_frozen(true);
    assert!(task.step_on(&reactor, 0).is_none());
    server.set_frozen(false);
    eventually("it has run", || calls(&server, "hset") > 0);
    Child::fork(|| {
        let error = task.step_on(&Reactor::new().unwrap(), 0).unwrap().unwrap_err();
        assert!(error.to_string().contains("fork"), "{error}");
    })
    .join();
    assert_eq!(finish(&reactor, task).unwrap().remaining(), 8);
}

#[test]
fn a_forked_child_neither_takes_nor_gives_back_what_a_thread_got_for_its_parent() {
    let server = RedisServer::start();
    let (limiter, reactor) =
        (builder("9/day", &server.store()).on_error(OnError::Deny).build().unwrap(), Reactor::new().unwrap());
    // With no connection open, the call is queued.
    let mut task = Some(hit(&limiter, "", 1));
    server.set_frozen(true);
    assert!(task.as_mut().unwrap().step_on(&reactor, 0).is_none());
    let step_in_child = |task: &mut Option<Task<Decision>>| {
        let result = task.take().unwrap().step_on(&Reactor::new().unwrap(), 0).expect("it is over");
        assert!(result.is_ok_and(|decision| decision.degraded() && !decision.allowed()));
    };
    Child::fork(|| step_in_child(&mut task)).join();
    server.set_frozen(false);
    eventually("the thread has the reply", || reactor.take_ready() == [0]);
    Child::fork(|| step_in_child(&mut task)).join();
    Child::fork(|| {
        drop(task.take());
        assert_eq!(std::fs::read_dir("/proc/self/task").unwrap().count(), 1, "a worker gives it back");
    })
    .join();
    assert_eq!(finish(&reactor, task.unwrap()).unwrap().remaining(), 8);
    assert_eq!(limiter.peek("", 0).unwrap().remaining(), 8);
}

#[test]
fn a_reply_may_come_a_byte_at_a_time_but_a_broken_one_is_not_asked_for_again() {
    let (server, (listener, url)) = (RedisServer::start(), listen());
    assert!(limiter("9/day", &server.store()).peek("", 1).unwrap().allowed());
    let mut upstream = TcpStream::connect(("127.0.0.1", server.port)).unwrap();
    let relay = thread::spawn(move || {
        let (mut client, mut buffer) = (listener.accept().unwrap().0, [0; 4096]);
        client.set_nodelay(true).unwrap();
        // The handshake, three whole replies and a broken one.
        for most in [usize::MAX; 5].into_iter().chain([20]) {
            let length = client.read(&mut buffer).unwrap();
            upstream.write_all(&buffer[..length]).unwrap();
            let length = upstream.read(&mut buffer).unwrap();
            for byte in buffer[..length].iter().take(most) {
                client.write_all(&[*byte]).unwrap();
                thread::sleep(Duration::from_micros(300));
            }
        }
    });
    let (limiter, reactor) = warm("9/day", &format!("{url}?timeout=1m"));
    assert_eq!(finish(&reactor, limiter.peek_task("".into(), 0.into())).unwrap().remaining(), 9);
    assert_eq!(limiter.peek("", 0).unwrap().remaining(), 9);
    assert_eq!(finish(&reactor, hit(&limiter, "", 1)).unwrap_err().kind(), ErrorKind::StoreUnavailable);
    relay.join().unwrap();
    assert_eq!(calls(&server, "hset"), 1);
}
