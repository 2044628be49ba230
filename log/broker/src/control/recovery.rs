//! Beginning a quorum anew from one node, when a majority of the voters is lost for good.

use std::path::PathBuf;
use std::sync::Arc;

use futures::future::BoxFuture;
use millstream_cluster::Change;
use millstream_protocol::{NodeId, TopicPartition};
use millstream_storage::Disk;

use super::controller;
use crate::host::Host;
use crate::quorum::{Applied, Identity, Lineage, METADATA_DIR, Quorum};
use crate::{BrokerConfig, Error};

/// More changes than the lost quorum can have made without the survivor knowing.
const UNSEEN_VERSIONS: u64 = 1 << 32;

/// What a survivor's directory holds, by its own last metadata.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Recovery {
    /// The survivor.
    pub node: NodeId,
    /// The other nodes of its cluster.
    pub others: Vec<NodeId>,
    /// The partitions of which it had every committed record.
    pub complete: Vec<TopicPartition>,
    /// Those of which it has a replica that was behind.
    pub behind: Vec<TopicPartition>,
    /// Those of which it has no replica.
    pub absent: Vec<TopicPartition>,
}

/// Makes the stopped node in `dir` the only voter of its cluster, unless it is a `dry_run`. The
/// caller must have locked the directory.
///
/// Changes that the node had not received are lost. The other voters vote again as they rejoin,
/// with their old directories or empty ones.
#[inline(never)]
pub fn recover_quorum(
    config: BrokerConfig,
    disk: Arc<dyn Disk>,
    dir: PathBuf,
    dry_run: bool,
) -> BoxFuture<'static, Result<Recovery, Error>> {
    Box::pin(async move {
        // As if alone, it takes every entry that it has for committed.
        let host = Arc::new(Host::new(BrokerConfig { cluster: None, ..config }, disk, dir));
        let failed = |error| Error::storage(&host, error);
        let loading = host.clone();
        let identity = host
            .blocking(move || Identity::load(&*loading.disk, &loading.dir))
            .await
            .map_err(failed)?;
        let Some(identity @ Identity { node, lineage: Some(lineage), .. }) = identity else {
            let cause =
                format!("{METADATA_DIR} is missing or empty, so it was never part of a cluster");
            return Err(Error::storage(&host, cause));
        };
        let quorum = Quorum::open(host.clone(), identity).await.map_err(failed)?;
        let mut metadata = quorum.applied().metadata.clone();

        let others = metadata.nodes().map(|it| it.id).filter(|id| *id != node).collect();
        let (complete, behind, absent) = Default::default();
        let mut recovery = Recovery { node, others, complete, behind, absent };
        for topic in metadata.topics() {
            for (key, state) in topic.keyed_partitions() {
                let list = match state.replicas.contains(&node) {
                    true if state.complete_replicas().any(|id| id == node) => {
                        &mut recovery.complete
                    }
                    true => &mut recovery.behind,
                    false => &mut recovery.absent,
                };
                list.push(TopicPartition { topic: topic.name.clone(), partition: key.partition });
            }
        }
        if !dry_run {
            let records = controller(&host, &metadata).outlive_quorum(node);
            metadata.commit(Change { base: metadata.version(), records });
            metadata.skip_versions(UNSEEN_VERSIONS);
            let state = Applied::first([identity.member()].into(), metadata);
            let next = Lineage { generation: lineage.generation + 1, ..lineage };
            quorum.enter(next, Arc::new(state)).await.map_err(failed)?;
        }
        Ok(recovery)
    })
}
