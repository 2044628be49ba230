//! Limiting how fast replicas are copied, with Kafka's configs for that.

use std::collections::BTreeMap;

use futures::future::try_join_all;
use futures::{StreamExt, TryStreamExt, stream};
use millstream_client::{
    BrokerDescription, Client, ConfigChange, ConfigResource, ConfigSource, ErrorKind, Reassignment,
    Result,
};
use millstream_protocol::{NodeId, TopicPartition};

use crate::{Plan, Survey, broker_configs, partitions};

/// On brokers: how fast they send and receive.
const RATES: [&str; 2] =
    ["leader.replication.throttled.rate", "follower.replication.throttled.rate"];
/// On topics: which replicas those rates apply to.
pub const REPLICAS: [&str; 2] =
    ["leader.replication.throttled.replicas", "follower.replication.throttled.replicas"];
const MAX_TOPICS_AT_ONCE: usize = 8;

/// Limits `moves` to `rate` bytes a second on each node.
///
/// It sets the rates before the replicas, so that [`lift`] can tell from them what was done.
pub async fn impose(
    client: &Client,
    rate: u64,
    moves: &BTreeMap<TopicPartition, Copying>,
) -> Result<()> {
    let mut topics = BTreeMap::<String, [Vec<String>; 2]>::new();
    for (name, copying) in moves.iter().filter(|(_, copying)| !copying.to.is_empty()) {
        let lists = topics.entry(name.topic.to_string()).or_default();
        for (list, nodes) in lists.iter_mut().zip([&copying.from, &copying.to]) {
            list.extend(nodes.iter().map(|node| format!("{}:{node}", name.partition)));
        }
    }
    if topics.is_empty() {
        return Ok(());
    }
    let rates = RATES.map(|name| ConfigChange::set(name, rate.to_string()));
    for broker in client.describe_cluster().await?.brokers {
        alter_broker(client, &broker, rates.to_vec()).await?;
    }
    for_each_topic(topics, |(topic, lists)| async move {
        let lists = REPLICAS.into_iter().zip(lists);
        let changes = lists.map(|(name, list)| ConfigChange::set(name, list.join(",")));
        client.alter_configs(&ConfigResource::Topic(topic), changes).await
    })
    .await
}

/// The copying of one partition.
#[derive(Debug)]
pub struct Copying {
    /// The nodes that have it.
    pub from: Vec<NodeId>,
    /// Those that are getting it.
    pub to: Vec<NodeId>,
}

impl Copying {
    /// What it takes to carry out a plan that was made from `survey`.
    pub fn of(plan: &Plan, survey: &Survey) -> BTreeMap<TopicPartition, Self> {
        let copying = partitions(&survey.topics).filter_map(|(name, partition)| {
            let from = partition.replicas.clone();
            let to = plan.get(&name)?.iter().copied().filter(|node| !from.contains(node)).collect();
            Some((name, Self { from, to }))
        });
        copying.collect()
    }
}

impl From<Reassignment> for Copying {
    fn from(Reassignment { mut replicas, adding, .. }: Reassignment) -> Self {
        replicas.retain(|node| !adding.contains(node));
        Self { from: replicas, to: adding }
    }
}

/// Removes any throttle, also one that an interrupted command has left, unless moves still run.
/// Says whether it did.
pub async fn lift(client: &Client) -> Result<bool> {
    let brokers = client.describe_cluster().await?.brokers;
    let configs = try_join_all(brokers.iter().map(|it| broker_configs(client, it))).await?;
    let is_throttled = configs.iter().flatten().any(|config| RATES.contains(&&*config.name));
    if !is_throttled || !client.list_reassignments().await?.is_empty() {
        return Ok(false);
    }
    for_each_topic(client.list_topics().await?, |topic| async move {
        let topic = ConfigResource::Topic(topic.name.to_string());
        let mut configs = client.describe_configs(&topic).await?.into_iter();
        if configs.any(|it| it.source == ConfigSource::Topic && REPLICAS.contains(&&*it.name)) {
            client.alter_configs(&topic, REPLICAS.map(ConfigChange::unset)).await?;
        }
        Ok(())
    })
    .await?;
    for broker in &brokers {
        alter_broker(client, broker, RATES.map(ConfigChange::unset).into()).await?;
    }
    Ok(true)
}

/// Kafka changes nothing on a broker that is down.
async fn alter_broker(
    client: &Client,
    broker: &BrokerDescription,
    changes: Vec<ConfigChange>,
) -> Result<()> {
    match client.alter_configs(&ConfigResource::Broker(broker.id), changes).await {
        Err(_) if broker.is_fenced => Ok(()),
        altered => altered,
    }
}

/// Passes over topics that have been deleted meanwhile.
async fn for_each_topic<T, F: Future<Output = Result<()>>>(
    topics: impl IntoIterator<Item = T>,
    work: impl Fn(T) -> F,
) -> Result<()> {
    let outcomes = stream::iter(topics).map(work).buffered(MAX_TOPICS_AT_ONCE);
    let outcomes = outcomes.map(|outcome| match outcome {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        outcome => outcome,
    });
    outcomes.try_collect().await
}
