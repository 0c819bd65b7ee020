//! A tower layer that limits an axum, tonic or hyper server, by the same rules as Python's middleware.
//!
//! It keys requests by the client's address, adds the rate limit headers, answers a refusal with a 429 (in gRPC,
//! `RESOURCE_EXHAUSTED`), and holds a permit until the response's body ends. docs/rust.md has whole servers.
//!
//! ```
//! use rlimit::{Limiter, tower::RateLimitLayer};
//!
//! let layer = RateLimitLayer::new(Limiter::new("100/minute; 8 concurrent")?)
//!     .trusted_proxies(["10.0.0.0/8"])?
//!     .exempt(|request| request.uri.path() == "/health");
//! # Ok::<(), rlimit::Error>(())
//! ```

mod body;
mod charge;
mod client;
mod headers;
mod rejection;
mod service;

use std::fmt;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use http::request::Parts;
use tower_layer::Layer;

pub use body::ResponseBody;
pub use service::{RateLimit, ResponseFuture};

use crate::http::server::{Proxies, default_wait};
use crate::{Cost, Error, ErrorKind, Limiter, Result};
use rejection::LogInterval;

type Callback<T> = Arc<dyn Fn(&Parts) -> T + Send + Sync>;
type KeyCallback = Callback<Option<Vec<u8>>>;

/// Limits the requests of a service. Its options are functions of the request's head.
#[derive(Clone)]
#[must_use]
pub struct RateLimitLayer(Arc<Options>);

#[derive(Clone)]
struct Options {
    /// It never blocks, since it runs on an async runtime.
    limiter: Limiter,
    default_wait: Duration,
    max_wait: Option<Duration>,
    limits: Option<Callback<Option<String>>>,
    key: Option<KeyCallback>,
    keys_by_label: Vec<(String, KeyCallback)>,
    cost: Option<Callback<Cost<'static>>>,
    exempt: Option<Callback<bool>>,
    peer: Option<Callback<Option<IpAddr>>>,
    proxies: Proxies,
    shows_headers: bool,
    error_log: Arc<LogInterval>,
    advice_log: Arc<LogInterval>,
}

impl RateLimitLayer {
    /// Charges each request 1, by its client's address.
    ///
    /// The address comes from axum's `ConnectInfo<SocketAddr>` (feature `axum`), tonic's connection (feature `tonic`),
    /// or a `SocketAddr` among the request's extensions. With none of those and no [`peer`](Self::peer), a request
    /// that needs it gets a 500, since all clients would share one limit.
    pub fn new(limiter: Limiter) -> Self {
        Self(Arc::new(Options {
            default_wait: default_wait(&limiter),
            limiter: limiter.nonblocking(),
            max_wait: None,
            limits: None,
            key: None,
            keys_by_label: Vec::new(),
            cost: None,
            exempt: None,
            peer: None,
            proxies: Proxies::default(),
            shows_headers: true,
            error_log: Arc::default(),
            advice_log: Arc::default(),
        }))
    }

    /// Keys a request by what this returns, or by its address for `None`. Check a key before you limit by it: a
    /// client that may invent keys gets a fresh limit with each.
    pub fn key<K: Into<Vec<u8>>>(self, key: impl Fn(&Parts) -> Option<K> + Send + Sync + 'static) -> Self {
        self.with(|options| options.key = Some(Arc::new(move |request| key(request).map(Into::into))))
    }

    /// As [`key`](Self::key), for the limits with this label alone.
    pub fn key_for<K: Into<Vec<u8>>>(
        self,
        label: &str,
        key: impl Fn(&Parts) -> Option<K> + Send + Sync + 'static,
    ) -> Result<Self> {
        if !self.0.limiter.limits().iter().any(|limit| limit.label() == Some(label)) {
            return Err(Error::new(ErrorKind::Label, format!("no limit has the label {label:?}")));
        }
        let key: KeyCallback = Arc::new(move |request| key(request).map(Into::into));
        Ok(self.with(|options| options.keys_by_label.insert(0, (label.into(), key))))
    }

    /// Charges a request what this returns: a number, or `(label, cost)` pairs.
    pub fn cost<C: Into<Cost<'static>>>(self, cost: impl Fn(&Parts) -> C + Send + Sync + 'static) -> Self {
        self.with(|options| options.cost = Some(Arc::new(move |request| cost(request).into())))
    }

    /// Gives a request its customer's own limits, as [`Limiter::with_limits`] does, or the limiter's for `None`.
    pub fn limits<T: Into<String>>(
        self,
        limits: impl Fn(&Parts) -> Option<T> + Send + Sync + 'static,
    ) -> Self {
        self.with(|options| options.limits = Some(Arc::new(move |request| limits(request).map(Into::into))))
    }

    /// Lets a request through, with no charge and no headers, if this returns `true`.
    pub fn exempt(self, exempt: impl Fn(&Parts) -> bool + Send + Sync + 'static) -> Self {
        self.with(|options| options.exempt = Some(Arc::new(exempt)))
    }

    /// Tells the address of the connection's other end; `None` if it has none, as on a unix socket.
    pub fn peer(self, peer: impl Fn(&Parts) -> Option<IpAddr> + Send + Sync + 'static) -> Self {
        self.with(|options| options.peer = Some(Arc::new(peer)))
    }

    /// Takes the client's address from the address header of these peers: addresses, networks and `"unix"`.
    pub fn trusted_proxies(self, trusted: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Self> {
        let proxies = Proxies::new(trusted)?.with_address_header(self.0.proxies.address_header())?;
        Ok(self.with(|options| options.proxies = proxies))
    }

    /// The one header that trusted proxies set: `X-Forwarded-For` by default, `Forwarded`, or one that holds a single
    /// address, such as `X-Real-IP`.
    pub fn address_header(self, name: &str) -> Result<Self> {
        let proxies = self.0.proxies.clone().with_address_header(name)?;
        Ok(self.with(|options| options.proxies = proxies))
    }

    /// The longest that a request waits for its turn. By default it does not, but in a leaky bucket with a capacity.
    pub fn max_wait(self, max_wait: Duration) -> Self {
        self.with(|options| options.max_wait = Some(max_wait))
    }

    /// With `false`, sends no rate limit headers but `Retry-After`.
    pub fn headers(self, shows_headers: bool) -> Self {
        self.with(|options| options.shows_headers = shows_headers)
    }

    fn with(mut self, change: impl FnOnce(&mut Options)) -> Self {
        change(Arc::make_mut(&mut self.0));
        self
    }
}

impl<S> Layer<S> for RateLimitLayer {
    type Service = RateLimit<S>;

    fn layer(&self, inner: S) -> RateLimit<S> {
        RateLimit { inner, options: self.0.clone() }
    }
}

impl fmt::Debug for RateLimitLayer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RateLimitLayer").field("limiter", &self.0.limiter).finish_non_exhaustive()
    }
}
