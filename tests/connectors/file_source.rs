//! Files that grow, move and shrink while they are read.

use std::fs;
use std::process::Command;

use crate::harness::{Job, assert_says, eventually, stop};
use crate::programs::run;

fn source(path: &str) -> String {
    format!("[sources.s]\ntype = 'file'\ntopic = 't'\npath = '{path}'\n")
}

#[test]
fn a_rotated_file_is_finished_first_and_nothing_repeats_whatever_the_pattern_matches() {
    for pattern in ["app.log", "app.log*"] {
        let (job, config) = (Job::new(), source(pattern));
        job.write("app.log", "1\n");
        job.run(&config, 0);
        job.append("app.log", "2\n");
        fs::rename(job.path("app.log"), job.path("app.log.1")).unwrap();
        job.write("app.log", "3\n");
        let worker = job.start(&config);
        job.await_values("t", &["1", "2", "3"]);

        fs::rename(job.path("app.log.1"), job.path("app.log.2")).unwrap();
        job.append("app.log", "4\n");
        fs::rename(job.path("app.log"), job.path("app.log.1")).unwrap();
        job.write("app.log", "5\n");
        job.await_values("t", &["1", "2", "3", "4", "5"]);
        stop(worker);
        run(Command::new("gzip").arg(job.path("app.log.2")), 0);
        assert_says(&job.run(&config, 0), "source s: 0 records");
    }
}

#[test]
fn a_file_that_shrinks_or_changes_is_read_from_its_start_with_a_warning() {
    let (job, config) = (Job::new(), source("a.txt"));
    job.write("a.txt", "one\ntwo\n");
    let worker = job.start(&config);
    job.await_values("t", &["one", "two"]);
    job.write("a.txt", "one!\n");
    job.await_values("t", &["one", "two", "one!"]);
    stop(worker);
    assert_says(&job.logged(), "a.txt has been truncated or rewritten");

    job.write("a.txt", "ONE!\nmore\n");
    assert_says(&job.run(&config, 0), "a.txt has been truncated or rewritten");
    // An editor saves by replacing the file.
    job.write("new", "ONE!\nmore\nlast\n");
    fs::rename(job.path("new"), job.path("a.txt")).unwrap();
    assert_eq!(job.run(&config, 0), "source s: 1 record\n");
    assert_eq!(job.values("t")[3..], ["ONE!", "more", "last"]);
}

#[test]
fn a_partial_last_line_waits_when_tailing_and_is_read_in_a_one_off() {
    let job = Job::new();
    job.write("a.jsonl", "{}\n{\"a\":");
    job.write("b.csv", "x,y\n1,2");
    let worker = job.start(&(source("[ab].*") + "last_line_after = '300ms'"));
    job.await_values("t", &["{}", r#"{"x":"1","y":"2"}"#]);
    job.append("a.jsonl", "1}\n");
    job.await_values("t", &["{}", r#"{"x":"1","y":"2"}"#, r#"{"a":1}"#]);
    stop(worker);

    job.append("a.jsonl", "42");
    assert_says(&job.run(&(source("[ab].*") + "tail = true"), 0), "0 records");
    job.run(&source("[ab].*"), 0);
    assert_eq!(job.values("t")[3..], ["42"]);
}

#[test]
fn a_bad_line_stops_the_source_there_or_becomes_a_dead_letter() {
    let (job, config) = (Job::new(), source("a.jsonl"));
    job.write("a.jsonl", format!("1\n\n{{oops\n2\n{}\n3\n", "[".repeat(129) + &"]".repeat(129)));
    for _ in 0..2 {
        assert_says(&job.run(&config, 1), "source s: a.jsonl: line 3: it is not JSON");
        assert_eq!(job.values("t"), ["1"]);
    }
    assert_says(&job.cli("connect status").stdout, "failed");
    assert_says(&job.run(&(config + "dead_letters = 'dead'"), 0), "2 records, and 2 dead letters");
    assert_eq!((job.values("t").join(""), &*job.values("dead")[0]), ("123".into(), "{oops"));
    assert_says(
        &job.cli("dead-letters list dead").stdout,
        "a.jsonl: line 5: it nests over 128 deep",
    );
    assert_says(
        &run(&mut job.command("dead-letters redrive dead"), 1).stderr,
        "name a topic with --to",
    );
}

#[test]
fn a_line_over_the_limit_stops_the_source_and_names_the_setting() {
    let job = Job::new();
    job.write("a.txt", format!("short\n{}\n", "x".repeat(1001)));
    assert_eq!(
        job.run(&(source("a.txt") + "max_line = '1KB'"), 1),
        "error: source s: a.txt: line 2: it is longer than the 1KB of `max_line`\n"
    );
    assert_eq!(job.values("t"), ["short"]);
}

#[test]
fn transforms_route_to_new_topics_and_a_reset_reads_the_file_again() {
    let job = Job::new();
    job.write("a.csv", "id,land,card\n1,de,4111\n2,fr,4222\n3,de,4333\n");
    let config = source("a.csv")
        + "new_topics.partitions = 2\n\
        transform = { jq = 'select(.id != \"3\")', key = 'id', route = 'in-{land}', mask = 'card' }";
    job.run(&config, 0);
    assert_eq!(
        job.cli("consume in-fr --until end --key-separator =").stdout,
        "2={\"id\":\"2\",\"land\":\"fr\",\"card\":\"****\"}\n"
    );
    assert_says(&job.cli("connect offsets s").stdout, r#""path":"a.csv""#);
    job.cli("connect offsets s --to beginning");
    job.run(&config, 0);
    assert_eq!(job.values("in-de").len(), 2);
}

#[test]
fn a_second_process_takes_over_and_the_first_stops() {
    let (job, config) = (Job::new(), source("a.txt"));
    job.write("a.txt", "1\n");
    let mut first = job.start(&config);
    job.await_values("t", &["1"]);
    assert_says(
        &run(&mut job.command("connect offsets s --to beginning"), 1).stderr,
        "stop its process first",
    );
    let _second = job.spawn("connect run c.toml");
    eventually(|| first.0.try_wait().unwrap().is_some());
    job.append("a.txt", "2\n");
    job.await_values("t", &["1", "2"]);
    assert_says(&job.logged(), "another process has taken over");
}

#[test]
fn a_file_goes_in_under_150_megabytes_of_memory_however_large_it_is() {
    let (job, part) = (Job::new(), format!("{}\n", "x".repeat(1999)).repeat(1000));
    (0..200).for_each(|_| job.append("a.txt", &part));
    let worker = job.start(&source("a.txt"));
    eventually(|| job.try_cli("connect offsets s").contains(r#""bytes":400000000"#));
    let status = fs::read_to_string(format!("/proc/{}/status", worker.0.id())).unwrap();
    let bytes = |name| {
        let kilobytes = status.lines().find_map(|it| it.strip_prefix(name)?.strip_suffix("kB"));
        kilobytes.unwrap().trim().parse::<u64>().unwrap() * 1024
    };
    // Unoptimized code takes several times the room, so the program counts as 50 MB.
    assert!(bytes("VmHWM:") - bytes("RssFile:") + 50_000_000 < 150_000_000, "{status}");
}

#[test]
fn a_file_that_is_renamed_and_then_gzipped_is_finished_first_and_not_repeated() {
    let job = Job::new();
    job.write("app.log.1", "old\n");
    job.write("app.log", "a\n");
    job.run(&source("app*"), 0);
    job.append("app.log", "unread\n");
    for (from, to) in [("app.log.1", "app.log.2.gz"), ("app.log", "app.z.gz")] {
        let mut zipped = flate2::read::GzEncoder::new(
            std::fs::File::open(job.path(from)).unwrap(),
            Default::default(),
        );
        std::io::copy(&mut zipped, &mut std::fs::File::create(job.path(to)).unwrap()).unwrap();
        std::fs::remove_file(job.path(from)).unwrap();
    }
    job.write("app.log", "b\n");
    job.run(&source("app*"), 0);
    assert_eq!(job.values("t"), ["a", "old", "unread", "b"]);
}

#[test]
fn the_lines_of_a_csv_file_are_counted_whatever_ends_them() {
    let job = Job::new();
    job.write("a.csv", "one,title\ranother,title\rid\r1\r2,3\r");
    assert_says(&job.run(&(source("a.csv") + "header_line = 9"), 1), "check `header_line`");
    assert_says(
        &job.run(&(source("a.csv") + "header_line = 3\ndelimiter = ','"), 1),
        "a.csv: line 5",
    );
}
