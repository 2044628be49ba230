//! Where to resume reading.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use millstream_core::{Error, ErrorKind};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

/// The next offset to read in each partition. Resuming from one repeats nothing and skips nothing.
///
/// It prints as `0:4638,1:4102` and parses back. A cursor over the topics of a pattern names them:
/// `orders/0:17,returns/0:2`. A partition that it leaves out has not been read at all.
///
/// ```
/// # use millstream_log::Cursor;
/// let cursor: Cursor = "1:4102,0:4638".parse()?;
/// assert_eq!(cursor.offset(1), Some(4102));
/// assert_eq!(cursor.to_string(), "0:4638,1:4102");
/// # Ok::<(), millstream_core::Error>(())
/// ```
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Cursor(BTreeMap<(Option<Arc<str>>, u32), u64>);

impl Cursor {
    /// The next offset of a partition, in a cursor over one topic.
    pub fn offset(&self, partition: u32) -> Option<u64> {
        self.0.get(&(None, partition)).copied()
    }

    /// Sets the next offset of a partition, in a cursor over one topic.
    pub fn set(&mut self, partition: u32, offset: u64) {
        self.set_in(None, partition, offset);
    }

    /// Each partition and its next offset, in order, in a cursor over one topic.
    pub fn iter(&self) -> impl Iterator<Item = (u32, u64)> {
        self.entries_of(None)
    }

    /// One topic's part of a pattern's cursor, as a cursor over that topic.
    pub fn for_topic(&self, topic: &str) -> Self {
        self.entries_of(Some(topic)).collect()
    }

    fn entries_of(&self, wanted: Option<&str>) -> impl Iterator<Item = (u32, u64)> {
        let entries = self.0.iter().filter(move |((topic, _), _)| topic.as_deref() == wanted);
        entries.map(|(&(_, partition), &offset)| (partition, offset))
    }

    pub(crate) fn offset_in(&self, topic: &Arc<str>, partition: u32) -> Option<u64> {
        self.0.get(&(Some(topic.clone()), partition)).copied().or_else(|| self.offset(partition))
    }

    pub(crate) fn set_in(&mut self, topic: Option<Arc<str>>, partition: u32, offset: u64) {
        self.0.insert((topic, partition), offset);
    }

    /// The partitions it names, with their topics where it names those.
    pub(crate) fn partitions(&self) -> impl Iterator<Item = (Option<&str>, u32)> {
        self.0.keys().map(|(topic, partition)| (topic.as_deref(), *partition))
    }
}

/// From pairs of a partition and its next offset.
impl FromIterator<(u32, u64)> for Cursor {
    fn from_iter<I: IntoIterator<Item = (u32, u64)>>(pairs: I) -> Self {
        Self(pairs.into_iter().map(|(partition, offset)| ((None, partition), offset)).collect())
    }
}

impl FromStr for Cursor {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let invalid = |problem: String| {
            Error::new(ErrorKind::Invalid, format!("{problem}; a cursor looks like 0:4638,1:4102"))
        };
        let mut cursor = Self::default();
        for entry in text.split(',').map(str::trim).filter(|entry| !entry.is_empty()) {
            let (topic, position) = entry.split_once('/').unzip();
            let (partition, offset) = position
                .unwrap_or(entry)
                .split_once(':')
                .and_then(|(p, o)| Some((p.trim().parse().ok()?, o.trim().parse::<i64>().ok()?)))
                .and_then(|(partition, offset)| Some((partition, offset.try_into().ok()?)))
                .ok_or_else(|| invalid(format!("{entry:.40?} is not PARTITION:OFFSET")))?;
            if cursor.0.insert((topic.map(Arc::from), partition), offset).is_some() {
                return Err(invalid(format!("partition {partition} is named twice")));
            }
        }
        Ok(cursor)
    }
}

impl fmt::Display for Cursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, ((topic, partition), offset)) in self.0.iter().enumerate() {
            f.write_str(if index == 0 { "" } else { "," })?;
            if let Some(topic) = topic {
                write!(f, "{topic}/")?;
            }
            write!(f, "{partition}:{offset}")?;
        }
        Ok(())
    }
}

impl fmt::Debug for Cursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Cursor({self})")
    }
}

impl Serialize for Cursor {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Cursor {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(de::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_parses_what_it_prints() {
        for text in ["", "0:4638,1:4102", "orders/0:17,returns/0:2"] {
            assert_eq!(text.parse::<Cursor>().unwrap().to_string(), text);
        }
        assert_eq!(" 1: 2 , 0:7,\r\n".parse::<Cursor>().unwrap().to_string(), "0:7,1:2");
    }

    #[test]
    fn bad_entries_are_named() {
        for (text, problem) in [
            ("0:1,x", r#""x" is not"#),
            ("0:-1", r#""0:-1" is not"#),
            ("0:9223372036854775808", "is not PARTITION:OFFSET"),
            ("0:1,0:2", "partition 0 is named twice"),
        ] {
            let error = text.parse::<Cursor>().unwrap_err().to_string();
            assert!(error.contains(problem), "{error}");
        }
    }
}
