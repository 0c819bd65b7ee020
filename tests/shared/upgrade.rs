//! A file that release 0.1.0 wrote.

use std::time::Duration;

use rlimit::ManualClock;
use serde_json::{Value, json};

use crate::deaths::stop_for_tracer;
use crate::old_file::OldFiles;
use crate::processes::race;
use crate::support::Shared;
use crate::support::process::Child;

/// Checks each answer that the release itself gave from the file.
#[track_caller]
fn assert_whole(old: &OldFiles) {
    let saved: Value = serde_json::from_str(include_str!("../fixtures/0.1.0/shared-peeks.json")).unwrap();
    let (peeks, clock) = (saved["peeks"].as_array().unwrap(), ManualClock::default());
    let open = |limits: &Value| old.builder(limits.as_str().unwrap()).clock(clock.clone()).build().unwrap();
    let limiters: Vec<_> = saved["limits"].as_array().unwrap().iter().map(open).collect();
    assert_eq!(peeks.len(), 252);
    for row in peeks {
        clock.set_now_ns(row[0].as_u64().unwrap()).unwrap();
        let limiter = &limiters[row[1].as_u64().unwrap() as usize];
        let peek = limiter.peek(row[2].as_str().unwrap(), saved["cost"].as_u64().unwrap()).unwrap();
        let [retry, reset] = [peek.retry_after().unwrap_or(Duration::ZERO), peek.reset_after()]
            .map(|wait| wait.as_nanos() as u64);
        assert_eq!(json!([row[0], row[1], row[2], peek.allowed(), peek.remaining(), retry, reset]), *row);
    }
    assert_eq!(limiters[0].stats().unwrap().evicted, 0);
}

#[test]
fn it_opens_whole_before_and_after_a_reboot() {
    let store = Shared::new();
    let old = OldFiles::new(store.folder());
    for (bytes, _) in &old.files {
        old.plant(bytes);
        assert_whole(&old);
        assert_eq!(store.files().len(), 1);
    }
}

#[test]
fn processes_that_open_it_together_migrate_it_once() {
    let store = Shared::new();
    let old = OldFiles::new(store.folder());
    let open = || old.open().unwrap().with_limits("9/day").unwrap();
    for _ in 0..10 {
        old.plant(&old.files[0].0);
        race(4, |_| {
            let limiter = open();
            // The store's timeout is a microsecond.
            while limiter.allow("new", 1).is_err() {}
        });
        assert_eq!(open().usage("new").unwrap()[0].used, 4);
        assert_whole(&old);
    }
}

/// Between two system calls, all that a copy changes is its own temporary file and the old one's locks.
#[test]
fn a_kill_at_any_system_call_of_the_copy_loses_nothing() {
    let store = Shared::new();
    let old = OldFiles::new(store.folder());
    for (bytes, _) in [&old.files[0], &old.files[3]] {
        let is_killed_after = |calls: &usize| {
            old.plant(bytes);
            let mut child = Child::fork(|| {
                stop_for_tracer();
                old.open().unwrap();
            });
            // It stops once at the start, then on entering and on leaving each call.
            let is_killed = (0..=2 * calls).all(|stop| {
                // SAFETY: the child is stopped, and traced by this thread.
                assert!(stop == 0 || unsafe { libc::ptrace(libc::PTRACE_SYSCALL, child.pid, 0, 0) } == 0);
                libc::WIFSTOPPED(child.status(0).unwrap())
            });
            drop(child);
            assert_whole(&old);
            assert_eq!(store.files().len(), 1, "killed after {calls} calls");
            is_killed
        };
        assert!((0..).take_while(is_killed_after).count() > 30);
    }
}

/// A program of that release may still be using it.
#[test]
fn asking_for_its_limits_leaves_it_as_it_is() {
    let (store, bytes) = (Shared::new(), include_bytes!("../fixtures/0.1.0/fixture.rlimit-manual"));
    let path = store.plant("old.rlimit".as_ref(), bytes);
    assert_eq!(rlimit::remembered_limits("old", Some(&store.store())).unwrap(), None);
    assert!(std::fs::read(path).unwrap() == bytes);
}
