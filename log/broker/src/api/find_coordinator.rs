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
    let find = |key: String| {
        let (error_code, (node_id, host, port)) = match locate(caller, request.key_type, &key) {
            Ok(address) => (ErrorCode::NONE, address),
            Err(code) => (code, (-1, String::new(), -1)),
        };
        Coordinator { key, node_id, host, port, error_code, error_message: None }
    };
    let Coordinator { node_id, host, port, error_code, .. } = find(request.key);
    FindCoordinatorResponse {
        error_code,
        error_message: None,
        node_id,
        host,
        port,
        coordinators: request.coordinator_keys.into_iter().map(find).collect(),
        throttle_time_ms: 0,
    }
}

fn locate(caller: &Caller<'_>, kind: i8, key: &str) -> Result<(i32, String, i32), ErrorCode> {
    let node = caller.node;
    let leader = match kind {
        GROUP => node.groups.shard_for(key).leader(),
        TRANSACTION => node.transactions.shards.shard_for(key).leader(),
        _ => return Err(ErrorCode::INVALID_REQUEST),
    };
    let leader = leader.filter(|_| !node.is_cut_off());
    let address =
        leader.and_then(|leader| caller.address_of(leader, &node.catalog.view().metadata));
    address.ok_or(ErrorCode::COORDINATOR_NOT_AVAILABLE)
}
