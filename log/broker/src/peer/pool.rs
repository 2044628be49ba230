//! Where the other nodes are, and idle connections to them.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::time::Duration;

use millstream_cluster::Metadata;
use millstream_protocol::NodeId;
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use tokio::sync::Semaphore;

use super::{Hello, Link, Request};
use crate::host::Host;
use crate::net::within;
use crate::quorum::Identity;

const DIAL_TIMEOUT: Duration = Duration::from_secs(1);
const MAX_IDLE_LINKS_PER_NODE: usize = 16;
/// Each takes a connection.
const MAX_CLIENTS_CALLS_PER_NODE: usize = 64;

/// This node's identity, and its connections to others.
pub(crate) struct Peers {
    host: Arc<Host>,
    identity: Mutex<Identity>,
    known: Mutex<BTreeMap<NodeId, Peer>>,
}

struct Peer {
    /// As the node gave it lately, as it registered, as the log had it when that was opened, and as
    /// it was listed. Any may be outdated.
    addresses: [Option<String>; 4],
    failed_dials: usize,
    refuses: bool,
    idle: Vec<Link>,
    clients_calls: Arc<Semaphore>,
}

const GIVEN: usize = 0;
const REGISTERED: usize = 1;
const STORED: usize = 2;
const LISTED: usize = 3;

impl Peers {
    pub(crate) fn new(host: Arc<Host>, identity: Identity) -> Self {
        let peers = Self { host, identity: Mutex::new(identity), known: Mutex::default() };
        for (id, address) in peers.host.config.cluster.iter().flat_map(|it| &it.voters) {
            peers.with(*id, |peer| peer.addresses[LISTED] = Some(address.clone()));
        }
        peers
    }

    pub(crate) fn identity(&self) -> Identity {
        *self.identity.lock()
    }

    pub(crate) fn set_identity(&self, identity: Identity) {
        *self.identity.lock() = identity;
        self.known.lock().values_mut().for_each(|peer| peer.idle.clear());
    }

    pub(super) fn hello(&self) -> Hello {
        let Identity { node, disk, lineage } = self.identity();
        let address = self.host.config.cluster.as_ref().map(|it| it.address.clone());
        Hello { node, disk, run: self.host.run, address: address.unwrap_or_default(), lineage }
    }

    fn with<R>(&self, node: NodeId, act: impl FnOnce(&mut Peer) -> R) -> R {
        act(self.known.lock().entry(node).or_insert_with(|| Peer {
            addresses: Default::default(),
            failed_dials: 0,
            refuses: false,
            idle: Vec::new(),
            clients_calls: Arc::new(Semaphore::new(MAX_CLIENTS_CALLS_PER_NODE)),
        }))
    }

    /// Notes where a node of this cluster has just been.
    pub(crate) fn met(&self, hello: &Hello) {
        self.with(hello.node, |peer| {
            peer.addresses[GIVEN] = Some(hello.address.clone());
            (peer.failed_dials, peer.refuses) = (0, false);
        });
    }

    pub(crate) fn note_registrations(&self, metadata: &Metadata) {
        self.note_addresses(metadata, REGISTERED);
    }

    /// Notes registrations that are stored, but not known to be committed. Learning that they are
    /// may take the votes of those very nodes.
    pub(crate) fn note_stored_registrations(&self, metadata: &Metadata) {
        self.note_addresses(metadata, STORED);
    }

    fn note_addresses(&self, metadata: &Metadata, slot: usize) {
        for node in metadata.nodes().filter(|node| node.profile.address.is_some()) {
            self.with(node.id, |it| it.addresses[slot].clone_from(&node.profile.address));
        }
    }

    /// Whether the last word from `node`'s machine was that nothing listens at its address.
    pub(crate) fn refuses(&self, node: NodeId) -> bool {
        self.with(node, |peer| peer.refuses)
    }

    /// Connects to whichever node is at `address`.
    pub(crate) async fn dial_address(&self, address: &str) -> io::Result<Link> {
        let cluster = self.host.config.cluster.as_ref().filter(|_| !self.host.tasks.is_stopped());
        let network = &cluster.ok_or(ErrorKind::NotConnected)?.network;
        let stream = within(Some(DIAL_TIMEOUT), network.dial(address)).await??;
        Link::open(stream, &self.hello(), DIAL_TIMEOUT).await
    }

    /// A connection of the caller's own to a node of this cluster.
    pub(crate) async fn dial(&self, node: NodeId) -> io::Result<Link> {
        let address = self.with(node, |peer| {
            let addresses: Vec<_> = peer.addresses.iter().flatten().collect();
            addresses.get(peer.failed_dials % addresses.len().max(1)).copied().cloned()
        });
        let address = address.ok_or_else(|| io::Error::other("its address is not known"))?;
        let dialled = self.dial_address(&address).await.and_then(|link| {
            let is_expected =
                link.peer.node == node && link.peer.lineage == self.identity().lineage;
            is_expected.then_some(link).ok_or_else(|| {
                io::Error::other(format!(
                    "the node at {address} is not node {node} of this cluster"
                ))
            })
        });
        self.with(node, |peer| {
            let failure = dialled.as_ref().err().map(io::Error::kind);
            peer.failed_dials += usize::from(failure.is_some());
            peer.refuses = failure == Some(ErrorKind::ConnectionRefused)
                && peer.addresses[REGISTERED].as_ref() == Some(&address);
        });
        dialled
    }

    /// Sends `request`, and fails if the other node is silent for `patience`.
    pub(crate) async fn call<R: DeserializeOwned>(
        &self,
        node: NodeId,
        request: &Request,
        patience: Duration,
    ) -> io::Result<R> {
        if self.host.tasks.is_stopped() {
            return Err(ErrorKind::NotConnected.into());
        }
        let mut doubt = Doubt { peers: self, node: Some(node) };
        let mut idle = self.with(node, |peer| peer.idle.pop());
        loop {
            let was_idle = idle.is_some();
            let mut link = match idle.take() {
                Some(link) => link,
                None => self.dial(node).await?,
            };
            match link.call(request, patience).await {
                // The node may have closed it meanwhile, or restarted.
                Err(error) if was_idle && error.kind() != ErrorKind::TimedOut => {}
                Err(error) => return Err(error),
                Ok(answer) => {
                    doubt.node = None;
                    self.with(node, |peer| {
                        peer.idle
                            .extend((peer.idle.len() < MAX_IDLE_LINKS_PER_NODE).then_some(link));
                    });
                    return Ok(answer);
                }
            }
        }
    }

    /// As [`call`](Self::call), for requests of which clients can cause any number at once.
    pub(crate) async fn call_in_turn<R: DeserializeOwned>(
        &self,
        node: NodeId,
        request: &Request,
        patience: Duration,
    ) -> io::Result<R> {
        let calls = self.with(node, |peer| peer.clients_calls.clone());
        let _turn = within(Some(patience), calls.acquire()).await?;
        self.call(node, request, patience).await
    }
}

/// Drops a node's idle connections when a call fails or is given up, since each of them would
/// otherwise take its own timeout to be found dead.
struct Doubt<'a> {
    peers: &'a Peers,
    node: Option<NodeId>,
}

impl Drop for Doubt<'_> {
    fn drop(&mut self) {
        if let Some(node) = self.node {
            self.peers.with(node, |peer| peer.idle.clear());
        }
    }
}
