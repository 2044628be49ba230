//! Moving partitions' replicas, and choosing their leaders.

use crate::ErrorCode;

messages! {
    struct ElectLeadersRequest {
        election_type: i8 [1..],
        topic_partitions: Option<Vec<ElectLeadersTopic>> = Some(Vec::new()),
        timeout_ms: i32 = 60_000,
    }

    struct ElectLeadersTopic {
        topic: String,
        partitions: Vec<i32>,
    }

    struct ElectLeadersResponse {
        throttle_time_ms: i32,
        error_code: ErrorCode [1..],
        replica_election_results: Vec<ReplicaElectionResult>,
    }

    struct ReplicaElectionResult {
        topic: String,
        partition_result: Vec<ElectLeadersPartitionResult>,
    }

    struct ElectLeadersPartitionResult {
        partition_id: i32,
        error_code: ErrorCode,
        error_message: Option<String> = Some(String::new()),
    }

    struct AlterPartitionReassignmentsRequest {
        timeout_ms: i32 = 60_000,
        allow_replication_factor_change: bool [1..] = true,
        topics: Vec<ReassignableTopic>,
    }

    struct ReassignableTopic {
        name: String,
        partitions: Vec<ReassignablePartition>,
    }

    struct ReassignablePartition {
        partition_index: i32,
        replicas: Option<Vec<i32>>,
    }

    struct AlterPartitionReassignmentsResponse {
        throttle_time_ms: i32,
        allow_replication_factor_change: bool [1..] = true,
        error_code: ErrorCode,
        error_message: Option<String> = Some(String::new()),
        responses: Vec<ReassignableTopicResponse>,
    }

    struct ReassignableTopicResponse {
        name: String,
        partitions: Vec<ReassignablePartitionResponse>,
    }

    struct ReassignablePartitionResponse {
        partition_index: i32,
        error_code: ErrorCode,
        error_message: Option<String> = Some(String::new()),
    }

    struct ListPartitionReassignmentsRequest {
        timeout_ms: i32 = 60_000,
        topics: Option<Vec<ListPartitionReassignmentsTopic>>,
    }

    struct ListPartitionReassignmentsTopic {
        name: String,
        partition_indexes: Vec<i32>,
    }

    struct ListPartitionReassignmentsResponse {
        throttle_time_ms: i32,
        error_code: ErrorCode,
        error_message: Option<String> = Some(String::new()),
        topics: Vec<OngoingTopicReassignment>,
    }

    struct OngoingTopicReassignment {
        name: String,
        partitions: Vec<OngoingPartitionReassignment>,
    }

    struct OngoingPartitionReassignment {
        partition_index: i32,
        replicas: Vec<i32>,
        adding_replicas: Vec<i32>,
        removing_replicas: Vec<i32>,
    }
}
