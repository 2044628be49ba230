//! LeaveGroup.

use millstream_protocol::ErrorCode;
use millstream_protocol::messages::*;

use super::{Caller, wire};

pub(super) async fn handle(caller: &Caller<'_>, request: LeaveGroupRequest) -> LeaveGroupResponse {
    let is_batched = caller.version >= 3;
    let leaving = match is_batched {
        true => request.members,
        false => vec![MemberIdentity { member_id: request.member_id, ..Default::default() }],
    };
    let left = caller.node.groups.shard_for(&request.group_id).run(|groups, out| {
        Ok(groups.with_classic(wire::group_id(&request.group_id)?, |group, _| {
            let leave = |MemberIdentity { member_id, group_instance_id, reason }| {
                let left =
                    group.leave(&member_id, group_instance_id.as_deref(), reason.as_deref(), out);
                MemberResponse { member_id, group_instance_id, error_code: wire::code_of(left) }
            };
            leaving.into_iter().map(leave).collect::<Vec<_>>()
        }))
    });
    let (error_code, members) = match left.await.flatten() {
        Ok(members) if is_batched => (ErrorCode::NONE, members),
        Ok(members) => (members[0].error_code, Vec::new()),
        Err(code) => (code, Vec::new()),
    };
    LeaveGroupResponse { error_code, members, ..Default::default() }
}
