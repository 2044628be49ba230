//! Making a data directory from a backup.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::Path;
use std::sync::Arc;

use millstream_broker::BrokerConfig;
use millstream_client::{CommittedOffset, GroupOffsets};
use millstream_cluster::config::{ConfigLevel, check_config};
use millstream_cluster::{NewTopic, Placement};
use millstream_log::serving::{MARKER, Owner, Stopped};
use millstream_log::{Log, Timestamp};
use millstream_protocol::batch::{Batch, BatchBuilder, Compression};
use millstream_protocol::{LeaderEpoch, Offset, PartitionId, TopicId, TopicPartition};
use millstream_storage::{LogConfig, OsDisk, PartitionLog};

use super::Draft;
use super::format::{Contents, Partition, Topic, batches_path, checksum};
use crate::failure::{Failure, Outcome};
use crate::output::{joined, note, printable};

/// A batch's offset and the length of the rest.
const PREFIX_BYTES: usize = 12;
/// Small enough for retention and compaction to have something to work on.
const SEGMENT_BYTES: u64 = 128 << 20;

pub(super) async fn run(backup: &Path, target: &Path) -> Outcome {
    let (contents, draft) = (Contents::read(backup)?, Draft::begin(target)?);
    let owner = Owner::open(draft.path(), BrokerConfig::default()).await?;
    for topic in &contents.topics {
        owner
            .broker()
            .restore_topic(&new_topic(topic))
            .await
            .map_err(|it| Failure::Failed(it.to_string()))?;
    }
    owner.close().await?;

    let stopped = Stopped::open(draft.path()).await?;
    let directories = BTreeMap::from_iter(stopped.stored.replicas());
    let (disk, mut ends) = (Arc::new(OsDisk::new()), BTreeMap::new());
    for (number, topic) in contents.topics.iter().enumerate() {
        for (index, partition) in topic.partitions.iter().enumerate() {
            let at = TopicPartition::new(&topic.name, PartitionId(index as u32));
            let (path, disk, directory) =
                (batches_path(backup, number, index), disk.clone(), directories[&at].clone());
            let (partition, name) = (partition.clone(), at.to_string());
            ends.insert(at, Offset(partition.end));
            let filling = tokio::task::spawn_blocking(move || {
                fill(disk, &directory, &path, &partition).map_err(|cause| {
                    format!("cannot restore {name} from {}: {cause}", path.display())
                })
            });
            filling.await.map_err(|it| it.to_string()).flatten().map_err(Failure::Failed)?;
        }
    }
    drop(stopped);

    let log = Log::open(draft.path()).await?;
    let settled = settle(&log, &contents, &ends).await;
    settled.and(log.close().await.map_err(Failure::from))?;
    draft.finish(MARKER)?;
    note(format_args!(
        "Restored {} to {}, as of {:.0}",
        contents.summary(),
        target.display(),
        contents.time
    ));
    if !contents.users.is_empty() {
        note(printable(&format!(
            "A backup has no passwords. Add these users again: {}",
            joined(&contents.users)
        )));
    }
    Ok(())
}

fn new_topic(topic: &Topic) -> NewTopic {
    let mut configs = topic.configs.clone();
    configs.retain(|name, value| {
        // One node could never meet a higher minimum.
        let fits =
            name != "min.insync.replicas" && check_config(ConfigLevel::Topic, name, value).is_ok();
        if !fits {
            note(printable(&format!("Leaving out {name}={value} of topic {}", topic.name)));
        }
        fits
    });
    let placement = Placement::Spread {
        partitions: Some(topic.partitions.len() as i32),
        replication_factor: Some(1),
    };
    NewTopic {
        id: topic.id.unwrap_or_else(|| TopicId(uuid::Uuid::new_v4())),
        name: topic.name.clone(),
        placement,
        configs,
    }
}

/// Records count as appended now, so retention begins again.
fn fill(
    disk: Arc<OsDisk>,
    directory: &Path,
    path: &Path,
    saved: &Partition,
) -> Result<(), Box<dyn std::error::Error>> {
    let (now_ms, mut sum) = (Timestamp::now().as_millis(), checksum());
    let config = LogConfig { segment_bytes: SEGMENT_BYTES, ..LogConfig::default() };
    let mut log = PartitionLog::open(disk, directory, config, now_ms)?;
    if saved.start > 0 {
        log.reset(Offset(saved.start))?;
    }
    let mut file = (saved.records > 0).then(|| File::open(path)).transpose()?.map(BufReader::new);
    while let Some(file) = &mut file
        && !file.fill_buf()?.is_empty()
    {
        let mut bytes = vec![0; PREFIX_BYTES];
        file.read_exact(&mut bytes)?;
        let length = u32::from_be_bytes(bytes[PREFIX_BYTES - 4..].try_into()?);
        file.take(length.into()).read_to_end(&mut bytes)?;
        sum.update(&bytes);
        log.append_replicated(&Batch::parse(bytes.into())?, now_ms)?;
    }
    if sum.finalize() != saved.crc32c || log.end_offset().0 > saved.end {
        return Err("it is damaged or cut short".into());
    }
    // Markers and aborted records took the last offsets, which groups may have passed.
    if log.end_offset().0 < saved.end {
        let mut last = BatchBuilder::new();
        last.push(-1, None, None, []);
        let empty = last.finish(Compression::None, None, false).emptied();
        log.append_replicated(&empty.with_offset(Offset(saved.end - 1), LeaderEpoch(0)), now_ms)?;
    }
    Ok(log.close()?)
}

async fn settle(
    log: &Log,
    contents: &Contents,
    ends: &BTreeMap<TopicPartition, Offset>,
) -> Outcome {
    let client = log.client();
    for (group, positions) in &contents.groups {
        let offsets = positions.iter().filter_map(|it| {
            let at = TopicPartition::new(&it.topic, PartitionId(it.partition));
            let offset = Offset(it.offset).min(*ends.get(&at)?);
            Some((at, CommittedOffset::new(offset, &it.metadata)))
        });
        client.commit_offsets(group, &GroupOffsets::from_iter(offsets)).await?;
    }
    client.add_acls(&contents.acls).await?;
    for quota in &contents.quotas {
        let (scope, quota) = quota.parts()?;
        client.set_quota(&scope, quota).await?;
    }
    Ok(())
}
