//! Groups under the consumer protocol (KIP-848).

use millstream_protocol::ApiKey;
use millstream_protocol::messages::*;

use super::classic_groups::{self as classic, delete_groups, describe_groups, list_groups};
use super::offsets::{OUTSIDER, commit, delete_offset, fetch_offsets};
use super::peer::{Peer, Topic};

type Beat = ConsumerGroupHeartbeatRequest;

fn join(group: &str, member: &str, topic: &Topic) -> Beat {
    Beat {
        rebalance_timeout_ms: 300_000,
        subscribed_topic_names: Some(vec![topic.name.clone()]),
        // The other assignor is free to choose any even split.
        server_assignor: Some("range".into()),
        topic_partitions: Some(Vec::new()),
        ..beat(group, member, 0)
    }
}

fn beat(group: &str, member: &str, member_epoch: i32) -> Beat {
    with!(Beat { group_id: group.into(), member_id: member.into(), member_epoch })
}

fn owning(beat: Beat, topic: &Topic, partitions: &[i32]) -> Beat {
    let owned = HeartbeatTopicPartitions { topic_id: topic.id, partitions: partitions.into() };
    Beat { topic_partitions: Some(vec![owned]), ..beat }
}

fn describe(group: &str) -> ConsumerGroupDescribeRequest {
    ConsumerGroupDescribeRequest {
        group_ids: vec![group.into()],
        include_authorized_operations: true,
    }
}

/// Kafka's group coordinator learns of a topic some time after the rest of the broker.
async fn known_topic(peer: &mut Peer) -> Topic {
    let topic = peer.topic("t", 2, &[]).await;
    let is_assigned = |it: &HeartbeatAssignment| !it.topic_partitions.is_empty();
    let probe = format!("probe-{}", topic.name);
    peer.until(join(&probe, "probe", &topic), |it| it.assignment.as_ref().is_some_and(is_assigned))
        .await;
    peer.quietly(beat(&probe, "probe", -1)).await;
    topic
}

pub(super) async fn reconciliation(peer: &mut Peer) {
    let (topic, group) = (&known_topic(peer).await, &peer.name("g"));
    let valid = join(group, "a", topic);
    for (label, request) in [
        ("empty group id", join("", "a", topic)),
        ("unknown group", beat(group, "a", 1)),
        ("leaving an unknown group", beat(group, "a", -1)),
        ("epoch out of range", beat(group, "a", -3)),
        ("away without an instance", beat(group, "a", -2)),
        ("no rebalance timeout", Beat { rebalance_timeout_ms: -1, ..valid.clone() }),
        ("no subscription", Beat { subscribed_topic_names: None, ..valid.clone() }),
        ("joining with partitions", owning(valid.clone(), topic, &[0])),
        ("empty instance id", Beat { instance_id: Some(String::new()), ..valid.clone() }),
        ("empty rack", Beat { rack_id: Some(String::new()), ..valid.clone() }),
        ("unknown assignor", Beat { server_assignor: Some("other".into()), ..valid.clone() }),
    ] {
        peer.ask(label, request).await;
    }
    let whether_given = |it: &mut ConsumerGroupHeartbeatResponse| {
        it.member_id = it.member_id.as_ref().map(|id| id.is_empty().to_string());
    };
    peer.ask_in_part("without an id", join(&format!("other-{group}"), "", topic), whether_given)
        .await;
    if peer.version(ApiKey::ConsumerGroupHeartbeat) >= 1 {
        let request = Beat { subscribed_topic_regex: Some("(".into()), ..valid.clone() };
        peer.ask("invalid pattern", request).await;
    }
    peer.ask("unknown group", describe(group)).await;
    peer.ask("empty group id", describe("")).await;

    let first = peer.ask("first", valid).await.member_epoch;
    peer.ask("unchanged", owning(beat(group, "a", first), topic, &[0, 1])).await;
    peer.ask("stable", describe(group)).await;
    let second = peer.ask("second", join(group, "b", topic)).await.member_epoch;
    peer.ask("told to release", beat(group, "a", first)).await;
    peer.ask("reconciling", describe(group)).await;
    peer.ask("not yet released", owning(beat(group, "a", first), topic, &[0, 1])).await;
    peer.ask("still waiting", beat(group, "b", second)).await;
    let described = peer.quietly(describe(group)).await.groups.remove(0).members;
    let kept = &described.iter().find(|it| it.member_id == "a").unwrap().assignment;
    let kept = &kept.topic_partitions[0].partitions;
    peer.ask("released", owning(beat(group, "a", first), topic, kept)).await;
    peer.ask("handed over", beat(group, "b", second)).await;
    peer.ask("lost reply", owning(beat(group, "a", first), topic, kept)).await;
    peer.ask("old epoch with too much", owning(beat(group, "a", first), topic, &[0, 1])).await;
    peer.ask("future epoch", beat(group, "a", 99)).await;
    peer.ask("unknown member", beat(group, "m", second)).await;
    peer.ask("unknown member leaving", beat(group, "m", -1)).await;

    for (label, claim) in [
        ("at its epoch", ("a", second)),
        ("at an old epoch", ("a", first)),
        ("at a future epoch", ("a", 99)),
        ("not a consumer of the group", ("m", second)),
        ("outside a consumer group", OUTSIDER),
    ] {
        peer.ask(label, commit(group, claim, &topic.name, 1)).await;
        let mut request = fetch_offsets(group, Some((&topic.name, &[0])));
        request.groups[0].member_id = (claim != OUTSIDER).then(|| claim.0.into());
        request.groups[0].member_epoch = claim.1;
        peer.ask(label, request).await;
    }
    peer.ask("consumer group", describe_groups(group)).await;
    peer.ask("consumer group", classic::heartbeat(group, ("a", second))).await;
    peer.ask("consumer group", classic::sync(group, ("a", second), &[])).await;
    peer.ask("consumer group", delete_offset(group, &topic.name, 0)).await;
    peer.ask("consumer group", delete_groups(&[group])).await;
    list_groups(peer, "consumer group", &[], &["Consumer"]).await;

    peer.ask("leaving", beat(group, "b", -1)).await;
    peer.ask("assigning", describe(group)).await;
    let third = peer.ask("taking over", beat(group, "a", second)).await.member_epoch;
    let request = Beat { subscribed_topic_names: Some(Vec::new()), ..beat(group, "a", third) };
    peer.ask("unsubscribed", request).await;
    peer.ask("last leaving", beat(group, "a", -1)).await;
    peer.ask("empty", describe(group)).await;
    peer.ask("empty consumer group", delete_groups(&[group])).await;
}

pub(super) async fn static_members(peer: &mut Peer) {
    let (topic, group) = (&known_topic(peer).await, &peer.name("g"));
    let of = |instance: &str, beat| Beat { instance_id: Some(instance.into()), ..beat };
    let epoch = peer.ask("static", of("i", join(group, "old", topic))).await.member_epoch;
    peer.ask("instance in use", of("i", join(group, "new", topic))).await;
    peer.ask("unknown instance", of("j", beat(group, "old", epoch))).await;
    peer.ask("away", of("i", beat(group, "old", -2))).await;
    peer.ask("away", describe(group)).await;
    peer.ask("back", of("i", join(group, "new", topic))).await;
    peer.ask("replaced", of("i", beat(group, "old", epoch))).await;
    peer.ask("back", describe(group)).await;
    if peer.version(ApiKey::LeaveGroup) >= 3 {
        peer.ask("replaced consumer", classic::leave(group, "old", Some("i"))).await;
        peer.ask("consumer by instance", classic::leave(group, "", Some("i"))).await;
        peer.ask("removed", describe(group)).await;
    }
}

pub(super) async fn changes_of_protocol(peer: &mut Peer) {
    let (topic, group) = (&known_topic(peer).await, &peer.name("g"));
    peer.quietly(commit(group, OUTSIDER, &topic.name, 7)).await;
    peer.ask("only offsets", describe(group)).await;
    peer.ask("to an empty classic group", join(group, "a", topic)).await;
    peer.quietly(beat(group, "a", -1)).await;
    let request = classic::newcomer(peer, group, &topic.name).await;
    let member = &*peer.ask("to an empty consumer group", request).await.member_id;
    peer.ask("converted", classic::sync(group, (member, 1), &[member])).await;
    peer.ask("converted twice", fetch_offsets(group, Some((&topic.name, &[0])))).await;
    peer.ask("classic group", describe(group)).await;

    let only_the_code = |it: &mut ConsumerGroupHeartbeatResponse| {
        *it = with!(ConsumerGroupHeartbeatResponse { error_code: it.error_code })
    };
    peer.ask_in_part("to a classic group with members", join(group, "a", topic), only_the_code)
        .await;
    let group = &peer.name("h");
    peer.quietly(join(group, "a", topic)).await;
    let only_the_code =
        |it: &mut JoinGroupResponse| *it = with!(JoinGroupResponse { error_code: it.error_code });
    let request = classic::join(group, "", &topic.name);
    peer.ask_in_part("to a consumer group with members", request, only_the_code).await;
}
