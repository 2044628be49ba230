//! Looking at what the nodes' disks hold.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use millstream_protocol::batch::{Batch, Batches};
use millstream_protocol::{IsolationLevel, TopicPartition};
use millstream_storage::{Disk, LogConfig, MemoryDisk, PartitionLog, ReadRequest};

use super::{Cluster, DATA_DIR, START_MS, Site};

fn replica_dir(disk: &MemoryDisk, partition: &TopicPartition) -> Option<PathBuf> {
    let topics = Path::new(DATA_DIR).join("topics");
    let prefix = format!("{}-", partition.topic);
    let topic = disk.list(&topics).ok()?.into_iter().find(|name| name.starts_with(&prefix))?;
    let dir = topics.join(topic).join(partition.partition.to_string());
    disk.list(&dir).is_ok().then_some(dir)
}

/// The files of records in one node's replica, oldest first.
pub(crate) fn segment_files(disk: &MemoryDisk, partition: &TopicPartition) -> Vec<PathBuf> {
    let Some(dir) = replica_dir(disk, partition) else { return Vec::new() };
    let names = disk.list(&dir).unwrap_or_default().into_iter();
    names.filter(|name| name.ends_with(".log")).map(|name| dir.join(name)).collect()
}

impl Cluster {
    /// Every batch of a stopped node's replica.
    pub(crate) fn stored_batches(&self, site: Site, partition: &TopicPartition) -> Vec<Batch> {
        let disk = self.disk(site);
        let Some(dir) = replica_dir(&disk, partition) else { return Vec::new() };
        let log = PartitionLog::open(Arc::new(disk), dir, LogConfig::default(), START_MS).unwrap();
        let (mut from, mut batches) = (log.start_offset(), Vec::new());
        while from < log.end_offset() {
            let request = ReadRequest {
                from,
                until: log.end_offset(),
                max_bytes: 1 << 20,
                at_least_one_batch: true,
                isolation: IsolationLevel::ReadUncommitted,
            };
            batches.extend(Batches::new(log.read(request).unwrap().records).map(Result::unwrap));
            from = batches.last().map_or(log.end_offset(), |last: &Batch| last.next_offset());
        }
        batches
    }
}
