//! Looking at what the nodes' disks hold.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use millstream_protocol::batch::{Batch, Batches};
use millstream_protocol::{IsolationLevel, Offset, TopicPartition};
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
    /// Kills every node, and checks that the replicas are the same, byte for byte, up to `ends`.
    pub(crate) async fn assert_replicas_agree(&self, ends: &[(TopicPartition, Offset)]) {
        self.until_healthy().await;
        let topics = self.client().list_topics().await.unwrap();
        for site in self.sites() {
            self.kill(site).await;
        }
        for (partition, end) in ends {
            let topic = topics.iter().find(|topic| topic.name == partition.topic).unwrap();
            let replicas = &topic.partitions[partition.partition.0 as usize].replicas;
            let logs = Vec::from_iter(replicas.iter().map(|node| {
                let mut batches = self.stored_batches(node.0, partition);
                batches.retain(|batch| batch.next_offset() <= *end);
                assert_eq!(
                    batches.last().map(|last| last.next_offset()),
                    Some(*end),
                    "on node {node}"
                );
                Vec::from_iter(batches.iter().map(|batch| batch.bytes().clone()))
            }));
            assert!(logs.iter().all(|log| *log == logs[0]), "{replicas:?} differ in {partition}");
        }
    }

    fn stored_batches(&self, site: Site, partition: &TopicPartition) -> Vec<Batch> {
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
