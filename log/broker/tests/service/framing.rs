//! The broker behind a byte stream.

use std::io::{self, ErrorKind};
use std::time::Duration;

use millstream_protocol::messages::*;
use millstream_protocol::{ApiKey, ErrorCode};
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream};
use tokio::net::TcpStream;
use tokio::task::JoinHandle;

use crate::harness::{Harness, config, info};
use crate::requests::*;
use crate::socket::{frame, listen, receive};

fn attach(harness: &Harness) -> (DuplexStream, JoinHandle<io::Result<()>>) {
    let (ours, theirs) = tokio::io::duplex(64 << 10);
    (ours, tokio::spawn(harness.broker.serve_connection(theirs, info())))
}

#[tokio::test(start_paused = true)]
async fn a_client_from_the_future_is_told_which_versions_to_use() {
    let harness = Harness::start().await;
    let (mut stream, _served) = attach(&harness);
    let requests = [frame(1, 99, api_versions("test")), frame(2, 4, api_versions("test"))];
    stream.write_all(&requests.concat()).await.unwrap();

    let Some((1, refusal)) = receive::<ApiVersionsRequest>(&mut stream, 0).await else { panic!() };
    assert_eq!(refusal.error_code, ErrorCode::UNSUPPORTED_VERSION);
    assert_eq!(refusal.api_keys, [ApiVersion { api_key: 18, min_version: 0, max_version: 4 }]);
    let Some((2, served)) = receive::<ApiVersionsRequest>(&mut stream, 4).await else { panic!() };
    assert_eq!(served.api_keys[0], ApiVersion { api_key: 0, min_version: 0, max_version: 13 });
    assert!(
        served.api_keys.iter().map(|api| api.api_key).eq(ApiKey::ALL.iter().map(|it| it.code()))
    );
    let features = served.finalized_features.iter().map(|it| (&*it.name, it.max_version_level));
    assert!(features.eq([("group.version", 1), ("transaction.version", 2)]));
}

#[tokio::test(start_paused = true)]
async fn pipelined_responses_keep_their_order_and_skip_unacknowledged_produces() {
    let (harness, _) = Harness::with_topic(&[]).await;
    let (mut stream, _served) = attach(&harness);
    let produce = |id, acks| {
        frame(id, PLAIN_PRODUCE, ProduceRequest { acks, ..produce_request(0, batch(&["x"])) })
    };
    let fetch = frame(4, FETCH_BY_NAME, fetch_request(0, 0, READ_UNCOMMITTED));
    stream
        .write_all(&[produce(1, 0), produce(2, -1), produce(3, -1), fetch].concat())
        .await
        .unwrap();
    for expected in [2, 3] {
        assert_eq!(
            receive::<ProduceRequest>(&mut stream, PLAIN_PRODUCE).await.unwrap().0,
            expected
        );
    }
    let Some((4, fetched)) = receive::<FetchRequest>(&mut stream, FETCH_BY_NAME).await else {
        panic!()
    };
    assert_eq!(consume(&fetched.responses[0].partitions[0]).0.len(), 3);
}

#[tokio::test(start_paused = true)]
async fn a_frame_that_breaks_the_rules_closes_its_connection_at_once() {
    let harness = Harness::start().await;
    let cases = [
        (i32::MAX.to_be_bytes().to_vec(), ErrorKind::InvalidData),
        ((-1i32).to_be_bytes().to_vec(), ErrorKind::InvalidData),
        (vec![0, 0, 0, 1, 0], ErrorKind::InvalidData),
        (frame(1, 2, ProduceRequest::default()), ErrorKind::Unsupported),
        (frame(1, 2, ConsumerGroupHeartbeatRequest::default()), ErrorKind::Unsupported),
    ];
    for (bytes, expected) in cases {
        let (mut stream, served) = attach(&harness);
        stream.write_all(&bytes).await.unwrap();
        assert_eq!(served.await.unwrap().unwrap_err().kind(), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_peer_that_stops_reading_holds_one_response() {
    let (harness, mut client) = Harness::with_topic(&[]).await;
    client.produce(0, &[&"x".repeat(500_000)]).await.unwrap();
    let (mut stream, _served) = attach(&harness);
    let read_before = harness.disk.bytes_read();
    stream
        .write_all(&frame(1, FETCH_BY_NAME, fetch_request(0, 0, READ_UNCOMMITTED)).repeat(50))
        .await
        .unwrap();
    tokio::time::sleep(Duration::from_secs(1)).await;
    assert_eq!((harness.disk.bytes_read() - read_before) / 500_000, 1);
    assert_eq!(client.produce(0, &["others go on"]).await, Ok(1));
}

#[tokio::test(start_paused = true)]
async fn damaged_requests_never_panic_the_broker() {
    let (harness, mut client) = Harness::with_topic(&[]).await;
    let producer = client.init_producer(Some("p")).await.unwrap();
    let topics = vec![CreatableTopic {
        name: "u".into(),
        num_partitions: 1,
        replication_factor: 1,
        ..Default::default()
    }];
    let samples = [
        frame(1, 12, producer.request(0, 0, &["x"])),
        frame(1, FETCH_BY_NAME, fetch_request(0, 0, READ_COMMITTED)),
        frame(1, 5, join_request("", Some("a"))),
        frame(1, 2, CreateTopicsRequest { topics, ..Default::default() }),
        frame(1, 5, EndTxnRequest { transactional_id: "p".into(), ..Default::default() }),
    ];
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..3000 {
        let mut bytes = rng.choice(&samples).unwrap().clone();
        for _ in 0..rng.usize(1..4) {
            // A changed key or version has the body read as some other request.
            let end = if rng.u8(..4) == 0 { 8 } else { bytes.len() };
            bytes[rng.usize(4..end)] = *rng.choice(&[0, 1, 2, 9, 0x7f, 0xff]).unwrap();
        }
        let (mut stream, served) = attach(&harness);
        stream.write_all(&bytes).await.unwrap();
        let _answered_or_not =
            tokio::time::timeout(Duration::from_millis(1), stream.read_i32()).await;
        drop(stream);
        let ended = served.await.expect("no panic while serving");
        assert!(!ended.is_err_and(|error| error.to_string().contains("panicked")), "{bytes:?}");
    }
    assert!(client.produce(1, &["still serving"]).await.is_ok());
}

#[tokio::test]
async fn tcp_connections_are_limited_in_number_and_in_idleness() {
    let mut config = config();
    (config.network.max_connections, config.network.idle_timeout) = (1, Duration::from_hours(1));
    let harness = Harness::open(config, Default::default()).await;
    let address = listen(&harness.broker).await;

    let mut first = TcpStream::connect(address).await.unwrap();
    first.write_all(&frame(1, 12, MetadataRequest::default())).await.unwrap();
    let Some((_, metadata)) = receive::<MetadataRequest>(&mut first, 12).await else { panic!() };
    assert_eq!(metadata.brokers[0].port, address.port().into());
    let mut second = TcpStream::connect(address).await.unwrap();
    assert_eq!(second.read(&mut [0]).await.unwrap(), 0);

    tokio::time::pause();
    tokio::time::advance(Duration::from_hours(2)).await;
    tokio::time::resume();
    assert_eq!(first.read(&mut [0]).await.unwrap(), 0);
}
