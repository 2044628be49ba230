//! The client on two Apache Kafka brokers, while leaders and coordinators move between them.

use std::net::{Ipv4Addr, TcpListener};
use std::process::Command;
use std::time::Duration;

use millstream_client::*;
use millstream_protocol::{NodeId, Offset, TopicPartition};
use tempfile::TempDir;

use crate::cluster::{batch, read_to};

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../scripts/kafka");
const SETTINGS: [&str; 5] = [
    "offsets.topic.replication.factor=2",
    "transaction.state.log.replication.factor=2",
    "broker.heartbeat.interval.ms=500",
    "broker.session.timeout.ms=6000",
    "leader.imbalance.check.interval.seconds=1",
];
/// As many as each internal topic has partitions. Names that differ by one in their last letter
/// hash to different ones, so both brokers coordinate some groups and some transactions.
const WORKERS: u32 = 4;
const PATIENCE: Duration = Duration::from_secs(240);

/// A broker that is also the controller, and a second one that comes and goes.
struct Kafka {
    home: TempDir,
    first_port: u16,
    second_port: u16,
}

impl Kafka {
    fn start() -> Self {
        let is_free = |port| TcpListener::bind((Ipv4Addr::LOCALHOST, port)).is_ok();
        let first_port = (19_394..20_000).find(|&port| (port..port + 3).all(is_free)).unwrap();
        let kafka = Self { home: TempDir::new().unwrap(), first_port, second_port: first_port + 2 };
        kafka.script(&format!("start first {first_port} {}", SETTINGS.join(" ")));
        kafka.start_second();
        kafka
    }

    fn start_second(&self) {
        let Self { first_port, second_port, .. } = self;
        self.script(&format!("join second {second_port} {first_port} {}", SETTINGS.join(" ")));
    }

    fn script(&self, arguments: &str) {
        let mut script = Command::new(SCRIPT);
        let ended = script.args(arguments.split(' ')).current_dir(&self.home).output().unwrap();
        assert!(ended.status.success(), "{}", String::from_utf8_lossy(&ended.stderr));
    }
}

impl Drop for Kafka {
    fn drop(&mut self) {
        self.script("stop second KILL");
        self.script("stop first KILL");
    }
}

/// Writes each number to one partition in a transaction, and to another outside any.
struct Worker {
    name: String,
    partitions: [TopicPartition; 2],
    producers: [Producer; 2],
    readers: [PartitionReader; 2],
    member: GroupMember,
}

impl Worker {
    async fn start(client: &Client, partitions: [TopicPartition; 2]) -> Result<Self> {
        let name = format!("worker-{}", partitions[0].partition);
        let transactional = ProducerOptions::default().transactional_id(name.as_str());
        let transactional = client.producer(transactional.transaction_timeout(PATIENCE)).await?;
        let producers = [transactional, client.producer(ProducerOptions::default()).await?];
        let fetcher = client.fetcher(FetcherOptions::default());
        let readers = partitions.clone().map(|partition| fetcher.read(partition, Offset(0)));
        let group = GroupOptions::new(name.as_str(), ["plain"]).session_timeout(PATIENCE);
        let mut member = client.join_group(group);
        member.next_event().await?;
        Ok(Self { name, partitions, producers, readers, member })
    }

    async fn write(&self, numbers: impl Iterator<Item = u64>) -> Result<()> {
        for number in numbers {
            for (producer, partition) in self.producers.iter().zip(&self.partitions) {
                producer.send_batch(partition, batch([number])).await?;
            }
        }
        Ok(())
    }

    async fn commit_and_check(&mut self, client: &Client, numbers: &[u64]) -> Result<()> {
        let next = Offset(numbers[numbers.len() - 1] + 1);
        let offsets = GroupOffsets::from([(self.partitions[1].clone(), next.into())]);
        let [transactional, plain] = &self.producers;
        plain.flush().await?;
        transactional.send_offsets(&*self.member.handle().hold().await?, offsets.clone())?;
        transactional.commit().await?;
        assert_eq!(client.stable_committed_offsets(&self.name, &self.partitions).await?, offsets);
        let ends = client.list_offsets(&self.partitions, OffsetSpec::Latest).await?;
        for reader in &mut self.readers {
            assert_eq!(read_to(reader, ends[reader.partition()]).await?, numbers);
        }
        Ok(())
    }
}

async fn leaders(client: &Client) -> Result<Vec<Option<NodeId>>> {
    let partitions = client.list_topics().await?.into_iter().flat_map(|topic| topic.partitions);
    Ok(partitions.map(|partition| partition.leader).collect())
}

/// Writes 200 numbers with every worker, with `disturb` in the middle of their transactions.
async fn round(
    client: &Client,
    workers: &mut [Worker],
    first: u64,
    disturb: impl AsyncFnOnce() -> Result<()>,
) -> Result<()> {
    for worker in &*workers {
        worker.producers[0].begin()?;
        worker.write(first..first + 100).await?;
    }
    disturb().await?;
    for worker in workers {
        worker.write(first + 100..first + 200).await?;
        worker.commit_and_check(client, &Vec::from_iter(first..first + 200)).await?;
    }
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Java and Maven, to start Apache Kafka"]
async fn work_goes_on_when_a_broker_dies_and_when_it_takes_its_partitions_back() {
    let kafka = Kafka::start();
    let second = Some(NodeId(kafka.second_port.into()));
    let work = async {
        // The only address that it is given is that of the broker which dies.
        let bootstrap = format!("127.0.0.1:{}", kafka.second_port);
        let client = &Client::connect(&bootstrap, ClientOptions::default()).await?;
        let create =
            |name| client.create_topic(NewTopic::new(name).partitions(WORKERS).replicas(2));
        let (atomic, plain) = (create("atomic").await?, create("plain").await?);
        let mut workers = Vec::new();
        for partitions in atomic.topic_partitions().zip(plain.topic_partitions()) {
            workers.push(Worker::start(client, partitions.into()).await?);
        }
        round(client, &mut workers, 0, async || Ok(())).await?;
        let preferred = leaders(client).await?;
        assert_eq!(preferred.iter().filter(|leader| **leader == second).count(), 8, "of 4 topics");

        round(client, &mut workers, 200, async || {
            kafka.script("stop second KILL");
            Ok(())
        })
        .await?;
        assert!(!leaders(client).await?.contains(&second));

        // This time the old leader is alive, and has to turn the client away.
        round(client, &mut workers, 400, async || {
            kafka.start_second();
            while leaders(client).await? != preferred {
                tokio::time::sleep(Duration::from_millis(50)).await;
            }
            Ok(())
        })
        .await
    };
    tokio::time::timeout(PATIENCE, work).await.expect("stuck").unwrap();
}
