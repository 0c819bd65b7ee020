//! The key and the cost of a call, as the caller gives them.

use std::borrow::Cow;

/// Whose usage a call counts against: one key for every limit, or one for each label.
///
/// Verbs take anything that converts to this: text, bytes, or `(label, key)` pairs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Key<'a> {
    /// The same key for every limit.
    One(Cow<'a, [u8]>),
    /// A key for each label.
    ByLabel(Vec<(Cow<'a, str>, Cow<'a, [u8]>)>),
}

/// What a call uses up: one number for every limit, or one for each label.
///
/// Verbs take anything that converts to this: a `u64`, or `(label, cost)` pairs.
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

impl From<u64> for Cost<'_> {
    #[inline(always)]
    fn from(cost: u64) -> Self {
        Self::One(cost)
    }
}

impl<'a, const N: usize> From<[(&'a str, u64); N]> for Cost<'a> {
    fn from(costs: [(&'a str, u64); N]) -> Self {
        Self::ByLabel(costs.map(|(label, cost)| (label.into(), cost)).into())
    }
}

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
