//! Three brokers of either kind on loopback, each of them also a voter.

use std::path::Path;
use std::time::Duration;

use millstream::client::*;
use rustix::process::Signal;
use tokio::runtime::Runtime;
use tokio::time::{sleep, timeout};

use crate::Result;
use crate::server::{Kind, Server, Starting, Voter, bootstrap, free_ports};

pub(super) const NODES: u16 = 3;
const SETTLE_TIMEOUT: Duration = Duration::from_secs(120);
const SETTLE_PAUSE: Duration = Duration::from_millis(50);

/// Its nodes are killed when it is dropped.
pub(super) struct Cluster {
    /// In the order of their ids, which start at 1.
    pub(super) nodes: Vec<Server>,
    pub(super) runtime: Runtime,
}

impl Cluster {
    pub(super) fn start(kind: Kind, scratch: &Path) -> Result<Self> {
        let first_port = free_ports(2 * NODES)?;
        let peer = |index| format!("{}@127.0.0.1:{}", index + 1, first_port + NODES + index);
        let peers = (0..NODES).map(peer).collect::<Vec<_>>().join(",");
        let node = |index| {
            let voter = Voter { id: u32::from(index) + 1, peers: peers.clone() };
            Server::new(kind, Some(voter), first_port + index, scratch)
        };
        let nodes = (0..NODES).map(node).collect::<Result<_>>()?;
        let mut cluster = Self { nodes, runtime: Runtime::new()? };
        // None is ready until the others are there.
        let starting: Vec<_> =
            cluster.nodes.iter_mut().map(Server::spawn).collect::<Result<_>>()?;
        starting.into_iter().try_for_each(Starting::wait)?;
        cluster.await_in_sync()?;
        Ok(cluster)
    }

    pub(super) fn client(&self) -> Result<Client> {
        let address = bootstrap(&self.nodes);
        Ok(self.runtime.block_on(Client::connect(&address, ClientOptions::default()))?)
    }

    /// The active controller's position in `nodes`.
    pub(super) fn controller(&self) -> Result<usize> {
        let quorum = self.runtime.block_on(self.client()?.describe_quorum())?;
        Ok(quorum.leader.ok_or("there is no controller")?.0 as usize - 1)
    }

    /// Waits until each node knows of all three, and of three full copies of every partition.
    pub(super) fn await_in_sync(&self) -> Result<()> {
        let settled = async {
            for node in &self.nodes {
                while !is_in_sync(&node.address()).await.unwrap_or(false) {
                    sleep(SETTLE_PAUSE).await;
                }
            }
        };
        let settled = self.runtime.block_on(async { timeout(SETTLE_TIMEOUT, settled).await });
        Ok(settled.map_err(|_| "the replicas did not come into sync")?)
    }
}

async fn is_in_sync(address: &str) -> Result<bool> {
    let client = Client::connect(address, ClientOptions::default()).await?;
    let (brokers, topics) = (client.list_brokers().await?, client.list_topics().await?);
    let mut partitions = topics.iter().flat_map(|topic| &topic.partitions);
    let is_whole = |count| count == usize::from(NODES);
    Ok(is_whole(brokers.len()) && partitions.all(|it| is_whole(it.in_sync_replicas.len())))
}

impl Drop for Cluster {
    fn drop(&mut self) {
        // A paused node would never act on SIGTERM, and the last has nobody to hand over to.
        for node in &mut self.nodes {
            _ = node.stop_with(Signal::KILL);
        }
    }
}
