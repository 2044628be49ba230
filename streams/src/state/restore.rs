//! Brings a store up to date from its changelog.

use std::ops::Range;
use std::time::Duration;

use millstream_client::{Client, Fetcher, OffsetSpec, PartitionReader};
use millstream_core::{Error, ErrorKind};
use millstream_log::Timestamp;
use millstream_log::topics;
use millstream_protocol::Offset;
use millstream_protocol::batch::Batch;

use super::store::Position;
use super::{Change, Store};
use crate::plan::MAX_INTERNAL_RECORD_BYTES;

/// How long a changelog keeps tombstones. A store that is further behind may have missed some.
pub(crate) const TOMBSTONE_RETENTION: Duration = Duration::from_hours(24);

/// A changelog's batches are small, but its topic may have been set to compress them.
const MAX_DECOMPRESSED_BYTES: usize = 4 * MAX_INTERNAL_RECORD_BYTES;

/// Applies the committed changes that a store lacks.
pub(crate) struct Replay {
    store: Store,
    reader: PartitionReader,
    end: Offset,
}

impl Replay {
    /// Starts where `store` stands, or empties it if it cannot catch up from there.
    pub(crate) async fn open(
        store: Store,
        client: &Client,
        fetcher: &Fetcher,
    ) -> Result<Self, Error> {
        let partitions = std::slice::from_ref(&store.changelog);
        let find = async |spec| {
            Ok::<_, Error>(topics::offsets(client, partitions, spec).await?[&store.changelog])
        };
        // The high watermark, since the last stable offset can hide committed changes.
        let (first, end) = (find(OffsetSpec::Earliest).await?, find(OffsetSpec::Latest).await?);

        let from = match store.usable_position(first..end).await?.filter(|&from| from <= end) {
            Some(from) => from,
            None => {
                if store.discard().await? {
                    tracing::info!("rebuilding local state from {}", store.changelog);
                }
                first
            }
        };
        Ok(Self { reader: fetcher.read(store.changelog.clone(), from), store, end })
    }

    pub(super) fn position(&self) -> Offset {
        self.reader.position()
    }

    /// How many offsets it is from where the changelog ended when it was opened.
    pub(crate) fn remaining(&self) -> u64 {
        self.end.0.saturating_sub(self.reader.position().0)
    }

    /// Waits for the next stretch of the changelog, applies it, and counts its changes.
    pub(crate) async fn step(&mut self) -> Result<u64, Error> {
        let fetched = self.reader.next().await?;
        let mut changes = Vec::new();
        for batch in &fetched.batches {
            read_changes(batch, fetched.from, &mut changes).map_err(|cause| {
                let problem = format!("cannot restore from {}: {cause}", self.store.changelog);
                Error::new(ErrorKind::Io, problem)
            })?;
        }
        let count = changes.len() as u64;
        if fetched.next_offset > fetched.from {
            self.store.apply(changes, fetched.next_offset).await?;
        }
        Ok(count)
    }
}

impl Store {
    /// Where it can carry on in a changelog that has the offsets `kept`, if anywhere.
    pub(crate) async fn usable_position(
        &self,
        kept: Range<Offset>,
    ) -> Result<Option<Offset>, Error> {
        let can_catch_up = |position: &Position| {
            // The last commit's marker follows its last change.
            let has_all = kept.end <= position.next_offset + 1;
            let is_recent = Timestamp::now() < position.written_at + TOMBSTONE_RETENTION;
            position.changelog == self.changelog_id
                && position.next_offset >= kept.start
                && (has_all || is_recent)
        };
        Ok(self.position().await?.filter(can_catch_up).map(|position| position.next_offset))
    }

    /// Empties it, and says whether there was anything to remove.
    pub(crate) async fn discard(&self) -> Result<bool, Error> {
        let is_written = self.position().await?.is_some();
        if is_written {
            self.clear().await?;
        }
        Ok(is_written)
    }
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
        // A global table's topic can have records without a key, which are no rows.
        let value = record.value.map(Into::into);
        changes.extend(record.key.map(|key| Change { key: key.into(), value }));
    }
    Ok(())
}
