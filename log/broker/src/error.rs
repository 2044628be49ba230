//! Why a call on the broker itself failed. Requests fail with Kafka's error codes instead.

use std::path::PathBuf;

use millstream_protocol::{ErrorCode, NodeId};

use crate::host::Host;

/// Why a broker could not open, shut down or reach its coordinators.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// An entry of [`BrokerConfig::defaults`](crate::BrokerConfig::defaults) is not valid.
    #[error("{0}")]
    Config(String),
    /// The directory could not be read or written.
    #[error("cannot use the log in {}: {cause}", dir.display())]
    Storage {
        /// The data directory.
        dir: PathBuf,
        /// What went wrong, and in which file.
        cause: String,
    },
    /// There are topics, but no metadata that describes them.
    #[error("{} is missing or empty although topics exist; restore it from a backup", dir.display())]
    MetadataMissing {
        /// Where the metadata belongs.
        dir: PathBuf,
    },
    /// The directory was made under another node id.
    #[error(
        "{} belongs to node {found}, not node {configured}; use that id or another directory",
        dir.display()
    )]
    OtherNode {
        /// The data directory.
        dir: PathBuf,
        /// The node that made it.
        found: NodeId,
        /// The id that the broker was given.
        configured: NodeId,
    },
    /// The directory is that of one node of a cluster, and was opened alone.
    #[error(
        "{} is part of a cluster of nodes {}; serve it with that cluster's --peers, or if most \
         of them are lost for good, see `millstream cluster recover`",
        dir.display(),
        millstream_cluster::node_list(nodes)
    )]
    ClusterMember {
        /// The data directory.
        dir: PathBuf,
        /// The nodes that its metadata knows.
        nodes: Vec<NodeId>,
    },
    /// The cluster does not accept this node, or no longer does.
    #[error("{0}")]
    Refused(String),
    /// A coordinator could not read or store its state.
    #[error(
        "groups and transactions are unavailable ({0}); check that the disk works and has space"
    )]
    Coordinator(ErrorCode),
    /// The broker has shut down.
    #[error("the broker has stopped")]
    Stopped,
}

impl Error {
    pub(crate) fn storage(host: &Host, cause: impl ToString) -> Self {
        Self::Storage { dir: host.dir.clone(), cause: cause.to_string() }
    }
}
