//! The time from when a record was due to be sent until a reader of committed records has it, or
//! has what an app made of it.

use std::collections::HashMap;
use std::ops::Range;
use std::time::{Duration, Instant};

use futures::StreamExt;
use millstream::prelude::*;
use millstream::{BigEndian, SourceStream};

use super::arena::{Arena, Broker, output_of, pace};
use super::sides::{start_ours, start_theirs};
use super::state::{JOB, key_of};
use crate::measure::{Case, Clock, ONCE, Report, Sample, Side};
use crate::process::settle_disk;
use crate::{Options, Result};

const RECORDS_PER_SECOND: u32 = 5000;
const RECORDS: u64 = 20_000;
const WARM_UP_ROUNDS: u32 = 3;
/// For the producer to connect.
const LEAD: Duration = Duration::from_millis(200);
const TIMEOUT: Duration = Duration::from_mins(2);
const PERCENTILES: [(&str, usize); 3] = [("p50", 500), ("p99", 990), ("p99.9", 999)];

/// Writes to the job's input, and follows a topic that gets one record for each.
struct Probe<'a> {
    broker: &'a Broker,
    output: SourceStream<Keyed<u64, u64>>,
}

impl<'a> Probe<'a> {
    fn new(broker: &'a Broker, topic: &str) -> Self {
        let topic = broker.log.topic(topic, BigEndian).keys(BigEndian);
        Self {
            broker,
            output: broker.runtime.block_on(async { topic.keyed(Start::Beginning).into_stream() }),
        }
    }

    /// In seconds, sorted.
    fn delays(&mut self, rows: Range<u64>) -> Result<Vec<f64>> {
        let (start, interval) =
            (Instant::now() + LEAD, Duration::from_secs(1) / RECORDS_PER_SECOND);
        let times = (0..).map(|number| start + interval * number);
        let mut due = HashMap::<_, _>::from_iter(rows.clone().map(key_of).zip(times));
        let Self { broker: Broker { log, runtime, .. }, output } = self;
        let reading = async {
            let mut delays = Vec::new();
            while !due.is_empty() {
                let (key, _) = output.next().await.ok_or("no more output")??.into_parts();
                delays.push(due.remove(&key).ok_or("a record came twice")?.elapsed().as_secs_f64());
            }
            delays.sort_by(f64::total_cmp);
            Result::Ok(delays)
        };
        std::thread::scope(|scope| {
            let records = rows.map(|row| (key_of(row), row));
            let sending = scope.spawn(|| pace((log, runtime), JOB, records, start, interval));
            let delays = runtime.block_on(async { tokio::time::timeout(TIMEOUT, reading).await });
            sending.join().expect("sending does not panic").and(delays?)
        })
    }
}

fn compare(
    work: &str,
    mut sides: [(&str, Probe<'_>); 2],
    options: &Options,
) -> Result<Vec<Report>> {
    let (records, mut delays) = (RECORDS / options.shrink, [Vec::new(), Vec::new()]);
    let unmeasured = if options.shrink == 1 { WARM_UP_ROUNDS } else { 1 };
    for round in 0..u64::from(unmeasured + options.rounds) {
        for ((_, probe), delays) in sides.iter_mut().zip(&mut delays) {
            settle_disk(&options.scratch)?;
            delays.push(probe.delays(round * records..(round + 1) * records)?);
        }
    }
    let report = |(percentile, thousandths): (&str, usize)| {
        let side = |((name, _), rounds): (&(&str, Probe<'_>), &Vec<Vec<f64>>)| {
            let rounds = rounds.iter().skip(unmeasured as usize);
            Side::of_samples(
                name,
                rounds.map(|it| Sample::delay(it[it.len() * thousandths / 1000])).collect(),
            )
        };
        let name = format!("{work} at {RECORDS_PER_SECOND} records/s, {percentile}");
        let sides = sides.iter().zip(&delays).map(side).collect();
        Case { name, unit: ONCE, clock: Clock::Wall, sides }.measure(options)
    };
    PERCENTILES.into_iter().map(report).collect()
}

pub(super) fn run(options: &Options) -> Result<Vec<Report>> {
    let arena = Arena::shared(options)?;
    let Arena { ours, kafka, .. } = arena;
    ours.create(JOB).and(kafka.create(JOB))?;
    let sides = [
        ("Millstream, fsync on", Probe::new(ours, JOB)),
        ("Kafka, no fsync", Probe::new(kafka, JOB)),
    ];
    let mut reports = compare("Producer to consumer", sides, options)?;
    arena.unload(JOB)?;

    ours.create(JOB).and(kafka.create(JOB))?;
    let (our_app, their_app) = (ours.new_app()?, kafka.new_app()?);
    let running = (start_ours(&our_app, JOB)?, start_theirs(arena, &their_app, JOB)?);
    let sides = [
        ("Millstream", Probe::new(ours, &output_of(&our_app.name))),
        ("Kafka Streams", Probe::new(kafka, &output_of(&their_app.name))),
    ];
    reports.extend(compare("Through an exactly-once app", sides, options)?);
    drop(running);
    our_app.delete().and(their_app.delete())?;
    arena.unload(JOB).and(Ok(reports))
}
