//! Change data capture from PostgreSQL, beside Debezium and the database's own tools.

use std::cell::Cell;
use std::fs;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use millstream::prelude::*;
use serde_json::json;
use tempfile::TempDir;
use tokio::runtime::Runtime;

use super::Row;
use super::connectors::{COLUMNS, POSTGRES_PORT, Postgres, no_side};
use crate::measure::{Case, Clock, ONCE, Report, Sample, Side};
use crate::process::{self, Running, settle_disk, sibling};
use crate::server::{Kind, Server, free_ports};
use crate::{Options, Result};

pub(super) const ROW: Row = Row { name: "change-capture", run, side: no_side };

const ROWS: u64 = 500_000;
const ROWS_PER_TRANSACTION: u64 = 100;
const HUGE_TRANSACTION_ROWS: u64 = 5_000_000;
const TIMED_COMMITS: u64 = 2000;
const COMMITS_PER_SECOND: &str = "200";
const MAX_ROUNDS: u32 = 3;
const PATIENCE: Duration = Duration::from_mins(10);
const DEBEZIUM: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../scripts/debezium");
const JVM_OPTIONS: &str = "-Xms1g -Xmx1g -XX:+UseParallelGC";

fn insert(first: &str, last: &str) -> String {
    format!(
        "INSERT INTO edits SELECT n, '2015-09-12T00:46:58.771Z', '#en.wikipedia', 'page-' || n * 7919::int8 % 50000, \
         'user-' || n % 10000, n % 5 = 0, n % 1000 FROM generate_series({first}, {last}) n"
    )
}

fn await_that(mut is_so: impl FnMut() -> Result<bool>) -> Result<()> {
    let began = Instant::now();
    while !is_so()? {
        if began.elapsed() > PATIENCE {
            return Err("it has made no headway".into());
        }
        std::thread::sleep(Duration::from_millis(20));
    }
    Ok(())
}

struct Broker {
    log: Log,
    server: Server,
}

struct Rig {
    debezium: Running,
    port: u16,
    ours: Broker,
    kafka: Broker,
    runtime: Runtime,
    directory: TempDir,
    runs: Cell<u32>,
    _database: Postgres,
}

impl Rig {
    fn start(options: &Options) -> Result<Self> {
        let (database, runtime) = (Postgres::start(options)?, Runtime::new()?);
        Postgres::run(&format!(
            "CREATE TABLE edits ({COLUMNS}, PRIMARY KEY (id)); CREATE PUBLICATION p FOR TABLE edits"
        ))?;
        let [ours, kafka] = [Kind::Millstream, Kind::Kafka].map(|kind| {
            let server = Server::start(kind, &options.scratch)?;
            Result::Ok(Broker {
                log: runtime.block_on(Log::open(server.address().as_str()))?,
                server,
            })
        });
        let (ours, kafka, port, directory) =
            (ours?, kafka?, free_ports(1)?, tempfile::tempdir_in(&options.scratch)?);
        let mut command = Command::new(DEBEZIUM);
        command
            .arg(directory.path())
            .arg(kafka.server.address())
            .arg(port.to_string())
            .env("KAFKA_HEAP_OPTS", JVM_OPTIONS);
        let debezium =
            Running(command.stderr(fs::File::create(directory.path().join("log"))?).spawn()?);
        let rig = Self {
            debezium,
            port,
            ours,
            kafka,
            runtime,
            directory,
            runs: Cell::new(0),
            _database: database,
        };
        await_that(|| Ok(rig.call("GET", "health", "").is_ok())).map(|()| rig)
    }

    fn call(&self, method: &str, path: &str, body: &str) -> Result<()> {
        let mut curl = Command::new("curl");
        curl.args([
            "--silent",
            "--fail-with-body",
            "--noproxy",
            "*",
            "-H",
            "Content-Type: application/json",
            "-X",
            method,
        ]);
        process::run(curl.args(["-d", body, &format!("http://127.0.0.1:{}/{path}", self.port)]))
            .map(drop)
    }

    /// Gives `work` a new name, and with `changes` a slot of that name from before them.
    fn with_name<T>(&self, changes: bool, work: impl FnOnce(&str) -> Result<T>) -> Result<T> {
        let name = format!("run{}", self.runs.replace(self.runs.get() + 1));
        if changes {
            Postgres::run(&format!("SELECT pg_copy_logical_replication_slot('before', '{name}')"))?;
        }
        settle_disk(self.directory.path())?;
        let outcome = work(&name)?;
        let drop = format!(
            "SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE slot_name = '{name}'"
        );
        await_that(|| Ok(Postgres::run(&drop).is_ok())).map(|()| outcome)
    }

    /// Checks that the topic has each row's event, and deletes it.
    fn check(&self, broker: &Broker, name: &str, rows: u64) -> Result<()> {
        #[derive(serde::Serialize, serde::Deserialize)]
        struct Edit {
            added: u64,
        }
        let topic = broker
            .log
            .topic::<millstream::connect::Change<Edit>>(&format!("{name}.public.edits"), Json);
        let added = topic
            .values(Start::Beginning.until(Until::End))
            .map(|it| it.after.map_or(0, |it| it.added));
        self.runtime.block_on(async {
            let found = added
                .run_with(Sink::fold((0, 0), |(count, sum), added| (count + 1, sum + added)))
                .await?;
            if found != (rows, (1..=rows).map(|id| id % 1000).sum()) {
                return Err(format!("the topic has the wrong count and sum: {found:?}").into());
            }
            Ok(broker.log.delete_topic(topic.name()).await?)
        })
    }

    fn connector(&self, name: &str, changes: bool) -> Result<Command> {
        let (file, url) = (self.directory.path().join("c.toml"), Postgres::url());
        let source = format!(
            "type = 'postgres-cdc'\nurl = '{url}'\nslot = '{name}'\npublication = 'p'\nsnapshot = {}",
            !changes
        );
        fs::write(&file, format!("[sources.{name}]\n{source}"))?;
        let mut command = Command::new(sibling("millstream")?);
        command.args(["connect", "run", "--log", &self.ours.server.address()]).arg(file);
        Ok(command)
    }

    fn millstream(&self, changes: bool, rows: u64) -> Result<Sample> {
        self.with_name(changes, |name| {
            let before = self.ours.server.cpu()?;
            let usage =
                process::run(self.connector(name, changes)?.args(["--until", "end"]))?.usage;
            let cpu_seconds = usage.cpu_seconds + self.ours.server.cpu()? - before;
            self.check(&self.ours, name, rows).map(|()| Sample {
                units: rows as f64,
                cpu_seconds,
                ..usage
            })
        })
    }

    fn start_debezium(&self, name: &str, changes: bool) -> Result<()> {
        let config = json!({
            "connector.class": "io.debezium.connector.postgresql.PostgresConnector",
            "database.hostname": "127.0.0.1", "database.port": POSTGRES_PORT, "database.dbname": "test",
            "database.user": "test", "database.password": "open-sesame", "database.sslmode": "disable",
            "plugin.name": "pgoutput", "slot.name": name, "publication.name": "p", "topic.prefix": name,
            "snapshot.mode": if changes { "no_data" } else { "initial" },
            "max.batch.size": "8192", "max.queue.size": "32768", "poll.interval.ms": "5",
        });
        self.runtime.block_on(
            self.kafka
                .log
                .create_topic(NewTopic::new(format!("{name}.public.edits")).partitions(1)),
        )?;
        self.call("PUT", &format!("connectors/{name}/config"), &config.to_string())
    }

    /// From its first record to its last.
    fn debezium(&self, changes: bool, rows: u64) -> Result<Sample> {
        let pid = self.debezium.0.id();
        self.with_name(changes, |name| {
            let reach = |count| {
                await_that(|| {
                    let topic = self
                        .runtime
                        .block_on(self.kafka.log.describe_topic(&format!("{name}.public.edits")))?;
                    Ok(topic.partitions[0].offsets.as_ref().is_some_and(|it| it.end >= count))
                })?;
                Result::Ok((Instant::now(), process::cpu_seconds(pid)? + self.kafka.server.cpu()?))
            };
            self.start_debezium(name, changes)?;
            let (first, last) = (reach(1)?, reach(rows)?);
            self.call("DELETE", &format!("connectors/{name}"), "")?;
            self.check(&self.kafka, name, rows)?;
            let (wall_seconds, peak_megabytes) =
                ((last.0 - first.0).as_secs_f64(), process::megabytes(pid, "VmHWM")?);
            Ok(Sample {
                units: rows as f64,
                wall_seconds,
                cpu_seconds: last.1 - first.1,
                peak_megabytes,
            })
        })
    }

    /// The database's own way to put the same in a file.
    fn tool(&self, changes: bool, rows: u64) -> Result<Sample> {
        let file = self.directory.path().join("output");
        self.with_name(changes, |name| {
            let end = Postgres::run("SELECT pg_current_wal_lsn()")?.stdout;
            let mut receive = Command::new("pg_recvlogical");
            receive
                .args([
                    "-d",
                    &Postgres::url(),
                    "--slot",
                    name,
                    "--start",
                    "--no-loop",
                    "--endpos",
                    end.trim(),
                    "-f",
                ])
                .arg(&file);
            let usage = match changes {
                true => {
                    process::run(receive.args([
                        "-o",
                        "proto_version=1",
                        "-o",
                        "publication_names=p",
                    ]))?
                    .usage
                }
                false => Postgres::run(&format!("\\copy edits TO '{}'", file.display()))?.usage,
            };
            let found =
                String::from_utf8_lossy(&fs::read(&file)?).matches("#en.wikipedia").count() as u64;
            fs::remove_file(&file)?;
            if found == rows {
                Ok(Sample { units: rows as f64, ..usage })
            } else {
                Err(format!("it has {found} rows").into())
            }
        })
    }

    /// The seconds from each commit until a consumer of committed records has it, sorted.
    fn delays(&self, is_ours: bool, commits: u64) -> Result<Vec<f64>> {
        Postgres::run("TRUNCATE edits")?;
        self.with_name(false, |name| {
            let (broker, topic) =
                (if is_ours { &self.ours } else { &self.kafka }, format!("{name}.public.edits"));
            let _worker = match is_ours {
                true => {
                    self.runtime
                        .block_on(broker.log.create_topic(NewTopic::new(&topic).partitions(1)))?;
                    Some(Running(self.connector(name, true)?.stderr(Stdio::null()).spawn()?))
                }
                false => self.start_debezium(name, true).map(|()| None)?,
            };
            await_that(|| {
                Ok(Postgres::run("SELECT state FROM pg_stat_replication")?.stdout.trim()
                    == "streaming")
            })?;
            let delay = |event: serde_json::Value| {
                let now = std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs_f64();
                now - event["source"]["ts_us"].as_f64().unwrap_or_default() / 1e6
            };
            let _inside = self.runtime.enter();
            let delays =
                broker.log.topic(&topic, Json).values(Start::Beginning).map(delay).take(commits);
            let delays = self.runtime.spawn(delays.run_with(Sink::collect()));
            let script = self.directory.path().join("commit.sql");
            fs::write(
                &script,
                format!("\\set n random(1, 1000000000000)\n{}", insert(":n", ":n")),
            )?;
            let mut writer = Command::new("pgbench");
            writer
                .args(["-n", "-R", COMMITS_PER_SECOND, "-t", &commits.to_string(), "-f"])
                .arg(script);
            process::run(writer.arg(Postgres::url()))?;
            let mut delays: Vec<f64> =
                self.runtime.block_on(tokio::time::timeout(PATIENCE, delays))???;
            if !is_ours {
                self.call("DELETE", &format!("connectors/{name}"), "")?;
            }
            delays.sort_by(f64::total_cmp);
            Ok(delays)
        })
    }
}

/// Makes the slot `before`, and then runs `load`.
fn load(load: &str) -> Result<()> {
    Postgres::run(
        "TRUNCATE edits; SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots",
    )?;
    for statement in [
        "SELECT pg_create_logical_replication_slot('before', 'pgoutput')",
        load,
        "VACUUM ANALYZE",
        "CHECKPOINT",
    ] {
        Postgres::run(statement)?;
    }
    Ok(())
}

fn run(options: &Options) -> Result<Vec<Report>> {
    let (rig, rows, mut reports) = (Rig::start(options)?, ROWS / options.shrink, Vec::new());
    let each = insert("lowest", &format!("least(lowest + {ROWS_PER_TRANSACTION} - 1, {rows})"));
    load(&format!(
        "DO $$ BEGIN FOR lowest IN 1..{rows} BY {ROWS_PER_TRANSACTION} LOOP {each}; COMMIT; END LOOP; END $$"
    ))?;
    for (changes, what, tool, target) in
        [(true, "changes", "`pg_recvlogical`", 0.7), (false, "rows of a snapshot", "`COPY`", 0.25)]
    {
        // Warms its JVM.
        if options.shrink == 1 {
            rig.debezium(changes, rows)?;
        }
        let peer = Side::new("Debezium", || rig.debezium(changes, rows)).target(3.0);
        let tool = Side::new(tool, || rig.tool(changes, rows)).target(target);
        for (clock, other, rounds) in [
            (Clock::Cpu, peer, options.rounds.min(MAX_ROUNDS)),
            (Clock::Wall, tool, options.rounds),
        ] {
            let sides = vec![Side::new("Millstream", || rig.millstream(changes, rows)), other];
            reports.push(
                Case { name: format!("{rows} {what} to a topic"), unit: "rows", clock, sides }
                    .measure_rounds(rounds)?,
            );
        }
    }

    let rows = HUGE_TRANSACTION_ROWS / options.shrink;
    load(&insert("1", &rows.to_string()))?;
    let (name, sides) = (
        format!("One transaction of {rows} rows"),
        vec![Side::new("Millstream", || rig.millstream(true, rows))],
    );
    reports.push(Case { name, unit: "rows", clock: Clock::Wall, sides }.measure_rounds(1)?);

    let commits = (TIMED_COMMITS / options.shrink).max(10);
    let delays =
        [("Millstream", rig.delays(true, commits)?), ("Debezium", rig.delays(false, commits)?)];
    for percent in [50, 99] {
        let side = |(name, delays): &(&str, Vec<f64>)| {
            Side::of_samples(name, vec![Sample::delay(delays[delays.len() * percent / 100])])
        };
        let (name, sides) =
            (format!("From a commit to a consumer, p{percent}"), delays.iter().map(side).collect());
        reports.push(Case { name, unit: ONCE, clock: Clock::Wall, sides }.measure_rounds(1)?);
    }
    Ok(reports)
}
