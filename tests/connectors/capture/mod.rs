//! Change data capture, from real servers.

mod chinook;
mod copies;
mod debezium;
mod mysql;
mod postgres;
mod rust;
mod types;

use std::collections::BTreeMap;

use serde_json::Value;

use crate::harness::{Job, assert_says, eventually, stop};
use crate::servers::Server;

/// Declares a test for each kind of server, of a function that takes one.
macro_rules! on_each_server {
    ($($test:ident),*) => {$(
        mod $test {
            crate::capture::on_each_server!(@ $test: postgres, mysql, mariadb);
        }
    )*};
    (@ $test:ident: $($kind:ident),*) => {$(
        #[test]
        #[ignore = "starts a database"]
        fn $kind() {
            super::$test(&crate::servers::Server::start(stringify!($kind)));
        }
    )*};
}
use on_each_server;

/// A connector file with the source `s`, whose topics start with `db`.
fn source(server: &Server, more: &str) -> String {
    let (kind, url) = (server.type_name(), server.url());
    format!("[sources.s]\ntype = '{kind}-cdc'\nurl = '{url}'\ntopic_prefix = 'db'\n{more}\n")
}

fn topic(server: &Server, table: &str) -> String {
    format!("db.{}.{table}", if server.is_postgres() { "public" } else { "test" })
}

#[derive(Debug)]
struct Event {
    offset: u64,
    key: Option<String>,
    /// Null in a tombstone.
    value: Value,
    text: String,
    headers: Value,
}

impl Event {
    fn op(&self) -> &str {
        self.value["op"].as_str().unwrap_or("-")
    }

    /// One of its rows, as it was written.
    fn row(&self, side: &str) -> String {
        let fields: BTreeMap<&str, &serde_json::value::RawValue> =
            serde_json::from_str(&self.text).unwrap();
        fields[side].get().into()
    }
}

/// None, if there is no such topic yet.
fn events(job: &Job, topic: &str) -> Vec<Event> {
    let event = |line: &str| {
        let record: Value = line.parse().unwrap();
        let text = record["value"].as_str().unwrap_or("null").to_owned();
        let (offset, key) =
            (record["offset"].as_u64().unwrap(), record["key"].as_str().map(Into::into));
        Event {
            offset,
            key,
            value: text.parse().unwrap(),
            text,
            headers: record["headers"].clone(),
        }
    };
    job.try_cli(&format!("consume {topic} --until end --json")).lines().map(event).collect()
}

/// Each event's `op` and new row.
fn story(events: &[Event]) -> Vec<String> {
    let told = |it: &Event| {
        if it.value.is_null() { "-".into() } else { format!("{} {}", it.op(), it.row("after")) }
    };
    events.iter().map(told).collect()
}

/// One whole-number column of the rows that replaying the events by key leaves, sorted.
fn replayed(events: &[Event], column: &str) -> Vec<i64> {
    let mut rows = BTreeMap::new();
    for event in events {
        let key = event.key.clone().unwrap_or(event.offset.to_string());
        match event.value["after"][column].as_i64() {
            _ if event.op() == "t" => rows.clear(),
            Some(value) => _ = rows.insert(key, value),
            None => _ = rows.remove(&key),
        }
    }
    let mut values = Vec::from_iter(rows.into_values());
    values.sort_unstable();
    values
}

fn stored(server: &Server, table: &str, column: &str) -> Vec<i64> {
    let values = server.sql(&format!("SELECT {column} FROM {table} ORDER BY 1"));
    values.lines().map(|value| value.parse().unwrap()).collect()
}

/// `(1), (2), …`, each made by `row`.
fn values(numbers: std::ops::Range<u32>, row: impl Fn(u32) -> String) -> String {
    Vec::from_iter(numbers.map(|number| format!("({})", row(number)))).join(", ")
}

/// What `connect check` prints of a connector file, which it must refuse.
fn refusal(job: &Job, config: &str) -> String {
    job.write("c.toml", config);
    crate::programs::run(&mut job.command("connect check c.toml"), 1).stdout
}

/// Runs every statement that `connect check` offers.
fn follow_advice(server: &Server, advice: &str) {
    for (_, statement) in advice.lines().filter_map(|line| line.split_once("run: ")) {
        server.sql(statement.split(", and ").next().unwrap());
    }
}

fn figure(job: &Job, name: &str) -> Option<u64> {
    job.try_cli("connect status s --json").parse::<Value>().ok()?["tasks"][0]["figures"][name]
        .as_u64()
}
