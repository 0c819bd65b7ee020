//! The file: its making, its removal, and what may be found in its place.

use std::fs::{self, Permissions};
#[cfg(unix)]
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use rlimit::{ErrorKind, OnError};

use crate::support::Shared;
#[cfg(unix)]
use crate::support::process::Child;
use crate::support::process::eventually;

const VERSION_AT: usize = 8;
const FILE_BYTES_AT: usize = 48;

/// A store in which the empty key is exhausted, and its file.
fn used_store() -> (Shared, PathBuf) {
    let store = Shared::new();
    assert!(store.limiter("1/day").allow("", 1).unwrap());
    let file = store.file();
    (store, file)
}

fn remove(store: &Shared) -> rlimit::Result<()> {
    rlimit::remove(Shared::NAME, Some(&store.store()))
}

#[track_caller]
fn assert_refused(store: &Shared, file: &Path, cause: &str) {
    let state = || {
        (
            fs::read(file).ok(),
            fs::symlink_metadata(file).map(|it| (it.created().ok(), it.permissions())).ok(),
            store.files(),
        )
    };
    let before = state();
    let error = store.builder("1/day").build().unwrap_err();
    let names_it = [cause, &format!("{file:?}")].iter().all(|part| error.to_string().contains(part));
    assert!(error.kind() == ErrorKind::StoreUnavailable && names_it, "{error:?}");
    assert!(state() == before);
}

#[test]
#[cfg(unix)]
fn it_is_private_starts_small_and_grows() {
    let store = Shared::new();
    let limiter = store.limiter("5/day");
    let size = || store.file().metadata().unwrap().len();
    assert_eq!(store.file().metadata().unwrap().mode() & 0o7777, 0o600);
    assert!(size() <= 64 << 10);
    Child::fork(|| (0..100_000).for_each(|key| assert!(limiter.allow(key.to_string(), 5).unwrap()))).join();
    assert!(size() > 2 << 20);
    assert!((0..100_000).all(|key| !limiter.allow(key.to_string(), 1).unwrap()));
}

#[test]
fn it_holds_no_key() {
    let store = Shared::new();
    assert!(store.limiter("1/day").allow("192.0.2.7", 1).unwrap());
    assert!(!fs::read(store.file()).unwrap().windows(9).any(|bytes| bytes == b"192.0.2.7"));
}

#[test]
#[cfg(unix)]
fn a_strict_umask_does_not_lock_its_owner_out() {
    let store = Shared::new();
    Child::fork(|| {
        // SAFETY: the call takes no pointer.
        unsafe { libc::umask(0o777) };
        store.limiter("1/day");
    })
    .join();
    assert_eq!(store.file().metadata().unwrap().mode() & 0o7777, 0o600);
}

#[test]
fn remove_deletes_it_and_those_who_use_it_start_afresh_together() {
    let (store, _) = used_store();
    let (survivor, manual) = (store.limiter("1/day"), store.limiter_at("1/day", 0));
    assert!(!survivor.allow("", 1).unwrap() && manual.allow("", 1).unwrap());
    remove(&store).unwrap();
    // Windows keeps a file under another name for as long as it is open.
    assert!(store.files().iter().all(|file| cfg!(windows) && file.extension().unwrap() == "removed"));
    remove(&store).unwrap();
    assert!(survivor.allow("", 1).unwrap() && manual.allow("", 1).unwrap());
    assert!(!store.limiter("1/day").allow("", 1).unwrap());
}

#[test]
fn removal_under_traffic_gives_no_error() {
    let (store, _) = used_store();
    let limiter = store.builder("1/day").store(&(store.store() + "?timeout=1m")).build().unwrap();
    std::thread::scope(|scope| {
        let remover = scope.spawn(|| {
            for _ in 0..50 {
                eventually(|| !store.files().is_empty());
                remove(&store).unwrap();
            }
        });
        let remover = std::sync::Arc::new(remover);
        for _ in 0..3 {
            let (remover, limiter) = (remover.clone(), &limiter);
            scope.spawn(move || {
                while !remover.is_finished() {
                    _ = limiter.hit("", 1).unwrap()
                }
            });
        }
    });
}

#[test]
#[cfg_attr(windows, ignore = "a mapped file cannot be unlinked")]
fn old_and_new_workers_count_together_soon_after_it_is_unlinked() {
    let (store, file) = used_store();
    let old = store.limiter("1/day");
    assert!(!old.allow("", 1).unwrap());
    fs::remove_file(file).unwrap();
    assert!(store.limiter("1/day").allow("new", 1).unwrap());
    std::thread::sleep(std::time::Duration::from_secs(1));
    assert_eq!(old.allow_many(&["new", ""], 1).unwrap(), [false, true]);
}

#[test]
#[cfg(target_os = "linux")]
fn closing_or_dropping_lets_go_of_it() {
    let (store, file) = used_store();
    let is_open = || {
        let mut descriptors =
            fs::read_dir("/proc/self/fd").unwrap().map(|entry| fs::read_link(entry.unwrap().path()));
        let is_mapped = fs::read_to_string("/proc/self/maps").unwrap().contains(file.to_str().unwrap());
        is_mapped || descriptors.any(|target| target.is_ok_and(|target| target == file))
    };
    let limiter = store.limiter("1/day");
    assert!(is_open());
    limiter.close();
    assert!(!is_open());
    drop(store.limiter("1/day"));
    assert!(!is_open());
}

#[test]
#[cfg(unix)]
fn a_symlink_is_refused_and_not_followed() {
    let ((_other, target), (store, file)) = (used_store(), used_store());
    for target in [target.clone(), target.with_extension("absent")] {
        fs::remove_file(&file).unwrap();
        symlink(&target, &file).unwrap();
        assert_refused(&store, &file, "symlink");
        assert!(remove(&store).is_err() && file.is_symlink());
    }
}

#[test]
#[cfg(unix)]
fn one_that_others_can_open_is_refused() {
    let (store, file) = used_store();
    fs::set_permissions(&file, Permissions::from_mode(0o644)).unwrap();
    assert_refused(&store, &file, "0600");
}

#[test]
fn a_folder_in_its_place_is_refused() {
    let (store, file) = used_store();
    fs::remove_file(&file).unwrap();
    fs::create_dir(&file).unwrap();
    assert_refused(&store, &file, "regular file");
}

#[test]
fn a_missing_folder_is_named() {
    let store = Shared::new();
    let error = store.builder("1/day").store(&(store.store() + "/absent")).build().unwrap_err();
    assert!(error.kind() == ErrorKind::StoreUnavailable && error.to_string().contains("absent"), "{error:?}");
}

#[test]
fn on_error_covers_one_that_cannot_be_opened_until_it_can() {
    let store = Shared::new();
    let builder = || store.builder("1/day").store(&(store.store() + "/later"));
    assert!(builder().build().unwrap_err().to_string().contains("pass store="));
    let limiter = builder().on_error(OnError::Local).build().unwrap();
    let hit = |()| limiter.hit("", 1).map(|decision| (decision.allowed(), decision.degraded())).unwrap();
    assert_eq!([(); 2].map(hit), [(true, true), (false, true)]);
    fs::create_dir(store.folder().join("later")).unwrap();
    assert_eq!([(); 2].map(hit), [(true, false), (false, false)]);
}

#[test]
fn a_truncated_one_is_refused_until_it_is_removed() {
    let (store, file) = used_store();
    let mut whole = fs::read(&file).unwrap();
    // On Windows a hole follows the bytes that are in use.
    whole.truncate(usize::from_ne_bytes(*whole[FILE_BYTES_AT..].first_chunk().unwrap()));
    for length in [0, 1, 8, 63, 64, 4096, whole.len() / 2, whole.len() - 1] {
        fs::write(&file, &whole[..length]).unwrap();
        assert_refused(&store, &file, "truncated");
    }
    remove(&store).unwrap();
    assert!(store.limiter("1/day").allow("", 1).unwrap());
}

#[test]
fn a_foreign_one_is_neither_used_nor_removed() {
    let (store, file) = used_store();
    for bytes in [b"notes\n".to_vec(), vec![0; 1 << 20]] {
        fs::write(&file, &bytes).unwrap();
        assert_refused(&store, &file, "not a rate limiter's");
        assert!(remove(&store).is_err() && fs::read(&file).unwrap() == bytes);
    }
}

#[test]
fn one_of_another_version_is_refused() {
    let (store, file) = used_store();
    let mut bytes = fs::read(&file).unwrap();
    bytes[VERSION_AT..][..4].copy_from_slice(&77u32.to_ne_bytes());
    fs::write(&file, bytes).unwrap();
    assert_refused(&store, &file, "version is 77");
}

fn remembered(store: &Shared) -> Option<String> {
    rlimit::remembered_limits(Shared::NAME, Some(&store.store())).unwrap().map(|limits| limits.to_string())
}

#[test]
fn a_limiter_that_was_built_unopened_brings_its_bound_and_limits_to_its_first_call() {
    let store = Shared::new();
    drop(store.limiter("1/day"));
    let limiter = store.builder("2/day").max_bytes(64 << 10).build_unopened().unwrap();
    assert_eq!(remembered(&store).unwrap(), "1/day");
    assert_evicts(&limiter);
    assert_eq!(remembered(&store).unwrap(), "2/day");
}

/// Each shard of a file that was made for the default bound keeps room for a block of 8 KB.
fn assert_evicts(limiter: &rlimit::Limiter) {
    (0..100_000u32).for_each(|key| assert!(limiter.allow(key.to_le_bytes(), 1).unwrap()));
    let stats = limiter.stats().unwrap();
    assert!(stats.evicted > 0 && stats.bytes < 2 << 20, "{stats:?}");
}

#[test]
fn a_bound_that_is_far_below_the_files_own_is_no_outage() {
    for max_bytes in [16 << 10, 1 << 20] {
        let store = Shared::new();
        assert!(store.limiter("1/day").allow("", 1).unwrap());
        assert_evicts(&store.builder("1/day").max_bytes(max_bytes).build().unwrap());
    }
}

#[test]
fn logs_have_room_under_the_lowest_bound_whatever_the_file_was_made_for() {
    for limits in ["300/day", "a: 300/day; b: 400/day; c: 500/day; d: 600/day; e: 700/day"] {
        for old_bytes in [16 << 10, 256 << 20] {
            let store = Shared::new();
            drop(store.builder(limits).max_bytes(old_bytes).build().unwrap());
            let limiter = store.builder(limits).max_bytes(16 << 10).build().unwrap();
            for ones in [0u32, 2, 4, 10, 20, 30, 60, 300] {
                let costs = (0..310).map(|call| if call < ones { 1 } else { 2 });
                assert_eq!(costs.filter(|&cost| limiter.allow(ones, cost).unwrap()).sum::<u64>(), 300);
            }
        }
    }
}

#[test]
fn a_file_that_is_made_again_gets_the_limits_back() {
    let store = Shared::new();
    let limiter = store.limiter("1/day");
    limiter.set_limits("2/day").unwrap();
    rlimit::remove(Shared::NAME, Some(&store.store())).unwrap();
    assert!(limiter.allow("", 1).unwrap());
    assert_eq!(remembered(&store).unwrap(), "2/day");
}

#[test]
fn usage_is_an_error_under_every_policy_when_the_store_fails() {
    let store = Shared::new();
    store.plant("test.rlimit".as_ref(), b"not a store");
    for policy in [OnError::Allow, OnError::Deny, OnError::Local] {
        let limiter = store.builder("1/day").on_error(policy).build().unwrap();
        assert_eq!(limiter.usage("").unwrap_err().kind(), ErrorKind::StoreUnavailable);
    }
}
