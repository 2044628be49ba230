//! The broker under test, and a transport that mistreats it.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use millstream_broker::{Broker, BrokerConfig, ConnectionInfo};
use millstream_client::*;
use millstream_protocol::batch::BatchBuilder;
use millstream_protocol::{Offset, TopicPartition};
use millstream_storage::MemoryDisk;
use parking_lot::Mutex;
use tower::ServiceExt;

pub(crate) struct Cluster {
    transport: Arc<dyn Transport>,
    pub(crate) client: Client,
    /// For topics, groups and transactional ids; unique, since tests share one Kafka.
    pub(crate) name: String,
}

impl Cluster {
    pub(crate) async fn embedded() -> Self {
        InProcess::start().await.1
    }

    pub(crate) fn kafka() -> Self {
        let address = std::env::var("MILLSTREAM_TEST_KAFKA").expect("set MILLSTREAM_TEST_KAFKA");
        Self::new(Arc::new(Tcp::new(&address).unwrap()))
    }

    fn new(transport: Arc<dyn Transport>) -> Self {
        let client = Client::new(transport.clone(), ClientOptions::default());
        Self { transport, client, name: format!("test-{:x}", fastrand::u64(..)) }
    }

    pub(crate) async fn run(self, test: impl AsyncFnOnce(Self) -> Result<()>) {
        tokio::time::timeout(Duration::from_secs(90), test(self)).await.expect("stuck").unwrap();
    }

    pub(crate) async fn topic(&self, partitions: u32) -> Result<Vec<TopicPartition>> {
        let topic = NewTopic::new(&self.name).partitions(partitions);
        Ok(self.client.create_topic(topic).await?.topic_partitions().collect())
    }

    /// A client that loses one response in eight, and with it the connection.
    pub(crate) fn lossy_client(&self, seed: u64) -> Client {
        let rng = Arc::new(Mutex::new(fastrand::Rng::with_seed(seed)));
        Client::new(Lossy(self.transport.clone(), rng), ClientOptions::default())
    }
}

/// Reaches a broker of ours that the test can crash, cut off and restart. Counts power cuts.
pub(crate) struct InProcess(Mutex<(MemoryDisk, Option<Broker>)>, Arc<AtomicU64>);

impl InProcess {
    pub(crate) async fn start() -> (Arc<Self>, Cluster) {
        let transport = Arc::new(Self(Mutex::new((MemoryDisk::new(), None)), Arc::default()));
        transport.restart().await;
        (transport.clone(), Cluster::new(transport))
    }

    pub(crate) fn cut_power(&self, seed: u64) {
        let mut state = self.0.lock();
        self.1.fetch_add(1, Ordering::SeqCst);
        *state = (state.0.crash(seed), None);
    }

    pub(crate) async fn restart(&self) {
        let disk = Arc::new(self.0.lock().0.clone());
        let broker = Broker::open(BrokerConfig::default(), disk, "/log").await.unwrap();
        self.0.lock().1 = Some(broker);
    }
}

impl Transport for InProcess {
    fn connect<'a>(&'a self, _: Option<&'a str>) -> BoxFuture<'a, io::Result<Connection>> {
        let connect = |broker: &Broker| broker.connect(ConnectionInfo::new("local", "test"));
        let (state, cuts) = (self.0.lock(), self.1.clone());
        let cuts_before = cuts.load(Ordering::SeqCst);
        // A machine without power does not live to report that its disk has gone.
        let while_powered = move |response| match cuts.load(Ordering::SeqCst) == cuts_before {
            true => response,
            false => Err(io::Error::from(io::ErrorKind::ConnectionReset)),
        };
        let connection = state
            .1
            .as_ref()
            .map(|broker| Connection::new(connect(broker).map_result(while_powered)));
        async { connection.ok_or(io::ErrorKind::ConnectionRefused.into()) }.boxed()
    }

    fn describe(&self) -> String {
        "the test's broker".into()
    }
}

struct Lossy(Arc<dyn Transport>, Arc<Mutex<fastrand::Rng>>);

impl Transport for Lossy {
    fn connect<'a>(&'a self, address: Option<&'a str>) -> BoxFuture<'a, io::Result<Connection>> {
        let rng = self.1.clone();
        let lose = move |response| match rng.lock().u8(..8) {
            0 => Err(io::Error::from(io::ErrorKind::ConnectionReset)),
            _ => response,
        };
        async move { Ok(Connection::new(self.0.connect(address).await?.map_result(lose))) }.boxed()
    }

    fn describe(&self) -> String {
        self.0.describe()
    }
}

pub(crate) fn batch(numbers: impl IntoIterator<Item = u64>) -> BatchBuilder {
    let mut batch = BatchBuilder::new();
    let now = std::time::UNIX_EPOCH.elapsed().unwrap().as_millis() as i64;
    numbers.into_iter().for_each(|number| batch.push(now, None, Some(&number.to_be_bytes()), []));
    batch
}

/// The numbers that `reader` finds before it reaches `end`.
pub(crate) async fn read_to(reader: &mut PartitionReader, end: Offset) -> Result<Vec<u64>> {
    let mut numbers = Vec::new();
    while reader.position() < end {
        let fetched = reader.next().await?;
        for batch in fetched.batches {
            let mut records = batch.records(1 << 20).unwrap();
            records.skip_to(fetched.from);
            while let Some(record) = records.next() {
                numbers
                    .push(u64::from_be_bytes(record.unwrap().value.unwrap().try_into().unwrap()));
            }
        }
    }
    Ok(numbers)
}

/// The committed numbers of a whole partition.
pub(crate) async fn contents(client: &Client, partition: &TopicPartition) -> Result<Vec<u64>> {
    let ends = client.list_offsets(std::slice::from_ref(partition), OffsetSpec::Latest).await?;
    let mut reader = client.fetcher(FetcherOptions::default()).read(partition.clone(), Offset(0));
    read_to(&mut reader, ends[partition]).await
}

pub(crate) fn kind<T: std::fmt::Debug>(result: Result<T>) -> ErrorKind {
    result.unwrap_err().kind()
}
