//! Measures how far each local copy is behind its changelog, and acts on that.

use std::collections::BTreeMap;
use std::time::Duration;

use millstream_client::GroupHandle;
use millstream_control::format::Task;
use millstream_control::group::{CAUGHT_UP_RECORDS, Lag, Verdict};
use millstream_core::Error;
use millstream_log::topics;
use millstream_protocol::PartitionId;
use tokio::time::{Instant, timeout};

use super::Shared;
use crate::task::TaskId;

const INTERVAL: Duration = Duration::from_secs(5);
const WARM_UP_INTERVAL: Duration = Duration::from_millis(250);

fn stateful_tasks(shared: &Shared) -> Vec<TaskId> {
    let sections = &shared.plan.sections;
    let tasks_of = |section: usize| {
        (0..shared.topics.tasks[section])
            .map(move |id| TaskId { section, partition: PartitionId(id) })
    };
    (0..sections.len()).filter(|&it| !sections[it].stores.is_empty()).flat_map(tasks_of).collect()
}

/// Updates the lags that the leader is sent. If the log does not answer, the last ones do.
pub(super) async fn measure(shared: &Shared) {
    match lags(shared).await {
        Ok(lags) => shared.seat.application.lock().lags = lags,
        Err(error) => tracing::debug!("cannot measure local state: {error:#}"),
    }
}

async fn lags(shared: &Shared) -> Result<Vec<Vec<Lag>>, Error> {
    let decision = shared.seat.decision().unwrap_or_default();
    let is_own = |id: TaskId| decision.is_owned_by(id.into(), shared.instance);
    let others = stateful_tasks(shared).into_iter().filter(|&id| !is_own(id));
    let changelogs: Vec<_> =
        others.flat_map(|id| shared.stores(id)).map(|it| it.changelog).collect();
    let readable = topics::readable(shared.client(), &changelogs).await?;

    let mut lags = vec![Vec::new(); shared.plan.sections.len()];
    for id in stateful_tasks(shared) {
        let mut lag = Lag { records: 0, has_copy: is_own(id) };
        for store in if is_own(id) { Vec::new() } else { shared.stores(id) } {
            let kept = &readable[&store.changelog];
            let position = store.usable_position(kept.clone()).await?;
            lag.records += kept.end.0.saturating_sub(position.unwrap_or(kept.start).0);
            lag.has_copy |= position.is_some();
        }
        lags[id.section].push(lag);
    }
    Ok(lags)
}

/// Asks for a rebalance when a warm-up is done, and clears copies that have long been of no use.
pub(super) async fn keep_watch(shared: &Shared, group: &GroupHandle) -> Error {
    let mut decisions = shared.seat.decision.subscribe();
    let mut unheld_since = BTreeMap::new();
    let mut decided_at = Instant::now();
    loop {
        let is_warming = shared.seat.decision().is_some_and(|it| !it.warm_ups.is_empty());
        let interval = if is_warming { WARM_UP_INTERVAL } else { INTERVAL };
        if timeout(interval.min(shared.settings.cleanup_delay), decisions.changed()).await.is_ok() {
            decided_at = Instant::now();
        }
        measure(shared).await;
        let Some(decision) = shared.seat.decision() else { continue };
        let lag = |task: Task| shared.seat.application.lock().lag(task);
        let is_warm = decision.warm_ups.iter().any(|&task| lag(task).records < CAUGHT_UP_RECORDS);
        // Whoever was to hand over may have restarted instead, and so not rejoined.
        let is_overdue = decision.verdict == Verdict::Succeeds
            && decided_at.elapsed() >= shared.settings.session_timeout;
        let is_current = group.assignment().is_some() && !decisions.has_changed().unwrap_or(true);
        if (is_warm || is_overdue) && is_current {
            group.request_rebalance();
        }
        if let Err(error) = clear_unheld(shared, &mut unheld_since).await {
            return error;
        }
    }
}

/// A copy stays for a while, in case its task comes back.
async fn clear_unheld(
    shared: &Shared,
    unheld_since: &mut BTreeMap<TaskId, Instant>,
) -> Result<(), Error> {
    for id in stateful_tasks(shared) {
        // Taken first: a task that is assigned after the check below then waits for the clearing.
        let lock = shared.locks.of(id).try_lock_owned();
        let is_unheld = shared.seat.decision().is_some_and(|decision| {
            decision.verdict == Verdict::Admitted
                && !decision.is_owned_by(id.into(), shared.instance)
                && !decision.standbys.contains(&id.into())
        });
        if !is_unheld || lock.is_err() {
            unheld_since.remove(&id);
        } else if unheld_since.entry(id).or_insert_with(Instant::now).elapsed()
            >= shared.settings.cleanup_delay
        {
            unheld_since.remove(&id);
            for store in shared.stores(id) {
                store.discard().await?;
            }
        }
    }
    Ok(())
}
