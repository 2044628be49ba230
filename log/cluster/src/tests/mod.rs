//! The controller, the metadata and a leader together.

mod leadership;
mod replicas;
mod topics;

use millstream_protocol::{ErrorCode, NodeId, TopicId};
use uuid::Uuid;

use crate::config::ConfigLayers;
use crate::*;

fn controller(metadata: &Metadata) -> Controller<'_> {
    let limits = Limits { max_new_partitions: 10, max_partitions: 15 };
    Controller { metadata, defaults: ConfigLayers::default(), limits }
}

fn carry_out(
    metadata: &mut Metadata,
    command: impl FnOnce(Controller<'_>) -> Result<Vec<MetadataRecord>, Refusal>,
) -> Result<(), ErrorCode> {
    let records = command(controller(metadata)).map_err(|refusal| refusal.code)?;
    assert!(metadata.commit(Change { base: metadata.version(), records }));
    Ok(())
}

fn topic(name: &str, placement: Placement) -> NewTopic {
    NewTopic {
        id: TopicId(Uuid::new_v4()),
        name: name.into(),
        placement,
        configs: Default::default(),
    }
}

fn spread(partitions: i32, replication_factor: i32) -> Placement {
    Placement::Spread { partitions: Some(partitions), replication_factor: Some(replication_factor) }
}

fn assigned(replicas: &[&[u32]]) -> Placement {
    Placement::Assigned(replicas.iter().map(|ids| nodes(ids)).collect())
}

fn nodes(ids: &[u32]) -> Vec<NodeId> {
    ids.iter().copied().map(NodeId).collect()
}

/// A new process of node `id` on its usual disk, after a crash.
fn registration(id: u32) -> Registration {
    let on_disk = NodeProfile::on_disk(DiskId(Uuid::from_u128(id.into())));
    Registration {
        startup: Default::default(),
        id: NodeId(id),
        profile: NodeProfile { run: Some(RunId(Uuid::new_v4())), ..on_disk },
        last_clean_run: None,
        voters: nodes(&[1, 2, 3]).into_iter().collect(),
    }
}

fn start(metadata: &mut Metadata, registration: &Registration) {
    carry_out(metadata, |it| it.register(registration)).unwrap();
    carry_out(metadata, |it| Ok(it.set_status(registration.id, NodeStatus::Active))).unwrap();
}

/// Three nodes, and a topic `a.b` of six partitions with two replicas each.
fn cluster() -> (Metadata, TopicId) {
    let mut metadata = Metadata::default();
    metadata.apply(MetadataRecord::Cluster(ClusterId(Uuid::max())));
    metadata.apply(MetadataRecord::Voters(nodes(&[1, 2, 3]).into_iter().collect()));
    for id in 1..=3 {
        start(&mut metadata, &registration(id));
    }
    let new = topic("a.b", spread(6, 2));
    carry_out(&mut metadata, |it| it.create_topic(&new)).unwrap();
    (metadata, new.id)
}

fn change(name: &str, operation: ConfigOperation) -> ConfigChange {
    ConfigChange { name: name.into(), operation }
}
