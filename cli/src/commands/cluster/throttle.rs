//! Limiting how fast replicas are copied, with Kafka's configs for that.

use std::collections::BTreeMap;

use futures::future::try_join_all;
use futures::{StreamExt, TryStreamExt, stream};
use millstream_client::{
    BrokerDescription, Client, ConfigChange, ConfigResource, ConfigSource, ErrorKind, Reassignment,
};
use millstream_protocol::{NodeId, TopicPartition};

use super::survey::broker_configs;
use crate::failure::Outcome;
use crate::output::note;

/// On brokers: how fast they send and receive.
const RATES: [&str; 2] =
    ["leader.replication.throttled.rate", "follower.replication.throttled.rate"];
/// On topics: which replicas those rates apply to.
const REPLICAS: [&str; 2] =
    ["leader.replication.throttled.replicas", "follower.replication.throttled.replicas"];
const MAX_TOPICS_AT_ONCE: usize = 8;

#[derive(clap::Args, Clone, Copy, Debug)]
pub(crate) struct Throttle {
    /// The most that each node sends or receives for the copies, such as 500000 or 20MiB
    #[arg(id = "throttle", long = "throttle", value_name = "BYTES_PER_S")]
    #[arg(value_parser = parse_rate)]
    bytes_per_second: Option<u64>,
}

impl Throttle {
    /// Sets the rates before the replicas, so that [`lift`] can tell from them what was done.
    pub(super) async fn impose(
        self,
        client: &Client,
        moves: &BTreeMap<TopicPartition, Copying>,
    ) -> Outcome {
        let Some(rate) = self.bytes_per_second else { return Ok(()) };
        let mut topics = BTreeMap::<&str, [Vec<String>; 2]>::new();
        for (name, copying) in moves.iter().filter(|(_, copying)| !copying.to.is_empty()) {
            let lists = topics.entry(&name.topic).or_default();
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
        for_each_topic(topics, async |(topic, lists)| {
            let lists = REPLICAS.into_iter().zip(lists);
            let changes = lists.map(|(name, list)| ConfigChange::set(name, list.join(",")));
            client.alter_configs(&ConfigResource::Topic(topic.into()), changes.collect()).await
        })
        .await
    }
}

/// The nodes that have a partition, and those that are getting it.
pub(super) struct Copying {
    pub(super) from: Vec<NodeId>,
    pub(super) to: Vec<NodeId>,
}

impl From<Reassignment> for Copying {
    fn from(Reassignment { mut replicas, adding, .. }: Reassignment) -> Self {
        replicas.retain(|node| !adding.contains(node));
        Self { from: replicas, to: adding }
    }
}

/// Removes any throttle, also one that an interrupted command has left, unless moves still run.
pub(super) async fn lift(client: &Client) -> Outcome {
    let brokers = client.describe_cluster().await?.brokers;
    let configs = try_join_all(brokers.iter().map(|it| broker_configs(client, it))).await?;
    let is_throttled = configs.iter().flatten().any(|config| RATES.contains(&&*config.name));
    if !is_throttled || !client.list_reassignments().await?.is_empty() {
        return Ok(());
    }
    for_each_topic(client.list_topics().await?, async |topic| {
        let topic = ConfigResource::Topic(topic.name.to_string());
        let mut configs = client.describe_configs(&topic).await?.into_iter();
        if configs.any(|it| it.source == ConfigSource::Topic && REPLICAS.contains(&&*it.name)) {
            client.alter_configs(&topic, REPLICAS.map(ConfigChange::reset).into()).await?;
        }
        Ok(())
    })
    .await?;
    for broker in &brokers {
        alter_broker(client, broker, RATES.map(ConfigChange::reset).into()).await?;
    }
    note("Removed the throttle");
    Ok(())
}

/// Kafka changes nothing on a broker that is down.
async fn alter_broker(
    client: &Client,
    broker: &BrokerDescription,
    changes: Vec<ConfigChange>,
) -> Outcome {
    match client.alter_configs(&ConfigResource::Broker(broker.id), changes).await {
        Err(_) if broker.is_fenced => Ok(()),
        altered => Ok(altered?),
    }
}

/// Passes over topics that have been deleted meanwhile.
async fn for_each_topic<T>(
    topics: impl IntoIterator<Item = T>,
    work: impl AsyncFn(T) -> millstream_client::Result<()>,
) -> Outcome {
    let outcomes = stream::iter(topics).map(|topic| work(topic)).buffered(MAX_TOPICS_AT_ONCE);
    let outcomes = outcomes.map(|outcome| match outcome {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        outcome => outcome,
    });
    Ok(outcomes.try_collect().await?)
}

fn parse_rate(text: &str) -> Result<u64, &'static str> {
    let text = text.strip_suffix("/s").unwrap_or(text);
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let unit = match unit.to_ascii_lowercase().trim_end_matches('b') {
        "" => 1.0,
        "k" => 1e3,
        "m" => 1e6,
        "g" => 1e9,
        "ki" => f64::from(1 << 10),
        "mi" => f64::from(1 << 20),
        "gi" => f64::from(1 << 30),
        _ => f64::NAN,
    };
    let rate = number.trim().parse::<f64>().map(|number| number * unit).ok();
    let rate = rate.filter(|rate| (1.0..i64::MAX as f64).contains(rate));
    rate.map(|rate| rate as u64).ok_or("expected bytes per second, such as 500000, 50MB or 20MiB")
}

#[cfg(test)]
mod tests {
    use super::parse_rate;

    #[test]
    fn rates_take_units() {
        let rates = ["500", "2kB", "1.5MiB/s", "3 G"].map(|text| parse_rate(text).unwrap());
        assert_eq!(rates, [500, 2000, 3 << 19, 3_000_000_000]);
        for text in ["0", "-1", "", "MB", "5 apples", "1e99", "inf"] {
            assert!(parse_rate(text).is_err(), "{text}");
        }
    }
}
