//! Transactions across the coordinator, partitions and groups.

use std::time::Duration;

use millstream_broker::SessionId;
use millstream_protocol::ErrorCode;
use millstream_protocol::messages::*;

use crate::harness::{Client, Harness};
use crate::requests::*;

/// A producer whose open transaction has one record in partition 0, and offset 5 for it.
async fn open_transaction(client: &mut Client, name: &'static str) -> Producer {
    let producer = client.init_producer(Some(name)).await.unwrap();
    client.add_partition(producer, 0).await.unwrap();
    client.send(producer.request(0, 0, &[name])).await.unwrap();
    client.commit_in_transaction(producer, None, 5).await.unwrap();
    producer
}

#[tokio::test(start_paused = true)]
async fn records_and_offsets_appear_together_on_commit() {
    let (_harness, mut client) = Harness::with_topic(&[]).await;
    let producer = open_transaction(&mut client, "p").await;
    client.produce(0, &["behind"]).await.unwrap();
    assert!(client.read_all(0, READ_COMMITTED).await.is_empty());
    assert_eq!(client.offset_for(0, -1, READ_COMMITTED).await.offset, 0);
    assert_eq!(client.offset_for(0, -1, READ_UNCOMMITTED).await.offset, 2);
    assert_eq!(client.committed(0, false).await, Ok(-1));
    assert_eq!(client.committed(0, true).await, Err(ErrorCode::UNSTABLE_OFFSET_COMMIT));

    client.end_transaction(4, producer, true).await.unwrap();
    assert_eq!(client.read_all(0, READ_COMMITTED).await, ["p", "behind"]);
    assert_eq!(client.committed(0, true).await, Ok(5));
}

#[tokio::test(start_paused = true)]
async fn a_fetch_lists_aborted_transactions_that_began_before_it() {
    let (_harness, mut client) = Harness::with_topic(&[]).await;
    let producer = open_transaction(&mut client, "p").await;
    client.produce(0, &["plain"]).await.unwrap();
    client.send(producer.request(0, 1, &["aborted"])).await.unwrap();
    client.end_transaction(4, producer, false).await.unwrap();

    let answer = client.fetch(fetch_request(0, 1, READ_COMMITTED)).await;
    assert_eq!(
        answer.aborted_transactions,
        Some(vec![AbortedTransaction { producer_id: producer.id, first_offset: 0 }])
    );
    assert_eq!(consume(&answer), (vec!["plain".into()], Some(4)));
    assert_eq!(client.committed(0, true).await, Ok(-1));
}

#[tokio::test(start_paused = true)]
async fn a_write_outside_the_open_transaction_is_refused() {
    let (_harness, mut client) = Harness::with_topic(&[]).await;
    let producer = open_transaction(&mut client, "p").await;
    for (version, expected) in
        [(10, ErrorCode::INVALID_TXN_STATE), (11, ErrorCode::TRANSACTION_ABORTABLE)]
    {
        let not_enrolled = client.call_at(version, producer.request(1, 0, &["x"])).await;
        assert_eq!(base_offset(not_enrolled), Err(expected));
    }
    client.end_transaction(4, producer, false).await.unwrap();
    assert_eq!(
        client.send(producer.request(0, 1, &["late"])).await,
        Err(ErrorCode::TRANSACTION_ABORTABLE)
    );
    client.produce(0, &["plain"]).await.unwrap();
    assert_eq!(client.read_all(0, READ_COMMITTED).await, ["plain"]);
}

#[tokio::test(start_paused = true)]
async fn a_new_producer_fences_the_old_one_without_having_to_retry() {
    let (_harness, mut client) = Harness::with_topic(&[]).await;
    let old = open_transaction(&mut client, "p").await;
    let new = client.init_producer(Some("p")).await.unwrap();
    assert!(new.id == old.id && new.epoch > old.epoch);
    assert_eq!(client.offset_for(0, -1, READ_COMMITTED).await.offset, 2);
    assert_eq!(
        client.send(old.request(0, 1, &["zombie"])).await,
        Err(ErrorCode::INVALID_PRODUCER_EPOCH)
    );
    assert_eq!(
        client.commit_in_transaction(old, None, 9).await,
        Err(ErrorCode::INVALID_PRODUCER_EPOCH)
    );
    assert_eq!(client.end_transaction(4, old, true).await, Err(ErrorCode::PRODUCER_FENCED));
    assert_eq!(client.end_transaction(1, old, true).await, Err(ErrorCode::INVALID_PRODUCER_EPOCH));
}

#[tokio::test(start_paused = true)]
async fn under_version_2_a_delayed_end_cannot_tear_the_next_transaction() {
    let (_harness, mut client) = Harness::with_topic(&[]).await;
    let first = client.init_producer(Some("p")).await.unwrap();
    client.send_enrolling(first.request(0, 0, &["one"])).await.unwrap();
    let second = client.end_transaction(5, first, true).await.unwrap();
    assert_eq!(client.end_transaction(5, first, true).await, Ok(second));
    client.send_enrolling(second.request(0, 0, &["two"])).await.unwrap();
    assert_eq!(client.end_transaction(5, first, true).await, Err(ErrorCode::PRODUCER_FENCED));
    assert_eq!(
        client.send_enrolling(first.request(1, 0, &["late"])).await,
        Err(ErrorCode::INVALID_PRODUCER_EPOCH)
    );
    assert_eq!(client.read_all(0, READ_COMMITTED).await, ["one"]);
}

#[tokio::test(start_paused = true)]
async fn an_open_transaction_survives_a_crash_and_so_does_the_answer_to_its_commit() {
    let (harness, mut client) = Harness::with_topic(&[]).await;
    let producer = open_transaction(&mut client, "p").await;
    let harness = harness.crash(1).await;
    harness.client().end_transaction(4, producer, true).await.unwrap();
    let harness = harness.crash(2).await;
    let mut client = harness.client();
    assert_eq!(client.end_transaction(4, producer, true).await, Ok(producer));
    assert_eq!(client.end_transaction(4, producer, false).await, Err(ErrorCode::INVALID_TXN_STATE));
    assert_eq!(client.read_all(0, READ_COMMITTED).await, ["p"]);
    assert_eq!(client.committed(0, true).await, Ok(5));
}

#[tokio::test(start_paused = true)]
async fn a_transaction_times_out_across_a_restart() {
    let (harness, mut client) = Harness::with_topic(&[]).await;
    let producer = open_transaction(&mut client, "p").await;
    tokio::time::sleep(Duration::from_secs(9)).await;
    let harness = harness.crash(1).await;
    let mut client = harness.client();
    assert_eq!(client.offset_for(0, -1, READ_COMMITTED).await.offset, 0);
    tokio::time::sleep(Duration::from_secs(2)).await;
    assert_eq!(client.offset_for(0, -1, READ_COMMITTED).await.offset, 2);
    assert_eq!(client.end_transaction(4, producer, true).await, Err(ErrorCode::PRODUCER_FENCED));
}

#[tokio::test(start_paused = true)]
async fn a_decided_transaction_gets_its_markers_once_the_disk_works_again() {
    let (harness, mut client) = Harness::with_topic(&[]).await;
    let producer = client.init_producer(Some("p")).await.unwrap();
    client.send_enrolling(producer.request(0, 0, &["p"])).await.unwrap();
    harness.disk.fail_sync_after(1);
    client.end_transaction(5, producer, true).await.unwrap();
    assert_eq!(
        client.offset_for(0, -1, READ_COMMITTED).await.error_code,
        ErrorCode::KAFKA_STORAGE_ERROR
    );
    tokio::time::sleep(Duration::from_secs(3)).await;
    assert_eq!(client.read_all(0, READ_COMMITTED).await, ["p"]);
}

#[tokio::test(start_paused = true)]
async fn a_member_that_lost_its_place_cannot_commit_offsets_in_a_transaction() {
    let (_harness, mut client) = Harness::with_topic(&[]).await;
    let producer = client.init_producer(Some("p")).await.unwrap();
    let member = client.join_alone("a").await;
    let earlier = JoinGroupResponse { generation_id: member.generation_id - 1, ..member.clone() };
    assert_eq!(
        client.commit_in_transaction(producer, Some(&earlier), 1).await,
        Err(ErrorCode::ILLEGAL_GENERATION)
    );
    assert_eq!(client.commit_in_transaction(producer, Some(&member), 1).await, Ok(()));
    client.join_alone("a").await;
    assert_eq!(
        client.commit_in_transaction(producer, Some(&member), 2).await,
        Err(ErrorCode::UNKNOWN_MEMBER_ID)
    );
}

#[tokio::test(start_paused = true)]
async fn ending_a_session_after_a_crash_frees_what_it_held_and_nothing_else() {
    let (harness, _) = Harness::with_topic(&[]).await;
    let (dead, alive) = (SessionId(1), SessionId(2));
    let member = harness.client_in(dead).join_alone("a").await;
    let aborted = open_transaction(&mut harness.client_in(dead), "dead").await;
    let survivor = open_transaction(&mut harness.client_in(alive), "alive").await;
    harness.client().init_producer(Some("over tcp")).await.unwrap();

    let harness = harness.crash(1).await;
    assert_eq!(harness.broker.sessions().await.unwrap(), [dead, alive]);
    harness.broker.end_session(dead).await.unwrap();
    let harness = harness.crash(2).await;
    assert_eq!(harness.broker.sessions().await.unwrap(), [alive]);

    let mut client = harness.client();
    assert_eq!(client.heartbeat(&member).await, Err(ErrorCode::UNKNOWN_MEMBER_ID));
    assert_eq!(client.end_transaction(4, aborted, true).await, Err(ErrorCode::PRODUCER_FENCED));
    client.end_transaction(4, survivor, true).await.unwrap();
    assert_eq!(client.read_all(0, READ_COMMITTED).await, ["alive"]);
}

#[tokio::test(start_paused = true)]
async fn an_administrator_can_find_an_open_transaction_and_abort_it() {
    let (_harness, mut client) = Harness::with_topic(&[]).await;
    let producer = open_transaction(&mut client, "open").await;
    client.init_producer(Some("idle")).await.unwrap();

    let state_filters = vec!["Ongoing".into(), "Nonsense".into()];
    let listed = client.call(ListTransactionsRequest { state_filters, ..Default::default() }).await;
    assert_eq!(
        (listed.transaction_states.len(), listed.unknown_state_filters),
        (1, vec!["Nonsense".into()])
    );
    let listed = client
        .call(ListTransactionsRequest {
            transactional_id_pattern: Some("i.*".into()),
            ..Default::default()
        })
        .await;
    assert_eq!(
        listed.transaction_states.iter().map(|it| &it.transactional_id).collect::<Vec<_>>(),
        ["idle"]
    );

    let transactional_ids = vec!["open".into(), "unknown".into()];
    let described =
        client.call(DescribeTransactionsRequest { transactional_ids }).await.transaction_states;
    assert_eq!(
        (described[0].transaction_state.as_str(), described[0].topics.len()),
        ("Ongoing", 2)
    );
    assert_eq!(described[1].error_code, ErrorCode::TRANSACTIONAL_ID_NOT_FOUND);

    let topics = vec![DescribeProducersTopic { name: "t".into(), partition_indexes: vec![0] }];
    let active = client.call(DescribeProducersRequest { topics }).await.topics[0].partitions[0]
        .active_producers
        .clone();
    assert_eq!((active[0].producer_id, active[0].current_txn_start_offset), (producer.id, 0));

    let marker = WritableTxnMarker {
        producer_id: producer.id,
        producer_epoch: producer.epoch,
        topics: vec![WritableTxnMarkerTopic { name: "t".into(), partition_indexes: vec![0] }],
        ..Default::default()
    };
    client.call(WriteTxnMarkersRequest { markers: vec![marker] }).await;
    assert_eq!(client.offset_for(0, -1, READ_COMMITTED).await.offset, 2);
}
