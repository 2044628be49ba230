//! One task of a connector, which is restarted from its last commit whenever it fails.

mod dead_letter;
mod lane;
mod output;
mod sink;
mod source;
mod topics;

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use millstream_client::{Client, Producer, ProducerOptions};
use millstream_core::{Error, ErrorKind};
use millstream_log::Log;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;
pub use topics::matching_topics;
use uuid::Uuid;

use crate::Reporter;
use crate::control::Board;
use crate::prepared::{Prepared, Role};

/// How long a task that was killed holds up the readers of its topics, if it does not restart.
const TRANSACTION_TIMEOUT: Duration = Duration::from_secs(20);
const PRODUCER_BUFFER_BYTES: usize = 16 << 20;

const FIRST_DELAY: Duration = Duration::from_millis(100);
const MAX_OUTAGE_DELAY: Duration = Duration::from_secs(10);
const MAX_FAILURE_DELAY: Duration = Duration::from_secs(60);

pub(crate) struct Task {
    pub(crate) log: Log,
    pub(crate) connector: Arc<Prepared>,
    pub(crate) number: u32,
    pub(crate) charter: Option<Charter>,
    /// In a run that ends: for a sink, what says that the sources have finished.
    pub(crate) ending: Option<CancellationToken>,
    /// Asks it to commit and stop.
    pub(crate) stop: CancellationToken,
    pub(crate) reporter: Reporter,
    /// How long a source's transaction gathers batches.
    pub(crate) commit_interval: Duration,
}

/// The version of its connector that a task may run as.
pub(crate) struct Charter {
    pub(crate) board: Board,
    pub(crate) revision: Uuid,
    /// How many tasks the connector has ever had.
    pub(crate) task_counts: Vec<u32>,
}

impl Task {
    pub(crate) const COMMIT_INTERVAL: Duration = Duration::from_millis(100);

    fn name(&self) -> &str {
        self.connector.config.name()
    }

    /// Runs until it is done or stopped. A failure ends it only if it `gives_up`; an outage never does.
    pub(crate) async fn run(self, gives_up: bool) -> Result<(), Error> {
        let (mut delay, mut ends) = (FIRST_DELAY, None);
        loop {
            let began = Instant::now();
            let Err(error) = self.run_once(&mut ends).await else { return Ok(()) };
            let (is_outage, error) = (error.is_outage(), self.connector.explain(&error));
            self.reporter.0.lock().failure = Some((error.to_string(), is_outage));
            if gives_up && !is_outage {
                return Err(error);
            } else if self.stop.is_cancelled() {
                return Ok(());
            }
            let longest = if is_outage { MAX_OUTAGE_DELAY } else { MAX_FAILURE_DELAY };
            delay = if began.elapsed() > 2 * longest { FIRST_DELAY } else { delay.min(longest) };
            tracing::warn!("{error}; task {} restarts in {delay:?}", self.number);
            if self.stop.run_until_cancelled(sleep(delay)).await.is_none() {
                return Ok(());
            }
            delay *= 2;
        }
    }

    /// `ends` are where a sink stops, which it takes only once.
    pub(crate) async fn run_once(&self, ends: &mut Option<sink::Ends>) -> Result<(), Error> {
        let running = async {
            match &self.connector.role {
                Role::Source(connector) => source::run(self, connector).await,
                Role::Sink(connector) => sink::run(self, connector, ends).await,
            }
        };
        let panicked = |_| Err(Error::new(ErrorKind::Panicked, "the connector panicked"));
        AssertUnwindSafe(running).catch_unwind().await.unwrap_or_else(panicked)
    }

    /// Fences every earlier owner of its work, and settles their transactions.
    async fn take_over(&self, client: &Client) -> Result<Producer, Error> {
        let (name, tasks) = (self.name(), self.connector.tasks);
        let Some(Charter { board, revision, task_counts }) = &self.charter else {
            return producer(client, name, self.number, tasks).await;
        };
        let check_is_current = async || {
            board.catch_up().await?;
            match board.connector(name)? {
                Some(entry) if entry.revision == *revision => Ok(()),
                _ => Err(Error::new(ErrorKind::Fenced, "the connector has been changed")),
            }
        };
        check_is_current().await?;
        fence(client, name, task_counts.iter().copied().filter(|&count| count != tasks)).await?;
        let producer = producer(client, name, self.number, tasks).await?;
        // Whoever changes the connector from here on fences this producer afterwards.
        check_is_current().await.map(|()| producer)
    }
}

/// Tasks share work out differently for each count, so the count is part of their id.
pub(crate) async fn producer(
    client: &Client,
    name: &str,
    task: u32,
    tasks: u32,
) -> Result<Producer, Error> {
    let config = ProducerOptions::default()
        .transactional_id(format!("connect-{name}-{task}-of-{tasks}"))
        .transaction_timeout(TRANSACTION_TIMEOUT)
        .buffer_bytes(PRODUCER_BUFFER_BYTES);
    client.producer(config).await.map_err(Error::from)
}

/// Keeps the tasks that the connector had with these counts from committing anything more.
pub(crate) async fn fence(
    client: &Client,
    name: &str,
    counts: impl IntoIterator<Item = u32>,
) -> Result<(), Error> {
    for tasks in Vec::from_iter(counts) {
        futures::future::try_join_all((0..tasks).map(|task| producer(client, name, task, tasks)))
            .await?;
    }
    Ok(())
}
