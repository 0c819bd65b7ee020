//! Who a request is from: the peer, the proxies that may speak for it, and the key that stands for an address.

use std::net::{IpAddr, Ipv6Addr, SocketAddr};

use ipnet::{IpNet, Ipv4Net};

/// The key of every client that has no address, as on a unix socket.
const NO_ADDRESS: &str = "unknown";
/// Goes before a caller's key that could be taken for an address.
pub(super) const ESCAPE: &[u8] = b"key:";
/// Stands, among trusted proxies, for a peer that has no address.
const UNIX: &str = "unix";

/// The peers whose `X-Forwarded-For` is believed.
#[derive(Default)]
pub(super) struct Proxies {
    networks: Vec<IpNet>,
    unix: bool,
}

impl Proxies {
    /// Trusts an address, a network or `unix`. Gives `None` for any other text.
    pub(super) fn add(&mut self, text: &str) -> Option<()> {
        if text.eq_ignore_ascii_case(UNIX) {
            self.unix = true;
            return Some(());
        }
        let network = text.parse().ok().or_else(|| text.parse::<IpAddr>().ok().map(IpNet::from))?;
        self.networks.push(match (network.addr().to_canonical(), network.prefix_len().checked_sub(96)) {
            (IpAddr::V4(mapped), Some(prefix)) => Ipv4Net::new(mapped, prefix).ok()?.into(),
            _ => network,
        });
        Some(())
    }

    pub(super) fn is_empty(&self) -> bool {
        self.networks.is_empty() && !self.unix
    }

    pub(super) fn trusts(&self, peer: Option<IpAddr>) -> bool {
        peer.map_or(self.unix, |peer| self.networks.iter().any(|network| network.contains(&peer)))
    }

    /// Follows `X-Forwarded-For` from the right, for as long as each hop is trusted.
    ///
    /// A malformed entry ends the walk at the proxy that passed it on, so that it cannot become a fresh key.
    pub(super) fn client(&self, peer: Option<IpAddr>, forwarded_for: &[u8]) -> Option<IpAddr> {
        let mut client = peer;
        for entry in entries_from_right(forwarded_for) {
            match parse(entry) {
                Some(hop) if self.trusts(client) => client = Some(hop),
                _ => break,
            }
        }
        client
    }
}

pub(super) fn entries_from_right(list: &[u8]) -> impl Iterator<Item = &[u8]> {
    list.rsplit(|&byte| byte == b',').map(<[u8]>::trim_ascii).filter(|entry| !entry.is_empty())
}

/// An address by its value, without any port, brackets or zone.
pub(super) fn parse(text: &[u8]) -> Option<IpAddr> {
    let text = str::from_utf8(text).ok()?;
    let with_port = || text.parse::<SocketAddr>().ok().map(|socket| socket.ip());
    let ipv6 = || text.trim_start_matches('[').split([']', '%']).next()?.parse().ok().map(IpAddr::V6);
    Some(text.parse().ok().or_else(with_port).or_else(ipv6)?.to_canonical())
}

/// Whether a peer is on this machine or a private network, as a proxy would be.
pub(super) fn is_private(peer: Option<IpAddr>) -> bool {
    match peer {
        None => true,
        Some(IpAddr::V4(ip)) => {
            let is_carrier_grade = matches!(ip.octets(), [100, 64..128, ..]);
            ip.is_private() || ip.is_loopback() || ip.is_link_local() || is_carrier_grade
        }
        Some(IpAddr::V6(ip)) => ip.is_unique_local() || ip.is_loopback() || ip.is_unicast_link_local(),
    }
}

/// An IPv6 client counts by its /64, since it can pick any address in it.
pub(super) fn key_of(client: Option<IpAddr>) -> String {
    match client {
        None => NO_ADDRESS.into(),
        Some(IpAddr::V4(ip)) => ip.to_string(),
        Some(IpAddr::V6(ip)) => format!("{}/64", Ipv6Addr::from_bits(ip.to_bits() >> 64 << 64)),
    }
}

/// Whether a caller's key could equal one from [`key_of`], or an escaped one.
pub(super) fn needs_escape(key: &[u8]) -> bool {
    let is_address = |text| str::from_utf8(text).is_ok_and(|text| text.parse::<IpAddr>().is_ok());
    key.starts_with(ESCAPE)
        || key == NO_ADDRESS.as_bytes()
        || is_address(key.strip_suffix(b"/64").unwrap_or(key))
}
