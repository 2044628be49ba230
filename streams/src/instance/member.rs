//! One membership of the app's group, from joining to leaving or being fenced.

use std::collections::BTreeSet;
use std::sync::Arc;

use millstream_client::{GroupConfig, GroupEvent, GroupMember};
use millstream_core::Error;
use millstream_log::host::from_client;
use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;

use super::commit::Committer;
use super::tasks::Tasks;
use super::{FAREWELL_TIMEOUT, Setback, Shared, pace};

pub(super) async fn work(shared: &Arc<Shared>, stop: &CancellationToken) -> Result<(), Setback> {
    let settings = &shared.settings;
    let topics = shared.plan.sections.iter().map(|section| section.inputs[0].topic.clone());
    let config = GroupConfig::new(settings.name.clone(), topics)
        .instance_id(shared.instance.to_string())
        .session_timeout(settings.session_timeout);
    let mut member = shared.client().join_group(config);

    // The producer starts only after joining, so an instance that has been replaced finds out
    // before it can fence its successor.
    let mut committer = None;
    let worked = match stop.run_until_cancelled(member.next_event()).await {
        Some(first) => {
            let first = first.map_err(from_client)?;
            let committer = committer.insert(Committer::start(shared, member.handle()).await?);
            follow(shared, &mut member, committer, first, stop).await.map_err(Setback::from)
        }
        None => Ok(()),
    };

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

/// Runs the tasks that the group assigns, until told to stop.
async fn follow(
    shared: &Arc<Shared>,
    member: &mut GroupMember,
    committer: &mut Committer,
    first: GroupEvent,
    stop: &CancellationToken,
) -> Result<(), Error> {
    let mut tasks = Tasks::new(shared.clone());
    handle(first, &mut tasks, committer).await?;
    let mut last_commit = Instant::now();
    loop {
        let commit_after = pace::commit_after(shared, &tasks);
        tokio::select! {
            biased;
            changed = tasks.changed() => changed?,
            event = member.next_event() => {
                handle(event.map_err(from_client)?, &mut tasks, committer).await?;
            }
            () = stop.cancelled() => {
                let all = tasks.running.keys().copied().collect();
                return committer.commit(&mut tasks, all).await;
            }
            () = pace::wait(last_commit, commit_after) => {
                last_commit = Instant::now();
                committer.commit(&mut tasks, BTreeSet::new()).await?;
            }
            () = shared.wake_committer.notified() => {}
        }
    }
}

async fn handle(
    event: GroupEvent,
    tasks: &mut Tasks,
    committer: &mut Committer,
) -> Result<(), Error> {
    match event {
        GroupEvent::Assigned(assignment) => tasks.start(tasks.ids(&assignment.added)?),
        GroupEvent::Revoked(handover) => {
            let revoked = tasks.ids(handover.partitions())?;
            committer.commit(tasks, revoked.clone()).await?;
            tasks.stop(&revoked);
            handover.acknowledge();
        }
        GroupEvent::Lost(handover) => {
            tasks.stop(&tasks.ids(handover.partitions())?);
            handover.acknowledge();
        }
        _ => {}
    }
    Ok(())
}
