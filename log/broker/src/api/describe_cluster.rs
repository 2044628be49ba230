//! DescribeCluster: the cluster's id and brokers.

use millstream_protocol::ErrorCode;
use millstream_protocol::messages::*;

use super::{Caller, operations};

const BROKER_ENDPOINTS: i8 = 1;
const CONTROLLER_ENDPOINTS: i8 = 2;

pub(super) async fn handle(
    caller: &Caller<'_>,
    request: DescribeClusterRequest,
) -> DescribeClusterResponse {
    if request.endpoint_type != BROKER_ENDPOINTS {
        let error_code = match request.endpoint_type {
            CONTROLLER_ENDPOINTS => ErrorCode::MISMATCHED_ENDPOINT_TYPE,
            _ => ErrorCode::UNSUPPORTED_ENDPOINT_TYPE,
        };
        let error_message = Some("this is a broker's endpoint; ask for brokers".into());
        return DescribeClusterResponse { error_code, error_message, ..Default::default() };
    }
    let (broker_id, host, port) = caller.node.address_for(caller.connection);
    let rack = caller.node.config.rack.clone();
    DescribeClusterResponse {
        cluster_id: caller.node.catalog.view().cluster_id(),
        controller_id: broker_id,
        brokers: vec![DescribeClusterBroker { broker_id, host, port, rack, is_fenced: false }],
        cluster_authorized_operations: operations::CLUSTER
            .if_asked(request.include_cluster_authorized_operations),
        ..Default::default()
    }
}
