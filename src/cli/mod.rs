//! The `rlimit` command, as a function, so that the binary and the Python wheel run the same code.

mod args;

use std::ffi::OsString;

use clap::Parser;

/// Runs the command on `args`, the first of which is the program's name, and returns its exit status.
pub fn run(args: impl IntoIterator<Item = OsString>) -> u8 {
    match args::Cli::try_parse_from(args) {
        Ok(_) => {
            eprintln!("rlimit: this build has no limiter yet");
            2
        }
        Err(error) => {
            let _ = error.print();
            error.exit_code() as u8
        }
    }
}
