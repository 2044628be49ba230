//! The one error type of streams, logs and apps.

use std::any::Any;
use std::error::Error as StdError;
use std::fmt;
use std::sync::{Arc, OnceLock};

use crate::Rejected;

/// Any error. Fallible closures return it, so `?` works inside them.
pub type BoxError = Box<dyn StdError + Send + Sync>;

/// What went wrong, for callers that decide without parsing text.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A closure or source of the user's returned an error.
    Failed,
    /// A closure or future of the user's panicked.
    Panicked,
    /// A blueprint, argument or setting makes no sense. Trying again will not help.
    Invalid,
    /// The stream was cancelled before it had a result.
    Cancelled,
    /// Something took longer than it was allowed.
    TimedOut,
    /// A size, count or rate went past its limit.
    LimitExceeded,
    /// Bytes did not decode, or a value did not encode.
    Codec,
    /// A topic, partition, group or log does not exist.
    NotFound,
    /// What was to be created exists already.
    AlreadyExists,
    /// An offset lies before the start of its partition or past the end.
    OutOfRange,
    /// The log cannot be reached for now. Trying again may help.
    Unavailable,
    /// Another producer or instance has taken this one's place.
    Fenced,
    /// Reading or writing a file failed, or what it holds is damaged.
    Io,
    /// A login or a certificate was refused, or no ACL allows it.
    Unauthorized,
    /// The broker is too old for this, or has it turned off.
    Unsupported,
    /// The broker refused for a reason that has no kind of its own.
    Refused,
}

/// The record that an element came from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Origin {
    topic: Arc<str>,
    partition: u32,
    offset: u64,
}

impl Origin {
    /// Names the record at `offset` in `partition` of `topic`.
    pub fn new(topic: impl AsRef<str>, partition: u32, offset: u64) -> Self {
        Self::sharing(topic.as_ref().into(), partition, offset)
    }

    /// The same, without copying the name.
    #[doc(hidden)]
    pub fn sharing(topic: Arc<str>, partition: u32, offset: u64) -> Self {
        Self { topic, partition, offset }
    }

    /// The record's topic.
    pub fn topic(&self) -> &str {
        &self.topic
    }

    /// The record's partition.
    pub fn partition(&self) -> u32 {
        self.partition
    }

    /// The record's offset.
    pub fn offset(&self) -> u64 {
        self.offset
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "topic {} partition {} offset {}", self.topic, self.partition, self.offset)
    }
}

/// A failure, with its kind, the stage and record where it happened, and its cause.
///
/// It prints as one line. `{:#}` and `{:?}` add the causes behind the first, so returning it
/// from `main` gives a readable message.
#[derive(Clone)]
pub struct Error(Arc<Details>);

#[derive(Clone)]
struct Details {
    kind: ErrorKind,
    stage: Option<Arc<str>>,
    origin: Option<Origin>,
    subject: Option<&'static str>,
    advice: Option<&'static str>,
    cause: Arc<dyn StdError + Send + Sync>,
}

impl Error {
    /// An error of this kind, from a message or from another error.
    pub fn new(kind: ErrorKind, cause: impl Into<BoxError>) -> Self {
        let cause = cause.into().into();
        Self(Arc::new(Details {
            kind,
            stage: None,
            origin: None,
            subject: None,
            advice: None,
            cause,
        }))
    }

    /// What went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The stage that failed: its operator, after its name if it has one.
    pub fn stage(&self) -> Option<&str> {
        self.0.stage.as_deref()
    }

    /// The record being processed, if the element came from a topic.
    pub fn origin(&self) -> Option<&Origin> {
        self.0.origin.as_ref()
    }

    /// The cause, if it is an `E`.
    pub fn downcast_ref<E: StdError + 'static>(&self) -> Option<&E> {
        self.0.cause.downcast_ref()
    }

    /// Names the record that caused this error, unless one is named already.
    #[must_use]
    pub fn with_origin(mut self, origin: Origin) -> Self {
        Arc::make_mut(&mut self.0).origin.get_or_insert(origin);
        self
    }

    /// Puts `subject` before the cause's message, leaving the cause as it is.
    #[doc(hidden)]
    #[must_use]
    pub fn about(mut self, subject: &'static str) -> Self {
        Arc::make_mut(&mut self.0).subject = Some(subject);
        self
    }

    /// Whether something is out of reach for now, so that starting again is all that it takes.
    #[doc(hidden)]
    pub fn is_outage(&self) -> bool {
        match self.0.kind {
            ErrorKind::Unavailable | ErrorKind::TimedOut | ErrorKind::Fenced => true,
            ErrorKind::Failed | ErrorKind::Io if !self.0.cause.is::<Rejected>() => {
                let first: &(dyn StdError + 'static) = &*self.0.cause;
                let causes = std::iter::successors(Some(first), |&cause| cause.source());
                causes.filter_map(|cause| cause.downcast_ref()).any(is_of_the_network)
            }
            _ => false,
        }
    }

    /// Puts `advice` after the message.
    pub(crate) fn advising(mut self, advice: &'static str) -> Self {
        Arc::make_mut(&mut self.0).advice = Some(advice);
        self
    }

    pub(crate) fn in_stage(mut self, stage: &Arc<str>) -> Self {
        Arc::make_mut(&mut self.0).stage.get_or_insert_with(|| stage.clone());
        self
    }

    pub(crate) fn from_panic(payload: Box<dyn Any + Send>) -> Self {
        let text = payload.downcast_ref::<String>().map(String::as_str);
        let text = text.or_else(|| payload.downcast_ref::<&str>().copied());
        Self::new(ErrorKind::Panicked, format!("panicked: {}", text.unwrap_or("(no message)")))
    }

    fn write_line(&self, f: &mut fmt::Formatter<'_>, with_causes: bool) -> fmt::Result {
        match (&self.0.stage, &self.0.origin) {
            (Some(stage), Some(origin)) => write!(f, "in {stage}, at {origin}: ")?,
            (Some(stage), None) => write!(f, "in {stage}: ")?,
            (None, Some(origin)) => write!(f, "{origin}: ")?,
            (None, None) => {}
        }
        self.0.subject.iter().try_for_each(|subject| write!(f, "{subject}: "))?;
        write!(f, "{}", self.0.cause)?;
        let first = self.source().filter(|_| with_causes);
        std::iter::successors(first, |&cause| cause.source())
            .try_for_each(|cause| write!(f, ": {cause}"))?;
        self.0.advice.iter().try_for_each(|advice| write!(f, "; {advice}"))
    }
}

fn is_of_the_network(error: &std::io::Error) -> bool {
    use std::io::ErrorKind::*;
    matches!(
        error.kind(),
        ConnectionRefused
            | ConnectionReset
            | ConnectionAborted
            | NotConnected
            | HostUnreachable
            | NetworkUnreachable
            | NetworkDown
            | TimedOut
    )
}

/// Tells the kind of a boxed error of the log's client, which sets this: this crate cannot name
/// that type.
pub static KIND_OF_CLIENT_ERROR: OnceLock<fn(&BoxError) -> Option<ErrorKind>> = OnceLock::new();

/// An `Error` inside the box comes out as it went in, and a client's error keeps its kind. Any other
/// has the kind `Failed`.
impl From<BoxError> for Error {
    fn from(cause: BoxError) -> Self {
        let kind = KIND_OF_CLIENT_ERROR.get().and_then(|kind_of| kind_of(&cause));
        let wrap = |other| Self::new(kind.unwrap_or(ErrorKind::Failed), other);
        cause.downcast().map_or_else(wrap, |error| *error)
    }
}

impl From<std::io::Error> for Error {
    fn from(cause: std::io::Error) -> Self {
        Self::new(ErrorKind::Io, cause)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.write_line(f, f.alternate())
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.write_line(f, true)
    }
}

impl StdError for Error {
    fn source(&self) -> Option<&(dyn StdError + 'static)> {
        // The cause itself is part of the message, as in `std::io::Error`.
        self.0.cause.source()
    }
}

#[cfg(test)]
mod tests {
    use std::io;

    use super::*;

    #[derive(Debug)]
    struct Request(io::Error);

    impl fmt::Display for Request {
        fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("the request failed")
        }
    }

    impl StdError for Request {
        fn source(&self) -> Option<&(dyn StdError + 'static)> {
            Some(&self.0)
        }
    }

    #[test]
    fn a_network_error_is_an_outage_at_any_depth_unless_it_is_said_to_be_something_else() {
        let refused = || io::Error::from(io::ErrorKind::ConnectionRefused);
        assert!(Error::from(refused()).is_outage());
        assert!(Error::from(BoxError::from(Request(refused()))).is_outage());
        assert!(!Error::from(io::Error::from(io::ErrorKind::NotFound)).is_outage());
        assert!(!Error::new(ErrorKind::Invalid, refused()).is_outage());
        assert!(!Error::from(Rejected::new(Request(refused()))).is_outage());
    }
}
