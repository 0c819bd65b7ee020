//! Who the client of a request is, and the rate limit headers of a response.
//!
//! ```
//! use rlimit::http::server::{Headers, Proxies, address_key, parse_address};
//!
//! let limiter = rlimit::Limiter::new("100/minute")?;
//! let proxies = Proxies::new(["10.0.0.0/8"])?;
//!
//! let forwarded_for = [b"198.51.100.1, 192.0.2.7".as_slice()];
//! let key = address_key(proxies.client(parse_address(b"10.0.0.1:5000"), forwarded_for));
//! assert_eq!(key.as_str(), "192.0.2.7");
//!
//! let headers = Headers::new(&limiter.hit(key.as_str(), 1)?).to_vec();
//! assert_eq!(headers[1], ("X-RateLimit-Remaining", "99".to_owned()));
//! # Ok::<(), rlimit::Error>(())
//! ```

mod address;
mod headers;
mod overlap;
mod problem;
mod proxies;
mod queueing;
#[cfg(test)]
mod tests;

pub use address::{AddressKey, address_key, escape_key, parse_address};
pub use headers::{Header, Headers, is_for_shared_caches};
pub use overlap::joint_limits;
pub use problem::Problem;
pub use proxies::{ADDRESS_HEADERS, Proxies};
pub use queueing::default_wait;
