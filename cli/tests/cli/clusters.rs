//! The same commands against `millstream serve` and against Apache Kafka.

use serde_json::{Value, json};

use crate::harness::{TestLog, numbered};

/// Kafka applies a change of configs a moment after it answers.
const MAX_LOOKS: usize = 200;

#[test]
fn commands_work_on_our_broker() {
    let home = TestLog::new();
    let server = home.spawn("serve --data log --listen 127.0.0.1:0");
    use_every_command(&TestLog::at(&server.next_address()));
}

#[test]
#[ignore = "needs Apache Kafka at MILLSTREAM_TEST_KAFKA"]
fn commands_work_on_apache_kafka() {
    let address = std::env::var("MILLSTREAM_TEST_KAFKA").expect("set MILLSTREAM_TEST_KAFKA");
    use_every_command(&TestLog::at(&address));
}

fn use_every_command(log: &TestLog) {
    for session in [manage_a_topic, produce_and_consume, move_a_group, bench] {
        // Other tests share the Kafka.
        session(log, &format!("cli-{:x}", fastrand::u64(..)));
    }
}

fn lists(log: &TestLog, noun: &str, name: &str) -> bool {
    let listed = log.run(&format!("{noun} list --json")).json();
    listed.as_array().unwrap().iter().any(|entry| entry["name"] == name)
}

fn manage_a_topic(log: &TestLog, t: &str) {
    log.run(&format!("topic create {t} --replicas 3")).failed(1, "3");
    log.run(&format!("topic create {t} --partitions 2 --config retention.ms=-1")).succeeded();
    log.run(&format!("topic create {t}")).failed(1, "exists");
    let changes = "--partitions 3 --config cleanup.policy=compact --unset retention.ms";
    log.run(&format!("topic alter {t} {changes}")).succeeded();
    let looks = std::iter::repeat_with(|| log.run(&format!("topic describe {t} --json")).json());
    let is_altered = |topic: &Value| topic["configs"] == json!({"cleanup.policy": "compact"});
    let topic = looks.take(MAX_LOOKS).find(is_altered).expect("the configs did not change");
    assert_eq!(topic["partitions"].as_array().unwrap().len(), 3);
    assert!(lists(log, "topic", t));
    log.run(&format!("topic delete {t}")).succeeded();
    assert!(!lists(log, "topic", t));
    log.run(&format!("consume {t}")).failed(1, "does not exist");
}

fn produce_and_consume(log: &TestLog, t: &str) {
    for (codec, first) in ["none", "gzip", "snappy", "lz4", "zstd"].into_iter().zip(0..) {
        let lines = numbered(first * 100..first * 100 + 100).join("\n");
        log.run_with(&format!("produce {t} --compression {codec}"), lines).succeeded();
    }
    log.run(&format!("topic trim {t} --to 50")).succeeded();
    for (bounds, expected, cursor) in [
        ("--until end", 50..500, "0:500"),
        ("--from 0:150 --until 250", 150..250, "0:250"),
        ("--from -2 --count 1", 498..499, "0:499"),
        ("--from 1h --count 3", 50..53, "0:53"),
    ] {
        let ended = log.run(&format!("consume {t} {bounds}")).succeeded();
        assert_eq!((&ended.lines, ended.cursor()), (&numbered(expected), cursor), "{bounds}");
    }
    log.run(&format!("consume {t} --from 49")).failed(1, "50");

    let follower = log.spawn(&format!("consume {t} --from 500 --json"));
    log.run_with(&format!("produce {t} --key-separator : --header h=1"), "k:v").succeeded();
    let record: Value = serde_json::from_str(&follower.line()).unwrap();
    let fields = ["offset", "key", "value", "headers"].map(|field| &record[field]);
    assert_eq!(json!(fields), json!([500, "k", "v", [{"key": "h", "value": "1"}]]));
}

fn move_a_group(log: &TestLog, name: &str) {
    let consume = |bound| log.run(&format!("consume {name} --group {name} {bound}")).succeeded();
    log.run_with(&format!("produce {name}"), numbered(0..10).join("\n")).succeeded();
    assert_eq!(consume("--count 3").lines, numbered(0..3));
    assert_eq!(log.run(&format!("group describe {name} --json")).json()["lag"], 7);
    assert_eq!(consume("--until end").lines, numbered(3..10));
    log.run(&format!("group reset {name} --topic {name} --to -2")).succeeded();
    assert_eq!(consume("--until end").lines, numbered(8..10));
    assert!(lists(log, "group", name));
    log.run(&format!("group delete {name}")).succeeded();
    log.run(&format!("group describe {name}")).failed(1, "does not exist");
}

fn bench(log: &TestLog, t: &str) {
    for (command, records) in [
        ("produce --count 300 --rate 5000 --partitions 3", 300),
        ("produce --count 700", 700),
        ("consume", 1000),
    ] {
        let report = log.run(&format!("bench {command} --topic {t} --json")).json();
        assert_eq!(json!([report["records"], report["bytes"]]), json!([records, records * 100]));
    }
}
