//! The binlog, and what else is MySQL's and MariaDB's own.

use super::*;

mod everything {
    super::on_each_server!(@ everything: mysql, mariadb);
}

fn everything(server: &Server) {
    odd_values_are_the_same_in_the_copy_and_the_binlog(server);
    a_key_of_any_type_resumes_a_copy(server);
    a_copy_spells_a_key_as_a_change_does(server);
    only_committed_rows_of_the_urls_database_are_events(server);
    a_gap_stops_the_connector_until_it_may_copy_again(server);
    check_gives_the_statements_that_let_a_plain_user_capture(server);
}

fn odd_values_are_the_same_in_the_copy_and_the_binlog(server: &Server) {
    let is_mariadb = server.sql("SELECT VERSION()").contains("MariaDB");
    let (own_types, own_values, own_json) = match is_mariadb {
        true => (
            "u uuid, address inet6",
            "'0b5f2a3c-1d4e-1f60-8a7b-9c0d1e2f3a00', '::1.2.3.0'",
            r#""u":"0b5f2a3c-1d4e-1f60-8a7b-9c0d1e2f3a00","address":"::102:300""#,
        ),
        false => (
            "j json",
            "JSON_ARRAY(1.50, DATE '2024-03-01', 1e15, 1e14, 1e-15, 1e-16, 'é\\n')",
            r#""j":"[1.50, \"2024-03-01\", 1e15, 100000000000000.0, 0.000000000000001, 1e-16, \"é\\n\"]""#,
        ),
    };
    server.sql(&format!(
        "CREATE TABLE odd (id int PRIMARY KEY, zero date, half datetime NOT NULL, never timestamp NULL, y year,
            place point, euro varchar(1) CHARSET latin1, wide char(2) CHARSET utf16, russian text CHARSET cp1251,
            japanese varchar(3) CHARSET sjis,
            wrong enum('a'), letters set('a', 'b', 'c'), back time(1), twice int AS (id * 0), {own_types})"
    ));
    let insert = |id| {
        server.sql(&format!(
            "INSERT INTO odd VALUES ({id}, '0000-00-00', '2024-00-09', 0, 0, NULL, X'80', '🦀', 'да', X'93fa8160', 'z', 5, '-00:00:00.5', DEFAULT, {own_values})"
        ))
    };
    insert(1);
    let (job, exact) = (Job::new(), Job::new());
    for id in [Some(2), None] {
        job.run(&source(server, "tables = 'odd'"), 0);
        exact.run(&source(server, "tables = 'odd'\nvalue_format = 'debezium'"), 0);
        id.map(insert);
    }
    let row = format!(
        r#""zero":"0000-00-00","half":"2024-00-09T00:00:00","never":"0000-00-00T00:00:00Z","y":0,"place":null,"euro":"€","wide":"🦀","russian":"да","japanese":"日～","wrong":"","letters":"a,c","back":"-00:00:00.5","twice":0,{own_json}}}"#
    );
    assert_eq!(
        story(&events(&job, "db.test.odd")),
        [format!(r#"r {{"id":1,{row}"#), format!(r#"c {{"id":2,{row}"#)]
    );
    let exact = story(&events(&exact, "db.test.odd"));
    assert!(
        exact.len() == 2
            && exact.iter().all(|it| it.contains(r#""zero":null,"half":0,"never":null"#)),
        "{exact:?}"
    );
}

fn a_key_of_any_type_resumes_a_copy(server: &Server) {
    let job = Job::new();
    server.sql(
        "CREATE TABLE keys_of (e enum('z', 'a'), b varbinary(2), f float, d datetime(3), w varchar(2) CHARSET latin1, n int AUTO_INCREMENT UNIQUE,
            PRIMARY KEY (e, b, f, d, w));
         INSERT INTO keys_of (e, b, f, d, w) SELECT * FROM (SELECT 'z' UNION SELECT 'a') e, (SELECT X'00' UNION SELECT X'ff') b,
            (SELECT 0.1 UNION SELECT 1.2345678) f, (SELECT '2024-03-01 10:00:00.5' UNION SELECT '2024-03-01') d, (SELECT 'B' UNION SELECT 'é') w",
    );
    // A read is a tenth of a second's rows, so nearly every key is one to go on from.
    job.run(&source(server, "tables = 'keys_of'\nsnapshot_rate = 30"), 0);
    let all = events(&job, "db.test.keys_of");
    assert_eq!((all.len(), replayed(&all, "n")), (32, stored(server, "keys_of", "n")));
}

fn only_committed_rows_of_the_urls_database_are_events(server: &Server) {
    let (job, config) = (Job::new(), source(server, "tables = 'undone'"));
    server.sql(
        "CREATE TABLE undone (id int PRIMARY KEY); CREATE DATABASE other;
         CREATE TABLE other.undone (id int PRIMARY KEY); INSERT INTO other.undone VALUES (1)",
    );
    job.run(&config, 0);
    // Creating a table cannot be undone, so MariaDB logs the rows with their rollback.
    server.sql(
        "BEGIN; INSERT INTO undone VALUES (1); SAVEPOINT Here; INSERT INTO undone VALUES (2);
         CREATE TEMPORARY TABLE a (id int); ROLLBACK TO here; INSERT INTO undone VALUES (3); COMMIT;
         BEGIN; INSERT INTO undone VALUES (4); CREATE TEMPORARY TABLE b (id int); ROLLBACK",
    );
    job.run(&config, 0);
    assert_eq!(replayed(&events(&job, "db.test.undone"), "id"), [1, 3]);
    assert!(!job.cli("topic list").stdout.contains("other"));
}

fn a_gap_stops_the_connector_until_it_may_copy_again(server: &Server) {
    let job = Job::new();
    server.sql("CREATE TABLE t (id int PRIMARY KEY, n int); INSERT INTO t VALUES (1, 0), (2, 0), (3, 0), (4, 0), (5, 0)");
    let config = source(server, "tables = 't'");
    job.run(&config, 0);
    for (statements, cause) in [
        ("DELETE FROM t WHERE id = 1; FLUSH BINARY LOGS", "the binlog is gone"),
        ("SET binlog_format = STATEMENT; DELETE FROM test.t WHERE id = 2", "binlog_format = ROW"),
        ("SET binlog_row_image = MINIMAL; DELETE FROM t WHERE id = 3", "binlog_row_image = FULL"),
        (
            "XA START 'x'; DELETE FROM t WHERE id = 4; XA END 'x'; XA PREPARE 'x'; XA ROLLBACK 'x'",
            "XA transaction",
        ),
    ] {
        server.sql(statements);
        // A file stays while a reader that has gone is thought to be there.
        eventually(|| {
            let files = server.sql("SHOW BINARY LOGS");
            let last = files.lines().last().unwrap().split('|').next().unwrap();
            _ = server.try_sql(&format!("PURGE BINARY LOGS TO '{last}'"));
            files.lines().count() == 1
        });
        let (before, said) = (job.values("db.test.t"), job.run(&config, 1));
        assert_says(&said, cause);
        assert_says(&said, "set `copy_after_gap = true`");
        assert_eq!(job.values("db.test.t"), before);
        job.run(&format!("{config}copy_after_gap = true"), 0);
        assert_eq!(
            replayed(&events(&job, "db.test.t"), "id"),
            stored(server, "t", "id"),
            "{cause}"
        );
    }
}

fn check_gives_the_statements_that_let_a_plain_user_capture(server: &Server) {
    let job = Job::new();
    server.sql(
        "CREATE USER reader@'127.0.0.1' IDENTIFIED BY 'p@ss'; CREATE TABLE visits (id int PRIMARY KEY) ENGINE MyISAM;
         INSERT INTO visits VALUES (1); GRANT SELECT ON test.visits TO reader@'127.0.0.1';
         SET GLOBAL binlog_row_metadata = MINIMAL, GLOBAL binlog_format = MIXED",
    );
    let tls = format!(
        "tables = 'visits'\ntls_ca = '{}'",
        server.directory.path().join("ca.pem").display()
    );
    let config = source(server, &tls).replace("test:open-sesame", "reader:p%40ss");
    let advice = refusal(&job, &config);
    for part in [
        "binlog_row_metadata = 'FULL'",
        "binlog_format = 'ROW'",
        "REPLICATION SLAVE",
        "ENGINE InnoDB",
    ] {
        assert_says(&advice, part);
    }
    follow_advice(server, &advice);
    job.cli("connect check c.toml");
    let worker = job.start(&config.replace("'visits'", "'visits,undone'"));
    eventually(|| events(&job, "db.test.visits").len() == 1);
    server.sql("INSERT INTO undone VALUES (9); INSERT INTO visits VALUES (2)");
    eventually(|| {
        events(&job, "db.test.visits").len() == 2 && figure(&job, "lag_bytes") == Some(0)
    });
    stop(worker);
    let (files, change) =
        (server.sql("SHOW BINARY LOGS"), events(&job, "db.test.visits").remove(1));
    assert_eq!(
        change.value["source"]["file"].as_str(),
        files.lines().last().unwrap().split('|').next()
    );
    // The binlog has that table, but the user could never copy it.
    assert_says(&job.logged(), "test.undone is left out until the user is granted SELECT");
    assert!(events(&job, "db.test.undone").is_empty());

    if server.sql("SELECT VERSION()").contains("MariaDB") {
        server.sql("CREATE TABLE packed (id int PRIMARY KEY, body text COMPRESSED)");
        assert_says(&refusal(&job, &source(server, "tables = 'packed'")), "body is compressed");
    }
}

fn a_copy_spells_a_key_as_a_change_does(server: &Server) {
    let (job, config) =
        (Job::new(), source(server, "tables = 'readings'\nvalue_format = 'debezium'"));
    server.sql(
        "CREATE TABLE readings (at timestamp(3), place float, n int, PRIMARY KEY (at, place)); \
         INSERT INTO readings VALUES ('2024-03-01 10:30:00.5', 1.2345678, 1)",
    );
    job.run(&config, 0);
    server.sql("UPDATE readings SET n = 2");
    job.run(&config, 0);
    assert_eq!(replayed(&events(&job, "db.test.readings"), "n"), [2]);
}
