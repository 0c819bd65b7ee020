//! Reads a client's address out of an ASGI scope or a WSGI environ.

use std::borrow::Cow;
use std::net::IpAddr;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use pyo3::exceptions::PyValueError;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict, PyString};

use super::address::{self, Proxies};
use super::{bytes_of, for_each_header};

const UNTRUSTED_PROXY: &str = "A request from %s has forwarding headers, but no proxy is trusted, so all clients \
    behind it share one rate limit. If that is your proxy, set trusted_proxies=[%r].";

/// Gives each request the key of its client's address.
#[pyclass(frozen, module = "rlimit._http._native")]
pub(super) struct Clients {
    proxies: Proxies,
    /// Whether a proxy that nobody configured is still to be looked out for.
    may_warn: AtomicBool,
}

/// What a request says of the proxies that it came through.
#[derive(Default)]
struct Forwarding {
    /// Every line of `X-Forwarded-For`, joined.
    list: Vec<u8>,
    has_other_headers: bool,
}

#[pymethods]
impl Clients {
    #[new]
    fn new(trusted_proxies: Vec<String>) -> PyResult<Self> {
        let mut proxies = Proxies::default();
        for text in &trusted_proxies {
            proxies.add(text).ok_or_else(|| {
                PyValueError::new_err(format!(
                    "a trusted proxy is an address, a network such as \"10.0.0.0/8\", or \"unix\", not {text:?}"
                ))
            })?;
        }
        Ok(Self { may_warn: proxies.is_empty().into(), proxies })
    }

    fn of_scope<'py>(&self, scope: &Bound<'py, PyDict>) -> PyResult<Bound<'py, PyString>> {
        let py = scope.py();
        let client = scope.get_item(intern!(py, "client"))?.filter(|client| !client.is_none());
        let host = client.as_ref().map(|client| client.get_item(0)).transpose()?;
        self.key(
            py,
            host,
            || Ok(client.as_ref().and_then(|client| client.get_item(1).ok())),
            |forwarding| {
                let Some(headers) = scope.get_item(intern!(py, "headers"))? else { return Ok(()) };
                for_each_header(&headers, |name, value, _| {
                    if name.eq_ignore_ascii_case(b"x-forwarded-for") {
                        forwarding.list.push(b',');
                        forwarding.list.extend_from_slice(&bytes_of(value)?);
                    } else if name.eq_ignore_ascii_case(b"forwarded")
                        || name.eq_ignore_ascii_case(b"x-real-ip")
                    {
                        forwarding.has_other_headers = true;
                    }
                    Ok(())
                })
            },
        )
    }

    fn of_environ<'py>(&self, environ: &Bound<'py, PyDict>) -> PyResult<Bound<'py, PyString>> {
        let py = environ.py();
        let host = environ.get_item(intern!(py, "REMOTE_ADDR"))?;
        self.key(
            py,
            host,
            || environ.get_item(intern!(py, "REMOTE_PORT")),
            |forwarding| {
                if let Some(list) = environ.get_item(intern!(py, "HTTP_X_FORWARDED_FOR"))? {
                    forwarding.list = bytes_of(&list)?.into_owned();
                }
                forwarding.has_other_headers = environ.contains(intern!(py, "HTTP_FORWARDED"))?
                    || environ.contains(intern!(py, "HTTP_X_REAL_IP"))?;
                Ok(())
            },
        )
    }
}

impl Clients {
    /// The port and the headers are read only where they matter.
    fn key<'py>(
        &self,
        py: Python<'py>,
        host: Option<Bound<'py, PyAny>>,
        port: impl FnOnce() -> PyResult<Option<Bound<'py, PyAny>>>,
        read_headers: impl FnOnce(&mut Forwarding) -> PyResult<()>,
    ) -> PyResult<Bound<'py, PyString>> {
        let host = host.and_then(|host| host.cast_into::<PyString>().ok());
        let text = host.as_ref().and_then(|host| host.to_str().ok()).unwrap_or("");
        let peer = address::parse(text.as_bytes());
        let mut client = peer;
        let mut forwarding = Forwarding::default();
        if self.proxies.trusts(peer) {
            read_headers(&mut forwarding)?;
            client = self.proxies.client(peer, &forwarding.list);
        } else if self.may_warn.load(Relaxed) && address::is_private(peer) {
            read_headers(&mut forwarding)?;
            if forwarding.is_present()
                && !forwarding.was_applied(text, port()?)
                && self.may_warn.swap(false, Relaxed)
            {
                warn(py, peer)?;
            }
        }
        // IPv4 has one spelling, so the usual peer is its own key.
        let is_own_key = client == peer && peer.is_some() && !text.contains(':');
        Ok(host.filter(|_| is_own_key).unwrap_or_else(|| PyString::new(py, &address::key_of(client))))
    }
}

impl Forwarding {
    fn is_present(&self) -> bool {
        self.has_other_headers || !self.list.is_empty()
    }

    /// Whether the server has already put the forwarded client in the peer's place, as uvicorn does, with port 0.
    fn was_applied(&self, host: &str, port: Option<Bound<'_, PyAny>>) -> bool {
        port.is_some_and(|port| port.extract::<u16>().is_ok_and(|port| port == 0))
            && address::entries_from_right(&self.list).any(|entry| entry == host.as_bytes())
    }
}

#[cold]
fn warn(py: Python<'_>, peer: Option<IpAddr>) -> PyResult<()> {
    let (source, setting) = match peer {
        Some(ip) => (ip.to_string(), ip.to_string()),
        None => ("a peer with no address".into(), "unix".into()),
    };
    let logger = py.import("logging")?.call_method1("getLogger", ("rlimit",))?;
    logger.call_method1("warning", (UNTRUSTED_PROXY, source, setting)).map(drop)
}

/// A key from the user's function, changed only if it could be taken for an address. Other types are left for the
/// limiter to refuse.
#[pyfunction]
pub(super) fn escape_key<'py>(key: Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
    if !key.is_instance_of::<PyString>() && !key.is_instance_of::<PyBytes>() {
        return Ok(key);
    }
    let bytes = bytes_of(&key)?;
    let escape = if address::needs_escape(&bytes) { address::ESCAPE } else { b"" };
    if escape.is_empty() && matches!(bytes, Cow::Borrowed(_)) {
        return Ok(key.clone());
    }
    Ok(PyBytes::new(key.py(), &[escape, &bytes].concat()).into_any())
}
