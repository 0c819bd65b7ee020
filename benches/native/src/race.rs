//! Timing contenders in turn.

use std::sync::Barrier;
use std::thread;
use std::time::Instant;

use crate::contenders::Contender;
use crate::traffic::Load;

/// A round makes at least this many calls, in whole passes over the keys.
const CALLS: usize = 1 << 17;

/// Short rounds are many, so that some pass without an interruption.
pub fn rounds(keys: &[String]) -> usize {
    if keys.len() < CALLS { 41 } else { 7 }
}

/// A contender's passes over the keys in one round, and how many of its calls were admitted.
pub fn round(contender: &Contender, keys: &[String]) -> (usize, usize) {
    let passes = (CALLS / keys.len().max(1 << 13)).max(1);
    (passes * keys.len(), (0..passes).map(|_| contender(keys)).sum())
}

/// Each contender's best round, in nanoseconds of wall time per call. Threads share out the keys' calls.
pub fn race<const N: usize>(
    contenders: [Contender; N],
    keys: &[String],
    threads: usize,
    load: Option<Load>,
) -> [f64; N] {
    contenders.iter().for_each(|contender| warm_up(contender, keys, load));
    let mut best = [f64::INFINITY; N];
    for _ in 0..rounds(keys) {
        for (contender, best) in contenders.iter().zip(&mut best) {
            let barrier = Barrier::new(threads);
            let run = |core, share| {
                pin_to(core);
                barrier.wait();
                (Instant::now(), round(contender, share), Instant::now())
            };
            let runs: Vec<_> = thread::scope(|scope| {
                let handles: Vec<_> = keys
                    .chunks(keys.len() / threads)
                    .enumerate()
                    .map(|(core, share)| scope.spawn(move || run(core, share)))
                    .collect();
                handles.into_iter().map(|handle| handle.join().unwrap()).collect()
            });
            let time =
                runs.iter().map(|run| run.2).max().unwrap() - runs.iter().map(|run| run.0).min().unwrap();
            let (calls, admitted) =
                runs.iter().fold((0, 0), |sum, (_, run, _)| (sum.0 + run.0, sum.1 + run.1));
            check_load(load, calls, admitted);
            *best = best.min(time.as_nanos() as f64 / calls as f64);
        }
    }
    best
}

/// Keeps this thread on one core, since the scheduler would let two short-lived ones share a core.
pub fn pin_to(core: usize) {
    // SAFETY: all zeros is an empty set, and the set outlives the call.
    unsafe {
        let mut cores = std::mem::zeroed();
        libc::CPU_SET(core, &mut cores);
        assert_eq!(
            libc::sched_setaffinity(0, size_of_val(&cores), &cores),
            0,
            "core {core} is not available"
        );
    }
}

pub fn warm_up(contender: &Contender, keys: &[String], load: Option<Load>) {
    (0..if load == Some(Load::Refusing) { 3 } else { 1 }).for_each(|_| _ = contender(keys));
}

fn check_load(load: Option<Load>, calls: usize, admitted: usize) {
    let as_named = match load {
        Some(Load::Admitting) => admitted > calls / 100 * 99,
        Some(Load::Refusing) => admitted < calls / 100,
        None => true,
    };
    assert!(
        as_named,
        "{admitted} of {calls} calls were admitted, which is not the traffic that the row names"
    );
}

pub fn heading(title: &str, columns: &[&str]) {
    println!("### {title}\n\n| {} |\n|{}", columns.join(" | "), "---|".repeat(columns.len()));
}

/// A peer's time, and its ratio to ours.
pub fn versus(peer: f64, ours: f64) -> String {
    format!("{peer:.1} ns, {:.2}×", peer / ours)
}
