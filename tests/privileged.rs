//! What takes root to set up: namespaces, mounts, other users, and faketime. Run `make test-privileged`.
//!
//! Each test changes only the namespaces of a child that it has forked.

mod support;

use std::ffi::CString;
use std::os::unix::fs::{FileExt, MetadataExt, chown};
use std::path::Path;
use std::process::Command;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, UNIX_EPOCH};
use std::{env, fs, io, ptr};

use rlimit::{ErrorKind, Limiter};
use support::process::{Child, counters, eventually};
use support::{ALGORITHMS, Shared};

const NOBODY: u32 = 65534;

#[track_caller]
fn check(status: libc::c_int) {
    assert_eq!(status, 0, "this test needs root: {}", io::Error::last_os_error());
}

fn unshare(namespace: libc::c_int) {
    // SAFETY: the call takes no pointer.
    check(unsafe { libc::unshare(namespace) });
}

fn mount(source: &Path, target: &Path, flags: libc::c_ulong, options: &str) {
    let [source, target] = [source, target].map(|path| CString::new(path.to_str().unwrap()).unwrap());
    let options = CString::new(options).unwrap();
    // SAFETY: every pointer is to a string that outlives the call.
    check(unsafe {
        libc::mount(source.as_ptr(), target.as_ptr(), c"tmpfs".as_ptr(), flags, options.as_ptr().cast())
    });
}

/// Runs `work` in a child whose mounts nobody else sees.
fn with_own_mounts(work: impl FnOnce()) {
    let child = Child::fork(|| {
        unshare(libc::CLONE_NEWNS);
        // SAFETY: the one pointer that this use of the call reads is to a string.
        check(unsafe {
            libc::mount(ptr::null(), c"/".as_ptr(), ptr::null(), libc::MS_REC | libc::MS_PRIVATE, ptr::null())
        });
        work();
    });
    child.join();
}

/// Runs `work` as process 1 of a new PID namespace.
fn as_process_1(work: impl FnOnce()) -> Child {
    Child::fork(|| {
        unshare(libc::CLONE_NEWPID);
        let first = Child::fork(|| {
            assert_eq!(std::process::id(), 1);
            work();
        });
        first.join();
    })
}

#[test]
fn processes_with_one_pid_exclude_each_other() {
    let (store, admitted) = (Shared::new(), &counters(1)[0]);
    let work = || {
        let limiter = store.limiter("1000000/3000d fixed_window");
        admitted.fetch_add((0..500_000).filter(|_| limiter.allow("", 1).unwrap()).count() as u64, SeqCst);
    };
    [(); 4].map(|()| as_process_1(work)).into_iter().for_each(Child::join);
    assert_eq!(admitted.load(SeqCst), 1_000_000);
}

#[test]
fn a_stopped_holder_in_another_pid_namespace_is_told_from_a_dead_one() {
    let store = Shared::new();
    let observer = as_process_1(|| {
        let limiter = store.builder("2/day").store(&(store.store() + "?timeout=50ms")).build().unwrap();
        assert!(limiter.allow("", 1).unwrap());
        unshare(libc::CLONE_NEWPID);
        let mut holder = Child::fork(|| while std::process::id() == 1 && limiter.allow("", 2) != Ok(true) {});
        holder.stop_inside_a_call(&limiter, "");
        assert_eq!(limiter.allow("", 1).unwrap_err().kind(), ErrorKind::StoreTimeout);
        holder.kill();
        assert_eq!(limiter.allow_many(&["", ""], 1).unwrap(), [true, false]);
    });
    observer.join();
}

#[test]
fn a_time_namespace_gives_no_credit() {
    let store = Shared::new();
    let limiter = store.limiter("1/hour");
    assert!(limiter.allow("outside", 1).unwrap());
    let is_exhausted = |limiter: &Limiter, key| {
        let wait = limiter.peek(key, 1).unwrap().retry_after().unwrap();
        (3500..=3600).contains(&wait.as_secs())
    };
    let child = Child::fork(|| {
        unshare(libc::CLONE_NEWTIME);
        fs::write("/proc/self/timens_offsets", "boottime 86400 0").unwrap();
        let inside = Child::fork(|| {
            assert!(is_exhausted(&limiter, "outside") && is_exhausted(&store.limiter("1/hour"), "outside"));
            assert!(limiter.allow("inside", 1).unwrap());
        });
        inside.join();
    });
    child.join();
    assert!(is_exhausted(&limiter, "inside"));
}

#[test]
fn a_reboot_keeps_the_usage_and_no_lock() {
    let (store, other) = (Shared::new(), Shared::new());
    let limiter = store.limiter("1/day");
    assert!(limiter.allow("", 1).unwrap());
    let mut holder = Child::fork(|| while limiter.allow("", 1) != Ok(true) {});
    holder.stop_inside_a_call(&limiter, "");
    drop(limiter);
    let boot_id = other.plant("boot_id".as_ref(), b"00000000-1111-4222-8333-444444444444\n");
    with_own_mounts(|| {
        mount(&boot_id, "/proc/sys/kernel/random/boot_id".as_ref(), libc::MS_BIND, "");
        assert_eq!(store.limiter("1/day").allow_many(&["", "new"], 1).unwrap(), [false, true]);
    });
}

#[test]
fn a_folder_needs_neither_dev_shm_nor_proc() {
    let folder = tempfile::tempdir().unwrap();
    with_own_mounts(|| {
        ["/dev", "/proc"].iter().for_each(|hidden| mount("tmpfs".as_ref(), hidden.as_ref(), 0, ""));
        let builder = || Limiter::builder("1/day").name("test");
        assert!(builder().build().unwrap_err().to_string().contains("pass store=\"shared:/"));
        let store = format!("shared:{}", folder.path().display());
        assert_eq!(
            [(); 2].map(|()| builder().store(&store).build().unwrap().allow("", 1)),
            [Ok(true), Ok(false)]
        );
    });
}

fn become_nobody() {
    // SAFETY: the call takes no pointer.
    check(unsafe { libc::setuid(NOBODY) });
}

#[test]
fn workers_that_give_up_root_share_their_masters_budget() {
    let (store, admitted) = (Shared::new(), &counters(1)[0]);
    with_own_mounts(|| {
        let in_folder = store.limiter("3/day");
        let by_name = Limiter::builder("3/day").name(&format!("librlimit-test-{}", std::process::id()));
        for limiter in [in_folder, by_name.build().unwrap()] {
            limiter.pause("paused", Duration::from_secs(600)).unwrap();
            let work = || {
                become_nobody();
                assert!(!limiter.allow("paused", 1).unwrap());
                (0..20_000).for_each(|key| {
                    _ = admitted.fetch_add(limiter.allow(key.to_string(), 1).unwrap().into(), SeqCst)
                });
            };
            [(); 4].map(|()| Child::fork(work)).into_iter().for_each(Child::join);
            let is_exhausted = !limiter.allow("0", 1).unwrap();
            rlimit::remove(limiter.name().unwrap(), Some(&limiter.store())).unwrap();
            assert!(is_exhausted && admitted.swap(0, SeqCst) == 60_000);
        }
    });
}

#[test]
fn children_forked_after_giving_up_root_share_that_users_file() {
    with_own_mounts(|| {
        mount("tmpfs".as_ref(), "/dev/shm".as_ref(), 0, "mode=1777");
        let limiter = Limiter::builder("1/day").name("test").build().unwrap();
        become_nobody();
        [true, false]
            .into_iter()
            .for_each(|allowed| Child::fork(|| assert_eq!(limiter.allow("", 1), Ok(allowed))).join());
    });
}

fn on_small_file_system(work: impl FnOnce(&Shared)) {
    let store = Shared::new();
    with_own_mounts(|| {
        mount("tmpfs".as_ref(), store.folder(), 0, "size=4m");
        work(&store);
    });
}

fn fill_up(store: &Shared) -> std::path::PathBuf {
    let filler = store.folder().join("filler");
    assert_eq!(fs::write(&filler, vec![1; 8 << 20]).unwrap_err().kind(), io::ErrorKind::StorageFull);
    filler
}

#[test]
fn a_store_takes_at_most_half_its_file_system() {
    on_small_file_system(|store| {
        let limiter = store.limiter("5/day");
        (0..200_000).for_each(|key| assert!(limiter.allow(key.to_string(), 1).unwrap()));
        assert!(
            limiter.stats().unwrap().evicted > 0
                && store.file().metadata().unwrap().len() <= (2 << 20) + (64 << 10)
        );
    });
}

#[test]
fn a_full_file_system_is_a_full_store() {
    on_small_file_system(|store| {
        let limiter = store.limiter("5/day");
        assert!(limiter.allow("exhausted", 5).unwrap());
        (0..3000).for_each(|key| assert!(limiter.allow(format!("early {key}"), 1).unwrap()));
        let filler = fill_up(store);
        for key in 0..100_000 {
            assert!(limiter.allow(key.to_string(), 1).unwrap() && !limiter.allow("exhausted", 1).unwrap());
        }
        let full = limiter.stats().unwrap();
        assert!(full.evicted > 0);

        fs::remove_file(filler).unwrap();
        (0..10_000).for_each(|key| assert!(limiter.allow(format!("another {key}"), 5).unwrap()));
        assert!(limiter.stats().unwrap().keys > full.keys + 9000);
    });
}

#[test]
fn a_key_can_start_its_log_on_a_full_file_system() {
    on_small_file_system(|store| {
        let limiter = store.builder("50/hour").build().unwrap();
        let keys = || (0..20u32).map(u32::to_le_bytes);
        keys().for_each(|key| assert!(limiter.allow(key, 1).unwrap()));
        fill_up(store);
        for key in keys() {
            assert_eq!(limiter.peek(key, 0).unwrap().remaining(), 49);
            assert_eq!((0..60).filter(|_| limiter.allow(key, 1).unwrap()).count(), 49);
            limiter.reset(key).unwrap();
        }
    });
}

#[test]
fn an_empty_store_on_a_full_file_system_says_so_until_there_is_room() {
    on_small_file_system(|store| {
        let (limiter, filler) = (store.limiter("5/day"), fill_up(store));
        let error = limiter.allow("", 1).unwrap_err();
        assert!(error.kind() == ErrorKind::StoreFull && error.to_string().contains("file system is full"));
        fs::remove_file(filler).unwrap();
        assert_eq!(limiter.hit("", 1).unwrap().remaining(), 4);
    });
}

#[test]
fn stores_leave_a_quarter_of_their_file_system_free_and_a_small_one_is_unharmed() {
    let store = Shared::new();
    with_own_mounts(|| {
        mount("tmpfs".as_ref(), store.folder(), 0, "size=16m");
        let named = |name| store.builder("5/day").name(name).build().unwrap();
        let used = || store.files().iter().map(|file| file.metadata().unwrap().blocks() * 512).sum::<u64>();
        let (login, flooded) = (named("login"), ["a", "b"].map(named));
        for limiter in &flooded {
            (0..300_000u32).for_each(|key| assert!(limiter.allow(key.to_le_bytes(), 1).unwrap()));
        }
        assert!((10 << 20..=12 << 20).contains(&used()), "{}", used());
        (0..2000).for_each(|user| assert!(login.allow(user.to_string(), 5).unwrap()));
        assert_eq!(login.stats().unwrap().evicted, 0);
        flooded.iter().for_each(|limiter| limiter.clear().unwrap());
        assert!(used() < 2 << 20);
    });
}

#[test]
fn a_file_that_cannot_be_copied_for_lack_of_room_is_kept_until_it_can() {
    on_small_file_system(|store| {
        let limiter = store.limiter("1/day");
        (0..10_000).for_each(|key| assert!(limiter.allow(key.to_string(), 1).unwrap()));
        drop(limiter);
        let file = fs::File::options().write(true).open(store.file()).unwrap();
        file.write_all_at(b"an earlier boot!", 16).unwrap();
        let filler = fs::File::options().write(true).open(fill_up(store)).unwrap();
        filler.set_len(filler.metadata().unwrap().len() - (200 << 10)).unwrap();
        let error = store.builder("1/day").build().unwrap_err();
        assert!(error.to_string().contains("make room") && store.files().len() == 2, "{error:?}");
        filler.set_len(0).unwrap();
        assert_eq!(store.limiter("1/day").stats().unwrap().keys, 10_000);
    });
}

#[test]
fn a_store_cannot_start_on_a_full_file_system_and_leaves_nothing_there() {
    on_small_file_system(|store| {
        let filler = fill_up(store);
        let error = store.builder("5/day").build().unwrap_err();
        assert!(error.kind().is_store() && error.to_string().contains("space"), "{error:?}");
        assert_eq!(store.files(), [filler]);
    });
}

#[test]
fn another_users_file_is_refused_and_left_as_it_is() {
    let store = Shared::new();
    store.limiter("5/day");
    chown(store.file(), Some(NOBODY), None).expect("this test needs root");
    let bytes = fs::read(store.file()).unwrap();
    let errors =
        [store.builder("5/day").build().err(), rlimit::remove(Shared::NAME, Some(&store.store())).err()];
    assert!(
        errors.iter().all(|error| error.as_ref().unwrap().to_string().contains("another user")),
        "{errors:?}"
    );
    assert!(fs::read(store.file()).unwrap() == bytes && store.file().metadata().unwrap().uid() == NOBODY);
}

#[test]
fn each_user_has_names_of_their_own() {
    with_own_mounts(|| {
        mount("tmpfs".as_ref(), "/dev/shm".as_ref(), 0, "mode=1777");
        let spend =
            || Limiter::builder("1/day").name("api").build().unwrap().allow_many(&["", ""], 1).unwrap();
        assert_eq!(spend(), [true, false]);
        become_nobody();
        assert_eq!(spend(), [true, false]);
    });
}

#[test]
fn moving_the_wall_clock_changes_no_answer() {
    if env::var_os("FAKETIME").is_none() {
        let mut command = Command::new("faketime");
        command.args(["-m", "--exclude-monotonic", "-f", "+0"]).arg(env::current_exe().unwrap());
        let output = command
            .args(["--exact", "moving_the_wall_clock_changes_no_answer"])
            .env("FAKETIME_NO_CACHE", "1");
        let output = output.output().expect("this test needs faketime");
        return assert!(String::from_utf8_lossy(&output.stdout).contains("ok. 1 passed"), "{output:?}");
    }
    let wall = || UNIX_EPOCH.elapsed().unwrap().as_secs() as i64;
    let set_wall = |offset: i64| {
        // SAFETY: this process runs this test alone.
        unsafe { env::set_var("FAKETIME", format!("{offset:+}")) }
    };
    for (algorithm, jump) in
        ALGORITHMS.into_iter().flat_map(|algorithm| [(algorithm, 3600), (algorithm, -3600)])
    {
        // Start just inside a window, so that it cannot end during the test.
        set_wall(0);
        let start = 1800 - wall() % 1800 + 5;
        set_wall(start);
        let (store, limits, before) = (Shared::new(), format!("1/30min {algorithm}"), wall());
        let limiters = [Limiter::new(&limits).unwrap(), store.limiter(&limits)];
        let wait = |limiter: &Limiter| limiter.peek("", 1).unwrap().retry_after().unwrap().as_secs();
        assert!(limiters.iter().all(|limiter| limiter.allow("", 1).unwrap()));
        let waits = limiters.each_ref().map(wait);

        set_wall(start + jump);
        assert!((wall() - before - jump).abs() < 60);
        std::thread::sleep(Duration::from_millis(2));
        for (limiter, earlier) in
            limiters.iter().chain([&store.limiter(&limits)]).zip([waits[0], waits[1], waits[1]])
        {
            assert!((earlier - 60..=earlier).contains(&wait(limiter)), "{limiter:?}, after {jump} s");
        }
    }

    // A window that opens after a correction ends where the corrected clock says.
    let (store, start) = (Shared::new(), 86_400 - wall() % 86_400);
    let start = start + env::var("FAKETIME").unwrap().parse::<i64>().unwrap() + 3600;
    set_wall(start + 60);
    let limiters = [Limiter::new("1/day fixed_window").unwrap(), store.limiter("1/day fixed_window")];
    let hours_left =
        |limiter: &Limiter, key: &str| limiter.hit(key, 1).unwrap().reset_after().as_secs() / 3600;
    assert!(limiters.iter().all(|limiter| hours_left(limiter, "early") == 22));
    set_wall(start + 60 + 5 * 3600);
    for limiter in &limiters {
        let mut keys = 0..;
        eventually(|| hours_left(limiter, &keys.next().unwrap().to_string()) == 17);
        assert_eq!(hours_left(limiter, "early"), 22);
    }
}
