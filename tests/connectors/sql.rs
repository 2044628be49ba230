//! The database sinks, each against its real server.

use std::process::{Command, Stdio};

use millstream::connect::{Config, Kind, built_in, conformance};

use crate::fencing::a_stale_task_repeats_nothing;
use crate::harness::{Job, assert_says, eventually, numbered, stop};
use crate::programs::{Started, run};
use crate::servers::{PASSWORD, Server};

fn sink(server: &Server, name: &str, settings: &str) -> String {
    format!(
        "[sinks.{name}]\ntype = '{}'\nurl = '{}'\ntopics = '{name}*'\n{settings}\n",
        server.type_name(),
        server.url()
    )
}

fn event(table: &str, op: &str, id: u32, after: &str) -> String {
    let (table, before) = (
        serde_json::json!(table),
        if op == "d" { format!(r#"{{"id":{id}}}"#) } else { "null".into() },
    );
    format!(
        "{{\"id\":{id}}}\t{{\"before\":{before},\"after\":{after},\"source\":{{\"table\":{table}}},\"op\":\"{op}\"}}"
    )
}

fn tables_follow_plain_json(server: &Server) {
    let (job, config) = (Job::new(), sink(server, "plain", "key = 'id'"));
    job.produce(
        "plain",
        [
            r#"{"id":"a","n":1,"later":null}"#,
            r#"{"id":"A","n":9007199254740993}"#,
            r#"{"id":"gone","n":0}"#,
        ],
    );
    job.run(&config, 0);
    let long = "1234567890123456789012345678901234567.891";
    job.produce("plain", [format!("a\t{{\"id\":\"a\",\"n\":{long},\"later\":\"'); DROP\\\\ é\",\"o\":{{\"n\": 9007199254740993}}}}"), "gone\t".into()]);
    job.run(&config, 0);
    let expected =
        format!("A|9007199254740993|NULL|NULL\na|{long}|'); DROP\\ é|{{\"n\": 9007199254740993}}");
    assert_eq!(server.sql("SELECT id, n, later, o FROM plain ORDER BY id"), expected);

    job.produce("plain", [r#"{"id":"b","more":true}"#]);
    assert_says(
        &job.run(&(config + "add_columns = false"), 1),
        "`add_columns` is off; run: ALTER TABLE",
    );
}

fn a_poison_record_stops_the_sink_or_is_set_aside(server: &Server) {
    let job = Job::new();
    server
        .sql("CREATE TABLE poison (id int PRIMARY KEY CHECK (id <> 321), name varchar(3) UNIQUE)");
    job.produce("poison", numbered(0..500));
    assert_says(&job.run(&sink(server, "poison", ""), 1), "topic poison partition 0 offset 321: ");
    assert_eq!(server.sql("SELECT count(*) FROM poison"), "321");
    // None of these may be cut, rounded, or written over another row.
    job.produce(
        "poison",
        [
            r#"{"id":1,"name":"abc"}"#,
            r#"{"id":600,"name":"abc"}"#,
            r#"{"id":2,"name":"abcd"}"#,
            r#"{"id":2.5}"#,
        ],
    );
    job.run(&sink(server, "poison", "dead_letters = 'dead'"), 0);
    assert_eq!(server.sql("SELECT count(*), count(name), max(id) FROM poison"), "499|1|499");
    assert_eq!((job.values("dead").len(), &*job.values("dead")[0]), (4, r#"{"id":321}"#));
}

fn a_child_waits_for_its_parent_until_a_deadline(server: &Server) {
    let job = Job::new();
    server.sql("CREATE TABLE fk_parents (id int PRIMARY KEY, boss int, FOREIGN KEY (boss) REFERENCES fk_parents (id))");
    server.sql("CREATE TABLE fk_children (id int PRIMARY KEY, parent int, FOREIGN KEY (parent) REFERENCES fk_parents (id))");
    job.produce("fk_children", [r#"{"id":1,"parent":2}"#, r#"{"id":2,"parent":1}"#]);
    let worker = job.start(&sink(server, "fk", "dead_letters = 'dead'"));
    eventually(|| job.try_cli("connect status").contains("foreign key"));
    // Collapsed by key, the first row would come before its own parent.
    job.produce(
        "fk_parents",
        [r#"{"id":1,"boss":null}"#, r#"{"id":2,"boss":1}"#, r#"{"id":1,"boss":2}"#],
    );
    eventually(|| server.sql("SELECT count(*) FROM fk_children") == "2");
    stop(worker);

    job.produce("fk_children", [r#"{"id":3,"parent":9}"#, r#"{"id":4,"parent":1}"#]);
    job.run(&sink(server, "fk", "dead_letters = 'dead'\nparent_timeout = '300ms'"), 0);
    assert_eq!(
        (server.sql("SELECT sum(id) FROM fk_children"), job.values("dead").len()),
        ("7".into(), 1)
    );
}

fn changes_to_one_key_leave_its_last_row_whatever_the_names(server: &Server) {
    let (job, change) = (Job::new(), |op, id, after: &str| {
        event(
            "Order Lines",
            op,
            id,
            &after.replace('B', r#""a\"b""#).replace('?', "__debezium_unavailable_value"),
        )
    });
    server.sql(r#"CREATE TABLE "Order Lines" (id int PRIMARY KEY, "select" varchar(9), "a""b" varchar(9) NOT NULL, qty int DEFAULT 5)"#);
    let rows = r#"SELECT * FROM "Order Lines" ORDER BY id"#;
    job.produce(
        "changes.Order_Lines",
        [
            change("c", 1, r#"{"id":1,"select":"first",B:"x","qty":1}"#),
            change("u", 1, r#"{"id":1,"select":"second",B:"x","qty":2}"#),
            change("d", 1, "null"),
            "{\"id\":1}\t".into(),
            change("c", 1, r#"{"id":1,"select":"final",B:"y","qty":null}"#),
            change("c", 2, r#"{"id":2,"select":"a",B:"large","qty":1}"#),
            change("u", 2, r#"{"id":2,"select":"b",B:"?","qty":2}"#),
        ],
    );
    job.run(&sink(server, "changes", ""), 0);
    assert_eq!(server.sql(rows), "1|final|y|NULL\n2|b|large|2");
    job.produce("changes.Order_Lines", [change("u", 2, r#"{"id":2,"select":"c",B:"?","qty":3}"#)]);
    job.produce("changes.New___x", [event("New `\"x", "r", 7, r#"{"id":7,"`;\"":1}"#)]);
    job.run(&sink(server, "changes", ""), 0);
    assert_eq!(server.sql(rows), "1|final|y|NULL\n2|c|large|3");
    assert_eq!(server.sql(r#"SELECT "`;""" FROM "New `""x" WHERE id = 7"#), "1");
}

fn an_outage_is_waited_out_and_a_reset_replays(server: &Server) {
    let (job, config) = (Job::new(), sink(server, "outage", "dead_letters = 'dead'"));
    let count =
        || server.try_sql("SELECT count(*), count(DISTINCT id) FROM outage").unwrap_or_default();
    job.produce("outage", numbered(0..100));
    let worker = job.start(&config);
    eventually(|| count() == "100|100");
    server.crash();
    job.produce("outage", numbered(100..200));
    eventually(|| job.cli("connect status").stdout.contains("restarting"));
    server.resume();
    eventually(|| count().ends_with("|200"));
    stop(worker);
    assert_eq!((count(), job.values("dead")), ("200|200".into(), vec![]));
    job.cli("connect offsets outage --to -10");
    job.run(&config, 0);
    assert_eq!(count(), "210|200");
    assert!(!(job.logged() + &job.values("millstream-connectors").concat()).contains(PASSWORD));
}

fn a_full_disk_is_waited_out(server: &Server) {
    let job = Job::new();
    server.sql("CREATE TABLE crowded (id int)");
    server.sql(match server.is_postgres() {
        true => {
            "CREATE FUNCTION no_room() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RAISE disk_full; END';
             CREATE TRIGGER no_room BEFORE INSERT ON crowded EXECUTE FUNCTION no_room()"
        }
        false => {
            "CREATE TRIGGER no_room BEFORE INSERT ON crowded FOR EACH ROW
             SIGNAL SQLSTATE 'HY000' SET MYSQL_ERRNO = 1114, MESSAGE_TEXT = 'disk_full'"
        }
    });
    job.produce("crowded", numbered(0..3));
    let worker = job.start(&sink(server, "crowded", "dead_letters = 'dead'"));
    eventually(|| job.logged().contains("disk_full"));
    server.sql(&format!(
        "DROP TRIGGER no_room{}",
        if server.is_postgres() { " ON crowded" } else { "" }
    ));
    eventually(|| server.sql("SELECT count(*) FROM crowded") == "3");
    stop(worker);
    assert!(job.values("dead").is_empty());
}

fn check_names_what_is_missing_and_tls_works(server: &Server) {
    let job = Job::new();
    let check = |config: String, status| {
        job.write("c.toml", config);
        run(&mut job.command("connect check c.toml"), status).stdout
    };
    let config = sink(server, "k", "");
    assert_eq!(
        check(
            format!("{config}tls_ca = '{}'", server.directory.path().join("ca.pem").display()),
            0
        ),
        "sink k: ok\n"
    );
    let tls =
        if server.is_postgres() { "/test?sslmode=require'" } else { "/test?require_ssl=true'" };
    assert_says(&check(config.replace("/test'", tls), 1), "certificate");
    assert!(!check(config.replace(PASSWORD, "wrong-word"), 1).contains("wrong-word"));
    let elsewhere = config.replace("/test'", "/absent'");
    server.sql(check(elsewhere.clone(), 1).split_once("run: ").unwrap().1);
    check(elsewhere, 0);

    server.sql(&match server.is_postgres() {
        true => format!("CREATE USER reader PASSWORD '{PASSWORD}'"),
        false => format!(
            "CREATE USER reader@'127.0.0.1' IDENTIFIED BY '{PASSWORD}'; GRANT SELECT ON test.* TO reader@'127.0.0.1'"
        ),
    });
    let config = config.replace("//test", "//reader");
    let mut fixes = 0;
    job.write("c.toml", &config);
    while let Some((_, fix)) = job.try_cli("connect check c.toml").split_once("run: ") {
        server.sql(fix);
        fixes += 1;
        assert!(fixes < 3, "{fix}");
    }
    job.produce("k", numbered(0..1));
    assert!(fixes > 0 && job.run(&config, 0).contains("1 record"));
}

fn it_conforms(server: &Server) {
    // Without a key, the table shows every repeat.
    server.sql("CREATE TABLE conformance (id int, text varchar(20))");
    let config = Config::new(Kind::Sink, "k", server.type_name()).set("url", server.url());
    let ids = async || {
        server.sql("SELECT id FROM conformance").lines().map(|id| id.parse().unwrap()).collect()
    };
    tokio::runtime::Runtime::new()
        .unwrap()
        .block_on(conformance::sink(&built_in(), &config, 1, ids))
        .unwrap();
}

/// `psql` stands in for the task, stopped where the server waits for data without any timeout.
fn a_task_that_is_frozen_within_a_copy_holds_nobody_up(server: &Server) {
    let (job, config) = (Job::new(), sink(server, "frozen", ""));
    job.produce("frozen", numbered(0..1));
    job.run(&config, 0);
    let sql = "BEGIN; UPDATE millstream_offsets SET mark = mark WHERE connector = 'frozen'; COPY frozen FROM STDIN";
    let mut psql = Command::new("psql");
    psql.args([&server.url(), "-Xqc", sql]).env("PGAPPNAME", "millstream").stdin(Stdio::piped());
    let _frozen = Started(psql.spawn().unwrap());
    eventually(|| server.sql("SELECT count(*) FROM pg_stat_progress_copy") == "1");
    job.produce("frozen", numbered(1..2));
    let _worker = job.start(&config);
    eventually(|| server.sql("SELECT count(*) FROM frozen") == "2");
}

fn a_record_reaches_no_row_and_no_table_but_its_own(server: &Server) {
    let (job, id) = (Job::new(), if server.is_postgres() { "int" } else { "int AUTO_INCREMENT" });
    server.sql(&format!(
        "CREATE TABLE users (id {id} PRIMARY KEY, email varchar(9) UNIQUE); INSERT INTO users VALUES (1, 'a@x')"
    ));
    job.produce("users", [r#"{"id":2,"email":"a@x"}"#]);
    assert_says(&job.run(&sink(server, "users", ""), 1), "offset 0");
    job.produce("clicks", [event("users", "t", 1, "null")]);
    assert_says(&job.run(&sink(server, "clicks", ""), 1), "its topic's name does not end in");
    assert_eq!(server.sql("SELECT * FROM users"), "1|a@x");

    if server.is_postgres() {
        server.sql("CREATE DOMAIN short AS varchar(3); CREATE DOMAIN code AS short; CREATE TABLE codes (c code)");
        job.produce("codes", [r#"{"c":"abcdef"}"#, r#"{"c":"abc","xmin":1}"#, r#"{"c":"ok"}"#]);
        assert_says(
            &job.run(&sink(server, "codes", "dead_letters = 'dead'"), 0),
            "1 record, and 2 dead letters",
        );
    } else {
        job.produce("new", [r#"{"id":null,"email":"b"}"#, r#"{"id":null,"email":"c"}"#]);
        job.run(&sink(server, "new", "table = 'users'"), 0);
        assert_eq!(server.sql("SELECT email FROM users ORDER BY id"), "a@x\nb\nc");
    }
}

fn a_database_that_is_put_back_to_a_backup_catches_up(server: &Server) {
    let job = Job::new();
    let write = |ids| {
        job.produce("restored", numbered(ids));
        job.run(&sink(server, "restored", ""), 0);
    };
    write(0..1);
    let mark = server.sql("SELECT mark FROM millstream_offsets WHERE connector = 'restored'");
    write(1..2);
    server.sql(&format!(
        "DELETE FROM restored WHERE id = 1; UPDATE millstream_offsets SET mark = '{mark}' WHERE connector = 'restored'"
    ));
    write(2..3);
    assert_eq!(server.sql("SELECT id FROM restored ORDER BY id"), "0\n1\n2");
}

fn every_case(server: &Server) {
    a_record_reaches_no_row_and_no_table_but_its_own(server);
    a_database_that_is_put_back_to_a_backup_catches_up(server);
    tables_follow_plain_json(server);
    a_poison_record_stops_the_sink_or_is_set_aside(server);
    a_child_waits_for_its_parent_until_a_deadline(server);
    changes_to_one_key_leave_its_last_row_whatever_the_names(server);
    an_outage_is_waited_out_and_a_reset_replays(server);
    a_full_disk_is_waited_out(server);
    check_names_what_is_missing_and_tls_works(server);
    it_conforms(server);
    a_stale_task_repeats_nothing(&sink(server, "stale", ""), || {
        server
            .sql("SELECT id FROM stale ORDER BY id")
            .lines()
            .map(|id| id.parse().unwrap())
            .collect()
    });
}

#[test]
#[ignore = "starts PostgreSQL"]
fn postgres() {
    let (server, job) = (Server::start("postgres"), Job::new());
    every_case(&server);
    a_task_that_is_frozen_within_a_copy_holds_nobody_up(&server);
    server.sql("CREATE TABLE typed (a text[], b bytea, t timestamptz, twice int GENERATED ALWAYS AS (2) STORED)");
    job.produce(
        "typed",
        [r#"{"a":["x\"y",null],"b":"AP8=","t":"2024-03-01T10:30:00+01:00","twice":9}"#],
    );
    job.run(&sink(&server, "typed", ""), 0);
    assert_eq!(
        server.sql("SELECT a[1], a[2], b, t AT TIME ZONE 'UTC', twice FROM typed"),
        "x\"y|NULL|\\x00ff|2024-03-01 09:30:00|2"
    );
}

#[test]
#[ignore = "starts MariaDB"]
fn mariadb() {
    let (server, job) = (Server::start("mariadb"), Job::new());
    every_case(&server);
    server.sql("CREATE TABLE typed (b blob, t datetime(3), flag boolean)");
    job.produce("typed", [r#"{"B":"AP8=","t":"2024-03-01T10:30:00.5+01:00","flag":true}"#]);
    job.run(&sink(&server, "typed", ""), 0);
    assert_eq!(server.sql("SELECT hex(b), t, flag FROM typed"), "00FF|2024-03-01 09:30:00.500|1");
    job.produce("typed", [r#"{"t":"the first of März€€"}"#]);
    assert_says(&job.run(&sink(&server, "typed", ""), 1), "topic typed partition 0 offset 1: ");
}

#[test]
#[ignore = "starts MySQL"]
fn mysql() {
    every_case(&Server::start("mysql"));
}

#[test]
#[ignore = "starts PostgreSQL"]
fn a_child_waits_while_another_task_loads_its_parent() {
    let (server, job) = (Server::start("postgres"), Job::new());
    server.sql(
        "CREATE TABLE t (id int PRIMARY KEY, parent int REFERENCES t);
         CREATE FUNCTION slowly() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pg_sleep(0.1); RETURN new; END';
         CREATE TRIGGER slowly BEFORE INSERT ON t FOR EACH ROW WHEN (new.parent IS NULL) EXECUTE FUNCTION slowly()",
    );
    job.cli("topic create t --partitions 2");
    // Each dead letter among the parents commits their task's offset.
    job.write("parents", String::from_iter((0..60).map(|id| format!("{{\"id\":{id}}}\nbad\n"))));
    job.write("child", r#"{"id":100,"parent":59}"#);
    job.cli("produce t parents --partition 0");
    job.cli("produce t child --partition 1");
    job.run(
        &sink(
            &server,
            "t",
            "tasks = 2\nparent_timeout = '3s'\ndead_letters = 'dead'\ntransform.jq = '.'",
        ),
        0,
    );
    assert_eq!(server.sql("SELECT parent FROM t WHERE id = 100"), "59");
}
