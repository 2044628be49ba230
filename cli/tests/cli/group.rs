//! `millstream group`, and `consume --group`

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::harness::{TestLog, numbered};

fn position(log: &TestLog) -> (Value, Value) {
    let group = log.run("group describe g --json").json();
    (group["offsets"][0]["offset"].clone(), group["offsets"][0]["lag"].clone())
}

#[test]
fn a_group_resumes_after_what_it_printed_and_can_be_moved() {
    let log = TestLog::new();
    log.run_with("produce t", numbered(0..10).join("\n")).succeeded();
    assert_eq!(log.run("consume t --group g --count 3").succeeded().lines, numbered(0..3));
    assert_eq!(position(&log), (json!(3), json!(7)));
    assert_eq!(log.run("consume t --group g --until end").succeeded().lines, numbered(3..10));

    log.run("group reset g --topic t --to beginning --dry-run").succeeded();
    assert_eq!(position(&log), (json!(10), json!(0)));
    log.run("group reset g --topic t --to -2").succeeded();
    assert_eq!(log.run("consume t --group g --until end").succeeded().lines, numbered(8..10));

    assert_eq!(log.run("group list --json").json()[0]["name"], "g");
    log.run("group delete g").succeeded();
    log.run("group describe g").failed(1, "does not exist");
}

#[test]
fn a_running_group_cannot_be_moved_and_commits_on_ctrl_c() {
    let log = TestLog::new();
    log.run_with("produce t", "x").succeeded();
    let member = log.spawn("consume t --group g");
    assert_eq!(member.line(), "x");
    log.run("group reset g --topic t --to 0").failed(1, "has 1 member");
    member.stop(Signal::INT).succeeded();
    assert_eq!(position(&log), (json!(1), json!(0)));
}

#[test]
fn a_killed_owner_has_left_its_group_before_the_next_one_serves() {
    let log = TestLog::new();
    log.run_with("produce t", "x").succeeded();
    let member = log.spawn("consume t --group g");
    assert_eq!(member.line(), "x");
    member.stop(Signal::KILL);
    log.run("group reset g --topic t --to 0").succeeded();
}

#[test]
fn a_cursor_moves_only_the_partitions_that_it_names() {
    let log = TestLog::new();
    log.run("topic create t --partitions 2").succeeded();
    for partition in 0..2 {
        log.run_with(&format!("produce t --partition {partition}"), "a\nb").succeeded();
    }
    log.run("group reset g --topic t --to end").succeeded();
    log.run("group reset g --topic t --to 0:1").succeeded();
    assert_eq!(log.run("consume t --group g --until end").succeeded().lines, ["b"]);
}

#[test]
fn a_group_overtaken_by_deletion_is_told_how_to_go_on() {
    let log = TestLog::new();
    log.run_with("produce t", numbered(0..10).join("\n")).succeeded();
    log.run("consume t --group g --count 2").succeeded();
    log.run("topic trim t --to 7").succeeded();
    assert_eq!(position(&log), (json!(2), json!(3)));
    log.run("consume t --group g --until end").failed(1, "--skip-deleted");
    let rest = log.run("consume t --group g --until end --skip-deleted");
    assert_eq!(rest.succeeded().lines, numbered(7..10));
}
