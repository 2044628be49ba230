//! Keys and values of stores, which are the same in RocksDB and in changelogs.

use millstream_core::BoxError;
use serde::Serialize;
use serde::de::DeserializeOwned;

const VALUE_VERSION: u8 = 1;

/// Appends a key, in bytes that sort as the keys do.
pub(crate) fn write_key(key: &impl Serialize, output: &mut Vec<u8>) -> Result<(), BoxError> {
    let written = key.serialize(&mut memcomparable::Serializer::new(output));
    written.map_err(|cause| format!("this type cannot be a key: {cause}").into())
}

/// The stored key of a window. The end comes first, so that expiry reads one range.
pub(crate) fn window_key(start: i64, end: i64, key: &impl Serialize) -> Result<Vec<u8>, BoxError> {
    let mut bytes = Vec::with_capacity(48);
    write_key(&(end, start, key), &mut bytes)?;
    Ok(bytes)
}

/// Sorts before the keys of windows that end at `end` or later, and after all others.
pub(crate) fn windows_ending_from(end: i64) -> Vec<u8> {
    memcomparable::to_vec(&end).expect("an integer is a valid key")
}

/// Appends a value in MessagePack with field names, so that its type can evolve by serde's rules.
#[inline]
pub(super) fn write_named(value: &impl Serialize, output: &mut Vec<u8>) -> Result<(), BoxError> {
    Ok(rmp_serde::encode::write_named(output, value)?)
}

pub(crate) fn encode_value(value: &impl Serialize) -> Result<Vec<u8>, BoxError> {
    let mut bytes = Vec::with_capacity(64);
    bytes.push(VALUE_VERSION);
    write_named(value, &mut bytes)?;
    Ok(bytes)
}

pub(crate) fn decode_value<V: DeserializeOwned>(bytes: &[u8]) -> Result<V, BoxError> {
    let body = super::strip_version("a stored value", VALUE_VERSION, bytes)?;
    rmp_serde::from_slice(body).map_err(|cause| {
        let advice = "give new fields `#[serde(default)]`, or rename the state to start afresh";
        format!("a stored value does not fit the state's type: {cause}; {advice}").into()
    })
}

#[cfg(test)]
mod tests {
    use serde::Deserialize;

    use super::*;

    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Totals {
        edits: u8,
        #[serde(default, skip_serializing)]
        added_later: u8,
    }

    #[test]
    fn the_stored_bytes_are_pinned() {
        let key = b"\x80\0\0\0\0\0\0\x02\x7f\xff\xff\xff\xff\xff\xff\xff\x01de\0\0\0\0\0\0\x02";
        assert_eq!(window_key(-1, 2, &"de").unwrap(), key);
        let totals = Totals { edits: 7, added_later: 0 };
        assert_eq!(encode_value(&totals).unwrap(), b"\x01\x81\xa5edits\x07");
        assert_eq!(decode_value::<Totals>(b"\x01\x81\xa5edits\x07").unwrap(), totals);
    }

    #[test]
    fn the_expiry_bound_splits_windows_by_their_end() {
        for end in [-5, 0, 5] {
            let key = window_key(i64::MIN, end, &"").unwrap();
            assert!(windows_ending_from(end) < key && key < windows_ending_from(end + 1));
        }
    }

    #[test]
    fn a_newer_format_is_refused() {
        let error = decode_value::<u8>(b"\x02\x07").unwrap_err().to_string();
        assert!(error.contains("format version 2, which needs a newer Millstream"), "{error}");
    }
}
