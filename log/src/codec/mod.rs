//! How keys and values become bytes.

mod plain;
mod setback;
mod with_serde;

use bytes::Bytes;
use millstream_core::BoxError;
pub(crate) use plain::Unused;
pub use plain::{BigEndian, Raw, Text};
pub use setback::{CodecError, CodecWait, NotReady, wait_or_failure};
pub(crate) use setback::{Setback, record_failure};
pub use with_serde::{Json, Postcard};

/// Turns a `T` into the bytes of a record's key or value, and back.
///
/// An error is the record's fault, unless it is a [`NotReady`].
///
/// ```
/// # use {millstream_core::BoxError, millstream_log::Codec};
/// # use std::{io::Write, net::IpAddr};
/// struct Dotted;
///
/// impl Codec<IpAddr> for Dotted {
///     fn encode(&self, address: &IpAddr, output: &mut Vec<u8>) -> Result<(), BoxError> {
///         Ok(write!(output, "{address}")?)
///     }
///
///     fn decode(&self, bytes: &[u8]) -> Result<IpAddr, BoxError> {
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
    fn encode(&self, value: &T, output: &mut Vec<u8>) -> Result<(), BoxError>;

    /// Reads a value from all of `bytes`.
    fn decode(&self, bytes: &[u8]) -> Result<T, BoxError>;

    /// Like [`decode`](Self::decode), for `bytes` that lie within `buffer`. Override it to share
    /// that memory through [`Bytes::slice_ref`] instead of copying.
    fn decode_shared(&self, bytes: &[u8], buffer: &Bytes) -> Result<T, BoxError> {
        let _ = buffer;
        self.decode(bytes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn encoded<T: PartialEq + std::fmt::Debug>(codec: impl Codec<T>, value: T) -> Vec<u8> {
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
