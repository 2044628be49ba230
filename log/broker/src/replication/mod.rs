//! Keeps followers' logs like their leaders'.
//!
//! A node has one connection to each node that leads some partition which it follows. On it the
//! follower says where its logs end, and the leader answers each position once it has something
//! to send. A partition without writes is not mentioned again, and has no task or timer.

mod feed;
mod follow;
mod in_sync;
mod throttle;

use std::time::Duration;

pub(crate) use feed::{Feed, feed};
use futures::future::join_all;
use millstream_cluster::{PartitionKey, Progress};
use millstream_protocol::{LeaderEpoch, NodeId, Offset};
use serde::{Deserialize, Serialize};
pub(crate) use throttle::Throttle;

use crate::node::Node;
use crate::peer::Request;

/// How often each end of a connection shows that it is alive.
const PING_INTERVAL: Duration = Duration::from_millis(400);
/// How long an end may be silent before the connection is given up.
const PATIENCE: Duration = Duration::from_secs(3);
/// The most partitions that are opened, or read from the disk, for one message.
const MAX_SLOW_PARTITIONS_PER_MESSAGE: usize = 256;

/// Orders a follower's connections, so that one which lingers cannot displace its successor.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct FeedId {
    pub node_epoch: u64,
    serial: u64,
}

/// From a follower. Without positions it is a sign of life.
#[derive(Serialize, Deserialize)]
struct Fetch {
    /// A leader whose metadata is older keeps the positions until it has caught up.
    metadata_version: u64,
    positions: Vec<Position>,
}

/// Where a follower's log ends.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Position {
    pub key: PartitionKey,
    pub leader_epoch: LeaderEpoch,
    pub end: Offset,
    pub last_epoch: Option<LeaderEpoch>,
    pub progress: Progress,
    /// Asks for one answer, which carries this number. Without it this only reports progress.
    pub ticket: Option<u64>,
}

/// From a leader, followed by the records of its answers in their order.
#[derive(Default, Serialize, Deserialize)]
struct Fetched {
    answers: Vec<(PartitionKey, u64, Answer)>,
    marks: Vec<(PartitionKey, Marks)>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) enum Answer {
    Records {
        bytes: usize,
    },
    /// The leader's latest epoch that is not above the follower's, and where that ends.
    Diverged {
        epoch: LeaderEpoch,
        end: Offset,
    },
    /// The follower has nothing that the leader can continue, and must begin again here.
    Restart(Offset),
}

/// The leader's offsets that its followers act on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Marks {
    pub leader_epoch: LeaderEpoch,
    pub start: Offset,
    pub high_watermark: Offset,
    /// Below this, every replica has compacted.
    pub compacted: Offset,
}

/// Follows, leads and reports failures, until cancelled.
pub(crate) async fn run(node: &std::sync::Arc<Node>) {
    tokio::join!(
        follow::follow_all(node),
        in_sync::keep_current(node),
        in_sync::report_faults(node)
    );
}

/// A log's last epoch and end offset, by which the least stale of several is found.
pub(crate) type LogEnd = Option<(Option<LeaderEpoch>, Offset)>;

/// `None` if this node has no readable replica.
pub(crate) async fn describe_own_log(node: &Node, key: PartitionKey) -> LogEnd {
    let partition = node.catalog.view().partition_by_key(key)?.clone();
    partition.inspect(|log| (log.last_epoch(), log.end_offset())).await.ok()
}

/// Asks each of `replicas` where its log ends.
pub(crate) async fn describe_logs(
    node: &Node,
    key: PartitionKey,
    replicas: &[NodeId],
) -> Vec<(NodeId, LogEnd)> {
    let describe = async |id: NodeId| {
        if id == node.config.node_id {
            return (id, describe_own_log(node, key).await);
        }
        (id, node.catalog.call::<LogEnd>(id, &Request::DescribeLog(key)).await.flatten())
    };
    join_all(replicas.iter().copied().map(describe)).await
}
