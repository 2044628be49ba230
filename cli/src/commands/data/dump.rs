//! A directory's metadata, batches or records, as JSON Lines.

use std::path::Path;
use std::sync::Arc;

use millstream_broker::StoredLog;
use millstream_protocol::batch::Batch;
use millstream_storage::{OsDisk, audit};
use serde_json::{Value, json};

use super::verify::MAX_DECOMPRESSED_BYTES;
use crate::failure::{Failure, Outcome};
use crate::output::{insert_bytes, print_json_lines};

/// Print the metadata, or a topic's stored batches, as one JSON object a line
#[derive(clap::Args, Debug)]
pub(super) struct Dump {
    /// The topic [default: the metadata]
    topic: Option<String>,
    /// Only this partition
    #[arg(long, value_name = "P", requires = "topic")]
    partition: Option<u32>,
    /// Begin at the batch that holds this offset
    #[arg(long, value_name = "OFFSET", requires = "topic")]
    from: Option<u64>,
    /// Add each batch's records, whether or not they were committed
    #[arg(long, requires = "topic")]
    records: bool,
}

impl Dump {
    pub(super) fn run(self, stored: &StoredLog) -> Outcome {
        let Some(topic) = &self.topic else { return print_json_lines(metadata(stored)) };
        let replicas = stored.replicas().filter(|(it, _)| {
            *it.topic == **topic && self.partition.is_none_or(|only| only == it.partition.0)
        });
        let replicas = Vec::from_iter(replicas);
        if replicas.is_empty() {
            return Err(Failure::Failed(format!("this node has no such replica of topic {topic}")));
        }
        let (disk, mut damage) = (Arc::new(OsDisk::new()), Vec::new());
        for (replica, directory) in replicas {
            let mut printed = Ok(());
            let found = audit(disk.clone(), &directory, &mut |path, position, batch| {
                if batch.next_offset().0 > self.from.unwrap_or(0) {
                    printed = self
                        .describe(replica.partition.0, path, position, batch)
                        .and_then(|it| print_json_lines([it]));
                }
                printed.is_ok()
            });
            printed?;
            damage.extend(found.damage.iter().map(ToString::to_string));
        }
        if damage.is_empty() { Ok(()) } else { Err(Failure::Failed(damage.join("; "))) }
    }

    fn describe(
        &self,
        partition: u32,
        path: &Path,
        position: u64,
        batch: &Batch,
    ) -> Outcome<Value> {
        let producer = batch
            .producer()
            .map(|it| json!({ "id": it.id.0, "epoch": it.epoch.0, "sequence": it.base_sequence }));
        let mut described = json!({
            "partition": partition,
            "file": path.file_name().map(|name| name.to_string_lossy()),
            "position": position,
            "bytes": batch.size_bytes(),
            "first_offset": batch.base_offset().0,
            "last_offset": batch.last_offset().0,
            "count": batch.record_count(),
            "max_timestamp": batch.max_timestamp(),
            "leader_epoch": batch.leader_epoch().map(|it| it.0),
            "compression": batch.compression().to_string(),
            "producer": producer,
            "transactional": batch.is_transactional(),
            "marker": batch.as_marker().map(|it| format!("{:?}", it.outcome).to_lowercase()),
        });
        if self.records && !batch.is_control() {
            let failed =
                |cause| Failure::Failed(format!("{} at byte {position}: {cause}", path.display()));
            let (mut records, mut listed) =
                (batch.records(MAX_DECOMPRESSED_BYTES).map_err(failed)?, Vec::new());
            while let Some(record) = records.next().transpose().map_err(failed)? {
                let headers = record.headers.map(|it| {
                    insert_bytes(json!({}), [("key", Some(it.name)), ("value", it.value)])
                });
                let described = json!({ "offset": record.offset.0, "timestamp": record.timestamp, "headers": Value::from_iter(headers) });
                listed
                    .push(insert_bytes(described, [("key", record.key), ("value", record.value)]));
            }
            described["records"] = listed.into();
        }
        Ok(described)
    }
}

/// Credentials are left out.
fn metadata(stored: &StoredLog) -> Vec<Value> {
    let (metadata, access) = (&stored.metadata, stored.metadata.access());
    let cluster = json!({ "id": stored.cluster_id(), "node": stored.node, "version": metadata.version(), "voters": metadata.voters() });
    let mut lines = vec![json!({ "cluster": cluster })];
    lines.extend(metadata.nodes().map(|node| json!({ "node": node })));
    lines.extend(metadata.topics().map(|it| {
        json!({ "topic": { "name": *it.name, "id": it.id, "configs": it.configs, "partitions": it.partitions } })
    }));
    lines.extend(access.users().iter().map(
        |(name, it)| json!({ "user": { "name": name, "mechanisms": Vec::from_iter(it.keys()) } }),
    ));
    lines.extend(access.acls().map(|acl| json!({ "acl": acl })));
    lines.extend(
        access
            .quotas()
            .iter()
            .map(|it| json!({ "quota": millstream_resources::DeclaredQuota::of(it) })),
    );
    lines
}
