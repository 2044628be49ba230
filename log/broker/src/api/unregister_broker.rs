//! UnregisterBroker: forgets a node that has been drained and stopped.

use millstream_protocol::NodeId;
use millstream_protocol::messages::*;

use super::{Caller, wire};

pub(super) async fn handle(
    caller: &Caller<'_>,
    request: UnregisterBrokerRequest,
) -> UnregisterBrokerResponse {
    let id = NodeId(request.broker_id as u32);
    let removed = caller.node.catalog.change(|controller| Ok((controller.remove_node(id)?, ())));
    let (error_code, error_message) = wire::code_and_message(removed.await);
    UnregisterBrokerResponse { error_code, error_message, throttle_time_ms: 0 }
}
