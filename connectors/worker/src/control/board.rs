//! The topic where connectors' configs and status are kept. `docs/formats/connectors.md` has it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use millstream_client::{
    Client, FetcherOptions, NewTopic, OffsetSpec, Producer, ProducerOptions, ProducerRecord,
};
use millstream_core::{Error, ErrorKind};
use millstream_log::{topics, versioned};
use millstream_protocol::{Offset, PartitionId, TopicPartition};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::sync::{OnceCell, watch};
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::Entry;

pub(crate) const TOPIC: &str = millstream_protocol::topic_names::CONNECTORS_TOPIC;
const VERSION: u32 = 1;

/// Only closed segments are compacted, and every start reads the whole topic.
const SEGMENT_BYTES: usize = 2 << 20;
const RETRY_DELAY: Duration = Duration::from_millis(500);
const CATCH_UP_TIMEOUT: Duration = Duration::from_secs(30);

pub(crate) fn encode(value: &impl Serialize) -> Vec<u8> {
    versioned::encode(VERSION, value)
}

pub(crate) fn decode<'a, T: Deserialize<'a>>(what: &str, bytes: &'a [u8]) -> Result<T, Error> {
    versioned::decode(VERSION, what, bytes)
}

#[derive(Default)]
struct View {
    records: BTreeMap<String, Bytes>,
    next_offset: Offset,
    /// Why it may not be read, while that is so.
    denial: Option<Error>,
}

/// The latest record under each key, kept up to date.
#[derive(Clone)]
pub(crate) struct Board {
    client: Client,
    /// Begun by the first write, since a reader may have no right to one.
    producer: Arc<OnceCell<Producer>>,
    view: watch::Receiver<View>,
    _follower: Arc<AbortOnDropHandle<()>>,
}

fn partition() -> TopicPartition {
    TopicPartition::new(TOPIC, PartitionId(0))
}

impl Board {
    pub(crate) async fn open(client: &Client) -> Result<Self, Error> {
        let topic = NewTopic::new(TOPIC).partitions(1).config("cleanup.policy", "compact");
        let topic = topic.config("segment.bytes", SEGMENT_BYTES.to_string());
        client.ensure_topic(topic).await?;
        let (sender, view) = watch::channel(View::default());
        let follower = AbortOnDropHandle::new(tokio::spawn(follow(client.clone(), sender)));
        let board = Self {
            client: client.clone(),
            producer: Arc::default(),
            view,
            _follower: Arc::new(follower),
        };
        board.catch_up().await.map(|()| board)
    }

    /// Waits until it shows all that has been posted so far.
    pub(crate) async fn catch_up(&self) -> Result<(), Error> {
        let end =
            topics::offsets(&self.client, &[partition()], OffsetSpec::Latest).await?[&partition()];
        self.reach(end).await
    }

    async fn reach(&self, offset: Offset) -> Result<(), Error> {
        let mut view = self.view.clone();
        let reached = timeout(
            CATCH_UP_TIMEOUT,
            view.wait_for(|view| view.next_offset >= offset || view.denial.is_some()),
        )
        .await;
        let view =
            reached.map_err(|_| Error::new(ErrorKind::TimedOut, format!("cannot read {TOPIC}")))?;
        view.ok().and_then(|view| view.denial.clone()).map_or(Ok(()), Err)
    }

    pub(crate) fn get<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>, Error> {
        self.view.borrow().records.get(key).map(|bytes| decode(key, bytes)).transpose()
    }

    /// What follows `prefix` in each key that has it.
    pub(crate) fn names(&self, prefix: &str) -> Vec<String> {
        let view = self.view.borrow();
        let keys =
            view.records.range(prefix.to_owned()..).map_while(|(key, _)| key.strip_prefix(prefix));
        keys.map(str::to_owned).collect()
    }

    pub(crate) fn connector(&self, name: &str) -> Result<Option<Entry>, Error> {
        self.get(&format!("connector/{name}"))
    }

    /// Fails for the first connector that this version cannot read.
    pub(crate) fn check_readable(&self) -> Result<(), Error> {
        self.names("connector/").iter().try_for_each(|name| self.connector(name).map(drop))
    }

    /// Those that this version can read.
    pub(crate) fn connectors(&self) -> Vec<Entry> {
        let names = self.names("connector/");
        names.iter().filter_map(|name| self.connector(name).ok().flatten()).collect()
    }

    pub(crate) async fn post(&self, key: &str, value: &impl Serialize) -> Result<(), Error> {
        self.write(key, Some(&encode(value))).await
    }

    pub(crate) async fn remove(&self, key: &str) -> Result<(), Error> {
        self.write(key, None).await
    }

    async fn write(&self, key: &str, value: Option<&[u8]>) -> Result<(), Error> {
        let record = ProducerRecord::to(TOPIC).partition(PartitionId(0)).key(key);
        let record = value.map_or(record, |value| record.value(value));
        let producer =
            self.producer.get_or_try_init(|| self.client.producer(ProducerOptions::default()));
        let producer = producer.await?;
        let written = async { producer.send(record).await?.await }.await;
        self.reach(written.inspect_err(|_| producer.resume()).map_err(Error::from)? + 1).await
    }
}

async fn follow(client: Client, view: watch::Sender<View>) {
    let fetcher = client.fetcher(FetcherOptions::default());
    let mut reader = fetcher.read(partition(), Offset(0));
    loop {
        match reader.next().await {
            Ok(fetched) => view.send_modify(|view| {
                for record in fetched.records().flatten() {
                    let key = String::from_utf8_lossy(&record.key.unwrap_or_default()).into_owned();
                    if key.starts_with("connector/")
                        && let Some(Err(error)) =
                            record.value.as_ref().map(|it| decode::<Entry>(&key, it))
                    {
                        tracing::error!("{error}");
                    }
                    match record.value {
                        // A copy, or each would keep its whole fetch in memory.
                        Some(value) => view.records.insert(key, Bytes::copy_from_slice(&value)),
                        None => view.records.remove(&key),
                    };
                }
                (view.next_offset, view.denial) = (fetched.next_offset, None);
            }),
            Err(error) => match error.available_offsets().filter(|it| it.start > reader.position())
            {
                Some(available) => reader = fetcher.read(partition(), available.start),
                None => {
                    let denial =
                        Some(Error::from(error)).filter(|it| it.kind() == ErrorKind::Unauthorized);
                    view.send_modify(|view| view.denial = denial);
                    sleep(RETRY_DELAY).await;
                }
            },
        }
    }
}
