//! FindCoordinator: which broker coordinates a group or a transactional id.

use millstream_protocol::ErrorCode;
use millstream_protocol::messages::*;

use super::Caller;

const GROUP: i8 = 0;
const TRANSACTION: i8 = 1;

pub(super) async fn handle(
    caller: &Caller<'_>,
    request: FindCoordinatorRequest,
) -> FindCoordinatorResponse {
    let (error_code, (node_id, host, port)) = match request.key_type {
        GROUP | TRANSACTION => (ErrorCode::NONE, caller.node.address_for(caller.connection)),
        _ => (ErrorCode::INVALID_REQUEST, (-1, String::new(), -1)),
    };
    let coordinator = |key| Coordinator {
        key,
        node_id,
        host: host.clone(),
        port,
        error_code,
        error_message: None,
    };
    let coordinators = request.coordinator_keys.into_iter().map(coordinator).collect();
    FindCoordinatorResponse {
        error_code,
        error_message: None,
        node_id,
        host,
        port,
        coordinators,
        throttle_time_ms: 0,
    }
}
