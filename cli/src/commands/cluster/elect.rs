//! `millstream cluster elect`

use std::collections::BTreeSet;
use std::time::Duration;

use futures::future::join_all;
use indicatif::HumanBytes;
use millstream_client::{Client, Election, OffsetSpec, PartitionMetadata};
use millstream_placement::partitions;
use millstream_protocol::{NodeId, TopicPartition};
use tokio::time::timeout;

use super::consent::confirm_loss;
use super::moves::Sizes;
use super::waiting::await_partitions;
use crate::failure::{Failure, Outcome};
use crate::output::{Table, counted, joined, note, print};

const END_TIMEOUT: Duration = Duration::from_secs(5);
const WHAT_IS_LOST: &str = "\
Each partition will go on from the copy on one of its running nodes, which is out of sync.
Every record written since that copy fell behind will be lost for good, even if it was acknowledged
or has been read, and even if the nodes that are down come back. New records will reuse the offsets.
Transactions may lose some of their records and keep others.
To lose nothing, start the nodes that are down instead.";

/// Return partitions to their preferred leaders, or bring offline ones back at the cost of records
#[derive(clap::Args, Debug)]
pub(super) struct Elect {
    /// Only this topic
    #[arg(long, value_name = "T")]
    topic: Option<String>,
    /// Only these partitions of it
    #[arg(long, value_name = "P", value_delimiter = ',', requires = "topic")]
    partition: Vec<u32>,
    /// Let a replica that is out of sync lead each offline partition. What it lacks is lost
    #[arg(long)]
    unclean: bool,
    /// Accept that loss without being asked
    #[arg(long, requires = "unclean")]
    yes: bool,
}

impl Elect {
    pub(super) async fn run(self, client: &Client) -> Outcome {
        if let Some(topic) = &self.topic {
            let count = client.describe_topic(topic).await?.partition_count();
            if let Some(number) = self.partition.iter().find(|number| **number >= count) {
                let last = count - 1;
                let problem =
                    format!("topic {topic} has no partition {number}; the last is {last}");
                return Err(Failure::Failed(problem));
            }
        }
        if self.unclean {
            return self.elect_unclean(client).await;
        }
        match restore_preferred_leaders(client, |name| self.covers(name)).await? {
            Restored { refused: 0, elected: 0 } => note("Every partition has its preferred leader"),
            Restored { refused: 0, .. } => {}
            Restored { .. } => {
                let advice = "try again once `cluster status` shows the cluster healthy";
                return Err(Failure::Failed(format!(
                    "not every leader could be elected; {advice}"
                )));
            }
        }
        Ok(())
    }

    fn covers(&self, name: &TopicPartition) -> bool {
        self.topic.as_ref().is_none_or(|topic| **topic == *name.topic)
            && (self.partition.is_empty() || self.partition.contains(&name.partition.0))
    }

    async fn elect_unclean(&self, client: &Client) -> Outcome {
        // Without a controller, what is offline may be out of date and nothing can be elected.
        client.list_reassignments().await?;
        let topics = client.list_topics().await?;
        let running: BTreeSet<_> = client.list_brokers().await?.iter().map(|it| it.id).collect();
        let (offline, hopeless): (Vec<_>, Vec<_>) = partitions(&topics)
            .filter(|(name, partition)| partition.leader.is_none() && self.covers(name))
            .partition(|(_, partition)| partition.replicas.iter().any(|it| running.contains(it)));
        if !offline.is_empty() {
            print(losses(client, &offline, running).await)?;
            note(format_args!("\n{WHAT_IS_LOST}"));
            if !self.yes {
                confirm_loss().await?;
            }
            elect_out_of_sync(client, offline.into_iter().map(|(name, _)| name).collect()).await?;
        } else if hopeless.is_empty() {
            note("No partition is offline");
        }
        match hopeless.first() {
            Some((name, partition)) => Err(Failure::Failed(format!(
                "no replica is running of {}, such as {name}; start one of its nodes: {}",
                counted(hopeless.len() as u64, "partition"),
                joined(&partition.replicas),
            ))),
            None => Ok(()),
        }
    }
}

async fn losses(
    client: &Client,
    offline: &[(TopicPartition, &PartitionMetadata)],
    running: BTreeSet<NodeId>,
) -> Table<4> {
    let sizes = Sizes::on(client, running.clone()).await;
    let mut table = Table::new(["TOPIC", "PARTITION", "DOWN", "RUNNING BUT OUT OF SYNC"]);
    for (name, partition) in offline {
        let (up, down): (Vec<NodeId>, Vec<NodeId>) =
            partition.replicas.iter().partition(|node| running.contains(node));
        let copies = up.into_iter().map(|node| match sizes.get(name, node) {
            Some(bytes) => format!("{node} ({})", HumanBytes(bytes)),
            None => node.to_string(),
        });
        let copies = copies.collect::<Vec<_>>().join(", ");
        table.row([&name.topic, &name.partition, &joined(down), &copies]);
    }
    table
}

async fn elect_out_of_sync(client: &Client, offline: Vec<TopicPartition>) -> Outcome {
    let (mut elected, mut refusal) = (Vec::new(), None);
    for (name, outcome) in client.elect_leaders(Election::Unclean, &offline).await? {
        match outcome {
            Ok(true) => elected.push(name),
            Ok(false) => note(format_args!("A leader of {name} came back meanwhile")),
            Err(error) => refusal = Some(error),
        }
    }
    // A leader gives no end while too few replicas are in sync.
    let ends = elected.iter().map(|name| {
        timeout(END_TIMEOUT, client.list_offsets(std::slice::from_ref(name), OffsetSpec::Latest))
    });
    for (name, ends) in elected.iter().zip(join_all(ends).await) {
        match ends.ok().and_then(Result::ok).and_then(|mut ends| ends.remove(name)) {
            Some(end) => note(format_args!(
                "Elected a leader of {name}: any record from offset {end} on is lost"
            )),
            None => note(format_args!(
                "Elected a leader of {name}, which serves once enough replicas are in sync"
            )),
        }
    }
    refusal
        .map_or(Ok(()), |error| Err(Failure::Failed(format!("cannot elect a leader of {error}"))))
}

pub(super) struct Restored {
    elected: usize,
    refused: usize,
}

/// Has the first replica lead each partition that `covers` picks, and says what came of it.
pub(super) async fn restore_preferred_leaders(
    client: &Client,
    covers: impl Fn(&TopicPartition) -> bool,
) -> Outcome<Restored> {
    let is_preferred = |it: &PartitionMetadata| it.leader == it.replicas.first().copied();
    let topics = client.list_topics().await?;
    let astray = partitions(&topics).filter(|(name, it)| covers(name) && !is_preferred(it));
    let astray: Vec<_> = astray.map(|(name, _)| name).collect();
    let outcomes = client.elect_leaders(Election::Preferred, &astray).await?;
    await_partitions(client, |name, partition| {
        is_preferred(partition) || !outcomes.get(name).is_some_and(Result::is_ok)
    })
    .await?;
    let refusals: Vec<_> = outcomes.values().filter_map(|it| it.as_ref().err()).collect();
    let restored = Restored { elected: outcomes.len() - refusals.len(), refused: refusals.len() };
    if restored.elected > 0 {
        let partitions = counted(restored.elected as u64, "partition");
        note(format_args!("Returned {partitions} to the preferred leader"));
    }
    if let Some(first) = refusals.first() {
        let partitions = counted(restored.refused as u64, "partition");
        note(format_args!("Left {partitions} without the preferred leader, such as {first}"));
    }
    Ok(restored)
}
