//! Checks an app's topics against its plan, and creates the internal ones.

use std::collections::HashMap;
use std::sync::Arc;

use millstream_client::{Client, NewTopic};
use millstream_core::Error;
use millstream_log::Log;
use millstream_log::host::{self, Layout, from_client, open_for_writing};
use millstream_protocol::{PartitionId, TopicId, TopicPartition};

use crate::app::Settings;
use crate::plan::{MAX_INTERNAL_RECORD_BYTES, Plan, Section, invalid};
use crate::state::TOMBSTONE_RETENTION;

/// Leaves room for a batch's header around the largest record.
const MAX_INTERNAL_BATCH_BYTES: usize = MAX_INTERNAL_RECORD_BYTES + 1024;

/// Trimming and compaction free whole segments, so these are smaller than the default.
const INTERNAL_SEGMENT_BYTES: usize = 64 << 20;

/// A dead letter has headers added, so it may not fit a topic with the default limit.
const MAX_DEAD_LETTER_BYTES: usize = 16 << 20;

#[derive(Default)]
pub(crate) struct Topics {
    /// How many tasks each section has.
    pub(super) tasks: Vec<u32>,
    layouts: HashMap<Arc<str>, Layout>,
    /// How many tasks write to each repartition topic.
    senders: HashMap<Arc<str>, u32>,
    changelog_ids: HashMap<Arc<str>, Option<TopicId>>,
}

impl Topics {
    pub(super) async fn prepare(
        log: &Log,
        plan: &Plan,
        settings: &Settings,
    ) -> Result<Self, Error> {
        let client = host::client(log);
        let mut topics = Self::default();
        for section in &plan.sections {
            for topic in &section.outputs {
                topics.layouts.insert(topic.clone(), open_for_writing(log, topic).await?);
            }
            let tasks = count_tasks(client, section).await?;
            topics.tasks.push(tasks);
            for topic in &section.repartition_outputs {
                // One that exists keeps its size, and with it the state behind it.
                let new = internal(topic, tasks).config("retention.ms", "-1");
                client.ensure_topic(new).await.map_err(from_client)?;
                topics.layouts.insert(topic.clone(), open_for_writing(log, topic).await?);
                topics.senders.insert(topic.clone(), tasks);
            }
            for store in &section.stores {
                let new = internal(&store.changelog, tasks)
                    .config("cleanup.policy", "compact")
                    .config("delete.retention.ms", TOMBSTONE_RETENTION.as_millis().to_string());
                let changelog = client.ensure_topic(new).await.map_err(from_client)?;
                if changelog.partition_count() != tasks {
                    return Err(invalid(format!(
                        "the state {} was built from {} partitions, but its input {} now has \
                         {tasks}, so keys have moved; give the app a new name to rebuild it",
                        store.name,
                        changelog.partition_count(),
                        section.inputs[0].topic,
                    )));
                }
                topics.changelog_ids.insert(store.changelog.clone(), changelog.id);
            }
        }
        if let Some(topic) = &settings.dead_letters {
            if plan.inputs().any(|input| input.topic == *topic) {
                return Err(invalid(format!(
                    "{topic} is an input, so it cannot take dead letters"
                )));
            }
            let new = NewTopic::new(&**topic)
                .config("max.message.bytes", MAX_DEAD_LETTER_BYTES.to_string());
            client.ensure_topic(new).await.map_err(from_client)?;
            topics.layouts.insert(topic.clone(), open_for_writing(log, topic).await?);
        }
        Ok(topics)
    }

    pub(crate) fn layout(&self, topic: &str) -> Layout {
        self.layouts[topic]
    }

    /// The smallest batch limit among the topics that the app writes.
    pub(super) fn min_batch_limit(&self) -> Option<usize> {
        self.layouts.values().map(|layout| layout.max_batch_bytes).min()
    }

    /// How many watermarks a partition of `topic` carries.
    pub(crate) fn senders(&self, topic: &str) -> usize {
        self.senders.get(topic).map_or(1, |&tasks| tasks as usize)
    }

    pub(crate) fn id(&self, changelog: &str) -> Option<TopicId> {
        self.changelog_ids[changelog]
    }

    /// Every partition of `topic`, an input of the section at `index`.
    pub(super) fn partitions(
        &self,
        index: usize,
        topic: &Arc<str>,
    ) -> impl Iterator<Item = TopicPartition> {
        (0..self.tasks[index]).map(|id| TopicPartition::new(topic.clone(), PartitionId(id)))
    }
}

fn internal(topic: &str, partitions: u32) -> NewTopic {
    NewTopic::new(topic)
        .partitions(partitions)
        .config("segment.bytes", INTERNAL_SEGMENT_BYTES.to_string())
        .config("max.message.bytes", MAX_INTERNAL_BATCH_BYTES.to_string())
        // Timestamps are event times, which can lie ahead of the broker's clock.
        .config("message.timestamp.after.max.ms", i64::MAX.to_string())
}

/// A section's inputs must have equally many partitions.
async fn count_tasks(client: &Client, section: &Section) -> Result<u32, Error> {
    let mut counts = Vec::new();
    for input in &section.inputs {
        counts.push(
            client.describe_topic(&input.topic).await.map_err(from_client)?.partition_count(),
        );
    }
    match counts.iter().position(|&count| count != counts[0]) {
        None => Ok(counts[0]),
        Some(other) => Err(invalid(format!(
            "{} has {} partitions and {} has {}, but topics that are read together need the same \
             number; add partitions to the smaller",
            section.inputs[0].topic, counts[0], section.inputs[other].topic, counts[other],
        ))),
    }
}
