//! Connectors, beside the plainest way to do the same.

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

use super::Row;
use crate::measure::{Case, Clock, Report, Sample, Side};
use crate::process::{self, settle_disk, sibling};
use crate::{Options, Result};

pub(super) const FILE: Row = Row { name: "file-to-topic", run: file_to_topic, side: no_side };
pub(super) const POSTGRES: Row = Row { name: "topic-to-postgres", run: to_postgres, side: no_side };

const RECORDS: u64 = 3_000_000;
const LARGE_FILE_RECORDS: u64 = 34_000_000;
pub(super) const POSTGRES_PORT: &str = "19392";
pub(super) const COLUMNS: &str =
    "id bigint, time text, channel text, page text, author text, robot boolean, added bigint";

pub(super) fn no_side(_: &[String]) -> Result<Sample> {
    Err("its sides are programs of their own".into())
}

/// A directory with made-up edits in it, and a log.
struct Workshop(TempDir, u64);

impl Workshop {
    /// Writes `edits.jsonl`, and the same as `edits.tsv` if it is `for_copy`.
    fn new(options: &Options, records: u64, for_copy: bool) -> Result<Self> {
        let workshop = Self(tempfile::tempdir_in(&options.scratch)?, records / options.shrink);
        let [json, text] =
            ["edits.jsonl", "edits.tsv"].map(|name| File::create(workshop.path(name)));
        let (mut json, mut text) = (BufWriter::new(json?), BufWriter::new(text?));
        for id in 0..workshop.1 {
            let (time, channel, robot) = ("2015-09-12T00:46:58.771Z", "#en.wikipedia", id % 5 == 0);
            let (page, author, added) = (id * 7919 % 50_000, id * 31 % 10_000, id % 1000);
            writeln!(
                json,
                r#"{{"id":{id},"time":"{time}","channel":"{channel}","page":"page-{page:05}","author":"user-{author:05}","robot":{robot},"added":{added}}}"#
            )?;
            if for_copy {
                writeln!(
                    text,
                    "{id}\t{time}\t{channel}\tpage-{page:05}\tuser-{author:05}\t{robot}\t{added}"
                )?;
            }
        }
        json.flush().and(text.flush())?;
        Ok(workshop)
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn millstream(&self, line: &str) -> Result<process::Finished> {
        let mut command = Command::new(sibling("millstream")?);
        process::run(
            command.args(line.split(' ')).args(["--log", "./log"]).current_dir(self.0.path()),
        )
    }

    /// Times a command that fills the topic `edits` in a new log.
    fn fill(&self, line: &str) -> Result<Sample> {
        _ = fs::remove_dir_all(self.path("log"));
        settle_disk(self.0.path())?;
        let usage = self.millstream(line)?.usage;
        let read = self.millstream("bench consume --topic edits --json")?.stdout;
        match serde_json::from_str::<serde_json::Value>(&read)?["records"].as_u64() {
            Some(records) if records == self.1 => Ok(Sample { units: records as f64, ..usage }),
            other => Err(format!("the topic has {other:?} records, not {}", self.1).into()),
        }
    }

    fn through_connector(&self) -> Result<Sample> {
        fs::write(
            self.path("c.toml"),
            "[sources.s]\ntype = 'file'\npath = 'edits.jsonl'\ntopic = 'edits'",
        )?;
        self.fill("connect run c.toml --until end")
    }
}

fn file_to_topic(options: &Options) -> Result<Vec<Report>> {
    let mut reports = Vec::new();
    for (records, rounds) in [(RECORDS, options.rounds), (LARGE_FILE_RECORDS, 1)] {
        let workshop = Workshop::new(options, records, false)?;
        let gigabytes = fs::metadata(workshop.path("edits.jsonl"))?.len() as f64 / 1e9;
        let sides = vec![
            Side::new("Millstream", || workshop.through_connector()),
            Side::new("`produce`", || workshop.fill("produce edits edits.jsonl")).target(0.5),
        ];
        let name = format!("{gigabytes:.1} GB of JSON Lines to a topic");
        reports.push(
            Case { name, unit: "records", clock: Clock::Wall, sides }.measure_rounds(rounds)?,
        );
    }
    Ok(reports)
}

pub(super) struct Postgres(TempDir);

impl Postgres {
    pub(super) fn start(options: &Options) -> Result<Self> {
        let server = Self(tempfile::tempdir_in(&options.scratch)?);
        process::run(
            server.script().args(["start", "postgres"]).arg(server.0.path()).arg(POSTGRES_PORT),
        )?;
        Ok(server)
    }

    fn script(&self) -> Command {
        Command::new(Path::new(env!("CARGO_MANIFEST_DIR")).join("../scripts/server"))
    }

    pub(super) fn url() -> String {
        // `psql` would otherwise use TLS, and the connector not.
        format!("postgres://test:open-sesame@127.0.0.1:{POSTGRES_PORT}/test?sslmode=disable")
    }

    pub(super) fn run(sql: &str) -> Result<process::Finished> {
        process::run(Command::new("psql").args([&Self::url(), "-XAtq", "-c", sql]))
    }

    /// Times `load`, which must fill the table `edits`. The server's own CPU time is not counted.
    fn fill(
        &self,
        records: u64,
        load: impl FnOnce() -> Result<process::Finished>,
    ) -> Result<Sample> {
        Self::run(&format!("DROP TABLE IF EXISTS edits; CREATE TABLE edits ({COLUMNS})"))?;
        Self::run("CHECKPOINT")?;
        settle_disk(self.0.path())?;
        let usage = load()?.usage;
        let totals = Self::run("SELECT count(*), sum(added) FROM edits")?.stdout;
        match totals.trim()
            == format!("{records}|{}", (0..records).map(|id| id % 1000).sum::<u64>())
        {
            true => Ok(Sample { units: records as f64, ..usage }),
            false => Err(format!("the table has the wrong totals: {totals}").into()),
        }
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        _ = self.script().arg("stop").arg(self.0.path()).status();
    }
}

fn to_postgres(options: &Options) -> Result<Vec<Report>> {
    let (workshop, server) = (Workshop::new(options, RECORDS, true)?, Postgres::start(options)?);
    workshop.millstream("topic create edits --partitions 4")?;
    workshop.millstream("produce edits edits.jsonl")?;
    let mut round = 0;
    let connector = || {
        round += 1;
        let config = format!(
            "[sinks.k{round}]\ntype = 'postgres'\nurl = '{}'\ntopics = 'edits'\ntasks = 2",
            Postgres::url()
        );
        fs::write(workshop.path("c.toml"), config)?;
        server.fill(workshop.1, || workshop.millstream("connect run c.toml --until end"))
    };
    let copy = format!("\\copy edits FROM '{}'", workshop.path("edits.tsv").display());
    let copy = Side::new("`COPY`", || server.fill(workshop.1, || Postgres::run(&copy))).target(0.5);
    let (name, sides) = (
        format!("{} JSON records to PostgreSQL", workshop.1),
        vec![Side::new("Millstream", connector), copy],
    );
    Ok(vec![Case { name, unit: "records", clock: Clock::Wall, sides }.measure(options)?])
}
