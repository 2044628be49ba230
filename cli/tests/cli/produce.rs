//! `millstream produce`

use std::collections::BTreeMap;
use std::io::Write;

use flate2::write::GzEncoder;
use rustix::process::Signal;
use serde_json::json;

use crate::harness::{TestLog, numbered};

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn a_file_gives_the_same_records_however_it_was_saved() {
    let log = TestLog::new();
    let windows = "\u{feff}né\r\n\r\n  \r\ntwo\r\n";
    let utf16le: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let utf16be = windows.encode_utf16().flat_map(u16::to_be_bytes).collect();
    let joined = [gzip("né\n".as_bytes()), gzip(b"two\n")].concat();
    let files = ["né\ntwo".into(), windows.into(), gzip(&utf16le), utf16le, utf16be, joined];
    for file in &files {
        std::fs::write(log.root().join("lines"), file).unwrap();
        log.run("produce t lines").succeeded().said("Appended 2 records to t");
    }
    assert_eq!(log.values("t"), ["né", "two"].repeat(files.len()));
}

#[test]
fn what_cannot_be_read_as_lines_is_refused_by_name() {
    let log = TestLog::new();
    log.run_with("produce t", b"PK\x03\x04").failed(1, "zip archive");
    log.run_with("produce t", "one\rtwo\r").failed(1, "end in CR alone");
    let whole = gzip(numbered(0..1000).join("\n").as_bytes());
    let ended = log.run_with("produce t", &whole[..whole.len() / 2]);
    let ended = ended.failed(1, "cannot read standard input");
    assert_eq!(log.values("t"), numbered(0..ended.word_after("Appended ").parse().unwrap()));
}

#[test]
fn keys_headers_and_binary_values_come_back_as_json() {
    let log = TestLog::new();
    let arguments = "produce t --key-separator : --header h=1 --header h=2 --tombstones";
    log.run_with(arguments, b"k:\xff\x00\ngone:\n").succeeded();
    let records = log.run("consume t --json --until end").succeeded().records();
    let expected = json!({
        "topic": "t", "partition": 0, "offset": 0, "timestamp": records[0]["timestamp"].as_i64(),
        "key": "k", "value": null, "value_base64": "/wA=",
        "headers": [{"key": "h", "value": "1"}, {"key": "h", "value": "2"}],
    });
    assert_eq!(records[0], expected);
    assert_eq!((&records[1]["value"], records[1].get("value_base64")), (&json!(null), None));
}

#[test]
fn a_key_goes_to_the_partition_that_java_picks() {
    let log = TestLog::new();
    log.run("topic create t --partitions 7").succeeded();
    log.run_with("produce t --key-field id", "{\"id\":21}\n{\"id\":\"foobar\"}").succeeded();
    let records = log.run("consume t --json --until end").succeeded().records();
    let found: BTreeMap<_, _> =
        records.iter().map(|r| (r["key"].as_str().unwrap(), r["partition"].as_i64())).collect();
    // Murmur2 hashes from Kafka's own tests.
    let partition = |hash: i64| Some((hash & 0x7fff_ffff) % 7);
    assert_eq!(
        found,
        [("21", partition(-973_932_308)), ("foobar", partition(-790_332_482))].into()
    );
    log.run_with("produce t --partition 7", "x").failed(1, "has 7 partitions");
}

#[test]
fn every_codec_round_trips() {
    let log = TestLog::new();
    let lines = numbered(0..2000);
    for codec in ["gzip", "snappy", "lz4", "zstd"] {
        log.run_with(&format!("produce {codec} --compression {codec}"), lines.join("\n"))
            .succeeded();
        assert_eq!(log.values(codec), lines);
    }
}

#[test]
fn a_slow_pipe_is_sent_line_by_line_until_ctrl_c() {
    let log = TestLog::new();
    let follower = log.spawn_owner();
    let mut producer = log.spawn("produce t");
    for line in ["a", "b"] {
        producer.write(format!("{line}\n"));
        assert_eq!(follower.line(), line);
    }
    producer.signal(Signal::INT);
    assert_eq!(producer.note_after("Appended "), "2 records to t");
    producer.wait().succeeded();
}
