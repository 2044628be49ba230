//! A steady load that times every write, to see how long a disturbance holds writes up.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use millstream::client::*;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::cluster::{Cluster, NODES};
use crate::Result;

/// Each node leads two.
const PARTITIONS: u32 = 6;
const RECORD_BYTES: usize = 1024;
const PAUSE: Duration = Duration::from_millis(5);
const READ_TIMEOUT: Duration = Duration::from_secs(60);

/// A new topic, with a task for each partition that writes a record whenever the last is answered.
pub(super) struct SteadyLoad {
    client: Client,
    topic: TopicMetadata,
    is_ending: Arc<AtomicBool>,
    writers: JoinSet<Written>,
}

/// What became of one partition's writes, which are numbered from 0.
struct Written {
    partition: TopicPartition,
    count: u64,
    failed: Vec<u64>,
    longest_wait: Duration,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Outcome {
    pub(super) writes: u64,
    pub(super) failed_writes: u64,
    pub(super) longest_wait: Duration,
}

impl SteadyLoad {
    /// Returns once every partition has had a write acknowledged.
    pub(super) fn start(cluster: &Cluster) -> Result<Self> {
        let (client, runtime) = (cluster.client()?, &cluster.runtime);
        let name = format!("steady-{}", fastrand::u64(..));
        let topic = NewTopic::new(name).partitions(PARTITIONS).replicas(NODES);
        let topic = runtime.block_on(client.create_topic(topic))?;
        let producer = Arc::new(runtime.block_on(client.producer(ProducerOptions::default()))?);
        for partition in topic.topic_partitions() {
            runtime.block_on(write(&producer, &partition, 0))?;
        }
        cluster.await_in_sync()?;
        let (is_ending, mut writers) = (Arc::new(AtomicBool::new(false)), JoinSet::new());
        for partition in topic.topic_partitions() {
            let writing = keep_writing(producer.clone(), partition, is_ending.clone());
            writers.spawn_on(writing, runtime.handle());
        }
        Ok(Self { client, topic, is_ending, writers })
    }

    /// Whether the node at this position led a partition at the start.
    pub(super) fn is_led_by(&self, node: usize) -> bool {
        let leader = Some(NodeId(node as u32 + 1));
        self.topic.partitions.iter().any(|partition| partition.leader == leader)
    }

    /// Waits for one more write to each partition, calls `repair`, and reads everything back.
    pub(super) fn finish(
        self,
        cluster: &mut Cluster,
        repair: impl FnOnce(&mut Cluster) -> Result<()>,
    ) -> Result<Outcome> {
        self.is_ending.store(true, Ordering::SeqCst);
        let all_written = cluster.runtime.block_on(self.writers.join_all());
        repair(cluster)?;
        cluster.await_in_sync()?;
        cluster.runtime.block_on(async {
            let mut outcome = Outcome::default();
            for written in &all_written {
                timeout(READ_TIMEOUT, read_back(&self.client, written)).await??;
                outcome.writes += written.count;
                outcome.failed_writes += written.failed.len() as u64;
                outcome.longest_wait = written.longest_wait.max(outcome.longest_wait);
            }
            self.client.delete_topic(&self.topic.name).await?;
            Ok(outcome)
        })
    }
}

async fn keep_writing(
    producer: Arc<Producer>,
    partition: TopicPartition,
    is_ending: Arc<AtomicBool>,
) -> Written {
    let (mut failed, mut longest_wait, mut count) = (Vec::new(), Duration::ZERO, 1);
    loop {
        let (is_last, began) = (is_ending.load(Ordering::SeqCst), Instant::now());
        if let Err(error) = write(&producer, &partition, count).await {
            eprintln!("a write to {partition} failed: {error}");
            failed.push(count);
            producer.resume();
        }
        longest_wait = began.elapsed().max(longest_wait);
        count += 1;
        if is_last {
            return Written { partition, count, failed, longest_wait };
        }
        sleep(PAUSE).await;
    }
}

fn value_of(number: u64) -> Vec<u8> {
    number.to_be_bytes().repeat(RECORD_BYTES / size_of::<u64>())
}

async fn write(producer: &Producer, partition: &TopicPartition, number: u64) -> Result<()> {
    let value = value_of(number);
    let record = ProducerRecord::to(&partition.topic).partition(partition.partition).value(&value);
    producer.send(record).await?.await?;
    Ok(())
}

/// Checks that the partition holds each acknowledged write once, and in order.
async fn read_back(client: &Client, written: &Written) -> Result<()> {
    let Written { partition, count, failed, .. } = written;
    let ends = client.list_offsets(std::slice::from_ref(partition), OffsetSpec::Latest).await?;
    let mut reader = client.fetcher(FetcherOptions::default()).read(partition.clone(), Offset(0));
    let mut values = Vec::new();
    while reader.position() < ends[partition] {
        for record in reader.next().await?.records() {
            values.push(record?.value.unwrap_or_default());
        }
    }
    values.retain(|value| !failed.iter().any(|&number| *value == value_of(number)));
    let acknowledged = (0..*count).filter(|number| !failed.contains(number));
    if !values.into_iter().eq(acknowledged.map(value_of)) {
        return Err(format!("{partition} does not hold exactly what was acknowledged").into());
    }
    Ok(())
}
