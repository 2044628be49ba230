//! Loads brokers with `millstream bench`, and checks that all of it can be read back.

use std::process::Command;
use std::sync::atomic::{AtomicU32, Ordering};
use std::{slice, thread};

use millstream::client::{Client, ClientOptions};
use serde::Deserialize;
use tokio::runtime::Runtime;

use super::Setup;
use crate::Result;
use crate::measure::Sample;
use crate::process::{self, settle_disk, sibling};
use crate::server::{Server, bootstrap, most_megabytes, total_cpu};

#[derive(Clone, Copy)]
pub(super) struct Load {
    pub(super) records: u64,
    pub(super) record_bytes: u64,
    pub(super) partitions: u32,
}

/// What `millstream bench --json` prints.
#[derive(Deserialize)]
struct Printed {
    records: u64,
    bytes: u64,
    seconds: f64,
    latency_ms: Option<Percentiles>,
}

#[derive(Deserialize)]
struct Percentiles {
    p99: f64,
}

pub(super) fn cli(servers: &[Server], arguments: &str) -> Result<String> {
    let mut command = Command::new(sibling("millstream")?);
    command.args(arguments.split_whitespace()).args(["--log", &bootstrap(servers)]);
    Ok(process::run(&mut command)?.stdout)
}

pub(super) fn acknowledge_one(server: &Server) -> Result<()> {
    cli(slice::from_ref(server), "bench produce --count 1").map(drop)
}

/// A new topic for one sample.
struct Topic<'a> {
    servers: &'a [Server],
    name: String,
    load: Load,
    /// What it held before the measurement began.
    primed_records: u64,
    cpu_before: f64,
}

impl<'a> Topic<'a> {
    fn create(load: Load, (servers, configs): Setup<'a>) -> Result<Self> {
        static CREATED: AtomicU32 = AtomicU32::new(0);
        let name = format!("bench-{}", CREATED.fetch_add(1, Ordering::Relaxed));
        let configs: String = configs.iter().flat_map(|config| [" --config ", config]).collect();
        let layout = format!("--partitions {} --replicas {}", load.partitions, servers.len());
        cli(servers, &format!("topic create {name} {layout}{configs}"))?;
        let primed_records = load.partitions.into();
        let mut topic = Self { servers, name, load, primed_records, cpu_before: 0.0 };
        // One record in each partition, so that making its files is not part of the measurement.
        topic.produce(primed_records, "--batch-bytes 1")?;
        settle_disk(servers[0].directory())?;
        topic.cpu_before = total_cpu(servers)?;
        Ok(topic)
    }

    fn bench(&self, arguments: &str, records: u64) -> Result<Printed> {
        let printed =
            cli(self.servers, &format!("bench {arguments} --topic {} --json", self.name))?;
        let printed: Printed = serde_json::from_str(&printed)?;
        if (printed.records, printed.bytes) != (records, records * self.load.record_bytes) {
            let Printed { records: counted, bytes, .. } = printed;
            return Err(format!("{arguments}: {counted} of {records} records, {bytes} B").into());
        }
        Ok(printed)
    }

    fn produce(&self, records: u64, options: &str) -> Result<Printed> {
        let size = self.load.record_bytes;
        self.bench(&format!("produce --count {records} --size {size} {options}"), records)
    }

    /// Reads to the end, verifying every batch's checksum.
    fn consume(&self) -> Result<Printed> {
        self.bench("consume", self.primed_records + self.load.records)
    }

    /// The load's megabytes, with what the brokers have used since the topic was ready.
    fn sample(&self, wall_seconds: f64) -> Result<Sample> {
        Ok(Sample {
            units: (self.load.records * self.load.record_bytes) as f64 / 1e6,
            wall_seconds,
            cpu_seconds: total_cpu(self.servers)? - self.cpu_before,
            peak_megabytes: most_megabytes(self.servers, "VmHWM")?,
        })
    }

    /// A replica that has dropped out would have made the rest look faster.
    fn check_in_sync(&self) -> Result<()> {
        let topic = Runtime::new()?.block_on(async {
            let client =
                Client::connect(&bootstrap(self.servers), ClientOptions::default()).await?;
            client.describe_topic(&self.name).await
        })?;
        match topic.partitions.iter().find(|it| it.in_sync_replicas.len() != self.servers.len()) {
            Some(partition) => Err(format!("a replica fell out of sync: {partition:?}").into()),
            None => Ok(()),
        }
    }

    fn delete(self) -> Result<()> {
        cli(self.servers, &format!("topic delete {}", self.name)).map(drop)
    }
}

impl Load {
    pub(super) fn produce_and_consume(self, setup: Setup<'_>) -> Result<Sample> {
        let topic = Topic::create(self, setup)?;
        let seconds = topic.produce(self.records, "")?.seconds + topic.consume()?.seconds;
        let sample = topic.sample(seconds)?;
        topic.delete().and(Ok(sample))
    }

    /// Shares the records among processes that start together, and times the slowest.
    pub(super) fn produce(self, setup: Setup<'_>, producers: u64) -> Result<Sample> {
        let share = self.records.div_ceil(producers);
        let topic = Topic::create(Self { records: share * producers, ..self }, setup)?;
        let slowest = thread::scope(|scope| {
            let start = |_| scope.spawn(|| topic.produce(share, ""));
            let running: Vec<_> = (0..producers).map(start).collect();
            running.into_iter().try_fold(0.0, |slowest: f64, producer| -> Result<f64> {
                Ok(slowest.max(producer.join().expect("producing does not panic")?.seconds))
            })
        })?;
        let sample = topic.sample(slowest)?;
        topic.check_in_sync()?;
        topic.consume()?;
        topic.delete().and(Ok(sample))
    }

    /// One unit that takes the 99th percentile of the time to an ack, and one record's CPU time.
    pub(super) fn p99_at(self, setup: Setup<'_>, records_per_second: u64) -> Result<Sample> {
        let topic = Topic::create(self, setup)?;
        let produced = topic.produce(self.records, &format!("--rate {records_per_second}"))?;
        let sample = topic.sample(produced.latency_ms.ok_or("no latencies")?.p99 / 1e3)?;
        topic.consume()?;
        let cpu_seconds = sample.cpu_seconds / self.records as f64;
        topic.delete().and(Ok(Sample { units: 1.0, cpu_seconds, ..sample }))
    }
}
