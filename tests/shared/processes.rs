//! Processes that share a name.

use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use rlimit::{Decision, Limiter, Step};

use crate::support::process::eventually;
#[cfg(unix)]
use crate::support::process::{Child, PATIENCE, counters};
use crate::support::{BURSTY, SECOND, Shared};

const HOUR: Duration = Duration::from_secs(3600);

#[cfg(unix)]
pub fn race(processes: usize, work: impl Fn(usize)) {
    let ready = &counters(1)[0];
    let child = |index| {
        Child::fork(|| {
            ready.fetch_add(1, SeqCst);
            eventually(|| ready.load(SeqCst) == processes as u64);
            work(index);
        })
    };
    (0..processes).map(child).collect::<Vec<_>>().into_iter().for_each(Child::join);
}

#[test]
#[cfg(unix)]
fn eight_processes_racing_over_new_keys_admit_exactly_the_limit() {
    for limits in ["5/3000d", "5/3000d token_bucket", "9/3000d fixed_window; 5/3000d sliding_counter"] {
        let (store, admitted) = (Shared::new(), counters(20_000));
        race(8, |_| {
            let limiter = store.limiter(limits);
            for (key, admitted) in admitted.iter().enumerate() {
                admitted.fetch_add(limiter.allow(key.to_string(), 1).unwrap().into(), SeqCst);
            }
        });
        assert_eq!(admitted.iter().position(|admitted| admitted.load(SeqCst) != 5), None, "{limits}");
        assert_eq!(store.limiter(limits).stats().unwrap().keys, 20_000);
    }
}

#[test]
#[cfg(unix)]
fn first_openers_agree_on_one_file() {
    for _ in 0..20 {
        let (store, admitted) = (Shared::new(), &counters(1)[0]);
        race(6, |_| _ = admitted.fetch_add(store.limiter("1/day").allow("", 1).unwrap().into(), SeqCst));
        assert_eq!((admitted.load(SeqCst), store.files().len()), (1, 1));
    }
}

#[test]
#[cfg(unix)]
fn a_limiter_built_before_the_fork_is_shared_and_usage_outlives_its_processes() {
    let (store, admitted) = (Shared::new(), &counters(1)[0]);
    let limiter = store.limiter("20/hour");
    race(4, |_| (0..50).for_each(|_| _ = admitted.fetch_add(limiter.allow("", 1).unwrap().into(), SeqCst)));
    drop(limiter);
    assert_eq!(admitted.load(SeqCst), 20);
    assert!(!store.limiter("20/hour").allow("", 1).unwrap());
}

#[test]
#[cfg(unix)]
fn a_name_alone_is_shared_by_the_machine() {
    let name = format!("librlimit-test-{}", std::process::id());
    let allow = || Limiter::builder("1/hour").name(&name).build().unwrap().allow("", 1).unwrap();
    Child::fork(|| assert!(allow())).join();
    let answers = [allow(), rlimit::remove(&name, None).is_ok_and(|()| allow())];
    rlimit::remove(&name, None).unwrap();
    assert_eq!(answers, [false, true]);
}

#[test]
fn generations_share_the_limits_that_they_have_in_common() {
    for algorithm in BURSTY {
        let store = Shared::new();
        let old = store.limiter_at(&format!("5/hour {algorithm}; 100/day"), 0);
        let new = store.limiter_at(&format!("7/minute; 8/hour {algorithm}"), 0);
        let spend = |limiter: &Limiter| (0..20).filter(|_| limiter.allow("", 1).unwrap()).count();
        assert_eq!([&old, &new, &old].map(spend), [5, 3, 0], "{algorithm}");
        assert_eq!(store.limiter_at("100/day", 0).peek("", 0).unwrap().remaining(), 95);
        assert_eq!(store.limiter_at("7/minute", 0).peek("", 0).unwrap().remaining(), 4);
    }
}

#[test]
fn a_generation_does_not_drop_keys_that_are_idle_only_by_its_own_limits() {
    let pairs = [("1/day", "1/s"), ("1/hour token_bucket", "100000/hour token_bucket")];
    for (strict, loose) in pairs {
        let store = Shared::new();
        let (old, new) = (store.limiter_at(strict, 0), store.limiter_at(loose, 30 * SECOND));
        assert!(old.allow("kept", 1).unwrap());
        (0..50_000).for_each(|key| assert!(new.allow(key.to_string(), 1).unwrap()));
        old.clock().unwrap().set_now_ns(30 * SECOND).unwrap();
        assert!(!old.allow("kept", 1).unwrap(), "{strict}");
    }
}

#[test]
fn after_a_change_of_rate_every_worker_sees_the_lesser_of_the_two_levels() {
    for algorithm in ["token_bucket burst=100", "token_bucket burst=100 refill=interval", "leaky_bucket"] {
        // Half has drained at the old rate. At the new one, 5 has or all.
        for (old, new, used) in [(10, 1, 50), (1, 10, 0)] {
            let store = Shared::new();
            let workers = [(); 4].map(|()| store.limiter_at(&format!("{old}/s {algorithm}"), 0));
            assert!(workers[0].allow("", 100).unwrap());
            for worker in &workers {
                worker.clock().unwrap().set_now_ns(50 * SECOND / old).unwrap();
                worker.set_limits(format!("{new}/s {algorithm}")).unwrap();
                let usage = worker.usage("").unwrap()[0];
                let expected = (used, Duration::from_secs(used / old));
                assert_eq!((usage.used, usage.reset_after), expected, "{algorithm}, from {old} to {new}");
            }
        }
    }
}

#[test]
fn a_thousand_identities_under_one_name_are_all_enforced() {
    let store = Shared::new();
    let limiters: Vec<_> =
        (0..1000).map(|hours| store.limiter(&format!("1/3000d fixed_window offset={hours}h"))).collect();
    let round = |key: fn(usize) -> String| {
        limiters.iter().enumerate().filter(|(index, limiter)| limiter.allow(key(*index), 1).unwrap()).count()
    };
    assert_eq!([(); 2].map(|()| round(|index| index.to_string())), [1000, 0]);
    assert_eq!([(); 2].map(|()| round(|_| "one key".into())), [1000, 0]);
}

#[cfg(unix)]
#[test]
fn ninety_six_processes_on_one_key_get_no_error() {
    let (store, admitted) = (Shared::new(), &counters(1)[0]);
    let limiter = store.limiter("1000000/3000d fixed_window");
    race(96, |index| {
        // SAFETY: the call takes no pointer.
        unsafe { libc::nice(if index == 0 { 19 } else { 0 }) };
        admitted.fetch_add((0..20_000).filter(|_| limiter.allow("", 1).unwrap()).count() as u64, SeqCst);
    });
    assert_eq!(admitted.load(SeqCst), 1_000_000);
}

#[cfg(unix)]
#[test]
fn a_large_cost_is_not_starved_by_another_processs_small_ones() {
    for limits in ["100/s token_bucket burst=10", "9 concurrent; 100/s token_bucket burst=10"] {
        let (store, small) = (Shared::new(), &counters(1)[0]);
        let limiter = store.limiter(limits);
        let _rival = Child::fork(|| {
            while limiter.acquire("", 1, None).unwrap().is_ok() {
                small.fetch_add(1, SeqCst);
            }
        });
        eventually(|| small.load(SeqCst) > 12);
        assert!(limiter.acquire("", 8, Some(PATIENCE)).unwrap().is_ok(), "{limits}");
    }
}

#[cfg(unix)]
#[test]
fn counters_total_the_calls_of_all_processes() {
    let store = Shared::new();
    let limiter =
        store.builder("a: 10/day; b: 25/day; c: 4/day dry_run").track_refused(true).build().unwrap();
    let plain = store.limiter("a: 10/day");
    race(4, |_| {
        for call in 0..1000 {
            limiter.allow(format!("both {}", call % 10), [("a", 1), ("b", 5), ("c", 1)]).unwrap();
            plain.allow("one", 1).unwrap();
            _ = plain.peek("one", 1).unwrap();
        }
    });
    let counters = limiter.counters().unwrap();
    assert_eq!((counters.admitted, counters.refused), (60, 7940));
    let refused_by = |limit: usize| counters.refused_by[&limiter.limits()[limit].identity_text()];
    assert_eq!([0, 1, 2].map(refused_by), [3990, 3950, 10]);
    let keys = limiter.most_refused(20).unwrap();
    assert!(keys.len() >= 8 && keys.iter().all(|(key, _)| key.starts_with(b"both")), "{keys:?}");
}

#[test]
fn hundreds_of_generations_can_follow_one_another() {
    let store = Shared::new();
    for generation in 1..400 {
        let limiter = store.limiter_at(&format!("1/{generation}ms; 1000/day"), generation * SECOND);
        assert_eq!(limiter.allow_many(&["", ""], 1).unwrap(), [true, false], "{generation}");
    }
    assert_eq!(store.limiter_at("1000/day", 400 * SECOND).peek("", 0).unwrap().remaining(), 601);
}

#[test]
#[cfg(unix)]
fn a_pause_in_one_process_holds_waiters_in_another() {
    let store = Shared::new();
    let limiter = store.limiter("1/hour");
    assert!(limiter.allow("", 1).unwrap());
    let mut waiter = limiter.wait_task("".into(), 1.into(), Some(2 * HOUR));
    assert!(matches!(waiter.step(std::task::Waker::noop()), Step::Sleep(_)));
    Child::fork(|| limiter.pause("", 3 * HOUR).unwrap()).join();
    assert!(waiter.block(|| Ok::<_, ()>(())).unwrap().unwrap().retry_after() > Some(2 * HOUR));

    let start = Instant::now();
    Child::fork(|| limiter.pause("other", Duration::from_millis(200)).unwrap()).join();
    assert!(
        limiter.wait("other", 1, None).unwrap().allowed() && start.elapsed() >= Duration::from_millis(200)
    );
}

#[test]
#[cfg(unix)]
fn room_made_by_one_process_reaches_waiters_in_another_within_a_second() {
    type Change = fn(&Shared, &Limiter, &mut Decision) -> rlimit::Result<()>;
    let changes: [Change; 4] = [
        |_, limiter, first| limiter.settle(first, 0),
        |_, limiter, _| limiter.reset(""),
        |_, limiter, _| limiter.clear(),
        |store, _, _| rlimit::remove(Shared::NAME, Some(&store.store())),
    ];
    let waiters = changes.map(|change| {
        let store = Shared::new();
        let limiter = store.limiter("1/day");
        let mut first = limiter.hit("", 1).unwrap();
        let mut waiter = limiter.wait_task("".into(), 1.into(), None);
        let Step::Sleep(Some(nap)) = waiter.step(std::task::Waker::noop()) else {
            panic!("it must look again")
        };
        assert!(nap < Duration::from_secs(1));
        Child::fork(|| change(&store, &limiter, &mut first).unwrap()).join();
        (store, waiter, Instant::now() + nap)
    });
    for (_store, mut waiter, alarm) in waiters {
        std::thread::sleep(alarm.saturating_duration_since(Instant::now()));
        assert!(
            matches!(waiter.step(std::task::Waker::noop()), Step::Done(Ok(decision)) if decision.allowed())
        );
    }
}
