//! `millstream serve`, and the other commands over TCP.

use rustix::process::Signal;

use crate::harness::{BINARY, Process, TestLog};

#[test]
fn a_served_directory_is_reached_by_address_and_by_path() {
    let log = TestLog::new();
    log.run_with("produce t", "embedded").succeeded();
    let server = log.spawn("serve --data log --listen a=127.0.0.1:0 --listen b=127.0.0.1:0");
    for address in [server.next_address(), server.next_address()] {
        log.run_with(&format!("produce t --log {address}"), "tcp").succeeded();
    }
    log.run_with("produce t", "attached").succeeded();
    let pid = format!("in use by pid {}", server.pid());
    log.run("serve --data log --listen 127.0.0.1:0").failed(1, &pid);
    server.stop(Signal::TERM).succeeded();
    assert_eq!(log.values("t"), ["embedded", "tcp", "tcp", "attached"]);
}

#[test]
fn flags_override_variables_which_override_the_file() {
    let log = TestLog::new();
    let file =
        "data = 'log'\nlisten = 'nowhere'\nnum.partitions = 2\nauto.create.topics.enable = false";
    std::fs::write(log.root().join("broker.toml"), file).unwrap();
    let mut command = log.program(BINARY);
    command.args(["serve", "--config", "broker.toml", "--listen", "127.0.0.1:0"]);
    command.env("MILLSTREAM_LISTEN", "nowhere").env("MILLSTREAM_NUM_PARTITIONS", "5");
    let server = Process::start(&mut command);
    server.next_address();
    log.run_with("produce t", "x").failed(1, "topic create t");
    log.run("topic create t").succeeded();
    assert_eq!(log.run("topic list --json").json()[0]["partitions"], 5);
}

#[test]
fn a_stopped_servers_directory_keeps_its_retention() {
    let log = TestLog::new();
    for (settings, retention) in [("--set log.retention.ms=-1", "-1"), ("", "604800000")] {
        let server = log.spawn(&format!("serve --data log --listen 127.0.0.1:0 {settings}"));
        server.next_address();
        server.stop(Signal::KILL);
        log.run("topic create t --if-not-exists").succeeded();
        let topic = log.run("topic describe t --json").json();
        assert_eq!(topic["inherited_configs"]["retention.ms"], retention);
    }
}

#[test]
fn bad_settings_are_refused_before_a_directory_is_made() {
    let log = TestLog::new();
    log.run("serve --data log --set num.partition=3").failed(2, "the nearest is num.partitions");
    log.run("serve --data log --advertise 0.0.0.0:9092").failed(2, "that others can dial");
    log.run("serve --data log --listen 9092").failed(2, "not HOST:PORT");
    assert!(!log.path.exists());
}
