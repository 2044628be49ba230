//! What three nodes use while thousands of replicated partitions have nothing to do.

use std::time::{Duration, Instant};

use millstream::client::OffsetSpec;

use super::cluster::{Cluster, NODES};
use super::load::cli;
use crate::measure::{Case, Clock, ONCE, Report, Sample, Side};
use crate::process::TICKS_PER_SECOND;
use crate::server::{Kind, Server, most_megabytes};
use crate::{Options, Result};

const PARTITIONS: u64 = 3000;
const TOPIC: &str = "idle";
/// For the syncs that follow the load to end.
const QUIET_TIME: Duration = Duration::from_secs(2);
const WATCHED_TIME: Duration = Duration::from_secs(5);
const BUDGET: Sample =
    Sample { units: 1.0, wall_seconds: 1.0, cpu_seconds: 0.05, peak_megabytes: 150.0 };

pub(super) fn run(options: &Options) -> Result<Vec<Report>> {
    let (partitions, shrink) = (PARTITIONS / options.shrink, options.shrink as u32);
    let cluster = Cluster::start(Kind::Millstream, &options.scratch)?;
    let nodes = &cluster.nodes;
    cli(nodes, &format!("topic create {TOPIC} --partitions {partitions} --replicas {NODES}"))?;
    cli(nodes, &format!("bench produce --topic {TOPIC} --count {partitions} --batch-bytes 1"))?;
    cluster.await_in_sync()?;
    std::thread::sleep(QUIET_TIME / shrink);

    let sides = vec![
        Side::new("Millstream", || watch(nodes, WATCHED_TIME / shrink)),
        Side::new("5% of a core and 150 MB", || Ok(BUDGET)).target(1.0),
    ];
    let name =
        format!("An idle second, {partitions} partitions of {NODES} replicas: the busiest node");
    let report = Case { name, unit: ONCE, clock: Clock::Cpu, sides }.measure(options)?;
    check(&cluster, partitions)?;
    Ok(vec![report])
}

/// The most that any node uses in a second. Less than a tick of CPU time counts as one.
fn watch(nodes: &[Server], time: Duration) -> Result<Sample> {
    let cpu = || nodes.iter().map(Server::cpu).collect::<Result<Vec<f64>>>();
    let (before, started) = (cpu()?, Instant::now());
    std::thread::sleep(time);
    let used = cpu()?.into_iter().zip(before).map(|(after, before)| after - before);
    let most = used.fold(1.0 / TICKS_PER_SECOND, f64::max);
    Ok(Sample {
        cpu_seconds: most / started.elapsed().as_secs_f64(),
        peak_megabytes: most_megabytes(nodes, "VmRSS")?,
        ..BUDGET
    })
}

fn check(cluster: &Cluster, expected: u64) -> Result<()> {
    let client = cluster.client()?;
    let topic = cluster.runtime.block_on(client.describe_topic(TOPIC))?;
    let partitions: Vec<_> = topic.topic_partitions().collect();
    let ends = cluster.runtime.block_on(client.list_offsets(&partitions, OffsetSpec::Latest))?;
    let sound = topic.partitions.iter().zip(&partitions).filter(|(described, partition)| {
        described.in_sync_replicas.len() == usize::from(NODES) && ends[*partition].0 == 1
    });
    match sound.count() as u64 {
        count if count == expected => Ok(()),
        count => Err(format!("{count} of {expected} partitions are in sync with a record").into()),
    }
}
