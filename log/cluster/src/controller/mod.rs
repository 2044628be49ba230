//! Turns commands into metadata records, or refuses them.

mod configs;
mod leaders;
mod nodes;
mod placement;
mod reassignment;
mod topics;

use std::ops::Range;

pub use configs::{ConfigChange, ConfigOperation};
pub use leaders::InSyncChange;
use millstream_protocol::{ErrorCode, ProducerId, TopicId};
pub use nodes::Registration;
pub use reassignment::INTERNAL_COPIES;
pub use topics::{NewTopic, Placement};

use crate::config::ConfigLayers;
use crate::partition::Rules;
use crate::{
    Metadata, MetadataRecord, PartitionKey, PartitionState, Refusal, Topic, is_internal_topic,
};

/// How many producer ids a broker takes at a time.
const PRODUCER_ID_BLOCK_SIZE: u64 = 1000;

type Decision = Result<Vec<MetadataRecord>, Refusal>;

/// How large the cluster's metadata may grow.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// The most partitions that a topic gains in one step.
    pub max_new_partitions: usize,
    /// The most partitions in all topics together.
    pub max_partitions: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self { max_new_partitions: 10_000, max_partitions: 200_000 }
    }
}

/// Decides commands against one state of the metadata.
///
/// The records of one command must be applied before the next is decided.
#[derive(Clone, Copy)]
pub struct Controller<'a> {
    /// The current metadata.
    pub metadata: &'a Metadata,
    /// The broker-wide configs in force.
    pub defaults: ConfigLayers<'a>,
    /// How large the metadata may grow.
    pub limits: Limits,
}

impl Controller<'_> {
    /// Hands out the next block of producer ids.
    pub fn allocate_producer_ids(&self) -> (Range<u64>, MetadataRecord) {
        let first = self.metadata.next_producer_id().0;
        let end = first + PRODUCER_ID_BLOCK_SIZE;
        (first..end, MetadataRecord::NextProducerId(ProducerId(end)))
    }

    fn topic_by_id(&self, id: TopicId) -> Result<&Topic, Refusal> {
        let unknown = || Refusal::new(ErrorCode::UNKNOWN_TOPIC_ID, format!("no topic has id {id}"));
        self.metadata.topic_by_id(id).map(|topic| &**topic).ok_or_else(unknown)
    }

    fn topic_of(&self, key: PartitionKey) -> Result<(&Topic, &PartitionState), Refusal> {
        let topic = self.topic_by_id(key.topic)?;
        let state = topic.partitions.get(key.partition.0 as usize).ok_or_else(|| {
            let message = format!("topic {} has no partition {}", topic.name, key.partition);
            Refusal::new(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION, message)
        })?;
        Ok((topic, state))
    }

    /// Runs `act` under the rules for a topic with the configs in `layers`.
    fn with_rules<R>(&self, layers: ConfigLayers<'_>, act: impl FnOnce(&Rules<'_>) -> R) -> R {
        // Any node may decide, so one node's own entries must not count.
        let layers = ConfigLayers { node: None, ..layers };
        act(&Rules {
            min_in_sync: layers.get_if_set("min.insync.replicas"),
            allows_unclean_election: layers.get("unclean.leader.election.enable"),
            is_active: &|id| self.metadata.is_active(id),
        })
    }

    /// The record that has `edit` change one partition, with all that follows from it.
    fn revise(
        &self,
        key: PartitionKey,
        edit: impl FnOnce(&mut PartitionState) -> Result<(), Refusal>,
    ) -> Decision {
        let (topic, state) = self.topic_of(key)?;
        let mut next = state.clone();
        edit(&mut next)?;
        self.with_rules(self.defaults.under(topic), |rules| next.settle(rules));
        Ok(Vec::from_iter(state.followed_by(next).map(|it| MetadataRecord::Partition(key, it))))
    }

    /// `records`, and what follows for every partition from them and from `edit`.
    fn revise_all(
        &self,
        mut records: Vec<MetadataRecord>,
        mut edit: impl FnMut(ConfigLayers<'_>, &mut PartitionState),
    ) -> Vec<MetadataRecord> {
        let mut metadata = self.metadata.clone();
        records.iter().for_each(|record| metadata.apply(record.clone()));
        let cluster = metadata.configs(crate::ConfigScope::Cluster);
        let defaults = ConfigLayers { cluster, ..self.defaults };
        let after = Controller { metadata: &metadata, defaults, limits: self.limits };
        for topic in metadata.topics() {
            let layers = defaults.under(topic);
            after.with_rules(layers, |rules| {
                for (key, state) in topic.keyed_partitions() {
                    let mut next = state.clone();
                    edit(layers, &mut next);
                    next.settle(rules);
                    let revised = state.followed_by(next);
                    records.extend(revised.map(|next| MetadataRecord::Partition(key, next)));
                }
            });
        }
        records
    }
}

fn refuse_internal(topic: &Topic) -> Result<(), Refusal> {
    if is_internal_topic(&topic.name) {
        let message = format!("topic {} is internal and managed by the broker", topic.name);
        return Err(Refusal::new(ErrorCode::INVALID_TOPIC_EXCEPTION, message));
    }
    Ok(())
}
