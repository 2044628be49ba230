//! One handler for each request type.

mod add_offsets_to_txn;
mod add_partitions_to_txn;
mod add_raft_voter;
mod alter_configs;
mod alter_reassignments;
mod api_versions;
mod consumer_group_describe;
mod consumer_group_heartbeat;
mod create_partitions;
mod create_topics;
mod delete_groups;
mod delete_records;
mod delete_topics;
mod describe_cluster;
mod describe_configs;
mod describe_groups;
mod describe_log_dirs;
mod describe_producers;
mod describe_quorum;
mod describe_topic_partitions;
mod describe_transactions;
mod elect_leaders;
mod end_txn;
mod fetch;
mod find_coordinator;
mod heartbeat;
mod incremental_alter_configs;
mod init_producer_id;
mod join_group;
mod leave_group;
mod list_groups;
mod list_offsets;
mod list_reassignments;
mod list_transactions;
mod metadata;
mod offset_commit;
mod offset_delete;
mod offset_fetch;
mod offset_for_leader_epoch;
mod operations;
pub(crate) mod produce;
mod remove_raft_voter;
mod sync_group;
mod txn_offset_commit;
mod unregister_broker;
mod wire;
mod write_txn_markers;

use std::io;
use std::sync::Arc;

use millstream_cluster::Metadata;
use millstream_protocol::{ApiKey, ErrorCode, NodeId, Request, Response};

use crate::ConnectionInfo;
use crate::node::Node;

/// Who is asking, in which version, and of whom.
pub(crate) struct Caller<'a> {
    pub node: &'a Arc<Node>,
    pub connection: &'a ConnectionInfo,
    pub version: i16,
    pub client_id: Arc<str>,
}

impl Caller<'_> {
    /// A node's id, host and port, as this client must use them.
    fn address_of(&self, id: NodeId, metadata: &Metadata) -> Option<(i32, String, i32)> {
        let endpoint = self.node.endpoint_of(id, metadata, self.connection)?;
        Some((id.0 as i32, endpoint.host, endpoint.port.into()))
    }

    /// Any node takes administrators' requests, so this one stands in during an election. One that
    /// is cut off from the majority says -1.
    fn controller_id(&self, metadata: &Metadata) -> i32 {
        let known = self.node.catalog.control.controller_id().filter(|id| metadata.is_active(*id));
        if self.node.is_cut_off() { -1 } else { known.unwrap_or(self.node.config.node_id).0 as i32 }
    }

    /// Waits for other members of a group, who cannot come once the broker is about to stop.
    async fn until_draining<T>(
        &self,
        reply: impl Future<Output = Result<T, ErrorCode>>,
    ) -> Result<T, ErrorCode> {
        self.node
            .tasks
            .until_draining(reply)
            .await
            .unwrap_or(Err(ErrorCode::COORDINATOR_NOT_AVAILABLE))
    }
}

/// Declares the handlers and the list of advertised APIs together, so that they cannot differ.
macro_rules! handlers {
    ($($api:ident => $handler:ident,)*) => {
        /// Produce is served too, by the connection, in two steps.
        const DISPATCHED: &[ApiKey] = &[$(ApiKey::$api),*];

        pub(crate) async fn dispatch(caller: &Caller<'_>, request: Request) -> io::Result<Response> {
            match request {
                $(Request::$api(request) => Ok(Box::pin($handler::handle(caller, request)).await.into()),)*
                other => unsupported_version(other.api_key(), caller.version),
            }
        }
    };
}

handlers! {
    Fetch => fetch,
    ListOffsets => list_offsets,
    Metadata => metadata,
    OffsetCommit => offset_commit,
    OffsetFetch => offset_fetch,
    FindCoordinator => find_coordinator,
    JoinGroup => join_group,
    Heartbeat => heartbeat,
    LeaveGroup => leave_group,
    SyncGroup => sync_group,
    DescribeGroups => describe_groups,
    ListGroups => list_groups,
    ApiVersions => api_versions,
    CreateTopics => create_topics,
    DeleteTopics => delete_topics,
    DeleteRecords => delete_records,
    InitProducerId => init_producer_id,
    OffsetForLeaderEpoch => offset_for_leader_epoch,
    AddPartitionsToTxn => add_partitions_to_txn,
    AddOffsetsToTxn => add_offsets_to_txn,
    EndTxn => end_txn,
    WriteTxnMarkers => write_txn_markers,
    TxnOffsetCommit => txn_offset_commit,
    DescribeConfigs => describe_configs,
    AlterConfigs => alter_configs,
    DescribeLogDirs => describe_log_dirs,
    CreatePartitions => create_partitions,
    DeleteGroups => delete_groups,
    ElectLeaders => elect_leaders,
    IncrementalAlterConfigs => incremental_alter_configs,
    AlterPartitionReassignments => alter_reassignments,
    ListPartitionReassignments => list_reassignments,
    OffsetDelete => offset_delete,
    DescribeQuorum => describe_quorum,
    DescribeCluster => describe_cluster,
    DescribeProducers => describe_producers,
    UnregisterBroker => unregister_broker,
    DescribeTransactions => describe_transactions,
    ListTransactions => list_transactions,
    ConsumerGroupHeartbeat => consumer_group_heartbeat,
    ConsumerGroupDescribe => consumer_group_describe,
    DescribeTopicPartitions => describe_topic_partitions,
    AddRaftVoter => add_raft_voter,
    RemoveRaftVoter => remove_raft_voter,
}

/// A client asks for ApiVersions before it knows what is served, so that one gets an answer, to be
/// sent as version 0. Any other request ends its connection.
pub(crate) fn unsupported_version(api_key: ApiKey, version: i16) -> io::Result<Response> {
    if api_key == ApiKey::ApiVersions {
        return Ok(api_versions::refusal(ErrorCode::UNSUPPORTED_VERSION).into());
    }
    let message = format!("version {version} of {api_key:?} is not served");
    Err(io::Error::new(io::ErrorKind::Unsupported, message))
}
