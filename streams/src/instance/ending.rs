//! Running to the current end of the inputs.

use std::collections::BTreeMap;
use std::time::Duration;

use millstream_client::{Client, OffsetSpec};
use millstream_core::Error;
use millstream_log::host::{STALL_NOTICE, STALL_REMINDER, explain_open_transactions, from_client};
use millstream_protocol::{Offset, TopicPartition};
use tokio::time::{Instant, timeout};

use super::Shared;
use super::topics::Topics;
use crate::plan::Plan;

/// How often to look at what other instances have committed.
const CHECK_INTERVAL: Duration = Duration::from_millis(200);

type Offsets = BTreeMap<TopicPartition, Offset>;

/// High watermarks, since the last stable offset can hide committed records.
async fn ends_of(client: &Client, partitions: Vec<TopicPartition>) -> Result<Offsets, Error> {
    client.list_offsets(&partitions, OffsetSpec::Latest).await.map_err(from_client)
}

/// The ends of the inputs that the app does not write itself.
pub(super) async fn outside_ends(
    client: &Client,
    plan: &Plan,
    topics: &Topics,
) -> Result<Offsets, Error> {
    let mut partitions = Vec::new();
    for (index, section) in plan.sections.iter().enumerate() {
        let outside = section.inputs.iter().filter(|input| !plan.writes(&input.topic));
        partitions.extend(outside.flat_map(|input| topics.partitions(index, &input.topic)));
    }
    ends_of(client, partitions).await
}

/// Waits until the group has committed every section's end. A section's end is taken only after
/// those that feed it have committed theirs.
pub(super) async fn reach_current_end(shared: &Shared) -> Result<(), Error> {
    for (index, section) in shared.plan.sections.iter().enumerate() {
        let partitions =
            section.inputs.iter().flat_map(|input| shared.topics.partitions(index, &input.topic));
        let (outside, inside): (Vec<_>, _) =
            partitions.partition(|at| shared.ends.contains_key(at));
        let mut ends = ends_of(shared.client(), inside).await?;
        ends.extend(outside.into_iter().map(|at| (at.clone(), shared.ends[&at])));
        wait_until_committed(shared, ends).await?;
    }
    // Even with nothing new to process, a run leaves local state up to date.
    _ = shared.is_ready.subscribe().wait_for(|&is_ready| is_ready).await;
    Ok(())
}

async fn wait_until_committed(shared: &Shared, mut ends: Offsets) -> Result<(), Error> {
    let (client, app) = (shared.client(), &shared.settings.name);
    let mut commits = shared.commits.subscribe();
    let (mut last_seen, mut stalled_at) = (Default::default(), Instant::now() + STALL_NOTICE);
    loop {
        commits.mark_unchanged();
        let partitions: Vec<_> = ends.keys().cloned().collect();
        let committed =
            client.committed_offsets(app, Some(&partitions)).await.map_err(from_client)?;
        ends.retain(|at, end| committed.get(at).is_none_or(|committed| committed.offset < *end));
        let Some(waiting_for) = ends.keys().next() else { return Ok(()) };
        if committed != last_seen {
            (last_seen, stalled_at) = (committed, Instant::now() + STALL_NOTICE);
        } else if Instant::now() >= stalled_at {
            if !explain_open_transactions(client, &ends).await {
                tracing::warn!(
                    "app {app} is waiting for {waiting_for}, {}",
                    owner_of(shared, waiting_for).await
                );
            }
            stalled_at = Instant::now() + STALL_REMINDER;
        }
        _ = timeout(CHECK_INTERVAL, commits.changed()).await;
    }
}

async fn owner_of(shared: &Shared, partition: &TopicPartition) -> String {
    let group = shared.client().describe_group(&shared.settings.name).await;
    let members = group.map(|group| group.members).unwrap_or_default();
    match members.into_iter().find(|member| member.partitions.contains(partition)) {
        Some(member) => {
            format!("which belongs to the member {} at {}", member.member_id, member.host)
        }
        None => "which no member has been given yet".to_owned(),
    }
}
