//! Reading and changing where connectors stand.

use millstream_client::{CommittedOffset, GroupOffsets, Membership, OffsetSpec, ProducerRecord};
use millstream_core::{Error, ErrorKind};
use millstream_log::Start;
use millstream_log::host::resolve_start;
use millstream_log::topics::{self, Offsets};
use millstream_protocol::{Offset, PartitionId, TopicPartition};
use serde::de::IgnoredAny;
use uuid::Uuid;

use super::sink_offsets::{group_of, metadata_of};
use super::{Connectors, Entry, Target, positions};
use crate::task::{self, matching_topics};
use crate::{Kind, invalid};

/// Where a connector stands in one part of its input.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum StoredOffset {
    /// One of a source's positions.
    #[non_exhaustive]
    Source {
        /// Its name.
        name: String,
        /// Its JSON. In a change, `None` deletes it.
        position: Option<String>,
    },
    /// A sink's place in one partition.
    #[non_exhaustive]
    Sink {
        /// The topic.
        topic: String,
        /// The partition.
        partition: u32,
        /// The next offset to read. In a change, `None` is the beginning.
        offset: Option<u64>,
    },
}

impl StoredOffset {
    /// A change that sets a source's position to this JSON, or deletes it.
    pub fn source(name: impl Into<String>, position: Option<String>) -> Self {
        Self::Source { name: name.into(), position }
    }

    /// A change that moves a sink to this offset, or to the beginning.
    pub fn sink(topic: impl Into<String>, partition: u32, offset: Option<u64>) -> Self {
        Self::Sink { topic: topic.into(), partition, offset }
    }
}

impl Connectors {
    /// What a connector has committed. A sink's target can be up to a second further on.
    pub async fn offsets(&self, name: &str) -> Result<Vec<StoredOffset>, Error> {
        let entry = self.entry(name).await?;
        if entry.config.kind == Kind::Source {
            let all = positions::read(self.log_of(&entry).await?.client(), name).await?.into_iter();
            let text = |json: &[u8]| Some(String::from_utf8_lossy(json).into_owned());
            return Ok(all
                .map(|(name, json)| StoredOffset::Source { name, position: text(&json) })
                .collect());
        }
        let committed = self.log.client().committed_offsets(&group_of(name), None).await;
        Ok(committed?.iter().map(|(at, it)| in_sink(at, it.offset)).collect())
    }

    /// The change that takes a connector back to its beginning, or a sink to `start` in each of its
    /// topics, or in those named. Nothing is changed until it is passed to
    /// [`set_offsets`](Self::set_offsets).
    pub async fn offsets_at(
        &self,
        name: &str,
        start: &Start,
        only: &[String],
    ) -> Result<Vec<StoredOffset>, Error> {
        let (entry, client) = (self.entry(name).await?, self.log.client());
        if entry.config.kind == Kind::Source {
            if !matches!(start, Start::Beginning) || !only.is_empty() {
                return Err(invalid(format!(
                    "{name} is a source, which can only go back to its beginning as a whole"
                )));
            }
            let names =
                positions::read(self.log_of(&entry).await?.client(), name).await?.into_keys();
            return Ok(names.map(|name| StoredOffset::Source { name, position: None }).collect());
        }
        let mut found = matching_topics(client, &entry.topics).await?;
        if let Some(other) = only.iter().find(|topic| found.iter().all(|it| *it.name != ***topic)) {
            return Err(invalid(format!("{name} reads no topic {other}")));
        }
        found.retain(|topic| only.is_empty() || only.iter().any(|it| **it == *topic.name));
        if found.len() > 1 && matches!(start, Start::Offset(_) | Start::At(_)) {
            return Err(invalid("offsets belong to one topic; name it with --topic"));
        }
        let partitions = Vec::from_iter(found.iter().flat_map(|topic| topic.topic_partitions()));
        let offsets = match (start, partitions.first()) {
            (Start::Offset(offset), _) => {
                partitions.into_iter().map(|at| (at, Offset(*offset))).collect()
            }
            (Start::At(cursor), Some(TopicPartition { topic, .. })) => {
                let at = |partition| TopicPartition {
                    topic: topic.clone(),
                    partition: PartitionId(partition),
                };
                cursor.iter().map(|(partition, offset)| (at(partition), Offset(offset))).collect()
            }
            _ => resolve_start(client, &partitions, start).await?,
        };
        Ok(offsets.iter().map(|(at, offset)| in_sink(at, *offset)).collect())
    }

    /// Changes the offsets of a connector that is stopped, all or none. A sink then writes again
    /// whatever follows them, even if its target has it.
    pub async fn set_offsets(&self, name: &str, changes: &[StoredOffset]) -> Result<(), Error> {
        let entry = self.entry(name).await?;
        match &entry.group {
            Some(_) if entry.target != Target::Stopped => {
                return Err(invalid(format!(
                    "stop {name} first, with `millstream connect stop {name}`"
                )));
            }
            None if entry.is_live(&self.board) => {
                return Err(invalid(format!(
                    "{name} is running; stop its process first (one that was killed counts for 10 s)"
                )));
            }
            _ => {}
        }
        let (log, offsets) = (self.log_of(&entry).await?, self.checked(&entry, changes).await?);
        // A task that only seemed to be gone must not start again.
        self.store(&Entry { revision: Uuid::new_v4(), ..entry.clone() }).await?;
        task::fence(log.client(), name, entry.task_counts).await?;
        let producer = task::producer(log.client(), name, 0, entry.tasks).await?;
        if entry.config.kind == Kind::Source {
            positions::create_topic(log.client(), name).await?;
        }
        let write = async {
            producer.begin()?;
            for change in changes {
                let StoredOffset::Source { name: key, position } = change.clone() else { continue };
                let message = positions::message(name, key.clone(), position.map(Into::into));
                let record = ProducerRecord::to(&message.topic).partition(PartitionId(0)).key(&key);
                producer.send(message.value.iter().fold(record, ProducerRecord::value)).await?;
            }
            if !offsets.is_empty() {
                producer.send_offsets(&Membership::outside(group_of(name)), offsets)?;
            }
            producer.commit().await
        };
        write.await.map_err(Error::from)
    }

    /// Checks `changes`, and gives a sink's as offsets that begin a new pass.
    async fn checked(
        &self,
        entry: &Entry,
        changes: &[StoredOffset],
    ) -> Result<GroupOffsets, Error> {
        let (client, mut wanted) = (self.log.client(), Vec::new());
        for change in changes {
            match (change, entry.config.kind) {
                (StoredOffset::Source { name, position }, Kind::Source) => {
                    let json =
                        serde_json::from_str::<IgnoredAny>(position.as_deref().unwrap_or("0"));
                    json.map_err(|cause| {
                        invalid(format!("the position {name} is not JSON: {cause}"))
                    })?;
                }
                (StoredOffset::Sink { topic, partition, offset }, Kind::Sink) => {
                    wanted.push((TopicPartition::new(topic, PartitionId(*partition)), *offset));
                }
                (_, kind) => return Err(invalid(format!("these are not the offsets of a {kind}"))),
            }
        }
        let partitions = Vec::from_iter(wanted.iter().map(|(at, _)| at.clone()));
        let firsts: Offsets = topics::offsets(client, &partitions, OffsetSpec::Earliest).await?;
        let ends = topics::offsets(client, &partitions, OffsetSpec::Latest).await?;
        let offset = |(at, offset): (TopicPartition, Option<u64>)| {
            let (first, end) = (firsts[&at], ends[&at]);
            match offset.map_or(first, Offset) {
                it if (first..=end).contains(&it) => {
                    Ok((at, CommittedOffset::new(it, metadata_of(Uuid::new_v4(), 0))))
                }
                it => Err(Error::new(
                    ErrorKind::OutOfRange,
                    format!("{at} has no offset {it}: give {first} to {end}"),
                )),
            }
        };
        wanted.into_iter().map(offset).collect()
    }
}

fn in_sink(at: &TopicPartition, Offset(offset): Offset) -> StoredOffset {
    StoredOffset::Sink {
        topic: at.topic.to_string(),
        partition: at.partition.0,
        offset: Some(offset),
    }
}
