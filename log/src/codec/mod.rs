//! How keys and values become bytes.

mod plain;
mod with_serde;

use std::fmt;

use bytes::Bytes;
use futures::FutureExt;
use futures::future::BoxFuture;
use millstream_core::{BoxError, Error, ErrorKind};

pub(crate) use plain::Unused;
pub use plain::{BigEndian, Raw, Text};
pub use with_serde::{Json, Postcard};

const NOT_READY: &str = "the codec is not ready";

/// Turns a `T` into the bytes of a record's key or value, and back.
///
/// ```
/// # use millstream_log::{Codec, CodecError};
/// # use std::{io::Write, net::IpAddr};
/// struct Dotted;
///
/// impl Codec<IpAddr> for Dotted {
///     fn encode(&self, address: &IpAddr, output: &mut Vec<u8>) -> Result<(), CodecError> {
///         Ok(write!(output, "{address}")?)
///     }
///
///     fn decode(&self, bytes: &[u8]) -> Result<IpAddr, CodecError> {
///         Ok(str::from_utf8(bytes)?.parse()?)
///     }
/// }
/// # assert!(Dotted.decode(b"127.0.0.1").unwrap().is_loopback());
/// ```
#[diagnostic::on_unimplemented(
    message = "the codec `{Self}` cannot read and write `{T}`",
    note = "`Json` and `Postcard` take types that derive `Serialize` and `Deserialize`; `Text` takes `String`, and `Raw` takes `Vec<u8>` or `Bytes`"
)]
pub trait Codec<T>: Send + Sync + 'static {
    /// Appends `value` to `output`.
    fn encode(&self, value: &T, output: &mut Vec<u8>) -> Result<(), CodecError>;

    /// Reads a value from all of `bytes`.
    fn decode(&self, bytes: &[u8]) -> Result<T, CodecError>;

    /// Like [`decode`](Self::decode), for `bytes` that lie within `buffer`. Override it to share
    /// that memory through [`Bytes::slice_ref`] instead of copying.
    fn decode_shared(&self, bytes: &[u8], buffer: &Bytes) -> Result<T, CodecError> {
        let _ = buffer;
        self.decode(bytes)
    }
}

/// Why a [`Codec`] has no result. `?` makes one from any error.
pub struct CodecError(pub(crate) Setback);

/// What a codec waits for before it is asked again.
pub type CodecWait = BoxFuture<'static, Result<(), BoxError>>;

pub(crate) enum Setback {
    Failed(BoxError),
    Wait(CodecWait),
}

impl CodecError {
    /// Asks to be called again with the same input once `ready` has finished, as when a schema
    /// must be fetched first. If `ready` fails so does the stream, and the record is not blamed.
    pub fn retry_after(ready: impl Future<Output = Result<(), BoxError>> + Send + 'static) -> Self {
        Self(Setback::Wait(ready.boxed()))
    }

    /// Says in a failure which `part` of the record it concerns.
    #[cold]
    pub(crate) fn about(self, part: &'static str) -> Self {
        match self.0 {
            Setback::Failed(cause) => Error::new(ErrorKind::Codec, cause).about(part).into(),
            wait => Self(wait),
        }
    }
}

/// The failure for a [`Setback::Failed`]. A cause that is not already one of ours is a codec's.
pub(crate) fn record_failure(cause: BoxError) -> Error {
    cause.downcast().map_or_else(|cause| Error::new(ErrorKind::Codec, cause), |error| *error)
}

/// What to wait for before asking the codec again, or else its failure.
pub fn wait_or_failure(error: CodecError) -> Result<CodecWait, Error> {
    match error.0 {
        Setback::Wait(wait) => Ok(wait),
        Setback::Failed(cause) => Err(record_failure(cause)),
    }
}

impl<E: Into<BoxError>> From<E> for CodecError {
    fn from(cause: E) -> Self {
        Self(Setback::Failed(cause.into()))
    }
}

/// So that `?` works on a codec that is called by hand.
impl From<CodecError> for Error {
    fn from(error: CodecError) -> Self {
        wait_or_failure(error).err().unwrap_or_else(|| Self::new(ErrorKind::Unavailable, NOT_READY))
    }
}

impl fmt::Display for CodecError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Setback::Failed(cause) => cause.fmt(f),
            Setback::Wait(_) => f.write_str(NOT_READY),
        }
    }
}

impl fmt::Debug for CodecError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn encoded<T: PartialEq + fmt::Debug>(codec: impl Codec<T>, value: T) -> Vec<u8> {
        let mut bytes = Vec::new();
        codec.encode(&value, &mut bytes).unwrap();
        assert_eq!(codec.decode(&bytes).unwrap(), value);
        bytes
    }

    #[test]
    fn each_codec_writes_its_documented_bytes() {
        assert_eq!(encoded(Raw, vec![0, 255]), [0, 255]);
        assert_eq!(encoded(Raw, Bytes::from_static(&[0, 255])), [0, 255]);
        assert_eq!(encoded(Text, "né".to_owned()), "né".as_bytes());
        assert_eq!(encoded(BigEndian, -2i32), [255, 255, 255, 254]);
        assert_eq!(encoded(BigEndian, 258i16), [1, 2]);
        assert_eq!(encoded(BigEndian, i64::MIN + 1), [128, 0, 0, 0, 0, 0, 0, 1]);
        assert_eq!(encoded(BigEndian, 258u16), [1, 2]);
        assert_eq!(encoded(BigEndian, 258u32), [0, 0, 1, 2]);
        assert_eq!(encoded(BigEndian, 258u64), [0, 0, 0, 0, 0, 0, 1, 2]);
        assert_eq!(encoded(BigEndian, -2.5f32), [0xc0, 0x20, 0, 0]);
        assert_eq!(encoded(BigEndian, 1.0f64), [0x3f, 0xf0, 0, 0, 0, 0, 0, 0]);
        assert_eq!(encoded(Json, (1, "a".to_owned())), br#"[1,"a"]"#);
        assert_eq!(encoded(Postcard, (300u32, "a".to_owned())), [0xac, 0x02, 1, b'a']);
    }

    #[test]
    fn bytes_that_do_not_fit_are_errors() {
        let error = Codec::<i64>::decode(&BigEndian, &[0; 4]).unwrap_err();
        assert_eq!(error.to_string(), "i64 takes 8 bytes, not 4");
        assert!(Text.decode(&[0xff]).is_err());
        assert!(Codec::<u8>::decode(&Postcard, &[1, 2]).is_err());
        assert!(Codec::<serde_json::Value>::decode(&Json, &[b'['; 100_000]).is_err());
    }
}
