//! Fetches and offset look-ups.

use std::time::Duration;

use millstream_protocol::ErrorCode;
use millstream_protocol::messages::*;
use tokio::time::Instant;

use crate::harness::{Harness, START_MS, config};
use crate::requests::*;

fn waiting(min_bytes: i32) -> FetchRequest {
    FetchRequest { max_wait_ms: 60_000, min_bytes, ..fetch_request(0, 0, READ_UNCOMMITTED) }
}

#[tokio::test(start_paused = true)]
async fn only_the_first_batch_of_a_response_may_exceed_the_limits() {
    let (_harness, mut client) = Harness::with_topic(&[]).await;
    for partition in [0, 0, 1] {
        client.produce(partition, &["a", "b"]).await.unwrap();
    }
    let mut request = FetchRequest { max_bytes: 1, ..fetch_request(0, 1, READ_UNCOMMITTED) };
    let partitions = &mut request.topics[0].partitions;
    partitions[0].partition_max_bytes = 1;
    partitions.push(FetchPartition {
        partition: 1,
        partition_max_bytes: 1 << 20,
        ..Default::default()
    });
    let answers = client.call_at(FETCH_BY_NAME, request).await.responses.remove(0).partitions;
    assert_eq!(consume(&answers[0]), (vec!["a".into(), "b".into()], Some(2)));
    assert_eq!((answers[1].records.len(), answers[1].high_watermark), (0, 2));
}

#[tokio::test(start_paused = true)]
async fn a_full_response_stops_reading_the_partitions_left() {
    let harness = Harness::start().await;
    let mut client = harness.client();
    assert!(client.create_topic("t", 200, &[]).await.error_code.is_ok());
    let value = "x".repeat(20_000);
    let mut request = FetchRequest { max_bytes: 50_000, ..fetch_request(0, 0, READ_UNCOMMITTED) };
    let first = request.topics[0].partitions.remove(0);
    for partition in 0..200 {
        client.produce(partition, &[&value]).await.unwrap();
        request.topics[0].partitions.push(FetchPartition { partition, ..first.clone() });
    }
    let before = harness.disk.bytes_read();
    let answers = client.call_at(FETCH_BY_NAME, request).await.responses.remove(0).partitions;
    assert_eq!(answers.iter().filter(|answer| !answer.records.is_empty()).count(), 2);
    assert!(answers.iter().all(|answer| answer.high_watermark == 1));
    let bytes_read = harness.disk.bytes_read() - before;
    assert!(bytes_read <= 50_000, "{bytes_read} bytes were read");
}

#[tokio::test(start_paused = true)]
async fn a_fetch_waits_for_min_bytes_and_no_longer() {
    let (harness, mut client) = Harness::with_topic(&[]).await;
    let (started, two_batches) = (Instant::now(), 2 * batch(&["a"]).size_bytes());
    let fetched = harness.client().call_at(FETCH_BY_NAME, waiting(two_batches as i32));
    for value in ["a", "b"] {
        tokio::time::sleep(Duration::from_secs(1)).await;
        client.produce(0, &[value]).await.unwrap();
    }
    assert_eq!(consume(&fetched.await.responses[0].partitions[0]).0, ["a", "b"]);
    assert_eq!(started.elapsed(), Duration::from_secs(2));
}

#[tokio::test(start_paused = true)]
async fn a_fetch_at_the_end_is_empty_after_max_wait_but_an_error_comes_at_once() {
    let (_harness, mut client) = Harness::with_topic(&[]).await;
    let started = Instant::now();
    for offset in [1, -1] {
        let mut beyond = waiting(1);
        beyond.topics[0].partitions[0].fetch_offset = offset;
        assert_eq!(client.fetch(beyond).await.error_code, ErrorCode::OFFSET_OUT_OF_RANGE);
    }
    assert_eq!(started.elapsed(), Duration::ZERO);
    let answer = client.fetch(waiting(1)).await;
    assert_eq!((answer.error_code, answer.records.len()), (ErrorCode::NONE, 0));
    assert_eq!(started.elapsed(), Duration::from_secs(60));
}

#[tokio::test(start_paused = true)]
async fn a_produce_waits_behind_a_fetch_on_its_connection() {
    let (_harness, mut client) = Harness::with_topic(&[]).await;
    let fetched = client.call_at(FETCH_BY_NAME, waiting(1));
    assert_eq!(client.produce(0, &["late"]).await, Ok(0));
    assert!(fetched.await.responses[0].partitions[0].records.is_empty());
}

#[tokio::test(start_paused = true)]
async fn deleting_a_topic_ends_the_fetches_that_wait_on_it() {
    let (harness, mut client) = Harness::with_topic(&[]).await;
    let fetched = harness.client().call_at(FETCH_BY_NAME, waiting(1));
    tokio::time::sleep(Duration::from_secs(1)).await;
    client.delete_topic("t").await.unwrap();
    assert_eq!(
        fetched.await.responses[0].partitions[0].error_code,
        ErrorCode::UNKNOWN_TOPIC_OR_PARTITION
    );
}

#[tokio::test(start_paused = true)]
async fn fetch_sessions_are_declined() {
    let (_harness, mut client) = Harness::with_topic(&[]).await;
    let request = fetch_request(0, 0, READ_UNCOMMITTED);
    let opening =
        client.call_at(FETCH_BY_NAME, FetchRequest { session_epoch: 0, ..request.clone() }).await;
    assert_eq!(
        (opening.error_code, opening.session_id, opening.responses.len()),
        (ErrorCode::NONE, 0, 1)
    );
    let incremental = client
        .call_at(FETCH_BY_NAME, FetchRequest { session_id: 7, session_epoch: 1, ..request })
        .await;
    assert_eq!(
        (incremental.error_code, incremental.responses.len()),
        (ErrorCode::FETCH_SESSION_ID_NOT_FOUND, 0)
    );
}

#[tokio::test(start_paused = true)]
async fn offsets_are_found_by_position_and_by_time() {
    let (_harness, mut client) = Harness::with_topic(&[]).await;
    client.produce(0, &["a", "b", "c"]).await.unwrap();
    client.produce(0, &["earlier"]).await.unwrap();
    let cases = [
        (-1, 4, -1),
        (-2, 0, -1),
        (-3, 2, START_MS + 2),
        (-4, 0, -1),
        (-5, -1, -1),
        (START_MS + 1, 1, START_MS + 1),
        (START_MS + 3, -1, -1),
    ];
    for (query, offset, timestamp) in cases {
        let found = client.offset_for(0, query, READ_UNCOMMITTED).await;
        assert_eq!(
            (found.error_code, found.offset, found.timestamp),
            (ErrorCode::NONE, offset, timestamp),
            "{query}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn deleted_records_stay_deleted_after_a_crash() {
    let (harness, mut client) = Harness::with_topic(&[]).await;
    client.produce(0, &["a", "b", "c"]).await.unwrap();
    for (offset, expected) in [(4, (ErrorCode::OFFSET_OUT_OF_RANGE, -1)), (2, (ErrorCode::NONE, 2))]
    {
        let partitions = vec![DeleteRecordsPartition { partition_index: 0, offset }];
        let topics = vec![DeleteRecordsTopic { name: "t".into(), partitions }];
        let response = client.call(DeleteRecordsRequest { topics, timeout_ms: 1000 }).await;
        let answer = &response.topics[0].partitions[0];
        assert_eq!((answer.error_code, answer.low_watermark), expected);
    }
    let harness = harness.crash(1).await;
    let mut client = harness.client();
    assert_eq!(
        client.fetch(fetch_request(0, 1, READ_UNCOMMITTED)).await.error_code,
        ErrorCode::OFFSET_OUT_OF_RANGE
    );
    assert_eq!(client.fetch(fetch_request(0, 2, READ_UNCOMMITTED)).await.log_start_offset, 2);
}

#[tokio::test(start_paused = true)]
async fn a_recreated_topic_has_a_new_id_no_records_and_no_offsets() {
    let (_harness, mut client) = Harness::with_topic(&[]).await;
    let old_id = client.metadata("t", false).await.topic_id;
    let mut by_id = produce_request(0, batch(&["old"]));
    by_id.topic_data[0].topic_id = old_id;
    assert_eq!(base_offset(client.call(by_id.clone()).await), Ok(0));
    client.commit(0, 1).await.unwrap();
    client.delete_topic("t").await.unwrap();
    assert_ne!(client.create_topic("t", 1, &[]).await.topic_id, old_id);

    let mut stale = fetch_request(0, 0, READ_UNCOMMITTED);
    stale.topics[0].topic_id = old_id;
    assert_eq!(
        client.call(stale).await.responses[0].partitions[0].error_code,
        ErrorCode::UNKNOWN_TOPIC_ID
    );
    assert_eq!(base_offset(client.call(by_id).await), Err(ErrorCode::UNKNOWN_TOPIC_ID));
    assert!(client.read_all(0, READ_UNCOMMITTED).await.is_empty());
    assert_eq!(client.committed(0, false).await, Ok(-1));
}

#[tokio::test(start_paused = true)]
async fn a_topic_without_fsync_restarts_under_a_new_leader_epoch() {
    let (harness, mut client) = Harness::with_topic(&[("fsync.enable", "false")]).await;
    client.produce(0, &["a"]).await.unwrap();
    let harness = harness.restart().await;
    let mut client = harness.client();
    client.produce(0, &["b"]).await.unwrap();

    let at_epoch = |current_leader_epoch, last_fetched_epoch| {
        let mut request = fetch_request(0, 2, READ_UNCOMMITTED);
        let asked = &mut request.topics[0].partitions[0];
        (asked.current_leader_epoch, asked.last_fetched_epoch) =
            (current_leader_epoch, last_fetched_epoch);
        request
    };
    assert_eq!(client.fetch(at_epoch(0, -1)).await.error_code, ErrorCode::FENCED_LEADER_EPOCH);
    assert_eq!(client.fetch(at_epoch(2, -1)).await.error_code, ErrorCode::UNKNOWN_LEADER_EPOCH);
    let diverged = client.fetch(at_epoch(1, 0)).await;
    assert_eq!(
        (diverged.diverging_epoch, diverged.records.len()),
        (DivergingEpoch { epoch: 0, end_offset: 1 }, 0)
    );

    let partitions =
        (0..3).map(|leader_epoch| OffsetForLeaderPartition { leader_epoch, ..Default::default() });
    let topics = vec![OffsetForLeaderTopic { topic: "t".into(), partitions: partitions.collect() }];
    let ends = client
        .call(OffsetForLeaderEpochRequest { topics, ..Default::default() })
        .await
        .topics
        .remove(0);
    let ends: Vec<_> =
        ends.partitions.iter().map(|end| (end.leader_epoch, end.end_offset)).collect();
    assert_eq!(ends, [(0, 1), (1, 2), (-1, -1)]);
}

#[tokio::test(start_paused = true)]
async fn a_fetch_cannot_hold_its_connection_past_the_idle_timeout() {
    let (_harness, mut client) = Harness::with_topic(&[]).await;
    let patience = config().network.idle_timeout * 2;
    assert!(tokio::time::timeout(patience, client.fetch(endless_fetch(0))).await.is_ok());
}

#[tokio::test(start_paused = true)]
async fn an_oversized_batch_is_served_behind_an_empty_partition_and_a_compaction_gap() {
    let configs = [("cleanup.policy", "compact"), ("segment.ms", "1000")];
    let (_harness, mut client) = Harness::with_topic(&configs).await;
    for value in ["a", "b", "c"] {
        client.produce(1, &[value]).await.unwrap();
    }
    tokio::time::sleep(config().maintenance_interval * 3).await;
    let mut request = FetchRequest { max_bytes: 1, ..fetch_request(0, 0, READ_UNCOMMITTED) };
    request.topics[0].partitions.push(FetchPartition { partition: 1, ..Default::default() });
    let answers = client.call_at(FETCH_BY_NAME, request).await.responses.remove(0).partitions;
    assert_eq!(consume(&answers[1]), (vec!["c".into()], Some(3)));
}
