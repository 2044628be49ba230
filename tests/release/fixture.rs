//! Directories that each release has written, which every later one must open and carry on with.
//!
//! `MILLSTREAM_WRITE_FIXTURE=1` packs this version's. Never replace that of a release, and change
//! `carry_on` only so that it still passes on all of them.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use millstream::client::{Compression, ProducerOptions, ProducerRecord};
use millstream::prelude::*;
use rustix::process::{Pid, Signal, kill_process};

use crate::programs::{Started, millstream, run};

const DECLARED: &str = "
topics:
  events: { partitions: 1, configs: { retention.ms: -1, segment.bytes: 1048576, segment.ms: 1 } }
  counts: { partitions: 1, configs: { cleanup.policy: compact } }
  imported: { partitions: 1, configs: { retention.ms: -1 } }
  typed: { partitions: 1, configs: { retention.ms: -1 } }
users:
  ann: { password: open-sesame }
acls:
  - { user: ann, allow: [read, write], topic: ev, prefix: true }
  - { user: ann, deny: delete, group: readers, host: 192.0.2.1 }
quotas:
  - { user: ann, produce: 1MB }
";
const CONNECTORS: &str = "
sources.lines = { type = 'file', path = 'in.jsonl', topic = 'imported' }
sinks.archive = { type = 'file', path = 'out', topics = ['imported'] }
";
const SCHEMA: &str =
    r#"{"type": "record", "name": "R", "fields": [{"name": "n", "type": "long"}]}"#;

/// The directory that commands run in.
struct Home<'a>(&'a Path);

impl Home<'_> {
    fn command(&self, line: &str) -> Command {
        let mut command = millstream();
        command.current_dir(self.0).env("MILLSTREAM_LOG", "./log").args(line.split(' '));
        command
    }

    #[track_caller]
    fn cli(&self, line: &str) -> String {
        run(&mut self.command(line), 0).stdout
    }

    fn append(&self, name: &str, text: &str) {
        let file = fs::File::options().create(true).append(true).open(self.0.join(name));
        file.unwrap().write_all(text.as_bytes()).unwrap();
    }

    /// Runs the three nodes in `cluster` meanwhile, on other ports each time.
    fn with_cluster(&self, work: impl FnOnce(&str)) {
        let mut command = self.command("cluster local --data cluster --port 0");
        command.env("MILLSTREAM_ACL_ENABLE", "true").env("MILLSTREAM_SUPER_USERS", "ANONYMOUS");
        let mut nodes = Started(command.stdout(Stdio::piped()).spawn().unwrap());
        let address =
            BufReader::new(nodes.0.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        let flags = format!("--log {address} --timeout 1m");
        self.cli(&format!("cluster status --wait 1m {flags}"));
        work(&flags);
        kill_process(Pid::from_child(&nodes.0), Signal::INT).unwrap();
        assert!(nodes.0.wait().unwrap().success());
    }

    /// Each number is a record, with the key `even` or `odd` and that many seconds as its time.
    async fn write_events(
        &self,
        numbers: impl Iterator<Item = i64>,
        ending: Ending,
    ) -> Result<(), Error> {
        let log = Log::open(self.0.join("log")).await?;
        let config =
            ProducerOptions::default().transactional_id("writer").compression(Compression::Zstd);
        let producer = log.client().producer(config).await?;
        producer.begin()?;
        for number in numbers {
            let (key, value) = (["even", "odd"][number as usize % 2], number.to_string());
            producer
                .send(
                    ProducerRecord::to("events")
                        .key(key)
                        .value(&value)
                        .timestamp(Timestamp::from_millis(number * 1000)),
                )
                .await?
                .await?;
        }
        match ending {
            Ending::Commit => producer.commit().await?,
            Ending::Abort => producer.abort().await?,
            Ending::None => {}
        }
        log.close().await
    }

    /// Counts each key's events by the minute. Gives how many changelog records it had to read, and
    /// the table.
    async fn count(&self) -> Result<(u64, Vec<String>), Error> {
        let log = Log::open(self.0.join("log")).await?;
        let events: Topic<String, i64> = log.topic("events", Json).keys(Text);
        let counts: Topic<Windowed<String>, u64> = log.topic("counts", Json).keys(Json);
        let mut app = App::new("counting");
        app.state_directory(self.0.join("state")).add(
            (events.values(Start::Beginning))
                .key_by("by-parity", |number| ["even", "odd"][*number as usize % 2].to_owned())
                .window(Tumbling::minutes(1))
                .count("per-minute")
                .to(counts.sink()),
        );
        let restored = app.run_to_end(&log).await?.restored;
        let mut table = std::collections::BTreeMap::new();
        for row in
            counts.keyed(Start::Beginning.until(Until::End)).run_with(Sink::collect()).await?
        {
            table.insert(row.key().key().clone(), *row.value());
        }
        log.close().await?;
        Ok((restored, table.iter().map(|(key, count)| format!("{key} {count}")).collect()))
    }
}

enum Ending {
    Commit,
    Abort,
    None,
}

fn lines(numbers: std::ops::RangeInclusive<u32>) -> String {
    numbers.map(|number| format!("{number}\n")).collect()
}

async fn write(home: &Home<'_>) -> Result<(), Error> {
    let files = [
        ("log.yaml", DECLARED),
        ("connectors.toml", CONNECTORS),
        ("r.avsc", SCHEMA),
        ("r.jsonl", "{\"n\":7}\n"),
    ];
    files.into_iter().for_each(|(name, text)| home.append(name, text));
    home.cli("apply -f log.yaml");
    home.write_events(1..=10, Ending::Commit).await?;
    home.write_events(30..=40, Ending::Abort).await?;
    home.count().await?;
    home.cli("app save counting first");
    home.write_events(11..=20, Ending::Commit).await?;
    home.count().await?;
    home.cli("consume events --group readers --count 5");
    home.append("in.jsonl", &lines(1..=3));
    home.cli("connect run connectors.toml --until end");
    home.cli("produce typed r.jsonl --schema r.avsc --registry log");
    home.cli("backup backup");
    home.write_events(50..=55, Ending::None).await?;
    home.with_cluster(|flags| {
        home.cli(&format!("apply -f log.yaml {flags}"));
        home.cli(&format!("produce imported in.jsonl {flags}"));
    });
    Ok(())
}

async fn carry_on(home: &Home<'_>) -> Result<(), Error> {
    home.cli("data verify --data log");
    assert_eq!(home.cli("apply -f log.yaml --prune --dry-run"), "");
    assert_eq!(home.cli("consume events --until end"), lines(1..=20));
    assert_eq!(home.cli("consume events --group readers --until end"), lines(6..=20));
    assert_eq!(home.cli("consume typed --until end --registry log"), "{\"n\":7}\n");

    // The app goes on from its local state, from its changelog, and from its savepoint.
    home.write_events(21..=23, Ending::Commit).await?;
    assert_eq!(home.count().await?, (0, vec!["even 11".into(), "odd 12".into()]));
    fs::remove_dir_all(home.0.join("state"))?;
    home.write_events(24..=24, Ending::Commit).await?;
    assert_eq!(home.count().await?.1, ["even 12", "odd 12"]);
    home.cli("app rewind counting first");
    assert_eq!(home.count().await?.1, ["even 12", "odd 12"]);

    home.append("in.jsonl", &lines(4..=5));
    home.cli("connect run connectors.toml --until end");
    let pattern =
        format!("{}/out/imported/**/*.jsonl", glob::Pattern::escape(home.0.to_str().unwrap()));
    let archived =
        glob::glob(&pattern).unwrap().map(|path| fs::read_to_string(path.unwrap()).unwrap());
    assert_eq!(String::from_iter(archived), lines(1..=5));

    home.cli("restore backup --data restored");
    assert_eq!(
        home.cli("consume events --group readers --until end --log ./restored"),
        lines(6..=20)
    );

    home.with_cluster(|flags| {
        assert_eq!(home.cli(&format!("apply -f log.yaml --prune --dry-run {flags}")), "");
        home.cli(&format!("produce imported in.jsonl {flags}"));
        assert_eq!(
            home.cli(&format!("consume imported --until end {flags}")),
            lines(1..=3) + &lines(1..=5)
        );
    });
    Ok(())
}

fn fixtures() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/release/fixtures")
}

#[tokio::test(flavor = "multi_thread")]
async fn what_this_version_writes_would_serve_as_a_fixture() -> Result<(), Error> {
    let directory = tempfile::tempdir()?;
    write(&Home(directory.path())).await?;
    if std::env::var_os("MILLSTREAM_WRITE_FIXTURE").is_some() {
        let archive = fixtures().join(concat!(env!("CARGO_PKG_VERSION"), ".tar.gz"));
        // RocksDB's diary and a lock's socket name this machine's paths.
        let left_out = ["--exclude=LOG*", "--exclude=OPTIONS-*", "--exclude=*.sock"];
        run(
            Command::new("tar")
                .current_dir(&directory)
                .arg("-czf")
                .arg(archive)
                .args(left_out)
                .arg("."),
            0,
        );
    }
    carry_on(&Home(directory.path())).await
}

#[tokio::test(flavor = "multi_thread")]
async fn what_each_release_has_written_opens_and_carries_on() -> Result<(), Error> {
    assert!(fixtures().join("0.1.0.tar.gz").exists());
    for archive in fs::read_dir(fixtures())? {
        let (archive, directory) = (archive?.path(), tempfile::tempdir()?);
        println!("{}", archive.display());
        run(
            Command::new("tar")
                .current_dir(&directory)
                .arg("--no-same-owner")
                .arg("-xzf")
                .arg(archive),
            0,
        );
        carry_on(&Home(directory.path())).await?;
    }
    Ok(())
}
