//! The tasks that one worker runs, and their status.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures::future::{join_all, select_all};
use millstream_core::{Error, ErrorKind};
use millstream_log::Timestamp;
use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;
use uuid::Uuid;

use crate::control::{Entry, HEARTBEAT_INTERVAL, Heartbeat, POSITIONS_SUFFIX, Target};
use crate::prepared::Prepared;
use crate::task::{Charter, Task};
use crate::{Connectors, Kind, Reporter, State, TaskStatus};

/// A task that takes longer to commit is dropped, which is as safe as a crash.
const STOP_TIMEOUT: Duration = Duration::from_secs(10);
const FAREWELL_TIMEOUT: Duration = Duration::from_secs(2);
pub(super) const LOOK_INTERVAL: Duration = Duration::from_millis(250);

/// A connector's name, and a task's number.
pub(super) type TaskId = (String, u32);

pub(super) struct Crew {
    pub(super) connectors: Connectors,
    worker_id: String,
    /// In a run that ends, what tells the sinks that the sources have finished.
    ending: Option<CancellationToken>,
    members: BTreeMap<TaskId, Member>,
}

struct Member {
    revision: Uuid,
    restart: Option<Uuid>,
    kind: Kind,
    is_paused: bool,
    stop: CancellationToken,
    reporter: Reporter,
    running: Option<AbortOnDropHandle<Result<(), Error>>>,
    posted: Option<(State, Option<String>, Instant)>,
}

impl Crew {
    pub(super) fn new(connectors: Connectors, worker_id: String, stops_at_end: bool) -> Self {
        let ending = stops_at_end.then(CancellationToken::new);
        Self { connectors, worker_id, ending, members: BTreeMap::new() }
    }

    /// Runs these tasks, each as its entry says, and no others.
    pub(super) async fn run_only(
        &mut self,
        wanted: BTreeMap<TaskId, &Entry>,
        prepare: impl Fn(&Entry) -> Result<Arc<Prepared>, Error>,
    ) {
        let board = self.connectors.board.clone();
        let restart_of =
            |(name, task): &TaskId| board.get(&format!("restart/{name}/{task}")).ok().flatten();
        let is_outdated = |id: &TaskId, it: &mut Member| {
            wanted.get(id).is_none_or(|entry| entry.revision != it.revision)
                || restart_of(id) != it.restart
        };
        let outdated = Vec::from_iter(self.members.extract_if(.., is_outdated));
        self.dismiss(outdated).await;

        for (id, entry) in wanted {
            if self.members.contains_key(&id) {
                continue;
            }
            let mut member = Member {
                revision: entry.revision,
                restart: restart_of(&id),
                kind: entry.config.kind,
                is_paused: entry.target == Target::Paused,
                stop: CancellationToken::new(),
                reporter: Reporter::of(&entry.config),
                running: None,
                posted: None,
            };
            match prepare(entry) {
                _ if member.is_paused => {}
                Err(error) => member.reporter.0.lock().failure = Some((error.to_string(), false)),
                Ok(connector) => {
                    let (revision, task_counts) = (entry.revision, entry.task_counts.clone());
                    let task = Task {
                        log: self.connectors.log.clone(),
                        connector,
                        number: id.1,
                        charter: Some(Charter { board: board.clone(), revision, task_counts }),
                        ending: self.ending.clone(),
                        stop: member.stop.clone(),
                        reporter: member.reporter.clone(),
                        commit_interval: Task::COMMIT_INTERVAL,
                    };
                    let running = tokio::spawn(task.run(entry.group.is_none()));
                    member.running = Some(AbortOnDropHandle::new(running));
                }
            }
            self.members.insert(id, member);
        }
        self.tell_sinks();
    }

    fn tell_sinks(&self) {
        if self.members.values().all(|it| it.kind == Kind::Sink || it.running.is_none()) {
            self.ending.iter().for_each(CancellationToken::cancel);
        }
    }

    pub(super) fn is_done(&self) -> bool {
        self.members.values().all(|member| member.running.is_none())
    }

    /// Waits until a task ends.
    pub(super) async fn next_end(&mut self) -> Result<(), Error> {
        let (ids, running): (Vec<_>, Vec<_>) = self
            .members
            .iter_mut()
            .filter_map(|(id, it)| Some((id.clone(), it.running.as_mut()?)))
            .unzip();
        if running.is_empty() {
            return std::future::pending().await;
        }
        let (ended, index, _) = select_all(running).await;
        self.members.get_mut(&ids[index]).expect("it was running").running = None;
        self.tell_sinks();
        ended.map_err(|cause| Error::new(ErrorKind::Panicked, cause))?
    }

    /// Stops every task, and gives what each has done.
    pub(super) async fn dismiss_all(&mut self) -> Vec<(String, TaskStatus)> {
        let all = std::mem::take(&mut self.members);
        self.dismiss(all.into_iter().collect()).await
    }

    /// Drops every task without a commit or a word, since others may have them already.
    pub(super) fn abandon_all(&mut self) {
        self.members.clear();
    }

    async fn dismiss(&self, members: Vec<(TaskId, Member)>) -> Vec<(String, TaskStatus)> {
        let dismiss = async |(id, mut member): (TaskId, Member)| {
            member.stop.cancel();
            if let Some(running) = member.running.take() {
                _ = timeout(STOP_TIMEOUT, running).await;
            }
            let status = member.status(id.1, &self.worker_id);
            _ = timeout(
                FAREWELL_TIMEOUT,
                member.post(&self.connectors, &id.0, status.clone(), true),
            )
            .await;
            (id.0, status)
        };
        join_all(members.into_iter().map(dismiss)).await
    }

    /// Posts each status that has changed or is getting old.
    pub(super) async fn report(&mut self) {
        let posts = self.members.iter_mut().filter_map(|((name, task), member)| {
            let status = member.status(*task, &self.worker_id);
            let is_known = member.posted.as_ref().is_some_and(|(state, trace, at)| {
                (*state, trace) == (status.state, &status.trace)
                    && at.elapsed() < HEARTBEAT_INTERVAL
            });
            (!is_known).then(|| member.post(&self.connectors, name, status, false))
        });
        _ = timeout(FAREWELL_TIMEOUT, join_all(Vec::from_iter(posts))).await;
    }
}

impl Member {
    fn status(&self, id: u32, worker_id: &str) -> TaskStatus {
        let report = self.reporter.0.lock();
        let (state, trace) = match report.failure.clone() {
            Some((trace, true)) => (State::Restarting, Some(trace)),
            Some((trace, false)) => (State::Failed, Some(trace)),
            None if self.is_paused => (State::Paused, None),
            None => (State::Running, report.waiting.clone().or(report.remark.clone())),
        };
        let (records, dead_letters, lag) = (report.records, report.dead_letters, report.lag);
        let (worker_id, figures) = (worker_id.into(), report.figures.clone());
        TaskStatus { id, state, worker_id, trace, records, dead_letters, lag, figures }
    }

    async fn post(
        &mut self,
        connectors: &Connectors,
        name: &str,
        status: TaskStatus,
        is_last: bool,
    ) -> Result<(), Error> {
        let board = &connectors.board;
        if board.connector(name)?.is_none() {
            return Ok(());
        }
        self.posted = Some((status.state, status.trace.clone(), Instant::now()));
        let (key, time) = (Heartbeat::key(name, status.id), Timestamp::now());
        board.post(&key, &Heartbeat { revision: self.revision, time, is_last, status }).await?;
        let topics = std::mem::take(&mut self.reporter.0.lock().topics);
        for topic in topics.iter().filter(|topic| !topic.ends_with(POSITIONS_SUFFIX)) {
            let key = format!("topic/{name}/{topic}");
            if board.get::<()>(&key)?.is_none() {
                board.post(&key, &()).await?;
            }
        }
        Ok(())
    }
}
