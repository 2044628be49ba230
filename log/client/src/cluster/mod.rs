//! The client's view of a cluster: connections, routes and retries.

mod any_broker;
mod departure;
mod epochs;
mod link;
mod metadata;
mod pool;
mod retry;
mod routing;

use std::fmt;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::time::Instant;

pub(crate) use link::Link;
pub(crate) use metadata::Leader;
pub use metadata::{BrokerDescription, PartitionDescription, TopicDescription};
pub(crate) use retry::Retry;
pub(crate) use routing::Target;

use crate::{ClientConfig, Result, Tcp, Transport};

/// A broker's advertised `host:port`.
pub(crate) type Address = Arc<str>;

/// A handle to one cluster. Cheap to clone; clones share connections and metadata.
///
/// Calls follow leaders and coordinators as they move, and retry what may yet succeed within the
/// timeouts of [`ClientConfig`].
#[derive(Clone)]
pub struct Client(Arc<Shared>);

struct Shared {
    transport: Box<dyn Transport>,
    config: ClientConfig,
    metadata: Mutex<metadata::Cache>,
    pools: pool::Pools,
    /// When any broker last answered anything.
    last_contact: Mutex<Instant>,
}

impl Client {
    /// Connects over TCP to one or more `host:port`, separated by commas, and returns once the
    /// cluster has answered. Any of them leads to the whole cluster.
    pub async fn connect(bootstrap: &str, config: ClientConfig) -> Result<Self> {
        let client = Self::new(Tcp::new(bootstrap)?, config);
        client.brokers().await?;
        Ok(client)
    }

    /// Makes a client, which connects when it is first used.
    #[doc(hidden)]
    pub fn new(transport: impl Transport, config: ClientConfig) -> Self {
        Self(Arc::new(Shared {
            transport: Box::new(transport),
            config,
            metadata: Mutex::default(),
            pools: pool::Pools::default(),
            last_contact: Mutex::new(Instant::now()),
        }))
    }

    pub(crate) fn config(&self) -> &ClientConfig {
        &self.0.config
    }

    pub(crate) fn transport(&self) -> &dyn Transport {
        &*self.0.transport
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Client").field(&self.transport().describe()).finish()
    }
}

pub(crate) fn address(host: &str, port: i32) -> Address {
    if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") }.into()
}
