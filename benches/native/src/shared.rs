//! The shared store beside the private one.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::thread;
use std::time::Instant;

use crate::contenders::{Contender, Library};
use crate::race::{heading, pin_to, race, round, rounds, warm_up};
use crate::traffic::{Load, address, uniform};

pub fn table(library: &'static Library) {
    let columns =
        ["algorithm", "keys", "traffic", "private", "shared", "private, 2 threads", "shared, 2 processes"];
    heading("The shared store", &columns);
    for count in [1000, 1_000_000] {
        let keys = uniform(count, address);
        for (algorithm, load) in
            ["token_bucket", "sliding_window"].into_iter().flat_map(|a| Load::BOTH.map(|load| (a, load)))
        {
            let limits = load.limits(algorithm, count);
            let (private, shared) =
                (|| library.private(&limits).one_by_one(), || library.shared(&limits).one_by_one());
            let [alone, shared_alone] = race([private(), shared()], &keys, 1, Some(load));
            let [threads] = race([private()], &keys, 2, Some(load));
            let contender = shared();
            let processes =
                thread::scope(|scope| scope.spawn(|| two_processes(&contender, &keys, load)).join().unwrap());
            println!(
                "| {algorithm} | {count} | {} | {alone:.1} ns | {shared_alone:.1} ns, {:.2}× | {threads:.1} ns | {processes:.1} ns, {:.2}× |",
                load.name(),
                shared_alone / alone,
                processes / threads,
            );
        }
    }
}

/// The best round of this process and a forked one, each with half the calls.
fn two_processes(contender: &Contender, keys: &[String], load: Load) -> f64 {
    warm_up(contender, keys, Some(load));
    let (ours, theirs) = UnixStream::pair().unwrap();
    // SAFETY: the only other thread is waiting for this one.
    let child = unsafe { libc::fork() };
    let (mut socket, share) =
        if child == 0 { (theirs, &keys[keys.len() / 2..]) } else { (ours, &keys[..keys.len() / 2]) };
    pin_to((child == 0).into());
    let mut meet = || socket.write_all(&[0]).and_then(|()| socket.read_exact(&mut [0])).unwrap();
    let mut best = f64::INFINITY;
    for _ in 0..rounds(keys) {
        meet();
        let start = Instant::now();
        let (calls, _) = round(contender, share);
        meet();
        best = best.min(start.elapsed().as_nanos() as f64 / (2 * calls) as f64);
    }
    // SAFETY: the child leaves without running the parent's destructors, and the parent reaps it.
    unsafe {
        if child == 0 {
            libc::_exit(0);
        }
        libc::waitpid(child, std::ptr::null_mut(), 0);
    }
    best
}
