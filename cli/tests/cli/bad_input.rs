//! Input, directories and disks that are not as they should be.

use std::fs;
use std::net::TcpListener;
use std::process::Command;

use crate::harness::{BINARY, Ended, Process, TestLog};

fn entries(log: &TestLog) -> Vec<String> {
    let entries = fs::read_dir(&log.path).unwrap();
    entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect()
}

#[test]
fn a_directory_that_is_not_a_log_is_left_untouched() {
    let log = TestLog::new();
    fs::create_dir(&log.path).unwrap();
    for (file, content, problem) in [
        ("thesis.tex", "", "is not a Millstream log"),
        ("millstream.toml", "listen = 'a:1'", "is not a Millstream log"),
        ("millstream.toml", "format_version = 2\nexpiry = 1", "format version 2"),
    ] {
        fs::write(log.path.join(file), content).unwrap();
        for command in ["produce t", "topic list", "serve --data log --listen 127.0.0.1:0"] {
            log.run_with(command, "x").failed(1, problem);
            assert_eq!(entries(&log), [file]);
        }
        fs::remove_file(log.path.join(file)).unwrap();
    }
}

#[test]
fn a_fresh_volume_counts_as_empty() {
    let log = TestLog::new();
    fs::create_dir_all(log.path.join("lost+found")).unwrap();
    fs::write(log.path.join(".DS_Store"), "").unwrap();
    log.run_with("produce t", "x").succeeded();
    assert_eq!(log.values("t"), ["x"]);
}

#[test]
fn commands_that_add_nothing_create_no_directory() {
    let log = TestLog::new();
    for command in ["consume t", "topic list", "topic describe t", "topic delete t", "group list"] {
        log.run(command).failed(1, "there is no log at");
    }
    log.run("produce t missing.txt").failed(1, "cannot read missing.txt");
    log.run("produce t --log data").failed(2, "./data for a directory, or data:9092");
    assert_eq!(fs::read_dir(log.root()).unwrap().count(), 0);
}

#[test]
fn a_cluster_that_does_not_answer_is_named() {
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = silent.local_addr().unwrap().to_string();
    TestLog::new().run(&format!("topic list --log {address} --timeout 300ms")).failed(1, &address);
}

#[test]
fn a_line_over_the_limit_is_refused_after_those_before_it() {
    let log = TestLog::new();
    log.run("topic create t --config max.message.bytes=2000").succeeded();
    for length in [1990, 5 << 20] {
        let input = format!("one\n\ntwo\n{}\nnever\n", "x".repeat(length));
        let ended = log.run_with("produce t", input).failed(1, "line 4 of standard input");
        ended.said("2,000 bytes").said("Appended 2 records");
    }
    assert_eq!(log.values("t"), ["one", "two", "one", "two"]);
}

#[test]
fn a_line_without_its_key_is_refused_after_those_before_it() {
    let log = TestLog::new();
    let ended = log.run_with("produce t --key-field id", "{\"id\":1}\n{}\n");
    ended.failed(1, r#"line 2 of standard input has no field "id""#).said("Appended 1 record to");
}

/// Far more than the disk has room for.
fn write_big_file(log: &TestLog) -> Vec<String> {
    let lines: Vec<_> = (0..24_000).map(|number| format!("{number:01000}")).collect();
    fs::write(log.root().join("big.txt"), lines.join("\n")).unwrap();
    lines
}

fn assert_acknowledged_lines_survive(log: &TestLog, ended: &Ended, lines: &[String]) {
    let appended: usize = ended.word_after("Appended ").replace(',', "").parse().unwrap();
    assert!((1..lines.len()).contains(&appended), "{}", ended.notes);
    assert!(log.values("t") == lines[..appended], "{}", ended.notes);
}

#[test]
fn a_file_that_cannot_grow_fails_the_append_and_loses_nothing_acknowledged() {
    let log = TestLog::new();
    let lines = write_big_file(&log);
    let script = r#"ulimit -f 8192 && exec "$0" produce t big.txt --timeout 3s"#;
    let ended = Process::start(log.program("/bin/sh").args(["-c", script, BINARY])).wait();
    assert_acknowledged_lines_survive(&log, &ended.failed(1, "File too large"), &lines);
    log.run_with("produce t", "more").succeeded();
}

#[test]
#[ignore = "needs the right to mount a tmpfs"]
fn a_full_disk_fails_the_append_and_loses_nothing_acknowledged() {
    struct Mounted<'a>(&'a TestLog);

    impl Drop for Mounted<'_> {
        fn drop(&mut self) {
            _ = Command::new("umount").arg(&self.0.path).status();
        }
    }

    let log = TestLog::new();
    let lines = write_big_file(&log);
    fs::create_dir(&log.path).unwrap();
    let tmpfs = ["-t", "tmpfs", "-o", "size=8m", "tmpfs"];
    assert!(Command::new("mount").args(tmpfs).arg(&log.path).status().unwrap().success());
    let _mounted = Mounted(&log);
    let ended = log.run("produce t big.txt --timeout 3s").failed(1, "no space left on the disk");
    assert_acknowledged_lines_survive(&log, &ended, &lines);
    log.run("topic delete t").succeeded();
    log.run_with("produce t", "room again").succeeded();
}
