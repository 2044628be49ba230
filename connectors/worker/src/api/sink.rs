//! Connectors that take records out of the log.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use millstream_core::{BoxError, Error, ErrorKind, Sink, Source};

use super::{Claim, Connector, Mark, Message, Reporter};

/// A connector that takes records out of the log. Its tasks share the partitions of its `topics`.
pub trait SinkConnector: Connector {
    /// Starts a task. An ordinary `Sink<Message>` is one, and is at least once.
    fn open(
        self: Arc<Self>,
        context: SinkContext,
    ) -> impl Future<Output = Result<impl SinkTask, Error>> + Send;

    /// How much goes into one [`write`](SinkTask::write).
    fn batching(&self) -> Batching {
        Batching::default()
    }
}

/// What a task of a sink starts with.
#[derive(Clone, Debug)]
pub struct SinkContext {
    pub(crate) name: String,
    pub(crate) reporter: Reporter,
}

impl SinkContext {
    /// The connector's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// For the task's status.
    pub fn reporter(&self) -> &Reporter {
        &self.reporter
    }
}

/// When a batch is written: once it is full, or its first record has waited for `linger`.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
#[must_use]
pub struct Batching {
    /// The most records in one.
    pub max_records: usize,
    /// It is full with this many bytes, and can go over by one fetch.
    pub max_bytes: usize,
    /// How long to wait for more.
    pub linger: Duration,
}

impl Batching {
    /// Sets [`max_records`](field@Self::max_records).
    pub fn max_records(self, max_records: usize) -> Self {
        Self { max_records, ..self }
    }

    /// Sets [`max_bytes`](field@Self::max_bytes).
    pub fn max_bytes(self, max_bytes: usize) -> Self {
        Self { max_bytes, ..self }
    }

    /// Sets [`linger`](field@Self::linger).
    pub fn linger(self, linger: Duration) -> Self {
        Self { linger, ..self }
    }
}

impl Default for Batching {
    fn default() -> Self {
        Self { max_records: 100_000, max_bytes: 8 << 20, linger: Duration::ZERO }
    }
}

/// One running task of a sink.
///
/// To be exactly once, store each part's [`Mark`] atomically with its messages, and resume from it
/// in `claim`. A task that has lost its partitions may still be running, so `write` must fail with
/// the kind `Fenced` once another has claimed them or written to them.
pub trait SinkTask: Send + 'static {
    /// Takes partitions over, before anything of theirs is written.
    fn claim(&mut self, claims: &mut [Claim]) -> impl Future<Output = Result<(), Error>> + Send {
        _ = claims;
        async { Ok(()) }
    }

    /// Makes a batch durable.
    ///
    /// After a `Rejected` (see [`Message::reject`]) or a [`Premature`], nothing must have been
    /// written: the worker goes on with smaller batches until it has found the record. After any
    /// other error the task is dropped.
    fn write(&mut self, batch: &SinkBatch<'_>) -> impl Future<Output = Result<(), Error>> + Send;
}

/// The blueprint is run once for each batch.
impl SinkTask for Sink<Message> {
    async fn write(&mut self, batch: &SinkBatch<'_>) -> Result<(), Error> {
        Source::from_iter(Vec::from_iter(batch.messages().cloned())).run_with(self.clone()).await
    }
}

/// Messages to write together.
#[derive(Debug)]
pub struct SinkBatch<'a>(pub(crate) Vec<SinkPart<'a>>);

impl<'a> SinkBatch<'a> {
    /// One for each partition that has messages in it.
    pub fn parts(&self) -> &[SinkPart<'a>] {
        &self.0
    }

    /// All its messages, in order within each partition.
    pub fn messages(&self) -> impl Iterator<Item = &'a Message> {
        self.0.iter().flat_map(|part| part.messages)
    }
}

/// A batch's messages from one partition.
#[derive(Debug)]
#[non_exhaustive]
pub struct SinkPart<'a> {
    /// The topic that they were read from.
    pub topic: Arc<str>,
    /// The partition.
    pub partition: u32,
    /// The offset of the first.
    pub first_offset: u64,
    /// Where the partition stands after them.
    pub mark: Mark,
    /// Never empty.
    pub messages: &'a [Message],
}

/// The cause of a write that may succeed once other partitions have advanced, as when a row comes
/// before its parent. Its partition waits for them, and after `parent_timeout` it is a rejection.
#[derive(Debug)]
pub struct Premature(BoxError);

impl Premature {
    /// For this reason, which is a message or another error.
    pub fn new(cause: impl Into<BoxError>) -> Self {
        Self(cause.into())
    }
}

impl From<Premature> for Error {
    fn from(premature: Premature) -> Self {
        Self::new(ErrorKind::Failed, premature)
    }
}

impl fmt::Display for Premature {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl std::error::Error for Premature {}
