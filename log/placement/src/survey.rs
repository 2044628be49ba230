//! A look at a cluster's nodes and partitions, from which to plan a change.

use std::collections::{BTreeMap, BTreeSet};

use futures::future::try_join_all;
use millstream_client::{
    BrokerDescription, Client, ConfigEntry, ConfigResource, ConfigSource, PartitionMetadata,
    Result, TopicMetadata,
};
use millstream_protocol::{NodeId, TopicPartition};

use crate::plan::{Goal, Node, NodeState, Obstacle, Partition, Plan, plan};

/// The broker config that is `false` on a node that is to get no more replicas.
pub const PLACEMENT: &str = "placement.enable";

/// A cluster at one moment.
#[derive(Debug)]
pub struct Survey {
    /// The registered nodes.
    pub brokers: Vec<BrokerDescription>,
    /// Those that are to hold nothing.
    pub draining: BTreeSet<NodeId>,
    /// With the internal ones.
    pub topics: Vec<TopicMetadata>,
}

impl Survey {
    /// Partitions that are moving appear where they are going.
    pub async fn take(client: &Client) -> Result<Self> {
        // First, because it waits for a controller, without which the rest may be out of date.
        let moving = client.list_reassignments().await?;
        let brokers = client.describe_cluster().await?.brokers;
        let configs = try_join_all(brokers.iter().map(|it| broker_configs(client, it))).await?;
        let marked = brokers.iter().zip(configs).filter(|(_, configs)| is_draining(configs));
        let draining = marked.map(|(broker, _)| broker.id).collect();
        let mut topics = client.list_topics().await?;
        for topic in &mut topics {
            for partition in &mut topic.partitions {
                if let Some(moving) = moving
                    .get(&TopicPartition { topic: topic.name.clone(), partition: partition.id })
                {
                    partition.replicas.clone_from(&moving.replicas);
                    partition.replicas.retain(|node| !moving.removing.contains(node));
                }
            }
        }
        Ok(Self { brokers, draining, topics })
    }

    /// The registered nodes, and any other that a partition still names.
    pub fn node_ids(&self) -> BTreeSet<NodeId> {
        let holders = partitions(&self.topics).flat_map(|(_, it)| it.replicas.iter().copied());
        self.brokers.iter().map(|broker| broker.id).chain(holders).collect()
    }

    /// How many replicas the node holds.
    pub fn replicas_on(&self, node: NodeId) -> usize {
        partitions(&self.topics).filter(|(_, it)| it.replicas.contains(&node)).count()
    }

    /// The nodes that are neither running nor draining.
    pub fn down(&self) -> impl Iterator<Item = NodeId> {
        self.nodes(|_| true).into_iter().filter(|it| it.state == NodeState::Down).map(|it| it.id)
    }

    /// Plans the topics that `is_planned` picks. `wanted_replicas` gets a partition's present count.
    pub fn plan(
        &self,
        is_planned: impl Fn(&TopicMetadata) -> bool,
        wanted_replicas: impl Fn(&TopicMetadata, usize) -> usize,
        goal: Goal,
    ) -> Result<Plan, Obstacle> {
        let mut planned = Vec::new();
        for topic in self.topics.iter().filter(|topic| is_planned(topic)) {
            planned.extend(partitions([topic]).map(|(name, partition)| Partition {
                name,
                replicas: partition.replicas.clone(),
                in_sync: partition.in_sync_replicas.clone(),
                is_offline: partition.leader.is_none(),
                wanted_replicas: wanted_replicas(topic, partition.replicas.len()),
            }));
        }
        plan(&self.nodes(is_planned), &planned, goal)
    }

    /// The moves that empty the draining nodes.
    pub fn plan_drain(&self) -> Result<Plan, Obstacle> {
        let staying = self.node_ids().difference(&self.draining).count();
        // Internal topics gain replicas as a cluster grows, so they give them up as it shrinks.
        let wanted_replicas = |topic: &TopicMetadata, present: usize| match topic.is_internal {
            true => present.min(staying.max(1)),
            false => present,
        };
        self.plan(|_| true, wanted_replicas, Goal::FewestCopies)
    }

    fn nodes(&self, is_planned: impl Fn(&TopicMetadata) -> bool) -> Vec<Node> {
        let mut other_replicas = BTreeMap::<NodeId, usize>::new();
        for (_, partition) in partitions(self.topics.iter().filter(|topic| !is_planned(topic))) {
            partition.replicas.iter().for_each(|id| *other_replicas.entry(*id).or_default() += 1);
        }
        let node = |id| {
            let broker = self.brokers.iter().find(|broker| broker.id == id);
            let state = match broker {
                _ if self.draining.contains(&id) => NodeState::Draining,
                Some(broker) if !broker.is_fenced => NodeState::Open,
                _ => NodeState::Down,
            };
            let rack = broker.and_then(|broker| broker.rack.clone());
            Node { id, rack, state, other_replicas: other_replicas.get(&id).copied().unwrap_or(0) }
        };
        self.node_ids().into_iter().map(node).collect()
    }
}

/// Each partition of `topics`, with its name.
pub fn partitions<'a>(
    topics: impl IntoIterator<Item = &'a TopicMetadata>,
) -> impl Iterator<Item = (TopicPartition, &'a PartitionMetadata)> {
    topics.into_iter().flat_map(|topic| topic.topic_partitions().zip(&topic.partitions))
}

/// The configs that were set on one broker at run time. Kafka tells none of a broker that is down.
pub async fn broker_configs(
    client: &Client,
    broker: &BrokerDescription,
) -> Result<Vec<ConfigEntry>> {
    let mut configs = match client.describe_configs(&ConfigResource::Broker(broker.id)).await {
        Err(_) if broker.is_fenced => Vec::new(),
        configs => configs?,
    };
    configs.retain(|config| config.source == ConfigSource::Broker);
    Ok(configs)
}

/// Whether a node with these [`broker_configs`] is to hold nothing.
pub fn is_draining(configs: &[ConfigEntry]) -> bool {
    // Kafka stores a config that it does not know, and withholds the value.
    configs.iter().any(|config| config.name == PLACEMENT && config.value.as_deref() != Some("true"))
}
