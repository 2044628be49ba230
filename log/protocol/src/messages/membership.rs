//! Changing which nodes belong to the cluster, and which of them vote.

use uuid::Uuid;

use super::QuorumListener;
use crate::ErrorCode;

messages! {
    struct UnregisterBrokerRequest {
        broker_id: i32,
    }

    struct UnregisterBrokerResponse {
        throttle_time_ms: i32,
        error_code: ErrorCode,
        error_message: Option<String> = Some(String::new()),
    }

    struct AddRaftVoterRequest {
        cluster_id: Option<String> = Some(String::new()),
        timeout_ms: i32,
        voter_id: i32,
        voter_directory_id: Uuid,
        listeners: Vec<QuorumListener>,
    }

    struct AddRaftVoterResponse {
        throttle_time_ms: i32,
        error_code: ErrorCode,
        error_message: Option<String> = Some(String::new()),
    }

    struct RemoveRaftVoterRequest {
        cluster_id: Option<String> = Some(String::new()),
        voter_id: i32,
        voter_directory_id: Uuid,
    }

    struct RemoveRaftVoterResponse {
        throttle_time_ms: i32,
        error_code: ErrorCode,
        error_message: Option<String> = Some(String::new()),
    }
}
