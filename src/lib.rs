//! An exact, fast rate limiter for threads, processes and hosts.

#[cfg(feature = "cli")]
pub mod cli;
mod error;
mod limit;

pub use error::{Error, ErrorKind, Result};
pub use limit::{Algorithm, IntoLimits, Limit, Limits, MAX_COST, MAX_LIMITS, Refill};
