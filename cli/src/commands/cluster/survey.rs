//! A look at a cluster's nodes and partitions, from which to plan a change.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures::future::try_join_all;
use millstream_client::{
    BrokerDescription, Client, ConfigEntry, ConfigResource, ConfigSource, PartitionDescription,
    TopicDescription,
};
use millstream_protocol::{NodeId, TopicPartition};
use tokio::time::{Instant, sleep};

use crate::failure::{Failure, Outcome};
use crate::output::joined;
use crate::placement::{Node, NodeState};

/// The broker config that is `false` on a node that is to get no more replicas.
pub(super) const PLACEMENT: &str = "placement.enable";
pub(super) const POLL_INTERVAL: Duration = Duration::from_millis(200);
/// How long a broker's metadata may take to show what the controller has done.
const PROPAGATION_TIMEOUT: Duration = Duration::from_secs(10);

pub(super) struct Survey {
    pub(super) brokers: Vec<BrokerDescription>,
    pub(super) draining: BTreeSet<NodeId>,
    pub(super) topics: Vec<TopicDescription>,
}

impl Survey {
    /// Partitions that are moving appear where they are going.
    pub(super) async fn take(client: &Client) -> Outcome<Self> {
        // First, because it waits for a controller, without which the rest may be out of date.
        let moving = client.list_reassignments().await?;
        let brokers = client.describe_cluster().await?.brokers;
        let configs = try_join_all(brokers.iter().map(|it| broker_configs(client, it))).await?;
        let marked = brokers.iter().zip(configs).filter(|(_, configs)| is_draining(configs));
        let draining = marked.map(|(broker, _)| broker.id).collect();
        let mut topics = client.list_topics().await?;
        for topic in &mut topics {
            for partition in &mut topic.partitions {
                if let Some(moving) =
                    moving.get(&TopicPartition::new(topic.name.clone(), partition.id))
                {
                    partition.replicas.clone_from(&moving.replicas);
                    partition.replicas.retain(|node| !moving.removing.contains(node));
                }
            }
        }
        Ok(Self { brokers, draining, topics })
    }

    /// The registered nodes, and any other that a partition still names.
    pub(super) fn node_ids(&self) -> BTreeSet<NodeId> {
        let holders = partitions(&self.topics).flat_map(|(_, it)| it.replicas.iter().copied());
        self.brokers.iter().map(|broker| broker.id).chain(holders).collect()
    }

    pub(super) fn check_node(&self, node: NodeId) -> Outcome {
        let known = self.node_ids();
        if known.contains(&node) {
            return Ok(());
        }
        Err(Failure::Failed(format!("there is no node {node}; the nodes are {}", joined(known))))
    }

    pub(super) fn replicas_on(&self, node: NodeId) -> usize {
        partitions(&self.topics).filter(|(_, it)| it.replicas.contains(&node)).count()
    }

    /// The nodes, for a plan of the topics that `is_planned` picks.
    pub(super) fn nodes(&self, is_planned: impl Fn(&TopicDescription) -> bool) -> Vec<Node> {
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

pub(super) fn partitions<'a>(
    topics: impl IntoIterator<Item = &'a TopicDescription>,
) -> impl Iterator<Item = (TopicPartition, &'a PartitionDescription)> {
    topics.into_iter().flat_map(|topic| topic.topic_partitions().zip(&topic.partitions))
}

/// The configs that were set on one broker at run time. Kafka tells none of a broker that is down.
pub(super) async fn broker_configs(
    client: &Client,
    broker: &BrokerDescription,
) -> Outcome<Vec<ConfigEntry>> {
    let mut configs = match client.describe_configs(&ConfigResource::Broker(broker.id)).await {
        Err(_) if broker.is_fenced => Vec::new(),
        configs => configs?,
    };
    configs.retain(|config| config.source == ConfigSource::Broker);
    Ok(configs)
}

pub(super) fn is_draining(configs: &[ConfigEntry]) -> bool {
    // Kafka stores a config that it does not know, and withholds the value.
    configs.iter().any(|config| config.name == PLACEMENT && config.value.as_deref() != Some("true"))
}

/// Waits a while for every partition to be as `expected`, and gives those that are not.
pub(super) async fn await_partitions(
    client: &Client,
    expected: impl Fn(&TopicPartition, &PartitionDescription) -> bool,
) -> Outcome<Vec<TopicPartition>> {
    let deadline = Instant::now() + PROPAGATION_TIMEOUT;
    loop {
        let topics = client.list_topics().await?;
        let others = partitions(&topics).filter(|(name, partition)| !expected(name, partition));
        let others: Vec<_> = others.map(|(name, _)| name).collect();
        if others.is_empty() || Instant::now() >= deadline {
            return Ok(others);
        }
        sleep(POLL_INTERVAL).await;
    }
}
