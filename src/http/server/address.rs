//! The key that stands for a client's address.

use std::borrow::Cow;
use std::fmt::{self, Write};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use arrayvec::ArrayString;

use crate::Key;

/// The key of every client that has no address, as on a unix socket.
const NO_ADDRESS: &str = "unknown";
/// Goes before a user's key that could be taken for an address.
const ESCAPE: &[u8] = b"key:";

/// The key of a client's address, as text, with no allocation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct AddressKey(ArrayString<48>);

impl AddressKey {
    /// The key's text, such as `192.0.2.1` or `2001:db8:1:2::/64`.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// The key's text as bytes.
    pub fn as_bytes(&self) -> &[u8] {
        self.0.as_bytes()
    }
}

impl AsRef<[u8]> for AddressKey {
    fn as_ref(&self) -> &[u8] {
        self.as_bytes()
    }
}

impl fmt::Display for AddressKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

macro_rules! key_from_addresses {
    ($($source:ty),*) => {$(
        impl From<$source> for Key<'_> {
            fn from(address: $source) -> Self {
                address_key(Some(address.into())).as_bytes().to_vec().into()
            }
        }
    )*};
}
key_from_addresses!(IpAddr, Ipv4Addr, Ipv6Addr);

impl From<SocketAddr> for Key<'_> {
    fn from(address: SocketAddr) -> Self {
        address.ip().into()
    }
}

/// Reads an address as servers, proxies and logs write it: with or without a port, brackets or a zone.
pub fn parse_address(text: &[u8]) -> Option<IpAddr> {
    let text = str::from_utf8(text).ok()?;
    let with_port = || text.parse::<SocketAddr>().ok().map(|socket| socket.ip());
    let ipv6 = || text.trim_start_matches('[').split([']', '%']).next()?.parse().ok().map(IpAddr::V6);
    Some(text.parse().ok().or_else(with_port).or_else(ipv6)?.to_canonical())
}

/// Returns a client's key, which is `unknown` if it has no address.
///
/// An IPv6 client counts by its /64, since it can pick any address in it. An IPv6 address that carries an IPv4
/// client counts as that client.
pub fn address_key(client: Option<IpAddr>) -> AddressKey {
    let mut key = ArrayString::new();
    let written = match client {
        None => key.write_str(NO_ADDRESS),
        Some(IpAddr::V4(ip)) => write_ipv4(&mut key, ip),
        Some(IpAddr::V6(ip)) => match (ipv4_client(ip), ip.segments()) {
            (Some(ip), _) => write_ipv4(&mut key, ip),
            // A site's own translator (RFC 8215) has one address for each IPv4 client, in a layout of its choice.
            (None, [0x64, 0xff9b, 1, ..]) => write!(key, "{ip}"),
            (None, _) => write!(key, "{}/64", Ipv6Addr::from_bits(ip.to_bits() >> 64 << 64)),
        },
    };
    written.expect("an address is at most 45 characters");
    AddressKey(key)
}

/// `Display` takes longer than the limiter's decision does.
fn write_ipv4(text: &mut impl Write, ip: Ipv4Addr) -> fmt::Result {
    for (index, octet) in ip.octets().into_iter().enumerate() {
        if index > 0 {
            text.write_char('.')?;
        }
        for place in [100, 10, 1] {
            if octet >= place || place == 1 {
                text.write_char((b'0' + octet / place % 10).into())?;
            }
        }
    }
    Ok(())
}

/// Only a prefix counts as evidence. Any client can write an ISATAP address in the bits that it picks itself.
fn ipv4_client(ip: Ipv6Addr) -> Option<Ipv4Addr> {
    let (high, low) = match ip.segments() {
        // `::` and `::1` are IPv6's own.
        [0, 0, 0, 0, 0, 0, 0, _] => return None,
        // IPv4-compatible and IPv4-mapped (RFC 4291), SIIT (RFC 2765), NAT64 (RFC 6052) and 6to4 (RFC 3056).
        [0, 0, 0, 0, 0, 0 | 0xffff, high, low]
        | [0, 0, 0, 0, 0xffff, 0, high, low]
        | [0x64, 0xff9b, 0, 0, 0, 0, high, low]
        | [0x2002, high, low, ..] => (high, low),
        // Teredo (RFC 4380) inverts the client's address.
        [0x2001, 0, .., high, low] => (!high, !low),
        _ => return None,
    };
    Some(Ipv4Addr::from_bits(u32::from(high) << 16 | u32::from(low)))
}

/// Returns a key that a client may have chosen, such as a user name, changed so that it equals no address's key.
///
/// Only text that reads as an address, is `unknown` or starts with `key:` changes: it gets `key:` before it.
pub fn escape_key(key: &[u8]) -> Cow<'_, [u8]> {
    let is_address = |text| str::from_utf8(text).is_ok_and(|text| text.parse::<IpAddr>().is_ok());
    if key.starts_with(ESCAPE)
        || key == NO_ADDRESS.as_bytes()
        || is_address(key.strip_suffix(b"/64").unwrap_or(key))
    {
        [ESCAPE, key].concat().into()
    } else {
        key.into()
    }
}
