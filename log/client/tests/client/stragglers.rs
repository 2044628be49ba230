//! The client among brokers that are frozen, cut off or behind. One real broker plays all three,
//! each of which reports its own idea of the cluster.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::{BoxFuture, pending, ready};
use millstream_client::*;
use millstream_protocol::messages::{MetadataResponse, MetadataResponseBroker};
use millstream_protocol::{Call, ErrorCode, NodeId, Offset, Request, Response, TopicPartition};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};
use tower::ServiceExt;

use crate::cluster::{InProcess, batch, contents, read_to};

const NODES: [i32; 3] = [0, 1, 2];
/// How long the cluster takes to fence a broker.
const SESSION: Duration = Duration::from_secs(2);
const PROMPTLY: Duration = Duration::from_secs(1);

#[derive(Clone, Default)]
struct View {
    is_frozen: bool,
    is_cut_off: bool,
    fenced: Option<i32>,
    leader: i32,
    epoch: i32,
}

impl View {
    fn tell(&self, metadata: &mut MetadataResponse) {
        let listed = NODES.into_iter().filter(|id| Some(*id) != self.fenced);
        let broker = |node_id| MetadataResponseBroker {
            node_id,
            host: "node".into(),
            port: node_id,
            rack: None,
        };
        metadata.brokers = listed.map(broker).collect();
        metadata.controller_id = if self.is_cut_off { -1 } else { self.leader };
        for partition in metadata.topics.iter_mut().flat_map(|topic| &mut topic.partitions) {
            (partition.leader_id, partition.leader_epoch) = (self.leader, self.epoch);
        }
    }
}

struct Trio {
    broker: Arc<InProcess>,
    views: Arc<Mutex<[View; 3]>>,
    alternatives: [Arc<str>; 1],
}

impl Trio {
    /// Node 0 leads, and is the first of the client's two addresses.
    async fn start() -> Result<(Arc<Self>, Client, TopicPartition)> {
        let (broker, cluster) = InProcess::start().await;
        let partition = cluster.topic(1).await?.remove(0);
        let trio =
            Arc::new(Self { broker, views: Arc::default(), alternatives: ["node:1".into()] });
        Ok((trio.clone(), Client::new(trio, ClientOptions::default()), partition))
    }

    /// Nodes 1 and 2 give up on node 0, once its session has run out.
    fn fail_over(&self) {
        let views = self.views.clone();
        tokio::spawn(async move {
            sleep(SESSION).await;
            views.lock()[1..].fill(View {
                fenced: Some(0),
                leader: 1,
                epoch: 1,
                ..View::default()
            });
        });
    }
}

impl Transport for Trio {
    fn connect<'a>(&'a self, address: Option<&'a str>) -> BoxFuture<'a, io::Result<Connection>> {
        let node: usize = address.map_or(0, |address| address["node:".len()..].parse().unwrap());
        let (broker, views) = (self.broker.clone(), self.views.clone());
        let serve = move |mut call: Call| {
            let (broker, view) = (broker.clone(), views.lock()[node].clone());
            async move {
                match &mut call.request {
                    _ if view.is_frozen => pending().await,
                    Request::Produce(_) if view.is_cut_off => pending().await,
                    Request::Fetch(fetch) => (fetch.topics.iter_mut())
                        .flat_map(|topic| &mut topic.partitions)
                        .for_each(|partition| partition.current_leader_epoch = -1),
                    _ => {}
                }
                let mut response = broker.connect(None).await?.oneshot(call).await?;
                if let Some(Response::Metadata(metadata)) = &mut response {
                    view.tell(metadata);
                }
                Ok(response)
            }
        };
        ready(Ok(Connection::new(tower::service_fn(serve)))).boxed()
    }

    fn alternatives(&self) -> &[Arc<str>] {
        &self.alternatives
    }

    fn describe(&self) -> String {
        "node:0,node:1".into()
    }
}

async fn leader(client: &Client, partition: &TopicPartition) -> Result<Option<NodeId>> {
    Ok(client.describe_topic(&partition.topic).await?.partitions[0].leader)
}

#[tokio::test(start_paused = true)]
async fn writes_and_reads_leave_a_frozen_or_cut_off_leader_as_soon_as_it_is_fenced() -> Result<()> {
    for (is_frozen, is_cut_off) in [(true, false), (false, true)] {
        let (trio, client, partition) = Trio::start().await?;
        let producer = client.producer(ProducerOptions::default()).await?;
        let mut reader =
            client.fetcher(FetcherOptions::default()).read(partition.clone(), Offset(0));
        producer.send_batch(&partition, batch([0])).await?.await?;
        assert_eq!(read_to(&mut reader, Offset(1)).await?, [0]);

        trio.views.lock()[0] = View { is_frozen, is_cut_off, ..View::default() };
        trio.fail_over();
        sleep(PROMPTLY).await;
        let started = Instant::now();
        producer.send_batch(&partition, batch([1])).await?.await?;
        assert_eq!(read_to(&mut reader, Offset(2)).await?, [1]);
        assert!(started.elapsed() < SESSION, "{:?}", started.elapsed());
        assert_eq!(contents(&client, &partition).await?, [0, 1]);
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_frozen_first_address_does_not_hold_up_connecting() -> Result<()> {
    let (trio, client, _) = Trio::start().await?;
    trio.views.lock()[0].is_frozen = true;
    let started = Instant::now();
    assert_eq!(client.list_brokers().await?.len(), 3);
    assert!(started.elapsed() < PROMPTLY, "{:?}", started.elapsed());
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn an_older_epoch_replaces_a_newer_only_when_no_broker_confirms_that() -> Result<()> {
    let (trio, client, partition) = Trio::start().await?;
    trio.views.lock().fill(View { leader: 2, epoch: 5, ..View::default() });
    assert_eq!(leader(&client, &partition).await?, Some(NodeId(2)));

    *trio.views.lock() =
        [(0, 4), (0, 4), (1, 6)].map(|(leader, epoch)| View { leader, epoch, ..View::default() });
    assert_eq!(leader(&client, &partition).await?, Some(NodeId(1)));
    trio.views.lock().fill(View::default());
    assert_eq!(leader(&client, &partition).await?, Some(NodeId(1)));
    sleep(Duration::from_secs(60)).await;
    assert_eq!(leader(&client, &partition).await?, Some(NodeId(0)));
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn without_a_majority_failures_say_so() -> Result<()> {
    let (trio, client, partition) = Trio::start().await?;
    let producer = client.producer(ProducerOptions::default()).await?;
    trio.views.lock().fill(View { is_frozen: true, ..View::default() });
    trio.views.lock()[0] = View { is_cut_off: true, ..View::default() };

    let write = producer.send_batch(&partition, batch([0])).await?.await.unwrap_err();
    assert_eq!(write.kind(), ErrorKind::OutcomeUnknown);
    let creation = client.create_topic(NewTopic::new("new")).await.unwrap_err();
    assert_eq!(creation.code(), Some(ErrorCode::NOT_CONTROLLER));
    let lookup = client.describe_topic("new").await.unwrap_err();
    assert_eq!(lookup.kind(), ErrorKind::TimedOut);
    for error in [write, creation, lookup] {
        assert!(error.to_string().contains("no majority"), "{error}");
    }
    Ok(())
}
