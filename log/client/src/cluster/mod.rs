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
use std::time::Duration;

use millstream_protocol::messages::SaslHandshakeRequest;
use parking_lot::Mutex;
use tokio::time::Instant;

pub(crate) use link::Link;
pub(crate) use metadata::Leader;
pub use metadata::{BrokerDescription, PartitionMetadata, TopicMetadata};
pub(crate) use retry::Retry;
pub(crate) use routing::Target;

use crate::{ClientOptions, Login, Result, Tcp, Transport};

/// A broker's advertised `host:port`.
pub(crate) type Address = Arc<str>;

/// A handle to one cluster. Cheap to clone; clones share connections and metadata.
///
/// Calls follow leaders and coordinators as they move, and retry what may yet succeed within the
/// timeouts of [`ClientOptions`].
#[derive(Clone)]
pub struct Client(Arc<Shared>);

struct Shared {
    transport: Arc<dyn Transport>,
    options: ClientOptions,
    metadata: Mutex<metadata::Cache>,
    pools: pool::Pools,
    /// When any broker last answered anything.
    last_contact: Mutex<Instant>,
}

impl Client {
    /// Connects over TCP to one or more `host:port`, separated by commas, and returns once the
    /// cluster has answered. Any of them leads to the whole cluster.
    pub async fn connect(bootstrap: &str, options: ClientOptions) -> Result<Self> {
        let client = Self::over_tcp(bootstrap, options)?;
        client.list_brokers().await?;
        Ok(client)
    }

    /// As [`connect`](Self::connect), but it connects when it is first used.
    #[doc(hidden)]
    pub fn over_tcp(bootstrap: &str, options: ClientOptions) -> Result<Self> {
        Ok(Self::new(Tcp::new(bootstrap)?.with_tls(options.security.load_tls()?), options))
    }

    /// Makes a client, which connects when it is first used.
    #[doc(hidden)]
    pub fn new(transport: impl Transport, options: ClientOptions) -> Self {
        Self::sharing(Arc::new(transport), options)
    }

    /// Another client of the same cluster, which has logged in as `user`.
    #[doc(hidden)]
    pub async fn log_in_as(&self, user: &str, password: &str) -> Result<Self> {
        self.log_in_with(Login::like(self.options().security.login.as_ref(), user, password)).await
    }

    /// The same with a mechanism of the caller's choice.
    #[doc(hidden)]
    pub async fn log_in_with(&self, login: Login) -> Result<Self> {
        let mut options = self.options().clone();
        options.security.login = Some(login);
        let client = Self::sharing(self.0.transport.clone(), options);
        client.list_brokers().await.map(|_| client)
    }

    /// Whether its login would still be taken on a new connection.
    #[doc(hidden)]
    pub async fn log_in_again(&self) -> Result<()> {
        Self::sharing(self.0.transport.clone(), self.options().clone())
            .list_brokers()
            .await
            .map(drop)
    }

    /// The user whose password it logs in with.
    #[doc(hidden)]
    pub fn user(&self) -> Option<&str> {
        self.options().security.login.as_ref()?.names().1
    }

    /// Whether the cluster lets users log in where this client connects.
    #[doc(hidden)]
    pub async fn takes_logins(&self) -> Result<bool> {
        if self.options().security.login.is_some() {
            return Ok(true);
        }
        let mut link = Link::open(self, None).await?;
        // A broker answers this with the mechanisms that it has, and counts no failed login.
        let offer = link.call(SaslHandshakeRequest::default(), Duration::ZERO).await?;
        Ok(!offer.mechanisms.is_empty())
    }

    fn sharing(transport: Arc<dyn Transport>, options: ClientOptions) -> Self {
        Self(Arc::new(Shared {
            transport,
            options,
            metadata: Mutex::default(),
            pools: pool::Pools::default(),
            last_contact: Mutex::new(Instant::now()),
        }))
    }

    pub(crate) fn options(&self) -> &ClientOptions {
        &self.0.options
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
