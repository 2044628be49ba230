//! Half an hour of mixed load with retention and compaction on, to see that nothing grows.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::thread;
use std::time::{Duration, Instant};

use super::arena::{Broker, output_of, pace};
use super::digest::{Digest, Expected};
use super::sides::start_ours;
use super::state::{JOB, key_of};
use crate::measure::{Case, Clock, Report, Sample, Side};
use crate::process::{self, sibling};
use crate::server::Kind;
use crate::{Options, Result};

const DURATION: Duration = Duration::from_mins(30);
const LOOKS: u32 = 360;
/// Each is one period of retention and compaction.
const PARTS: [&str; 6] =
    ["minutes 0 to 5", "5 to 10", "10 to 15", "15 to 20", "20 to 25", "25 to 30"];
/// Besides the app's input, in records of 1,000 bytes.
const PLAIN_PER_SECOND: u64 = 4000;
const TOUCHES_PER_SECOND: u64 = 500;
const KEYS: u64 = 20_000;
const EXPIRING: &str = "--config retention.ms=60000 --config segment.ms=30000";
const COMPACTED: &str = "--config cleanup.policy=compact --config segment.ms=30000";
const CATCH_UP_TIMEOUT: Duration = Duration::from_mins(1);

const GAUGES: [(&str, &str); 6] = [
    ("the broker's memory", "MB"),
    ("the broker's file handles", "count"),
    ("the broker's disk", "MB"),
    ("the app's memory", "MB"),
    ("the app's file handles", "count"),
    ("the app's disk", "MB"),
];

/// Files that go while it looks count as empty.
fn bytes_under(path: &Path) -> u64 {
    match fs::read_dir(path) {
        Ok(entries) => entries.flatten().map(|entry| bytes_under(&entry.path())).sum(),
        Err(_) => path.metadata().map_or(0, |file| file.len()),
    }
}

fn gauges(pid: u32, directory: &Path) -> Result<[f64; 3]> {
    let handles = fs::read_dir(format!("/proc/{pid}/fd"))?.count();
    Ok([process::megabytes(pid, "VmRSS")?, handles as f64, bytes_under(directory) as f64 / 1e6])
}

pub(super) fn run(options: &Options) -> Result<Vec<Report>> {
    let (broker, duration) =
        (Broker::start(Kind::Millstream, options)?, DURATION / options.shrink as u32);
    let address = broker.server.address();
    let cli = |line: &str| {
        let mut command = Command::new(sibling("millstream")?);
        process::run(command.args(line.split(' ')).args(["--log", &address])).map(|it| it.stdout)
    };
    let app = broker.new_app()?;
    cli(&format!("topic create bench --partitions 8 {EXPIRING}"))?;
    cli(&format!("topic create {JOB} --partitions 4 {EXPIRING}"))?;
    cli(&format!("topic alter {} {COMPACTED}", output_of(&app.name)))?;
    let running = start_ours(&app, JOB)?;

    let (plain, touches) =
        (PLAIN_PER_SECOND * duration.as_secs(), TOUCHES_PER_SECOND * duration.as_secs());
    let (start, looks, mut seen) =
        (Instant::now(), (LOOKS / options.shrink as u32).max(PARTS.len() as u32), Vec::new());
    let Broker { log, runtime, .. } = &broker;
    thread::scope(|scope| {
        let records = (0..touches).map(|number| (key_of(number % KEYS), number));
        let interval = Duration::from_secs(1) / TOUCHES_PER_SECOND as u32;
        let loads = [
            scope.spawn(move || pace((log, runtime), JOB, records, start, interval)),
            scope.spawn(|| {
                cli(&format!("bench produce --count {plain} --size 1000 --rate {PLAIN_PER_SECOND}"))
                    .map(drop)
            }),
            scope.spawn(|| {
                cli(&format!("bench consume --from end --duration {}s", duration.as_secs()))
                    .map(drop)
            }),
        ];
        for look in 1..=looks {
            thread::sleep(
                (start + duration * look / (looks + 1)).saturating_duration_since(Instant::now()),
            );
            // A client that comes and goes.
            cli(&format!("consume {JOB} --group passing --until end --json"))?;
            let broker = gauges(broker.server.pid(), broker.server.directory())?;
            seen.push([broker, gauges(running.0.id(), app.state.path())?].concat());
        }
        loads.into_iter().try_for_each(|load| load.join().expect("a load does not panic"))
    })?;

    let count = |row: u64| (touches - row).div_ceil(KEYS).to_be_bytes();
    let add = |sum: Digest, row| sum.with(&key_of(row).to_be_bytes(), &count(row));
    let expected = Expected::Table((0..KEYS.min(touches)).fold(Digest::default(), add));
    while let Err(error) = app.check(expected) {
        if start.elapsed() > duration + CATCH_UP_TIMEOUT {
            return Err(error);
        }
        thread::sleep(Duration::from_millis(200));
    }

    let report = |(gauge, (what, unit)): (usize, (&str, &'static str))| {
        let side = |(name, part): (&'static str, &[Vec<f64>])| {
            let peak = part.iter().map(|look| look[gauge]).fold(0.0, f64::max);
            Side::of_samples(name, vec![Sample { units: peak, ..Sample::delay(1.0) }])
        };
        let name = format!("A soak of {} s, the peak of {what}", duration.as_secs());
        let sides =
            PARTS.into_iter().zip(seen.chunks(seen.len() / PARTS.len())).map(side).collect();
        Case { name, unit, clock: Clock::Wall, sides }.measure_rounds(1)
    };
    GAUGES.into_iter().enumerate().map(report).collect()
}
