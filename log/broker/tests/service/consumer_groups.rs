//! Groups under the consumer protocol (KIP-848).

use std::collections::BTreeSet;
use std::time::Duration;

use millstream_broker::SessionId;
use millstream_protocol::ErrorCode;
use millstream_protocol::messages::*;
use tokio::time::sleep;

use crate::harness::{Client, Harness};
use crate::requests::*;

const REBALANCE_TIMEOUT: Duration = Duration::from_secs(20);

/// A member of group `g` that owns what it was last assigned.
pub(crate) struct Member(pub ConsumerGroupHeartbeatRequest);

impl Member {
    pub(crate) fn new(id: &str) -> Self {
        Self(ConsumerGroupHeartbeatRequest {
            group_id: "g".into(),
            member_id: id.into(),
            rebalance_timeout_ms: REBALANCE_TIMEOUT.as_millis() as i32,
            subscribed_topic_names: Some(vec!["t".into()]),
            topic_partitions: Some(Vec::new()),
            ..Default::default()
        })
    }

    fn of_instance(id: &str) -> Self {
        Self(ConsumerGroupHeartbeatRequest { instance_id: Some("i".into()), ..Self::new(id).0 })
    }

    /// Gives its epoch and how many partitions it has.
    pub(crate) async fn beat(&mut self, client: &mut Client) -> Result<(i32, usize), ErrorCode> {
        let response = client.call(self.0.clone()).await;
        ok(response.error_code)?;
        self.0.member_epoch = response.member_epoch;
        self.0.topic_partitions = Some(response.assignment.unwrap_or_default().topic_partitions);
        Ok((response.member_epoch, self.owned().count()))
    }

    pub(crate) async fn beat_at(
        &mut self,
        client: &mut Client,
        epoch: i32,
    ) -> Result<(i32, usize), ErrorCode> {
        self.0.member_epoch = epoch;
        self.beat(client).await
    }

    fn owned(&self) -> impl Iterator<Item = (uuid::Uuid, i32)> {
        let topics = self.0.topic_partitions.iter().flatten();
        topics.flat_map(|topic| topic.partitions.iter().map(|index| (topic.topic_id, *index)))
    }
}

async fn describe(client: &mut Client) -> DescribedConsumerGroup {
    let request =
        ConsumerGroupDescribeRequest { group_ids: vec!["g".into()], ..Default::default() };
    client.call(request).await.groups.remove(0)
}

#[tokio::test(start_paused = true)]
async fn a_partition_moves_only_once_its_owner_has_released_it_even_across_a_crash() {
    let (harness, mut client) = Harness::with_topic(&[]).await;
    let (mut a, mut b) = (Member::new("a"), Member::new("b"));
    assert_eq!(a.beat(&mut client).await, Ok((1, 2)));
    assert_eq!(b.beat(&mut client).await, Ok((2, 0)));
    assert_eq!(a.beat(&mut client).await, Ok((1, 1)));

    let harness = harness.crash(1).await;
    let mut client = harness.client();
    assert_eq!(b.beat(&mut client).await, Ok((2, 0)));
    assert_eq!(describe(&mut client).await.group_state, "Reconciling");
    assert_eq!(a.beat(&mut client).await, Ok((2, 1)));
    assert_eq!(b.beat(&mut client).await, Ok((2, 1)));
    assert_eq!(describe(&mut client).await.group_state, "Stable");

    assert_eq!(a.beat_at(&mut client, 1).await, Ok((2, 1)), "a lost reply is forgiven");
    assert_eq!(a.beat_at(&mut client, 3).await, Err(ErrorCode::FENCED_MEMBER_EPOCH));
    assert_eq!(a.beat_at(&mut client, -1).await, Ok((-1, 0)));
    assert_eq!(b.beat(&mut client).await, Ok((3, 2)));
}

#[tokio::test(start_paused = true)]
async fn members_that_cling_to_partitions_or_fall_silent_are_dropped() {
    let (_harness, mut client) = Harness::with_topic(&[]).await;
    let (mut clinging, mut other) = (Member::new("a"), Member::new("b"));
    clinging.beat(&mut client).await.unwrap();
    other.beat(&mut client).await.unwrap();
    for expected in [ErrorCode::NONE, ErrorCode::NONE, ErrorCode::UNKNOWN_MEMBER_ID] {
        assert_eq!(client.call(clinging.0.clone()).await.error_code, expected);
        sleep(REBALANCE_TIMEOUT * 2 / 3).await;
        other.beat(&mut client).await.unwrap();
    }
    assert_eq!(other.beat(&mut client).await, Ok((3, 2)));
    sleep(Duration::from_secs(46)).await;
    assert_eq!(describe(&mut client).await.group_state, "Empty");
}

#[tokio::test(start_paused = true)]
async fn a_static_member_restarts_without_a_rebalance_and_goes_with_its_session() {
    let (harness, mut client) = Harness::with_topic(&[]).await;
    let (mut old, mut new) = (Member::of_instance("old"), Member::of_instance("new"));
    old.beat(&mut client).await.unwrap();
    assert_eq!(new.beat(&mut client).await, Err(ErrorCode::UNRELEASED_INSTANCE_ID));
    assert_eq!(old.beat_at(&mut client, -2).await, Ok((-2, 0)));
    let session = SessionId(7);
    assert_eq!(new.beat(&mut harness.client_in(session)).await, Ok((1, 2)));
    assert_eq!(old.beat_at(&mut client, 1).await, Err(ErrorCode::FENCED_INSTANCE_ID));

    let harness = harness.crash(1).await;
    assert_eq!(harness.broker.sessions().await.unwrap(), [session]);
    harness.broker.end_session(session).await.unwrap();
    assert_eq!(describe(&mut harness.client()).await.members, []);
}

#[tokio::test(start_paused = true)]
async fn a_pattern_follows_topics_as_they_come_and_go() {
    let (_harness, mut client) = Harness::with_topic(&[]).await;
    let mut member = Member::new("a");
    member.0.subscribed_topic_names = None;
    member.0.subscribed_topic_regex = Some("t)|(u".into());
    assert_eq!(member.beat(&mut client).await, Err(ErrorCode::INVALID_REGULAR_EXPRESSION));
    member.0.subscribed_topic_regex = Some("t|t[0-9]".into());
    assert_eq!(member.beat(&mut client).await, Ok((1, 2)));
    client.create_topic("t1x", 1, &[]).await;
    assert_eq!(member.beat(&mut client).await, Ok((1, 2)));
    client.create_topic("t1", 3, &[]).await;
    assert_eq!(member.beat(&mut client).await, Ok((2, 5)));
    client.delete_topic("t").await.unwrap();
    assert_eq!(member.beat(&mut client).await, Ok((2, 3)));
    assert_eq!(member.beat(&mut client).await, Ok((3, 3)));
}

#[tokio::test(start_paused = true)]
async fn offsets_are_committed_only_at_the_members_epoch() {
    let (_harness, mut client) = Harness::with_topic(&[]).await;
    Member::new("a").beat(&mut client).await.unwrap();
    assert_eq!(client.commit(0, 1).await, Err(ErrorCode::UNKNOWN_MEMBER_ID));
    let producer = client.init_producer(Some("p")).await.unwrap();
    for (epoch, plain, transactional) in [
        (2, ErrorCode::STALE_MEMBER_EPOCH, ErrorCode::ILLEGAL_GENERATION),
        (1, ErrorCode::NONE, ErrorCode::NONE),
    ] {
        let partitions = vec![OffsetCommitRequestPartition::default()];
        let commit = OffsetCommitRequest {
            group_id: "g".into(),
            member_id: "a".into(),
            generation_id_or_member_epoch: epoch,
            topics: vec![OffsetCommitRequestTopic { name: "t".into(), partitions }],
            ..Default::default()
        };
        assert_eq!(client.call(commit).await.topics[0].partitions[0].error_code, plain);
        let groups = vec![OffsetFetchRequestGroup {
            group_id: "g".into(),
            member_id: Some("a".into()),
            member_epoch: epoch,
            topics: None,
        }];
        let fetched = client.call(OffsetFetchRequest { groups, ..Default::default() }).await;
        assert_eq!(fetched.groups[0].error_code, plain);
        let member =
            JoinGroupResponse { member_id: "a".into(), generation_id: epoch, ..Default::default() };
        assert_eq!(
            client.commit_in_transaction(producer, Some(&member), 5).await,
            ok(transactional)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn only_an_empty_group_changes_protocol_and_it_keeps_its_offsets() {
    let (harness, mut client) = Harness::with_topic(&[]).await;
    client.commit(0, 9).await.unwrap();
    client.join_alone("classic").await;
    let mut member = Member::new("a");
    assert_eq!(member.beat(&mut client).await, Err(ErrorCode::GROUP_ID_NOT_FOUND));
    assert_eq!(describe(&mut client).await.error_code, ErrorCode::GROUP_ID_NOT_FOUND);
    sleep(Duration::from_secs(11)).await;
    assert_eq!(member.beat(&mut client).await, Ok((1, 2)));

    let harness = harness.crash(1).await;
    let mut client = harness.client();
    assert_eq!(client.call(ListGroupsRequest::default()).await.groups[0].group_type, "consumer");
    let refused = client.call(join_request("", None)).await;
    assert_eq!(refused.error_code, ErrorCode::INCONSISTENT_GROUP_PROTOCOL);
    member.beat_at(&mut client, -1).await.unwrap();
    let classic = client.join_alone("classic").await;

    let harness = harness.crash(2).await;
    let mut client = harness.client();
    assert_eq!(client.heartbeat(&classic).await, Ok(()));
    assert_eq!(client.committed(0, false).await, Ok(9));
}

#[tokio::test(start_paused = true)]
async fn under_churn_and_crashes_no_partition_has_two_owners_and_all_end_up_owned() {
    for seed in 0..8 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let (mut harness, mut client) = Harness::with_topic(&[]).await;
        client.create_topic("u", 9, &[]).await;
        let mut members: Vec<_> = ["a", "b", "c", "d"].map(Member::new).into();
        for step in 0..200 {
            let is_settling = step >= 180;
            let member = &mut members[if is_settling { step % 4 } else { rng.usize(..4) }];
            match if is_settling { u8::MAX } else { rng.u8(..24) } {
                0 if member.0.member_epoch > 0 => {
                    member.beat_at(&mut client, -1).await.unwrap();
                    member.0.member_epoch = 0;
                }
                1 => member.0.subscribed_topic_regex = Some(["", "u"][rng.usize(..2)].into()),
                2 => member.0.server_assignor = Some(["range", "uniform"][rng.usize(..2)].into()),
                3 => {
                    harness = harness.crash(rng.u64(..)).await;
                    client = harness.client();
                }
                _ => drop(member.beat(&mut client).await.unwrap()),
            }
            let owned: Vec<_> = members.iter().flat_map(Member::owned).collect();
            assert_eq!(owned.iter().collect::<BTreeSet<_>>().len(), owned.len(), "seed {seed}");
        }
        let reads_u = members.iter().any(|it| it.0.subscribed_topic_regex == Some("u".into()));
        assert_eq!(members.iter().flat_map(Member::owned).count(), if reads_u { 11 } else { 2 });
        assert_eq!(describe(&mut client).await.group_state, "Stable", "seed {seed}");
    }
}
