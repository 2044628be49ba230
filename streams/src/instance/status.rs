//! What an instance reports about itself, for `app describe`.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use millstream_control::format::{RecordAt, Restoring, Skip, Stall, Standby, Status};
use millstream_control::group::{Decision, Verdict};
use millstream_core::Error;
use parking_lot::Mutex;
use tokio::time::sleep;

use super::Shared;
use super::control::MAX_MESSAGE_CHARS;
use crate::task::TaskId;

const INTERVAL: Duration = Duration::from_millis(500);

/// Keeps a status within one record.
const MAX_REPORTED_STALLS: usize = 100;

#[derive(Default)]
pub(super) struct Reports {
    restoring: Mutex<BTreeMap<TaskId, Restoring>>,
    stalls: Mutex<BTreeMap<TaskId, Stall>>,
}

impl Reports {
    pub(super) fn note_restoring(&self, id: TaskId, done: u64, total: u64) {
        self.restoring.lock().insert(id, Restoring { task: id.into(), done, total });
    }

    /// A stall at a known record lasts until that is committed, since the task may fail again.
    pub(super) fn note_started(&self, id: TaskId) {
        self.restoring.lock().remove(&id);
        self.stalls.lock().retain(|&stalled, stall| stalled != id || stall.record.is_some());
    }

    pub(super) fn note_stopped(&self, id: TaskId) {
        self.restoring.lock().remove(&id);
        self.stalls.lock().remove(&id);
    }

    fn note_stall(&self, id: TaskId, cause: &str, record: Option<RecordAt>) {
        let cause = format!("{cause:.MAX_MESSAGE_CHARS$}");
        self.stalls.lock().insert(id, Stall { task: id.into(), cause, record });
    }
}

impl Shared {
    /// Says why a task cannot go on for now, or with `None` that it can again.
    pub(crate) fn note_stall(&self, id: TaskId, cause: Option<String>) {
        match cause {
            Some(cause) => self.reports.note_stall(id, &cause, None),
            None => _ = self.reports.stalls.lock().remove(&id),
        }
    }

    /// Like [`note_stall`](Self::note_stall). `app skip` then knows the error's record, and the
    /// stall ends by itself once that is committed.
    pub(crate) fn note_stall_by(&self, id: TaskId, error: &Error) {
        self.reports.note_stall(id, &format!("{error:#}"), error.origin().map(Into::into));
    }
}

fn current(shared: &Shared, decision: &Decision) -> Status {
    let application = shared.seat.application.lock();
    // A restore that was cancelled may have reported once more.
    let mut restoring = shared.reports.restoring.lock();
    restoring.retain(|&id, _| decision.is_owned_by(id.into(), shared.instance));
    let standby = |&task| Standby {
        task,
        lag: application.lag(task).records,
        is_warming_up: decision.warm_ups.contains(&task),
    };
    Status {
        address: shared.settings.address.clone(),
        waiting: match &decision.verdict {
            Verdict::Waits(reason) => Some(reason.clone()),
            _ => None,
        },
        restoring: restoring.values().cloned().collect(),
        standbys: decision.standbys.iter().map(standby).collect(),
        stalls: shared.reports.stalls.lock().values().take(MAX_REPORTED_STALLS).cloned().collect(),
    }
}

/// Publishes the status whenever it differs from what the control topic has.
pub(super) async fn keep_publishing(shared: &Shared) -> ! {
    let mut decisions = shared.seat.decision.subscribe();
    loop {
        sleep(INTERVAL).await;
        let is_new = decisions.has_changed().unwrap_or(false);
        let Some(decision) = decisions.borrow_and_update().clone() else { continue };
        if let Err(error) = publish(shared, &decision, is_new).await {
            tracing::debug!("cannot publish the instance's status: {error:#}");
        }
    }
}

async fn publish(shared: &Shared, decision: &Decision, is_new: bool) -> Result<(), Error> {
    let (control, name) = (&shared.control, shared.instance.to_string());
    forget_what_is_passed(shared).await?;
    let status = current(shared, decision);
    let published = control.board.lock().named::<Status>(&name);
    if published.ok().flatten().as_ref() != Some(&status) {
        control.has_posted_status.store(true, SeqCst);
        control.poster.post_named(&name, &status).await?;
    }
    // One instance tidies up after those that were killed.
    if is_new && decision.instances.first().is_some_and(|first| first.id == shared.instance) {
        let mut gone: Vec<_> = control.board.lock().names::<Status>().map(String::from).collect();
        gone.retain(|name| decision.instances.iter().all(|it| it.id.to_string() != *name));
        for name in gone {
            control.poster.remove_named::<Status>(&name).await?;
        }
    }
    Ok(())
}

/// Drops the stalls and skips whose records have been committed.
pub(super) async fn forget_what_is_passed(shared: &Shared) -> Result<(), Error> {
    let skips = shared.control.skips.borrow().clone();
    let stalls = &shared.reports.stalls;
    if skips.is_empty() && stalls.lock().values().all(|stall| stall.record.is_none()) {
        return Ok(());
    }
    let committed = shared.client().committed_offsets(&shared.settings.name, None).await;
    let committed = committed?;
    let is_passed = |record: &RecordAt| {
        committed.get(&record.topic_partition()).is_some_and(|it| it.offset.0 > record.offset)
    };
    stalls.lock().retain(|_, stall| !stall.record.as_ref().is_some_and(is_passed));
    for record in skips.into_iter().filter(is_passed) {
        shared.control.poster.remove_named::<Skip>(&Skip { record }.name()).await?;
    }
    Ok(())
}
