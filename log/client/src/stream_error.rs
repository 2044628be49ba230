//! The client's errors, as the errors of streams.

use millstream_core::host::KIND_OF_CLIENT_ERROR;
use millstream_core::{Error, ErrorKind};

use crate::ErrorKind as Client;

/// Keeps `error` as the cause, under the kind that fits it.
impl From<crate::Error> for Error {
    fn from(error: crate::Error) -> Self {
        Self::new(kind_of(&error), error)
    }
}

/// `?` in a closure boxes the error. Without its kind, an outage would count against the element.
pub(crate) fn keep_kinds_when_boxed() {
    KIND_OF_CLIENT_ERROR.get_or_init(|| |boxed| boxed.downcast_ref().map(kind_of));
}

fn kind_of(error: &crate::Error) -> ErrorKind {
    match error.root_kind() {
        Client::Unavailable | Client::OutcomeUnknown | Client::MustAbort => ErrorKind::Unavailable,
        Client::TimedOut => ErrorKind::TimedOut,
        Client::NotFound => ErrorKind::NotFound,
        Client::AlreadyExists => ErrorKind::AlreadyExists,
        Client::OutOfRange => ErrorKind::OutOfRange,
        Client::LimitExceeded => ErrorKind::LimitExceeded,
        Client::Corrupt | Client::Storage => ErrorKind::Io,
        Client::NotMember | Client::Fenced => ErrorKind::Fenced,
        Client::Unauthorized => ErrorKind::Unauthorized,
        Client::Closed => ErrorKind::Cancelled,
        Client::Invalid => ErrorKind::Invalid,
        Client::Unsupported => ErrorKind::Unsupported,
        Client::Refused => ErrorKind::Refused,
    }
}
