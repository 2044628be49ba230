//! The `edits` example, beside a loop that does nothing but decode and add up the same records.

#[path = "../../../examples/edits/sample.rs"]
mod sample;

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, BufWriter, Write};
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use flate2::read::MultiGzDecoder;
use millstream::Timestamp;
use serde::Deserialize;

use super::Row;
use crate::measure::{Case, Clock, Report, Sample, Side, Stopwatch};
use crate::process::{self, run_side, settle_disk, sibling};
use crate::{Options, Result};

pub(super) const ROW: Row = Row { name: "edits", run, side };

const RECORDS: u64 = 5_000_000;
const HOUR_MS: i64 = 3_600_000;

#[derive(Deserialize)]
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

/// Edits and bytes added, by channel and hour.
type Totals = HashMap<(String, i64), (u64, u64)>;

fn run(options: &Options) -> Result<Vec<Report>> {
    let scratch = tempfile::tempdir_in(&options.scratch)?;
    let [input, loaded, log] =
        ["edits.jsonl", "loaded", "log"].map(|name| scratch.path().join(name));
    let records = RECORDS / options.shrink;
    eprintln!("edits: loading {records} records");
    repeat_day(&one_day(options.edits.as_deref())?, records, &input)?;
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
        run_side(ROW.name, &[&input, &printed])?;
        if !ran.stderr.is_empty() {
            return Err(ran.stderr.into());
        }
        Ok(Sample { units: records as f64, ..ran.usage })
    };
    let plain = Side::new("a plain loop", || run_side(ROW.name, &[&input])).target(0.33);
    let name = format!("`edits`, exactly once, {records} records");
    let sides = vec![Side::new("Millstream", app), plain];
    Ok(vec![Case { name, unit: "records", clock: Clock::Cpu, sides }.measure(options)?])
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

/// Writes `records` edits, moving each copy of the day one day on.
fn repeat_day(day: &[String], records: u64, path: &Path) -> Result<()> {
    const FIELD: &str = r#""time":""#;
    const DATE_BYTES: usize = "2015-09-12".len();
    let mut output = BufWriter::new(File::create(path)?);
    for (index, line) in (0..records).zip(day.iter().cycle()) {
        let (before, rest) = line.split_once(FIELD).ok_or("an edit has no time")?;
        let time: Timestamp = rest.split('"').next().unwrap_or_default().parse()?;
        let moved = (time + Duration::from_hours(24 * (index / day.len() as u64))).to_string();
        writeln!(output, "{before}{FIELD}{}{}", &moved[..DATE_BYTES], &rest[DATE_BYTES..])?;
    }
    Ok(output.flush()?)
}

/// The plain loop over a file. Given what the app printed, it also compares that with its totals.
fn side(arguments: &[String]) -> Result<Sample> {
    let stopwatch = Stopwatch::start();
    let mut input = BufReader::with_capacity(1 << 20, File::open(&arguments[0])?);
    let (mut totals, mut line, mut records) = (Totals::new(), Vec::new(), 0);
    while input.read_until(b'\n', &mut line)? > 0 {
        let Edit { time, channel, added } = serde_json::from_slice(&line)?;
        let total = totals.entry((channel, time.as_millis() / HOUR_MS)).or_default();
        *total = (total.0 + 1, total.1 + added);
        records += 1;
        line.clear();
    }
    let sample = stopwatch.stop(f64::from(records));

    if let Some(printed) = arguments.get(1) {
        let rows = serde_json::Deserializer::from_reader(BufReader::new(File::open(printed)?));
        let entry = |Printed { channel, hour, edits, added }| {
            ((channel, hour.as_millis() / HOUR_MS), (edits, added))
        };
        let printed: serde_json::Result<Totals> =
            rows.into_iter().map(|row| row.map(entry)).collect();
        if printed? != totals {
            return Err("the app's totals differ from the plain loop's".into());
        }
    }
    Ok(sample)
}
