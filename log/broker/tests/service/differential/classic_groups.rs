//! Groups under the classic protocol.

use millstream_protocol::messages::*;
use millstream_protocol::{ApiKey, ErrorCode};

use super::offsets::{Claim, OUTSIDER, commit, delete_offset};
use super::peer::Peer;

pub(super) fn join(group: &str, member: &str, topic: &str) -> JoinGroupRequest {
    let subscription = with!(ConsumerProtocolSubscription { topics: vec![topic.into()] });
    let metadata = subscription.encode(0).unwrap();
    with!(JoinGroupRequest {
        group_id: group.into(),
        member_id: member.into(),
        session_timeout_ms: 300_000,
        rebalance_timeout_ms: 300_000,
        protocol_type: "consumer".into(),
        protocols: vec![JoinGroupRequestProtocol { name: "range".into(), metadata }],
    })
}

pub(super) fn sync(
    group: &str,
    (member, generation_id): Claim<'_>,
    assigned: &[&str],
) -> SyncGroupRequest {
    let assignment = ConsumerProtocolAssignment::default().encode(0).unwrap();
    let assignments = (assigned.iter()).map(|&id| SyncGroupRequestAssignment {
        member_id: id.into(),
        assignment: assignment.clone(),
    });
    with!(SyncGroupRequest {
        group_id: group.into(),
        member_id: member.into(),
        generation_id,
        protocol_type: Some("consumer".into()),
        protocol_name: Some("range".into()),
        assignments: assignments.collect(),
    })
}

pub(super) fn heartbeat(group: &str, (member, generation_id): Claim<'_>) -> HeartbeatRequest {
    with!(HeartbeatRequest { group_id: group.into(), member_id: member.into(), generation_id })
}

pub(super) fn leave(group: &str, member: &str, instance: Option<&str>) -> LeaveGroupRequest {
    let group_instance_id = instance.map(String::from);
    let members = vec![with!(MemberIdentity { member_id: member.into(), group_instance_id })];
    LeaveGroupRequest { group_id: group.into(), member_id: member.into(), members }
}

pub(super) fn describe_groups(group: &str) -> DescribeGroupsRequest {
    DescribeGroupsRequest { groups: vec![group.into()], include_authorized_operations: true }
}

pub(super) fn delete_groups(groups: &[&str]) -> DeleteGroupsRequest {
    DeleteGroupsRequest { groups_names: groups.iter().map(|&group| group.into()).collect() }
}

pub(super) async fn list_groups(peer: &mut Peer, label: &str, states: &[&str], types: &[&str]) {
    let owned = |words: &[&str]| words.iter().map(|&word| word.into()).collect();
    let request = ListGroupsRequest { states_filter: owned(states), types_filter: owned(types) };
    let prefix = peer.name("");
    let only_own =
        |it: &mut ListGroupsResponse| it.groups.retain(|it| it.group_id.starts_with(&prefix));
    peer.ask_in_part(label, request, only_own).await;
}

/// The request with which a newcomer joins, after it has been given an id if its version needs one.
pub(super) async fn newcomer(peer: &mut Peer, group: &str, topic: &str) -> JoinGroupRequest {
    if peer.version(ApiKey::JoinGroup) < 4 {
        return join(group, "", topic);
    }
    join(group, &peer.ask("without an id", join(group, "", topic)).await.member_id, topic)
}

/// Tries each request of a member under `claim`, which should get none of them through.
async fn try_as(peer: &mut Peer, label: &str, group: &str, claim: Claim<'_>, topic: &str) {
    peer.ask(label, heartbeat(group, claim)).await;
    peer.ask(label, sync(group, claim, &[])).await;
    peer.ask(label, commit(group, claim, topic, 1)).await;
}

pub(super) async fn rebalances(peer: &mut Peer) {
    let topic = &peer.topic("t", 1, &[]).await.name;
    let unread = &peer.topic("unread", 1, &[]).await.name;
    let (group, unknown) = (&peer.name("g"), &peer.name("unknown"));
    let fresh = join(group, "", topic);
    let lasting = |session_timeout_ms| JoinGroupRequest { session_timeout_ms, ..fresh.clone() };
    for (label, request) in [
        ("empty group id", join("", "", topic)),
        ("as a member of an unknown group", join(group, "m", topic)),
        ("session too short", lasting(1)),
        ("session too long", lasting(1_800_001)),
        ("no protocols", JoinGroupRequest { protocols: Vec::new(), ..fresh.clone() }),
        ("no protocol type", JoinGroupRequest { protocol_type: String::new(), ..fresh.clone() }),
    ] {
        peer.ask(label, request).await;
    }
    let brief = JoinGroupRequest { group_id: format!("brief-{group}"), ..lasting(1000) };
    let whether_accepted = |it: &mut JoinGroupResponse| {
        let is_refused = it.error_code == ErrorCode::INVALID_SESSION_TIMEOUT;
        *it = with!(JoinGroupResponse {
            error_code: if is_refused { it.error_code } else { ErrorCode::NONE }
        });
    };
    peer.ask_in_part("session of a second", brief, whether_accepted).await;
    for (label, group) in [("unknown group", &**unknown), ("empty group id", "")] {
        peer.ask(label, heartbeat(group, ("m", 1))).await;
        peer.ask(label, sync(group, ("m", 1), &[])).await;
        peer.ask(label, leave(group, "m", None)).await;
    }
    peer.ask("unknown group", describe_groups(unknown)).await;

    let request = newcomer(peer, group, topic).await;
    let a = &*peer.ask("first", request).await.member_id;
    peer.ask("before syncing", heartbeat(group, (a, 1))).await;
    peer.ask("before syncing", commit(group, (a, 1), topic, 1)).await;
    peer.ask("before syncing", describe_groups(group)).await;
    peer.ask("again before syncing", join(group, a, topic)).await;
    let request =
        SyncGroupRequest { protocol_name: Some("other".into()), ..sync(group, (a, 1), &[a]) };
    peer.ask("another protocol", request).await;
    peer.ask("alone", sync(group, (a, 1), &[a])).await;
    peer.ask("stable", heartbeat(group, (a, 1))).await;
    peer.ask("stable", commit(group, (a, 1), topic, 1)).await;
    peer.ask("stable", describe_groups(group)).await;
    try_as(peer, "wrong generation", group, (a, 7), topic).await;
    try_as(peer, "unknown member", group, ("m", 1), topic).await;
    try_as(peer, "outsider", group, OUTSIDER, topic).await;
    peer.ask("unknown member", join(group, "m", topic)).await;
    peer.ask("unknown member", leave(group, "m", None)).await;
    peer.ask("another type", JoinGroupRequest { protocol_type: "connect".into(), ..fresh.clone() })
        .await;
    let protocols = vec![with!(JoinGroupRequestProtocol { name: "other".into() })];
    peer.ask("no common protocol", JoinGroupRequest { protocols, ..fresh }).await;
    peer.ask("with members", delete_groups(&[group])).await;
    peer.ask("subscribed", delete_offset(group, topic, 0)).await;
    peer.ask("not subscribed", delete_offset(group, unread, 0)).await;
    list_groups(peer, "by state", &["stable"], &["CLASSIC"]).await;
    list_groups(peer, "by another type", &["Stable"], &["consumer"]).await;

    let request = newcomer(peer, group, topic).await;
    let joining = peer.begin(request).await;
    peer.until(heartbeat(group, (a, 1)), |it| it.error_code.is_error()).await;
    try_as(peer, "during a rebalance", group, (a, 1), topic).await;
    peer.ask("during a rebalance", describe_groups(group)).await;
    peer.ask("leader", join(group, a, topic)).await;
    let b = &*peer.finish("follower", joining).await.member_id;
    let syncing = peer.begin(sync(group, (b, 2), &[])).await;
    peer.ask("leader", sync(group, (a, 2), &[b, "m"])).await;
    peer.finish("follower", syncing).await;
    peer.ask("follower, unchanged", join(group, b, topic)).await;

    peer.ask("leader", leave(group, a, None)).await;
    peer.ask("after a leave", heartbeat(group, (b, 2))).await;
    peer.ask("new leader", join(group, b, unread)).await;
    peer.ask("last", leave(group, b, None)).await;
    peer.ask("empty", describe_groups(group)).await;
    try_as(peer, "empty", group, (b, 3), topic).await;
    peer.ask("empty", delete_groups(&[group])).await;
}

pub(super) async fn static_members(peer: &mut Peer) {
    if peer.version(ApiKey::JoinGroup) < 5 {
        return;
    }
    let (topic, group) = (&peer.topic("t", 1, &[]).await.name, &peer.name("g"));
    let instance = |id: &str| Some(id.to_owned());
    let join_as = |member| JoinGroupRequest {
        group_instance_id: instance("i"),
        ..join(group, member, topic)
    };
    let old = &*peer.ask("static", join_as("")).await.member_id;
    peer.ask("static", sync(group, (old, 1), &[old])).await;
    let new = &*peer.ask("restarted", join_as("")).await.member_id;
    peer.ask("restarted", sync(group, (new, 1), &[])).await;
    peer.ask("restarted", describe_groups(group)).await;
    peer.ask("replaced", join_as(old)).await;
    for (label, member, id) in
        [("replaced", old, "i"), ("unknown instance", new, "j"), ("static", new, "i")]
    {
        let (claim, id) = ((member, 1), instance(id));
        peer.ask(
            label,
            HeartbeatRequest { group_instance_id: id.clone(), ..heartbeat(group, claim) },
        )
        .await;
        peer.ask(
            label,
            SyncGroupRequest { group_instance_id: id.clone(), ..sync(group, claim, &[]) },
        )
        .await;
        peer.ask(
            label,
            OffsetCommitRequest { group_instance_id: id, ..commit(group, claim, topic, 1) },
        )
        .await;
    }
    peer.ask("replaced", leave(group, old, Some("i"))).await;
    peer.ask("unknown instance", leave(group, "", Some("j"))).await;
    peer.ask("by instance", leave(group, "", Some("i"))).await;
    peer.ask("static member removed", describe_groups(group)).await;
}
