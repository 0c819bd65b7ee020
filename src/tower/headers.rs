//! Putting the rate limit headers on a response.

use std::convert::Infallible;

use http::header::{CACHE_CONTROL, RETRY_AFTER};
use http::{HeaderMap, HeaderName, HeaderValue, Response};

use crate::http::server::{Header, Headers, is_for_shared_caches};

/// In the order of [`Header::ALL`].
static NAMES: [HeaderName; Header::ALL.len()] = [
    HeaderName::from_static("x-ratelimit-limit"),
    HeaderName::from_static("x-ratelimit-remaining"),
    HeaderName::from_static("x-ratelimit-reset"),
    HeaderName::from_static("ratelimit-policy"),
    HeaderName::from_static("ratelimit"),
    RETRY_AFTER,
];

/// Under several layers, the tightest limit's headers stay.
pub(super) fn add<B>(headers: &Headers, has_outer_headers: bool, response: &mut Response<B>) {
    if response.extensions().get::<Headers>().is_some_and(|inner| !headers.is_tighter_than(inner)) {
        return;
    }
    if has_outer_headers {
        response.extensions_mut().insert(*headers);
    }
    let (status, map) = (response.status().as_u16(), response.headers_mut());
    if !map.get_all(CACHE_CONTROL).iter().any(|value| is_for_shared_caches(value.as_bytes())) {
        write(headers, map, headers.defer_to_response(status));
    }
}

fn write(headers: &Headers, map: &mut HeaderMap, keeps_own: bool) {
    let mut has_reset = false;
    let Ok(()) = headers.try_for_each(|header, value| {
        let name = &NAMES[header as usize];
        has_reset |= header == Header::Reset;
        if !(keeps_own && map.contains_key(name)) {
            // A map that is full goes without.
            _ = map.try_insert(name, HeaderValue::from_str(value).expect("the values are printable ASCII"));
        }
        Ok::<(), Infallible>(())
    });
    // Only an admission by a concurrent limit has no reset, and another limit's must not stay beside it.
    if !keeps_own && !has_reset {
        map.remove(&NAMES[Header::Reset as usize]);
    }
}

#[test]
fn each_name_is_its_header_s() {
    assert_eq!(NAMES.each_ref().map(|name| Header::from_name(name.as_ref())), Header::ALL.map(Some));
}
