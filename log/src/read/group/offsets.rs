//! A group's committed offsets.

use std::time::Duration;

use millstream_client::{Client, CommittedOffset, ErrorKind, GroupHandle, OffsetSpec};
use millstream_core::Error;
use millstream_protocol::TopicPartition;

use crate::client_error::from_client;
use crate::read::bounds::{self, Offsets};
use crate::{ReadOptions, Start, Until};

/// How often a member that has reached its bound looks whether the others have.
const CHECK_INTERVAL: Duration = Duration::from_millis(250);

/// The group's committed offsets, and `start` for the partitions that have none.
pub(in crate::read) async fn resume_at(
    client: &Client,
    group: &str,
    partitions: &[TopicPartition],
    start: &Start,
) -> Result<Offsets, Error> {
    let committed =
        client.stable_committed_offsets(group, partitions).await.map_err(from_client)?;
    let fresh: Vec<_> =
        partitions.iter().filter(|at| !committed.contains_key(at)).cloned().collect();
    let mut offsets = bounds::resolve_start(client, &fresh, start).await?;
    offsets.extend(committed.into_iter().map(|(at, committed)| (at, committed.offset)));
    Ok(offsets)
}

/// Commits `offsets`. Returns whether the group still had the member.
pub(super) async fn commit(group: &GroupHandle, offsets: &Offsets) -> Result<bool, Error> {
    let each = offsets.iter().map(|(at, &offset)| (at.clone(), CommittedOffset::new(offset, "")));
    match if offsets.is_empty() { Ok(()) } else { group.commit(&each.collect()).await } {
        Ok(()) => Ok(true),
        Err(error) if error.kind() == ErrorKind::NotMember => Ok(false),
        Err(error) => Err(from_client(error)),
    }
}

/// Waits until the group has got to `ends`, whichever members take it there.
pub(super) async fn reach(
    client: &Client,
    group: &str,
    options: &ReadOptions,
    mut ends: Offsets,
) -> Result<(), Error> {
    let partitions: Vec<_> = ends.keys().cloned().collect();
    if let Some(Until::Time(time)) = options.until {
        let firsts = bounds::list(client, &partitions, OffsetSpec::Time(time.as_millis())).await?;
        ends.iter_mut().for_each(|(at, end)| *end = firsts[at].min(*end));
    }
    loop {
        let positions = resume_at(client, group, &partitions, &options.start).await?;
        if ends.iter().all(|(at, end)| positions[at] >= *end) {
            return Ok(());
        }
        tokio::time::sleep(CHECK_INTERVAL).await;
    }
}
