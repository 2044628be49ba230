//! Codecs that match Kafka's stock serializers.

use bytes::Bytes;
use millstream_core::BoxError;

use super::Codec;

/// Bytes as they are, as `Bytes` or `Vec<u8>`.
///
/// `Bytes` share the memory of the batch they were read from, and keep all of it alive.
#[derive(Clone, Copy, Debug, Default)]
pub struct Raw;

impl Codec<Bytes> for Raw {
    fn encode(&self, value: &Bytes, output: &mut Vec<u8>) -> Result<(), BoxError> {
        output.extend_from_slice(value);
        Ok(())
    }

    fn decode(&self, bytes: &[u8]) -> Result<Bytes, BoxError> {
        Ok(Bytes::copy_from_slice(bytes))
    }

    fn decode_shared(&self, bytes: &[u8], buffer: &Bytes) -> Result<Bytes, BoxError> {
        Ok(buffer.slice_ref(bytes))
    }
}

impl Codec<Vec<u8>> for Raw {
    fn encode(&self, value: &Vec<u8>, output: &mut Vec<u8>) -> Result<(), BoxError> {
        output.extend_from_slice(value);
        Ok(())
    }

    fn decode(&self, bytes: &[u8]) -> Result<Vec<u8>, BoxError> {
        Ok(bytes.to_vec())
    }
}

/// A `String` in UTF-8.
#[derive(Clone, Copy, Debug, Default)]
pub struct Text;

impl Codec<String> for Text {
    fn encode(&self, value: &String, output: &mut Vec<u8>) -> Result<(), BoxError> {
        output.extend_from_slice(value.as_bytes());
        Ok(())
    }

    fn decode(&self, bytes: &[u8]) -> Result<String, BoxError> {
        Ok(str::from_utf8(bytes)?.to_owned())
    }
}

/// Numbers as Kafka's `IntegerSerializer`, `LongSerializer` and their kin write them.
#[derive(Clone, Copy, Debug, Default)]
pub struct BigEndian;

macro_rules! big_endian {
    ($($number:ident)*) => {$(
        impl Codec<$number> for BigEndian {
            fn encode(&self, value: &$number, output: &mut Vec<u8>) -> Result<(), BoxError> {
                output.extend_from_slice(&value.to_be_bytes());
                Ok(())
            }

            fn decode(&self, bytes: &[u8]) -> Result<$number, BoxError> {
                bytes.try_into().map($number::from_be_bytes).map_err(|_| {
                    let (name, size) = (stringify!($number), size_of::<$number>());
                    format!("{name} takes {size} bytes, not {}", bytes.len()).into()
                })
            }
        }
    )*};
}

big_endian!(i16 i32 i64 u16 u32 u64 f32 f64);

/// The key codec of a topic whose keys the program does not use.
pub(crate) struct Unused;

impl Codec<()> for Unused {
    fn encode(&self, (): &(), _: &mut Vec<u8>) -> Result<(), BoxError> {
        Ok(())
    }

    fn decode(&self, _: &[u8]) -> Result<(), BoxError> {
        Ok(())
    }
}
