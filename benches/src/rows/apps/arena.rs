//! A broker of each kind, with the topics that apps read and write there.

use std::cell::Cell;
use std::collections::HashMap;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use bytes::Bytes;
use millstream::client::{ProducerOptions, ProducerRecord};
use millstream::prelude::*;
use tempfile::TempDir;
use tokio::runtime::Runtime;

use super::digest::{Digest, Expected};
use super::peer::Classes;
use crate::server::{Kind, Server};
use crate::{Options, Result};

pub(super) const PARTITIONS: u32 = 4;

pub(crate) struct Arena {
    pub(super) ours: Broker,
    pub(super) kafka: Broker,
    pub(super) classes: Classes,
}

impl Arena {
    pub(super) fn shared(options: &Options) -> Result<&Self> {
        if let Some(arena) = options.arena.get() {
            return Ok(arena);
        }
        let classes = Classes::compile(&options.scratch)?;
        let ours = Broker::start(Kind::Millstream, options)?;
        let kafka = Broker::start(Kind::Kafka, options)?;
        Ok(options.arena.get_or_init(|| Self { ours, kafka, classes }))
    }

    /// Gives both brokers the same bytes in the same partitions.
    pub(super) fn load(&self, topic: &str, records: impl Records) -> Result<()> {
        eprintln!("loading {topic}");
        [&self.ours, &self.kafka].into_iter().try_for_each(|broker| {
            broker.create(topic)?;
            broker.append(topic, records.clone())
        })
    }

    pub(super) fn unload(&self, topic: &str) -> Result<()> {
        self.ours.delete_topics(topic)?;
        self.kafka.delete_topics(topic)
    }
}

pub(super) type RawRecord = NewRecord<Vec<u8>, Vec<u8>>;

pub(super) trait Records:
    Iterator<Item = RawRecord> + Clone + Send + Sync + 'static
{
}

impl<T: Iterator<Item = RawRecord> + Clone + Send + Sync + 'static> Records for T {}

pub(super) struct Broker {
    pub(super) log: Log,
    pub(super) runtime: Runtime,
    pub(super) server: Server,
    scratch: PathBuf,
    apps: Cell<u32>,
}

impl Broker {
    pub(super) fn start(kind: Kind, options: &Options) -> Result<Self> {
        let (server, runtime) = (Server::start(kind, &options.scratch)?, Runtime::new()?);
        let log = runtime.block_on(Log::open(server.address().as_str()))?;
        Ok(Self { log, runtime, server, scratch: options.scratch.clone(), apps: Cell::new(0) })
    }

    pub(super) fn create(&self, topic: &str) -> Result<()> {
        // The records' times are years back.
        let topic = NewTopic::new(topic).partitions(PARTITIONS).config("retention.ms", -1);
        Ok(self.runtime.block_on(self.log.create_topic(topic))?)
    }

    pub(super) fn append(&self, topic: &str, records: impl Records) -> Result<()> {
        let sink = self.log.topic(topic, Raw).keys(Raw).sink();
        let _inside = self.runtime.enter();
        Ok(self.runtime.block_on(Source::from_iter(records).run_with(sink))?)
    }

    fn delete_topics(&self, prefix: &str) -> Result<()> {
        self.runtime.block_on(async {
            for topic in self.log.list_topics().await?.iter().filter(|it| it.starts_with(prefix)) {
                self.log.delete_topic(topic).await?;
            }
            Ok(())
        })
    }

    pub(super) fn new_app(&self) -> Result<FreshApp<'_>> {
        let name = format!("app{}", self.apps.replace(self.apps.get() + 1));
        self.create(&output_of(&name))?;
        Ok(FreshApp { broker: self, name, state: tempfile::tempdir_in(&self.scratch)? })
    }
}

/// Sends `records` one at a time, the first at `start`, and waits until all are acknowledged.
pub(super) fn pace(
    (log, runtime): (&Log, &Runtime),
    topic: &str,
    records: impl Iterator<Item = (u64, u64)>,
    start: Instant,
    interval: Duration,
) -> Result<()> {
    let producer = runtime.block_on(log.client().producer(ProducerOptions::default()))?;
    for ((key, value), number) in records.zip(0..) {
        std::thread::sleep((start + interval * number).saturating_duration_since(Instant::now()));
        let (key, value) = (key.to_be_bytes(), value.to_be_bytes());
        runtime.block_on(producer.send(ProducerRecord::to(topic).key(&key).value(&value)))?;
    }
    Ok(runtime.block_on(producer.flush())?)
}

pub(super) fn output_of(app: &str) -> String {
    format!("{app}-out")
}

/// A name that no app has had, with an output topic and a state directory.
pub(super) struct FreshApp<'a> {
    pub(super) broker: &'a Broker,
    pub(super) name: String,
    pub(super) state: TempDir,
}

impl FreshApp<'_> {
    /// Reads its committed output.
    pub(super) fn check(&self, expected: Expected) -> Result<()> {
        let Broker { log, runtime, .. } = self.broker;
        let _inside = runtime.enter();
        let output: Topic<Bytes, Bytes> = log.topic(&output_of(&self.name), Raw).keys(Raw);
        let updates = output.table(Start::Beginning.until(Until::End)).map(Update::into_parts);
        let (found, expected) = match expected {
            Expected::Stream(expected) => {
                let add = |digest: Digest, (key, value): (Bytes, Option<Bytes>)| {
                    digest.with(&key, &value.unwrap_or_default())
                };
                (runtime.block_on(updates.run_with(Sink::fold(Digest::default(), add)))?, expected)
            }
            Expected::Table(expected) => {
                let apply = |mut rows: HashMap<_, _>, (key, value): (Bytes, Option<Bytes>)| {
                    rows.insert(key.to_vec(), value.map(|value| value.to_vec()));
                    rows
                };
                let rows = runtime.block_on(updates.run_with(Sink::fold(HashMap::new(), apply)))?;
                let rows = rows.iter().filter_map(|(key, value)| Some((key, value.as_ref()?)));
                (rows.fold(Digest::default(), |sum, (key, value)| sum.with(key, value)), expected)
            }
        };
        if expected.records == 0 {
            return Err("the input is too small to have any results".into());
        } else if found != expected {
            return Err(format!("the output is {found:?}, not {expected:?}").into());
        }
        Ok(())
    }

    /// Frees the disk of its output, internal topics and state.
    pub(super) fn delete(self) -> Result<()> {
        self.broker.delete_topics(&format!("{}-", self.name))
    }
}
