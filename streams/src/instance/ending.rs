//! Running to the current end of the inputs.

use std::collections::BTreeMap;
use std::task::Waker;
use std::time::Duration;

use millstream_client::{Client, CommittedOffset, OffsetSpec};
use millstream_control::format::Progress;
use millstream_core::Error;
use millstream_core::host::Cx;
use millstream_log::host::{STALL_NOTICE, STALL_REMINDER, explain_open_transactions};
use millstream_log::topics::{Offsets, offsets};
use millstream_protocol::{Offset, TopicPartition};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout};

use super::topics::Topics;
use super::{MAX_RETRY_DELAY, Shared};
use crate::plan::{Plan, Step};

/// How often to look at what other instances have committed.
const CHECK_INTERVAL: Duration = Duration::from_millis(200);

/// The end of each input partition, from when all that feed it have committed theirs.
#[derive(Default)]
pub(crate) struct TakenEnds(Mutex<(Offsets, BTreeMap<TopicPartition, Waker>)>);

impl TakenEnds {
    /// The end, if it has been taken. Otherwise the task is woken when it is.
    pub(crate) fn poll(&self, partition: &TopicPartition, cx: &Cx) -> Option<Offset> {
        let (ends, waiting) = &mut *self.0.lock();
        if !ends.contains_key(partition) {
            waiting.insert(partition.clone(), cx.task().waker().clone());
        }
        ends.get(partition).copied()
    }

    fn add(&self, taken: &Offsets) {
        let (ends, waiting) = &mut *self.0.lock();
        ends.extend(taken.clone());
        taken.keys().filter_map(|at| waiting.remove(at)).for_each(Waker::wake);
    }
}

/// High watermarks, since the last stable offset can hide committed records.
async fn ends_of(client: &Client, partitions: &[TopicPartition]) -> Result<Offsets, Error> {
    offsets(client, partitions, OffsetSpec::Latest).await
}

/// The ends of the inputs that the app does not write itself.
pub(super) async fn outside_ends(
    client: &Client,
    plan: &Plan,
    topics: &Topics,
) -> Result<Offsets, Error> {
    let outside = plan.steps.iter().filter(|step| !plan.writes(&step.topic));
    let partitions = outside.flat_map(|step| topics.partitions(step.section, &step.topic));
    ends_of(client, &Vec::from_iter(partitions)).await
}

/// In a run that does not end, takes the ends of the inputs that others wait for.
pub(super) async fn take_awaited_ends(shared: &Shared) -> ! {
    let is_needed = shared.plan.inputs().any(|input| input.is_awaited);
    while is_needed && let Err(error) = reach_current_end(shared).await {
        tracing::debug!("cannot take the ends of the app's inputs yet: {error:#}");
        sleep(MAX_RETRY_DELAY / 10).await;
    }
    std::future::pending().await
}

/// Waits until the group has committed every input's end. An input's end is taken only after those
/// that feed it have committed theirs.
pub(crate) async fn reach_current_end(shared: &Shared) -> Result<(), Error> {
    let (client, app, steps) = (shared.client(), &shared.settings.name, &shared.plan.steps);
    // For each step, the ends that are not committed yet, once they are taken.
    let mut left: Vec<Option<Offsets>> = vec![None; steps.len()];
    let mut commits = shared.commits.subscribe();
    let (mut last_seen, mut stalled_at) = (Default::default(), Instant::now() + STALL_NOTICE);
    loop {
        commits.mark_unchanged();
        let committed = client.committed_offsets(app, None).await?;
        for (index, step) in steps.iter().enumerate() {
            let is_done = |&step: &usize| left[step].as_ref().is_some_and(Offsets::is_empty);
            if left[index].is_none() && step.after.iter().all(is_done) {
                left[index] = Some(take_ends(shared, step).await?);
            }
            let must_drain = shared.settings.is_draining && !step.is_repartition;
            if let Some(ends) = &mut left[index] {
                ends.retain(|at, end| {
                    !committed.get(at).is_some_and(|it| covers(it, *end, must_drain))
                });
            }
        }
        let waiting: Offsets = left.iter().flatten().flat_map(Offsets::clone).collect();
        let Some(waiting_for) = waiting.keys().next() else { break };
        if committed != last_seen {
            (last_seen, stalled_at) = (committed, Instant::now() + STALL_NOTICE);
        } else if Instant::now() >= stalled_at {
            if !explain_open_transactions(client, &waiting).await {
                let owner = owner_of(shared, waiting_for).await;
                tracing::warn!("app {app} is waiting for {waiting_for}, {owner}");
            }
            stalled_at = Instant::now() + STALL_REMINDER;
        }
        _ = timeout(CHECK_INTERVAL, commits.changed()).await;
    }
    // Even with nothing new to process, a run leaves local state up to date.
    _ = shared.is_ready.subscribe().wait_for(|&is_ready| is_ready).await;
    Ok(())
}

async fn take_ends(shared: &Shared, step: &Step) -> Result<Offsets, Error> {
    let partitions: Vec<_> = shared.topics.partitions(step.section, &step.topic).collect();
    let fixed = partitions.iter().map(|at| Some((at.clone(), *shared.ends.get(at)?))).collect();
    let ends = match fixed {
        Some(ends) => ends,
        None => ends_of(shared.client(), &partitions).await?,
    };
    shared.taken_ends.add(&ends);
    Ok(ends)
}

/// Whether everything up to `end` is done, with all that time has brought.
fn covers(committed: &CommittedOffset, end: Offset, must_drain: bool) -> bool {
    let progress = Progress::decode_listed(&committed.metadata).unwrap_or_default();
    committed.offset >= end && !progress.is_busy && (!must_drain || progress.lowest() == i64::MAX)
}

async fn owner_of(shared: &Shared, partition: &TopicPartition) -> String {
    let assigned = &shared.plan.sections[shared.plan.reader_of(&partition.topic)].inputs[0];
    let assigned = TopicPartition { topic: assigned.topic.clone(), partition: partition.partition };
    let group = shared.client().describe_group(&shared.settings.name).await;
    let members = group.map(|group| group.members).unwrap_or_default();
    match members.into_iter().find(|member| member.partitions.contains(&assigned)) {
        Some(member) => {
            format!("which belongs to the member {} at {}", member.member_id, member.host)
        }
        None => "which no member has been given yet".to_owned(),
    }
}
