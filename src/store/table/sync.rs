//! What the lock is built from. The model checker builds it from its own.

pub(super) use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;
use std::{hint, thread};

#[inline]
pub(super) fn pause(spins: u32) {
    (0..spins).for_each(|_| hint::spin_loop());
}

/// Leaves the CPU to the lock's holder, for longer the more often it has been needed.
pub(crate) fn rest(earlier_rests: u32) {
    match earlier_rests {
        0..4 => thread::yield_now(),
        rests => thread::sleep(Duration::from_micros(rests.min(200).into()) * 10),
    }
}
