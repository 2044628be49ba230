//! Runs connectors: those of a file, or its share of a group's.

mod assignor;
mod crew;

use std::collections::{BTreeMap, BTreeSet};
use std::pin::pin;

use futures::future::BoxFuture;
use millstream_client::{GroupEvent, GroupMember, GroupOptions};
use millstream_core::{Error, ErrorKind};
use millstream_http::{Gate, Http, MetricsServer};
use millstream_log::Log;
use millstream_protocol::TopicPartition;
use tokio::time::{MissedTickBehavior, interval, sleep, timeout};
use tokio_util::sync::CancellationToken;

use self::assignor::TaskAssignor;
use self::crew::{Crew, LOOK_INTERVAL};
use crate::control::{BOARD_TOPIC, Entry, Target};
use crate::kit::check_topic_name;
use crate::monitor::{Monitor, Watched};
use crate::{
    Config, ConnectorType, ConnectorTypes, Connectors, TaskStatus, bad_setting, invalid, rest,
};

/// What the tasks of a run have done.
#[derive(Clone, Debug)]
pub struct Summary(Vec<(String, TaskStatus)>);

impl Summary {
    /// The tasks of the connector of that name, as they ended.
    pub fn tasks(&self, connector: &str) -> impl Iterator<Item = &TaskStatus> {
        self.0.iter().filter(move |(name, _)| name == connector).map(|(_, task)| task)
    }

    /// How many records they moved.
    pub fn records(&self, connector: &str) -> u64 {
        self.tasks(connector).map(|task| task.records).sum()
    }

    /// How many they set aside.
    pub fn dead_letters(&self, connector: &str) -> u64 {
        self.tasks(connector).map(|task| task.dead_letters).sum()
    }
}

/// Runs connectors on a log.
///
/// Dropping any of its futures stops the tasks as a crash would, which is safe.
#[derive(Clone, Debug)]
pub struct Worker {
    log: Log,
    types: ConnectorTypes,
    id: Option<String>,
}

impl Worker {
    /// One that can run the connectors of `types`.
    pub fn new(log: &Log, types: ConnectorTypes) -> Self {
        Self { log: log.clone(), types, id: None }
    }

    /// Names it in the status of its tasks. The default is its address, or its process id.
    #[must_use]
    pub fn id(self, id: &str) -> Self {
        Self { id: Some(id.into()), ..self }
    }

    /// Runs `configs` until all are done, which one that follows its input never is.
    ///
    /// Outages are waited out. Any other failure stops them all, and so does another process that
    /// runs one of the same names.
    pub async fn run(&self, configs: &[Config]) -> Result<Summary, Error> {
        self.run_until(configs, std::future::pending::<()>()).await
    }

    /// Like [`run`](Self::run), but commits and stops when `shutdown` resolves.
    pub async fn run_until(
        &self,
        configs: &[Config],
        shutdown: impl Future,
    ) -> Result<Summary, Error> {
        stopping_at(shutdown, |stop| self.run_tasks(configs, false, stop)).await
    }

    /// Runs until each source has caught up with what existed at its start, and each sink with
    /// what its topics held after that.
    pub async fn run_to_end(&self, configs: &[Config]) -> Result<Summary, Error> {
        self.run_to_end_or(configs, std::future::pending::<()>()).await
    }

    /// Like [`run_to_end`](Self::run_to_end), but commits and stops early if `shutdown` resolves.
    pub async fn run_to_end_or(
        &self,
        configs: &[Config],
        shutdown: impl Future,
    ) -> Result<Summary, Error> {
        stopping_at(shutdown, |stop| self.run_tasks(configs, true, stop)).await
    }

    #[inline(never)]
    fn run_tasks<'a>(
        &'a self,
        configs: &'a [Config],
        stops_at_end: bool,
        stop: CancellationToken,
    ) -> BoxFuture<'a, Result<Summary, Error>> {
        Box::pin(async move {
            let mut prepared = BTreeMap::new();
            for config in configs {
                if prepared.insert(config.name(), self.types.prepare(config)?).is_some() {
                    return Err(config.locate(bad_setting("name", "another connector has it too")));
                }
            }
            let (connectors, mut entries) = (Connectors::create(&self.log).await?, Vec::new());
            for connector in prepared.values() {
                entries.push(connectors.put(connector, None, Some(Target::Running)).await?);
            }
            let id = self.own_id();
            let (board, mut crew) =
                (connectors.board.clone(), Crew::new(connectors, id, stops_at_end));
            let (mut shutdown, mut looks) = (pin!(stop.cancelled()), interval(LOOK_INTERVAL));
            looks.set_missed_tick_behavior(MissedTickBehavior::Delay);
            let outcome = loop {
                let is_replaced = |entry: &&Entry| {
                    board
                        .connector(entry.config.name())
                        .is_ok_and(|it| it.is_none_or(|it| it.revision != entry.revision))
                };
                if let Some(Entry { config, .. }) = entries.iter().find(is_replaced) {
                    crew.abandon_all();
                    let problem = format!(
                        "another process has taken over, changed or deleted {}",
                        config.name()
                    );
                    break Err(Error::new(ErrorKind::Fenced, problem));
                }
                let tasks = entries.iter().flat_map(|it| {
                    (0..it.tasks).map(move |task| ((it.config.name.clone(), task), it))
                });
                crew.run_only(tasks.collect(), |entry| Ok(prepared[entry.config.name()].clone()))
                    .await;
                if crew.is_done() {
                    break Ok(());
                }
                tokio::select! {
                    _ = &mut shutdown => break Ok(()),
                    ended = crew.next_end() => if ended.is_err() { break ended },
                    _ = looks.tick() => crew.report().await,
                }
            };
            let done = crew.dismiss_all().await;
            outcome.map(|()| Summary(done))
        })
    }

    fn own_id(&self) -> String {
        self.id.clone().unwrap_or_else(|| format!("process {}", std::process::id()))
    }

    /// Serves the Prometheus metrics of `configs` at `/metrics`, with `/healthz` and `/readyz`, for
    /// as long as the result is kept. A worker of a group has them beside its REST API.
    pub async fn serve_metrics(
        &self,
        configs: &[Config],
        http: impl Into<Http>,
    ) -> Result<MetricsServer, Error> {
        let watched = Watched::Named(configs.iter().map(|it| it.name.clone()).collect());
        let monitor = Monitor {
            connectors: Connectors::create(&self.log).await?,
            worker_id: self.own_id(),
            watched,
        };
        MetricsServer::start(&self.log, http.into(), monitor).await
    }

    /// Shares the connectors of `group` with its other workers, and serves Kafka Connect's REST API
    /// at `http`, until `shutdown` resolves.
    pub async fn serve(
        &self,
        group: &str,
        http: impl Into<Http>,
        shutdown: impl Future,
    ) -> Result<(), Error> {
        stopping_at(shutdown, |stop| self.serve_until(group, http.into(), stop)).await
    }

    #[inline(never)]
    fn serve_until<'a>(
        &'a self,
        group: &'a str,
        http: Http,
        stop: CancellationToken,
    ) -> BoxFuture<'a, Result<(), Error>> {
        Box::pin(async move {
            check_topic_name(group).map_err(|_| {
                invalid("a group's name is ASCII letters, digits, `.`, `_` and `-`")
            })?;
            let listener = http.bind().await?;
            let gate = Gate::new(&listener, self.log.clone()).await?;
            let connectors = Connectors::create(&self.log).await?;
            let id = self.id.clone().unwrap_or_else(|| listener.address.to_string());
            let routes = rest::routes(connectors.clone(), self.types.clone(), group, &id);
            let _api = listener.spawn(gate.guard(routes));

            let (mut crew, mut shutdown) =
                (Crew::new(connectors, id, false), pin!(stop.cancelled()));
            loop {
                let (board, classes) = (
                    crew.connectors.board.clone(),
                    self.types.all().iter().flat_map(ConnectorType::classes),
                );
                let assignor =
                    TaskAssignor { board, group: group.into(), classes: classes.collect() };
                let config =
                    GroupOptions::new(group, [BOARD_TOPIC]).assignor(assignor).take_any_topic();
                let mut member = self.log.client().join_group(config);
                match self.take_part(group, &mut member, &mut crew, &mut shutdown).await {
                    Ok(()) => {
                        crew.dismiss_all().await;
                        _ = timeout(8 * LOOK_INTERVAL, member.leave()).await;
                        return Ok(());
                    }
                    Err(error) => {
                        crew.abandon_all();
                        let error = Error::from(error);
                        if matches!(
                            error.kind(),
                            ErrorKind::Invalid
                                | ErrorKind::Unauthorized
                                | ErrorKind::Unsupported
                                | ErrorKind::Refused
                        ) {
                            return Err(error);
                        }
                        tracing::warn!("the worker joins group {group} again: {error:#}");
                        sleep(LOOK_INTERVAL).await;
                    }
                }
            }
        })
    }

    async fn take_part(
        &self,
        group: &str,
        member: &mut GroupMember,
        crew: &mut Crew,
        shutdown: &mut (impl Future + Unpin),
    ) -> millstream_client::Result<()> {
        let board = crew.connectors.board.clone();
        let (mut owned, mut known) = (BTreeSet::<TopicPartition>::new(), Vec::new());
        let mut looks = interval(LOOK_INTERVAL);
        looks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            let mut handover = None;
            tokio::select! {
                _ = &mut *shutdown => return Ok(()),
                event = member.next_event() => match event? {
                    GroupEvent::Assigned(assignment) => owned = assignment.partitions,
                    GroupEvent::Revoked(revoked) => handover = Some(revoked),
                    GroupEvent::Lost(lost) => {
                        crew.abandon_all();
                        handover = Some(lost);
                    }
                    _ => {}
                },
                _ = crew.next_end() => {}
                _ = looks.tick() => crew.report().await,
            }
            owned.retain(|task| handover.as_ref().is_none_or(|it| !it.partitions().contains(task)));
            let mut entries = board.connectors();
            entries.retain(|entry| entry.group.as_deref() == Some(group));
            let wanted = owned.iter().filter_map(|TopicPartition { topic, partition }| {
                let entry = entries
                    .iter()
                    .find(|it| *it.config.name == **topic && partition.0 < it.running_tasks())?;
                Some(((topic.to_string(), partition.0), entry))
            });
            crew.run_only(wanted.collect(), |entry| self.types.prepare(&entry.config)).await;
            drop(handover);
            // Every worker asks, so the leader's own view has the change by its turn at the latest.
            // Revisions also show a change that was undone, in the middle of which it may have led.
            let revisions = Vec::from_iter(entries.iter().map(|entry| entry.revision));
            if std::mem::replace(&mut known, revisions) != known {
                member.handle().request_rebalance();
            }
        }
    }
}

/// Runs some work to its end, and tells it to stop once `shutdown` resolves.
async fn stopping_at<'a, T>(
    shutdown: impl Future,
    start: impl FnOnce(CancellationToken) -> BoxFuture<'a, T>,
) -> T {
    let stop = CancellationToken::new();
    let mut work = start(stop.clone());
    tokio::select! {
        done = &mut work => return done,
        _ = shutdown => stop.cancel(),
    }
    work.await
}
