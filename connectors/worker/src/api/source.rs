//! Connectors that bring records into the log.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use millstream_core::{BoxError, Error, ErrorKind, Source};
use millstream_log::Log;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Connector, Message, Reporter};

/// A connector that brings records into the log.
///
/// Each batch is committed in one transaction with the positions that it sets, so a source that
/// resumes from its [positions](SourceContext::position) is exactly once.
pub trait SourceConnector: Connector {
    /// How many tasks can share its work.
    const MAX_TASKS: u32 = 1;

    /// Whether each topic is a table. One that it creates then has one partition, so that all its
    /// records are in order, and is compacted if they have keys, unless `new_topics` says otherwise.
    const WRITES_TABLES: bool = false;

    /// The classes of other programs' connectors, whose configs [`translate`](Self::translate) takes.
    #[doc(hidden)]
    const FOREIGN_CLASSES: &[&str] = &[];

    /// The batches of one task, from its last commit on. A task that completes stays done until it
    /// is restarted.
    fn source(self: Arc<Self>, context: SourceContext) -> Result<Source<SourceBatch>, Error>;

    /// The log that takes its records and positions, if that is not the worker's.
    #[doc(hidden)]
    fn destination(&self) -> Option<crate::OtherLog> {
        None
    }

    /// Removes what it keeps in the system that it reads, and names each thing that it removed.
    fn release(&self) -> impl Future<Output = Result<Vec<String>, Error>> + Send {
        async { Ok(Vec::new()) }
    }

    /// Its own settings for the config of one of its [`FOREIGN_CLASSES`](Self::FOREIGN_CLASSES).
    #[doc(hidden)]
    fn translate(foreign: BTreeMap<String, String>) -> Result<BTreeMap<String, String>, Error> {
        Ok(foreign)
    }
}

/// What a task of a source starts from.
#[derive(Clone, Debug)]
pub struct SourceContext {
    pub(crate) name: String,
    pub(crate) task: u32,
    pub(crate) tasks: u32,
    pub(crate) stops_at_end: bool,
    pub(crate) positions: BTreeMap<String, Bytes>,
    pub(crate) logs: Option<(Log, Log)>,
    pub(crate) reporter: Reporter,
}

impl SourceContext {
    /// The connector's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// This task's number, from 0. No two tasks may set the same position.
    pub fn task(&self) -> u32 {
        self.task
    }

    /// How many tasks share the work.
    pub fn task_count(&self) -> u32 {
        self.tasks
    }

    /// Whether to complete on catching up with what exists now.
    pub fn stops_at_end(&self) -> bool {
        self.stops_at_end
    }

    /// The position last committed under `name`.
    pub fn position<P: DeserializeOwned>(&self, name: &str) -> Result<Option<P>, Error> {
        let position = self.positions.get(name).map(|json| serde_json::from_slice(json));
        position.transpose().map_err(|cause| {
            let advice = format!("see `millstream connect offsets {}`", self.name);
            Error::new(ErrorKind::Codec, format!("the position {name} is unfit: {cause}; {advice}"))
        })
    }

    /// The names of all its positions.
    pub fn position_names(&self) -> impl Iterator<Item = &str> {
        self.positions.keys().map(String::as_str)
    }

    /// The worker's log, and the one that the records go to. A pipeline has neither.
    #[doc(hidden)]
    pub fn logs(&self) -> Option<&(Log, Log)> {
        self.logs.as_ref()
    }

    /// For the task's status.
    pub fn reporter(&self) -> &Reporter {
        &self.reporter
    }
}

/// Messages that become visible together, and where the source stands after them.
#[derive(Default)]
pub struct SourceBatch {
    pub(crate) messages: Vec<Message>,
    /// In place of `messages`.
    pub(crate) values: Option<Values>,
    pub(crate) rejected: Vec<(Message, Error)>,
    /// As JSON. `None` deletes one.
    pub(crate) positions: Vec<(String, Result<Option<Bytes>, Error>)>,
    pub(crate) place: Option<String>,
    pub(crate) on_commit: Vec<OnCommit>,
    pub(crate) is_unhurried: bool,
}

/// Messages that have only a value, each a part of one buffer.
#[derive(Debug)]
pub(crate) struct Values {
    topic: Arc<str>,
    buffer: Bytes,
    parts: Vec<Range<usize>>,
}

impl Values {
    pub(crate) fn iter(&self) -> impl ExactSizeIterator<Item = &[u8]> {
        self.parts.iter().map(|part| &self.buffer[part.clone()])
    }

    /// If its topic takes this one, it takes them all.
    pub(crate) fn longest(&self) -> Option<Message> {
        self.parts.iter().max_by_key(|part| part.len()).map(|part| self.message(part))
    }

    fn message(&self, part: &Range<usize>) -> Message {
        Message::for_shared(self.topic.clone(), self.buffer.slice(part.clone()))
    }
}

pub(crate) type OnCommit = Box<dyn FnOnce() + Send>;

impl SourceBatch {
    /// These messages, in order.
    pub fn new(messages: impl IntoIterator<Item = Message>) -> Self {
        Self { messages: Vec::from_iter(messages), ..Self::default() }
    }

    /// A message with no key for each of these parts of `buffer`. It is cheaper than making them.
    #[doc(hidden)]
    pub fn of_values(topic: impl Into<Arc<str>>, buffer: Bytes, parts: Vec<Range<usize>>) -> Self {
        Self { values: Some(Values { topic: topic.into(), buffer, parts }), ..Self::default() }
    }

    /// Turns its values into messages.
    pub(crate) fn unpack(&mut self) {
        if let Some(values) = self.values.take() {
            self.messages = values.parts.iter().map(|part| values.message(part)).collect();
        }
    }

    /// Sets the position `name`, which is kept as JSON.
    #[must_use]
    pub fn position(mut self, name: &str, position: impl Serialize) -> Self {
        let json =
            serde_json::to_vec(&position).map_err(|cause| Error::new(ErrorKind::Codec, cause));
        self.positions.push((name.to_owned(), json.map(|json| Some(json.into()))));
        self
    }

    /// Deletes the position `name`.
    #[must_use]
    pub fn forget(mut self, name: &str) -> Self {
        self.positions.push((name.to_owned(), Ok(None)));
        self
    }

    /// Adds input that could not be read, with its original bytes. It becomes a dead letter, or
    /// else stops the task with nothing of this batch committed.
    #[must_use]
    pub fn reject(mut self, original: Message, cause: impl Into<BoxError>) -> Self {
        self.rejected.push((original, Error::new(ErrorKind::Codec, cause)));
        self
    }

    /// Says where its messages come from, for errors about them.
    #[must_use]
    pub fn from_place(self, place: impl Into<String>) -> Self {
        Self { place: Some(place.into()), ..self }
    }

    /// Has it committed without delay, and then calls `then`, which must not block. If the task
    /// fails first, `then` is dropped, and the batch may or may not be in the log.
    #[must_use]
    pub fn on_commit(mut self, then: impl FnOnce() + Send + 'static) -> Self {
        self.on_commit.push(Box::new(then));
        self
    }

    /// Lets it share a commit with those that follow, in spite of [`on_commit`](Self::on_commit).
    #[doc(hidden)]
    #[must_use]
    pub fn unhurried(self) -> Self {
        Self { is_unhurried: true, ..self }
    }
}

impl fmt::Debug for SourceBatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { messages, values, .. } = self;
        f.debug_struct("SourceBatch")
            .field("messages", messages)
            .field("values", values)
            .finish_non_exhaustive()
    }
}
