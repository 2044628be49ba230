//! DescribeGroups.

use millstream_protocol::ErrorCode;
use millstream_protocol::messages::*;

use super::{Caller, wire};
use crate::group::ClassicGroup;

pub(super) async fn handle(
    caller: &Caller<'_>,
    request: DescribeGroupsRequest,
) -> DescribeGroupsResponse {
    let mut groups = Vec::new();
    for group_id in wire::distinct(request.groups, String::clone) {
        let shard = caller.node.groups.shard_for(&group_id);
        let found =
            shard.run(|groups, _| groups.classic(&group_id).map(ClassicGroup::describe)).await;
        let dead = DescribedGroup { group_id, group_state: "Dead".into(), ..Default::default() };
        groups.push(match found {
            Ok(Some(described)) => described,
            Ok(None) if caller.version < 6 => dead,
            Ok(None) => DescribedGroup {
                error_code: ErrorCode::GROUP_ID_NOT_FOUND,
                error_message: Some(format!("group {} does not exist", dead.group_id)),
                ..dead
            },
            Err(error_code) => DescribedGroup { error_code, ..dead },
        });
    }
    DescribeGroupsResponse { groups, ..Default::default() }
}
