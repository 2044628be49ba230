//! Creating, describing, changing and deleting topics.

use std::collections::BTreeMap;
use std::ops::Range;

use futures::future::BoxFuture;
use millstream_client::{
    self as client, ConfigChange, ConfigResource, ConfigSource, NewTopic, OffsetSpec,
};
use millstream_core::{Error, ErrorKind};
use millstream_protocol::{NodeId, Offset, PartitionId, TopicPartition};

use crate::{Cursor, Log};

const AUTO_CREATE: &str = "auto.create.topics.enable";

/// A topic as it was when it was described.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TopicDescription {
    /// Its name.
    pub name: String,
    /// Its partitions, by number.
    pub partitions: Vec<PartitionDescription>,
    /// The configs that are set on the topic itself.
    pub configs: BTreeMap<String, String>,
    /// The others, with the values that it takes from the log.
    pub inherited_configs: BTreeMap<String, String>,
}

/// One partition of a [`TopicDescription`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PartitionDescription {
    /// From its oldest record to its end, unless it is offline. Compaction and transactions leave
    /// gaps, so it may hold fewer records than that.
    pub offsets: Option<Range<u64>>,
    /// The broker that serves it, unless it is offline.
    pub leader: Option<u32>,
    /// The brokers that hold a copy.
    pub replicas: Vec<u32>,
    /// Those whose copy is up to date.
    pub in_sync_replicas: Vec<u32>,
}

impl Log {
    /// Creates a topic, or fails with `AlreadyExists`.
    pub async fn create_topic(&self, topic: impl Into<NewTopic>) -> Result<(), Error> {
        self.client().create_topic(topic).await.map(drop).map_err(Error::from)
    }

    /// Creates a topic unless there is one of that name, and says whether it did. An existing one
    /// is left as it is.
    pub async fn ensure_topic(&self, topic: impl Into<NewTopic>) -> Result<bool, Error> {
        let topic = topic.into();
        // Looking first needs no right to create.
        Ok(!self.has_topic(topic.name()).await? && self.create_unless_beaten(topic).await?)
    }

    /// Like [`ensure_topic`](Self::ensure_topic), for a writer. It heeds the brokers'
    /// `auto.create.topics.enable`.
    #[inline(never)]
    pub(crate) fn auto_create_topic<'a>(
        &'a self,
        name: &'a str,
    ) -> BoxFuture<'a, Result<bool, Error>> {
        Box::pin(async move {
            if self.has_topic(name).await? {
                return Ok(false);
            }
            if let Some(broker) = self.client().list_brokers().await?.first() {
                // Someone who may not read the brokers' configs may still be allowed to create.
                let configs =
                    self.client().describe_configs(&ConfigResource::Broker(broker.id)).await;
                let switch =
                    configs.into_iter().flatten().find(|config| config.name == AUTO_CREATE);
                if switch.is_some_and(|switch| switch.value.as_deref() == Some("false")) {
                    let problem = format!(
                        "topic {name} does not exist, and {AUTO_CREATE} is off: \
                     run `millstream topic create {name}`"
                    );
                    return Err(Error::new(ErrorKind::NotFound, problem));
                }
            }
            self.create_unless_beaten(name.into()).await
        })
    }

    #[inline(never)]
    fn has_topic<'a>(&'a self, name: &'a str) -> BoxFuture<'a, Result<bool, Error>> {
        Box::pin(async move {
            done_unless(
                ErrorKind::NotFound,
                self.client().describe_topic(name).await.map_err(Error::from),
            )
        })
    }

    #[inline(never)]
    fn create_unless_beaten(&self, topic: NewTopic) -> BoxFuture<'_, Result<bool, Error>> {
        Box::pin(async move {
            let request = topic.clone();
            let created = done_unless(ErrorKind::AlreadyExists, self.create_topic(topic).await)?;
            if !created {
                // The winner's topic may not have reached this broker yet.
                self.client().ensure_topic(request).await?;
            }
            Ok(created)
        })
    }

    /// The names of the topics, in order, without those that brokers keep for themselves.
    pub async fn list_topics(&self) -> Result<Vec<String>, Error> {
        let topics = self.client().list_topics().await?.into_iter();
        Ok(topics.filter(|topic| !topic.is_internal).map(|topic| topic.name.to_string()).collect())
    }

    /// A topic's partitions, offsets and configs, or `NotFound`. A user who may not read the configs
    /// gets none, not even inherited ones.
    pub async fn describe_topic(&self, name: &str) -> Result<TopicDescription, Error> {
        describe(self.client(), name).await.map_err(Error::from)
    }

    /// Makes all of `changes` to a topic's configs, or none.
    pub async fn alter_topic(
        &self,
        name: &str,
        changes: impl IntoIterator<Item = ConfigChange>,
    ) -> Result<(), Error> {
        let topic = ConfigResource::Topic(name.into());
        self.client().alter_configs(&topic, changes).await.map_err(Error::from)
    }

    /// Grows a topic to `total` partitions. Records stay where they are, so a key's later records
    /// may go to another partition than its earlier ones.
    pub async fn grow_topic(&self, name: &str, total: u32) -> Result<(), Error> {
        self.client().grow_topic(name, total).await.map(drop).map_err(Error::from)
    }

    /// Deletes the records before `cursor`, in the partitions that it names.
    pub async fn trim_topic(&self, name: &str, cursor: &Cursor) -> Result<(), Error> {
        if cursor.partitions().any(|(topic, _)| topic.is_some()) {
            let problem = "that cursor is a pattern's; take this topic's part with `for_topic`";
            return Err(Error::new(ErrorKind::Invalid, problem));
        }
        // Refusing up front keeps one wrong entry from trimming the other partitions.
        let topic = self.describe_topic(name).await?;
        let mut before = BTreeMap::new();
        for (number, offset) in cursor.iter() {
            let partition = TopicPartition::new(name, PartitionId(number));
            let found = topic.partitions.get(number as usize).ok_or_else(|| {
                Error::new(ErrorKind::NotFound, format!("{partition} does not exist"))
            })?;
            if let Some(Range { end, .. }) = found.offsets.clone().filter(|kept| offset > kept.end)
            {
                let problem =
                    format!("cannot trim {partition} to offset {offset}: it ends at {end}");
                return Err(Error::new(ErrorKind::OutOfRange, problem));
            }
            before.insert(partition, Offset(offset));
        }
        self.client().delete_records(before).await.map(drop).map_err(Error::from)
    }

    /// Deletes a topic with all its records.
    pub async fn delete_topic(&self, name: &str) -> Result<(), Error> {
        self.client().delete_topic(name).await.map_err(Error::from)
    }
}

fn done_unless<T>(expected: ErrorKind, result: Result<T, Error>) -> Result<bool, Error> {
    match result {
        Err(error) if error.kind() == expected => Ok(false),
        result => result.map(|_| true),
    }
}

async fn describe(client: &client::Client, name: &str) -> client::Result<TopicDescription> {
    let topic = client.describe_topic(name).await?;
    let with_places = || topic.partitions.iter().zip(topic.topic_partitions());
    let online: Vec<_> =
        with_places().filter_map(|(partition, place)| partition.leader.map(|_| place)).collect();
    let starts = client.list_offsets(&online, OffsetSpec::Earliest).await?;
    let ends = client.list_offsets(&online, OffsetSpec::Latest).await?;
    let numbers = |nodes: &[NodeId]| nodes.iter().map(|node| node.0).collect();
    let partitions = with_places().map(|(partition, place)| PartitionDescription {
        offsets: starts.get(&place).zip(ends.get(&place)).map(|(start, end)| start.0..end.0),
        leader: partition.leader.map(|node| node.0),
        replicas: numbers(&partition.replicas),
        in_sync_replicas: numbers(&partition.in_sync_replicas),
    });
    let (mut configs, mut inherited_configs) = (BTreeMap::new(), BTreeMap::new());
    let entries = match client.describe_configs(&ConfigResource::Topic(name.into())).await {
        Err(error) if error.kind() == client::ErrorKind::Unauthorized => Vec::new(),
        entries => entries?,
    };
    for entry in entries {
        let is_own = entry.source == ConfigSource::Topic;
        let map = if is_own { &mut configs } else { &mut inherited_configs };
        map.extend(entry.value.map(|value| (entry.name, value)));
    }
    let partitions = partitions.collect();
    Ok(TopicDescription { name: name.into(), partitions, configs, inherited_configs })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_topic_is_created_once_changed_and_deleted() {
        let log = Log::in_memory().await.unwrap();
        assert!(log.ensure_topic(NewTopic::new("t").config("retention.ms", -1)).await.unwrap());
        assert!(!log.ensure_topic(NewTopic::new("t").partitions(9)).await.unwrap());
        assert_eq!(log.create_topic("t").await.unwrap_err().kind(), ErrorKind::AlreadyExists);

        log.grow_topic("t", 2).await.unwrap();
        let changes = [ConfigChange::unset("retention.ms"), ConfigChange::set("segment.ms", 5)];
        log.alter_topic("t", changes).await.unwrap();
        let topic = log.describe_topic("t").await.unwrap();
        assert_eq!(topic.partitions[1].offsets, Some(0..0));
        assert_eq!(topic.configs, [("segment.ms".into(), "5".into())].into());
        assert_eq!(topic.inherited_configs["retention.ms"], "604800000");

        for (cursor, kind) in [
            ("0:1", ErrorKind::OutOfRange),
            ("2:0", ErrorKind::NotFound),
            ("u/0:0", ErrorKind::Invalid),
        ] {
            let trimmed = log.trim_topic("t", &cursor.parse().unwrap()).await;
            assert_eq!(trimmed.unwrap_err().kind(), kind);
        }
        log.delete_topic("t").await.unwrap();
        assert!(log.list_topics().await.unwrap().is_empty());
    }

    #[tokio::test]
    async fn a_closed_log_says_so() {
        let directory = tempfile::tempdir().unwrap();
        for log in [Log::in_memory().await.unwrap(), Log::open(directory.path()).await.unwrap()] {
            log.clone().close().await.unwrap();
            let error = log.list_topics().await.unwrap_err();
            assert!(error.to_string().contains("has been closed"), "{error}");
        }
    }
}
