//! The sliding window beside governor, for each form that its log takes.

use crate::contenders::{Library, governor, tuned_governor};
use crate::race::{heading, race, versus};
use crate::traffic::{Load, address, uniform};

/// The log, the traffic, its cost, and for 1,000 keys and for a million the limit and the passes that prepare the logs.
type Row = (&'static str, Load, u32, [(&'static str, usize); 2]);

const ROWS: [Row; 6] = [
    // With a million keys the best round is a key's second or third call, since the later ones have longer logs.
    ("up to 3 calls", Load::Admitting, 1, [("1000000/1us", 0), ("1000000/minute", 0)]),
    ("longer", Load::Admitting, 1, [("1000000/1ms", 0), ("1000000/minute", 4)]),
    ("weighted", Load::Admitting, 7, [("1000000/1ms", 0), ("1000000/minute", 0)]),
    ("up to 3 calls", Load::Refusing, 1, [("3/day", 0); 2]),
    ("longer", Load::Refusing, 1, [("8/day", 8); 2]),
    ("weighted", Load::Refusing, 7, [("28/day", 4); 2]),
];

pub fn table(library: &'static Library) {
    heading("The sliding window", &["keys", "traffic", "log", "ours", "governor", "tuned governor"]);
    for (size, count) in [1000, 1_000_000].into_iter().enumerate() {
        let keys = uniform(count, address);
        for (log, load, cost, limits) in ROWS {
            let (limits, passes) = limits[size];
            let ours = library.private(limits).at_cost(cost.into());
            (0..passes).for_each(|_| _ = ours(&keys));
            // governor's calls cost 1 in every row.
            let contenders = [ours, governor(load.burst()), tuned_governor(load.burst())];
            let [ours, plain, tuned] = race(contenders, &keys, 1, Some(load));
            let (traffic, plain, tuned) = (load.name(), versus(plain, ours), versus(tuned, ours));
            println!("| {count} | {traffic} | {log} | {ours:.1} ns | {plain} | {tuned} |");
        }
    }
}
