//! Stopping with requests in flight.

use millstream_broker::Broker;
use millstream_protocol::ErrorCode;
use millstream_protocol::messages::*;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::gated_disk::gated;
use crate::harness::{Harness, config, info};
use crate::requests::*;
use crate::socket::{Socket, frame, listen};

#[tokio::test]
async fn requests_in_flight_are_answered_before_their_connections_close() {
    let (broker, disk, mut client) = gated(&[]).await;
    let address = listen(&broker).await;
    let connect = || Socket::connect(address);
    let [mut idle, mut joining, mut fetching, mut producing] =
        [connect().await, connect().await, connect().await, connect().await];

    let member = client.join_alone("a").await;
    joining.write(&frame(1, 9, join_request("", Some("b")))).await;
    while client.heartbeat(&member).await.is_ok() {
        tokio::task::yield_now().await;
    }
    let read_before = disk.inner.bytes_read();
    let insatiable = FetchRequest { min_bytes: i32::MAX, ..endless_fetch(1) };
    fetching.write(&frame(1, FETCH_BY_NAME, insatiable)).await;
    while disk.inner.bytes_read() == read_before {
        tokio::task::yield_now().await;
    }
    let held = disk.syncs.hold().await;
    let produce = |value| frame(1, PLAIN_PRODUCE, produce_request(0, batch(&[value])));
    producing.write(&produce("in flight").repeat(2)).await;
    disk.syncs.until_holding(1).await;

    let stopping = tokio::spawn(async move { Broker::shutdown(&broker).await });
    assert!(idle.closes().await);
    let joined = joining.receive::<JoinGroupRequest>(9).await.unwrap();
    assert_eq!(joined.error_code, ErrorCode::COORDINATOR_NOT_AVAILABLE);
    let fetched = fetching.receive::<FetchRequest>(FETCH_BY_NAME).await.unwrap();
    assert_eq!(consume(&fetched.responses[0].partitions[0]).0, ["first"]);
    assert!(TcpStream::connect(address).await.is_err());
    producing.write(&produce("too late")).await;
    drop(held);
    for offset in [1, 2] {
        let response = producing.receive::<ProduceRequest>(PLAIN_PRODUCE).await.unwrap();
        assert_eq!(base_offset(response), Ok(offset));
    }
    for mut socket in [joining, fetching, producing] {
        assert!(socket.closes().await);
    }
    stopping.await.unwrap().unwrap();

    let reopened = Harness::open(config(), disk.inner.crash(1)).await;
    let stored = reopened.client().read_all(0, READ_UNCOMMITTED).await;
    assert_eq!(stored, ["first", "in flight", "in flight"]);
}

#[tokio::test(start_paused = true)]
async fn a_client_that_does_not_take_its_answer_cannot_prevent_shutdown() {
    let (harness, _) = Harness::with_topic(&[]).await;
    let (mut ours, theirs) = tokio::io::duplex(8);
    let served = tokio::spawn(harness.broker.serve_connection(theirs, info()));
    ours.write_all(&frame(1, 4, api_versions("test"))).await.unwrap();
    ours.read_i32().await.unwrap();
    let patience = config().network.drain_timeout * 2;
    tokio::time::timeout(patience, harness.broker.shutdown()).await.unwrap().unwrap();
    served.await.unwrap().unwrap();
}
