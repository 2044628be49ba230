//! Clients that break the rules or pass a limit, over TCP.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use millstream_broker::{Broker, BrokerConfig};
use millstream_protocol::ErrorCode;
use millstream_protocol::batch::Compression;
use millstream_protocol::messages::*;
use millstream_storage::{Disk, OsDisk};
use tokio::io::AsyncWriteExt;

use crate::gated_disk::gated_with;
use crate::harness::{Client, Harness, START_MS, config};
use crate::requests::*;
use crate::socket::{Socket, frame, listen, skip_time};

const MIB: usize = 1 << 20;
const BYSTANDERS_PARTITION: i32 = 1;

/// A broker with topic `t`, and a consumer that waits on it all the while.
struct Scene {
    harness: Harness,
    address: SocketAddr,
    bystander: Socket,
}

impl Scene {
    async fn start(config: BrokerConfig) -> Self {
        let (harness, address) = listening(config).await;
        let mut bystander = Socket::connect(address).await;
        bystander.write(&frame(1, FETCH_BY_NAME, endless_fetch(BYSTANDERS_PARTITION))).await;
        Self { harness, address, bystander }
    }

    async fn assert_unnoticed(mut self) {
        let request = produce_request(BYSTANDERS_PARTITION, batch(&["as ever"]));
        assert_eq!(Socket::connect(self.address).await.send(request).await, Ok(0));
        let fetched = self.bystander.receive::<FetchRequest>(FETCH_BY_NAME).await.unwrap();
        assert_eq!(consume(&fetched.responses[0].partitions[0]).0, ["as ever"]);
    }
}

async fn listening(config: BrokerConfig) -> (Harness, SocketAddr) {
    let harness = Harness::open(config, Default::default()).await;
    harness.client().create_topic("t", 2, &[]).await;
    let address = listen(&harness.broker).await;
    (harness, address)
}

async fn is_served(socket: &mut Socket) -> bool {
    socket.call(4, api_versions("test")).await.is_some()
}

#[tokio::test]
async fn malformed_and_oversized_frames_close_only_their_own_connections() {
    let scene = Scene::start(config()).await;
    let sized = |body: &[u8]| [&(body.len() as i32).to_be_bytes(), body].concat();
    let metadata = |rest: &[u8]| sized(&[&[0, 3, 0, 1, 0, 0, 0, 0, 0, 0], rest].concat());
    let many_empty_names = [&(4 * MIB as i32).to_be_bytes()[..], &vec![0; 8 * MIB]].concat();
    for (label, bytes) in [
        ("a size past the limit, and no more", (100 * MIB as i32 + 1).to_be_bytes().to_vec()),
        ("a negative size", (-1i32).to_be_bytes().to_vec()),
        ("nothing", sized(&[])),
        ("TLS", vec![0x16, 3, 1, 2, 0]),
        ("an unknown API", sized(&[9, 9, 0, 0, 0, 0, 0, 0, 0, 0])),
        ("a version that is only advertised", frame(1, 2, ProduceRequest::default())),
        ("no body", metadata(&[])),
        ("a count past the frame", metadata(&i32::MAX.to_be_bytes())),
        ("a count past the memory limit", metadata(&many_empty_names)),
        ("a name past the frame", metadata(&[0, 0, 0, 1, 0x7f, 0xff])),
        ("a name that is not UTF-8", metadata(&[0, 0, 0, 1, 0, 1, 0xff])),
    ] {
        let mut socket = Socket::connect(scene.address).await;
        socket.write(&bytes).await;
        assert!(socket.closes().await, "{label}");
    }
    let mut unfinished = Socket::connect(scene.address).await;
    unfinished.write(&(100 * MIB as i32).to_be_bytes()).await;
    scene.assert_unnoticed().await;
}

#[tokio::test]
async fn a_batch_may_not_decompress_past_the_limit_in_any_codec() {
    let scene = Scene::start(BrokerConfig { max_decompressed_bytes: 6 * MIB, ..config() }).await;
    let mut socket = Socket::connect(scene.address).await;
    for (&codec, offset) in Compression::ALL[1..].iter().zip(0..) {
        let zeros = |bytes| one_record(START_MS, None, &vec![0; bytes], codec);
        let refused = socket.call(PLAIN_PRODUCE, zeros(6 * MIB)).await.unwrap();
        assert_eq!(base_offset(refused), Err(ErrorCode::MESSAGE_TOO_LARGE), "{codec}");
        assert_eq!(socket.send(zeros(5 * MIB)).await, Ok(offset), "{codec}");
    }
    scene.assert_unnoticed().await;
}

#[tokio::test]
async fn a_client_that_stops_reading_is_not_read_either() {
    /// More than a kernel buffers for one connection.
    const BUFFERED_BYTES: usize = 64 * MIB;
    let scene = Scene::start(config()).await;
    scene.harness.client().produce(0, &[&"x".repeat(500_000)]).await.unwrap();
    let padded = FetchRequest { rack_id: "r".repeat(30_000), ..endless_fetch(0) };
    let request = frame(1, FETCH_BY_NAME, padded);

    let (mut socket, mut sent) = (Socket::connect(scene.address).await, 0);
    let stalled = Duration::from_millis(300);
    while let Ok(written) = tokio::time::timeout(stalled, socket.0.write_all(&request)).await {
        written.unwrap();
        sent += request.len();
        assert!(sent < BUFFERED_BYTES, "the broker reads on");
    }
    assert!(scene.harness.disk.bytes_read() < BUFFERED_BYTES as u64, "the broker fetches on");
    scene.assert_unnoticed().await;
}

#[tokio::test]
async fn unanswered_produces_are_limited_in_number_and_in_bytes() {
    let request = frame(1, PLAIN_PRODUCE, produce_request(0, batch(&["x"])));
    for (requests, bytes) in [(4, MIB), (64, 4 * request.len())] {
        let mut config = config();
        (config.network.max_in_flight_requests, config.network.max_in_flight_bytes) =
            (requests, bytes);
        let (broker, disk, mut client) = gated_with(config, &[]).await;
        let mut socket = Socket::connect(listen(&broker).await).await;
        let held = disk.syncs.hold().await;
        socket.write(&request.repeat(10)).await;
        disk.syncs.until_holding(1).await;
        let behind_them = ProduceRequest { acks: 1, ..produce_request(0, batch(&["y"])) };
        assert_eq!(client.send(behind_them).await, Ok(5));
        drop(held);
        for _ in 0..10 {
            base_offset(socket.receive::<ProduceRequest>(PLAIN_PRODUCE).await.unwrap()).unwrap();
        }
    }
}

#[tokio::test]
async fn a_connection_past_the_limit_is_closed_until_an_idle_one_makes_room() {
    let mut config = config();
    config.network.max_connections = 3;
    let most_of_the_timeout = config.network.idle_timeout * 2 / 3;
    let (_harness, address) = listening(config).await;
    let [mut busy, mut silent, mut stuck, mut extra] = [
        Socket::connect(address).await,
        Socket::connect(address).await,
        Socket::connect(address).await,
        Socket::connect(address).await,
    ];
    assert!(extra.closes().await);
    stuck.write(&frame(1, 4, api_versions("test"))[..9]).await;
    for _ in 0..2 {
        assert!(is_served(&mut busy).await);
        skip_time(most_of_the_timeout).await;
    }
    assert!(silent.closes().await && stuck.closes().await);
    assert!(is_served(&mut busy).await && is_served(&mut Socket::connect(address).await).await);
}

#[tokio::test]
async fn more_replicas_than_brokers_is_refused_in_plain_words() {
    let (_harness, address) = listening(config()).await;
    let mut request = creation_of("u", 1, &[]);
    request.topics[0].replication_factor = 3;
    let refused = Socket::connect(address).await.call(7, request).await.unwrap().topics.remove(0);
    assert_eq!(refused.error_code, ErrorCode::INVALID_REPLICATION_FACTOR);
    assert!(refused.error_message.unwrap().ends_with("the number of brokers, which is 1"));
}

#[tokio::test]
async fn no_topic_name_leaves_the_data_directory() {
    let root = tempfile::tempdir().unwrap();
    let data = root.path().join("data");
    let broker = Broker::open(config(), Arc::new(OsDisk::new()), &data).await.unwrap();
    Client::of(&broker).create_topic("t", 1, &[]).await;
    let mut socket = Socket::connect(listen(&broker).await).await;
    socket.send(produce_request(0, batch(&["x"]))).await.unwrap();

    let absolute = root.path().join("outside").display().to_string();
    for name in ["", ".", "..", "../x", "../../x", "..\\x", "t/0", "t\0", &absolute] {
        let created = socket.call(7, creation_of(name, 1, &[])).await.unwrap();
        assert_eq!(created.topics[0].error_code, ErrorCode::INVALID_TOPIC_EXCEPTION, "{name}");
        let described = socket.call(12, metadata_request(name, true)).await.unwrap();
        assert_eq!(described.topics[0].error_code, ErrorCode::INVALID_TOPIC_EXCEPTION, "{name}");
        let mut produce = produce_request(0, batch(&["x"]));
        produce.topic_data[0].name = name.into();
        assert_eq!(socket.send(produce).await, Err(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION));
    }
    broker.shutdown().await.unwrap();
    let list = |dir: &Path| BTreeSet::from_iter(OsDisk::new().list(dir).unwrap());
    assert!(list(root.path()).iter().eq(["data"]));
    assert!(list(&data).iter().eq(["maintenance", "metadata", "topics"]));
    assert_eq!(list(&data.join("topics")).len(), 1);
}
