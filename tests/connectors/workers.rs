//! Two workers, of which one is killed and one frozen.

use std::collections::BTreeSet;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use rustix::process::Signal;
use serde_json::json;

use crate::harness::{Job, eventually, ids_of, kafka, numbered, signal};
use crate::rest::Api;
use crate::servers::{Server, broker};

fn through_a_kill_and_a_freeze(log: &str) {
    let (job, database, name) =
        (Job::on(log), Server::start("postgres"), format!("w{}", fastrand::u32(..)));
    let (first, mut second) = (Api::start(&job, &name), Api::start(&job, &name));
    let put = |suffix, config| {
        first.send(&format!("PUT /connectors/{name}-{suffix}/config"), config, 201)
    };
    for file in ["a", "b"] {
        job.write(&format!("{file}.jsonl"), "");
        put(
            file,
            json!({ "connector.class": "file-source", "path": format!("{file}.jsonl"), "topic": name, "new_topics.partitions": 4 }),
        );
    }
    put(
        "db",
        json!({ "connector.class": "postgres", "url": database.url(), "topics": name, "table": "t", "tasks.max": 2 }),
    );
    put(
        "lake",
        json!({ "connector.class": "object-store-sink", "url": "lake", "topics": name, "flush_after": "300ms", "tasks.max": 2 }),
    );

    let rows = || {
        database.try_sql("SELECT count(*) FROM t").map_or(0, |count| count.parse::<u64>().unwrap())
    };
    let await_progress = |api: &Api, workers: &[&String]| {
        eventually(|| {
            let all = api.call("GET /connectors?expand=status", 200);
            let tasks = Vec::from_iter(
                all.as_object()
                    .unwrap()
                    .values()
                    .flat_map(|it| it["status"]["tasks"].as_array().unwrap()),
            );
            let owners =
                BTreeSet::from_iter(tasks.iter().map(|task| task["worker_id"].as_str().unwrap()));
            tasks.len() == 6
                && tasks.iter().all(|task| task["state"] == "RUNNING")
                && owners == workers.iter().map(|it| it.as_str()).collect()
        });
        let before = rows();
        eventually(|| rows() > before + 500);
    };
    let is_over = AtomicBool::new(false);
    let written = std::thread::scope(|scope| {
        let writer = scope.spawn(|| {
            let write = |round: u64| {
                job.append(
                    ["a.jsonl", "b.jsonl"][round as usize % 2],
                    &(numbered(round * 10..round * 10 + 10).join("\n") + "\n"),
                );
                std::thread::sleep(Duration::from_millis(20));
            };
            (0..10_000).take_while(|_| !is_over.load(SeqCst)).map(write).count() as u64 * 10
        });
        await_progress(&first, &[&first.address, &second.address]);
        signal(&first.process, Signal::STOP);
        await_progress(&second, &[&second.address]);
        signal(&first.process, Signal::CONT);
        await_progress(&second, &[&first.address, &second.address]);
        // A new count shares the partitions out differently.
        first.send(&format!("PATCH /connectors/{name}-db/config"), json!({ "tasks.max": 3 }), 200);
        first.send(
            &format!("PATCH /connectors/{name}-lake/config"),
            json!({ "tasks.max": 1 }),
            200,
        );
        await_progress(&second, &[&first.address, &second.address]);
        second.process.0.kill().unwrap();
        await_progress(&first, &[&first.address]);
        is_over.store(true, SeqCst);
        writer.join().unwrap()
    });
    eventually(|| rows() >= written && job.lines_in("lake").len() as u64 >= written);
    assert_eq!(
        database.sql("SELECT count(*), count(DISTINCT id) FROM t"),
        format!("{written}|{written}")
    );
    assert!(ids_of(job.values(&name)) == Vec::from_iter(0..written));
    assert!(ids_of(job.lines_in("lake")) == Vec::from_iter(0..written));
}

#[test]
#[ignore = "starts PostgreSQL"]
fn tasks_move_and_no_record_is_lost_or_repeated_on_millstream() {
    let data = tempfile::tempdir().unwrap();
    let (_broker, address) = broker(data.path());
    through_a_kill_and_a_freeze(&address);
}

#[test]
#[ignore = "starts PostgreSQL, and needs Apache Kafka"]
fn tasks_move_and_no_record_is_lost_or_repeated_on_apache_kafka() {
    through_a_kill_and_a_freeze(&kafka());
}
