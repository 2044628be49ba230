//! Checks an app's topics against its plan, and creates the internal ones.

use std::collections::HashMap;
use std::sync::Arc;

use millstream_client::NewTopic;
use millstream_core::Error;
use millstream_log::Log;
use millstream_log::host::{self, Layout, open_for_writing};
use millstream_protocol::{PartitionId, TopicId, TopicPartition};

use super::partitioning::{check_meeting, count_tasks};
use crate::app::Settings;
use crate::plan::{Input, MAX_INTERNAL_RECORD_BYTES, Plan, invalid};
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
    pub(crate) tasks: Vec<u32>,
    layouts: HashMap<Arc<str>, Layout>,
    /// How many tasks write to each repartition topic.
    senders: HashMap<Arc<str>, u32>,
    /// Those of inputs and changelogs.
    ids: HashMap<Arc<str>, Option<TopicId>>,
}

impl Topics {
    pub(super) async fn prepare(
        log: &Log,
        plan: &Plan,
        settings: &Settings,
    ) -> Result<Self, Error> {
        let client = host::client(log);
        let mut topics = Self::default();
        for topic in plan.sections.iter().flat_map(|section| &section.outputs) {
            topics.layouts.insert(topic.clone(), open_for_writing(log, topic).await?);
        }
        topics.tasks = count_tasks(client, &settings.name, plan).await?;
        for meeting in &plan.meetings {
            check_meeting(client, meeting).await?;
        }
        for (section, tasks) in plan.sections.iter().zip(topics.tasks.clone()) {
            for topic in &section.repartition_outputs {
                // One that exists keeps its size, and with it the state behind it.
                let partitions = topics.tasks[plan.reader_of(topic)];
                let new = internal(topic, partitions).config("retention.ms", "-1");
                client.ensure_topic(new).await?;
                topics.layouts.insert(topic.clone(), open_for_writing(log, topic).await?);
                topics.senders.insert(topic.clone(), tasks);
            }
            for store in &section.stores {
                let new = internal(&store.changelog, tasks)
                    .config("cleanup.policy", "compact")
                    .config("delete.retention.ms", TOMBSTONE_RETENTION.as_millis().to_string());
                let changelog = client.ensure_topic(new).await?;
                if changelog.partition_count() != tasks {
                    return Err(invalid(format!(
                        "the state {} was built from {} partitions, but its input {} now has \
                         {tasks}, so keys have moved; rebuild it with `millstream app reset {}`",
                        store.name,
                        changelog.partition_count(),
                        section.inputs[0].topic,
                        settings.name,
                    )));
                }
                topics.ids.insert(store.changelog.clone(), changelog.id);
            }
        }
        for Input { topic, .. } in plan.inputs() {
            let id = client.describe_topic(topic).await?.id;
            topics.ids.insert(topic.clone(), id);
        }
        if let Some(topic) = &settings.dead_letters {
            if plan.inputs().any(|input| input.topic == *topic) {
                return Err(invalid(format!(
                    "{topic} is an input, so it cannot take dead letters"
                )));
            }
            let new = NewTopic::new(&**topic)
                .config("max.message.bytes", MAX_DEAD_LETTER_BYTES.to_string());
            client.ensure_topic(new).await?;
            topics.layouts.insert(topic.clone(), open_for_writing(log, topic).await?);
        }
        Ok(topics)
    }

    pub(crate) fn layout(&self, topic: &str) -> Option<Layout> {
        self.layouts.get(topic).copied()
    }

    /// The smallest batch limit among the topics that the app writes.
    pub(super) fn min_batch_limit(&self) -> Option<usize> {
        self.layouts.values().map(|layout| layout.max_batch_bytes).min()
    }

    /// How many watermarks a partition of `topic` carries.
    pub(crate) fn senders(&self, topic: &str) -> usize {
        self.senders.get(topic).map_or(1, |&tasks| tasks as usize)
    }

    pub(crate) fn id(&self, topic: &str) -> Option<TopicId> {
        self.ids.get(topic).copied().flatten()
    }

    /// Every partition of `topic`, an input of the section at `index`.
    pub(super) fn partitions(
        &self,
        index: usize,
        topic: &Arc<str>,
    ) -> impl Iterator<Item = TopicPartition> {
        (0..self.tasks[index])
            .map(|id| TopicPartition { topic: topic.clone(), partition: PartitionId(id) })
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
