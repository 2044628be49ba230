//! A task's transaction, and the topics that it writes to.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use millstream_client::{Client, NewTopic, Producer, partition_for_key};
use millstream_core::{Error, ErrorKind};
use millstream_log::Timestamp;
use millstream_log::topics;
use millstream_protocol::batch::{BatchBuilder, HeaderRef};
use millstream_protocol::{PartitionId, TopicPartition};
use tokio::time::Instant;

use super::Task;
use crate::Message;
use crate::kit::check_topic_name;

const BATCH_BYTES: usize = 512 << 10;
/// Batches that are not full are sent once they hold this much together.
const MAX_UNSENT_BYTES: usize = 8 << 20;
const DEFAULT_MAX_BATCH_BYTES: usize = 1 << 20;
/// A dead letter may be one because it was too large.
const MAX_DEAD_LETTER_BYTES: usize = 16 << 20;
/// Routing by a field with too many values would otherwise fill the cluster.
const MAX_TOPICS: usize = 10_000;
const REFRESH_INTERVAL: Duration = Duration::from_secs(5);

pub(super) struct Output<'a> {
    task: &'a Task,
    client: Client,
    pub(super) producer: Producer,
    is_open: bool,
    targets: Vec<Target>,
    places: HashMap<Arc<str>, usize>,
    /// The target of the last message, which is nearly always that of the next.
    last: usize,
    unsent_bytes: usize,
    pub(super) now: i64,
}

struct Target {
    topic: Arc<str>,
    max_batch_bytes: usize,
    batches: Vec<BatchBuilder>,
    /// Where messages without keys go, until the next batch is sent.
    turn: usize,
    described: Instant,
}

fn headers(message: &Message) -> impl Iterator<Item = HeaderRef<'_>> + Clone {
    message.headers.iter().map(|(name, value)| HeaderRef { name, value: value.as_deref() })
}

impl<'a> Output<'a> {
    pub(super) async fn open(task: &'a Task, client: &Client) -> Result<Self, Error> {
        let (producer, client) = (task.take_over(client).await?, client.clone());
        let (is_open, targets, places, last, unsent_bytes) = Default::default();
        let now = Timestamp::now().as_millis();
        Ok(Self { task, client, producer, is_open, targets, places, last, unsent_bytes, now })
    }

    /// Where `message` goes, if its topic and partition have been looked up.
    #[inline]
    pub(super) fn known(&mut self, message: &Message) -> Option<usize> {
        if self.targets.get(self.last).is_none_or(|it| it.topic != message.topic) {
            self.last = *self.places.get(&message.topic)?;
        }
        let partitions = self.targets[self.last].batches.len();
        Some(self.last).filter(|_| message.partition.is_none_or(|it| (it as usize) < partitions))
    }

    /// Looks the topic of `message` up, creating it if it is missing.
    pub(super) async fn look_up(&mut self, message: &Message) -> Result<usize, Error> {
        let (topic, place) = (&message.topic, self.places.get(&message.topic).copied());
        check_topic_name(topic).map_err(crate::invalid)?;
        if place.is_none() && self.targets.len() == MAX_TOPICS {
            let problem = format!("it writes to over 10,000 topics, the latest being {topic}");
            return Err(Error::new(ErrorKind::LimitExceeded, problem));
        }
        let found = match topics::find(&self.client, topic).await? {
            Some(found) => found,
            None => self.client.ensure_topic(self.new_topic(message)).await?,
        };
        if let Some(partition) = message.partition.filter(|&it| it >= found.partition_count()) {
            return Err(Error::new(
                ErrorKind::NotFound,
                format!("{topic} has no partition {partition}"),
            ));
        }
        let place = place.unwrap_or_else(|| {
            self.places.insert(topic.clone(), self.targets.len());
            let (topic, batches, described) = (topic.clone(), Vec::new(), Instant::now());
            self.targets.push(Target {
                topic,
                max_batch_bytes: 0,
                batches,
                turn: fastrand::usize(..1 << 16),
                described,
            });
            self.targets.len() - 1
        });
        let target = &mut self.targets[place];
        target
            .batches
            .resize_with(target.batches.len().max(found.partitions.len()), BatchBuilder::new);
        target.max_batch_bytes =
            self.client.max_batch_bytes(topic).await.unwrap_or(DEFAULT_MAX_BATCH_BYTES);
        target.described = Instant::now();
        Ok(place)
    }

    fn new_topic(&self, first: &Message) -> NewTopic {
        let topic = &*first.topic;
        let (common, mut new) = (&self.task.connector.common, NewTopic::new(topic));
        if common.dead_letters.as_deref() == Some(topic) {
            return new
                .partitions(1)
                .config("retention.ms", "-1")
                .config("max.message.bytes", MAX_DEAD_LETTER_BYTES.to_string());
        }
        let settings: &crate::config::NewTopics = &common.new_topics;
        if self.task.connector.writes_tables {
            new = new.partitions(1);
            if first.key.is_some() && !settings.config.contains_key("cleanup.policy") {
                new = new.config("cleanup.policy", "compact");
            }
        }
        new = settings.partitions.into_iter().fold(new, NewTopic::partitions);
        new = settings.replicas.into_iter().fold(new, NewTopic::replicas);
        settings.config.iter().fold(new, |new, (key, value)| new.config(key, value))
    }

    /// Whether the topic at `place` takes a record of this size.
    #[inline]
    pub(super) fn check_size(&self, place: usize, message: &Message) -> Result<(), String> {
        let Target { topic, max_batch_bytes, .. } = &self.targets[place];
        let (key, value) = (message.key.as_deref(), message.value.as_deref());
        if BatchBuilder::new().would_exceed(*max_batch_bytes, 0, key, value, headers(message)) {
            let key = key.map(|key| format!(" with the key {:.200}", String::from_utf8_lossy(key)));
            return Err(format!(
                "the record{} is larger than the {max_batch_bytes} bytes of `max.message.bytes` in the topic {topic}",
                key.unwrap_or_default()
            ));
        }
        Ok(())
    }

    pub(super) fn begin(&mut self) -> Result<(), Error> {
        if !std::mem::replace(&mut self.is_open, true) {
            self.producer.begin()?;
        }
        Ok(())
    }

    /// Adds a message to the open transaction. Memory is bounded only by calls to `make_room`.
    #[inline]
    pub(super) fn push(&mut self, place: usize, message: &Message) -> Result<(), Error> {
        let target = &mut self.targets[place];
        let (key, value, count) =
            (message.key.as_deref(), message.value.as_deref(), target.batches.len());
        let partition = match (message.partition, key) {
            (Some(partition), _) => partition as usize,
            (None, Some(key)) => partition_for_key(key, count as u32).0 as usize,
            (None, None) => target.turn % count,
        };
        let time = message.timestamp.map_or(self.now, Timestamp::as_millis);
        let (batch, limit) = (&target.batches[partition], BATCH_BYTES.min(target.max_batch_bytes));
        if !batch.is_empty() && batch.would_exceed(limit, time, key, value, headers(message)) {
            self.unsent_bytes = self.unsent_bytes.saturating_sub(batch.size_bytes());
            // The next is likely to fill too, and growing to that would copy it several times.
            target.send(partition, BatchBuilder::with_capacity(limit), &self.producer)?;
            return self.push(place, message);
        }
        let batch = &mut target.batches[partition];
        let before = batch.size_bytes();
        batch.push(time, key, value, headers(message));
        self.unsent_bytes += batch.size_bytes() - before;
        Ok(())
    }

    /// The same for messages that have only a value.
    pub(super) fn push_values<'v>(
        &mut self,
        place: usize,
        values: impl Iterator<Item = &'v [u8]>,
    ) -> Result<(), Error> {
        let (target, now, mut values) = (&mut self.targets[place], self.now, values.peekable());
        let limit = BATCH_BYTES.min(target.max_batch_bytes);
        loop {
            let partition = target.turn % target.batches.len();
            let batch = &mut target.batches[partition];
            let before = batch.size_bytes();
            while let Some(value) = values.next_if(|it| {
                batch.is_empty() || !batch.would_exceed(limit, now, None, Some(it), [])
            }) {
                batch.push(now, None, Some(value), []);
            }
            if values.peek().is_none() {
                self.unsent_bytes += batch.size_bytes() - before;
                return Ok(());
            }
            self.unsent_bytes = self.unsent_bytes.saturating_sub(before);
            target.send(partition, BatchBuilder::with_capacity(limit), &self.producer)?;
        }
    }

    /// Looks up, checks and adds one message.
    pub(super) async fn add(&mut self, message: &Message) -> Result<(), Error> {
        let place = match self.known(message) {
            Some(place) => place,
            None => self.look_up(message).await?,
        };
        self.check_size(place, message)
            .map_err(|problem| Error::new(ErrorKind::LimitExceeded, problem))?;
        self.begin()?;
        self.push(place, message)
    }

    /// Waits until the log has taken enough of what was pushed.
    pub(super) async fn make_room(&mut self) -> Result<(), Error> {
        if self.unsent_bytes > MAX_UNSENT_BYTES {
            self.send_all()?;
        }
        std::future::poll_fn(|cx| self.producer.poll_ready(cx)).await.map_err(Error::from)
    }

    fn send_all(&mut self) -> Result<(), Error> {
        self.unsent_bytes = 0;
        for target in &mut self.targets {
            for partition in 0..target.batches.len() {
                if !target.batches[partition].is_empty() {
                    self.task.reporter.used(&target.topic);
                    target.send(partition, BatchBuilder::new(), &self.producer)?;
                }
            }
        }
        Ok(())
    }

    pub(super) async fn commit(&mut self) -> Result<(), Error> {
        let is_stale = |it: &&Target| {
            it.described.elapsed() > REFRESH_INTERVAL && it.batches.iter().any(|it| !it.is_empty())
        };
        let stale = Vec::from_iter(self.targets.iter().filter(is_stale).map(|it| it.topic.clone()));
        if std::mem::take(&mut self.is_open) {
            self.send_all()?;
            self.producer.commit().await?;
        }
        for topic in stale {
            self.look_up(&Message::new(topic, "")).await?;
        }
        Ok(())
    }
}

impl Target {
    fn send(
        &mut self,
        partition: usize,
        next: BatchBuilder,
        producer: &Producer,
    ) -> Result<(), Error> {
        let at =
            TopicPartition { topic: self.topic.clone(), partition: PartitionId(partition as u32) };
        self.turn += 1;
        producer
            .start_send_batch(&at, std::mem::replace(&mut self.batches[partition], next))
            .map(drop)
            .map_err(Error::from)
    }
}
