//! When fsyncs happen, and what a failing disk does.

use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use millstream_broker::Broker;
use millstream_protocol::ErrorCode;
use millstream_protocol::messages::*;
use millstream_storage::OsDisk;

use crate::gated_disk::gated;
use crate::harness::{Client, Harness, config};
use crate::requests::*;

#[tokio::test(start_paused = true)]
async fn produces_made_during_an_fsync_share_the_next_and_stay_unseen_until_then() {
    let (broker, disk, mut client) = gated(&[]).await;
    let (held, syncs_before) = (disk.syncs.hold().await, disk.inner.sync_count());
    let mut send = || client.call_at(PLAIN_PRODUCE, produce_request(0, batch(&["x"]))).boxed();
    let mut sent = vec![send()];
    disk.syncs.until_holding(1).await;
    sent.extend((0..9).map(|_| send()));

    let mut other = Client::of(&broker);
    assert_eq!(
        other.send(ProduceRequest { acks: 1, ..produce_request(0, batch(&["y"])) }).await,
        Ok(11)
    );
    assert_eq!(other.read_all(0, READ_UNCOMMITTED).await, ["first"]);
    assert!(sent.iter_mut().all(|answer| answer.now_or_never().is_none()));

    drop(held);
    for (answer, offset) in sent.into_iter().zip(1..) {
        assert_eq!(base_offset(answer.await), Ok(offset));
    }
    assert_eq!(disk.inner.sync_count() - syncs_before, 2);
}

#[tokio::test(start_paused = true)]
async fn partitions_fsync_at_the_same_time() {
    let (_broker, disk, mut client) = gated(&[]).await;
    let held = disk.syncs.hold().await;
    let sent = [0, 1]
        .map(|partition| client.call_at(PLAIN_PRODUCE, produce_request(partition, batch(&["x"]))));
    disk.syncs.until_holding(2).await;
    drop(held);
    for answer in sent {
        assert_eq!(base_offset(answer.await), Ok(1));
    }
}

#[tokio::test(start_paused = true)]
async fn a_topic_can_opt_out_of_fsync() {
    let (_broker, disk, mut client) = gated(&[("fsync.enable", "false")]).await;
    let _held = disk.syncs.hold().await;
    assert_eq!(client.produce(0, &["x"]).await, Ok(1));
    assert_eq!(client.read_all(0, READ_UNCOMMITTED).await, ["first", "x"]);
}

#[tokio::test(start_paused = true)]
async fn a_full_disk_fails_writes_and_loses_nothing() {
    let (harness, mut client) = Harness::with_topic(&[]).await;
    client.produce(0, &["kept"]).await.unwrap();
    client.commit(0, 1).await.unwrap();
    harness.disk.set_capacity(Some(harness.disk.used_bytes() + 20));
    assert_eq!(client.produce(0, &["refused"]).await, Err(ErrorCode::KAFKA_STORAGE_ERROR));
    assert_eq!(client.commit(0, 2).await, Err(ErrorCode::COORDINATOR_NOT_AVAILABLE));
    assert_eq!(
        client.create_topic("more", 1, &[]).await.error_code,
        ErrorCode::KAFKA_STORAGE_ERROR
    );
    assert_eq!(client.read_all(0, READ_UNCOMMITTED).await, ["kept"]);
    assert_eq!(client.committed(0, false).await, Ok(1));

    harness.disk.set_capacity(None);
    assert_eq!(client.produce(0, &["later"]).await, Ok(1));
    let harness = harness.crash(1).await;
    assert_eq!(harness.client().read_all(0, READ_UNCOMMITTED).await, ["kept", "later"]);
    assert_eq!(
        harness.client().metadata("more", false).await.error_code,
        ErrorCode::UNKNOWN_TOPIC_OR_PARTITION
    );
}

#[tokio::test(start_paused = true)]
async fn a_failed_fsync_takes_its_partition_offline_until_it_is_recovered() {
    let (harness, mut client) = Harness::with_topic(&[]).await;
    let producer = client.init_producer(None).await.unwrap();
    client.send(producer.request(0, 0, &["kept"])).await.unwrap();
    harness.disk.fail_sync_after(0);
    let retry = || producer.request(0, 1, &["retried"]);
    for _ in 0..2 {
        assert_eq!(client.send(retry()).await, Err(ErrorCode::KAFKA_STORAGE_ERROR));
    }
    assert_eq!(
        client.fetch(fetch_request(0, 0, READ_UNCOMMITTED)).await.error_code,
        ErrorCode::KAFKA_STORAGE_ERROR
    );
    assert_eq!(client.produce(1, &["elsewhere"]).await, Ok(0));

    tokio::time::sleep(Duration::from_secs(1)).await;
    assert_eq!(client.send(retry()).await, Ok(1));
    let harness = harness.crash(1).await;
    assert_eq!(harness.client().read_all(0, READ_UNCOMMITTED).await, ["kept", "retried"]);
}

#[tokio::test(start_paused = true)]
async fn a_broker_that_is_dropped_ends_its_calls_and_its_tasks() {
    let (harness, mut client) = Harness::with_topic(&[]).await;
    let request = FetchRequest { max_wait_ms: i32::MAX, ..fetch_request(0, 0, READ_UNCOMMITTED) };
    let waiting = client.try_call(FETCH_BY_NAME, request);
    drop(harness.broker);
    assert!(waiting.await.is_err());
    assert!(client.try_call(PLAIN_PRODUCE, produce_request(0, batch(&["x"]))).await.is_err());
    tokio::time::sleep(Duration::from_millis(1)).await;
    assert_eq!(tokio::runtime::Handle::current().metrics().num_alive_tasks(), 0);
}

#[tokio::test(start_paused = true)]
async fn opening_a_directory_again_needs_no_fsync() {
    let (harness, mut client) = Harness::with_topic(&[]).await;
    client.produce(0, &["x"]).await.unwrap();
    let harness = harness.restart().await.restart().await;
    let syncs = harness.disk.sync_count();
    let harness = harness.restart().await;
    assert_eq!(harness.client().read_all(0, READ_UNCOMMITTED).await, ["x"]);
    assert_eq!(harness.disk.sync_count(), syncs);
}

#[tokio::test]
async fn topics_with_awkward_names_stay_inside_a_real_directory() {
    let dir = tempfile::tempdir().unwrap();
    let open = async || {
        Broker::open(config(), Arc::new(OsDisk::new()), dir.path().join("log")).await.unwrap()
    };
    let (broker, names) =
        (open().await, ["t".to_owned(), "T".to_owned(), "...".to_owned(), "n".repeat(249)]);
    let mut client = Client::of(&broker);
    for name in &names {
        client.create_topic(name, 1, &[]).await;
        let mut request = produce_request(0, batch(&[name]));
        request.topic_data[0].name = name.clone();
        assert_eq!(client.send(request).await, Ok(0));
    }
    broker.shutdown().await.unwrap();
    assert_eq!(dir.path().join("log/topics").read_dir().unwrap().count(), names.len());
    let broker = open().await;
    assert_eq!(Client::of(&broker).read_all(0, READ_UNCOMMITTED).await, ["t"]);
}
