//! The handle that opens, serves and stops a broker.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;
use std::{fmt, io};

use futures::future::join_all;
use millstream_cluster::Refusal;
use millstream_cluster::config::{ConfigLevel, check_config};
use millstream_protocol::ErrorCode;
use millstream_storage::Disk;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpListener;

use crate::catalog::Catalog;
use crate::host::Host;
use crate::node::Node;
use crate::{
    BrokerConfig, Connection, ConnectionInfo, Endpoint, Error, SessionId, maintenance, net,
};

/// A running broker. Clones share it.
///
/// Dropping the last clone without [`shutdown`](Self::shutdown) is the same as a crash: its tasks
/// and connections end, and it never touches its directory again. Connections do not keep it alive.
#[derive(Clone)]
pub struct Broker(Arc<Running>);

struct Running {
    node: Arc<Node>,
    shutting_down: tokio::sync::Mutex<()>,
    _crash_on_drop: CrashOnDrop,
}

struct CrashOnDrop(Arc<Host>);

impl Drop for CrashOnDrop {
    fn drop(&mut self) {
        self.0.tasks.stop();
        self.0.disk.fence();
    }
}

impl Broker {
    /// Opens the log in `dir`, beginning one if there is none. The caller must have locked it.
    ///
    /// This reads only the metadata. Partitions are recovered when they are first used, and the
    /// coordinators in the background, with their requests waiting for them.
    pub async fn open(
        mut config: BrokerConfig,
        disk: Arc<dyn Disk>,
        dir: impl Into<PathBuf>,
    ) -> Result<Self, Error> {
        for (name, value) in &mut config.defaults {
            *value = check_config(ConfigLevel::Broker, name, value)
                .map_err(|it| Error::Config(it.message))?;
        }
        let host = Arc::new(Host::new(config, disk, dir.into()));
        let _crash_on_drop = CrashOnDrop(host.clone());
        let opener = host.clone();
        let catalog = host.blocking(|| Catalog::open(opener)).await?;
        let node = Arc::new(Node::new(host, catalog));

        let background = node.clone();
        node.tasks.spawn(async move {
            let node = &*background;
            tokio::join!(
                node.groups.run_timers(),
                node.transactions.run_timers(),
                maintenance::run(node)
            )
        });
        Ok(Self(Arc::new(Running { node, shutting_down: Default::default(), _crash_on_drop })))
    }

    /// Connects in process: requests and fetched bytes pass without being encoded or copied.
    pub fn connect(&self, info: ConnectionInfo) -> Connection {
        Connection::new(self.0.node.clone(), info)
    }

    /// Speaks Kafka's protocol on `stream` until the peer closes it, it breaks a rule or a limit,
    /// or the broker stops. There is no idle timeout.
    pub fn serve_connection<S: AsyncRead + AsyncWrite>(
        &self,
        stream: S,
        info: ConnectionInfo,
    ) -> impl Future<Output = io::Result<()>> + use<S> {
        let node = &self.0.node;
        let served = node.tasks.until_stopped(net::serve(node, stream, info, None));
        async move { served.await.unwrap_or(Ok(())) }
    }

    /// Sets the address that clients of listener `name` are told to use. Without one, a TCP
    /// listener advertises the address it is bound to, and any other its name with port 0.
    pub fn add_listener(&self, name: impl Into<Arc<str>>, advertised: Endpoint) {
        self.0.node.listeners.advertise(name.into(), advertised);
    }

    /// Accepts connections to `socket` as listener `name`, in the background, until the broker stops.
    pub fn serve_tcp(&self, name: impl Into<Arc<str>>, socket: TcpListener) {
        let node = &self.0.node;
        let (tasks, accept) = (node.tasks.clone(), net::accept(node.clone(), name.into(), socket));
        node.tasks.spawn(async move { tasks.until_draining(accept).await });
    }

    /// The sessions that have a group member or a transactional producer, also from before a restart.
    pub async fn sessions(&self) -> Result<Vec<SessionId>, Error> {
        self.coordinate(|node| async move {
            let members = node.groups.gather(|groups, _| groups.sessions().collect()).await?;
            let producers = node.transactions.sessions().await?;
            Ok(members.into_iter().chain(producers).collect::<BTreeSet<_>>().into_iter().collect())
        })
        .await
    }

    /// Fences the session's transactional producers, aborting their open transactions, and removes
    /// its members from their groups, static ones too.
    ///
    /// If the broker restarts before such a group has rebalanced, the session is listed again.
    pub async fn end_session(&self, session: SessionId) -> Result<(), Error> {
        self.coordinate(move |node| async move {
            // Transactions go first, so that whoever takes over the partitions finds them settled.
            let aborted = node.transactions.end_session(session).await;
            let removed = node.groups.on_each(|groups, out| groups.end_session(session, out)).await;
            aborted.and(removed.into_iter().collect())
        })
        .await
    }

    /// Runs `work` to its end even if the caller stops waiting.
    async fn coordinate<T, F>(&self, work: impl FnOnce(Arc<Node>) -> F) -> Result<T, Error>
    where
        T: Send + 'static,
        F: Future<Output = Result<T, ErrorCode>> + Send + 'static,
    {
        let done = self.0.node.tasks.spawn(work(self.0.node.clone())).await;
        done.ok().flatten().ok_or(Error::Stopped)?.map_err(Error::Coordinator)
    }

    /// Answers the requests that it has read and closes every connection, does some of the
    /// maintenance that is due, and syncs and checkpoints every open partition.
    ///
    /// Afterwards the broker never touches its directory again.
    pub async fn shutdown(&self) -> Result<(), Error> {
        let node = &self.0.node;
        let _one_at_a_time = self.0.shutting_down.lock().await;
        if node.tasks.is_stopped() {
            return Ok(());
        }
        let patience = node.config.network.drain_timeout;
        if tokio::time::timeout(patience, node.tasks.drain()).await.is_err() {
            tracing::warn!("closing connections that have not finished within {patience:?}");
        }
        node.tasks.stop();
        node.tasks.join().await;
        maintenance::before_shutdown(node).await;

        let stopped = Refusal::new(ErrorCode::NOT_LEADER_OR_FOLLOWER, Error::Stopped.to_string());
        let view = node.catalog.view();
        let closed =
            join_all(view.partitions().map(|partition| partition.close(stopped.clone()))).await;
        let disk = node.disk.clone();
        node.blocking(move || disk.fence()).await;
        closed
            .into_iter()
            .collect::<Result<(), _>>()
            .map_err(|refusal| Error::storage(node, refusal))
    }
}

impl fmt::Debug for Broker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Broker").field("dir", &self.0.node.dir).finish_non_exhaustive()
    }
}
