//! What apps keep in the log about themselves. `docs/formats/app-control.md` describes it.

mod manifest;
mod notices;
mod progress;
pub(crate) mod savepoint;

pub use manifest::{Input, Manifest, Section, Store};
use millstream_core::BoxError;
use millstream_log::versioned::decode_whole;
pub use notices::{
    Epoch, Failure, Operation, Pause, RecordAt, Restoring, Skip, Stall, Standby, Status, Task,
};
pub use progress::Progress;
use serde::Serialize;
use serde::de::DeserializeOwned;

const VERSION: u32 = 1;

/// A kind of record in an app's control topic.
pub trait Notice: Serialize + DeserializeOwned {
    /// Its key, or what comes before the `/` in the keys of a kind that has many.
    const KIND: &str;
}

#[derive(Serialize)]
struct Versioned<'a, N> {
    version: u32,
    #[serde(flatten)]
    notice: &'a N,
}

pub(crate) fn encode<N: Notice>(notice: &N) -> Vec<u8> {
    serde_json::to_vec(&Versioned { version: VERSION, notice }).expect("notices are plain data")
}

pub(crate) fn decode<N: Notice>(bytes: &[u8]) -> Result<N, BoxError> {
    Ok(decode_whole(VERSION, &format!("its {} record", N::KIND), bytes)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_notice_is_json_with_a_version_and_a_newer_one_is_refused() {
        let skip = Skip { record: RecordAt { topic: "t".into(), partition: 1, offset: 7 } };
        let text = r#"{"version":1,"record":{"topic":"t","partition":1,"offset":7}}"#;
        assert_eq!(String::from_utf8(encode(&skip)).unwrap(), text);
        assert_eq!(decode::<Skip>(text.as_bytes()).unwrap(), skip);
        let newer = decode::<Skip>(br#"{"version":2}"#).unwrap_err().to_string();
        assert_eq!(newer, "its skip record has format version 2, which needs a newer Millstream");
    }
}
