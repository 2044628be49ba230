//! Metadata: brokers, topics and leaders. Asking for an unknown topic may create it.

use millstream_cluster::config::ConfigMap;
use millstream_cluster::{NewTopic, Placement, Topic, check_topic_name, is_internal_topic};
use millstream_protocol::messages::*;
use millstream_protocol::{ErrorCode, NodeId, TopicId};

use super::{Caller, operations, wire};
use crate::catalog::random_id;

pub(super) async fn handle(caller: &Caller<'_>, request: MetadataRequest) -> MetadataResponse {
    let node = caller.node;
    let view = node.catalog.view();
    let mut topics = Vec::new();
    // Version 0 has no null list, and uses the empty one for "all".
    match request.topics.filter(|asked| caller.version > 0 || !asked.is_empty()) {
        None => topics.extend(view.metadata.topics().map(|topic| describe(topic))),
        Some(asked) => {
            for asked in wire::distinct(asked, |topic| (topic.topic_id, topic.name.clone())) {
                topics.push(look_up(caller, asked, request.allow_auto_topic_creation).await);
            }
        }
    }
    let allowed = operations::TOPIC.if_asked(request.include_topic_authorized_operations);
    topics.iter_mut().for_each(|topic| topic.topic_authorized_operations = allowed);
    let (node_id, host, port) = node.address_for(caller.connection);
    MetadataResponse {
        brokers: vec![MetadataResponseBroker {
            node_id,
            host,
            port,
            rack: node.config.rack.clone(),
        }],
        cluster_id: Some(view.cluster_id()),
        controller_id: node_id,
        topics,
        cluster_authorized_operations: operations::CLUSTER
            .if_asked(request.include_cluster_authorized_operations),
        ..Default::default()
    }
}

async fn look_up(
    caller: &Caller<'_>,
    asked: MetadataRequestTopic,
    may_create: bool,
) -> MetadataResponseTopic {
    let catalog = &caller.node.catalog;
    let view = catalog.view();
    let MetadataRequestTopic { topic_id, name } = asked;
    if !topic_id.is_nil() {
        let error_code = ErrorCode::UNKNOWN_TOPIC_ID;
        let name = (caller.version < 12).then(String::new);
        let unknown = || MetadataResponseTopic { error_code, name, topic_id, ..Default::default() };
        return view
            .metadata
            .topic_by_id(TopicId(topic_id))
            .map_or_else(unknown, |topic| describe(topic));
    }
    let name = name.unwrap_or_default();
    if let Some(topic) = view.metadata.topic(&name) {
        return describe(topic);
    }
    let mut error_code = check_topic_name(&name)
        .map_or_else(|it| it.code, |()| ErrorCode::UNKNOWN_TOPIC_OR_PARTITION);
    if may_create && catalog.defaults(&view.metadata).topic_defaults().auto_create {
        let topic = NewTopic {
            id: TopicId(random_id()),
            name: name.clone(),
            placement: Placement::Spread { partitions: None, replication_factor: None },
            configs: ConfigMap::new(),
        };
        if let Err(refusal) =
            catalog.change(|controller| Ok((controller.create_topic(&topic)?, ()))).await
        {
            error_code = refusal.code;
        }
        // Another request may have won the race to create it.
        if let Some(topic) = catalog.view().metadata.topic(&name) {
            return describe(topic);
        }
    }
    MetadataResponseTopic { error_code, name: Some(name), ..Default::default() }
}

pub(super) fn describe(topic: &Topic) -> MetadataResponseTopic {
    let ids = |nodes: &[NodeId]| nodes.iter().map(|node| node.0 as i32).collect();
    let partitions = topic.keyed_partitions().map(|(key, state)| MetadataResponsePartition {
        error_code: state.leader.map_or(ErrorCode::LEADER_NOT_AVAILABLE, |_| ErrorCode::NONE),
        partition_index: key.partition.0 as i32,
        leader_id: state.leader.map_or(-1, |leader| leader.0 as i32),
        leader_epoch: state.leader_epoch.0 as i32,
        replica_nodes: ids(&state.replicas),
        isr_nodes: ids(&state.in_sync_replicas),
        offline_replicas: Vec::new(),
    });
    MetadataResponseTopic {
        name: Some(topic.name.to_string()),
        topic_id: topic.id.0,
        is_internal: is_internal_topic(&topic.name),
        partitions: partitions.collect(),
        ..Default::default()
    }
}
