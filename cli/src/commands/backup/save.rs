//! Reading a log into a backup, as any client can.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{File, Permissions};
use std::io::{BufWriter, Write};
use std::ops::Range;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use millstream_client::{
    Client, ConfigResource, ConfigSource, ErrorKind, FetchedRecord, Fetcher, FetcherOptions,
    OffsetSpec, TopicMetadata,
};
use millstream_protocol::access::AclOperation;
use millstream_protocol::batch::{BatchBuilder, Compression, HeaderRef};
use millstream_protocol::{LeaderEpoch, Offset, TopicPartition};
use millstream_resources::DeclaredQuota;

use super::Draft;
use super::format::{CONTENTS, Contents, Partition, Position, Topic, batches_path, checksum};
use crate::failure::{Failure, Outcome};
use crate::output::{note, printable};

const BATCH_BYTES: usize = 512 << 10;
/// Kept even where they are a broker's defaults, since another broker's could delete records.
const LIFETIME_CONFIGS: [&str; 3] = ["cleanup.policy", "retention.bytes", "retention.ms"];

pub(super) async fn run(client: &Client, target: &Path) -> Outcome {
    let (draft, time) = (Draft::begin(target)?, jiff::Timestamp::now());
    // It holds every topic, whatever the ACLs say.
    std::fs::set_permissions(target, Permissions::from_mode(0o700))
        .map_err(Failure::of_file("protect", target))?;
    let users = client.list_users().await?.into_iter().map(|user| user.name).collect();
    let quotas = client.list_quotas().await?.iter().map(DeclaredQuota::of).collect();
    let acls = match client.list_acls().await {
        Err(error) if error.kind() == ErrorKind::Unsupported => Vec::new(),
        acls => acls?,
    };
    // Before the ends, so that whatever a group had written by its commit is in the backup too.
    let groups = positions(client).await?;
    let mut listed = client.list_topics().await?;
    check_all_visible(client, &listed).await?;
    listed.retain(|topic| !topic.is_internal);
    let partitions = Vec::from_iter(listed.iter().flat_map(|topic| topic.topic_partitions()));
    let ends = client.list_offsets(&partitions, OffsetSpec::LatestStable).await?;

    let (fetcher, mut topics) = (client.fetcher(FetcherOptions::default()), Vec::new());
    for (number, topic) in listed.iter().enumerate() {
        let configs = client
            .describe_configs(&ConfigResource::Topic(topic.name.to_string()))
            .await?
            .into_iter();
        let configs = configs
            .filter(|it| it.source == ConfigSource::Topic || LIFETIME_CONFIGS.contains(&&*it.name));
        let configs = BTreeMap::from_iter(configs.filter_map(|it| Some((it.name, it.value?))));
        let is_compacted = configs.get("cleanup.policy").is_some_and(|it| it.contains("compact"));
        let mut partitions = Vec::new();
        for (index, partition) in topic.topic_partitions().enumerate() {
            let start = client
                .list_offsets(std::slice::from_ref(&partition), OffsetSpec::Earliest)
                .await?[&partition];
            let (end, path) = (ends[&partition], batches_path(draft.path(), number, index));
            partitions
                .push(copy(&fetcher, partition, start.min(end)..end, is_compacted, &path).await?);
        }
        topics.push(Topic { name: topic.name.to_string(), id: topic.id, configs, partitions });
    }

    let later = positions(client).await?;
    let contents = Contents { time, topics, groups, users, acls, quotas };
    let (path, json) = (draft.path().join(CONTENTS), contents.to_json());
    let written = File::create(&path)
        .and_then(|mut file| file.write_all(&json).and_then(|()| file.sync_all()));
    written.map_err(Failure::of_file("write", &path))?;
    draft.finish(CONTENTS)?;
    note(format_args!("Backed up {} to {}", contents.summary(), target.display()));
    for (name, _) in later.iter().filter(|(name, now)| contents.groups.get(*name) != Some(now)) {
        note(printable(&format!(
            "Group {name} committed meanwhile, so after a restore it repeats some work. If it is an app, rewind it to a savepoint then"
        )));
    }
    Ok(())
}

/// A listing leaves out what its user may not describe, and the brokers' disks do not.
async fn check_all_visible(client: &Client, listed: &[TopicMetadata]) -> Outcome {
    let mut others = BTreeSet::new();
    for broker in client.list_brokers().await? {
        others.extend(client.replica_sizes(broker.id).await?.into_keys().map(|it| it.topic));
    }
    listed.iter().for_each(|topic| _ = others.remove(&topic.name));
    for topic in others.iter().filter(|it| !it.starts_with("__")) {
        if !client.may(AclOperation::Describe, Some(topic)).await? {
            return Err(Failure::Failed(format!(
                "the backup would lack topic {topic}; allow this user `read` and `describe-configs` on every topic"
            )));
        }
    }
    Ok(())
}

async fn positions(client: &Client) -> Outcome<BTreeMap<String, Vec<Position>>> {
    let mut groups = BTreeMap::new();
    for group in client.list_groups().await? {
        let committed = client.committed_offsets(&group.name, None).await?.into_iter();
        let positions = Vec::from_iter(committed.map(|(at, it)| Position {
            topic: at.topic.to_string(),
            partition: at.partition.0,
            offset: it.offset.0,
            metadata: it.metadata,
        }));
        groups.extend((!positions.is_empty()).then_some((group.name, positions)));
    }
    Ok(groups)
}

async fn copy(
    fetcher: &Fetcher,
    partition: TopicPartition,
    mut offsets: Range<Offset>,
    is_compacted: bool,
    path: &Path,
) -> Outcome<Partition> {
    let (mut reader, mut file) = (fetcher.read(partition, offsets.start), Batches::new(path));
    let mut records = 0;
    while reader.position() < offsets.end {
        let fetched = reader.next().await?;
        if is_compacted {
            // What compaction has removed by now has its successor below this.
            offsets.end = offsets.end.max(fetched.last_stable_offset);
        }
        file.compression =
            fetched.batches.first().map_or(file.compression, |batch| batch.compression());
        for record in fetched.records() {
            let record = record?;
            if record.offset < offsets.end {
                file.push(&record).map_err(Failure::of_file("write", path))?;
                records += 1;
            }
        }
    }
    let crc32c = file.finish().map_err(Failure::of_file("write", path))?;
    Ok(Partition { start: offsets.start.0, end: offsets.end.0, records, crc32c })
}

/// One partition's file. Its batches belong to no producer or transaction.
struct Batches<'a> {
    path: &'a Path,
    file: Option<BufWriter<File>>,
    checksum: crc_fast::Digest,
    open: BatchBuilder,
    base: Offset,
    compression: Compression,
}

impl<'a> Batches<'a> {
    fn new(path: &'a Path) -> Self {
        Self {
            path,
            file: None,
            checksum: checksum(),
            open: BatchBuilder::new(),
            base: Offset(0),
            compression: Compression::None,
        }
    }

    fn push(&mut self, record: &FetchedRecord) -> std::io::Result<()> {
        if record.offset != self.base + self.open.len() as u64
            || self.open.size_bytes() >= BATCH_BYTES
        {
            self.close_batch()?;
            self.base = record.offset;
        }
        let headers =
            record.headers.iter().map(|(name, value)| HeaderRef { name, value: value.as_deref() });
        self.open.push(
            record.timestamp.map_or(-1, millstream_log::Timestamp::as_millis),
            record.key.as_deref(),
            record.value.as_deref(),
            headers,
        );
        Ok(())
    }

    fn close_batch(&mut self) -> std::io::Result<()> {
        if self.open.is_empty() {
            return Ok(());
        }
        let batch = std::mem::take(&mut self.open).finish(self.compression, None, false);
        let batch = batch.with_offset(self.base, LeaderEpoch(0));
        self.checksum.update(batch.bytes());
        match &mut self.file {
            Some(file) => file,
            None => self.file.insert(BufWriter::new(File::create(self.path)?)),
        }
        .write_all(batch.bytes())
    }

    fn finish(mut self) -> std::io::Result<u64> {
        self.close_batch()?;
        if let Some(file) = self.file {
            file.into_inner()?.sync_all()?;
        }
        Ok(self.checksum.finalize())
    }
}
