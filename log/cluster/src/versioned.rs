//! The encoding of stored records: one version byte, then the value in postcard's format.
//!
//! Postcard identifies fields and variants by position. A stored enum may therefore gain variants
//! at its end; any other change to a stored type needs a new variant or a new version.

use serde::Serialize;
use serde::de::DeserializeOwned;

/// The only version written and understood so far.
pub const FORMAT_VERSION: u8 = 1;

/// Stored bytes that this build cannot read.
#[derive(Debug, thiserror::Error)]
pub enum FormatError {
    /// Written in a later format.
    #[error("record format {0} is unknown (this build reads {FORMAT_VERSION}); upgrade Millstream")]
    UnknownVersion(u8),
    /// Of a kind added later, or not a record at all.
    #[error("a record does not decode ({0}); if a newer Millstream wrote it, upgrade")]
    Malformed(String),
}

/// Encodes `value` for storage.
pub fn encode<T: Serialize + ?Sized>(value: &T) -> Vec<u8> {
    postcard::to_extend(value, vec![FORMAT_VERSION]).expect("stored types always serialize")
}

/// Decodes what [`encode`] wrote.
pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, FormatError> {
    match bytes.split_first() {
        Some((&FORMAT_VERSION, body)) => match postcard::take_from_bytes(body) {
            Ok((value, [])) => Ok(value),
            Ok((_, rest)) => Err(FormatError::Malformed(format!("{} bytes left over", rest.len()))),
            Err(error) => Err(FormatError::Malformed(error.to_string())),
        },
        Some((&version, _)) => Err(FormatError::UnknownVersion(version)),
        None => Err(FormatError::Malformed("it is empty".into())),
    }
}
