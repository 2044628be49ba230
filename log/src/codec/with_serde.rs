//! Codecs for any type that serde knows.

use millstream_core::BoxError;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Codec;

/// JSON, nested at most 128 deep.
#[derive(Clone, Copy, Debug, Default)]
pub struct Json;

impl<T: Serialize + DeserializeOwned> Codec<T> for Json {
    fn encode(&self, value: &T, output: &mut Vec<u8>) -> Result<(), BoxError> {
        Ok(serde_json::to_writer(output, value)?)
    }

    fn decode(&self, bytes: &[u8]) -> Result<T, BoxError> {
        // One check of the whole costs less than the parser's check of each string.
        let text = simdutf8::basic::from_utf8(bytes).map_err(|_| "it is not UTF-8")?;
        Ok(serde_json::from_str(text)?)
    }
}

/// The small, fast [postcard](https://postcard.jamesmunns.com/wire-format) format.
///
/// It stores no field names, so readers and writers must agree on the type exactly. Use [`Json`]
/// for a type that will change, and for a recursive one, since nesting has no limit here.
#[derive(Clone, Copy, Debug, Default)]
pub struct Postcard;

impl<T: Serialize + DeserializeOwned> Codec<T> for Postcard {
    fn encode(&self, value: &T, output: &mut Vec<u8>) -> Result<(), BoxError> {
        *output = postcard::to_extend(value, std::mem::take(output))?;
        Ok(())
    }

    fn decode(&self, bytes: &[u8]) -> Result<T, BoxError> {
        match postcard::take_from_bytes(bytes)? {
            (value, []) => Ok(value),
            (_, rest) => {
                Err(format!("{} bytes are left over: is it another type?", rest.len()).into())
            }
        }
    }
}
