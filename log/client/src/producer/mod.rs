//! Appending records: batched, pipelined, once each, and optionally in transactions.
//!
//! Handles put records into per-partition queues (`state`). One task (`sender`) seals and numbers
//! the batches (`window`) and sends them over one connection per broker (`pipeline`).

mod coordinator;
mod options;
mod partitioner;
mod pipeline;
mod record;
mod sender;
mod state;
mod transaction;
mod window;

use std::collections::HashMap;
use std::fmt;
use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::task::{Context, Poll};
use std::time::{Duration, SystemTime};

use millstream_protocol::batch::BatchBuilder;
use millstream_protocol::{Offset, PartitionId, TopicPartition};
use parking_lot::Mutex;
use tokio::time::Instant;

pub use options::ProducerOptions;
pub use partitioner::partition_for_key;
pub use record::{Delivery, ProducerRecord};

use self::state::State;
use crate::{Client, Error, Result};

/// Smaller batches are merged while they wait. Larger ones are not worth the copy.
const MAX_MERGED_BATCH_BYTES: usize = 16 << 10;
/// How long [`Producer::send`] relies on what it knows of a topic.
const MAX_SPREAD_AGE: Duration = Duration::from_secs(60);

/// Appends records to topics. Cheap to clone; clones share batches, order and the transaction.
///
/// A batch leaves as soon as its broker has room for a request, and grows only while it waits.
/// It is acknowledged once all in-sync replicas have it. Records reach a partition in the order
/// they were sent, and retries add no duplicates.
///
/// When a batch fails for good, so does everything sent to its partition after it, until
/// [`resume`](Self::resume) or [`abort`](Self::abort). A partition thus never has a gap that the
/// caller has not seen.
///
/// What was sent is still delivered after the last clone is dropped, while the runtime lasts.
#[derive(Clone)]
pub struct Producer(Arc<Handle>);

struct Handle {
    shared: Arc<Shared>,
    topics: Mutex<HashMap<Arc<str>, Spread>>,
    /// Keeps clones from ending the transaction at the same time.
    ending: tokio::sync::Mutex<()>,
}

struct Shared {
    client: Client,
    options: ProducerOptions,
    state: Mutex<State>,
    /// Requests of the present transaction that were not answered, and may yet arrive.
    stragglers: AtomicUsize,
}

/// How records are spread over one topic.
struct Spread {
    topic: Arc<str>,
    partition_count: u32,
    /// The configured size of a batch, or less if the topic would refuse that.
    batch_bytes: usize,
    learned_at: Instant,
    /// Picks the partition of records without a key.
    keyless_bytes: usize,
}

impl Client {
    /// Starts a producer.
    ///
    /// A transactional one first fences any earlier producer with its id, and waits until that
    /// one's last transaction has been committed or aborted.
    pub async fn producer(&self, options: ProducerOptions) -> Result<Producer> {
        let (state, stragglers) = Default::default();
        let shared = Arc::new(Shared { client: self.clone(), options, state, stragglers });
        let is_transactional = shared.options.transactional_id.is_some();
        if shared.options.is_idempotent || is_transactional {
            let identity = shared.init_producer_id(None).await?;
            let mut state = shared.state.lock();
            state.identity = Some(identity);
            state.transaction = is_transactional.then(Default::default);
        }
        tokio::spawn(sender::Sender::new(shared.clone()));
        Ok(Producer(Arc::new(Handle {
            shared,
            topics: Mutex::default(),
            ending: Default::default(),
        })))
    }
}

impl Producer {
    /// Queues one record, first waiting for room in the buffer.
    pub async fn send(&self, record: ProducerRecord<'_>) -> Result<Delivery> {
        let now = Instant::now();
        let (partition, batch_bytes) = match self.place(&record, now) {
            Some(placed) => placed,
            None => Box::pin(self.describe_topic_and_place(&record, now)).await?,
        };
        let ProducerRecord { key, value, .. } = record;
        let headers = record.headers.iter().copied();
        let timestamp = record.timestamp.unwrap_or_else(|| {
            SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as i64
        });
        poll_fn(|cx| self.poll_ready(cx)).await?;

        let size_bytes = BatchBuilder::new().size_with(timestamp, key, value, headers.clone());
        let mut state = self.0.shared.state.lock();
        let index = state.index_of(&partition);
        let fits = state.open_batch(index).is_some_and(|open| {
            !open.would_exceed(batch_bytes, timestamp, key, value, headers.clone())
        });
        state.append(index, size_bytes, fits, |batch| batch.push(timestamp, key, value, headers))
    }

    /// Gives the record's partition and batch size, unless its topic needs describing first.
    fn place(&self, record: &ProducerRecord<'_>, now: Instant) -> Option<(TopicPartition, usize)> {
        let mut topics = self.0.topics.lock();
        let spread = topics.get_mut(record.topic)?;
        let age = now - spread.learned_at;
        (age < MAX_SPREAD_AGE).then(|| (spread.place(record), spread.batch_bytes))
    }

    async fn describe_topic_and_place(
        &self,
        record: &ProducerRecord<'_>,
        now: Instant,
    ) -> Result<(TopicPartition, usize)> {
        let Shared { client, options, .. } = &*self.0.shared;
        let topic = Arc::from(record.topic);
        let partition_count = client.retry(|| client.cached_topic(&topic)).await?.partition_count();
        let accepted_bytes = client.max_batch_bytes(&topic).await.unwrap_or(usize::MAX);
        // A codec adds a little to what it cannot compress.
        let batch_bytes = options.batch_bytes.min(accepted_bytes - accepted_bytes / 8);
        let keyless_bytes = fastrand::usize(..);
        let mut spread =
            Spread { topic, partition_count, batch_bytes, learned_at: now, keyless_bytes };
        let partition = spread.place(record);
        self.0.topics.lock().insert(spread.topic.clone(), spread);
        Ok((partition, batch_bytes))
    }

    /// Queues a whole batch, first waiting for room in the buffer. This is the fast way to write:
    /// the records are not touched again, unless the batch is small enough to merge with another.
    #[doc(hidden)]
    pub async fn send_batch(
        &self,
        partition: &TopicPartition,
        batch: BatchBuilder,
    ) -> Result<Delivery> {
        poll_fn(|cx| self.poll_ready(cx)).await?;
        self.start_send_batch(partition, batch)
    }

    /// Ready when the buffer has room.
    #[doc(hidden)]
    pub fn poll_ready(&self, cx: &mut Context<'_>) -> Poll<Result<()>> {
        let mut state = self.0.shared.state.lock();
        let has_room = state.buffered_bytes < self.0.shared.options.buffer_bytes;
        state.poll_progress(cx, has_room)
    }

    /// [`send_batch`](Self::send_batch) without the wait, for callers that poll. Memory is bounded
    /// only if they heed [`poll_ready`](Self::poll_ready).
    #[doc(hidden)]
    pub fn start_send_batch(
        &self,
        partition: &TopicPartition,
        batch: BatchBuilder,
    ) -> Result<Delivery> {
        if batch.is_empty() {
            return Err(Error::invalid("a batch needs at least one record").context(partition));
        }
        let Shared { options, state, .. } = &*self.0.shared;
        let mut state = state.lock();
        let index = state.index_of(partition);
        let fits = batch.size_bytes() <= MAX_MERGED_BATCH_BYTES
            && (state.open_batch(index))
                .is_some_and(|open| open.max_size_after_absorbing(&batch) <= options.batch_bytes);
        state.append(index, batch.size_bytes(), fits, |open| open.absorb(batch))
    }

    /// Waits for everything sent before this call, and reports a failure if any of it failed.
    pub fn flush(&self) -> impl Future<Output = Result<()>> + Send + use<> {
        let state = self.0.shared.state.lock();
        let last: Vec<_> = state.queues.iter().filter_map(|queue| queue.last.clone()).collect();
        async move {
            let mut outcome = Ok(Offset(0));
            for delivery in last {
                outcome = outcome.and(delivery.await);
            }
            outcome.map(drop)
        }
    }

    /// Lets partitions whose batches failed take records again, leaving the failed ones out.
    /// A transactional producer aborts instead.
    pub fn resume(&self) {
        let mut state = self.0.shared.state.lock();
        if state.transaction.is_none() {
            state.forget_failures();
        }
    }
}

impl Spread {
    fn place(&mut self, record: &ProducerRecord<'_>) -> TopicPartition {
        let partition = match (record.partition, record.key) {
            (Some(partition), _) => partition,
            (None, Some(key)) => partition_for_key(key, self.partition_count),
            (None, None) => {
                let size = record.value.map_or(0, <[u8]>::len) + 1;
                self.keyless_bytes = self.keyless_bytes.wrapping_add(size);
                let turn = self.keyless_bytes / self.batch_bytes.max(1);
                PartitionId((turn % self.partition_count as usize) as u32)
            }
        };
        TopicPartition { topic: self.topic.clone(), partition }
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        let mut state = self.shared.state.lock();
        state.has_no_handles = true;
        state.wake_sender();
    }
}

impl fmt::Debug for Producer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Producer").field(&self.0.shared.options).finish()
    }
}
