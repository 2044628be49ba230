//! Slots, publications and what else is PostgreSQL's own.

use std::time::Duration;

use rustix::process::Signal;

use super::*;
use crate::harness::signal;
use crate::servers::broker;

#[test]
#[ignore = "starts PostgreSQL"]
fn large_values_and_partitions_come_as_the_replica_identity_allows() {
    let (server, job) = (Server::start("postgres"), Job::new());
    server.sql(
        "CREATE TABLE posts (id int PRIMARY KEY, title text, body text); ALTER TABLE posts ALTER body SET STORAGE EXTERNAL;
         INSERT INTO posts VALUES (1, 'a', repeat('x', 9000));
         CREATE TABLE orders (id int PRIMARY KEY) PARTITION BY RANGE (id);
         CREATE TABLE orders_1 PARTITION OF orders FOR VALUES FROM (0) TO (10); INSERT INTO orders VALUES (1)",
    );
    let sink = format!(
        "[sinks.k]\ntype = 'postgres'\nurl = '{}'\ntopics = 'db.*.posts'\ntable = 'copy'",
        server.url()
    );
    let config = source(&server, "exclude_tables = 'copy'") + &sink;
    job.run(&config, 0);
    server.sql(
        "UPDATE posts SET title = 'b';
         CREATE TABLE orders_2 PARTITION OF orders FOR VALUES FROM (10) TO (20); INSERT INTO orders VALUES (11)",
    );
    job.run(&config, 0);
    assert_eq!(server.sql("SELECT title, length(body) FROM copy"), "b|9000");
    server.sql("ALTER TABLE posts REPLICA IDENTITY FULL; UPDATE posts SET title = 'c'");
    job.run(&config, 0);

    let posts = events(&job, "db.public.posts");
    assert_eq!(posts[1].row("before"), "null");
    assert_eq!(posts[1].value["after"]["body"], "__debezium_unavailable_value");
    assert_eq!(
        (&posts[2].value["before"]["title"], &posts[2].value["after"]["body"]),
        (&"b".into(), &"x".repeat(9000).into())
    );
    assert_eq!(story(&events(&job, "db.public.orders")), [r#"r {"id":1}"#, r#"c {"id":11}"#]);
    assert!(!job.cli("topic list").stdout.contains("orders_"));
}

#[test]
#[ignore = "starts PostgreSQL"]
fn check_gives_the_statements_that_let_a_plain_user_capture_over_tls() {
    let (server, job) = (Server::start("postgres"), Job::new());
    server.sql(
        "CREATE ROLE reader LOGIN PASSWORD 'p@ss'; CREATE TABLE visits (page text); INSERT INTO visits VALUES ('a');
         CREATE UNLOGGED TABLE scratch (id int PRIMARY KEY);
         CREATE TABLE private (id int PRIMARY KEY); ALTER TABLE private ENABLE ROW LEVEL SECURITY",
    );
    let as_reader = source(
        &server,
        &format!("tls_ca = '{}'", server.directory.path().join("ca.pem").display()),
    )
    .replace("test:open-sesame", "reader:p%40ss");
    // Publishing it would have broken the application's updates.
    assert_says(
        &job.run(&source(&server, "tables = 'visits'"), 1),
        "ALTER TABLE public.visits REPLICA IDENTITY FULL",
    );
    assert_eq!(
        server.sql("UPDATE visits SET page = 'b'; SELECT count(*) FROM pg_publication"),
        "0"
    );
    assert_says(
        &refusal(&job, &source(&server, "tables = 'vists'")),
        "vists, which matches no table",
    );

    let advice = refusal(&job, &as_reader);
    for part in ["REPLICATION", "GRANT SELECT", "SET LOGGED", "BYPASSRLS", "CREATE PUBLICATION"] {
        assert_says(&advice, part);
    }
    follow_advice(&server, &advice);
    job.cli("connect check c.toml");
    let worker = job.start(&as_reader);
    server.sql("INSERT INTO visits VALUES ('c')");
    eventually(|| events(&job, "db.public.visits").len() == 2);
    eventually(|| {
        server.sql("SELECT bool_and(ssl) FROM pg_stat_ssl JOIN pg_stat_replication USING (pid)")
            == "t"
    });

    job.write("c.toml", source(&server, ""));
    assert_says(
        &crate::programs::run(&mut job.command("connect release c.toml"), 1).stderr,
        "in use",
    );
    stop(worker);
    eventually(|| server.sql("SELECT active FROM pg_replication_slots") == "f");
    assert_says(
        &job.cli("connect release c.toml").stderr,
        "the slot millstream_s and the publication millstream_s",
    );
    assert_eq!(
        server
            .sql("SELECT FROM pg_publication UNION ALL SELECT FROM pg_replication_slots; SELECT 1"),
        "1"
    );
}

#[test]
#[ignore = "starts PostgreSQL"]
fn a_gap_stops_the_connector_until_it_may_copy_again() {
    let (server, job) = (Server::start("postgres"), Job::new());
    server.sql("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t SELECT generate_series(1, 9); CREATE TABLE filler (id int)");
    let config = source(&server, "tables = 't'");
    job.run(&config, 0);
    let fall_behind = [
        &["ALTER SYSTEM SET max_slot_wal_keep_size = 0", "SELECT pg_reload_conf()"][..],
        &["INSERT INTO filler VALUES (1); SELECT pg_switch_wal()", "CHECKPOINT"].repeat(3),
        &["ALTER SYSTEM RESET max_slot_wal_keep_size", "SELECT pg_reload_conf()"],
    ];
    for (statements, cause) in [
        (&["SELECT pg_drop_replication_slot('millstream_s')"][..], "is gone"),
        (
            &["SELECT pg_replication_slot_advance('millstream_s', pg_current_wal_lsn())"],
            "has been moved",
        ),
        (&["ALTER PUBLICATION millstream_s DROP TABLE t"], "the publication has left out"),
        (
            &[
                "ALTER PUBLICATION millstream_s DROP TABLE t; ALTER PUBLICATION millstream_s ADD TABLE t",
            ],
            "the publication has left out",
        ),
        (
            &[
                "ALTER PUBLICATION millstream_s SET (publish = 'insert')",
                "DELETE FROM t WHERE id = 9",
                "ALTER PUBLICATION millstream_s SET (publish = 'insert, update, delete, truncate')",
            ],
            "the publication has been altered",
        ),
        (&fall_behind.concat(), "max_slot_wal_keep_size"),
    ] {
        server.sql("DELETE FROM t WHERE id = (SELECT min(id) FROM t)");
        statements.iter().for_each(|statement| _ = server.sql(statement));
        let (before, said) = (job.values("db.public.t"), job.run(&config, 1));
        assert_says(&said, cause);
        assert_says(&said, "set `copy_after_gap = true`");
        assert_eq!(job.values("db.public.t"), before);
        job.run(&format!("{config}copy_after_gap = true"), 0);
        assert_eq!(
            replayed(&events(&job, "db.public.t"), "id"),
            stored(&server, "t", "id"),
            "{cause}"
        );
    }

    // Only its user can tell that an alteration was harmless.
    server.sql("ALTER PUBLICATION millstream_s SET (publish_via_partition_root = true); INSERT INTO t VALUES (10)");
    let (said, advice) = (job.run(&config, 1), "connect offsets s --set publication=");
    assert_says(&said, advice);
    job.cli(advice);
    job.run(&config, 0);
    assert_eq!(story(&events(&job, "db.public.t")).pop().unwrap(), r#"c {"id":10}"#);

    // Mending the publication does not bring back what it left out.
    server.sql("ALTER PUBLICATION millstream_s SET (publish = 'insert')");
    server.sql("DELETE FROM t");
    follow_advice(&server, &job.run(&config, 1));
    assert_says(&job.run(&config, 1), "the publication has left out changes of public.t");
}

#[test]
#[ignore = "starts PostgreSQL 18"]
fn keys_hold_in_odd_tables() {
    let (server, job) = (Server::start("postgres18"), Job::new());
    server.sql(
        "CREATE SCHEMA ext; CREATE EXTENSION citext SCHEMA ext; CREATE TABLE words (word ext.citext PRIMARY KEY, n int);
         INSERT INTO words SELECT chr(97 - n % 2 * 32 + n / 10) || n, n FROM generate_series(0, 199) n;
         CREATE TABLE whole (id int PRIMARY KEY); ALTER TABLE whole REPLICA IDENTITY FULL;
         CREATE TABLE parts (id int PRIMARY KEY, body text STORAGE EXTERNAL) PARTITION BY RANGE (id);
         CREATE TABLE part PARTITION OF parts DEFAULT; ALTER TABLE parts REPLICA IDENTITY FULL;
         INSERT INTO parts VALUES (1, repeat('x', 9000));
         CREATE TABLE visits (page text) PARTITION BY LIST (page); CREATE TABLE visit PARTITION OF visits DEFAULT",
    );
    let config = source(&server, "");
    let advice = refusal(&job, &config);
    assert_says(&advice, "a partition of public.parts logs only its key");
    follow_advice(
        &server,
        &String::from_iter(advice.split_inclusive('\n').filter(|it| it.contains("visit"))),
    );
    job.run(&config, 0);
    assert_eq!(replayed(&events(&job, "db.public.words"), "n"), Vec::from_iter(0..200));

    server.sql(
        "INSERT INTO whole VALUES (1); DROP TABLE whole; UPDATE parts SET id = 2;
         INSERT INTO visits VALUES ('a'); DELETE FROM visits",
    );
    job.run(&config, 0);
    assert_eq!(events(&job, "db.public.whole")[0].key.as_deref(), Some(r#"{"id":1}"#));
    let moved = events(&job, "db.public.parts").pop().unwrap();
    assert_eq!(moved.value["after"]["body"], "__debezium_unavailable_value");
    assert_eq!(events(&job, "db.public.visits")[1].row("before"), r#"{"page":"a"}"#);
}

#[test]
#[ignore = "starts PostgreSQL 18"]
fn it_leaves_alone_what_is_locked_or_is_not_its_own() {
    let (server, job) = (Server::start("postgres18"), Job::new());
    server.sql(
        "CREATE TABLE t (id int PRIMARY KEY); CREATE TABLE old (id int PRIMARY KEY); CREATE TABLE new (id int PRIMARY KEY);
         INSERT INTO new VALUES (7); CREATE PUBLICATION theirs FOR TABLE t",
    );
    let published = |name: &str| {
        server.sql(&format!("SELECT string_agg(tablename, ' ' ORDER BY tablename) FROM pg_publication_tables WHERE pubname = '{name}'"))
    };
    let guest = Job::new();
    guest.run(&source(&server, "publication = 'theirs'\npublish = false"), 0);
    guest.cli("connect release c.toml");
    assert_eq!(published("theirs"), "t");

    job.run(&source(&server, "tables = 't,old'"), 0);
    let waits = "DO $$ BEGIN WHILE NOT EXISTS (SELECT FROM t WHERE id = 2) LOOP PERFORM pg_sleep(0.05); END LOOP; END $$";
    std::thread::scope(|scope| {
        scope.spawn(|| {
            server.sql(&format!("SET statement_timeout = '2min'; BEGIN; LOCK new; {waits}; COMMIT"))
        });
        eventually(|| {
            server.sql("SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'PgSleep'") == "1"
        });
        server.sql("INSERT INTO t VALUES (1)");
        let said = job.run(&source(&server, "tables = 't,new'"), 0);
        server.sql("INSERT INTO t VALUES (2)");
        assert_says(&said, "public.new waits to be published");
        assert_eq!(replayed(&events(&job, "db.public.t"), "id"), [1]);
    });
    job.run(&source(&server, "tables = 't,new'"), 0);
    assert_eq!(replayed(&events(&job, "db.public.new"), "id"), [7]);
    assert_eq!(published("millstream_s"), "new t");

    server.sql("CREATE DATABASE other");
    job.write("c.toml", source(&server, "").replace("/test'", "/other'"));
    job.cli("connect release c.toml");
    assert_eq!(server.sql("SELECT slot_name FROM pg_replication_slots"), "millstream_s");
}

#[test]
#[ignore = "starts PostgreSQL 18"]
fn a_slot_fails_over_and_advances_while_only_other_tables_change() {
    let (server, job) = (Server::start("postgres18"), Job::new());
    server.sql("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1); CREATE TABLE other (id int)");
    let worker = job.start(&source(&server, "tables = 't*'"));
    eventually(|| events(&job, "db.public.t").len() == 1);
    assert_eq!(server.sql("SELECT failover FROM pg_replication_slots"), "t");
    server.sql("INSERT INTO other SELECT generate_series(1, 50000)");
    let end = server.sql("SELECT pg_current_wal_lsn()");
    eventually(|| {
        server.sql(&format!("SELECT confirmed_flush_lsn >= '{end}' FROM pg_replication_slots"))
            == "t"
    });
    eventually(|| figure(&job, "lag_bytes") == Some(0) && figure(&job, "wal_held_bytes").is_some());

    // A table that appears is found, and one that is not fit yet stops nothing.
    server.sql("CREATE TABLE two (id int PRIMARY KEY); INSERT INTO two VALUES (2); CREATE TABLE three (id int)");
    eventually(|| events(&job, "db.public.two").len() == 1);
    eventually(|| {
        job.try_cli("connect status").contains("ALTER TABLE public.three REPLICA IDENTITY FULL")
    });
    stop(worker);
    // It has stored all that it confirmed.
    job.run(&source(&server, "tables = 't'"), 0);
}

#[test]
#[ignore = "starts PostgreSQL"]
fn a_copy_that_is_not_from_its_slots_snapshot_repeats_nothing_and_waits_for_older_transactions() {
    let (server, job) = (Server::start("postgres"), Job::new());
    server.sql("CREATE TABLE t (id int); ALTER TABLE t REPLICA IDENTITY FULL; CREATE TABLE u (id int PRIMARY KEY); CREATE PUBLICATION p FOR TABLE t");
    server.sql("SELECT pg_create_logical_replication_slot('made', 'pgoutput')");
    server.sql("INSERT INTO t VALUES (1)");
    let config =
        |tables| source(&server, &format!("slot = 'made'\npublication = 'p'\ntables = '{tables}'"));
    job.run(&config("t"), 0);
    assert_eq!(story(&events(&job, "db.public.t")), [r#"r {"id":1}"#]);

    // It writes before its table is published, and commits after.
    let waits = "DO $$ BEGIN WHILE NOT EXISTS (SELECT FROM t WHERE id = 2) LOOP PERFORM pg_sleep(0.05); END LOOP; END $$";
    std::thread::scope(|scope| {
        scope.spawn(|| {
            server.sql(&format!(
                "SET statement_timeout = '2min'; BEGIN; INSERT INTO u VALUES (7); {waits}; COMMIT"
            ))
        });
        eventually(|| {
            server.sql("SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'PgSleep'") == "1"
        });
        let worker = job.start(&config("t,u"));
        eventually(|| job.try_cli("connect status").contains("a copy waits for transactions"));
        server.sql("INSERT INTO t VALUES (2)");
        eventually(|| replayed(&events(&job, "db.public.u"), "id") == [7]);
        stop(worker);
    });
}

#[test]
#[ignore = "starts PostgreSQL"]
fn a_huge_transaction_waits_for_a_frozen_log_in_little_memory() {
    const ROWS: usize = 200_000;
    let (server, data) = (Server::start("postgres"), tempfile::tempdir().unwrap());
    let (log, address) = broker(data.path());
    let job = Job::on(&address);
    server.sql("CREATE TABLE t (id int PRIMARY KEY, body text); INSERT INTO t VALUES (0, '')");
    server.sql("ALTER ROLE test SET wal_sender_timeout = '3s'");
    let worker = job.start(&source(
        &server,
        "transaction_size = '1MiB'\nnew_topics.config.'cleanup.policy' = 'delete'",
    ));
    let sender = || {
        server.sql(
            "SELECT pid FROM pg_stat_replication WHERE state = 'streaming' OR state = 'catchup'",
        )
    };
    eventually(|| !sender().is_empty() && job.values("db.public.t").len() == 1);
    let kibibytes = |field: &str| {
        let status = std::fs::read_to_string(format!("/proc/{}/status", worker.0.id())).unwrap();
        let line = status.lines().find(|line| line.starts_with(field)).unwrap();
        line.split_whitespace().nth(1).unwrap().parse::<u64>().unwrap()
    };
    let first = sender();

    signal(&log, Signal::STOP);
    server.sql(&format!(
        "INSERT INTO t SELECT n, repeat('x', 500) FROM generate_series(1, {ROWS}) n"
    ));
    std::thread::sleep(Duration::from_secs(6));
    let (memory, second) = (kibibytes("RssAnon"), sender());
    signal(&log, Signal::CONT);
    assert!(memory < 70_000, "{memory} KiB for 200 MB of events");
    assert_eq!(first, second, "the server has dropped the connection");
    let end = server.sql("SELECT pg_current_wal_lsn()");
    eventually(|| {
        server.sql(&format!("SELECT confirmed_flush_lsn >= '{end}' FROM pg_replication_slots"))
            == "t"
    });
    let read: Value = job.cli("bench consume --topic db.public.t --json").stdout.parse().unwrap();
    assert_eq!(read["records"], ROWS + 1);
}

#[test]
#[ignore = "starts PostgreSQL"]
fn a_later_copy_without_a_key_ends_though_its_table_grows_and_locks_wait_for_it() {
    let (server, job) = (Server::start("postgres"), Job::new());
    server.sql("CREATE TABLE t (id int PRIMARY KEY)");
    job.run(&source(&server, "tables = 't'"), 0);
    server.sql("CREATE TABLE visits AS SELECT generate_series(1, 2000) AS id; ALTER TABLE visits REPLICA IDENTITY FULL");
    let worker = job.start(&source(&server, "snapshot_rate = 400\ntransaction_size = '1KiB'"));
    eventually(|| !job.values("db.public.visits").is_empty());
    // At that rate, its new pages would take longer than the test may.
    server.sql("BEGIN; INSERT INTO visits SELECT generate_series(1, 1000000); ROLLBACK");
    std::thread::scope(|scope| {
        let index = scope.spawn(|| server.sql("CREATE INDEX CONCURRENTLY ON visits (id)"));
        let waiting = "SELECT count(*) FROM pg_locks WHERE NOT granted";
        eventually(|| index.is_finished() || server.sql(waiting) != "0");
        server.sql("SET lock_timeout = '1min'; ALTER TABLE visits ADD COLUMN n int");
    });
    eventually(|| job.values("db.public.visits").len() == 2000);
    stop(worker);
}
