//! The lists that say which of a topic's replicas are throttled.

use std::collections::BTreeSet;
use std::str::FromStr;

use millstream_protocol::{NodeId, PartitionId};

use super::list_items;

/// `*`, or `PARTITION:NODE` pairs separated by commas.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ThrottledReplicas {
    /// Every replica.
    All,
    /// These, perhaps none.
    Listed(BTreeSet<(PartitionId, NodeId)>),
}

impl ThrottledReplicas {
    /// Whether the replica of `partition` on `node` is throttled.
    pub fn contains(&self, partition: PartitionId, node: NodeId) -> bool {
        match self {
            Self::All => true,
            Self::Listed(replicas) => replicas.contains(&(partition, node)),
        }
    }
}

impl FromStr for ThrottledReplicas {
    type Err = ();

    fn from_str(list: &str) -> Result<Self, ()> {
        if list == "*" {
            return Ok(Self::All);
        }
        let pair = |item: &str| {
            let (partition, node) = item.split_once(':')?;
            Some((PartitionId(partition.parse().ok()?), NodeId(node.parse().ok()?)))
        };
        list_items(list).map(pair).collect::<Option<_>>().map(Self::Listed).ok_or(())
    }
}
