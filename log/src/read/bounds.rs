//! Turns starts and ends into offsets.

use std::collections::BTreeMap;

use millstream_client::{Client, Fetcher, FetcherConfig, OffsetSpec};
use millstream_core::{Error, ErrorKind};
use millstream_protocol::{Offset, TopicPartition};

use super::lane::{Lane, MAX_DECOMPRESSED_BATCH_BYTES};
use crate::client_error::from_client;
use crate::{Cursor, ReadOptions, Start, Timestamp, Until};

pub(super) type Offsets = BTreeMap<TopicPartition, Offset>;

pub(super) async fn list(
    client: &Client,
    partitions: &[TopicPartition],
    spec: OffsetSpec,
) -> Result<Offsets, Error> {
    client.list_offsets(partitions, spec).await.map_err(from_client)
}

/// Where each of `partitions` begins. For `Start::Offset`, one that is shorter begins at its end.
pub async fn resolve_start(
    client: &Client,
    partitions: &[TopicPartition],
    start: &Start,
) -> Result<Offsets, Error> {
    let list = |spec| list(client, partitions, spec);
    match start {
        Start::Beginning => list(OffsetSpec::Earliest).await,
        Start::End => list(OffsetSpec::LatestStable).await,
        Start::Time(time) => list(OffsetSpec::Time(time.as_millis())).await,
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
            let (fetcher, mut starts) = (client.fetcher(FetcherConfig::default()), Offsets::new());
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
            for batch in reader.next().await.map_err(from_client)?.batches {
                let records = batch.records(MAX_DECOMPRESSED_BATCH_BYTES);
                let mut records = records.map_err(|cause| Error::new(ErrorKind::Io, cause))?;
                while let Some(Ok(record)) = records.next() {
                    found.extend(
                        Some(record.offset).filter(|at| (from..unsearched.end).contains(at)),
                    );
                }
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
    if let Start::Offset(offset) = options.start
        && let Some(end) = list(client, partitions, OffsetSpec::Latest).await?.into_values().max()
        && end.0 < offset
    {
        let problem =
            format!("offset {offset} is past the end of every partition; the latest is {end}");
        return Err(Error::new(ErrorKind::OutOfRange, problem));
    }
    let from = if let Start::At(cursor) = &options.start { Some(cursor) } else { None };
    let until = if let Some(Until::At(cursor)) = &options.until { Some(cursor) } else { None };
    let is_chosen = |id: &u32| options.partitions.as_ref().is_none_or(|ids| ids.contains(id));
    let exists = |id: &u32| partitions.iter().any(|at| at.partition.0 == *id);
    // A topic that a cursor names may have been deleted, but a topic never loses partitions.
    let unnamed = from
        .into_iter()
        .chain(until)
        .flat_map(Cursor::partitions)
        .filter(|(topic, _)| topic.is_none());
    match unnamed.map(|(_, id)| id).find(|id| is_chosen(id) && !exists(id)) {
        Some(id) => {
            let problem =
                format!("the cursor names partition {id}, which this topic does not have");
            Err(Error::new(ErrorKind::NotFound, problem))
        }
        None => Ok(()),
    }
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
        Until::End | Until::Time(_) => list(client, partitions, OffsetSpec::Latest).await,
    }
}

/// How long it is until the end can be resolved.
pub(super) fn wait_for_end(until: &Until) -> std::time::Duration {
    let Until::Time(time) = until else { return std::time::Duration::ZERO };
    let millis = time.as_millis().saturating_sub(Timestamp::now().as_millis());
    std::time::Duration::from_millis(millis.try_into().unwrap_or(0))
}

/// A lane at `position`, with those of the options that need no lookup.
pub(super) fn open_lane(
    fetcher: &Fetcher,
    (partition, position): (TopicPartition, Offset),
    options: &ReadOptions,
) -> Lane {
    let mut lane = Lane::new(fetcher, partition, position);
    lane.skips_deleted = options.skip_deleted;
    if let (Start::Offset(offset), None) = (&options.start, &options.group) {
        lane.first_wanted = Offset(*offset);
    }
    if let Some(Until::Time(time)) = options.until {
        lane.last_timestamp = time.as_millis().saturating_sub(1);
    }
    lane
}
