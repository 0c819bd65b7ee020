//! Opening and using a damaged shared file never crashes, panics or hangs.

#![no_main]

#[path = "../../tests/support/damage.rs"]
mod damage;

use std::sync::LazyLock;
use std::{env, fs, process};

use damage::Specimen;

static SPECIMEN: LazyLock<Specimen> = LazyLock::new(|| {
    let folder = env::temp_dir().join(format!("rlimit-fuzz-{}", process::id()));
    fs::create_dir(&folder).unwrap();
    Specimen::new(&folder)
});

libfuzzer_sys::fuzz_target!(|damage: &[u8]| {
    SPECIMEN.damage_and_use(damage);
});
