//! Turns starts and ends into offsets.

use std::collections::BTreeSet;

use millstream_client::{Client, Fetcher, FetcherOptions, OffsetSpec};
use millstream_core::{Error, ErrorKind};
use millstream_protocol::{Offset, TopicPartition};

use super::lane::{Awaited, Lane};
use crate::topics::{Offsets, offsets};
use crate::{Cursor, ReadOptions, Start, Timestamp, Until};

/// Where each of `partitions` begins. One that has yet to reach an offset or a time gives its end.
pub async fn resolve_start(
    client: &Client,
    partitions: &[TopicPartition],
    start: &Start,
) -> Result<Offsets, Error> {
    let list = |spec| offsets(client, partitions, spec);
    match start {
        Start::Beginning => list(OffsetSpec::Earliest).await,
        Start::End => list(OffsetSpec::LatestStable).await,
        Start::Time(time) => list(OffsetSpec::Time(*time)).await,
        Start::Offset(offset) => {
            let ends = list(OffsetSpec::Latest).await?;
            Ok(ends.into_iter().map(|(at, end)| (at, end.min(Offset(*offset)))).collect())
        }
        Start::At(cursor) => {
            let earliest = list(OffsetSpec::Earliest).await?.into_iter();
            Ok(earliest
                .map(|(at, first)| (at.clone(), offset_in(cursor, &at).unwrap_or(first)))
                .collect())
        }
        Start::Last(count) => {
            let (firsts, ends) =
                (list(OffsetSpec::Earliest).await?, list(OffsetSpec::LatestStable).await?);
            let (fetcher, mut starts) = (client.fetcher(FetcherOptions::default()), Offsets::new());
            for (at, end) in ends {
                let start = start_of_last(&fetcher, &at, firsts[&at]..end, *count).await?;
                starts.insert(at, start);
            }
            Ok(starts)
        }
    }
}

fn offset_in(cursor: &Cursor, at: &TopicPartition) -> Option<Offset> {
    cursor.offset_in(&at.topic, at.partition.0).map(Offset)
}

/// Markers, aborted records and compaction take up offsets too, so the records have to be counted.
async fn start_of_last(
    fetcher: &Fetcher,
    partition: &TopicPartition,
    mut unsearched: std::ops::Range<Offset>,
    mut missing: u64,
) -> Result<Offset, Error> {
    /// Bounds the offsets held in memory at once.
    const MAX_STRETCH: u64 = 1 << 20;
    let mut stretch = missing;
    while missing > 0 && unsearched.end.0.saturating_sub(unsearched.start.0) > missing {
        stretch = stretch.saturating_mul(2).min(MAX_STRETCH);
        let from = Offset(unsearched.end.0.saturating_sub(stretch)).max(unsearched.start);
        let (mut reader, mut found) = (fetcher.read(partition.clone(), from), Vec::new());
        while reader.position() < unsearched.end {
            for record in reader.next().await?.records() {
                let offset = record?.offset;
                found.extend((offset < unsearched.end).then_some(offset));
            }
        }
        if let Some(surplus) = (found.len() as u64).checked_sub(missing) {
            return Ok(found[surplus as usize]);
        }
        (missing, unsearched.end) = (missing - found.len() as u64, from);
    }
    Ok(if missing == 0 { unsearched.end } else { unsearched.start })
}

/// Fails on a start or end that cannot be meant for the `partitions` of these topics.
pub(super) async fn check(
    client: &Client,
    partitions: &[TopicPartition],
    options: &ReadOptions,
) -> Result<(), Error> {
    let is_chosen = |id: &u32| options.partitions.as_ref().is_none_or(|ids| ids.contains(id));
    let ids: BTreeSet<_> = partitions.iter().map(|at| at.partition.0).collect();
    // A pattern's cursor may name a topic since deleted, but a topic never loses partitions.
    let mut named = options.cursors().flat_map(Cursor::iter).map(|(id, _)| id);
    if let Some(id) = named.find(|id| is_chosen(id) && !ids.contains(id)) {
        let problem = format!("the cursor names partition {id}, which this topic does not have");
        return Err(Error::new(ErrorKind::NotFound, problem));
    }
    // A read that ends at `Until::End` would never fetch there, and so look merely empty.
    let ends = || offsets(client, partitions, OffsetSpec::Latest);
    let problem = match &options.start {
        Start::Offset(offset) => {
            ends().await?.into_values().max().filter(|end| end.0 < *offset).map(|end| {
                format!("offset {offset} is past the end of every partition; the latest is {end}")
            })
        }
        Start::At(cursor) => ends().await?.into_iter().find_map(|(at, end)| {
            let offset = offset_in(cursor, &at).filter(|&offset| offset > end)?;
            Some(format!("{at}: offset {offset} is past the end; the latest is {end}"))
        }),
        _ => None,
    };
    problem.map_or(Ok(()), |problem| Err(Error::new(ErrorKind::OutOfRange, problem)))
}

/// Where each of `partitions` ends. For a time, that is known only once it has passed.
pub(super) async fn resolve_end(
    client: &Client,
    partitions: &[TopicPartition],
    until: &Until,
) -> Result<Offsets, Error> {
    let each = |end: &dyn Fn(&TopicPartition) -> Offset| {
        partitions.iter().map(|at| (at.clone(), end(at))).collect()
    };
    match until {
        Until::Offset(offset) => Ok(each(&|_| Offset(*offset))),
        Until::At(cursor) => Ok(each(&|at| offset_in(cursor, at).unwrap_or_default())),
        // The high watermark, since the last stable offset can hide committed records.
        Until::End | Until::Time(_) => offsets(client, partitions, OffsetSpec::Latest).await,
    }
}

/// Stops each lane at its end. One that has none is of a partition since added or deleted.
pub(super) fn end_lanes(lanes: &mut [Lane], ends: &Offsets) {
    for lane in lanes {
        lane.lower_end(ends.get(lane.partition()).copied().unwrap_or_default());
    }
}

/// How long it is until the end can be resolved.
pub(super) fn wait_for_end(until: &Until) -> std::time::Duration {
    let Until::Time(time) = until else { return std::time::Duration::ZERO };
    let millis = time.as_millis().saturating_sub(Timestamp::now().as_millis());
    std::time::Duration::from_millis(millis.try_into().unwrap_or(0))
}

/// A lane at `position`, with those of the options that need no lookup. `is_resumed` says that
/// the position is a group's, which overrides the start.
pub(super) fn open_lane(
    fetcher: &Fetcher,
    (partition, position): (TopicPartition, Offset),
    is_resumed: bool,
    options: &ReadOptions,
) -> Lane {
    let mut lane = Lane::new(fetcher, partition, position);
    lane.skips_deleted = options.skip_deleted;
    lane.awaited = match options.start {
        _ if is_resumed => None,
        Start::Offset(offset) if position.0 < offset => Some(Awaited::Offset(Offset(offset))),
        Start::Time(time) => Some(Awaited::Timestamp(time.as_millis())),
        _ => None,
    };
    if let Some(Until::Time(time)) = options.until {
        lane.last_timestamp = time.as_millis().saturating_sub(1);
    }
    lane
}
