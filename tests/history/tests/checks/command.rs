use std::io::Write;
use std::process::{Command, Stdio};

use millstream_history::Isolation::ReadCommitted;

use crate::start;

/// The exit code of `check-history`, and all that it printed.
fn run(input: &[u8]) -> (i32, String) {
    let mut child = Command::new(env!("CARGO_BIN_EXE_check-history"))
        .arg("/dev/stdin")
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    child.stdin.take().unwrap().write_all(input).unwrap();
    let output = child.wait_with_output().unwrap();
    let printed = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    (output.status.code().unwrap(), printed)
}

#[test]
fn passes_a_long_recorded_history_with_every_kind_of_operation() {
    let (history, writer, reader) = start();
    let mut log = Vec::new();
    reader.seek("a", 0);
    for round in 0..10_000 {
        let record = (2 * round, history.unique_value());
        let transaction = writer.begin();
        transaction.send("a", record.1).succeeded(record.0);
        transaction.commit_offset("group", "b", 1).succeeded();
        transaction.commit().succeeded();
        reader.polled(ReadCommitted, "a", [record]);
        reader.fetch_stable_offset("group", "b").returned(Some(1));
        log.push(record);
    }
    history.final_read("a", log);
    let mut lines = Vec::new();
    history.write_json_lines(&mut lines).unwrap();
    let expected = "10000 of 10000 sends acknowledged, 10000 of 10000 transactions committed, \
        10000 records polled, 10000 offset commits, 10000 offset fetches, \
        10000 records in the final read\n";
    assert_eq!(run(&lines), (0, expected.to_owned()));
}

#[test]
fn says_who_lost_what_and_where() {
    let (code, printed) = run(br#"
        {"type":"send","process":"p","partition":"a","value":7,"outcome":"succeeded","offset":0}
        {"type":"send","process":"p","partition":"a","value":8,"outcome":"unknown"}
        {"type":"final_read","partition":"a","records":[[1,8]],"ended":1}
    "#);
    let expected = "\nlost write: 1\n  \
        p's value 7 was acknowledged at offset 0 of a; reads reached offset 1 without it\n";
    assert_eq!(code, 1);
    assert!(printed.ends_with(expected), "{printed}");
}

#[test]
fn refuses_an_empty_history_and_names_a_line_that_it_cannot_read() {
    let misspelt = br#"{"type":"seek","process":"c","partition":"a","ofset":0}"#;
    for (input, expected) in
        [(&b"\n"[..], "no operations"), (misspelt, "/dev/stdin:1: unknown field `ofset`")]
    {
        let (code, printed) = run(input);
        assert_eq!(code, 2);
        assert!(printed.contains(expected), "{printed}");
    }
}
