//! RemoveRaftVoter. The node goes on as a broker.

use millstream_protocol::NodeId;
use millstream_protocol::messages::*;

use super::add_raft_voter::change_voter;
use super::{Caller, wire};

pub(super) async fn handle(
    caller: &Caller<'_>,
    request: RemoveRaftVoterRequest,
) -> RemoveRaftVoterResponse {
    let id = NodeId(request.voter_id as u32);
    let removed =
        change_voter(caller, request.cluster_id, id, |controller| controller.remove_voter(id));
    let (error_code, error_message) = wire::code_and_message(removed.await);
    RemoveRaftVoterResponse { error_code, error_message, throttle_time_ms: 0 }
}
