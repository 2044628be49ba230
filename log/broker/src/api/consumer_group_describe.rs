//! ConsumerGroupDescribe.

use millstream_protocol::ErrorCode;
use millstream_protocol::messages::*;

use super::{Caller, operations, wire};

pub(super) async fn handle(
    caller: &Caller<'_>,
    request: ConsumerGroupDescribeRequest,
) -> ConsumerGroupDescribeResponse {
    let view = caller.node.catalog.view();
    let authorized_operations = operations::GROUP.if_asked(request.include_authorized_operations);
    let mut groups = Vec::new();
    for group_id in wire::distinct(request.group_ids, String::clone) {
        let found = caller.node.groups.shard_for(&group_id).run(|groups, _| {
            // Tools take this to mean that they should try DescribeGroups.
            let group = groups.consumer(wire::group_id(&group_id)?);
            Ok(group.ok_or(ErrorCode::GROUP_ID_NOT_FOUND)?.describe(&view.metadata))
        });
        groups.push(match found.await.flatten() {
            Ok(described) => DescribedConsumerGroup { authorized_operations, ..described },
            Err(error_code) => DescribedConsumerGroup {
                error_code,
                error_message: (error_code == ErrorCode::GROUP_ID_NOT_FOUND)
                    .then(|| format!("no group {group_id} uses the consumer protocol")),
                group_id,
                ..Default::default()
            },
        });
    }
    ConsumerGroupDescribeResponse { groups, ..Default::default() }
}
