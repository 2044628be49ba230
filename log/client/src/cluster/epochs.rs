//! Keeping a broker that is behind from undoing what the client knows of a topic's leaders.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use millstream_protocol::messages::MetadataResponseTopic;
use millstream_protocol::{LeaderEpoch, TopicId};
use tokio::time::Instant;

use super::metadata::MAX_CACHED_ROUTES;
use super::{PartitionMetadata, TopicMetadata};

/// Epochs do go back when a cluster is rebuilt from an old copy, so what no broker has confirmed
/// for this long is dropped.
const MAX_UNCONFIRMED_AGE: Duration = Duration::from_secs(30);

struct Seen {
    id: TopicId,
    partitions: Vec<PartitionMetadata>,
    confirmed_at: Instant,
}

/// The newest state seen of each topic's partitions.
#[derive(Default)]
pub(super) struct Epochs(BTreeMap<Arc<str>, Seen>);

impl Epochs {
    fn seen(&self, name: &str, id: TopicId) -> &[PartitionMetadata] {
        let applies =
            |seen: &&Seen| seen.id == id && seen.confirmed_at.elapsed() < MAX_UNCONFIRMED_AGE;
        self.0.get(name).filter(applies).map_or(&[], |seen| &seen.partitions)
    }

    /// Whether `topic` has a partition in an older epoch than has been seen.
    pub(super) fn is_behind(&self, topic: &MetadataResponseTopic) -> bool {
        let seen = self.seen(topic.name.as_deref().unwrap_or_default(), TopicId(topic.topic_id));
        topic.partitions.iter().any(|partition| {
            let epoch = u32::try_from(partition.leader_epoch).ok().map(LeaderEpoch);
            seen.get(partition.partition_index as usize).is_some_and(|seen| is_newer(seen, epoch))
        })
    }

    /// Puts the newer of each partition's two states into `topic`, and remembers that.
    pub(super) fn merge(&mut self, topic: &mut TopicMetadata) {
        // Without an id, a topic that was created again would look like one that is behind.
        let Some(id) = topic.id else { return };
        let mut is_behind = false;
        for (partition, seen) in topic.partitions.iter_mut().zip(self.seen(&topic.name, id)) {
            if is_newer(seen, partition.leader_epoch) {
                partition.clone_from(seen);
                is_behind = true;
            }
        }
        let confirmed_at =
            if is_behind { self.0[&topic.name].confirmed_at } else { Instant::now() };
        if self.0.len() >= MAX_CACHED_ROUTES {
            self.0.clear();
        }
        let partitions = topic.partitions.clone();
        self.0.insert(topic.name.clone(), Seen { id, partitions, confirmed_at });
    }
}

fn is_newer(seen: &PartitionMetadata, epoch: Option<LeaderEpoch>) -> bool {
    epoch.is_some() && seen.leader_epoch > epoch
}
