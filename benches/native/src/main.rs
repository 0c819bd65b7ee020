//! Times librlimit beside other limiters, and prints Markdown tables.
//!
//! Usage: `native-bench LIBRARY [TABLE ...]`, where a table is one of the names in `TABLES`.

mod contenders;
mod filling;
mod headline;
mod peers;
mod race;
mod shared;
mod sliding;
mod traffic;
mod verbs;

use contenders::Library;

type Table = fn(&'static Library);

const TABLES: [(&str, Table); 10] = [
    ("small", headline::thousand_keys),
    ("large", headline::million_keys),
    ("sliding", sliding::table),
    ("no-key", headline::no_key),
    ("batches", headline::batches),
    ("shared", shared::table),
    ("filling", filling::table),
    ("traffic", headline::other_traffic),
    ("peers", peers::table),
    ("verbs", verbs::table),
];

fn main() {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let (path, wanted) = arguments.split_first().expect("the path of librlimit.so comes first");
    let library = Library::load(path);
    if let [command, contender, limits] = wanted
        && command == filling::CHILD
    {
        return filling::child(library, contender, limits);
    }
    for name in wanted {
        assert!(TABLES.iter().any(|table| table.0 == name), "there is no table {name:?}");
    }
    for (name, table) in TABLES {
        if wanted.is_empty() || wanted.iter().any(|wanted| wanted == name) {
            table(library);
            println!();
        }
    }
}
