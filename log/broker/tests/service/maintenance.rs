//! Retention, compaction and expiry.

use std::time::Duration;

use millstream_broker::{BrokerConfig, Clock, SessionId};
use millstream_protocol::ErrorCode;
use millstream_protocol::batch::{BatchBuilder, Compression};
use millstream_protocol::messages::*;
use millstream_storage::MemoryDisk;

use crate::gated_disk::gated;
use crate::harness::{Harness, START_MS, config};
use crate::requests::*;

const DAY_MS: i64 = 24 * 60 * 60 * 1000;

/// Shuts down, and has another owner open the directory on a later day just to shut down again.
async fn visited_on_day(harness: Harness, day: i64) -> Harness {
    harness.broker.shutdown().await.unwrap();
    let later = BrokerConfig { clock: Clock::starting_at(START_MS + day * DAY_MS), ..config() };
    Harness::open(later, harness.disk).await.restart().await
}

#[tokio::test(start_paused = true)]
async fn a_running_broker_applies_retention() {
    let (_harness, mut client) = Harness::with_topic(&[("retention.ms", "60000")]).await;
    client.produce(0, &["old"]).await.unwrap();
    tokio::time::sleep(config().maintenance_interval * 2).await;
    assert_eq!(client.produce(0, &["new"]).await, Ok(1));
    assert_eq!(client.read_all(0, READ_UNCOMMITTED).await, ["new"]);
}

#[tokio::test(start_paused = true)]
async fn an_owner_that_only_opens_and_shuts_down_still_compacts() {
    let (harness, mut client) = Harness::with_topic(&[("cleanup.policy", "compact")]).await;
    for value in ["a", "b", "c"] {
        client.produce(0, &[value]).await.unwrap();
    }
    let harness = visited_on_day(harness, 8).await;
    assert_eq!(harness.client().read_all(0, READ_UNCOMMITTED).await, ["c"]);
}

#[tokio::test(start_paused = true)]
async fn one_round_compacts_more_keys_than_its_map_holds() {
    let harness =
        Harness::open(BrokerConfig { max_key_map_bytes: 1024, ..config() }, MemoryDisk::new())
            .await;
    let mut client = harness.client();
    client.create_topic("t", 1, &[("cleanup.policy", "compact")]).await;
    for value in ["old", "new"] {
        let mut batch = BatchBuilder::new();
        for key in 0..200u8 {
            batch.push(START_MS, Some(&[key]), Some(value.as_bytes()), []);
        }
        client
            .send(produce_request(0, batch.finish(Compression::None, None, false)))
            .await
            .unwrap();
    }
    harness.broker.shutdown().await.unwrap();
    let clock = Clock::starting_at(START_MS + 8 * DAY_MS);
    let later = BrokerConfig { max_key_map_bytes: 1024, clock, ..config() };
    let harness = Harness::open(later, harness.disk).await;
    tokio::time::sleep(Duration::from_secs(1)).await;
    assert_eq!(harness.client().read_all(0, READ_UNCOMMITTED).await, ["new"; 200]);
}

#[tokio::test(start_paused = true)]
async fn retention_goes_on_beside_a_long_compaction() {
    let configs =
        [("cleanup.policy", "compact,delete"), ("segment.ms", "1000"), ("retention.ms", "500000")];
    let (_broker, disk, mut client) = gated(&configs).await;
    tokio::time::sleep(Duration::from_secs(2)).await;
    let _stuck = disk.reads.hold().await;
    disk.reads.until_holding(1).await;
    let started = std::time::Instant::now();
    while client.offset_for(1, -2, READ_UNCOMMITTED).await.offset == 0 {
        assert!(started.elapsed() < Duration::from_mins(1), "the other partition is never trimmed");
        tokio::time::advance(Duration::from_secs(1)).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_lately_emptied_group_keeps_its_offsets_while_a_member_is_joining() {
    let (harness, mut client) = Harness::with_topic(&[]).await;
    client.commit(0, 1).await.unwrap();
    harness.broker.shutdown().await.unwrap();
    let clock = Clock::starting_at(START_MS + 7 * DAY_MS - 60_000);
    let harness = Harness::open(BrokerConfig { clock, ..config() }, harness.disk).await;
    let mut client = harness.client();
    client.join_alone("soon silent").await;
    tokio::time::sleep(config().maintenance_interval - Duration::from_secs(5)).await;
    let offered = client.call_at(4, join_request("", None)).await;
    assert_eq!(offered.error_code, ErrorCode::MEMBER_ID_REQUIRED);
    tokio::time::sleep(Duration::from_secs(7)).await;
    assert_eq!(client.committed(0, false).await, Ok(1));
}

#[tokio::test(start_paused = true)]
async fn idle_offsets_producers_and_transactional_ids_expire() {
    let (harness, mut client) = Harness::with_topic(&[]).await;
    client.commit(0, 1).await.unwrap();
    harness.client_in(SessionId(1)).commit(1, 1).await.unwrap();
    let producer = client.init_producer(Some("p")).await.unwrap();
    client.send_enrolling(producer.request(0, 0, &["x"])).await.unwrap();
    let producer = client.end_transaction(5, producer, true).await.unwrap();

    let harness = visited_on_day(harness, 6).await;
    assert_eq!(harness.client().committed(0, false).await, Ok(1));
    let harness = visited_on_day(harness, 8).await;
    let mut client = harness.client();
    assert_eq!(client.committed(0, false).await, Ok(-1));
    assert_eq!(client.committed(1, false).await, Ok(1), "an embedded app keeps its place");
    assert_eq!(
        client.add_partition(producer, 0).await,
        Err(ErrorCode::INVALID_PRODUCER_ID_MAPPING)
    );
}

fn commit_with_metadata(committed_offset: i64, metadata: String) -> OffsetCommitRequest {
    let committed_metadata = Some(metadata);
    let partitions = vec![OffsetCommitRequestPartition {
        committed_offset,
        committed_metadata,
        ..Default::default()
    }];
    let topics = vec![OffsetCommitRequestTopic { name: "t".into(), partitions }];
    OffsetCommitRequest { group_id: "g".into(), topics, ..Default::default() }
}

#[tokio::test(start_paused = true)]
async fn the_offsets_of_a_stream_app_never_expire() {
    let (harness, mut client) = Harness::with_topic(&[]).await;
    client.call(commit_with_metadata(3, "millstream/1".into())).await;
    let harness = visited_on_day(harness, 1000).await;
    assert_eq!(harness.client().committed(0, false).await, Ok(3));
}

#[tokio::test(start_paused = true)]
async fn a_coordinator_loads_its_state_and_not_its_history() {
    let (harness, mut client) = Harness::with_topic(&[]).await;
    // This ends in mid-segment, so that no compaction reads beside the load.
    for offset in 0..1470 {
        client.call(commit_with_metadata(offset, "m".repeat(4000))).await;
    }
    tokio::time::sleep(Duration::from_millis(1)).await;
    let harness = harness.crash(1).await;
    assert_eq!(harness.client().committed(0, false).await, Ok(1469));
    assert!(harness.disk.bytes_read() < 1_000_000, "read {} of 6 MB", harness.disk.bytes_read());
}
