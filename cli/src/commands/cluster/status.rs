//! `millstream cluster status`: asking the cluster how it is.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures::future::join_all;
use futures::{StreamExt, stream};
use millstream_client::{Client, ConfigResource, QuorumDescription, Reassignment, TopicMetadata};
use millstream_placement::{broker_configs, is_draining};
use millstream_protocol::TopicPartition;
use tokio::time::{sleep, timeout};

use super::report::{Findings, Report};
use super::waiting::POLL_INTERVAL;
use crate::connection::parse_duration;
use crate::failure::{Failure, Outcome};
use crate::output::Format;

/// A node that has just died is not fenced yet, and without a majority it never is.
const NODE_TIMEOUT: Duration = Duration::from_secs(2);
const MAX_TOPICS_AT_ONCE: usize = 8;

/// Show the nodes, the controller, skew, partitions that lack replicas, and moves under way
#[derive(clap::Args, Debug)]
pub(super) struct Status {
    /// Wait this long for every node to be up and every replica in sync, and fail if they are not
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    pub(super) wait: Option<Duration>,
    #[command(flatten)]
    format: Format,
}

impl Status {
    pub(super) async fn run(self, client: &Client) -> Outcome {
        let mut report = look(client).await;
        if let Some(wait) = self.wait {
            let until_healthy = async {
                while !report.as_ref().is_ok_and(|report| report.healthy) {
                    sleep(POLL_INTERVAL).await;
                    report = look(client).await;
                }
            };
            _ = timeout(wait, until_healthy).await;
        }
        let report = report?;
        let printed = self.format.print(&report, Report::for_people);
        match self.wait {
            Some(wait) if !report.healthy => Err(Failure::Failed(format!(
                "the cluster is not healthy after {wait:?}: {}",
                report.problems.join("; ")
            ))),
            _ => printed,
        }
    }
}

pub(crate) async fn look(client: &Client) -> Outcome<Report> {
    let brokers = client.describe_cluster().await?.brokers;
    let probes = brokers.iter().map(async |broker| {
        let configs = timeout(NODE_TIMEOUT, broker_configs(client, broker)).await.ok()?;
        // One that refuses to tell its configs has still answered.
        Some((broker.id, configs.is_ok_and(|configs| is_draining(&configs))))
    });
    let answers: BTreeMap<_, _> = join_all(probes).await.into_iter().flatten().collect();
    let (quorum, moves) = ask_controller(client).await?.unzip();
    let (cluster, topics) = (client.describe_cluster().await?, client.list_topics().await?);
    Ok(Report::new(Findings {
        answering: answers.keys().copied().collect(),
        draining: BTreeSet::from_iter(answers.iter().filter(|(_, it)| **it).map(|(id, _)| *id)),
        minimums: minimums(client, &topics).await,
        moves: moves.unwrap_or_default(),
        cluster,
        quorum,
        topics,
    }))
}

/// Gives nothing, instead of waiting for an election, once no broker knows of a controller.
async fn ask_controller(
    client: &Client,
) -> Outcome<Option<(QuorumDescription, BTreeMap<TopicPartition, Reassignment>)>> {
    let no_controller = async {
        while client.describe_cluster().await?.controller.is_some() {
            sleep(POLL_INTERVAL).await;
        }
        Ok(None)
    };
    let answers = async { tokio::try_join!(client.describe_quorum(), client.list_reassignments()) };
    tokio::select! {
        answers = answers => Ok(Some(answers?)),
        none = no_controller => none,
    }
}

/// `min.insync.replicas` of each topic that has a replica out of sync.
async fn minimums(client: &Client, topics: &[TopicMetadata]) -> BTreeMap<String, usize> {
    let lagging = topics.iter().filter(|topic| {
        topic.partitions.iter().any(|it| it.in_sync_replicas.len() < it.replicas.len())
    });
    let names = Vec::from_iter(lagging.map(|topic| topic.name.to_string()));
    let minimums = stream::iter(names).map(|name| async move {
        let configs = client.describe_configs(&ConfigResource::Topic(name.clone())).await.ok()?;
        let minimum = configs.into_iter().find(|config| config.name == "min.insync.replicas")?;
        Some((name, minimum.value?.parse().ok()?))
    });
    minimums.buffered(MAX_TOPICS_AT_ONCE).filter_map(std::future::ready).collect().await
}
