//! Why a codec has no result: the record is bad, or the codec must wait.

use std::fmt;

use futures::FutureExt;
use futures::future::BoxFuture;
use millstream_core::{BoxError, Error, ErrorKind};
use parking_lot::Mutex;

/// What a codec waits for before it is asked again.
pub type CodecWait = BoxFuture<'static, Result<(), BoxError>>;

/// The error with which a [`Codec`](super::Codec) asks for time, as when a schema must be fetched.
// The lock makes it `Sync`, as a boxed error must be.
pub struct NotReady(Mutex<CodecWait>);

impl NotReady {
    /// Asks to be called again with the same input once `ready` has finished. If `ready` fails so
    /// does the stream, and the record is not blamed.
    pub fn until(ready: impl Future<Output = Result<(), BoxError>> + Send + 'static) -> Self {
        Self(Mutex::new(ready.boxed()))
    }
}

impl fmt::Display for NotReady {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the codec is not ready, and only a topic waits for it")
    }
}

impl fmt::Debug for NotReady {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for NotReady {}

/// A codec's error, sorted. `?` makes one from any error.
pub struct CodecError(pub(crate) Setback);

pub(crate) enum Setback {
    Failed(BoxError),
    Wait(CodecWait),
}

impl CodecError {
    /// Says in a failure which `part` of the record it concerns.
    #[cold]
    pub(crate) fn about(part: &'static str, error: BoxError) -> Self {
        match Self::from(error).0 {
            Setback::Failed(cause) => Error::new(ErrorKind::Codec, cause).about(part).into(),
            wait => Self(wait),
        }
    }
}

impl<E: Into<BoxError>> From<E> for CodecError {
    #[cold]
    fn from(cause: E) -> Self {
        let wait = |not_ready: Box<NotReady>| Setback::Wait(not_ready.0.into_inner());
        Self(cause.into().downcast().map_or_else(Setback::Failed, wait))
    }
}

/// The failure for a [`Setback::Failed`]. A cause that is not already one of ours is a codec's.
pub(crate) fn record_failure(cause: BoxError) -> Error {
    cause.downcast().map_or_else(|cause| Error::new(ErrorKind::Codec, cause), |error| *error)
}

/// What to wait for before asking the codec again, or else its failure.
pub fn wait_or_failure(error: impl Into<CodecError>) -> Result<CodecWait, Error> {
    match error.into().0 {
        Setback::Wait(wait) => Ok(wait),
        Setback::Failed(cause) => Err(record_failure(cause)),
    }
}
