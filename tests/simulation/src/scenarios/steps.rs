//! What the stories have in common. Most are about the one partition of one topic.

use std::ops::Range;
use std::time::Duration;

use millstream_client::{
    Client, ClientOptions, FetchedRecord, FetcherOptions, NewTopic, OffsetSpec, PartitionMetadata,
    Producer, ProducerOptions, ProducerRecord, Result, Transport,
};
use millstream_protocol::messages::MetadataRequest;
use millstream_protocol::{Call, NodeId, Offset, PartitionId, TopicPartition};
use tokio::task::JoinHandle;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tower::ServiceExt;

use crate::world::{Cluster, START_MS, Site, client_address, pause_ms, simulate, within};

pub(super) const TOPIC: &str = "orders";
pub(super) const IMPATIENT_SITE: Site = 100;
const SEEDS: Range<u64> = 0..2;

pub(super) fn tell(story: impl AsyncFn()) {
    SEEDS.for_each(|seed| simulate(seed, story()));
}

pub(super) fn the_partition() -> TopicPartition {
    TopicPartition::new(TOPIC, PartitionId(0))
}

pub(super) fn topic(replicas: u16) -> NewTopic {
    NewTopic::new(TOPIC).partitions(1).replicas(replicas)
}

pub(super) fn ids(sites: impl IntoIterator<Item = Site>) -> Vec<NodeId> {
    sites.into_iter().map(NodeId).collect()
}

/// Three nodes, and a topic on all of them that holds the numbers 0 to 9.
pub(super) async fn three_with_records() -> (Cluster, Client) {
    let cluster = Cluster::running(3, 3).await;
    let client = cluster.client();
    client.create_topic(topic(3)).await.unwrap();
    cluster.until_healthy().await;
    write(&client, 0..10).await.unwrap();
    (cluster, client)
}

pub(super) fn impatient(cluster: &Cluster) -> Client {
    Client::new(
        cluster.uplink(IMPATIENT_SITE),
        ClientOptions::default().retry_timeout(Duration::from_secs(15)),
    )
}

pub(super) async fn state(client: &Client) -> PartitionMetadata {
    client.describe_topic(TOPIC).await.unwrap().partitions.remove(0)
}

pub(super) async fn leader(client: &Client) -> Site {
    state(client).await.leader.unwrap().0
}

pub(super) async fn make_leader(client: &Client, site: Site) {
    let replicas = ids([site].into_iter().chain((1..=3).filter(|other| *other != site)));
    client.reassign_partitions(&[(the_partition(), replicas)].into()).await.unwrap();
    eventually("the first replica leads", async || leader(client).await == site).await;
}

/// Whether it closes a connection on which it is asked for metadata again and again.
pub(super) async fn sends_clients_away(cluster: &Cluster, site: Site) -> bool {
    let (uplink, address) = (cluster.uplink(IMPATIENT_SITE), client_address(site));
    let mut connection = uplink.connect(Some(&address)).await.unwrap();
    let call =
        || Call { version: 12, client_id: "".into(), request: MetadataRequest::default().into() };
    (&mut connection).oneshot(call()).await.unwrap();
    pause_ms(2000).await;
    (&mut connection).oneshot(call()).await.is_err()
}

pub(super) async fn eventually(what: &str, holds: impl AsyncFn() -> bool) {
    let waiting = async {
        while !holds().await {
            pause_ms(100).await;
        }
    };
    within(60, what, waiting).await;
}

pub(super) async fn send(producer: &Producer, number: u64) -> Result<Offset> {
    let value = number.to_string();
    producer
        .send(
            ProducerRecord::to(TOPIC)
                .value(&value)
                .timestamp(millstream_client::Timestamp::from_millis(START_MS)),
        )
        .await?
        .await
}

pub(super) async fn write(client: &Client, numbers: Range<u64>) -> Result<()> {
    let producer = client.producer(ProducerOptions::default()).await?;
    for number in numbers {
        send(&producer, number).await?;
    }
    Ok(())
}

pub(super) async fn records(client: &Client) -> Vec<FetchedRecord> {
    let ends = client.list_offsets(&[the_partition()], OffsetSpec::LatestStable).await.unwrap();
    let mut reader = client.fetcher(FetcherOptions::default()).read(the_partition(), Offset(0));
    let mut records = Vec::new();
    while reader.position() < ends[&the_partition()] {
        records.extend(reader.next().await.unwrap().records().map(Result::unwrap));
    }
    records
}

pub(super) async fn read(client: &Client) -> Vec<u64> {
    let number = |it: FetchedRecord| str::from_utf8(&it.value.unwrap()).unwrap().parse().unwrap();
    records(client).await.into_iter().map(number).collect()
}

pub(super) fn numbers(range: Range<u64>) -> Vec<u64> {
    range.collect()
}

/// Writes one number after another, and panics if any write fails.
pub(super) struct Writer(JoinHandle<(u64, Duration)>, CancellationToken);

impl Writer {
    pub(super) async fn start(client: &Client, first: u64) -> Self {
        let producer = client.producer(ProducerOptions::default()).await.unwrap();
        let stop = CancellationToken::new();
        let stopped = stop.clone();
        let writing = async move {
            let (mut next, mut slowest) = (first, Duration::ZERO);
            while !stopped.is_cancelled() {
                let began = Instant::now();
                send(&producer, next).await.unwrap();
                (next, slowest) = (next + 1, slowest.max(began.elapsed()));
                pause_ms(100).await;
            }
            (next, slowest)
        };
        Self(tokio::spawn(writing), stop)
    }

    /// Checks that the topic has every number once, and gives the longest wait for a write.
    pub(super) async fn finish(self, client: &Client) -> Duration {
        pause_ms(200).await;
        self.1.cancel();
        let (end, slowest) = self.0.await.unwrap();
        assert_eq!(read(client).await, numbers(0..end));
        slowest
    }
}
