//! Brings a store up to date from its changelog.

use std::time::Duration;

use millstream_client::{Client, Fetcher, OffsetSpec};
use millstream_core::{Error, ErrorKind};
use millstream_log::Timestamp;
use millstream_log::host::from_client;
use millstream_protocol::Offset;
use millstream_protocol::batch::Batch;

use super::store::Position;
use super::{Change, Store};
use crate::plan::MAX_INTERNAL_RECORD_BYTES;

/// How long a changelog keeps tombstones. A store that is further behind may have missed some.
pub(crate) const TOMBSTONE_RETENTION: Duration = Duration::from_hours(24);

/// A changelog's batches are small, but its topic may have been set to compress them.
const MAX_DECOMPRESSED_BYTES: usize = 4 * MAX_INTERNAL_RECORD_BYTES;

/// Applies the committed changes that `store` lacks, and returns how many there were.
pub(crate) async fn restore(
    store: &Store,
    client: &Client,
    fetcher: &Fetcher,
) -> Result<u64, Error> {
    let partitions = std::slice::from_ref(&store.changelog);
    let find = async |spec| {
        Ok::<_, Error>(
            client.list_offsets(partitions, spec).await.map_err(from_client)?[&store.changelog],
        )
    };
    // The high watermark, since the last stable offset can hide committed changes.
    let (first, end) = (find(OffsetSpec::Earliest).await?, find(OffsetSpec::Latest).await?);

    let from = match store.position().await? {
        Some(position) if can_catch_up(store, &position, first, end) => position.next_offset,
        Some(_) => {
            tracing::info!("rebuilding local state from {}", store.changelog);
            store.clear().await?;
            first
        }
        None => first,
    };

    let (mut reader, mut restored) = (fetcher.read(store.changelog.clone(), from), 0);
    while reader.position() < end {
        let fetched = reader.next().await.map_err(from_client)?;
        let mut changes = Vec::new();
        for batch in &fetched.batches {
            read_changes(batch, fetched.from, &mut changes).map_err(|cause| {
                Error::new(
                    ErrorKind::Io,
                    format!("cannot restore from {}: {cause}", store.changelog),
                )
            })?;
        }
        restored += changes.len() as u64;
        store.apply(changes, fetched.next_offset).await?;
    }
    Ok(restored)
}

fn can_catch_up(store: &Store, position: &Position, first: Offset, end: Offset) -> bool {
    // The last commit's marker follows its last change.
    let has_all = end <= position.next_offset + 1;
    let is_recent = Timestamp::now() < position.written_at + TOMBSTONE_RETENTION;
    position.changelog == store.changelog_id
        && (first..=end).contains(&position.next_offset)
        && (has_all || is_recent)
}

fn read_changes(
    batch: &Batch,
    from: Offset,
    changes: &mut Vec<Change>,
) -> Result<(), millstream_core::BoxError> {
    let mut records = batch.records(MAX_DECOMPRESSED_BYTES)?;
    records.skip_to(from);
    while let Some(record) = records.next() {
        let record = record?;
        let key = record.key.ok_or("a record has no key")?.to_vec();
        changes.push(Change { key, value: record.value.map(<[u8]>::to_vec) });
    }
    Ok(())
}
