//! `millstream consume`

use std::io::{BufRead, BufReader};

use millstream_log::Timestamp;
use rustix::process::Signal;
use serde_json::Value;

use crate::harness::{BINARY, Process, TestLog, Writer, numbered};

fn place(record: &Value) -> (u64, u64) {
    (record["partition"].as_u64().unwrap(), record["offset"].as_u64().unwrap())
}

fn sorted(mut records: Vec<Value>) -> Vec<Value> {
    records.sort_by_key(place);
    records
}

/// Three partitions, and a process that goes on appending to them.
fn busy_log() -> (TestLog, Writer) {
    let log = TestLog::new();
    log.run("topic create t --partitions 3").succeeded();
    let writer = Writer::start(&log, "produce t", "n");
    (log, writer)
}

#[test]
fn bounds_select_exactly_their_records() {
    let log = TestLog::new();
    log.run_with("produce t", numbered(0..10).join("\n")).succeeded();
    for (arguments, expected, cursor) in [
        ("--until end", 0..10, "0:10"),
        ("--from 3 --until 5", 3..5, "0:5"),
        ("--from 0:8 --until 0:9", 8..9, "0:9"),
        ("--from -2 --until end", 8..10, "0:10"),
        ("--from -99 --count 1", 0..1, "0:1"),
        ("--from 4 --count 0", 0..0, "0:4"),
        ("--from end --until end", 0..0, "0:10"),
        ("--from 1h --until end", 0..10, "0:10"),
        ("--until 2001-01-01", 0..0, "0:0"),
    ] {
        let ended = log.run(&format!("consume t {arguments}")).succeeded();
        assert_eq!((&ended.lines, ended.cursor()), (&numbered(expected), cursor), "{arguments}");
    }
    log.run("consume t --from yesterday").failed(2, "an age such as 2h");
    log.run("consume missing")
        .failed(1, "topic missing does not exist; check its name, or add --wait-for-topic");
}

#[test]
fn a_topic_that_is_waited_for_is_read_whole() {
    let log = TestLog::new();
    let waiting = log.spawn("consume t --wait-for-topic --from end --count 2");
    assert_eq!(waiting.note_after("Waiting for topic "), "t");
    log.run_with("produce t", "a\nb").succeeded();
    assert_eq!([waiting.line(), waiting.line()], ["a", "b"]);
    waiting.wait().succeeded();
}

#[test]
fn an_offset_gives_the_records_from_there_on_while_another_process_writes() {
    let log = TestLog::new();
    let owner = log.spawn_owner();
    let writer = Writer::start(&log, "produce t", "n");
    while owner.line() != "n 500" {}
    let ended = log.run("consume t --from 301 --count 5000").succeeded();
    assert!(ended.lines.into_iter().eq((300..5300).map(|number| format!("n {number}"))));
    writer.finish();
}

#[test]
fn cursors_resume_without_gaps_or_repeats_while_another_process_writes() {
    let (log, writer) = busy_log();
    let mut random = fastrand::Rng::with_seed(3);
    let (mut cursor, mut seen) = ("beginning".to_owned(), Vec::new());
    let mut resume = |bound: &str| {
        let ended = log.run(&format!("consume t --json --from {cursor} {bound}")).succeeded();
        seen.extend(ended.records());
        cursor = ended.cursor().into();
    };
    (0..8).for_each(|_| resume(&format!("--count {}", random.u32(1..700))));
    let written = writer.finish();
    resume("--until end");
    assert_eq!(seen.len() as u64, written);
    assert!(sorted(seen) == sorted(log.run("consume t --json --until end").records()));
}

#[test]
fn a_time_gives_the_records_from_there_on_while_another_process_writes() {
    let (log, writer) = busy_log();
    let early = log.run("consume t --json --count 3000").succeeded();
    let millis = |record: &Value| record["timestamp"].as_i64().unwrap();
    let records = early.records();
    let from = millis(&records[records.len() / 2]);
    let time = Timestamp::from_millis(from);
    let ended = log.run(&format!("consume t --json --from {time} --count 4000")).succeeded();
    writer.finish();
    let mut expected = log.run(&format!("consume t --json --until {}", ended.cursor())).records();
    expected.retain(|record| millis(record) >= from);
    assert!(sorted(ended.records()) == sorted(expected));
}

#[test]
fn ctrl_c_prints_the_cursor() {
    let log = TestLog::new();
    assert_eq!(log.spawn_owner().stop(Signal::INT).succeeded().cursor(), "0:1");
}

#[test]
fn a_closed_pipe_ends_it_quietly_even_when_nothing_more_comes() {
    let log = TestLog::new();
    log.run_with("produce t", "only").succeeded();
    let (reader, writer) = std::io::pipe().unwrap();
    let process = Process::start(log.program(BINARY).args(["consume", "t"]).stdout(writer));
    assert_eq!(BufReader::new(reader).lines().next().unwrap().unwrap(), "only");
    assert_eq!(process.wait().succeeded().notes, "");
}

#[test]
fn an_owner_whose_output_is_not_read_still_serves_others() {
    let log = TestLog::new();
    log.run_with("produce t", numbered(0..100_000).join("\n")).succeeded();
    let owner = log.spawn("consume t");
    assert_eq!(owner.line(), "0");
    log.run_with("produce other", "x").succeeded();
}
