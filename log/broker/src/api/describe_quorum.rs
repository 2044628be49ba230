//! DescribeQuorum: the metadata log, which this node keeps alone.

use millstream_cluster::METADATA_TOPIC;
use millstream_protocol::ErrorCode;
use millstream_protocol::messages::*;

use super::Caller;

pub(super) async fn handle(
    caller: &Caller<'_>,
    request: DescribeQuorumRequest,
) -> DescribeQuorumResponse {
    let is_metadata_log = matches!(
        &request.topics[..],
        [DescribeQuorumRequestTopic { topic_name, partitions }]
            if topic_name == METADATA_TOPIC && partitions[..] == [Default::default()]
    );
    if !is_metadata_log {
        let topics = request.topics.into_iter().map(refuse).collect();
        return DescribeQuorumResponse { topics, ..Default::default() };
    }
    let (node_id, host, port) = caller.node.address_for(caller.connection);
    let (end_offset, now_ms) = (caller.node.catalog.view().offset.0 as i64, caller.node.wall_ms());
    let voter = QuorumReplicaState {
        replica_id: node_id,
        log_end_offset: end_offset,
        last_fetch_timestamp: now_ms,
        last_caught_up_timestamp: now_ms,
        ..Default::default()
    };
    let partitions = vec![DescribeQuorumResponsePartition {
        leader_id: node_id,
        high_watermark: end_offset,
        current_voters: vec![voter],
        ..Default::default()
    }];
    // Java refuses a name that is not in capitals.
    let name = caller.connection.listener.to_uppercase();
    let listeners = vec![QuorumListener { name, host, port: port as u16 }];
    DescribeQuorumResponse {
        topics: vec![DescribeQuorumResponseTopic { topic_name: METADATA_TOPIC.into(), partitions }],
        nodes: vec![QuorumNode { node_id, listeners }],
        ..Default::default()
    }
}

fn refuse(topic: DescribeQuorumRequestTopic) -> DescribeQuorumResponseTopic {
    let partitions = topic.partitions.into_iter().map(|asked| DescribeQuorumResponsePartition {
        partition_index: asked.partition_index,
        error_code: ErrorCode::UNKNOWN_TOPIC_OR_PARTITION,
        error_message: Some(format!("ask for partition 0 of {METADATA_TOPIC} alone")),
        ..Default::default()
    });
    DescribeQuorumResponseTopic { topic_name: topic.topic_name, partitions: partitions.collect() }
}
