//! The parts of a running broker, as request handlers see them.

use std::ops::Deref;
use std::sync::Arc;

use millstream_cluster::{OFFSETS_TOPIC, TRANSACTIONS_TOPIC};
use millstream_storage::Disk;

use crate::ConnectionInfo;
use crate::catalog::Catalog;
use crate::coordinator::Coordinator;
use crate::group::Groups;
use crate::host::Host;
use crate::net::Listeners;
use crate::transaction::TransactionCoordinator;

pub(crate) struct Node {
    pub host: Arc<Host>,
    pub catalog: Arc<Catalog>,
    pub groups: Arc<Coordinator<Groups>>,
    pub transactions: TransactionCoordinator,
    pub listeners: Listeners,
}

impl Node {
    pub(crate) fn new(host: Arc<Host>, catalog: Catalog) -> Self {
        let (config, view, catalog) = (&host.config, catalog.view(), Arc::new(catalog));
        let groups = Arc::new(Coordinator::new(
            view.partitions_of(OFFSETS_TOPIC),
            config.groups,
            config.clock,
        ));
        let shards = Coordinator::new(
            view.partitions_of(TRANSACTIONS_TOPIC),
            config.transactions,
            config.clock,
        );
        let transactions = TransactionCoordinator::new(shards, catalog.clone(), groups.clone());
        // Connections that took every descriptor would fail other clients' reads and writes.
        let listeners =
            Listeners::new(config.network.max_connections.min(host.disk.spare_descriptors()));
        Self { host, catalog, groups, transactions, listeners }
    }

    /// This node's id, host and port, as the client on `connection` must use them.
    pub(crate) fn address_for(&self, connection: &ConnectionInfo) -> (i32, String, i32) {
        let endpoint = self.listeners.endpoint(&connection.listener);
        (self.config.node_id.0 as i32, endpoint.host, endpoint.port.into())
    }
}

impl Deref for Node {
    type Target = Host;

    fn deref(&self) -> &Host {
        &self.host
    }
}
