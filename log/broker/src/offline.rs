//! The directory of a broker that is not running, read without changing it.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use millstream_cluster::Metadata;
use millstream_protocol::{NodeId, TopicPartition};
use millstream_storage::Disk;

use crate::catalog::{cluster_id_text, topic_dir};
use crate::{Error, quorum};

/// What a directory's metadata says.
#[derive(Debug)]
pub struct StoredLog {
    dir: PathBuf,
    /// The node that it belongs to.
    pub node: NodeId,
    /// With every entry that it has, committed or not.
    pub metadata: Metadata,
}

impl StoredLog {
    /// Reads and checks the metadata in `dir`. It blocks.
    pub fn read(disk: Arc<dyn Disk>, dir: &Path) -> Result<Self, Error> {
        let read = quorum::read_stopped(disk, dir);
        let (node, metadata) =
            read.map_err(|cause| Error::Storage { dir: dir.into(), cause: cause.to_string() })?;
        Ok(Self { dir: dir.into(), node, metadata })
    }

    /// In the form that Kafka's tools print.
    pub fn cluster_id(&self) -> String {
        self.metadata.cluster_id().map(cluster_id_text).unwrap_or_default()
    }

    /// Its replicas with their directories, of which those without records may not exist.
    pub fn replicas(&self) -> impl Iterator<Item = (TopicPartition, PathBuf)> {
        self.metadata.topics().flat_map(move |topic| {
            let dir = topic_dir(&self.dir, &topic.name, topic.id);
            let here =
                topic.keyed_partitions().filter(|(_, state)| state.replicas.contains(&self.node));
            here.map(move |(key, _)| {
                (
                    TopicPartition { topic: topic.name.clone(), partition: key.partition },
                    dir.join(key.partition.to_string()),
                )
            })
        })
    }
}
