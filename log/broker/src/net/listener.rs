//! Named listeners, and the TCP accept loop.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::sync::Arc;
use std::time::Duration;

use millstream_cluster::Endpoint;
use parking_lot::RwLock;
use tokio::net::TcpListener;
use tokio::sync::Semaphore;

use crate::ConnectionInfo;
use crate::node::Node;

/// Accepting fails when file descriptors run out, and would fail again at once.
pub(crate) const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(50);

pub(crate) struct Listeners {
    advertised: RwLock<BTreeMap<Arc<str>, Endpoint>>,
    max_connections: usize,
    connection_slots: Arc<Semaphore>,
}

impl Listeners {
    pub(crate) fn new(max_connections: usize) -> Self {
        let slots = Semaphore::new(max_connections.min(Semaphore::MAX_PERMITS));
        Self { advertised: RwLock::default(), max_connections, connection_slots: Arc::new(slots) }
    }

    pub(crate) fn advertise(&self, name: Arc<str>, endpoint: Endpoint) {
        self.advertised.write().insert(name, endpoint);
    }

    /// A listener that is not on the network goes by its name, with port 0.
    pub(crate) fn endpoint(&self, name: &str) -> Endpoint {
        let advertised = self.advertised.read().get(name).cloned();
        advertised.unwrap_or_else(|| Endpoint { host: name.into(), port: 0 })
    }
}

/// Serves each connection to `socket` on a task of its own, until cancelled.
pub(crate) async fn accept(node: Arc<Node>, name: Arc<str>, socket: TcpListener) {
    if let Ok(address) = socket.local_addr() {
        node.listeners.advertised.write().entry(name.clone()).or_insert(address.into());
    }
    let idle_timeout = Some(node.config.network.idle_timeout);
    loop {
        let (stream, peer) = match socket.accept().await {
            Ok(accepted) => accepted,
            Err(error) => {
                tracing::warn!(listener = %name, "cannot accept a connection: {error}");
                tokio::time::sleep(ACCEPT_RETRY_DELAY).await;
                continue;
            }
        };
        let Ok(slot) = node.listeners.connection_slots.clone().try_acquire_owned() else {
            let (limit, fix) =
                (node.listeners.max_connections, "raise max.connections or ulimit -n");
            tracing::warn!(%peer, "refusing a connection past the limit of {limit}; {fix}");
            continue;
        };
        // Kafka's tools expect a member's host in Java's notation.
        let info = ConnectionInfo::new(name.clone(), format!("/{}", peer.ip()));
        if let Err(error) = stream.set_nodelay(true) {
            tracing::debug!(%peer, "responses may be delayed: {error}");
        }
        let served = super::serve(&node, stream, info, idle_timeout);
        node.tasks.spawn(async move {
            let _slot = slot;
            match served.await {
                Err(error)
                    if matches!(error.kind(), ErrorKind::InvalidData | ErrorKind::Unsupported) =>
                {
                    tracing::warn!(%peer, "closing a connection: {error}");
                }
                Err(error) => tracing::debug!(%peer, "a connection ended: {error}"),
                Ok(()) => {}
            }
        });
    }
}
