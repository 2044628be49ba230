//! The right totals, wherever the log is and however the input arrives.

use super::*;
use crate::programs::start_server;

#[test]
fn a_new_log_gets_the_sample_once() {
    let job = Job::embedded();
    for _ in 0..2 {
        let printed = run(example("edits").args(["--log", &job.log]), 0);
        assert_same(&printed, &Input::sample(3).expected);
        assert_eq!(printed.stderr, "");
    }
}

#[test]
fn a_rerun_appends_only_what_is_missing() {
    let (job, input) = (Job::embedded(), Input::sample(1));
    let file = job.file(input.lines[..500].join("\n") + "\n");
    run(job.edits().arg(&file), 0);
    fs::write(&file, input.lines.join("\n")).unwrap();
    for _ in 0..2 {
        assert_same(&run(job.edits().arg(&file), 0), &input.expected);
    }
}

fn in_two_halves(job: &Job, input: &Input) {
    let (first, second) = input.lines.split_at(input.lines.len() / 2);
    assert_ne!(job.run_on(first).stdout, input.expected);
    let printed = job.run_on(second);
    assert_same(&printed, &input.expected);
    assert_eq!(printed.stderr, "");
}

#[test]
#[ignore = "needs the Wikipedia edits"]
fn real_edits_give_the_expected_rows_on_any_number_of_partitions_and_in_two_halves() {
    let input = Input::wikipedia();
    for partitions in [1, 4, 16] {
        let job = Job::embedded().with_partitions(partitions);
        assert_same(&run(job.edits().arg(wikipedia("edits.jsonl.gz")), 0), &input.expected);
        in_two_halves(&Job::embedded().with_partitions(partitions), &input);
    }
}

#[test]
#[ignore = "needs the Wikipedia edits"]
fn real_edits_give_the_expected_rows_on_a_millstream_broker() {
    let data = tempfile::tempdir().unwrap();
    let mut serve = millstream();
    serve.args(["serve", "--listen", "127.0.0.1:0", "--data"]).arg(data.path());
    let (_broker, log) = start_server(&mut serve, "listening on ");
    on_a_cluster(Job { log, ..Job::embedded() });
}

#[test]
#[ignore = "needs the Wikipedia edits and Apache Kafka"]
fn real_edits_give_the_expected_rows_on_apache_kafka() {
    let log = std::env::var("MILLSTREAM_TEST_KAFKA").expect("set MILLSTREAM_TEST_KAFKA");
    on_a_cluster(Job { log, ..Job::embedded() });
}

/// Also takes the command line through its paces there.
fn on_a_cluster(job: Job) {
    let input = Input::wikipedia();
    in_two_halves(&job, &input);
    fs::remove_dir_all(job.state()).unwrap();
    assert_same(&run(&mut job.edits(), 0), &input.expected);

    assert_eq!(job.count_records("edits"), input.lines.len());
    assert!(job.cli(&["group", "describe", "edit-totals"]).stdout.contains("edits"));
    job.cli(&["produce", "edits", &job.file("last\n"), "--partition", "0"]);
    let tail = job.cli(&["consume", "edits", "--partition", "0", "--from", "-1", "--until", "end"]);
    assert_eq!(tail.stdout, "last\n");
    job.cli(&["group", "delete", "edit-totals"]);
    let topics = job.cli(&["topic", "list"]).stdout;
    for topic in topics.split_whitespace().filter(|word| word.starts_with("edit")) {
        job.cli(&["topic", "delete", topic]);
    }
}
