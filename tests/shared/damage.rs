//! A damaged file gives answers or store errors: never a crash, a panic or a hang.

use crate::support::damage::Specimen;
use crate::support::process::Child;
use crate::support::{Shared, scale};

#[test]
fn random_damage_does_no_harm() {
    let store = Shared::new();
    let specimen = Specimen::new(store.folder());
    assert_eq!(specimen.damage_and_use(&[]), 0);
    for batch in 0..scale() {
        let check = || {
            let noticed = (batch * 1500..(batch + 1) * 1500).filter(|&seed| {
                let mut rng = fastrand::Rng::with_seed(seed);
                let damage: Vec<_> = (0..11 << rng.u32(..5)).map(|_| rng.u8(..)).collect();
                specimen.damage_and_use(&damage) > 0
            });
            assert!(noticed.count() > 100);
        };
        Child::fork(check).join();
    }
}
