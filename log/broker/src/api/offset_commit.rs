//! OffsetCommit.

use millstream_protocol::ErrorCode;
use millstream_protocol::messages::*;
use millstream_protocol::offset_metadata::OWN_PREFIX;

use super::{Caller, On, Op, wire};
use crate::group::{Claim, CommittedOffset, Committer, OffsetMap};

pub(super) async fn handle(
    caller: &Caller<'_>,
    request: OffsetCommitRequest,
) -> OffsetCommitResponse {
    let allowed = caller.require(Op::Read, On::Group(&request.group_id));
    let (offsets, mut topics) = screen(caller, allowed, request.topics);
    if allowed.is_err() {
        return OffsetCommitResponse { topics, ..Default::default() };
    }
    let claim = Claim {
        member_id: &request.member_id,
        instance_id: request.group_instance_id.as_deref(),
        generation: request.generation_id_or_member_epoch,
    };
    let group_id = &request.group_id;
    let shard = caller.node.groups.shard_for(group_id);
    let committer = Committer::Consumer { knows_epochs: caller.version >= 9 };
    let committed =
        shard.run(|groups, out| groups.commit(group_id, claim, committer, offsets, out));
    settle(&mut topics, wire::code_of(committed.await.flatten()));
    OffsetCommitResponse { topics, ..Default::default() }
}

/// The offsets that may be committed, and a response in which the others are refused.
pub(super) fn screen(
    caller: &Caller<'_>,
    allowed: Result<(), ErrorCode>,
    topics: Vec<OffsetCommitRequestTopic>,
) -> (OffsetMap, Vec<OffsetCommitResponseTopic>) {
    let (view, config) = (caller.node.catalog.view(), &caller.node.config);
    let committed_ms = config.clock.now().wall_ms;
    let mut offsets = OffsetMap::new();
    let mut screen_one = |topic: &str, asked: OffsetCommitRequestPartition| {
        allowed.and_then(|()| caller.require(Op::Read, On::Topic(topic)))?;
        let key = view.partition(topic, asked.partition_index).map_err(|refusal| refusal.code)?.key;
        let metadata = asked.committed_metadata.unwrap_or_default();
        if metadata.len() > config.groups.max_offset_metadata_bytes {
            return Err(ErrorCode::OFFSET_METADATA_TOO_LARGE);
        }
        let offset = CommittedOffset {
            offset: asked.committed_offset,
            leader_epoch: wire::leader_epoch(asked.committed_leader_epoch),
            expires: caller.connection.session.is_none() && !metadata.starts_with(OWN_PREFIX),
            metadata,
            committed_ms,
        };
        Ok(offsets.insert(key, offset))
    };
    let responses = topics.into_iter().map(|OffsetCommitRequestTopic { name, partitions }| {
        let partitions = partitions.into_iter().map(|asked| OffsetCommitResponsePartition {
            partition_index: asked.partition_index,
            error_code: wire::code_of(screen_one(&name, asked)),
        });
        OffsetCommitResponseTopic { partitions: partitions.collect(), name }
    });
    let responses = responses.collect();
    (offsets, responses)
}

/// Gives the commit's result to the partitions that [`screen`] let through.
pub(super) fn settle(topics: &mut [OffsetCommitResponseTopic], code: ErrorCode) {
    let partitions = topics.iter_mut().flat_map(|topic| &mut topic.partitions);
    partitions.filter(|it| it.error_code.is_ok()).for_each(|it| it.error_code = code);
}
