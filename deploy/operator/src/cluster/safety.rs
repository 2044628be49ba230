//! Whether a node can be stopped without stopping a partition or the quorum.

use futures::{StreamExt, TryStreamExt, stream};
use millstream_client::{Client, ConfigResource, ErrorKind};
use millstream_protocol::NodeId;

use crate::problem::{Outcome, Problem, Reason};

const MAX_TOPICS_AT_ONCE: usize = 8;
const WAIVER: &str = "or set allowDowntime";

/// A partition's replicas, or the voters.
#[derive(Clone, Copy, Debug)]
struct Group {
    members: usize,
    in_sync: usize,
    minimum: usize,
}

#[derive(Debug, PartialEq, Eq)]
enum Verdict {
    Safe,
    /// It will be safe once the others have caught up.
    NotYet,
    /// It needs every member, even when all is well.
    Never,
}

impl Group {
    /// On stopping one of those in sync.
    fn verdict(self) -> Verdict {
        match self {
            Self { in_sync, minimum, .. } if in_sync > minimum => Verdict::Safe,
            Self { members, in_sync, .. } if in_sync < members => Verdict::NotYet,
            _ => Verdict::Never,
        }
    }
}

fn blocked(node: NodeId, why: String) -> Outcome {
    Err(Problem::new(Reason::Blocked, format!("node {node} cannot restart: {why}")))
}

pub(super) async fn check_stop(client: &Client, node: NodeId, allows_downtime: bool) -> Outcome {
    let voters = client.describe_quorum().await?.voters;
    let brokers = client.describe_cluster().await?.brokers;
    let is_up = |id| brokers.iter().any(|it| it.id == id && !it.is_fenced);
    if !is_up(node) {
        return Ok(());
    }
    if voters.iter().any(|it| it.id == node) {
        let in_sync = voters.iter().filter(|it| is_up(it.id)).count();
        match (Group { members: voters.len(), in_sync, minimum: voters.len() / 2 + 1 }).verdict() {
            Verdict::NotYet => return blocked(node, "another voter is down".into()),
            Verdict::Never if !allows_downtime => {
                return blocked(
                    node,
                    format!("the cluster needs its vote; run three nodes, {WAIVER}"),
                );
            }
            _ => {}
        }
    }
    let mut topics = client.list_topics().await?;
    topics.retain(|topic| topic.partitions.iter().any(|it| it.in_sync_replicas.contains(&node)));
    let names = Vec::from_iter(topics.iter().map(|it| it.name.to_string()));
    let minimums: Vec<_> = stream::iter(names)
        .map(|name| minimum_of(client, name))
        .buffered(MAX_TOPICS_AT_ONCE)
        .try_collect()
        .await?;
    for (topic, minimum) in topics.iter().zip(minimums) {
        for (name, partition) in topic.topic_partitions().zip(&topic.partitions) {
            let in_sync = partition.in_sync_replicas.iter().filter(|it| is_up(**it)).count();
            let members = partition.replicas.len();
            match (Group { members, in_sync, minimum }).verdict() {
                _ if !partition.in_sync_replicas.contains(&node) => {}
                Verdict::NotYet => {
                    return blocked(
                        node,
                        format!(
                            "{name} needs {minimum} replicas in sync, and has {in_sync} of {members}"
                        ),
                    );
                }
                Verdict::Never if !allows_downtime => {
                    return blocked(
                        node,
                        format!(
                            "{name} needs all of its {members} replicas; give {} more, {WAIVER}",
                            topic.name
                        ),
                    );
                }
                _ => {}
            }
        }
    }
    Ok(())
}

/// A topic that has been deleted meanwhile needs none.
async fn minimum_of(client: &Client, topic: String) -> Outcome<usize> {
    let configs = match client.describe_configs(&ConfigResource::Topic(topic.clone())).await {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(0),
        configs => configs?,
    };
    let minimum = configs.into_iter().find(|it| it.name == "min.insync.replicas");
    minimum
        .and_then(|it| it.value?.parse().ok())
        .ok_or_else(|| Problem::failed(format!("{topic} does not tell its min.insync.replicas")))
}

#[cfg(test)]
mod tests {
    use super::Verdict::*;
    use super::*;

    #[test]
    fn a_stop_is_safe_only_with_one_to_spare() {
        for ((members, in_sync, minimum), expected) in [
            ((3, 3, 2), Safe),
            ((3, 2, 1), Safe),
            ((3, 2, 2), NotYet),
            ((3, 1, 2), NotYet),
            ((3, 2, 3), NotYet),
            ((3, 3, 3), Never),
            ((1, 1, 1), Never),
            ((1, 1, 2), Never),
        ] {
            assert_eq!(
                Group { members, in_sync, minimum }.verdict(),
                expected,
                "{members} {in_sync} {minimum}"
            );
        }
    }
}
