//! What can go wrong, by cause.

use std::fmt;

/// The result of anything in this crate that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The cause of an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ErrorKind {
    /// A limit, or its text, is not valid.
    Limit,
    /// A name, a store's text or another option is not valid.
    Option,
    /// A label is unknown, repeated or missing.
    Label,
    /// A cost, time or duration is outside its range, or would reach over 100 years ahead.
    Range,
    /// The decision cannot be settled, or not with that cost.
    Settle,
    /// The limiter was closed.
    Closed,
    /// The store has no room, and no key that it may evict.
    StoreFull,
    /// The store did not answer in time.
    StoreTimeout,
    /// The store cannot be reached, opened or trusted.
    StoreUnavailable,
    /// A [nonblocking](crate::Limiter::nonblocking) handle would have had to wait for the store.
    WouldBlock,
}

impl ErrorKind {
    /// Whether the store failed, so that [`OnError`](crate::OnError) applies, and not the caller.
    pub fn is_store(self) -> bool {
        matches!(self, Self::StoreFull | Self::StoreTimeout | Self::StoreUnavailable)
    }
}

/// A failed call. It charged nothing, unless a Redis server ran it and the reply was lost.
#[derive(Clone, PartialEq, Eq)]
pub struct Error(Box<(ErrorKind, String)>);

impl Error {
    /// An error of this kind, with a message that names the cause.
    #[cold]
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self(Box::new((kind, message.into())))
    }

    /// The cause, for code to act on. `Display` gives it for people.
    pub fn kind(&self) -> ErrorKind {
        self.0.0
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.1)
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {self}", self.kind())
    }
}

impl std::error::Error for Error {}
