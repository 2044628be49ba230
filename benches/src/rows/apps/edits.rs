//! The `edits` example, beside Kafka Streams and a loop that only decodes and adds up the records.

#[path = "../../../../examples/edits/sample.rs"]
mod sample;

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, BufWriter, Write};
use std::path::Path;
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use flate2::read::MultiGzDecoder;
use millstream::Pipeline;
use millstream::prelude::*;
use serde::{Deserialize, Serialize};

use super::EDITS;
use super::arena::{Arena, PARTITIONS};
use super::digest::{Digest, Expected};
use super::sides::Job;
use crate::measure::{Case, Clock, Report, Sample, Side, Stopwatch};
use crate::process::{self, run_side, settle_disk, sibling};
use crate::{Options, Result};

/// Also the name of its input.
pub(super) const JOB: &str = "edits";

const RECORDS: u64 = 5_000_000;
const HOUR_MS: i64 = 3_600_000;

#[derive(Serialize, Deserialize)]
struct Edit {
    time: Timestamp,
    channel: String,
    added: u64,
}

#[derive(Deserialize)]
struct Printed {
    channel: String,
    hour: Timestamp,
    edits: u64,
    added: u64,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct Total {
    edits: u64,
    added: u64,
}

impl Total {
    fn add(&mut self, added: u64) {
        self.edits += 1;
        self.added += added;
    }
}

/// By channel and hour.
type Totals = HashMap<(String, i64), Total>;

pub(super) fn run(options: &Options) -> Result<Vec<Report>> {
    let (day, records) = (one_day(options.edits.as_deref())?, RECORDS / options.shrink);
    let edits = repeat_day(&day, records)?;
    Ok(vec![embedded(edits.clone(), records, options)?, served(edits, records, options)?])
}

fn embedded(
    mut edits: impl Iterator<Item = String>,
    records: u64,
    options: &Options,
) -> Result<Report> {
    let scratch = tempfile::tempdir_in(&options.scratch)?;
    let [input, loaded, log] =
        ["edits.jsonl", "loaded", "log"].map(|name| scratch.path().join(name));
    eprintln!("edits: loading {records} records");
    let mut lines = BufWriter::new(File::create(&input)?);
    edits.try_for_each(|edit| writeln!(lines, "{edit}"))?;
    lines.flush()?;
    let cli = |arguments: &[&str]| -> Result<Command> {
        let mut command = Command::new(sibling("millstream")?);
        command.args(arguments).arg("--log").arg(&loaded);
        Ok(command)
    };
    process::run(&mut cli(&["topic", "create", "edits", "--partitions", "4"])?)?;
    process::run(cli(&["produce", "edits"])?.arg(&input))?;

    let app = || {
        _ = fs::remove_dir_all(&log);
        process::run(Command::new("cp").arg("-R").args([&loaded, &log]))?;
        settle_disk(scratch.path())?;
        let ran = process::run(Command::new(sibling("examples/edits")?).arg("--log").arg(&log))?;
        // A child's peak memory starts from its parent's, so the check is a process too.
        let printed = scratch.path().join("printed.jsonl");
        fs::write(&printed, ran.stdout)?;
        run_side(EDITS.name, &[&input, &printed])?;
        if !ran.stderr.is_empty() {
            return Err(ran.stderr.into());
        }
        Ok(Sample { units: records as f64, ..ran.usage })
    };
    let plain = Side::new("a plain loop", || run_side(EDITS.name, &[&input])).target(0.33);
    let name = format!("`edits` on an embedded log, {records} records");
    let sides = vec![Side::new("Millstream", app), plain];
    Case { name, unit: "records", clock: Clock::Cpu, sides }.measure(options)
}

fn served(
    edits: impl Iterator<Item = String> + Clone + Send + Sync + 'static,
    records: u64,
    options: &Options,
) -> Result<Report> {
    let (arena, mut totals) = (Arena::shared(options)?, Totals::new());
    edits.clone().try_for_each(|edit| add_line(&mut totals, edit.as_bytes()))?;
    let rows = totals.iter().map(|((channel, hour), it)| (key_of(channel, hour * HOUR_MS), it));
    let expected = Expected::Table(Digest::of_json(rows));
    let partitioned = edits.zip((0..PARTITIONS).cycle());
    arena.load(JOB, partitioned.map(|(edit, at)| NewRecord::value(edit.into()).partition(at)))?;
    let sides = Job { name: JOB, records, expected, budget_bytes: None }.sides(options, 5.0)?;
    let name = format!("`edits` on a broker, {records} records");
    let report = Case { name, unit: "records", clock: Clock::Cpu, sides }.measure(options)?;
    arena.unload(JOB).and(Ok(report))
}

fn key_of(channel: &str, start_millis: i64) -> String {
    format!("{channel} {start_millis}")
}

/// The example's pipeline, with output keys that the peer can write too.
pub(super) fn pipeline(log: &Log, output: &str) -> Pipeline {
    log.topic(JOB, Json)
        .event_time(|edit: &Edit| edit.time, Duration::from_secs(60))
        .values(Start::Beginning)
        .key_by("by-channel", |edit| edit.channel.clone())
        .window(Tumbling::hours(1))
        .aggregate("per-hour", Total::default, |total, edit| total.add(edit.added))
        .filter_map(|row| {
            let (at, total) = row.into_parts();
            Some((key_of(at.key(), at.start().as_millis()), total?))
        })
        .to(log.topic(output, Json).keys(Text).sink())
}

fn one_day(file: Option<&Path>) -> Result<Vec<String>> {
    let Some(path) = file else { return Ok(sample::edits(24).collect()) };
    let file = File::open(path).map_err(|cause| format!("{}: {cause}", path.display()))?;
    let is_gzip = path.extension().is_some_and(|extension| extension == "gz");
    let text = if is_gzip {
        io::read_to_string(MultiGzDecoder::new(file))
    } else {
        io::read_to_string(file)
    };
    Ok(text?.lines().map(str::to_owned).collect())
}

/// `records` edits, with each copy of the day moved one day on.
fn repeat_day(
    day: &[String],
    records: u64,
) -> Result<impl Iterator<Item = String> + Clone + use<>> {
    const FIELD: &str = r#""time":""#;
    const DATE_BYTES: usize = "2015-09-12".len();
    let split = |line: &String| -> Result<(String, Timestamp, String)> {
        let (before, rest) = line.split_once(FIELD).ok_or("an edit has no time")?;
        let time = rest.split('"').next().unwrap_or_default().parse()?;
        let after_date = rest.get(DATE_BYTES..).ok_or("an edit's time has no date")?;
        Ok((before.to_owned(), time, after_date.to_owned()))
    };
    let day: Arc<[_]> = day.iter().map(split).collect::<Result<_>>()?;
    if day.is_empty() {
        return Err("the file has no edits".into());
    }
    Ok((0..records).map(move |index| {
        let (before, time, after_date) = &day[index as usize % day.len()];
        let moved = (*time + Duration::from_hours(24 * (index / day.len() as u64))).to_string();
        format!("{before}{FIELD}{}{after_date}", &moved[..DATE_BYTES])
    }))
}

fn add_line(totals: &mut Totals, line: &[u8]) -> Result<()> {
    let Edit { time, channel, added } = serde_json::from_slice(line)?;
    totals.entry((channel, time.as_millis() / HOUR_MS)).or_default().add(added);
    Ok(())
}

/// The plain loop over a file. Given what the app printed, it also compares that with its totals.
pub(super) fn plain_loop(arguments: &[String]) -> Result<Sample> {
    let stopwatch = Stopwatch::start();
    let mut input = BufReader::with_capacity(1 << 20, File::open(&arguments[0])?);
    let (mut totals, mut line, mut records) = (Totals::new(), Vec::new(), 0);
    while input.read_until(b'\n', &mut line)? > 0 {
        add_line(&mut totals, &line)?;
        records += 1;
        line.clear();
    }
    let sample = stopwatch.stop(f64::from(records));

    if let Some(printed) = arguments.get(1) {
        let rows = serde_json::Deserializer::from_reader(BufReader::new(File::open(printed)?));
        let entry = |Printed { channel, hour, edits, added }| {
            ((channel, hour.as_millis() / HOUR_MS), Total { edits, added })
        };
        let printed: serde_json::Result<Totals> =
            rows.into_iter().map(|row| row.map(entry)).collect();
        if printed? != totals {
            return Err("the app's totals differ from the plain loop's".into());
        }
    }
    Ok(sample)
}
