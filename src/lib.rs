//! An exact, fast rate limiter for threads, processes and hosts.

mod error;
mod limit;

pub use error::{Error, ErrorKind, Result};
pub use limit::{Algorithm, IntoLimits, Limit, Limits, MAX_COST, MAX_LIMITS, Refill};
