//! The handle that opens, serves and stops a broker.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use futures::FutureExt;
use futures::future::{BoxFuture, join_all};
use millstream_cluster::config::{ConfigLevel, check_config};
use millstream_cluster::{NewTopic, Refusal};
use millstream_metrics::Report;
use millstream_protocol::{ErrorCode, NodeId};
use millstream_storage::Disk;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpListener;

use crate::catalog::Catalog;
use crate::control::{self, Control};
use crate::host::Host;
use crate::node::Node;
use crate::peer::{Request, Server};
use crate::quorum::{Identity, Quorum, note_clean_run};
use crate::{
    BrokerConfig, Connection, ConnectionInfo, Endpoint, Error, ListenerSecurity, PeerStream,
    SessionId, maintenance, metrics, net, replication,
};

const RELAY_TIMEOUT: Duration = Duration::from_secs(2);

/// A client's way to one node of the cluster.
pub enum Route {
    /// It is this node.
    Here(Connection),
    /// It is another, which speaks Kafka's protocol on this stream.
    Relayed(Box<dyn PeerStream>),
}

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

struct CrashOnDrop(Arc<Host>, Option<Arc<Quorum>>);

impl Drop for CrashOnDrop {
    fn drop(&mut self) {
        self.0.tasks.stop();
        self.1.as_ref().inspect(|quorum| quorum.stop());
        self.0.disk.fence();
    }
}

impl Broker {
    /// Opens the log in `dir`, beginning one if there is none. The caller must have locked it.
    ///
    /// This reads only the metadata. Partitions are recovered when they are first used, and the
    /// coordinators in the background, with their requests waiting for them.
    ///
    /// A node of a cluster waits here until it has joined, for which most voters must be running.
    pub async fn open(
        config: BrokerConfig,
        disk: Arc<dyn Disk>,
        dir: impl Into<PathBuf>,
    ) -> Result<Self, Error> {
        Self::start(config, disk, dir.into()).await
    }

    #[inline(never)]
    fn start(
        mut config: BrokerConfig,
        disk: Arc<dyn Disk>,
        dir: PathBuf,
    ) -> BoxFuture<'static, Result<Self, Error>> {
        Box::pin(async move {
            for (name, value) in &mut config.defaults {
                *value = check_config(ConfigLevel::Broker, name, value)
                    .map_err(|it| Error::Config(it.message))?;
            }
            let host = Arc::new(Host::new(config, disk, dir));
            let mut crash_on_drop = CrashOnDrop(host.clone(), None);
            let quorum = control::open_quorum(&host).await?;
            crash_on_drop.1 = Some(quorum.clone());
            let control = Control::new(host.clone(), quorum.clone());
            let mut server = None;
            if let Some(cluster) = &host.config.cluster {
                server = Some(Server::start(control.clone(), cluster.network.clone()));
                let chores = control.clone();
                host.tasks.spawn(async move { chores.run_chores().await });
                control.join(cluster).boxed().await?;
            } else {
                control::run_alone(&control).boxed().await?;
            }
            // Metadata from before its registration would have it lead what it led in an earlier run.
            let state = quorum.applied();
            control.own_epoch(&state)?;
            let node = Arc::new(Node::new(host, Catalog::new(control, &state)));
            spawn(&node, async |node| node.catalog.follow_quorum().await);
            spawn(&node, async |node| {
                let (groups, transactions) =
                    (node.groups.run_timers(), node.transactions.run_timers());
                tokio::join!(
                    groups,
                    transactions,
                    node.catalog.keep_swept(),
                    maintenance::run(&node)
                );
            });
            let running =
                Running { node, shutting_down: Default::default(), _crash_on_drop: crash_on_drop };
            let broker = Self(Arc::new(running));
            if let Some(server) = server {
                broker.take_part(&server).await?;
            }
            Ok(broker)
        })
    }

    /// The node that the log in `dir` belongs to, if it has been begun and can be read.
    pub fn stored_node_id(disk: &dyn Disk, dir: &Path) -> Option<NodeId> {
        Some(Identity::load(disk, dir).ok()??.node)
    }

    /// Begins the work of a node of a cluster, and waits until the controller trusts it with any.
    async fn take_part(&self, server: &Server) -> Result<(), Error> {
        let node = &self.0.node;
        server.serve_partitions(node.clone());
        // Replicas may have moved away while it was down.
        node.sweep_is_due.notify_one();
        spawn(node, async |node| node.catalog.control.send_heartbeats(&node.catalog).await);
        spawn(node, async |node| replication::run(&node).await);
        tokio::select! {
            biased;
            error = self.failed() => Err(error),
            _ = node.catalog.until(|view| view.metadata.is_active(node.config.node_id)) => Ok(()),
        }
    }

    /// Waits until its cluster no longer accepts it, as when another process has taken its id.
    /// It then serves nothing, and should be shut down.
    pub async fn failed(&self) -> Error {
        let mut failure = self.0.node.failure.subscribe();
        let failure = failure.wait_for(Option::is_some).await.ok().and_then(|it| it.clone());
        failure.map_or(Error::Stopped, Error::Refused)
    }

    /// Connects in process: requests and fetched bytes pass without being encoded or copied.
    pub fn connect(&self, info: ConnectionInfo) -> Connection {
        Connection::new(self.0.node.clone(), info)
    }

    /// Connects to the node that advertises `address` on the listener of `info`, or for `None` to
    /// this one. It goes through the ports for nodes, so it needs no credentials of the client's.
    pub async fn route(&self, address: Option<&str>, info: ConnectionInfo) -> io::Result<Route> {
        let (node, view) = (&self.0.node, self.0.node.catalog.view());
        let advertises = |id: &NodeId| {
            node.endpoint_of(*id, &view.metadata, &info)
                .is_some_and(|it| Some(&*it.to_string()) == address)
        };
        let other = view.metadata.nodes().map(|it| it.id).find(advertises);
        let Some(other) = other.filter(|id| *id != node.config.node_id) else {
            return Ok(Route::Here(self.connect(info)));
        };
        let mut link = node.catalog.control.quorum.peers.dial(other).await?;
        let (listener, peer) = (info.listener.to_string(), info.peer.to_string());
        link.call::<()>(
            &Request::Relay { listener, peer, admission: info.admission },
            RELAY_TIMEOUT,
        )
        .await?;
        Ok(Route::Relayed(link.into_stream()))
    }

    /// What it has counted, and the state of its partitions, groups and cluster.
    #[inline(never)]
    pub fn metrics(&self) -> BoxFuture<'_, Report> {
        Box::pin(metrics::report(&self.0.node))
    }

    /// Creates a topic under the id that it had in a backup.
    pub async fn restore_topic(&self, topic: &NewTopic) -> Result<(), Error> {
        let created =
            self.0.node.catalog.change(|controller| Ok((controller.create_topic(topic)?, ())));
        created.boxed().await.map_err(|refusal| Error::Refused(refusal.message))
    }

    /// Why clients should not be sent here, if so.
    pub fn check_ready(&self) -> Result<(), String> {
        let node = &self.0.node;
        node.check_not_cut_off().map_err(|refusal| refusal.message)?;
        let is_active = node.catalog.view().metadata.is_active(node.config.node_id);
        (is_active && !node.tasks.is_stopped())
            .then_some(())
            .ok_or("the node is fenced or stopping".into())
    }

    /// Why another node should not be stopped yet: this one is not ready, or has replicas that are
    /// behind their leaders. Those that it is being given do not count.
    pub fn check_in_sync(&self) -> Result<(), String> {
        self.check_ready()?;
        let (view, id) = (self.0.node.catalog.view(), self.0.node.config.node_id);
        let behind = view.metadata.partitions().filter(|(_, state)| {
            let is_new =
                state.reassignment.as_ref().is_some_and(|it| it.adding().any(|it| it == id));
            state.leader.is_some()
                && state.replicas.contains(&id)
                && !is_new
                && !state.in_sync_replicas.contains(&id)
        });
        match behind.count() {
            0 => Ok(()),
            count => Err(format!("{count} of the node's replicas are catching up")),
        }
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
        self.serve_secured(name, socket, ListenerSecurity::default());
    }

    /// As [`serve_tcp`](Self::serve_tcp), with TLS or logins.
    pub fn serve_secured(
        &self,
        name: impl Into<Arc<str>>,
        socket: TcpListener,
        security: ListenerSecurity,
    ) {
        let node = &self.0.node;
        let (tasks, accept) =
            (node.tasks.clone(), net::accept(node.clone(), name.into(), socket, security));
        node.tasks.spawn(async move { tasks.until_draining(accept).await });
    }

    /// The sessions that have a group member or a transactional producer, also from before a restart.
    #[inline(never)]
    pub fn sessions(&self) -> BoxFuture<'_, Result<Vec<SessionId>, Error>> {
        Box::pin(async move {
            self.coordinate(|node| async move {
                let members = node.groups.gather(|groups, _| groups.sessions().collect()).await?;
                let producers = node.transactions.sessions().await?;
                Ok(members
                    .into_iter()
                    .chain(producers)
                    .collect::<BTreeSet<_>>()
                    .into_iter()
                    .collect())
            })
            .await
        })
    }

    /// Fences the session's transactional producers, aborting their open transactions, and removes
    /// its members from their groups, static ones too.
    ///
    /// If the broker restarts before such a group has rebalanced, the session is listed again.
    #[inline(never)]
    pub fn end_session(&self, session: SessionId) -> BoxFuture<'_, Result<(), Error>> {
        Box::pin(async move {
            self.coordinate(move |node| async move {
                // Transactions go first, so that whoever takes over the partitions finds them settled.
                let aborted = node.transactions.end_session(session).await;
                let removed =
                    node.groups.on_each(|groups, out| groups.end_session(session, out)).await;
                aborted.and(removed.into_iter().collect())
            })
            .await
        })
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

    /// Hands what it leads to other nodes, answers the requests that it has read and closes every
    /// connection, does some of the maintenance that is due, and syncs and checkpoints every open partition.
    ///
    /// Afterwards the broker never touches its directory again.
    #[inline(never)]
    pub fn shutdown(&self) -> BoxFuture<'_, Result<(), Error>> {
        Box::pin(async move {
            let node = &self.0.node;
            let _one_at_a_time = self.0.shutting_down.lock().await;
            if node.tasks.is_stopped() {
                return Ok(());
            }
            let control = &node.catalog.control;
            control.leave(&node.catalog).boxed().await;
            let patience = node.config.network.drain_timeout;
            if tokio::time::timeout(patience, node.tasks.drain()).await.is_err() {
                tracing::warn!("closing connections that have not finished within {patience:?}");
            }
            node.tasks.stop();
            control.quorum.stop();
            node.tasks.join().await;
            maintenance::before_shutdown(node).await;

            let stopped =
                Refusal::new(ErrorCode::NOT_LEADER_OR_FOLLOWER, Error::Stopped.to_string());
            let view = node.catalog.view();
            let has_failed =
                view.partitions().any(|partition| partition.unreported_fault().is_some());
            let closed =
                join_all(view.partitions().map(|partition| partition.close(stopped.clone()))).await;
            let is_clean = !has_failed && closed.iter().all(Result::is_ok);
            let host = node.host.clone();
            let fenced = node.blocking(move || {
                // Without this note the next run counts as following a crash, which is always safe.
                if is_clean
                    && !host.is_alone()
                    && let Err(error) = note_clean_run(&host)
                {
                    tracing::warn!("cannot note that the shutdown was clean: {error}");
                }
                host.disk.fence();
            });
            fenced.await;
            closed
                .into_iter()
                .collect::<Result<(), _>>()
                .map_err(|refusal| Error::storage(node, refusal))
        })
    }
}

fn spawn<F>(node: &Arc<Node>, work: impl FnOnce(Arc<Node>) -> F)
where
    F: Future<Output = ()> + Send + 'static,
{
    node.tasks.spawn(work(node.clone()));
}

impl fmt::Debug for Broker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Broker").field("dir", &self.0.node.dir).finish_non_exhaustive()
    }
}
