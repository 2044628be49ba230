//! Operators in memory, beside Pekko Streams, boxed `futures` streams and a hand-written loop.

mod work;

use std::path::Path;
use std::process::Command;

use self::work::{Element, Large};
use super::Row;
use crate::measure::{Case, Clock, Report, Sample, Side, Stopwatch};
use crate::process::{self, run_side, run_timed};
use crate::{Options, Result};

pub(super) const ROW: Row = Row { name: "operators", run, side };

const ELEMENTS: u64 = 20_000_000;
/// The slower sides get fewer elements, since rates are compared.
const PEKKO_ELEMENTS: u64 = 3_000_000;
const CHANNEL_ELEMENTS: u64 = 5_000_000;

/// Each piece of work, its title, and how many times Pekko's rate is the target.
const WORK: [(&str, &str, f64); 5] = [
    ("chain", "Ten map and filter stages", 5.0),
    ("map_async", "map_async", 2.0),
    ("grouped", "grouped", 2.0),
    ("boundary", "Async boundary", 2.0),
    ("diamond", "Broadcast and merge", 2.0),
];

fn run(options: &Options) -> Result<Vec<Report>> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    let jars = process::run(Command::new(root.join("scripts/kafka")).arg("classpath"))?.stdout;
    let mut reports = Vec::new();
    for (work, title, target) in WORK {
        for bytes in ["8", "128"] {
            let rust = |side: &str, count: u64| {
                run_side(ROW.name, &[&side, &work, &bytes, &(count / options.shrink).to_string()])
            };
            let pekko = || {
                let count = PEKKO_ELEMENTS / options.shrink;
                let checksum = work::by_hand::<u64>(work, count) as i64;
                let mut java = Command::new("java");
                java.args(["-XX:+UseParallelGC", "-Xms1g", "-Xmx1g", "-cp", jars.trim()]);
                java.arg(root.join("benches/peers/PekkoOperators.java"));
                run_timed(java.args([work, bytes, &count.to_string(), &checksum.to_string()]))
            };
            let uses_channels = matches!(work, "boundary" | "diamond");
            let futures_count = if uses_channels { CHANNEL_ELEMENTS } else { ELEMENTS };
            let sides = vec![
                Side::new("Millstream", || rust("millstream", ELEMENTS)),
                Side::new("Pekko Streams", pekko).target(target),
                Side::new("boxed futures", || rust("futures", futures_count)).target(1.0),
                Side::new("hand-written loop", || rust("loop", ELEMENTS)),
            ];
            let name = format!("{title}, {bytes} B elements");
            reports
                .push(Case { name, unit: "elements", clock: Clock::Wall, sides }.measure(options)?);
        }
    }
    Ok(reports)
}

fn side(arguments: &[String]) -> Result<Sample> {
    let [side, work, bytes, count] = arguments else { return Err("wrong arguments".into()) };
    let timed = if bytes == "8" { timed::<u64> } else { timed::<Large> };
    timed(side, work, count.parse()?)
}

fn timed<E: Element>(side: &str, work: &str, count: u64) -> Result<Sample> {
    let runtime = tokio::runtime::Runtime::new()?;
    let stopwatch = Stopwatch::start();
    let checksum = match side {
        "millstream" => runtime.block_on(work::with_millstream::<E>(work, count))?,
        "futures" => runtime.block_on(work::with_futures::<E>(work, count))?,
        _ => work::by_hand::<E>(work, count),
    };
    let sample = stopwatch.stop(count as f64);
    if checksum != work::by_hand::<u64>(work, count) {
        return Err(format!("{work} gave the wrong checksum").into());
    }
    Ok(sample)
}
