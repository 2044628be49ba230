//! Copies between logs.

use std::process::Command;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use millstream::Log;
use millstream::client::{ProducerOptions, ProducerRecord};
use millstream::connect::{Config, Kind, built_in, conformance};
use serde_json::Value;

use crate::harness::{Job, assert_says, eventually, ids_of, kafka, numbered, stop};
use crate::programs::run;
use crate::servers::broker;

/// Each partition's records, apart from their offsets.
fn records(job: &Job, topic: &str) -> Vec<Value> {
    let printed = job.try_cli(&format!("consume {topic} --until end --json"));
    let mut records = Vec::from_iter(printed.lines().map(|it| it.parse::<Value>().unwrap()));
    records.iter_mut().for_each(|record| record["offset"] = Value::Null);
    records.sort_by_key(|record| record["partition"].as_u64());
    records
}

#[test]
fn an_embedded_log_forwards_to_a_central_one_with_its_configs_and_groups() {
    let edge = Job::new();
    let (_broker, address) = broker(&edge.path("central"));
    let central = Job::on(&address);
    edge.cli("topic create t --partitions 3 --config cleanup.policy=compact --config delete.retention.ms=12345");
    edge.write("lines", "a=1\nb=2\nc=3\na=\n");
    edge.cli("produce t lines --key-separator = --tombstones --header h=v");
    let config = format!(
        "[sources.m]\ntype = 'mirror'\nto = '{address}'\ninclude = '*'\ngroups = 'g*'\npoll = '100ms'\ntasks = 2"
    );
    edge.run(&config, 0);
    assert_eq!((records(&central, "t").len(), records(&central, "t")), (4, records(&edge, "t")));
    assert_says(&central.cli("topic describe t").stdout, "12345");

    let worker = edge.start(&config);
    edge.cli("topic alter t --partitions 4");
    edge.cli("produce t lines --key-separator = --partition 3");
    // The copy gets a transaction marker after each part, so its offsets run ahead.
    for part in [0..10, 10..20] {
        edge.produce("u", numbered(part.clone()));
        eventually(|| central.values("u").len() as u64 == part.end);
    }
    eventually(|| records(&central, "t") == records(&edge, "t"));
    stop(worker);
    edge.cli("group reset g1 --topic u --to 15");
    edge.run(&config, 0);
    assert_eq!(
        Vec::from_iter(central.cli("consume u --group g1 --until end").stdout.lines()),
        numbered(15..20)
    );
    edge.run(&config, 0);
    assert_eq!(central.cli("consume u --group g1 --until end").stdout, "");
}

#[test]
fn a_log_is_not_mirrored_onto_itself_without_end() {
    let (job, config) =
        (Job::new(), "[sources.m]\ntype = 'mirror'\nfrom = './log'\ninclude = '*'\n");
    job.produce("t", ["1"]);
    assert_says(&job.run(config, 1), "both logs are the same one");
    for _ in 0..2 {
        job.run(&format!("{config}rename = 'copy.{{topic}}'"), 0);
    }
    assert_eq!((job.values("copy.t").len(), job.values("copy.copy.t").len()), (1, 0));
}

#[tokio::test(flavor = "multi_thread")]
async fn only_committed_records_are_copied_and_the_rest_show_as_lag() {
    let job = Job::new();
    job.produce("t", ["committed"]);
    let log = Log::open(job.path("log")).await.unwrap();
    let producer = log.client().producer(ProducerOptions::default().transactional_id("p"));
    let producer = producer.await.unwrap();
    producer.begin().unwrap();
    for _ in 0..3 {
        producer.send(ProducerRecord::to("t").value("aborted")).await.unwrap();
    }
    producer.flush().await.unwrap();
    let _worker = job.start("[sources.m]\ntype = 'mirror'\nto = './copy'\ninclude = 't'");
    let await_lag = |lag: u64| {
        eventually(|| {
            let status = job.try_cli("connect status m --json").parse::<Value>();
            status.is_ok_and(|status| status["tasks"][0]["lag"] == lag)
        })
    };
    await_lag(3);
    producer.abort().await.unwrap();
    job.produce("t", ["later"]);
    await_lag(0);
    Job::on(job.path("copy").to_str().unwrap()).await_values("t", &["committed", "later"]);
}

#[test]
#[ignore = "needs Apache Kafka"]
fn an_embedded_log_forwards_to_apache_kafka() {
    let (edge, central) = (Job::new(), Job::on(&kafka()));
    let topic = format!("edge-{}", fastrand::u32(..));
    edge.cli(&format!("topic create {topic} --partitions 3 --config retention.ms=123456789"));
    edge.write("lines", "a=1\nb=2\nc=3\na=\n");
    let config =
        format!("[sources.{topic}]\ntype = 'mirror'\nto = '{}'\ninclude = '*'", central.log);
    for count in [4, 8] {
        edge.cli(&format!("produce {topic} lines --key-separator = --tombstones --header h=v"));
        edge.run(&config, 0);
        eventually(|| records(&central, &topic).len() >= count);
        assert_eq!(records(&central, &topic), records(&edge, &topic));
    }
    assert_says(&central.cli(&format!("topic describe {topic}")).stdout, "123456789");
}

#[test]
fn the_mirror_conforms() {
    let job = Job::new();
    let (_broker, address) = broker(&job.path("original"));
    let original = Job::on(&address);
    original.cli("topic create t --partitions 3");
    original.produce("t", (0..300).map(|id| format!("{id}\t{id}")));
    let config = Config::new(Kind::Source, "m", "mirror").set("from", address).set("include", "t");
    let copied = tokio::runtime::Runtime::new().unwrap().block_on(conformance::source(
        &built_in(),
        &config,
        1,
    ));
    assert_eq!(copied.unwrap().len(), 300);
}

#[test]
#[ignore = "needs Apache Kafka"]
fn a_stock_consumer_group_moves_from_kafka_to_its_mirror_under_load_and_misses_nothing() {
    let (old, topic) = (Job::on(&kafka()), format!("moving-{}", fastrand::u32(..)));
    let (_broker, address) = broker(&old.path("new"));
    let new = Job::on(&address);
    let classpath = run(
        Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/kafka")).arg("classpath"),
        0,
    )
    .stdout;
    let consume = |log: &str, limit: [&str; 2]| {
        let mut java = Command::new("java");
        java.args([
            "-cp",
            classpath.trim(),
            "org.apache.kafka.tools.consumer.ConsoleConsumer",
            "--bootstrap-server",
            log,
        ]);
        java.args([
            "--topic",
            &topic,
            "--group",
            &topic,
            "--from-beginning",
            "--isolation-level",
            "read_committed",
        ]);
        ids_of(run(java.args(limit), 0).stdout.lines().filter(|line| line.starts_with('{')))
    };
    old.cli(&format!("topic create {topic} --partitions 3"));
    let config = format!(
        "[sources.m]\ntype = 'mirror'\nfrom = '{}'\ninclude = '{topic}'\ngroups = '{topic}'\npoll = '500ms'",
        old.log
    );
    let (mut mirror, has_moved) = (new.start(&config), AtomicBool::new(false));
    let (mut read, produced) = std::thread::scope(|scope| {
        let load = scope.spawn(|| {
            let mut rounds = (0..2000).take_while(|_| !has_moved.load(SeqCst));
            let produce = |round: u64| {
                old.produce(
                    &topic,
                    numbered(round * 100..round * 100 + 100).iter().map(|it| format!("{it}\t{it}")),
                )
            };
            rounds.by_ref().map(produce).count() as u64 * 100
        });
        let mut read = consume(&old.log, ["--max-messages", "1234"]);
        mirror.0.kill().unwrap();
        mirror = new.start(&config);
        eventually(|| {
            let group = new.try_cli(&format!("group describe {topic} --json"));
            let group = group.parse::<Value>().unwrap_or_default();
            let offsets = group["offsets"].as_array().into_iter().flatten();
            offsets.filter_map(|it| it["offset"].as_u64()).sum::<u64>() >= 1234
        });
        read.extend(consume(&address, ["--max-messages", "1000"]));
        has_moved.store(true, SeqCst);
        (read, load.join().unwrap())
    });
    eventually(|| records(&new, &topic) == records(&old, &topic));
    read.extend(ids_of(
        new.cli(&format!("consume {topic} --group {topic} --until end")).stdout.lines(),
    ));
    let repeats = read.len() as u64 - produced.min(read.len() as u64);
    read.sort_unstable();
    read.dedup();
    assert!(read == Vec::from_iter(0..produced), "{} of {produced}", read.len());
    // Without the translation it would read them all again.
    assert!(repeats < 1234, "{repeats} repeats");
    println!("{produced} records, of which {repeats} were read twice");
}
