//! A sink's target keeps a task out by itself, once another has taken its place.

use std::process::Command;

use crate::harness::{Job, assert_says, eventually, ids_of, numbered, stop};
use crate::programs::run;

/// The two tasks run on twin logs, so that nothing but the target tells the first about the second.
/// `config` reads the topic `stale`, and `ids` gives what the target holds, sorted.
pub(crate) fn a_stale_task_repeats_nothing(config: &str, ids: impl Fn() -> Vec<u64>) {
    let (first, second) = (Job::new(), Job::new());
    first.produce("stale", numbered(0..10));
    first.run(config, 0);
    run(Command::new("cp").arg("-a").arg(first.path("log")).arg(second.path("log")), 0);

    let worker = first.start(config);
    first.produce("stale", numbered(10..20));
    eventually(|| first.try_cli("connect offsets stale").ends_with(" 20\n"));
    second.produce("stale", numbered(10..30));
    second.run(config, 0);
    first.produce("stale", numbered(20..40));
    eventually(|| first.try_cli("connect offsets stale").ends_with(" 40\n"));
    stop(worker);
    assert_eq!(ids(), Vec::from_iter(0..40));
    assert_says(&first.logged(), "another task has taken over stale partition 0");
}

#[test]
fn in_files() {
    let target = Job::new();
    let path = target.path("out").display().to_string();
    let config = format!("[sinks.stale]\ntype = 'file'\ntopics = 'stale'\npath = '{path}'");
    a_stale_task_repeats_nothing(&config, || ids_of(target.lines_in("out")));
}
