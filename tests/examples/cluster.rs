//! Three `millstream serve` processes on loopback.

use std::net::{Ipv4Addr, TcpListener};
use std::path::PathBuf;
use std::time::{Duration, Instant};
use std::{fs, thread};

use millstream::client::{Client, ClientOptions, Error};
use tempfile::TempDir;
use tokio::runtime::Runtime;

use crate::programs::{Started, millstream};

pub(crate) const NODES: usize = 3;
const DEADLINE: Duration = Duration::from_secs(120);

pub(crate) struct Cluster {
    nodes: [Option<Started>; NODES],
    first_port: usize,
    directory: TempDir,
    runtime: Runtime,
}

impl Cluster {
    pub(crate) fn start() -> Self {
        let is_free = |port| TcpListener::bind((Ipv4Addr::LOCALHOST, port as u16)).is_ok();
        // Below the ports that the kernel hands out, so that no client takes one during a restart.
        let mut ports = fastrand::usize(22_000..22_900)..23_000;
        let mut cluster = Self {
            nodes: [const { None }; NODES],
            first_port: ports.find(|&port| (port..port + 2 * NODES).all(is_free)).unwrap(),
            directory: tempfile::tempdir().unwrap(),
            runtime: Runtime::new().unwrap(),
        };
        (0..NODES).for_each(|node| cluster.spawn(node));
        cluster.await_in_sync();
        cluster
    }

    pub(crate) fn bootstrap(&self) -> String {
        (0..NODES).map(|node| self.address(node)).collect::<Vec<_>>().join(",")
    }

    pub(crate) fn data(&self, node: usize) -> PathBuf {
        self.directory.path().join(node.to_string())
    }

    /// `kill -9`.
    pub(crate) fn kill(&mut self, node: usize) {
        self.assert_running();
        self.nodes[node] = None;
    }

    pub(crate) fn spawn(&mut self, node: usize) {
        let peer = |node| format!("{}@{}", node + 1, self.address(NODES + node));
        let peers = (0..NODES).map(peer).collect::<Vec<_>>().join(",");
        let log = fs::File::options().create(true).append(true).open(self.log(node)).unwrap();
        let mut serve = millstream();
        serve.args(["serve", "--listen", &self.address(node), "--peers", &peers]);
        serve.args(["--node-id", &(node + 1).to_string(), "--data"]);
        serve.arg(self.data(node)).stderr(log);
        self.nodes[node] = Some(Started(serve.spawn().unwrap()));
    }

    /// Waits until each node knows of all three, and of three full copies of every partition.
    pub(crate) fn await_in_sync(&mut self) {
        let started = Instant::now();
        for node in 0..NODES {
            let address = self.address(node);
            while !self.runtime.block_on(is_in_sync(&address)).unwrap_or(false) {
                self.assert_running();
                assert!(started.elapsed() < DEADLINE, "the replicas did not come into sync");
                thread::sleep(Duration::from_millis(20));
            }
        }
    }

    fn assert_running(&mut self) {
        for Started(node) in self.nodes.iter_mut().flatten() {
            assert_eq!(node.try_wait().unwrap(), None, "a node exited by itself");
        }
    }

    fn address(&self, index: usize) -> String {
        format!("127.0.0.1:{}", self.first_port + index)
    }

    fn log(&self, node: usize) -> PathBuf {
        self.directory.path().join(format!("{node}.log"))
    }
}

async fn is_in_sync(address: &str) -> Result<bool, Error> {
    let client = Client::connect(address, ClientOptions::default()).await?;
    let (brokers, topics) = (client.list_brokers().await?, client.list_topics().await?);
    let mut partitions = topics.iter().flat_map(|topic| &topic.partitions);
    Ok(brokers.len() == NODES && partitions.all(|it| it.in_sync_replicas.len() == NODES))
}

impl Drop for Cluster {
    fn drop(&mut self) {
        for node in (0..NODES).filter(|_| thread::panicking()) {
            let log = fs::read_to_string(self.log(node)).unwrap_or_default();
            eprintln!("---- node {} ----\n{log}", node + 1);
        }
    }
}
