//! A savepoint: its notice in the control topic, and the records of its own topic.

use std::collections::BTreeMap;

use millstream_core::{Error, ErrorKind};
use millstream_log::Timestamp;
use millstream_protocol::{Offset, PartitionId, TopicId, TopicPartition};
use serde::{Deserialize, Serialize};

use super::{Manifest, Notice};

/// Posted before its topic is created, so that a topic without one is known to be someone else's.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Savepoint {
    pub(crate) time: Timestamp,
    /// `None` until it is whole.
    pub(crate) contents: Option<Contents>,
}

impl Notice for Savepoint {
    const KIND: &str = "savepoint";
}

impl Savepoint {
    pub(crate) fn topic(app: &str, name: &str) -> String {
        format!("{app}-savepoint-{name}")
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Contents {
    pub(crate) manifest: Manifest,
    pub(crate) parts: Vec<Part>,
    /// Offsets mean nothing in another topic of the same name.
    pub(crate) input_ids: BTreeMap<String, Option<TopicId>>,
    pub(crate) topic_id: Option<TopicId>,
    /// Where the positions begin in the first partition of the savepoint's topic.
    pub(crate) positions_from: Offset,
    /// Where each partition of that topic ends.
    pub(crate) ends: Vec<Offset>,
    pub(crate) records: u64,
}

/// A topic whose records are in the savepoint.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Part {
    pub(crate) topic: String,
    pub(crate) role: Role,
    pub(crate) partitions: u32,
    /// The partition of the savepoint's topic that holds its first.
    pub(crate) first_partition: u32,
    /// Those set on the topic itself.
    pub(crate) configs: BTreeMap<String, String>,
}

impl Part {
    pub(crate) fn partitions(&self) -> impl Iterator<Item = TopicPartition> + use<> {
        let topic: std::sync::Arc<str> = self.topic.as_str().into();
        (0..self.partitions)
            .map(move |id| TopicPartition { topic: topic.clone(), partition: PartitionId(id) })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Role {
    /// A changelog.
    State,
    /// A topic that the app both writes and reads, from where it had read to.
    Backlog,
    /// A compacted output.
    Table,
}

/// A committed offset, as the value under a [`Key::Position`].
#[derive(Serialize, Deserialize)]
pub(crate) struct Position {
    pub(crate) topic: String,
    pub(crate) partition: u32,
    pub(crate) offset: Offset,
    pub(crate) metadata: String,
}

impl Notice for Position {
    const KIND: &str = "position";
}

/// The key of a record in a savepoint's topic. Compaction keeps the last row for each key of a
/// changelog or table, and every record of a backlog.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Key<'a> {
    Position {
        number: u32,
    },
    Row {
        part: u32,
        key: &'a [u8],
    },
    /// A null value is saved as an empty one, which compaction does not take for a tombstone.
    Backlog {
        part: u32,
        offset: Offset,
        key: Option<&'a [u8]>,
        has_value: bool,
    },
}

const POSITION: u8 = 0;
const ROW: u8 = 1;
const BACKLOG: u8 = 2;

impl<'a> Key<'a> {
    pub(crate) fn encode(self) -> Vec<u8> {
        match self {
            Self::Position { number } => [&[POSITION][..], &number.to_be_bytes()].concat(),
            Self::Row { part, key } => [&[ROW][..], &part.to_be_bytes(), key].concat(),
            Self::Backlog { part, offset, key, has_value } => {
                let (part, offset) = (part.to_be_bytes(), offset.0.to_be_bytes());
                let present = [key.is_some().into(), has_value.into()];
                [&[BACKLOG][..], &part, &offset, &present, key.unwrap_or_default()].concat()
            }
        }
    }

    pub(crate) fn decode(bytes: Option<&'a [u8]>) -> Result<Self, Error> {
        let decoded = bytes.and_then(|bytes| {
            let (&kind, rest) = bytes.split_first()?;
            let (number, rest) = rest.split_first_chunk()?;
            let number = u32::from_be_bytes(*number);
            match kind {
                POSITION => Some(Self::Position { number }),
                ROW => Some(Self::Row { part: number, key: rest }),
                BACKLOG => {
                    let (offset, rest) = rest.split_first_chunk()?;
                    let (&[has_key, has_value], key) = rest.split_first_chunk()?;
                    let offset = Offset(u64::from_be_bytes(*offset));
                    let (key, has_value) = ((has_key != 0).then_some(key), has_value != 0);
                    Some(Self::Backlog { part: number, offset, key, has_value })
                }
                _ => None,
            }
        });
        decoded.ok_or_else(|| Error::new(ErrorKind::Codec, "a savepoint holds a foreign record"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_keys_are_pinned() {
        let backlog =
            |key| Key::Backlog { part: 2, offset: Offset(9), key, has_value: key.is_none() };
        for (key, bytes) in [
            (Key::Position { number: 7 }, &b"\0\0\0\0\x07"[..]),
            (Key::Row { part: 1, key: b"k" }, b"\x01\0\0\0\x01k"),
            (backlog(None), b"\x02\0\0\0\x02\0\0\0\0\0\0\0\x09\0\x01"),
            (backlog(Some(b"k")), b"\x02\0\0\0\x02\0\0\0\0\0\0\0\x09\x01\0k"),
        ] {
            assert_eq!(key.encode(), bytes);
            assert_eq!(Key::decode(Some(bytes)).unwrap(), key);
        }
        assert!(Key::decode(None).is_err() && Key::decode(Some(b"\x02\0\0\0\x02")).is_err());
    }
}
