//! What a rewind or a reset is asked for, and what it reports.

use millstream_log::Start;
use serde::Serialize;

/// The settings of [`AppControl::rewind`](crate::AppControl::rewind).
#[derive(Clone, Debug)]
pub struct Rewind {
    pub(crate) savepoint: String,
    pub(crate) keeps_outputs: bool,
    pub(crate) is_dry_run: bool,
}

impl Rewind {
    /// Returns state, offsets and compacted output topics to what they were at `savepoint`.
    pub fn to(savepoint: &str) -> Self {
        Self { savepoint: savepoint.into(), keeps_outputs: false, is_dry_run: false }
    }

    /// Whether to leave compacted output topics as they are.
    #[must_use]
    pub fn keep_outputs(self, keeps_outputs: bool) -> Self {
        Self { keeps_outputs, ..self }
    }

    /// Whether to only report what would change. The app may then be running.
    #[must_use]
    pub fn dry_run(self, is_dry_run: bool) -> Self {
        Self { is_dry_run, ..self }
    }
}

/// The settings of [`AppControl::reset`](crate::AppControl::reset).
#[derive(Clone, Debug)]
pub struct Reset {
    pub(crate) start: Start,
    pub(crate) topics: Vec<String>,
    pub(crate) is_dry_run: bool,
}

impl Reset {
    /// Moves every input to `start`, except tables, which go to their beginning.
    pub fn to(start: Start) -> Self {
        Self { start, topics: Vec::new(), is_dry_run: false }
    }

    /// Moves only this input, and others named likewise. The rest stay where they are, except that
    /// tables are still read again.
    #[must_use]
    pub fn topic(mut self, topic: &str) -> Self {
        self.topics.push(topic.into());
        self
    }

    /// Whether to only report what would change. The app may then be running.
    #[must_use]
    pub fn dry_run(self, is_dry_run: bool) -> Self {
        Self { is_dry_run, ..self }
    }
}

/// What a rewind or a reset changed, or in a dry run would change.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Replay {
    /// Where each input partition is read from next. Repartition topics are left out.
    pub moves: Vec<Move>,
    /// The state that was put back as it had been saved.
    pub restored_stores: Vec<String>,
    /// The state that starts again from nothing.
    pub emptied_stores: Vec<String>,
    /// What readers of each output topic will see.
    pub outputs: Vec<Output>,
}

/// A change of position in one input partition.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Move {
    /// The topic.
    pub topic: String,
    /// The partition.
    pub partition: u32,
    /// The offset that was committed.
    pub from: Option<u64>,
    /// The next offset to read. With none, the source's own start applies.
    pub to: Option<u64>,
}

/// One of an app's output topics.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Output {
    /// Its name.
    pub topic: String,
    /// What becomes of it.
    #[serde(flatten)]
    pub effect: OutputEffect,
}

/// What a replay means for an output topic.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "effect", rename_all = "snake_case")]
#[non_exhaustive]
pub enum OutputEffect {
    /// It is compacted, and records were appended that make its table what it was.
    #[non_exhaustive]
    Restored {
        /// Keys that got their saved value back.
        rewritten: u64,
        /// Keys that got a tombstone.
        deleted: u64,
    },
    /// It is compacted, and was left alone. Keys that the replay does not write keep their values.
    Kept,
    /// It is not compacted. Its records stay, and the replay's follow them.
    Appended,
}
