//! Whose request it is.

use std::borrow::Cow;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use http::request::Parts;
use http::{Extensions, HeaderValue};

use super::rejection::Rejection;
use super::{KeyCallback, Options};
use crate::http::server::{AddressKey, address_key, escape_key};
use crate::{Key, Limiter};

/// Looking for a proxy's headers takes time, so few requests are looked at.
const CHECK_INTERVAL: Duration = Duration::from_secs(1);
const ADVICE_INTERVAL: Duration = Duration::from_secs(600);

pub(super) enum Client {
    /// The usual key, which needs no allocation.
    Address(AddressKey),
    Chosen(Key<'static>),
}

impl Client {
    pub(super) fn key(&self) -> Key<'_> {
        match self {
            Self::Address(address) => address.as_bytes().into(),
            Self::Chosen(key) => key.into(),
        }
    }
}

impl Options {
    #[inline]
    pub(super) fn client_of(&self, request: &Parts, limiter: &Limiter) -> Result<Client, Rejection> {
        if self.key.is_none() && self.keys_by_label.is_empty() {
            return self.address_of(request).map(Client::Address);
        }
        let chosen = |key: Option<&KeyCallback>| match key.and_then(|key| key(request)) {
            Some(key) => Ok(Cow::Owned(escape_key(&key).into_owned())),
            None => self.address_of(request).map(|address| address.as_bytes().to_vec().into()),
        };
        if self.keys_by_label.is_empty() {
            return chosen(self.key.as_ref()).map(Key::One).map(Client::Chosen);
        }
        let mut keys: Vec<(Cow<str>, _)> = Vec::new();
        for label in limiter.limits().iter().filter_map(|limit| limit.label()) {
            if keys.iter().all(|(known, _)| known != label) {
                let own = self.keys_by_label.iter().find(|(own, _)| own == label).map(|(_, key)| key);
                keys.push((label.to_owned().into(), chosen(own.or(self.key.as_ref()))?));
            }
        }
        Ok(Client::Chosen(Key::ByLabel(keys)))
    }

    #[inline]
    fn address_of(&self, request: &Parts) -> Result<AddressKey, Rejection> {
        let peer = match &self.peer {
            Some(peer) => peer(request),
            None => Some(connection_peer(&request.extensions).ok_or(Rejection::NoPeer)?),
        };
        let lines =
            || request.headers.get_all(self.proxies.address_header()).iter().map(HeaderValue::as_bytes);
        if log::max_level() >= log::Level::Warn
            && self.proxies.may_advise(peer)
            && self.advice_log.is_due(CHECK_INTERVAL)
            && let Some(advice) =
                self.proxies.advice(peer, lines(), |name| request.headers.contains_key(name))
        {
            self.advice_log.postpone(ADVICE_INTERVAL);
            log::warn!(target: "rlimit", "{advice}");
        }
        Ok(address_key(if self.proxies.trusts(peer) { self.proxies.client(peer, lines()) } else { peer }))
    }
}

#[inline]
fn connection_peer(extensions: &Extensions) -> Option<IpAddr> {
    #[cfg(feature = "axum")]
    if let Some(connection) = extensions.get::<axum::extract::ConnectInfo<SocketAddr>>() {
        return Some(connection.ip());
    }
    // tonic adds this under TLS too.
    #[cfg(feature = "tonic")]
    if let Some(connection) = extensions.get::<tonic::transport::server::TcpConnectInfo>() {
        return connection.remote_addr().map(|address| address.ip());
    }
    extensions.get().map(SocketAddr::ip)
}
