//! Committing, fetching and deleting a group's offsets.

use millstream_protocol::ApiKey;
use millstream_protocol::messages::*;

use super::classic_groups::{delete_groups, describe_groups, list_groups};
use super::peer::Peer;

/// A member id, and its generation or epoch.
pub(super) type Claim<'a> = (&'a str, i32);
pub(super) const OUTSIDER: Claim<'static> = ("", -1);

pub(super) fn commit(
    group: &str,
    (member, epoch): Claim<'_>,
    topic: &str,
    offset: i64,
) -> OffsetCommitRequest {
    let partitions = vec![with!(OffsetCommitRequestPartition { committed_offset: offset })];
    with!(OffsetCommitRequest {
        group_id: group.into(),
        member_id: member.into(),
        generation_id_or_member_epoch: epoch,
        topics: vec![OffsetCommitRequestTopic { name: topic.into(), partitions }],
    })
}

/// Fills in the fields of both the old versions and the new.
pub(super) fn fetch_offsets(group: &str, wanted: Option<(&str, &[i32])>) -> OffsetFetchRequest {
    let old = |(name, indexes): (&str, &[i32])| {
        vec![OffsetFetchRequestTopic { name: name.into(), partition_indexes: indexes.into() }]
    };
    let new = |(name, indexes): (&str, &[i32])| {
        vec![OffsetFetchRequestTopics { name: name.into(), partition_indexes: indexes.into() }]
    };
    let groups =
        vec![with!(OffsetFetchRequestGroup { group_id: group.into(), topics: wanted.map(new) })];
    with!(OffsetFetchRequest { group_id: group.into(), topics: wanted.map(old), groups })
}

pub(super) fn delete_offset(group: &str, topic: &str, partition_index: i32) -> OffsetDeleteRequest {
    let partitions = vec![OffsetDeleteRequestPartition { partition_index }];
    let topics = vec![OffsetDeleteRequestTopic { name: topic.into(), partitions }];
    OffsetDeleteRequest { group_id: group.into(), topics }
}

pub(super) async fn commits(peer: &mut Peer) {
    let topic = &peer.topic("t", 3, &[]).await.name;
    let (group, unknown) = (&peer.name("g"), &peer.name("unknown"));
    let edited = |edit: &dyn Fn(&mut OffsetCommitRequestPartition)| {
        let mut request = commit(group, OUTSIDER, topic, 5);
        edit(&mut request.topics[0].partitions[0]);
        request
    };
    let metadata = |bytes| Some("m".repeat(bytes));
    for (label, request) in [
        ("as a member of an unknown group", commit(group, ("m", 1), topic, 1)),
        ("unknown topic", commit(group, OUTSIDER, unknown, 1)),
        ("unknown partition", edited(&|it| it.partition_index = 9)),
        ("longest metadata", edited(&|it| it.committed_metadata = metadata(4096))),
        ("metadata too long", edited(&|it| it.committed_metadata = metadata(4097))),
        (
            "with an epoch",
            edited(&|it| (it.committed_leader_epoch, it.committed_metadata) = (3, metadata(2))),
        ),
        ("null metadata", edited(&|it| (it.partition_index, it.committed_metadata) = (1, None))),
        ("negative offset", edited(&|it| (it.partition_index, it.committed_offset) = (2, -7))),
        ("as an unknown member", commit(group, ("m", 1), topic, 1)),
        ("empty group id", commit("", OUTSIDER, topic, 1)),
    ] {
        peer.ask(label, request).await;
    }
    let some = Some((&**topic, &[0, 1, 2, 9][..]));
    peer.ask("some", fetch_offsets(group, some)).await;
    peer.ask("unknown topic", fetch_offsets(group, Some((unknown, &[0])))).await;
    peer.ask("unknown group", fetch_offsets(unknown, some)).await;
    peer.ask("empty group id", fetch_offsets("", some)).await;
    if peer.version(ApiKey::OffsetFetch) >= 2 {
        peer.ask("all", fetch_offsets(group, None)).await;
        peer.ask("all of an unknown group", fetch_offsets(unknown, None)).await;
    }
    peer.ask("only offsets", describe_groups(group)).await;
    list_groups(peer, "only offsets", &[], &[]).await;

    for (label, request) in [
        ("committed", delete_offset(group, topic, 0)),
        ("again", delete_offset(group, topic, 0)),
        ("unknown partition", delete_offset(group, topic, 9)),
        ("unknown topic", delete_offset(group, unknown, 0)),
        ("unknown group", delete_offset(unknown, topic, 0)),
        ("empty group id", delete_offset("", topic, 0)),
    ] {
        peer.ask(label, request).await;
    }
    peer.ask("one deleted", fetch_offsets(group, some)).await;
    peer.ask("only offsets", delete_groups(&[group, group, unknown])).await;
    peer.ask("group deleted", fetch_offsets(group, some)).await;
    peer.ask("deleted", describe_groups(group)).await;
}
