//! One broker or three, beside Apache Kafka. Millstream is the client of both.

mod cluster;
mod idle;
mod limits;
mod load;
mod outages;
mod scale;
mod steady;

use std::time::{Duration, Instant};

use self::cluster::Cluster;
use self::load::Load;
use super::Row;
use crate::measure::{Case, Clock, ONCE, Report, Sample, Side};
use crate::process::{run_side, settle_disk};
use crate::server::{Kind, Server};
use crate::{Options, Result};

pub(super) const STREAMING: Row = Row { name: "broker", run: streaming, side: limits::side };
pub(super) const SYNCED: Row = Row { name: "broker-fsync", run: synced, side: limits::side };
pub(super) const START: Row = Row { name: "broker-start", run: start, side: limits::side };
pub(super) const SCALE: Row = Row { name: "broker-scale", run: scale::run, side: limits::side };
pub(super) const REPLICATED: Row =
    Row { name: "cluster-fsync", run: replicated, side: limits::side };
pub(super) const FAILOVER: Row =
    Row { name: "cluster-failover", run: outages::failover, side: limits::side };
pub(super) const ROLLING: Row =
    Row { name: "cluster-restart", run: outages::rolling_restart, side: limits::side };
pub(super) const IDLE: Row = Row { name: "cluster-idle", run: idle::run, side: limits::side };

const STREAMED_BYTES: u64 = 500_000_000;
const SYNCED_BYTES: u64 = 250_000_000;
const REPLICATED_BYTES: u64 = 100_000_000;
/// Kafka serves a connection one request at a time, so it needs several to overlap its syncs.
const SYNCED_PRODUCERS: u64 = 4;
/// Low enough for both brokers to keep up with.
const RECORDS_PER_SECOND: u64 = 2000;
const PACED_RECORDS: u64 = 4000;
const WARM_UP_RUNS: u32 = 2;
/// Runs that are smaller still would leave the JVM as cold as they found it.
const MAX_WARMED_SHRINK: u64 = 100;
const IDLE_TIME: Duration = Duration::from_secs(1);

/// Brokers that each hold a replica, and the topic configs that give the guarantee being compared.
type Setup<'a> = (&'a [Server], &'a [&'a str]);

/// A side that has run untimed first, so that the JVM has compiled the code that it takes.
fn warmed<'a>(
    name: &str,
    options: &Options,
    run: impl Fn() -> Result<Sample> + 'a,
) -> Result<Side<'a>> {
    let runs = if options.shrink > MAX_WARMED_SHRINK { 0 } else { WARM_UP_RUNS };
    (0..runs).try_for_each(|_| run().map(drop))?;
    Ok(Side::new(name, run))
}

/// The side that moves each of the bytes `copies` times.
fn limit<'a>(
    name: &str,
    action: &'a str,
    bytes: u64,
    copies: u64,
    options: &'a Options,
) -> Side<'a> {
    Side::new(name, move || {
        settle_disk(&options.scratch)?;
        let bytes = (bytes * copies).to_string();
        let sample = run_side(STREAMING.name, &[&action, &options.scratch, &bytes])?;
        Ok(Sample { units: sample.units / copies as f64, ..sample })
    })
}

fn streaming(options: &Options) -> Result<Vec<Report>> {
    let ours = [Server::start(Kind::Millstream, &options.scratch)?];
    let kafka = [Server::start(Kind::Kafka, &options.scratch)?];
    let (bytes, mut reports) = (STREAMED_BYTES / options.shrink, Vec::new());
    for record_bytes in [1024, 100] {
        let load = Load { records: bytes / record_bytes, record_bytes, partitions: 1 };
        let work = format!("Produce, then consume, {record_bytes} B records");
        let sides = vec![
            Side::new("Millstream, fsync on", || load.produce_and_consume((&ours, &[]))),
            warmed("Kafka, no fsync", options, || load.produce_and_consume((&kafka, &[])))?
                .target(2.0),
        ];
        let name = format!("{work}: the broker's CPU");
        reports.push(Case { name, unit: "MB", clock: Clock::Cpu, sides }.measure(options)?);

        let unsynced: Setup<'_> = (&ours, &["fsync.enable=false"]);
        let sides = vec![
            Side::new("Millstream, fsync off", || load.produce_and_consume(unsynced)),
            Side::new("Kafka, no fsync", || load.produce_and_consume((&kafka, &[]))).target(1.0),
            limit("loopback to a file and back", "relay", bytes, 1, options),
        ];
        reports.push(Case { name: work, unit: "MB", clock: Clock::Wall, sides }.measure(options)?);
    }
    Ok(reports)
}

fn synced(options: &Options) -> Result<Vec<Report>> {
    let ours = [Server::start(Kind::Millstream, &options.scratch)?];
    let kafka = [Server::start(Kind::Kafka, &options.scratch)?];
    sync_before_each_ack(&ours, &kafka, SYNCED_BYTES, options)
}

fn replicated(options: &Options) -> Result<Vec<Report>> {
    let ours = Cluster::start(Kind::Millstream, &options.scratch)?;
    let kafka = Cluster::start(Kind::Kafka, &options.scratch)?;
    sync_before_each_ack(&ours.nodes, &kafka.nodes, REPLICATED_BYTES, options)
}

fn sync_before_each_ack(
    ours: &[Server],
    kafka: &[Server],
    bytes: u64,
    options: &Options,
) -> Result<Vec<Report>> {
    const PEER: &str = "Kafka, flush.messages=1";
    let copies = ours.len() as u64;
    let replicas = if copies > 1 { format!(", {copies} replicas") } else { String::new() };
    let (ours, kafka): (Setup<'_>, Setup<'_>) = ((ours, &[]), (kafka, &["flush.messages=1"]));
    let (bytes, mut reports) = (bytes / options.shrink, Vec::new());
    for (partitions, spread) in [(1, "1 partition"), (64, "64 partitions")] {
        let spread = format!("{spread}{replicas}");
        let load = Load { records: bytes / 1024, record_bytes: 1024, partitions };
        let sides = vec![
            Side::new("Millstream", || load.produce(ours, SYNCED_PRODUCERS)),
            warmed(PEER, options, || load.produce(kafka, SYNCED_PRODUCERS))?.target(2.0),
            limit("write + fdatasync", "sync", bytes, copies, options),
        ];
        let name = format!("Produce, fsync before each ack, {spread}");
        reports.push(Case { name, unit: "MB", clock: Clock::Wall, sides }.measure(options)?);

        let load = Load { records: PACED_RECORDS.div_ceil(options.shrink), ..load };
        let sides = vec![
            Side::new("Millstream", || load.p99_at(ours, RECORDS_PER_SECOND)),
            warmed(PEER, options, || load.p99_at(kafka, RECORDS_PER_SECOND))?.target(1.0),
        ];
        let name = format!("p99 latency at {RECORDS_PER_SECOND} records/s with fsync, {spread}");
        reports.push(Case { name, unit: ONCE, clock: Clock::Wall, sides }.measure(options)?);
    }
    Ok(reports)
}

fn start(options: &Options) -> Result<Vec<Report>> {
    let restart = |name: &str, kind| -> Result<Side<'_>> {
        // The first start formats the directory and creates the topic.
        let mut server = Server::start(kind, &options.scratch)?;
        load::acknowledge_one(&server)?;
        server.stop()?;
        Ok(Side::new(name, move || {
            let started = Instant::now();
            server.launch()?;
            load::acknowledge_one(&server)?;
            let (wall_seconds, cpu_seconds) = (started.elapsed().as_secs_f64(), server.cpu()?);
            std::thread::sleep(IDLE_TIME);
            let peak_megabytes = server.megabytes("VmRSS")?;
            server.stop()?;
            Ok(Sample { units: 1.0, wall_seconds, cpu_seconds, peak_megabytes })
        }))
    };
    let sides =
        vec![restart("Millstream", Kind::Millstream)?, restart("Kafka", Kind::Kafka)?.target(20.0)];
    let name = "Start to first ack; memory when idle".to_owned();
    Ok(vec![Case { name, unit: ONCE, clock: Clock::Wall, sides }.measure(options)?])
}
