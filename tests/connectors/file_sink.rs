//! Topics to files.

use std::fs;

use crate::harness::{Job, assert_says, eventually, ids_of, numbered, stop};

fn sink(settings: &str) -> String {
    format!("[sinks.k]\ntype = 'file'\ntopics = ['t*']\npath = 'out'\n{settings}")
}

#[test]
fn files_rotate_and_a_torn_tail_is_taken_back() {
    let (job, config) = (Job::new(), sink("rotate_size = '1KB'"));
    job.produce("t", numbered(0..150));
    job.run(&config, 0);
    let names = Vec::from_iter(job.files("out").into_iter().map(|(name, _)| name));
    assert_eq!(names, ["t/t+0+000000000000.jsonl", "t/t+0+000000000101.jsonl"]);

    job.append(&format!("out/{}", names[1]), "{\"id\":1");
    job.produce("t", numbered(150..160));
    job.run(&config, 0);
    assert_eq!(job.lines_in("out"), numbered(0..160));

    // Someone takes the files away, and later replays a part.
    fs::remove_dir_all(job.path("out/t")).unwrap();
    job.produce("t", numbered(160..170));
    job.run(&config, 0);
    job.cli("connect offsets k --to 160");
    job.run(&config, 0);
    assert_eq!(ids_of(job.lines_in("out")), Vec::from_iter((160..170).flat_map(|id| [id, id])));
}

#[test]
fn csv_neutralizes_formulas_and_begins_a_file_for_new_columns() {
    let rows = [
        r#"{"=a":"=1+1","b":-5}"#,
        r#"{"b":"-5","=a":"x;@y \"q\""}"#,
        r#"{"=a":" +A1","b":{"c":null}}"#,
    ];
    let (job, config) = (Job::new(), sink("format = 'csv'"));
    job.produce("t", rows);
    job.run(&config, 0);
    job.produce("t", [r#"{"new":true}"#]);
    job.run(&config, 0);
    let texts = Vec::from_iter(job.files("out").into_iter().map(|(_, text)| text));
    assert_eq!(
        texts,
        [
            "'=a,b\n'=1+1,-5\n\"x;@y \"\"q\"\"\",-5\n' +A1,\"{\"\"c\"\":null}\"\n",
            "'=a,b,new\n,,true\n"
        ]
    );

    let job = Job::new();
    job.produce("t", &rows[..1]);
    job.run(&(config + "\nneutralize_formulas = false"), 0);
    assert_eq!(job.lines_in("out"), ["=a,b", "=1+1,-5"]);
}

#[test]
fn a_poison_record_is_named_or_set_aside_and_can_be_sent_back() {
    let job = Job::new();
    job.produce("t", ["1", "{oops", "2"]);
    assert_says(&job.run(&sink(""), 1), "sink k: topic t partition 0 offset 1: it is not JSON");
    assert_eq!(job.lines_in("out"), ["1"]);
    for _ in 0..2 {
        job.run(&sink("dead_letters = 'the-dead'"), 0);
        assert_eq!(
            (job.lines_in("out").join(""), job.values("the-dead")),
            ("12".into(), vec!["{oops".to_owned()])
        );
    }
    let letter = job.cli("consume the-dead --until end --json").stdout;
    assert_says(&letter, r#"{"key":"__connect.errors.offset","value":"1"}"#);

    assert_eq!(job.cli("dead-letters redrive the-dead").stderr, "Sent 1 record to t\n");
    assert_says(&job.cli("dead-letters redrive the-dead").stderr, "no dead letters left");
    job.run(&sink("dead_letters = 'the-dead'\nformat = 'text'"), 0);
    assert_eq!(job.lines_in("out"), ["1", "2", "{oops"]);
}

#[test]
fn a_file_that_has_reached_its_age_is_followed_by_a_new_one() {
    let job = Job::new();
    for (value, age) in [("1", "1h"), ("2", "1h"), ("3", "1ms")] {
        job.produce("t", [value]);
        job.run(&sink(&format!("rotate_after = '{age}'")), 0);
    }
    let texts = Vec::from_iter(job.files("out").into_iter().map(|(_, text)| text));
    assert_eq!(texts, ["1\n2\n", "3\n"]);
}

#[test]
fn a_full_disk_is_waited_out_and_makes_no_dead_letter() {
    let job = Job::new();
    job.produce("t", ["1"]);
    let worker = job.start(&sink("dead_letters = 'dead'"));
    eventually(|| job.lines_in("out") == ["1"]);
    // The write that would make the next records count goes through this name.
    let next_state = job.path("out/.millstream/t/0.new");
    let state = next_state.with_extension("json");
    eventually(|| fs::read_to_string(&state).unwrap().contains(r#""mark":"1 1 "#));
    std::os::unix::fs::symlink("/dev/full", &next_state).unwrap();
    job.produce("t", ["2", "3"]);
    eventually(|| job.logged().contains("No space left on device"));
    fs::remove_file(next_state).unwrap();
    job.produce("t", ["4"]);
    eventually(|| job.lines_in("out").concat().ends_with('4'));
    stop(worker);
    assert_eq!((job.lines_in("out").concat(), job.values("dead")), ("1234".into(), vec![]));
}
