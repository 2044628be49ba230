//! Inspecting brokers, their disks and the quorum.

use uuid::Uuid;

use crate::ErrorCode;

messages! {
    struct DescribeClusterRequest {
        include_cluster_authorized_operations: bool,
        endpoint_type: i8 [1..] = 1,
        include_fenced_brokers: bool [2..],
    }

    struct DescribeClusterResponse {
        throttle_time_ms: i32,
        error_code: ErrorCode,
        error_message: Option<String>,
        endpoint_type: i8 [1..] = 1,
        cluster_id: String,
        controller_id: i32 = -1,
        brokers: Vec<DescribeClusterBroker>,
        cluster_authorized_operations: i32 = i32::MIN,
    }

    struct DescribeClusterBroker {
        broker_id: i32,
        host: String,
        port: i32,
        rack: Option<String>,
        is_fenced: bool [2..],
    }

    struct DescribeLogDirsRequest {
        topics: Option<Vec<DescribableLogDirTopic>> = Some(Vec::new()),
    }

    struct DescribableLogDirTopic {
        topic: String,
        partitions: Vec<i32>,
    }

    struct DescribeLogDirsResponse {
        throttle_time_ms: i32,
        error_code: ErrorCode [3..],
        results: Vec<DescribeLogDirsResult>,
    }

    struct DescribeLogDirsResult {
        error_code: ErrorCode,
        log_dir: String,
        topics: Vec<DescribeLogDirsTopic>,
        total_bytes: i64 [4..] = -1,
        usable_bytes: i64 [4..] = -1,
    }

    struct DescribeLogDirsTopic {
        name: String,
        partitions: Vec<DescribeLogDirsPartition>,
    }

    struct DescribeLogDirsPartition {
        partition_index: i32,
        partition_size: i64,
        offset_lag: i64,
        is_future_key: bool,
    }

    struct DescribeQuorumRequest {
        topics: Vec<DescribeQuorumRequestTopic>,
    }

    struct DescribeQuorumRequestTopic {
        topic_name: String,
        partitions: Vec<DescribeQuorumRequestPartition>,
    }

    struct DescribeQuorumRequestPartition {
        partition_index: i32,
    }

    struct DescribeQuorumResponse {
        error_code: ErrorCode,
        error_message: Option<String> [2..] = Some(String::new()),
        topics: Vec<DescribeQuorumResponseTopic>,
        nodes: Vec<QuorumNode> [2..],
    }

    struct DescribeQuorumResponseTopic {
        topic_name: String,
        partitions: Vec<DescribeQuorumResponsePartition>,
    }

    struct DescribeQuorumResponsePartition {
        partition_index: i32,
        error_code: ErrorCode,
        error_message: Option<String> [2..] = Some(String::new()),
        leader_id: i32,
        leader_epoch: i32,
        high_watermark: i64,
        current_voters: Vec<QuorumReplicaState>,
        observers: Vec<QuorumReplicaState>,
    }

    struct QuorumReplicaState {
        replica_id: i32,
        replica_directory_id: Uuid [2..],
        log_end_offset: i64,
        last_fetch_timestamp: i64 [1..] = -1,
        last_caught_up_timestamp: i64 [1..] = -1,
    }

    struct QuorumNode {
        node_id: i32,
        listeners: Vec<QuorumListener>,
    }

    struct QuorumListener {
        name: String,
        host: String,
        port: u16,
    }
}
