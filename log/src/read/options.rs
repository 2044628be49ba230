//! Which records of a topic to read.

use std::sync::Arc;
use std::time::Duration;

use crate::{Cursor, Timestamp};

const DEFAULT_COMMIT_INTERVAL: Duration = Duration::from_secs(1);

/// Where reading begins.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Start {
    /// At the oldest record still kept.
    Beginning,
    /// After the newest record, so that only new ones are read.
    End,
    /// At this offset, in every partition. In one that is shorter, it is waited for.
    /// A cursor, an app and `per_partition` take such a partition's end instead.
    Offset(u64),
    /// At a cursor. Partitions that it leaves out are read from their beginning.
    At(Cursor),
    /// At each partition's first record with this timestamp or a later one, which is waited for.
    /// A cursor or an app has only offsets, and so takes the end of a partition that has none yet.
    Time(Timestamp),
    /// At the last this many records of each partition.
    Last(u64),
}

impl Start {
    /// Reads from here up to a bound, and completes.
    pub fn until(self, until: Until) -> ReadOptions {
        ReadOptions::new(self).until(until)
    }

    /// Reads only these partitions.
    pub fn partitions(self, partitions: impl IntoIterator<Item = u32>) -> ReadOptions {
        ReadOptions::new(self).partitions(partitions)
    }

    /// Skips what retention has deleted. See [`ReadOptions::skip_deleted`].
    pub fn skip_deleted(self) -> ReadOptions {
        ReadOptions::new(self).skip_deleted()
    }

    /// Reads as a member of a consumer group. See [`ReadOptions::group`].
    pub fn group(self, group: &str) -> ReadOptions {
        ReadOptions::new(self).group(group)
    }
}

/// Where reading stops. The record at the bound is not read.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Until {
    /// At the end that each partition has when reading starts. It waits for transactions that
    /// are open there to finish.
    End,
    /// At this offset, in every partition. It waits for shorter partitions to get there.
    Offset(u64),
    /// At a cursor. Partitions that it leaves out are not read.
    At(Cursor),
    /// At each partition's first record with this timestamp or a later one, or at its end once the
    /// clock has passed this time.
    Time(Timestamp),
}

/// A [`Start`] with more to say. Only committed records are ever read.
///
/// ```
/// # use millstream_log::{Start, Until};
/// let tail_of_two = Start::Last(10).partitions([0, 1]).until(Until::End);
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct ReadOptions {
    pub(crate) start: Start,
    pub(crate) until: Option<Until>,
    pub(crate) partitions: Option<Vec<u32>>,
    pub(crate) skip_deleted: bool,
    pub(crate) group: Option<Arc<str>>,
    pub(crate) at_most_once: bool,
    pub(crate) commit_interval: Duration,
}

impl ReadOptions {
    /// Reads every partition from `start`, and goes on following them.
    pub fn new(start: Start) -> Self {
        Self {
            start,
            until: None,
            partitions: None,
            skip_deleted: false,
            group: None,
            at_most_once: false,
            commit_interval: DEFAULT_COMMIT_INTERVAL,
        }
    }

    /// Completes at a bound.
    pub fn until(self, until: Until) -> Self {
        Self { until: Some(until), ..self }
    }

    /// Reads only these partitions.
    pub fn partitions(self, partitions: impl IntoIterator<Item = u32>) -> Self {
        Self { partitions: Some(partitions.into_iter().collect()), ..self }
    }

    /// Skips ahead to the oldest record kept when retention has deleted the next one. Without this
    /// that is an error, which names the earliest offset.
    pub fn skip_deleted(self) -> Self {
        Self { skip_deleted: true, ..self }
    }

    /// Shares the partitions with the other members of a consumer group, and begins at the
    /// group's committed offsets where it has any. A partition added since the group's first
    /// commit is read from its beginning.
    ///
    /// An offset is committed once everything before it has reached the pipeline's sinks, so a
    /// crash can repeat records but never lose one. Operators that cannot keep that promise are
    /// refused by name. A kill switch's shutdown commits before the stream completes. A pattern is
    /// matched once, on joining. With [`until`](Self::until), a member completes once the whole
    /// group has got to the bound.
    pub fn group(self, group: &str) -> Self {
        Self { group: Some(group.into()), ..self }
    }

    /// Has a group commit each record before emitting it, so that a crash can lose records but
    /// never repeat one. Every operator is allowed.
    ///
    /// It commits a fetch at a time. Unless the process dies, what was fetched but never emitted
    /// is given back to the group.
    pub fn at_most_once(self) -> Self {
        Self { at_most_once: true, ..self }
    }

    /// How often a group commits while records flow. The default is one second.
    pub fn commit_interval(self, commit_interval: Duration) -> Self {
        Self { commit_interval, ..self }
    }

    /// The cursors at its start and its end.
    pub(super) fn cursors(&self) -> impl Iterator<Item = &Cursor> {
        let from = if let Start::At(cursor) = &self.start { Some(cursor) } else { None };
        let until = if let Some(Until::At(cursor)) = &self.until { Some(cursor) } else { None };
        from.into_iter().chain(until)
    }

    pub(super) fn problem(&self) -> Option<&'static str> {
        Some(match (self.group.as_deref(), self.partitions.as_deref()) {
            (_, Some([])) => "choose at least one partition",
            (Some(""), _) => "a group needs a name",
            (Some(_), Some(_)) => "a group shares out the partitions, so none can be chosen",
            (None, _) if self.at_most_once => "`at_most_once` needs a `group` to commit to",
            _ if self.commit_interval.is_zero() => "the commit interval must be more than zero",
            _ => return None,
        })
    }
}

impl From<Start> for ReadOptions {
    fn from(start: Start) -> Self {
        Self::new(start)
    }
}

impl From<Cursor> for ReadOptions {
    fn from(cursor: Cursor) -> Self {
        Self::new(Start::At(cursor))
    }
}
