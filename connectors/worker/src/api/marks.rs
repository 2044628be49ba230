//! Where a sink stands in a partition, as its target remembers it.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use millstream_core::{Error, ErrorKind};
use millstream_log::versioned::unknown_version;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

const VERSION: &str = "1";

/// How far a sink has written a partition. It prints as up to 100 ASCII characters, and parses back.
///
/// Besides the offset it names the topic's incarnation and the pass over it, so that a reset of
/// the offsets, or a new topic of the same name, voids it without anyone visiting the target.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Mark {
    pub(crate) topic_id: Uuid,
    pub(crate) pass: Uuid,
    pub(crate) offset: u64,
}

impl Mark {
    /// The next offset to write.
    pub fn offset(&self) -> u64 {
        self.offset
    }

    /// Whether both count in the same incarnation of their topic.
    pub fn is_of_same_topic(&self, other: &Self) -> bool {
        self.topic_id == other.topic_id
    }
}

impl fmt::Display for Mark {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{VERSION} {} {} {}", self.offset, self.topic_id.simple(), self.pass.simple())
    }
}

impl FromStr for Mark {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let parse = || {
            let [VERSION, offset, topic_id, pass] = Vec::from_iter(text.split(' '))[..] else {
                return None;
            };
            let (topic_id, pass) = (topic_id.parse().ok()?, pass.parse().ok()?);
            Some(Self { topic_id, pass, offset: offset.parse().ok()? })
        };
        parse().ok_or_else(|| {
            match text.split(' ').next().filter(|it| *it != VERSION && it.parse::<u32>().is_ok()) {
                Some(version) => unknown_version("the stored offset", version),
                None => Error::new(
                    ErrorKind::Codec,
                    format!("the stored offset {text:.120?} is damaged"),
                ),
            }
        })
    }
}

impl From<Mark> for String {
    fn from(mark: Mark) -> Self {
        mark.to_string()
    }
}

impl TryFrom<String> for Mark {
    type Error = Error;

    fn try_from(text: String) -> Result<Self, Error> {
        text.parse()
    }
}

/// A partition that a task is about to read.
#[derive(Clone, Debug)]
pub struct Claim {
    pub(crate) topic: Arc<str>,
    pub(crate) partition: u32,
    pub(crate) start: Mark,
    pub(crate) earliest: u64,
    /// The offset of the last mark that the target is known to have taken.
    pub(crate) written: u64,
    /// Whether the log has no offset of its own, so that any pass of the target's is the right one.
    pub(crate) is_open: bool,
}

impl Claim {
    /// The topic.
    pub fn topic(&self) -> &str {
        &self.topic
    }

    /// The partition.
    pub fn partition(&self) -> u32 {
        self.partition
    }

    /// Where reading will begin.
    pub fn start(&self) -> Mark {
        self.start
    }

    /// Begins after what the target holds. Gives `false`, and changes nothing, if `stored` is void
    /// because the partition is being replayed or the topic is a new one.
    pub fn resume_from(&mut self, stored: Mark) -> bool {
        let counts = stored.is_of_same_topic(&self.start)
            && (self.is_open || stored.pass == self.start.pass);
        if counts {
            // Records that were filtered out or became dead letters are only in the log's offset.
            // But a target that lacks a mark that it once took has been put back to a backup.
            let is_exact = self.is_open || stored.offset < self.written;
            let offset =
                if is_exact { stored.offset } else { stored.offset.max(self.start.offset) };
            self.start = Mark { offset, ..stored };
        }
        counts
    }

    /// Begins at `offset`, as a replay must where the target can only replace whole objects. Gives
    /// `false`, and changes nothing, if the log no longer goes back that far.
    pub fn move_to(&mut self, offset: u64) -> bool {
        if offset >= self.earliest {
            self.start.offset = offset;
        }
        offset >= self.earliest
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_text_is_pinned() {
        let mark = Mark { topic_id: Uuid::from_u128(1), pass: Uuid::from_u128(2), offset: 7 };
        let text = "1 7 00000000000000000000000000000001 00000000000000000000000000000002";
        assert_eq!((mark.to_string().as_str(), text.parse::<Mark>().unwrap()), (text, mark));
        let refusal = |text: &str| text.parse::<Mark>().unwrap_err().to_string();
        assert!(
            refusal("2 x").contains("needs a newer Millstream")
                && refusal("1 x").contains("damaged")
        );
    }
}
