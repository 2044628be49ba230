//! On input that is in order, windows, joins and aggregates give the results of Kafka Streams.

mod cases;

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::process::Command;

use millstream::prelude::*;

use self::cases::{Compared, Results};
use crate::programs::run;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");
/// Each seed, and the partitions that Millstream has for it.
const RUNS: [(u64, u32); 3] = [(1, 2), (2, 3), (3, 5)];
const RECORDS: usize = 3000;
const CATALOG_RECORDS: usize = 150;

/// A record of an input topic, or of the output of the case that `topic` names.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Line {
    topic: String,
    key: String,
    value: Option<String>,
    time: i64,
}

impl Line {
    fn parse(line: &str) -> Self {
        let [topic, key, value, time] = line.split(' ').collect::<Vec<_>>()[..] else {
            panic!("{line:?} is not a record");
        };
        let value = (value != "-").then(|| value.to_owned());
        Self { topic: topic.into(), key: key.into(), value, time: time.parse().unwrap() }
    }

    fn print(&self) -> String {
        let Self { topic, key, value, time } = self;
        format!("{topic} {key} {} {time}\n", value.as_deref().unwrap_or("-"))
    }
}

/// No two records have the same time or value. A few keys are busy, so that their records often
/// fall exactly on the edge of a window. The global table comes first, since a join with it takes
/// no account of time.
fn input(seed: u64) -> Vec<Line> {
    let (mut random, mut time) = (fastrand::Rng::with_seed(seed), 1_600_000_000_000);
    let line = |number| {
        time += random.i64(1..4);
        let topic = match number {
            ..CATALOG_RECORDS => "catalog",
            _ => ["left", "left", "right", "rows", "others"][random.usize(..5)],
        };
        let keys = if random.bool() { 3 } else { 100 };
        let is_deleted = !matches!(topic, "left" | "right") && random.u8(..4) == 0;
        let value = (!is_deleted).then(|| number.to_string());
        Line { topic: topic.into(), key: format!("k{}", random.u32(..keys)), value, time }
    };
    (0..RECORDS).map(line).collect()
}

/// Every case's output for each of the runs, from one JVM.
fn on_kafka_streams(cases: &[&str]) -> [Vec<Line>; RUNS.len()] {
    let directory = tempfile::tempdir().unwrap();
    let files = RUNS.map(|(seed, _)| {
        let file = directory.path().join(seed.to_string());
        fs::write(&file, input(seed).iter().map(Line::print).collect::<String>()).unwrap();
        file
    });
    let jars = run(Command::new(Path::new(ROOT).join("scripts/kafka")).arg("classpath"), 0).stdout;
    let mut java = Command::new("java");
    java.args(["-XX:TieredStopAtLevel=1", "-Dorg.slf4j.simpleLogger.defaultLogLevel=error"]);
    java.args(["-cp", jars.trim(), &format!("{ROOT}/tests/examples/kafka_streams/Reference.java")]);
    run(java.arg(cases.join(",")).args(&files), 0);
    let read = |file: &Path| fs::read_to_string(file.with_extension("out")).unwrap();
    files.map(|file| read(&file).lines().map(Line::parse).collect())
}

async fn load(input: &[Line], partitions: u32) -> Log {
    let (log, mut topics) = (Log::in_memory().await.unwrap(), BTreeMap::<_, Vec<_>>::new());
    for Line { topic, key, value, time } in input.iter().cloned() {
        let record = match value {
            Some(value) => NewRecord::new(key, value),
            None => NewRecord::tombstone(key),
        };
        topics.entry(topic).or_default().push(record.timestamp(Timestamp::from_millis(time)));
    }
    for (name, records) in topics {
        log.create_topic(NewTopic::new(&name).partitions(partitions)).await.unwrap();
        let topic: Topic<String, String> = log.topic(&name, Text).keys(Text);
        Source::from_iter(records).run_with(topic.sink()).await.unwrap();
    }
    log
}

async fn on_millstream(log: &Log, case: &str, results: Results) -> Vec<Line> {
    let output: Topic<String, String> = log.topic(&format!("{case}-out"), Text).keys(Text);
    let summary = App::new(case).add(results.to(output.sink())).drain(log).await;
    assert_eq!(summary.unwrap_or_else(|error| panic!("{case}: {error:#}")).late, 0, "{case}");
    let records = output.records(Start::Beginning.until(Until::End)).run_with(Sink::collect());
    let line = |record: Record<String, String>| {
        let (time, (key, value)) = (record.timestamp().as_millis(), record.into_parts());
        Line { topic: case.into(), key: key.unwrap(), value, time }
    };
    records.await.unwrap().into_iter().map(line).collect()
}

/// What is compared of the output, in a fixed order.
fn settled(mut output: Vec<Line>, compared: Compared) -> Vec<Line> {
    if compared != Compared::Events {
        output.iter_mut().for_each(|line| line.time = 0);
    }
    if matches!(compared, Compared::Rows | Compared::Groups) {
        let latest = BTreeMap::from_iter(output.into_iter().map(|line| (line.key.clone(), line)));
        output = latest.into_values().filter(|line| line.value.is_some()).collect();
    }
    output.sort();
    output
}

/// The first few of `lines` that `others` lacks.
fn only_in(lines: &[Line], others: &[Line]) -> String {
    let lacking = lines.iter().filter(|line| others.binary_search(line).is_err());
    lacking.take(5).map(Line::print).collect()
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Java and Maven, to run Kafka Streams"]
async fn results_equal_those_of_kafka_streams() {
    let names = Vec::from_iter(cases::all(&Log::in_memory().await.unwrap()).iter().map(|it| it.0));
    let mut differences = String::new();
    for ((seed, partitions), reference) in RUNS.into_iter().zip(on_kafka_streams(&names)) {
        let log = load(&input(seed), partitions).await;
        for (case, compared, results) in cases::all(&log) {
            let ours = settled(on_millstream(&log, case, results).await, compared);
            let theirs = reference.iter().filter(|line| line.topic == case).cloned().collect();
            let mut theirs = settled(theirs, compared);
            if compared == Compared::Groups {
                let emptied = theirs.extract_if(.., |line| line.value.as_deref() == Some("0"));
                assert!(emptied.count() > 0, "{case}, seed {seed}: no group lost all its rows");
            }
            if ours.is_empty() || ours != theirs {
                let (extra, missing) = (only_in(&ours, &theirs), only_in(&theirs, &ours));
                differences += &format!(
                    "\n{case}, seed {seed}: {} results here and {} there\n\
                     only here:\n{extra}only there:\n{missing}",
                    ours.len(),
                    theirs.len(),
                );
            }
        }
    }
    assert!(differences.is_empty(), "{differences}");
}
