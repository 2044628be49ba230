//! Building logs and batches, and reading them back.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use millstream_protocol::batch::{
    Batch, BatchBuilder, BatchProducer, Batches, Compression, Marker, Outcome,
};
use millstream_protocol::{IsolationLevel, LeaderEpoch, Offset, ProducerEpoch, ProducerId};
use millstream_storage::{
    Appended, Disk, LogConfig, MemoryDisk, PartitionLog, ReadRequest, StorageError,
};

pub(crate) const DIR: &str = "/topic-0";

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Record {
    pub(crate) offset: Offset,
    pub(crate) timestamp: i64,
    pub(crate) key: Option<Bytes>,
    pub(crate) value: Option<Bytes>,
}

pub(crate) fn try_open(
    disk: &MemoryDisk,
    config: &LogConfig,
    now_ms: i64,
) -> Result<PartitionLog, StorageError> {
    PartitionLog::open(Arc::new(disk.clone()), DIR, config.clone(), now_ms)
}

pub(crate) fn open(disk: &MemoryDisk, config: &LogConfig) -> PartitionLog {
    try_open(disk, config, 0).unwrap()
}

/// A log with the default settings on a disk of its own.
pub(crate) fn fresh() -> (MemoryDisk, PartitionLog) {
    let disk = MemoryDisk::new();
    let log = open(&disk, &LogConfig::default());
    (disk, log)
}

/// The log's files whose names end in `suffix`, in order.
pub(crate) fn files(disk: &MemoryDisk, suffix: &str) -> Vec<PathBuf> {
    let names = disk.list(Path::new(DIR)).unwrap().into_iter();
    names.filter(|name| name.ends_with(suffix)).map(|name| Path::new(DIR).join(name)).collect()
}

/// One record, timestamped 0.
pub(crate) fn entry(key: &str, value: Option<&str>) -> BatchBuilder {
    let mut builder = BatchBuilder::new();
    builder.push(0, Some(key.as_bytes()), value.map(str::as_bytes), []);
    builder
}

pub(crate) fn plain(builder: BatchBuilder) -> Batch {
    builder.finish(Compression::None, None, false)
}

pub(crate) fn filler(bytes: usize) -> Batch {
    plain(entry("filler", Some(&"x".repeat(bytes))))
}

pub(crate) fn producer(id: u64, epoch: u16, base_sequence: i32) -> Option<BatchProducer> {
    Some(BatchProducer { id: ProducerId(id), epoch: ProducerEpoch(epoch), base_sequence })
}

pub(crate) fn marker(id: u64, epoch: u16, outcome: Outcome, coordinator_epoch: i32) -> Batch {
    Batch::marker(
        ProducerId(id),
        ProducerEpoch(epoch),
        Marker { outcome, coordinator_epoch, serial: None },
        i64::MAX,
    )
}

pub(crate) fn append(log: &mut PartitionLog, batch: &Batch) -> Result<Appended, StorageError> {
    log.append(batch, LeaderEpoch(0), 0)
}

pub(crate) fn request(offsets: Range<Offset>, max_bytes: usize) -> ReadRequest {
    let Range { start: from, end: until } = offsets;
    ReadRequest {
        from,
        until,
        max_bytes,
        at_least_one_batch: true,
        isolation: IsolationLevel::ReadCommitted,
    }
}

/// Splits fetched bytes, checking their checksums as a client would.
pub(crate) fn split(fetched: Bytes) -> Vec<Batch> {
    let mut batches = Batches::new(fetched);
    let whole = batches.by_ref().map(Result::unwrap).collect();
    assert!(batches.remainder().is_empty());
    whole
}

pub(crate) fn read_all(log: &PartitionLog) -> Result<Vec<Batch>, StorageError> {
    let (mut batches, mut from) = (Vec::new(), log.start_offset());
    loop {
        let fetched = log.read(request(from..log.end_offset(), 1 << 20))?;
        if fetched.records.is_empty() {
            return Ok(batches);
        }
        batches.extend(split(fetched.records));
        from = fetched.next_offset;
    }
}

pub(crate) fn records_of(batch: &Batch) -> Vec<Record> {
    let (mut records, mut owned) = (batch.records(usize::MAX).unwrap(), Vec::new());
    while let Some(record) = records.next() {
        let record = record.unwrap();
        let [key, value] =
            [record.key, record.value].map(|part| part.map(|part| record.share(part)));
        owned.push(Record { offset: record.offset, timestamp: record.timestamp, key, value });
    }
    owned
}

pub(crate) fn stored_offsets(log: &PartitionLog) -> Vec<u64> {
    read_all(log).unwrap().iter().flat_map(records_of).map(|record| record.offset.0).collect()
}
