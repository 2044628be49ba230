//! The durable log of metadata records on a single node.
//!
//! This is the only module that knows how records are made durable, and so the only one that a
//! replicated quorum replaces. Every call blocks.

use std::sync::Arc;

use millstream_cluster::{Metadata, MetadataRecord, Refusal, versioned};
use millstream_protocol::batch::{BatchBuilder, Compression};
use millstream_protocol::{LeaderEpoch, Offset};
use millstream_storage::{LogConfig, PartitionLog};
use serde::{Deserialize, Serialize};

use crate::host::Host;
use crate::partition::{for_each_record, refusal};

pub(super) const METADATA_DIR: &str = "metadata";
const SEGMENT_BYTES: u64 = 256 << 10;
/// A snapshot follows this many bytes of changes, or as many as the last snapshot had.
const MIN_BYTES_BETWEEN_SNAPSHOTS: usize = 16 << 10;

/// One record of the log, so that a command is stored whole or not at all.
#[derive(Serialize, Deserialize)]
enum Entry {
    Change(Vec<MetadataRecord>),
    /// Replaces everything before it.
    Snapshot(Vec<MetadataRecord>),
}

pub(super) struct MetadataLog {
    host: Arc<Host>,
    log: PartitionLog,
    metadata: Metadata,
    snapshot_bytes: usize,
    bytes_since_snapshot: usize,
}

impl MetadataLog {
    pub(super) fn open(host: Arc<Host>) -> Result<Self, Refusal> {
        let config = LogConfig {
            segment_bytes: SEGMENT_BYTES,
            segment_ms: u64::MAX,
            retention_ms: None,
            may_use_reserved_space: true,
            ..LogConfig::default()
        };
        let dir = host.dir.join(METADATA_DIR);
        let log =
            PartitionLog::open(host.disk.clone(), dir, config, host.wall_ms()).map_err(refusal)?;

        let (mut metadata, mut snapshot_bytes, mut bytes_since_snapshot) =
            (Metadata::default(), 0, 0);
        let read = |request| log.read(request).map_err(refusal);
        for_each_record(log.start_offset()..log.end_offset(), read, |record| {
            let bytes = record.value.unwrap_or_default();
            let records = match versioned::decode(bytes)? {
                Entry::Change(records) => {
                    bytes_since_snapshot += bytes.len();
                    records
                }
                Entry::Snapshot(records) => {
                    (metadata, snapshot_bytes, bytes_since_snapshot) =
                        (Metadata::default(), bytes.len(), 0);
                    records
                }
            };
            records.into_iter().for_each(|record| metadata.apply(record));
            Ok(())
        })?;
        Ok(Self { host, log, metadata, snapshot_bytes, bytes_since_snapshot })
    }

    pub(super) fn metadata(&self) -> &Metadata {
        &self.metadata
    }

    pub(super) fn end_offset(&self) -> Offset {
        self.log.end_offset()
    }

    /// Whether a failed fsync has left it unknown if the last change took place.
    pub(super) fn needs_recovery(&self) -> bool {
        self.log.is_offline()
    }

    pub(super) fn recover(&mut self) -> Result<(), Refusal> {
        *self = Self::open(self.host.clone())?;
        Ok(())
    }

    /// Makes `records` durable, then applies them.
    pub(super) fn commit(&mut self, records: Vec<MetadataRecord>) -> Result<(), Refusal> {
        self.bytes_since_snapshot += self.append(&Entry::Change(records.clone()))?.1;
        records.into_iter().for_each(|record| self.metadata.apply(record));
        if self.bytes_since_snapshot > self.snapshot_bytes.max(MIN_BYTES_BETWEEN_SNAPSHOTS)
            && let Err(refusal) = self.snapshot()
        {
            tracing::warn!("cannot snapshot the metadata: {refusal}");
        }
        Ok(())
    }

    fn snapshot(&mut self) -> Result<(), Refusal> {
        let (offset, bytes) = self.append(&Entry::Snapshot(self.metadata.snapshot()))?;
        (self.snapshot_bytes, self.bytes_since_snapshot) = (bytes, 0);
        self.log.trim(offset).and_then(|_| self.log.sync()).map(drop).map_err(refusal)
    }

    fn append(&mut self, entry: &Entry) -> Result<(Offset, usize), Refusal> {
        let (bytes, now_ms) = (versioned::encode(entry), self.host.wall_ms());
        let mut batch = BatchBuilder::new();
        batch.push(now_ms, None, Some(&bytes), []);
        let batch = batch.finish(Compression::None, None, false);
        let appended = self.log.append(&batch, LeaderEpoch(0), now_ms).map_err(refusal)?;
        self.log.sync().map_err(refusal)?;
        Ok((appended.base_offset, bytes.len()))
    }
}
