//! Groups through the service: waiting, timers and restarts.

use std::time::Duration;

use millstream_protocol::ErrorCode;
use millstream_protocol::messages::*;
use tokio::time::Instant;

use crate::harness::{Client, Harness};
use crate::requests::*;

async fn describe(client: &mut Client, version: i16) -> DescribedGroup {
    client
        .call_at(version, DescribeGroupsRequest { groups: vec!["g".into()], ..Default::default() })
        .await
        .groups
        .remove(0)
}

#[tokio::test(start_paused = true)]
async fn from_version_4_a_newcomer_joins_twice() {
    let harness = Harness::start().await;
    let mut client = harness.client();
    let offered = client.call_at(4, join_request("", None)).await;
    assert_eq!(offered.error_code, ErrorCode::MEMBER_ID_REQUIRED);
    let joined = client.call_at(4, join_request(&offered.member_id, None)).await;
    assert_eq!((joined.generation_id, &joined.leader), (1, &offered.member_id));
    assert_eq!(joined.members[0].metadata, "opaque");

    let direct = client
        .call_at(0, JoinGroupRequest { group_id: "old".into(), ..join_request("", None) })
        .await;
    assert_eq!((direct.error_code, direct.generation_id), (ErrorCode::NONE, 1));
}

#[tokio::test(start_paused = true)]
async fn a_join_waits_until_a_silent_member_has_timed_out() {
    let harness = Harness::start().await;
    harness.client().join_alone("silent").await;
    let started = Instant::now();
    let joined = harness.client().call(join_request("", Some("new"))).await;
    assert_eq!((joined.generation_id, joined.members.len()), (2, 1));
    assert_eq!(started.elapsed(), Duration::from_secs(10));
}

#[tokio::test(start_paused = true)]
async fn members_and_offsets_survive_a_crash() {
    let (harness, mut client) = Harness::with_topic(&[]).await;
    client.commit(1, 42).await.unwrap();
    let member = client.join_alone("a").await;
    let harness = harness.crash(1).await;
    let mut client = harness.client();
    assert_eq!(client.heartbeat(&member).await, Ok(()));
    assert_eq!(describe(&mut client, 6).await.members[0].member_assignment, "all");

    let all = client
        .call_at(7, OffsetFetchRequest { group_id: "g".into(), topics: None, ..Default::default() })
        .await;
    let found: Vec<_> = all.topics[0]
        .partitions
        .iter()
        .map(|it| (it.partition_index, it.committed_offset))
        .collect();
    assert_eq!(found, [(1, 42)]);
}

#[tokio::test(start_paused = true)]
async fn a_coordinator_whose_fsync_failed_never_answers_no_offset() {
    let (harness, mut client) = Harness::with_topic(&[]).await;
    client.commit(0, 1).await.unwrap();
    harness.disk.fail_sync_after(0);
    assert_eq!(client.commit(0, 2).await, Err(ErrorCode::COORDINATOR_NOT_AVAILABLE));
    assert_eq!(client.committed(0, false).await, Err(ErrorCode::COORDINATOR_NOT_AVAILABLE));
    tokio::time::sleep(Duration::from_secs(1)).await;
    let recovered = client.committed(0, false).await.unwrap();
    assert!([1, 2].contains(&recovered));
    assert_eq!(harness.crash(1).await.client().committed(0, false).await, Ok(recovered));
}

#[tokio::test(start_paused = true)]
async fn only_an_empty_group_can_lose_its_offsets_or_be_deleted() {
    let (harness, mut client) = Harness::with_topic(&[]).await;
    for partition in 0..2 {
        client.commit(partition, 7).await.unwrap();
    }
    client.join_alone("a").await;
    let topics =
        vec![OffsetDeleteRequestTopic { name: "t".into(), partitions: vec![Default::default()] }];
    let delete_offset = OffsetDeleteRequest { group_id: "g".into(), topics };
    let delete_group = DeleteGroupsRequest { groups_names: vec!["g".into()] };
    assert_eq!(client.call(delete_offset.clone()).await.error_code, ErrorCode::NON_EMPTY_GROUP);
    assert_eq!(
        client.call(delete_group.clone()).await.results[0].error_code,
        ErrorCode::NON_EMPTY_GROUP
    );
    assert_eq!(client.commit(0, 8).await, Err(ErrorCode::UNKNOWN_MEMBER_ID));

    let members =
        vec![MemberIdentity { group_instance_id: Some("a".into()), ..Default::default() }];
    client.call(LeaveGroupRequest { group_id: "g".into(), members, ..Default::default() }).await;
    for (state, expected) in [("stable", 0), ("empty", 1)] {
        let listed = client
            .call(ListGroupsRequest { states_filter: vec![state.into()], ..Default::default() })
            .await;
        assert_eq!(listed.groups.len(), expected);
    }
    client.call(delete_offset).await;
    assert_eq!(
        (client.committed(0, false).await, client.committed(1, false).await),
        (Ok(-1), Ok(7))
    );
    client.call(delete_group).await;

    let harness = harness.crash(1).await;
    let mut client = harness.client();
    assert_eq!(client.committed(1, false).await, Ok(-1));
    assert_eq!(describe(&mut client, 6).await.error_code, ErrorCode::GROUP_ID_NOT_FOUND);
    assert_eq!(describe(&mut client, 5).await.group_state, "Dead");
}
