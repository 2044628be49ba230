//! One membership of the app's group, from joining to leaving or being fenced.

use std::collections::BTreeSet;
use std::sync::Arc;

use futures::future::OptionFuture;
use millstream_client::{Assignment, GroupEvent, GroupHandle, GroupMember};
use millstream_control::group::Verdict;
use millstream_core::{Error, ErrorKind};
use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::commit::Committer;
use super::tasks::Tasks;
use super::{FAREWELL_TIMEOUT, Setback, Shared, control, pace, status, survey};

pub(super) async fn work(shared: &Arc<Shared>, stop: &CancellationToken) -> Result<(), Setback> {
    if stop.run_until_cancelled(survey::measure(shared)).await.is_none() {
        return Ok(());
    }
    let mut member = shared.client().join_group(shared.group_config());
    let mut first = stop.run_until_cancelled(member.next_event()).await;
    if first.as_ref().is_some_and(|first| is_outdated(shared, first)) {
        member.leave().await.map_err(Error::from)?;
        member = shared.client().join_group(shared.group_config());
        first = stop.run_until_cancelled(member.next_event()).await;
    }
    let first = first.transpose().map_err(Error::from)?;

    // The producer starts only after joining, so an instance that has been replaced finds out
    // before it can fence its successor.
    let mut committer = None;
    let worked = async {
        let Some(first) = first else { return Ok(()) };
        let committer = committer.insert(Committer::start(shared, member.handle()).await?);
        follow(shared, &mut member, committer, first, stop).await
    };
    let worked = worked.await.map_err(Setback::from);
    shared.seat.decision.send_replace(None);
    shared.is_ready.send_replace(false);

    // After a passing setback it keeps its place, and the next producer settles the transaction.
    if !matches!(worked, Err(Setback::Passing(_))) {
        let farewell = async {
            if let Some(committer) = committer {
                committer.finish().await;
            }
            member.leave().await
        };
        _ = timeout(FAREWELL_TIMEOUT, farewell).await;
    }
    worked
}

/// A static member that restarts is handed its old share with no rebalance. If it has changed
/// since, it must leave and join afresh, or the leader would take it to be running that share.
fn is_outdated(shared: &Shared, first: &millstream_client::Result<GroupEvent>) -> bool {
    matches!(first, Ok(GroupEvent::Assigned(it)) if matches!(shared.seat.read(it), Ok(None)))
}

/// Runs the tasks that the group assigns, until told to stop.
async fn follow(
    shared: &Arc<Shared>,
    member: &mut GroupMember,
    committer: &mut Committer,
    first: GroupEvent,
    stop: &CancellationToken,
) -> Result<(), Error> {
    let mut skips = shared.control.skips.subscribe();
    let mut tasks = Tasks::new(shared.clone());
    let upkeep = tokio::spawn(keep_up(shared.clone(), member.handle().clone()));
    let mut upkeep = AbortOnDropHandle::new(upkeep);
    handle(shared, first, &mut tasks, committer).await?;
    let mut last_commit = Instant::now();
    loop {
        let commit_after = pace::commit_after(shared, &tasks);
        let commit_is_due = async {
            pace::wait(last_commit, commit_after).await;
            shared.control.unpaused().await;
        };
        tokio::select! {
            biased;
            changed = tasks.changed() => changed?,
            ended = &mut upkeep => {
                return Err(ended.unwrap_or_else(|cause| Error::new(ErrorKind::Panicked, cause)));
            }
            event = member.next_event() => {
                handle(shared, event.map_err(Error::from)?, &mut tasks, committer).await?;
            }
            () = stop.cancelled() => {
                let all = tasks.running.keys().copied().collect();
                return committer.commit(&mut tasks, all).await;
            }
            _ = skips.changed() => tasks.heed_skips(),
            () = commit_is_due => {
                last_commit = Instant::now();
                committer.commit(&mut tasks, BTreeSet::new()).await?;
            }
            () = shared.wake_committer.notified() => {}
        }
    }
}

/// What a member does besides its tasks, until that fails.
async fn keep_up(shared: Arc<Shared>, group: GroupHandle) -> Error {
    let damage = OptionFuture::from(shared.database.as_ref().map(|database| database.damage()));
    let flushes = OptionFuture::from(shared.database.as_ref().map(|it| it.keep_flushed()));
    tokio::select! {
        error = control::tail(&shared) => error,
        error = survey::keep_watch(&shared, &group) => error,
        Some(error) = damage => error,
        Some(error) = flushes => error,
        never = status::keep_publishing(&shared) => never,
    }
}

async fn handle(
    shared: &Shared,
    event: GroupEvent,
    tasks: &mut Tasks,
    committer: &mut Committer,
) -> Result<(), Error> {
    match event {
        GroupEvent::Assigned(assignment) => {
            shared.settings.counters.rebalances.fetch_add(1, std::sync::atomic::Ordering::Relaxed);
            accept(shared, &assignment, tasks).await?;
        }
        GroupEvent::Revoked(handover) => {
            let revoked = tasks.ids(handover.partitions())?;
            committer.commit(tasks, revoked.clone()).await?;
            tasks.stop(&revoked);
            handover.acknowledge();
        }
        GroupEvent::Lost(handover) => {
            shared.seat.decision.send_replace(None);
            tasks.stop(&tasks.ids(handover.partitions())?);
            handover.acknowledge();
        }
        _ => {}
    }
    Ok(())
}

async fn accept(shared: &Shared, assignment: &Assignment, tasks: &mut Tasks) -> Result<(), Error> {
    let decision = shared.seat.read(assignment)?.map(Arc::new).ok_or_else(|| {
        Error::new(ErrorKind::Invalid, "the group's leader answered for another member")
    })?;
    match &decision.verdict {
        Verdict::Admitted => control::take_part(shared).await?,
        Verdict::Waits(reason) => {
            tracing::warn!("app {}: this instance waits, because {reason}", shared.settings.name);
        }
        _ => {}
    }
    // First, or a copy might be cleared away as its task starts.
    shared.seat.decision.send_replace(Some(decision.clone()));
    tasks.stand_by_for(&decision.standbys.iter().map(|&task| task.into()).collect());
    tasks.start(tasks.ids(&assignment.added)?);
    Ok(())
}
