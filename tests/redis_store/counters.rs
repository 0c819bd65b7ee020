//! Counters, the keys that are refused most, and remembered limits.

use std::time::Duration;

use rlimit::{Limiter, ManualClock};

use crate::redis_server::eventually;
use crate::support::process::Child;
use crate::tasks::hit_on_a_loop;
use crate::{RedisServer, builder, limiter};

fn totals(limiter: &Limiter) -> (u64, u64) {
    limiter.counters().map(|counters| (counters.admitted, counters.refused)).unwrap()
}

#[test]
fn counters_cover_every_process_under_the_released_rights() {
    let server = RedisServer::start();
    server.run::<()>(&format!("ACL SETUSER app on >secret {}", crate::waiters::RELEASED_RIGHTS));
    let limiter = limiter("50/day; 20/day dry_run", &server.store().replace("//", "//app:secret@"));
    assert!(limiter.allow("", 1).unwrap() && hit_on_a_loop(&limiter, "").allowed());
    let calls = || (0..100).for_each(|_| _ = limiter.allow("", 1).unwrap());
    let closes = Child::fork(|| {
        calls();
        limiter.close();
    });
    let exits = Child::fork(|| {
        calls();
        std::process::exit(0);
    });
    let _stays = Child::fork(|| {
        calls();
        std::thread::sleep(Duration::from_secs(600));
    });
    [closes, exits].into_iter().for_each(Child::join);
    eventually("all have been sent", || totals(&limiter) == (50, 252));
    limiter.clear().unwrap();
    let refused_by: Vec<_> = limiter.counters().unwrap().refused_by.into_iter().collect();
    assert_eq!(refused_by, [("*/day".into(), 252), ("*/day dry_run".into(), 30)]);
    assert!((29 * 86_400..=30 * 86_400).contains(&server.run::<i64>("TTL rlimit:1:test:counters:r")));
}

#[test]
fn counts_that_could_not_be_sent_are_kept() {
    let mut server = RedisServer::start();
    let limiter = builder("9/day", &server.store()).on_error(rlimit::OnError::Allow).build().unwrap();
    server.stop();
    assert!(limiter.allow("", 1).unwrap() && limiter.counters().is_err());
    server.restart();
    eventually("they are sent", || limiter.counters().is_ok_and(|counters| counters.admitted == 1));
}

#[test]
fn identities_past_the_first_64_are_counted_as_other() {
    let server = RedisServer::start();
    let limiter = limiter("0/day", &server.store());
    (1..=100).for_each(|hours| {
        assert!(!limiter.with_limits(&*format!("0/{hours}h")).unwrap().allow("", 1).unwrap())
    });
    let counters = limiter.counters().unwrap();
    assert_eq!((counters.refused, counters.refused_by.len(), counters.refused_by["other"]), (100, 65, 36));
}

#[test]
fn a_keys_text_is_stored_only_if_refusals_are_tracked_and_a_flood_stays_bounded() {
    let (server, clock) = (RedisServer::start(), ManualClock::default());
    let open = |tracks| {
        builder("0/day", &server.store()).clock(clock.clone()).track_refused(tracks).build().unwrap()
    };
    let has_text = || {
        let stored = |key: &String| server.run::<Vec<u8>>(&format!("HGET {key} s"));
        let keys: Vec<String> = server.run("KEYS *");
        keys.iter().map(stored).any(|stored| String::from_utf8_lossy(&stored).contains("noisy"))
    };
    let (plain, tracking) = (open(false), open(true));
    assert!(!plain.allow("noisy", 1).unwrap() && totals(&plain) == (0, 1) && !has_text());

    let flood: Vec<_> =
        (0..5000).map(|it| if it % 10 == 0 { "noisy".into() } else { it.to_string() }).collect();
    tracking.allow_many(&flood, 1).unwrap();
    let most = open(true).most_refused(1000).unwrap();
    assert!(most[0].0 == b"noisy" && (450..=500).contains(&most[0].1) && most.len() <= 128 && has_text());
    assert!((1..=120).contains(&server.run::<i64>("TTL rlimit:1:test:refused:m")));
    clock.advance(Duration::from_secs(90)).unwrap();
    assert_eq!(tracking.most_refused(1).unwrap()[0].1, most[0].1.div_ceil(2));
    clock.advance(Duration::from_secs(30)).unwrap();
    assert_eq!(tracking.most_refused(1).unwrap(), []);
}

#[test]
fn a_name_keeps_the_limits_that_it_was_last_given() {
    let server = RedisServer::start();
    let store = server.store();
    let remembered =
        |name| rlimit::remembered_limits(name, Some(&store)).map(|it| it.map(|it| it.to_string()));
    assert!(remembered("test").is_err() && server.run::<u64>("DBSIZE") == 0);
    let (old, new) = (limiter("5/day", &store), limiter("6/day", &store));
    let operator = builder("7/day", &store).keep_remembered_limits().build().unwrap();
    for (limiter, limits) in [(&operator, "7/day"), (&new, "6/day"), (&old, "6/day"), (&operator, "6/day")] {
        assert!(limiter.allow("", 1).unwrap());
        assert_eq!(remembered("test").unwrap().unwrap(), limits);
    }
    old.set_limits("8/day").unwrap();
    assert_eq!(remembered("test").unwrap().unwrap(), "8/day");

    // This is all that version 0.1.0 leaves.
    server.run::<()>(&format!("HSET rlimit:1:older:r:{} s 12345678", "0".repeat(32)));
    let manual = Limiter::builder("1/day").name("manual").store(&store).clock(ManualClock::default());
    assert!(manual.build().unwrap().allow("", 1).unwrap());
    assert_eq!(remembered("older").unwrap(), None);
    assert_eq!(rlimit::list(Some(&store)).unwrap(), ["older", "test"]);
    rlimit::remove("test", Some(&store)).unwrap();
    assert_eq!(rlimit::list(Some(&store)).unwrap(), ["older"]);
}

#[test]
fn a_limiter_that_was_built_unopened_sends_its_counts_and_limits() {
    let server = RedisServer::start();
    let limiter = builder("9/day", &server.store()).build_unopened().unwrap();
    assert!(limiter.allow("", 1).unwrap());
    assert_eq!(totals(&limiter), (1, 0));
    assert_eq!(rlimit::remembered_limits("test", Some(&server.store())).unwrap(), Some(limiter.limits()));
}
