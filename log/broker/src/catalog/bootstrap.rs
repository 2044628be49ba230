//! What a broker records in the metadata when it starts.

use millstream_cluster::{
    ClusterId, Controller, Metadata, MetadataRecord, NewTopic, OFFSETS_TOPIC, Placement, Refusal,
    TRANSACTIONS_TOPIC,
};
use millstream_protocol::TopicId;

use super::metadata_log::{METADATA_DIR, MetadataLog};
use super::{controller, layout, random_id};
use crate::Error;
use crate::host::Host;

/// Set on the topics themselves, where no broker-wide default can override them. Small segments
/// keep what a coordinator replays close to what it holds.
const INTERNAL_TOPIC_CONFIGS: [(&str, &str); 6] = [
    ("cleanup.policy", "compact"),
    ("delete.retention.ms", "60000"),
    ("fsync.enable", "true"),
    ("min.cleanable.dirty.ratio", "0.5"),
    ("min.compaction.lag.ms", "0"),
    ("segment.bytes", "262144"),
];

/// Begins a cluster of one in a new directory. An existing one usually needs no write.
pub(super) fn start(host: &Host, log: &mut MetadataLog) -> Result<(), Error> {
    let failed = |refusal| Error::storage(host, refusal);
    let records = match log.metadata().cluster_id() {
        Some(_) => resume(host, log.metadata())?,
        None => {
            // Starting afresh would sweep those topics away as deleted.
            let stored =
                layout::stored_topics(host).map_err(|error| Error::storage(host, error))?;
            if !stored.is_empty() {
                return Err(Error::MetadataMissing { dir: host.dir.join(METADATA_DIR) });
            }
            begin(host).map_err(failed)?
        }
    };
    if records.is_empty() { Ok(()) } else { log.commit(records).map_err(failed) }
}

fn begin(host: &Host) -> Result<Vec<MetadataRecord>, Refusal> {
    let config = &host.config;
    let mut metadata = Metadata::default();
    metadata.apply(MetadataRecord::Cluster(ClusterId(random_id())));
    metadata.apply(controller(host, &metadata).register_node(config.node_id, config.rack.clone()));
    for name in [OFFSETS_TOPIC, TRANSACTIONS_TOPIC] {
        let partitions = Some(config.internal_partitions.into());
        let topic = NewTopic {
            id: TopicId(random_id()),
            name: name.into(),
            placement: Placement::Spread { partitions, replication_factor: Some(1) },
            configs: INTERNAL_TOPIC_CONFIGS.map(|(name, value)| (name.into(), value.into())).into(),
        };
        let unlimited = Controller { limits: Default::default(), ..controller(host, &metadata) };
        unlimited.create_topic(&topic)?.into_iter().for_each(|record| metadata.apply(record));
    }
    Ok(metadata.snapshot())
}

fn resume(host: &Host, metadata: &Metadata) -> Result<Vec<MetadataRecord>, Error> {
    let config = &host.config;
    let Some(node) = metadata.node(config.node_id) else {
        let found = metadata.nodes().map(|node| node.id).collect();
        return Err(Error::OtherNode { dir: host.dir.clone(), found, configured: config.node_id });
    };
    let controller = controller(host, metadata);
    let mut records = Vec::new();
    if node.rack != config.rack {
        records.push(controller.register_node(config.node_id, config.rack.clone()));
    }
    // These may have lost records that were read, whose offsets will now be assigned again.
    for topic in metadata.topics() {
        if !controller.defaults.under(&topic.configs).topic_config().fsync {
            records.extend(controller.renew_leader_epochs(topic));
        }
    }
    Ok(records)
}
