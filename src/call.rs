//! The key and the cost of a call, as the caller gives them.

use std::borrow::Cow;

/// Whose usage a call counts against: one key for every limit, or one for each label.
///
/// Verbs take anything that converts to this: text, bytes, or `(label, key)` pairs. An integer stands for its
/// decimal text, and an IP address for its [key](crate::http::server::address_key), in which IPv6 counts by its /64.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Key<'a> {
    /// The same key for every limit.
    One(Cow<'a, [u8]>),
    /// A key for each label.
    ByLabel(Vec<(Cow<'a, str>, Cow<'a, [u8]>)>),
}

/// What a call uses up: one number for every limit, or one for each label.
///
/// Verbs take anything that converts to this: any unsigned integer, or `(label, cost)` pairs. A bare literal is an
/// `i32`, so that works too, and a negative one is an error when it is used.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Cost<'a> {
    /// The same cost for every limit.
    One(u64),
    /// A cost for some labels. The others cost 1 or, when settling, keep their cost.
    ByLabel(Vec<(Cow<'a, str>, u64)>),
}

fn owned<T: ToOwned + ?Sized>(value: Cow<'_, T>) -> Cow<'static, T> {
    Cow::Owned(value.into_owned())
}

impl Key<'_> {
    /// The same key, borrowing nothing.
    pub fn into_owned(self) -> Key<'static> {
        match self {
            Self::One(key) => Key::One(owned(key)),
            Self::ByLabel(keys) => {
                Key::ByLabel(keys.into_iter().map(|(l, key)| (owned(l), owned(key))).collect())
            }
        }
    }
}

impl Cost<'_> {
    /// The same cost, borrowing nothing.
    pub fn into_owned(self) -> Cost<'static> {
        match self {
            Self::One(cost) => Cost::One(cost),
            Self::ByLabel(costs) => {
                Cost::ByLabel(costs.into_iter().map(|(l, cost)| (owned(l), cost)).collect())
            }
        }
    }
}

macro_rules! key_from_bytes {
    ($($source:ty),*) => {$(
        impl<'a> From<&'a $source> for Key<'a> {
            #[inline(always)]
            fn from(key: &'a $source) -> Self {
                Self::One(Cow::Borrowed(key.as_ref()))
            }
        }
    )*};
}
key_from_bytes!(str, String, [u8], Vec<u8>);

impl<'a, const N: usize> From<&'a [u8; N]> for Key<'a> {
    #[inline(always)]
    fn from(key: &'a [u8; N]) -> Self {
        Self::One(Cow::Borrowed(key))
    }
}

impl From<String> for Key<'_> {
    fn from(key: String) -> Self {
        Self::One(key.into_bytes().into())
    }
}

impl From<Vec<u8>> for Key<'_> {
    fn from(key: Vec<u8>) -> Self {
        Self::One(key.into())
    }
}

impl<const N: usize> From<[u8; N]> for Key<'_> {
    fn from(key: [u8; N]) -> Self {
        key.to_vec().into()
    }
}

macro_rules! key_from_integers {
    ($($source:ty),*) => {$(
        impl From<$source> for Key<'_> {
            fn from(key: $source) -> Self {
                itoa::Buffer::new().format(key).as_bytes().to_vec().into()
            }
        }
    )*};
}
key_from_integers!(u16, u32, u64, u128, usize, i32, i64);

impl<'a, K: AsRef<[u8]> + ?Sized, const N: usize> From<[(&'a str, &'a K); N]> for Key<'a> {
    fn from(keys: [(&'a str, &'a K); N]) -> Self {
        Self::ByLabel(keys.map(|(label, key)| (label.into(), key.as_ref().into())).into())
    }
}

impl<'a> From<&'a Key<'_>> for Key<'a> {
    #[inline(always)]
    fn from(key: &'a Key<'_>) -> Self {
        match key {
            Key::One(key) => Self::One(Cow::Borrowed(key)),
            Key::ByLabel(keys) => {
                Self::ByLabel(keys.iter().map(|(l, key)| ((&**l).into(), (&**key).into())).collect())
            }
        }
    }
}

/// What is no `u64` becomes one that every verb refuses as out of range.
macro_rules! cost_from_integers {
    ($($source:ty),*) => {$(
        impl From<$source> for Cost<'_> {
            #[inline(always)]
            fn from(cost: $source) -> Self {
                Self::One(u64::try_from(cost).unwrap_or(u64::MAX))
            }
        }

        impl<'a, const N: usize> From<[(&'a str, $source); N]> for Cost<'a> {
            fn from(costs: [(&'a str, $source); N]) -> Self {
                Self::ByLabel(costs.map(|(label, cost)| (label.into(), u64::try_from(cost).unwrap_or(u64::MAX))).into())
            }
        }
    )*};
}
cost_from_integers!(u8, u16, u32, u64, u128, usize, i32);

impl<'a> From<&'a Cost<'_>> for Cost<'a> {
    #[inline(always)]
    fn from(cost: &'a Cost<'_>) -> Self {
        match cost {
            Cost::One(cost) => Self::One(*cost),
            Cost::ByLabel(costs) => {
                Self::ByLabel(costs.iter().map(|(l, cost)| ((&**l).into(), *cost)).collect())
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::net::{IpAddr, SocketAddr};

    use super::*;
    use crate::{ErrorKind, Limiter};

    #[test]
    fn addresses_and_integers_are_keyed_by_their_text() {
        let ip = |text: &str| Key::from(text.parse::<IpAddr>().unwrap());
        assert_eq!(ip("2001:db8:1:2::9"), "2001:db8:1:2::/64".into());
        assert_eq!(ip("::ffff:192.0.2.1"), "192.0.2.1".into());
        assert_eq!(Key::from("192.0.2.1:80".parse::<SocketAddr>().unwrap()), "192.0.2.1".into());
        assert_eq!([Key::from(42), 42u64.into(), (*b"42").into()], ["42"; 3].map(Key::from));
    }

    #[test]
    fn a_cost_of_any_type_is_charged_whole_or_not_at_all() {
        let limiter = Limiter::new("units: 100/day").unwrap();
        for cost in [Cost::from(1u8), 2u32.into(), 3usize.into(), 4u128.into(), [("units", 5u16)].into()] {
            assert!(limiter.allow("", cost).unwrap());
        }
        for cost in [Cost::from(-1), (1u128 << 64).into(), [("units", -1)].into()] {
            assert_eq!(limiter.allow("", cost).unwrap_err().kind(), ErrorKind::Range);
        }
        assert_eq!(limiter.usage("").unwrap()[0].used, 15);
    }
}
