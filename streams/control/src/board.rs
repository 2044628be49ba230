//! An app's control topic, where its instances and tools leave notices for each other.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use millstream_client::{
    Client, FetchedRecord, FetcherOptions, NewTopic, OffsetSpec, Producer, ProducerOptions,
    ProducerRecord,
};
use millstream_core::{Error, ErrorKind};
use millstream_protocol::{Offset, PartitionId, TopicId, TopicPartition};

use crate::format::{self, Notice, Operation};
use crate::invalid;
use millstream_log::topics::{self, Stretch};

pub(crate) const TOPIC_SUFFIX: &str = millstream_protocol::topic_names::APP_SUFFIX;

/// Only closed segments are compacted, and every start reads the whole topic.
const SEGMENT_BYTES: usize = 2 << 20;
const MAX_NOTICE_BYTES: usize = 1 << 20;

/// The one partition of the control topic of `app`.
pub fn partition_of(app: &str) -> TopicPartition {
    TopicPartition::new(format!("{app}{TOPIC_SUFFIX}"), PartitionId(0))
}

/// The latest notice under each key. Each is decoded only when asked for, so one from a newer
/// Millstream stops only those who need it.
#[derive(Clone, Debug)]
pub struct Board {
    app: Arc<str>,
    topic_id: Option<TopicId>,
    notices: BTreeMap<String, Bytes>,
    /// How far the topic has been read.
    pub next_offset: Offset,
}

impl Board {
    /// Reads the control topic of `app` to its end. A missing one gives an empty board.
    pub async fn read(client: &Client, app: &str) -> Result<Self, Error> {
        let found = topics::find(client, &partition_of(app).topic).await?;
        let topic_id = found.as_ref().and_then(|topic| topic.id);
        let (notices, next_offset) = Default::default();
        let mut board = Self { app: app.into(), topic_id, notices, next_offset };
        if found.is_some() {
            board.read_on(client).await?;
        }
        Ok(board)
    }

    /// Reads what has been posted since.
    pub async fn catch_up(&mut self, client: &Client) -> Result<(), Error> {
        match topics::find(client, &partition_of(&self.app).topic).await? {
            Some(topic) if self.topic_id.is_none() || topic.id == self.topic_id => {
                self.read_on(client).await
            }
            _ => {
                let problem = format!("the app {} has been deleted meanwhile", self.app);
                Err(Error::new(ErrorKind::NotFound, problem))
            }
        }
    }

    async fn read_on(&mut self, client: &Client) -> Result<(), Error> {
        let at = partition_of(&self.app);
        let end =
            topics::offsets(client, std::slice::from_ref(&at), OffsetSpec::Latest).await?[&at];
        let fetcher = client.fetcher(FetcherOptions::default());
        let mut records = Stretch::new(&fetcher, &at, self.next_offset..end);
        while let Some(record) = records.next().await? {
            self.apply(&record);
        }
        self.next_offset = end;
        Ok(())
    }

    /// Takes in the next record of the topic.
    pub fn apply(&mut self, record: &FetchedRecord) {
        let Some(key) = record.key.as_deref().map(String::from_utf8_lossy) else { return };
        match &record.value {
            // A copy, or each notice would keep its whole fetch in memory.
            Some(value) => self.notices.insert(key.into_owned(), Bytes::copy_from_slice(value)),
            None => self.notices.remove(&*key),
        };
    }

    /// The notice of a kind that has only one.
    pub fn get<N: Notice>(&self) -> Result<Option<N>, Error> {
        self.named("")
    }

    /// One notice of a kind that has many.
    pub fn named<N: Notice>(&self, name: &str) -> Result<Option<N>, Error> {
        self.notices.get(&key::<N>(name)).map(|bytes| self.decode(bytes)).transpose()
    }

    /// The names of the notices of a kind.
    pub fn names<N: Notice>(&self) -> impl Iterator<Item = &str> {
        self.notices.keys().filter_map(|key| name_in::<N>(key))
    }

    /// The notices of a kind, by name.
    pub fn all<N: Notice>(&self) -> Result<BTreeMap<String, N>, Error> {
        let named = self.notices.iter().filter_map(|(key, it)| Some((name_in::<N>(key)?, it)));
        named.map(|(name, bytes)| Ok((name.to_owned(), self.decode(bytes)?))).collect()
    }

    /// Fails while the app's topics and offsets are half changed.
    pub fn check_no_operation(&self) -> Result<(), Error> {
        self.get()?.map_or(Ok(()), |Operation { command }| {
            Err(invalid(format!(
                "the app {} is in the middle of `millstream {command}`; if that was interrupted, \
                 run it again",
                self.app
            )))
        })
    }

    fn decode<N: Notice>(&self, bytes: &[u8]) -> Result<N, Error> {
        format::decode(bytes)
            .map_err(|cause| Error::new(ErrorKind::Codec, format!("app {}: {cause}", self.app)))
    }
}

fn key<N: Notice>(name: &str) -> String {
    if name.is_empty() { N::KIND.to_owned() } else { format!("{}/{name}", N::KIND) }
}

/// The name in `key`, if that is the key of one of many `N`.
pub fn name_in<N: Notice>(key: &str) -> Option<&str> {
    key.strip_prefix(N::KIND)?.strip_prefix('/')
}

/// Writes notices, outside any transaction so that none ever holds readers up.
#[derive(Clone, Debug)]
pub struct Poster {
    producer: Producer,
    partition: TopicPartition,
}

impl Poster {
    /// Creates the control topic of `app` if it is missing.
    pub async fn open(client: &Client, app: &str) -> Result<Self, Error> {
        let partition = partition_of(app);
        let topic = NewTopic::new(&*partition.topic)
            .partitions(1)
            .config("cleanup.policy", "compact")
            .config("segment.bytes", SEGMENT_BYTES.to_string())
            .config("max.message.bytes", MAX_NOTICE_BYTES.to_string());
        client.ensure_topic(topic).await?;
        let producer = client.producer(ProducerOptions::default()).await?;
        Ok(Self { producer, partition })
    }

    /// Replaces the notice of a kind that has only one.
    pub async fn post<N: Notice>(&self, notice: &N) -> Result<(), Error> {
        self.post_named("", notice).await
    }

    /// Replaces the notice of that name.
    pub async fn post_named<N: Notice>(&self, name: &str, notice: &N) -> Result<(), Error> {
        self.write(&key::<N>(name), Some(&format::encode(notice))).await
    }

    /// Removes the notice of a kind that has only one.
    pub async fn remove<N: Notice>(&self) -> Result<(), Error> {
        self.remove_named::<N>("").await
    }

    /// Removes the notice of that name.
    pub async fn remove_named<N: Notice>(&self, name: &str) -> Result<(), Error> {
        self.write(&key::<N>(name), None).await
    }

    async fn write(&self, key: &str, value: Option<&[u8]>) -> Result<(), Error> {
        let TopicPartition { topic, partition } = &self.partition;
        let record = ProducerRecord::to(topic).partition(*partition).key(key);
        let record = value.map_or(record, |value| record.value(value));
        let written = async { self.producer.send(record).await?.await }.await;
        written.map(drop).inspect_err(|_| self.producer.resume()).map_err(Error::from)
    }
}
