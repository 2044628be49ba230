//! A handle to a log, wherever it is.

use std::sync::{Arc, Weak};
use std::time::Duration;
use std::{fmt, io};

use futures::FutureExt;
use futures::future::BoxFuture;
use millstream_broker::{Broker, BrokerConfig, ConnectionInfo, SessionId};
use millstream_client::{Client, ClientOptions, Connection, Security, Transport, connection_over};
use millstream_core::{Error, ErrorKind};
use millstream_storage::MemoryDisk;
use tokio::time::timeout;

use crate::directory::{Directory, IfMissing, LISTENER, Link, from_broker};
use crate::host;
use crate::location::{Location, Resolved};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);
/// Lets the client give up first, because its error says why.
const LAST_ATTEMPT: Duration = Duration::from_secs(1);

/// A set of topics: in a directory, in a cluster or in memory. Clones share it.
///
/// The first process to open a directory owns it and runs the broker. Others attach to that one,
/// and one of them takes over when it exits. Dropping the last clone releases the directory;
/// [`close`](Self::close) does so without leaving a recovery to the next opening.
///
/// ```
/// # use millstream_log::{Log, NewTopic};
/// # #[tokio::main] async fn main() -> Result<(), millstream_core::Error> {
/// # let directory = tempfile::tempdir()?;
/// let log = Log::open(directory.path()).await?;
/// log.create_topic(NewTopic::new("edits").partitions(4)).await?;
///
/// let attached = Log::open(directory.path()).await?;
/// log.close().await?;
/// assert_eq!(attached.list_topics().await?, ["edits"]);
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Log(Arc<Opened>);

struct Opened {
    client: Client,
    home: Home,
}

enum Home {
    Directory(Arc<Directory>),
    Memory(Broker),
    Cluster,
    /// It is this one, with another user's client.
    Shared(Log),
}

/// How to open a [`Log`].
#[derive(Clone, Debug)]
#[must_use]
pub struct LogOptions {
    if_missing: IfMissing,
    timeout: Duration,
    client: ClientOptions,
    security: Option<Security>,
}

impl Log {
    /// Connects to a cluster, or opens a directory and creates it if need be. See [`Location`].
    ///
    /// A directory that holds anything but a log is refused and left as it is.
    pub async fn open(location: impl Into<Location>) -> Result<Self, Error> {
        Self::options().open(location).await
    }

    /// Like [`open`](Self::open), but a directory that is not a log yet is `NotFound`.
    pub async fn open_existing(location: impl Into<Location>) -> Result<Self, Error> {
        Self::options().create(false).open(location).await
    }

    /// The settings that [`open`](Self::open) uses, to change.
    pub fn options() -> LogOptions {
        let client = ClientOptions::default();
        LogOptions {
            if_missing: IfMissing::Create,
            timeout: DEFAULT_TIMEOUT,
            client,
            security: None,
        }
    }

    /// An empty log that never touches a disk, for tests.
    pub async fn in_memory() -> Result<Self, Error> {
        let broker = Broker::open(BrokerConfig::default(), Arc::new(MemoryDisk::new()), "/log");
        let broker = broker.await.map_err(from_broker)?;
        let transport = ToMemory(broker.clone(), SessionId::random());
        let client = Client::new(transport, ClientOptions::default());
        Ok(Self(Arc::new(Opened { client, home: Home::Memory(broker) })))
    }

    /// Syncs, checkpoints and releases a directory, for every clone. Finish its streams first:
    /// they fail from here on. A cluster has nothing to close.
    pub async fn close(&self) -> Result<(), Error> {
        match &self.0.home {
            Home::Directory(directory) => directory.close().await,
            Home::Memory(broker) => broker.shutdown().await.map_err(from_broker),
            Home::Cluster | Home::Shared(_) => Ok(()),
        }
    }

    /// The Kafka client behind it, which works for as long as a clone of this log lives.
    pub fn client(&self) -> &Client {
        &self.0.client
    }

    /// Where it keeps its data. A directory's path is absolute.
    pub(crate) fn home(&self) -> host::Home<'_> {
        match &self.0.home {
            Home::Directory(directory) => host::Home::Directory(directory.path()),
            Home::Memory(_) => host::Home::Memory,
            Home::Cluster => host::Home::Cluster,
            Home::Shared(log) => log.home(),
        }
    }

    pub(crate) fn of_cluster(client: Client) -> Self {
        Self(Arc::new(Opened { client, home: Home::Cluster }))
    }

    pub(crate) async fn log_in_as(&self, user: &str, password: &str) -> Result<Self, Error> {
        let client = self.client().log_in_as(user, password).await?;
        Ok(Self(Arc::new(Opened { client, home: Home::Shared(self.clone()) })))
    }
}

impl fmt::Debug for Log {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Log").field(self.client()).finish()
    }
}

impl LogOptions {
    /// Whether a missing or empty directory becomes a new log. By default it does.
    pub fn create(self, create: bool) -> Self {
        Self { if_missing: if create { IfMissing::Create } else { IfMissing::Refuse }, ..self }
    }

    /// How long to keep trying, at opening and later, while the cluster or the directory's owner
    /// does not answer. The default is 10 s. Raise it to ride out a longer restart.
    pub fn unreachable_timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// The name that brokers show for this client in logs and groups. The default is `millstream`.
    pub fn client_id(self, client_id: &str) -> Self {
        Self { client: self.client.client_id(client_id), ..self }
    }

    /// TLS and a login for a cluster. The default is [`Security::from_env`]. A directory needs
    /// neither: whoever can write to it may do anything.
    pub fn security(self, security: Security) -> Self {
        Self { security: Some(security), ..self }
    }

    /// Opens the log, and returns once it has answered.
    pub async fn open(self, location: impl Into<Location>) -> Result<Log, Error> {
        self.open_at(location.into()).await
    }

    #[inline(never)]
    fn open_at(self, location: Location) -> BoxFuture<'static, Result<Log, Error>> {
        Box::pin(async move {
            let config = self.client.unreachable_timeout(self.timeout);
            let silent = |log: &dyn fmt::Display| {
                let problem = format!("cannot reach {log}: no answer within {:?}", self.timeout);
                Error::new(ErrorKind::Unavailable, problem)
            };
            let opened = match location.resolve()? {
                Resolved::Cluster(addresses) => {
                    let security = self.security.map_or_else(Security::from_env, Ok)?;
                    let client = Client::over_tcp(&addresses, config.security(security))?;
                    let answer =
                        timeout(self.timeout.saturating_add(LAST_ATTEMPT), client.list_brokers());
                    answer.await.map_err(|_| silent(&location))??;
                    Opened { client, home: Home::Cluster }
                }
                Resolved::Directory(path) => {
                    let directory = Directory::open(path, self.if_missing).await?;
                    // This process's own recovery takes as long as it takes.
                    directory.connect_as_owner().await?;
                    let linked = timeout(self.timeout, directory.link()).await;
                    linked.map_err(|_| silent(&directory.describe()))??;
                    let client = Client::new(ToDirectory(Arc::downgrade(&directory)), config);
                    Opened { client, home: Home::Directory(directory) }
                }
            };
            Ok(Log(Arc::new(opened)))
        })
    }
}

/// Weak, so that a producer's leftover task cannot keep the directory locked.
struct ToDirectory(Weak<Directory>);

impl Transport for ToDirectory {
    fn connect<'a>(&'a self, _: Option<&'a str>) -> BoxFuture<'a, io::Result<Connection>> {
        let linked = async { self.0.upgrade().ok_or_else(crate::directory::closed)?.link().await };
        let connected = linked.map(|link| match link {
            Ok(Link::InProcess(connection)) => Ok(Connection::new(connection)),
            Ok(Link::Attached(stream)) => Ok(connection_over(stream)),
            // The one kind that the client does not retry.
            Err(error) if error.kind() == ErrorKind::Invalid => {
                Err(io::Error::new(io::ErrorKind::InvalidInput, error))
            }
            Err(error) => Err(io::Error::other(error)),
        });
        connected.boxed()
    }

    fn describe(&self) -> String {
        self.0.upgrade().map_or("a closed log".into(), |directory| directory.describe())
    }

    fn needs_checksums(&self) -> bool {
        false
    }
}

struct ToMemory(Broker, SessionId);

impl Transport for ToMemory {
    fn connect<'a>(&'a self, _: Option<&'a str>) -> BoxFuture<'a, io::Result<Connection>> {
        let info = ConnectionInfo::new(LISTENER, "this process").with_session(self.1);
        let ready = tower::ServiceExt::ready_oneshot(self.0.connect(info));
        // Nothing will restart this broker once it has stopped.
        let closed = |_| io::Error::new(io::ErrorKind::InvalidInput, crate::directory::closed());
        ready.map(move |ready| ready.map(Connection::new).map_err(closed)).boxed()
    }

    fn describe(&self) -> String {
        "the in-memory log".into()
    }

    fn needs_checksums(&self) -> bool {
        false
    }
}
