//! One broker with many partitions, many connections and much data, under a limit on open files.

use std::cell::RefCell;
use std::fs::{self, File};
use std::path::Path;
use std::slice;
use std::time::Instant;

use futures::future::try_join_all;
use millstream::client::*;
use rustix::fs::{Advice, fadvise};
use rustix::process::{Resource, Rlimit, Signal, getrlimit, setrlimit};
use tokio::runtime::Runtime;

use super::load::cli;
use crate::measure::{Case, Clock, ONCE, Report, Sample, Side};
use crate::server::{Kind, OPEN_FILES, Server};
use crate::{Options, Result};

const PARTITIONS: u64 = 5000;
const CONNECTIONS: u64 = 2000;
const STORED_BYTES: u64 = 10_000_000_000;
const RECORD_BYTES: u64 = 1000;
const RECORDS_PER_PARTITION: u64 = 10;
const TOPIC: &str = "bench";

pub(super) fn run(options: &Options) -> Result<Vec<Report>> {
    let Rlimit { maximum, .. } = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum })?;
    let runtime = Runtime::new()?;
    let [partitions, connections, bytes] =
        [PARTITIONS, CONNECTIONS, STORED_BYTES].map(|size| size / options.shrink);
    eprintln!("broker-scale: loading {bytes} bytes");
    let whole = RefCell::new(Loaded::new(options, partitions, bytes)?);
    let mut tenth = Loaded::new(options, partitions.div_ceil(10), bytes / 10)?;

    let sides = vec![
        Side::new("Millstream", || runtime.block_on(whole.borrow_mut().crowd(connections))),
        Side::new("with a tenth of each", || {
            runtime.block_on(tenth.crowd(connections.div_ceil(10)))
        }),
    ];
    let name = format!(
        "Produce to {partitions} partitions on {connections} connections, {OPEN_FILES} open files"
    );
    let crowded = Case { name, unit: "records", clock: Clock::Wall, sides }.measure(options)?;
    drop(tenth);

    let restart = |name, signal, is_cached| {
        let (runtime, whole) = (&runtime, &whole);
        Side::new(name, move || runtime.block_on(whole.borrow_mut().restart(signal, is_cached)))
    };
    let sides = vec![
        restart("after SIGTERM", Signal::TERM, true),
        restart("after kill -9", Signal::KILL, true),
        restart("after kill -9, files not cached", Signal::KILL, false),
    ];
    let name =
        format!("Restart on {} MB, until all {partitions} partitions answer", bytes / 1_000_000);
    let restarted = Case { name, unit: ONCE, clock: Clock::Wall, sides }.measure(options)?;
    whole.borrow().read_everything()?;
    Ok(vec![crowded, restarted])
}

/// A broker with one topic, and how many records it has acknowledged.
struct Loaded {
    server: Server,
    partitions: Vec<TopicPartition>,
    records: u64,
}

impl Loaded {
    fn new(options: &Options, partitions: u64, bytes: u64) -> Result<Self> {
        let server = Server::start(Kind::Millstream, &options.scratch)?;
        let records = bytes / RECORD_BYTES;
        let load = format!("--partitions {partitions} --count {records} --size {RECORD_BYTES}");
        cli(slice::from_ref(&server), &format!("bench produce --topic {TOPIC} {load}"))?;
        let partition = |index| TopicPartition::new(TOPIC, PartitionId(index as u32));
        Ok(Self { server, partitions: (0..partitions).map(partition).collect(), records })
    }

    async fn client(&self) -> Result<Client> {
        Ok(Client::connect(&self.server.address(), ClientOptions::default()).await?)
    }

    /// Starts producers until the broker has `connections`, then times them all writing at once.
    async fn crowd(&mut self, connections: u64) -> Result<Sample> {
        // The connections of an earlier round must not count.
        self.restart(Signal::TERM, true).await?;
        let wanted = self.server.sockets()? + connections as usize;
        let mut producers = Vec::new();
        while self.server.sockets()? < wanted {
            let start = |_| async {
                let producer = self.client().await?.producer(ProducerOptions::default()).await?;
                write(&producer, &self.partitions[..1]).await.map(|()| producer)
            };
            producers.extend(try_join_all((0..connections.div_ceil(20)).map(start)).await?);
        }
        self.records += producers.len() as u64;

        let (started, cpu_before) = (Instant::now(), self.server.cpu()?);
        let partitions = &self.partitions;
        let shares = producers.iter().enumerate().map(|(index, producer)| {
            let all = (0..RECORDS_PER_PARTITION).flat_map(|_| partitions);
            write(producer, all.skip(index).step_by(producers.len()))
        });
        try_join_all(shares).await?;
        let written = RECORDS_PER_PARTITION * partitions.len() as u64;
        let sample = self.sample(written, started, cpu_before)?;
        if self.server.sockets()? < connections as usize {
            return Err("the broker dropped connections".into());
        }
        self.records += written;
        self.check_ends().await.and(Ok(sample))
    }

    /// Stops the broker just after a write to every partition, so that each has a tail to recover.
    async fn restart(&mut self, signal: Signal, is_cached: bool) -> Result<Sample> {
        let producer = self.client().await?.producer(ProducerOptions::default()).await?;
        write(&producer, &self.partitions).await?;
        self.records += self.partitions.len() as u64;
        drop(producer);
        self.server.stop_with(signal)?;
        if !is_cached {
            rustix::fs::sync();
            evict(self.server.directory())?;
        }
        let started = Instant::now();
        self.server.launch()?;
        self.check_ends().await?;
        self.sample(1, started, 0.0)
    }

    fn sample(&self, units: u64, started: Instant, cpu_before: f64) -> Result<Sample> {
        Ok(Sample {
            units: units as f64,
            wall_seconds: started.elapsed().as_secs_f64(),
            cpu_seconds: self.server.cpu()? - cpu_before,
            peak_megabytes: self.server.megabytes("VmHWM")?,
        })
    }

    async fn check_ends(&self) -> Result<()> {
        let client = self.client().await?;
        let ends = client.list_offsets(&self.partitions, OffsetSpec::Latest).await?;
        self.check_count(ends.values().map(|end| end.0).sum())
    }

    fn read_everything(&self) -> Result<()> {
        let printed =
            cli(slice::from_ref(&self.server), &format!("bench consume --topic {TOPIC} --json"))?;
        let printed: serde_json::Value = serde_json::from_str(&printed)?;
        self.check_count(printed["records"].as_u64().unwrap_or_default())
    }

    fn check_count(&self, counted: u64) -> Result<()> {
        if counted != self.records {
            return Err(format!("{counted} records of {} are there", self.records).into());
        }
        Ok(())
    }
}

/// Appends a record to each partition, and waits for the acknowledgements.
async fn write(
    producer: &Producer,
    partitions: impl IntoIterator<Item = &TopicPartition>,
) -> Result<()> {
    for TopicPartition { partition, .. } in partitions {
        let value = [b'x'; RECORD_BYTES as usize];
        producer.send(ProducerRecord::to(TOPIC).partition(*partition).value(&value)).await?;
    }
    Ok(producer.flush().await?)
}

/// Drops the contents of every file under `path` from the page cache.
fn evict(path: &Path) -> Result<()> {
    if path.is_dir() {
        return fs::read_dir(path)?.try_for_each(|entry| evict(&entry?.path()));
    }
    if path.is_file() {
        fadvise(File::open(path)?, 0, None, Advice::DontNeed)?;
    }
    Ok(())
}
