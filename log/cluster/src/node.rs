//! A broker's registration.

use std::collections::BTreeMap;
use std::fmt;
use std::net::SocketAddr;

use millstream_protocol::NodeId;
use serde::{Deserialize, Serialize};

/// Identifies one data directory. A node that comes back with another has lost what it held.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct DiskId(pub uuid::Uuid);

/// Identifies one run of a node's process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct RunId(pub uuid::Uuid);

/// The address at which clients reach a listener.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Endpoint {
    /// A host name or IP address, without brackets.
    pub host: String,
    /// The TCP port.
    pub port: u16,
}

impl From<SocketAddr> for Endpoint {
    fn from(address: SocketAddr) -> Self {
        Self { host: address.ip().to_string(), port: address.port() }
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, port } = self;
        if host.contains(':') { write!(f, "[{host}]:{port}") } else { write!(f, "{host}:{port}") }
    }
}

/// Whether a node may lead partitions and be in sync.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum NodeStatus {
    /// It may.
    Active,
    /// Not until it heartbeats and has the current metadata.
    Fenced,
    /// Not until it registers again: it has shut down.
    Stopped,
}

/// What a node says of itself when it registers.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NodeProfile {
    /// Its data directory.
    pub disk: DiskId,
    /// Its process. `None` for a founding voter that has yet to register.
    pub run: Option<RunId>,
    /// Its failure domain.
    pub rack: Option<String>,
    /// Where other nodes reach it. `None` while it runs alone.
    pub address: Option<String>,
    /// Where clients reach it, by listener name.
    pub listeners: BTreeMap<String, Endpoint>,
}

impl NodeProfile {
    /// A node of which only the data directory is known.
    pub fn on_disk(disk: DiskId) -> Self {
        Self { disk, run: None, rack: None, address: None, listeners: BTreeMap::new() }
    }
}

/// A broker's registration.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Node {
    /// Its id.
    pub id: NodeId,
    /// The version of the metadata that registered it. Each registration has a higher one.
    pub epoch: u64,
    /// Whether it may lead and be in sync.
    pub status: NodeStatus,
    /// What it said of itself.
    pub profile: NodeProfile,
}

impl Node {
    /// Whether it may lead and be in sync.
    pub fn is_active(&self) -> bool {
        self.status == NodeStatus::Active
    }
}

/// Node ids as a message names them: `1, 2, 3`.
pub fn node_list<'a>(ids: impl IntoIterator<Item = &'a NodeId>) -> String {
    ids.into_iter().map(NodeId::to_string).collect::<Vec<_>>().join(", ")
}
