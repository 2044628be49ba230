//! A value in the log as JSON, with the version of its format: `{"version":1,"value":…}`.

use millstream_core::{Error, ErrorKind};
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    version: u32,
    value: T,
}

/// The bytes of `value`.
pub fn encode(version: u32, value: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(&Versioned { version, value }).expect("it is plain data")
}

/// Refuses any version but `known`. An error begins with `what`.
pub fn decode<'a, T: Deserialize<'a>>(known: u32, what: &str, bytes: &'a [u8]) -> Result<T, Error> {
    decode_whole(known, what, bytes).map(|Versioned { value, .. }| value)
}

/// The same for an object that has a `version` among its own fields.
///
/// That is read first, since the rest of a newer format may look like damage.
pub fn decode_whole<'a, T: Deserialize<'a>>(
    known: u32,
    what: &str,
    bytes: &'a [u8],
) -> Result<T, Error> {
    #[derive(Deserialize)]
    struct Head {
        version: u32,
    }
    let damaged = |cause| Error::new(ErrorKind::Codec, format!("{what} does not decode: {cause}"));
    match serde_json::from_slice(bytes).map_err(damaged)? {
        Head { version } if version == known => serde_json::from_slice(bytes).map_err(damaged),
        Head { version } => Err(unknown_version(what, version)),
    }
}

/// The refusal of a format from a later release.
#[cold]
pub fn unknown_version(what: &str, version: impl std::fmt::Display) -> Error {
    Error::new(
        ErrorKind::Codec,
        format!("{what} has format version {version}, which needs a newer Millstream"),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_newer_version_is_told_from_damage_whatever_else_it_holds() {
        assert_eq!(encode(1, &7), br#"{"version":1,"value":7}"#);
        let read = |text: &str| decode::<u8>(1, "it", text.as_bytes()).map_err(|it| it.to_string());
        assert_eq!(read(r#"{"version":1,"value":7}"#), Ok(7));
        assert_eq!(
            read(r#"{"version":2}"#).unwrap_err(),
            "it has format version 2, which needs a newer Millstream"
        );
        assert!(read(r#"{"version":1}"#).unwrap_err().starts_with("it does not decode"));
    }
}
