//! An exact, fast rate limiter for threads, processes and hosts.

mod error;

pub use error::{Error, ErrorKind, Result};
