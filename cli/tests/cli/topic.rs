//! `millstream topic`

use serde_json::json;

use crate::harness::{TestLog, numbered};

#[test]
fn a_topic_is_created_altered_and_deleted() {
    let log = TestLog::new();
    log.run("topic create t --partitions 2 --config retention.ms=-1").succeeded();
    log.run("topic create t").failed(1, "exists");
    log.run("topic create t --if-not-exists").succeeded();
    log.run("topic alter t --partitions 3 --config cleanup.policy=compact --unset retention.ms")
        .succeeded();
    let topic = log.run("topic describe t --json").json();
    assert_eq!(topic["partitions"].as_array().unwrap().len(), 3);
    assert_eq!(topic["configs"], json!({"cleanup.policy": "compact"}));
    assert_eq!(log.run("topic list --json").json()[0]["name"], "t");
    log.run("topic delete t").succeeded();
    assert_eq!(log.run("topic list --json").json(), json!([]));
    log.run("topic describe t").failed(1, "does not exist");
}

#[test]
fn trimming_deletes_exactly_the_records_before_a_position() {
    let log = TestLog::new();
    log.run_with("produce t", numbered(0..10).join("\n")).succeeded();
    log.run("topic trim t --to -3 --dry-run").succeeded();
    log.run("topic trim t --to 0:11 --dry-run").failed(1, "past the end; the latest is 10");
    log.run("topic trim t --to 4").succeeded();
    assert_eq!(log.values("t"), numbered(4..10));
    log.run("consume t --from 2 --until end").failed(1, "4");
}

#[test]
fn trimming_keeps_to_the_partitions_named() {
    let log = TestLog::new();
    log.run("topic create t --partitions 4").succeeded();
    for partition in 0..4 {
        log.run_with(&format!("produce t --partition {partition}"), partition.to_string())
            .succeeded();
    }
    log.run("topic trim t --to end --partition 2,4").failed(1, "partition 4");
    log.run("topic trim t --to end --partition 0,1 --partition 3").succeeded();
    assert_eq!(log.values("t"), ["2"]);
}

#[test]
fn mistakes_name_their_fix() {
    let log = TestLog::new();
    log.run("topic create t --config retention=1").failed(1, "retention.ms");
    log.run("topic create t --config retention.ms").failed(2, "KEY=VALUE");
    log.run("topic create t --replicas 3").failed(1, "3");
    log.run("topic create ../t").failed(1, "../t");
    log.run("topic alter t").failed(2, "--partitions");
    log.run("topic create t").succeeded();
    log.run("topic alter t --unset retention.m").failed(1, "the nearest is retention.ms");
    log.run("topic trim __consumer_offsets --to end").failed(1, "is internal");
}
