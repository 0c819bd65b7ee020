//! The names of a limiter's keys: `rlimit:1:NAME:CLOCK:DIGEST`.
//!
//! A name holds no colon, brace or wildcard and a user's key appears only as a digest, so no two can collide.

use std::io::Write;

use ring::digest::{SHA256, digest};

use super::location::Location;
use crate::store::KeyId;

/// Changes whenever older code could not read what the scripts write.
const FORMAT_VERSION: u32 = 1;

/// The keys of one name under one kind of clock.
pub(super) struct Keyspace {
    pub prefix: String,
}

/// The first half of the key's SHA-256. Hosts share no secret, so it must hold against chosen keys.
pub(super) fn identify(key: &[u8]) -> KeyId {
    KeyId::from_be_bytes(*digest(&SHA256, key).as_ref().first_chunk().expect("SHA-256 has 32 bytes"))
}

impl Keyspace {
    /// Keys that are spread over a cluster's slots and then, on a cluster, keys that are all in one.
    pub(super) fn all(location: &Location, is_manual: bool) -> Vec<Self> {
        let clock = if is_manual { "m" } else { "r" };
        let with_name = |name: &str| Self { prefix: format!("rlimit:{FORMAT_VERSION}:{name}:{clock}:") };
        let one_slot = location.server.is_cluster.then(|| with_name(&format!("{{{}}}", location.name)));
        [with_name(&location.name)].into_iter().chain(one_slot).collect()
    }

    pub(super) fn key(&self, id: KeyId) -> Vec<u8> {
        let mut key = Vec::with_capacity(self.prefix.len() + 32);
        write!(key, "{}{id:032x}", self.prefix).expect("a vector takes any write");
        key
    }
}
