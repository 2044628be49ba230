//! The `edits` example: the main job, from a file to its totals.

mod bad_input;
mod crashes;
mod failover;
mod results;

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use serde_json::Value;
use tempfile::TempDir;

use crate::programs::{Printed, Started, example, millstream, run};

#[path = "../../../examples/edits/sample.rs"]
mod sample;

/// Lines of edits, and what the example must print for them.
struct Input {
    lines: Vec<String>,
    expected: String,
}

impl Input {
    fn sample(hours: i64) -> Self {
        let lines: Vec<_> = sample::edits(hours).collect();
        let mut totals = BTreeMap::<(String, String), (u64, u64)>::new();
        for edit in lines.iter().map(|line| serde_json::from_str::<Value>(line).unwrap()) {
            let hour = edit["time"].as_str().unwrap()[.."2015-09-12T01".len()].to_owned();
            let total = totals.entry((hour, edit["channel"].to_string())).or_default();
            *total = (total.0 + 1, total.1 + edit["added"].as_u64().unwrap());
        }
        let row = |((hour, channel), (edits, added))| {
            format!(
                r#"{{"channel":{channel},"hour":"{hour}:00:00Z","edits":{edits},"added":{added}}}"#
            ) + "\n"
        };
        Self { lines, expected: totals.into_iter().map(row).collect() }
    }

    fn wikipedia() -> Self {
        let file = fs::File::open(wikipedia("edits.jsonl.gz")).unwrap();
        let text = std::io::read_to_string(flate2::read::GzDecoder::new(file)).unwrap();
        let expected = fs::read_to_string(wikipedia("edits-per-channel-hour.jsonl")).unwrap();
        assert_eq!(expected.lines().count(), 909);
        Self { lines: text.lines().map(str::to_owned).collect(), expected }
    }
}

fn wikipedia(file: &str) -> PathBuf {
    let data = std::env::var_os("MILLSTREAM_TEST_DATA").expect("set MILLSTREAM_TEST_DATA");
    Path::new(&data).join("wikipedia-edits").join(file)
}

/// A log, and a directory for files and state.
struct Job {
    scratch: TempDir,
    log: String,
}

impl Job {
    fn embedded() -> Self {
        let scratch = tempfile::tempdir().unwrap();
        Self { log: scratch.path().join("log").to_str().unwrap().to_owned(), scratch }
    }

    fn with_partitions(self, partitions: u32) -> Self {
        self.cli(&["topic", "create", "edits", "--partitions", &partitions.to_string()]);
        self
    }

    fn cli(&self, arguments: &[&str]) -> Printed {
        run(millstream().args(arguments).args(["--log", &self.log]), 0)
    }

    fn file(&self, content: impl AsRef<[u8]>) -> String {
        // A new name each time, or it would be taken for the last one rewritten.
        let path = self.scratch.path().join(format!("{}-edits.jsonl", fastrand::u64(..)));
        fs::write(&path, content).unwrap();
        path.to_str().unwrap().to_owned()
    }

    fn state(&self) -> PathBuf {
        self.scratch.path().join("state")
    }

    fn edits(&self) -> Command {
        let mut edits = example("edits");
        edits.args(["--log", &self.log]).env("MILLSTREAM_STATE_DIR", self.state());
        edits
    }

    fn run_on(&self, lines: &[String]) -> Printed {
        run(self.edits().arg(self.file(lines.join("\n"))), 0)
    }

    fn count_records(&self, topic: &str) -> usize {
        self.cli(&["consume", topic, "--json", "--until", "end"]).stdout.lines().count()
    }
}

fn append(job: &Job, lines: &[String]) {
    job.cli(&["produce", "edits", &job.file(lines.join("\n"))]);
}

fn size_of(path: &Path) -> u64 {
    match fs::read_dir(path) {
        Ok(entries) => entries.flatten().map(|entry| size_of(&entry.path())).sum(),
        Err(_) => fs::metadata(path).map_or(0, |file| file.len()),
    }
}

/// Starts the app, and returns once `directory` has grown by `bytes` or the app has ended.
fn start_and_await_growth(edits: &mut Command, directory: &Path, bytes: u64) -> Started {
    let size = size_of(directory) + bytes;
    let mut app = Started(edits.spawn().unwrap());
    while size_of(directory) < size && app.0.try_wait().unwrap().is_none() {
        std::thread::sleep(Duration::from_micros(200));
    }
    app
}

#[track_caller]
fn assert_same(printed: &Printed, expected: &str) {
    let first_difference =
        printed.stdout.lines().zip(expected.lines()).find(|(ours, right)| ours != right);
    assert_eq!(first_difference, None, "{}", printed.stderr);
    assert_eq!(printed.stdout.lines().count(), expected.lines().count(), "{}", printed.stderr);
}
