//! The `edits` example, beside Kafka Streams and a loop that only decodes and adds up the records.

#[path = "../../../../examples/edits/sample.rs"]
mod sample;

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use flate2::read::MultiGzDecoder;
use millstream::prelude::*;
use millstream::{Codec, Pipeline};
use serde::{Deserialize, Serialize};
use tempfile::TempDir;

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

/// An embedded log with edits in it, and the same in a file.
pub(super) struct Loaded {
    scratch: TempDir,
    records: u64,
}

impl Loaded {
    pub(super) fn new(
        edits: impl Iterator<Item = String>,
        partitions: u32,
        options: &Options,
    ) -> Result<Self> {
        let mut loaded = Self { scratch: tempfile::tempdir_in(&options.scratch)?, records: 0 };
        let mut lines = BufWriter::new(File::create(loaded.input())?);
        for edit in edits {
            writeln!(lines, "{edit}")?;
            loaded.records += 1;
        }
        lines.flush()?;
        eprintln!("edits: loading {} records", loaded.records);
        for line in
            [&format!("topic create edits --partitions {partitions}"), "produce edits edits.jsonl"]
        {
            let mut command = Command::new(sibling("millstream")?);
            command.args(line.split(' ')).args(["--log", "./loaded"]);
            process::run(command.current_dir(loaded.scratch.path()))?;
        }
        Ok(loaded)
    }

    fn input(&self) -> PathBuf {
        self.scratch.path().join("edits.jsonl")
    }

    /// Runs the example on a copy of the log, on the listed cores or else on all.
    pub(super) fn run_example(&self, cores: Option<&str>) -> Result<Sample> {
        let [loaded, log, printed] =
            ["loaded", "log", "printed.jsonl"].map(|name| self.scratch.path().join(name));
        process::run(Command::new("cp").arg("-R").args([&loaded, &log]))?;
        settle_disk(self.scratch.path())?;
        let mut example = Command::new(sibling("examples/edits")?);
        if let Some(cores) = cores {
            let pinned = std::mem::replace(&mut example, Command::new("taskset"));
            example.args(["--cpu-list", cores]).arg(pinned.get_program());
        }
        let ran = process::run(example.arg("--log").arg(&log))?;
        // A child's peak memory starts from its parent's, so the check is a process too.
        fs::write(&printed, ran.stdout)?;
        run_side(EDITS.name, &[&self.input(), &printed])?;
        fs::remove_dir_all(&log)?;
        if !ran.stderr.is_empty() {
            return Err(ran.stderr.into());
        }
        Ok(Sample { units: self.records as f64, ..ran.usage })
    }
}

fn embedded(
    edits: impl Iterator<Item = String>,
    records: u64,
    options: &Options,
) -> Result<Report> {
    let loaded = Loaded::new(edits, PARTITIONS, options)?;
    let plain = Side::new("a plain loop", || run_side(EDITS.name, &[&loaded.input()])).target(0.33);
    let name = format!("`edits` on an embedded log, {records} records");
    let sides = vec![Side::new("Millstream", || loaded.run_example(None)), plain];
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

pub(super) fn one_day(file: Option<&Path>) -> Result<Vec<String>> {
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
pub(super) fn repeat_day(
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
    let Edit { time, channel, added } = Json.decode(line).map_err(|cause| format!("{cause:?}"))?;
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
