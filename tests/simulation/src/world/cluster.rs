//! Machines with disks, and the broker processes that live and die on them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use millstream_broker::{
    Broker, BrokerConfig, Clock, ClusterConfig, ConnectionInfo, Endpoint, Error, Network,
};
use millstream_client::{Client, ClientOptions};
use millstream_protocol::NodeId;
use millstream_storage::MemoryDisk;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use super::wires::{Port, Uplink};
use super::{START_MS, Site, Wires, pause_ms, within};

pub(crate) const DATA_DIR: &str = "/data";
const LISTENER: &str = "clients";
const CLIENT_PORT: u16 = 9092;
const ADMIN_SITE: Site = 99;
const RESTART_DELAY_MS: u64 = 1000;

#[derive(Clone)]
pub(crate) struct Cluster {
    pub wires: Wires,
    machines: Arc<Mutex<BTreeMap<Site, Machine>>>,
}

struct Machine {
    disk: MemoryDisk,
    config: BrokerConfig,
    /// Empty for a node that runs alone.
    voters: BTreeMap<NodeId, String>,
    status: watch::Sender<Status>,
    process: Option<(JoinHandle<()>, CancellationToken)>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Status {
    Down,
    Starting,
    Serving,
    /// It has exited by itself with this message, for another reason than its disk.
    Refused(String),
}

fn host(site: Site) -> String {
    format!("machine-{site}")
}

pub(crate) fn peer_address(site: Site) -> String {
    format!("{}:9093", host(site))
}

pub(crate) fn client_address(site: Site) -> String {
    format!("{}:{CLIENT_PORT}", host(site))
}

pub(crate) fn voters(sites: impl IntoIterator<Item = Site>) -> BTreeMap<NodeId, String> {
    sites.into_iter().map(|site| (NodeId(site), peer_address(site))).collect()
}

impl Cluster {
    /// Machines 1 to `nodes`, all stopped, of which those up to `voting` are listed as voters.
    pub(crate) fn new(nodes: u32, voting: u32) -> Self {
        let cluster = Self { wires: Wires::default(), machines: Arc::default() };
        (1..=nodes).for_each(|site| cluster.add_machine(site, voters(1..=voting)));
        cluster
    }

    pub(crate) async fn running(nodes: u32, voting: u32) -> Self {
        let cluster = Self::new(nodes, voting);
        cluster.start_all().await;
        cluster
    }

    pub(crate) fn add_machine(&self, site: Site, voters: BTreeMap<NodeId, String>) {
        let config = BrokerConfig {
            node_id: NodeId(site),
            clock: Clock::starting_at(START_MS),
            is_simulated: true,
            internal_partitions: 2,
            maintenance_interval: Duration::from_secs(5),
            ..BrokerConfig::default()
        };
        let (disk, status) = (MemoryDisk::new(), watch::Sender::new(Status::Down));
        self.machines.lock().insert(site, Machine { disk, config, voters, status, process: None });
    }

    fn with<R>(&self, site: Site, act: impl FnOnce(&mut Machine) -> R) -> R {
        act(self.machines.lock().get_mut(&site).expect("there is such a machine"))
    }

    pub(crate) fn sites(&self) -> Vec<Site> {
        self.machines.lock().keys().copied().collect()
    }

    /// Takes effect at the next start, as does [`list_voters`](Self::list_voters).
    pub(crate) fn configure(&self, site: Site, change: impl FnOnce(&mut BrokerConfig)) {
        self.with(site, |machine| change(&mut machine.config));
    }

    pub(crate) fn list_voters(&self, site: Site, voters: BTreeMap<NodeId, String>) {
        self.with(site, |machine| machine.voters = voters);
    }

    pub(crate) fn config(&self, site: Site) -> BrokerConfig {
        self.with(site, |machine| machine.config.clone())
    }

    pub(crate) fn disk(&self, site: Site) -> MemoryDisk {
        self.with(site, |machine| machine.disk.clone())
    }

    pub(crate) fn status(&self, site: Site) -> Status {
        self.with(site, |machine| machine.status.borrow().clone())
    }

    /// Starts its process unless that is running.
    pub(crate) fn start(&self, site: Site) {
        self.wires.restore_power(site);
        self.with(site, |machine| {
            if machine.process.as_ref().is_none_or(|(task, _)| task.is_finished()) {
                machine.status.send_replace(Status::Starting);
                let stop = CancellationToken::new();
                machine.process =
                    Some((tokio::spawn(self.clone().supervise(site, stop.clone())), stop));
            }
        });
    }

    /// Starts its process, and waits until that serves or is refused.
    pub(crate) async fn try_start(&self, site: Site) -> Status {
        self.start(site);
        let mut status = self.with(site, |machine| machine.status.subscribe());
        let settled = status.wait_for(|status| *status != Status::Starting);
        within(60, format!("node {site} starts"), settled).await.unwrap().clone()
    }

    pub(crate) async fn start_all(&self) {
        self.sites().into_iter().for_each(|site| self.start(site));
        for site in self.sites() {
            assert_eq!(self.try_start(site).await, Status::Serving, "node {site}");
        }
    }

    /// As `kill -9`: what it wrote stays in the machine's cache.
    pub(crate) async fn kill(&self, site: Site) {
        self.wires.end_process(site);
        if let Some((task, _)) = self.with(site, |machine| machine.process.take()) {
            task.abort();
            let _ = task.await;
        }
        self.with(site, |machine| machine.status.send_replace(Status::Down));
    }

    /// As SIGTERM.
    pub(crate) async fn stop(&self, site: Site) {
        if let Some((task, stop)) = self.with(site, |machine| machine.process.take()) {
            stop.cancel();
            within(60, format!("node {site} shuts down"), task).await.unwrap();
        }
        self.kill(site).await;
    }

    /// The machines all lose power at the same instant, and with it part of what was not synced.
    pub(crate) async fn cut_power(&self, sites: &[Site]) {
        for &site in sites {
            self.wires.cut_power(site);
            self.with(site, |machine| machine.disk = machine.disk.crash(fastrand::u64(..)));
        }
        for &site in sites {
            self.kill(site).await;
        }
    }

    pub(crate) async fn replace_disk(&self, site: Site, disk: MemoryDisk) {
        self.cut_power(&[site]).await;
        self.put_disk(site, disk);
    }

    pub(crate) fn put_disk(&self, site: Site, disk: MemoryDisk) {
        self.with(site, |machine| machine.disk = disk);
    }

    /// Starts the broker again whenever its disk keeps it from starting, as a service manager does.
    async fn supervise(self, site: Site, stop: CancellationToken) {
        while let Err(error) = self.serve(site, &stop).await {
            tracing::warn!("node {site} exits: {error}");
            self.wires.end_process(site);
            if !matches!(error, Error::Storage { .. }) {
                self.with(site, |it| it.status.send_replace(Status::Refused(error.to_string())));
                return;
            }
            pause_ms(RESTART_DELAY_MS).await;
        }
    }

    async fn serve(&self, site: Site, stop: &CancellationToken) -> Result<(), Error> {
        let plug = self.wires.plug(site);
        let (clients, endpoint) =
            (plug.listen(client_address(site)), Endpoint { host: host(site), port: CLIENT_PORT });
        let voters = self.with(site, |machine| machine.voters.clone());
        let cluster = (!voters.is_empty()).then(|| ClusterConfig {
            voters,
            address: peer_address(site),
            listeners: [(LISTENER.into(), endpoint.clone())].into(),
            network: Arc::new(plug.listen(peer_address(site))),
        });
        let config = BrokerConfig { cluster, ..self.config(site) };
        let opening = Broker::open(config, Arc::new(self.disk(site)), DATA_DIR);
        let Some(broker) = stop.run_until_cancelled(opening).await.transpose()? else {
            return Ok(());
        };
        broker.add_listener(LISTENER, endpoint);
        self.with(site, |machine| machine.status.send_replace(Status::Serving));
        tokio::select! {
            biased;
            () = stop.cancelled() => broker.shutdown().await,
            error = broker.failed() => Err(error),
            () = accept(&broker, clients) => Ok(()),
        }
    }

    /// For a client on a machine of its own.
    pub(crate) fn uplink(&self, site: Site) -> Uplink {
        let mut bootstrap: Vec<_> =
            self.sites().into_iter().map(|it| client_address(it).into()).collect();
        fastrand::shuffle(&mut bootstrap);
        Uplink { plug: self.wires.plug(site), bootstrap }
    }

    /// A new client with default settings, which no fault is aimed at.
    pub(crate) fn client(&self) -> Client {
        Client::new(self.uplink(ADMIN_SITE), ClientOptions::default())
    }
}

async fn accept(broker: &Broker, port: Port) {
    while let Ok(stream) = port.accept().await {
        tokio::spawn(broker.serve_connection(stream, ConnectionInfo::new(LISTENER, "a client")));
    }
}
