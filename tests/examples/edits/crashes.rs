//! `kill -9`, and local state that is behind or gone.

use std::os::unix::fs::FileExt;
use std::os::unix::process::ExitStatusExt;
use std::process::Stdio;

use super::*;

const CHANGELOG: &str = "edit-totals-per-hour-changelog";
const SIGKILL: i32 = 9;

/// Starts the app, and kills it `delay` after it has written `bytes` to the log, so that the moment
/// does not depend on the machine's speed. Returns whether it was still running then.
fn kill_after(job: &Job, bytes: u64, delay: Duration) -> bool {
    let mut edits = job.edits();
    edits.stdout(Stdio::null()).stderr(Stdio::piped());
    let mut app = start_and_await_growth(&mut edits, Path::new(&job.log), bytes);
    std::thread::sleep(delay);
    app.0.kill().unwrap();
    let status = app.0.wait().unwrap();
    let stderr = std::io::read_to_string(app.0.stderr.take().unwrap()).unwrap();
    assert!(status.success() || status.signal() == Some(SIGKILL), "{status}: {stderr}");
    assert_never_waited(&stderr);
    !status.success()
}

/// The app warns of any wait for a member or a transaction well before that one times out.
#[track_caller]
fn assert_never_waited(stderr: &str) {
    assert!(!stderr.contains("WARN") && !stderr.contains("late"), "{stderr}");
}

/// Runs to the end, checks the totals, and gives the number of changelog records it replayed.
#[track_caller]
fn finish(job: &Job, input: &Input) -> usize {
    let printed = run(&mut job.edits(), 0);
    assert_same(&printed, &input.expected);
    assert_never_waited(&printed.stderr);
    let count = printed.stderr.lines().find_map(|line| line.split_once("to restore state: "));
    count.map_or(0, |(_, count)| count.parse().unwrap())
}

fn through_twenty_crashes(input: &Input, seed: u64) {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut kills = 0;
    while kills < 20 {
        let job = Job::embedded().with_partitions(4);
        append(&job, &input.lines);
        // From the first write of start-up to a good part of the way through.
        let mut moment = || (1 << random.u32(..20), Duration::from_micros(random.u64(..5000)));
        while kills < 20
            && let (bytes, delay) = moment()
            && kill_after(&job, bytes, delay)
        {
            kills += 1;
            if kills % 7 == 0 {
                _ = fs::remove_dir_all(job.state());
            }
        }
        finish(&job, input);
        fs::remove_dir_all(job.state()).unwrap();
        finish(&job, input);
    }
}

#[test]
fn the_totals_are_the_same_after_twenty_crashes() {
    through_twenty_crashes(&Input::sample(12), 1);
}

#[test]
#[ignore = "needs the Wikipedia edits"]
fn the_totals_of_real_edits_are_the_same_after_twenty_crashes() {
    through_twenty_crashes(&Input::wikipedia(), 2);
}

#[test]
fn a_restart_replays_only_the_tail_of_the_changelog() {
    let (job, input) = (Job::embedded().with_partitions(1), Input::sample(6));
    // Each part ends within an hour, so that windows are open across the runs.
    let parts: Vec<_> = input.lines.chunks(2500).collect();
    job.run_on(parts[0]);
    let behind = job.scratch.path().join("behind");
    run(Command::new("cp").arg("-R").args([&job.state(), &behind]), 0);
    let applied_in_copy = job.count_records(CHANGELOG);

    job.run_on(parts[1]);
    let applied_before_crash = job.count_records(CHANGELOG);
    append(&job, &parts[2..].concat());
    kill_after(&job, 100_000, Duration::from_millis(5));
    let tail = job.count_records(CHANGELOG) - applied_before_crash;
    assert!(finish(&job, &input) <= tail);

    let all = job.count_records(CHANGELOG);
    assert!(0 < applied_in_copy && applied_in_copy < all);
    fs::remove_dir_all(job.state()).unwrap();
    fs::rename(behind, job.state()).unwrap();
    assert_eq!(finish(&job, &input), all - applied_in_copy);
    fs::remove_dir_all(job.state()).unwrap();
    assert_eq!(finish(&job, &input), all);
}

#[test]
fn open_windows_carry_on_from_the_changelog_when_local_state_is_deleted_or_damaged() {
    let (job, input) = (Job::embedded(), Input::sample(3));
    let database = job.state().join("edit-totals/0/rocksdb");
    let files = |part_of_name: &'static str| {
        let paths = fs::read_dir(&database).unwrap().map(|entry| entry.unwrap().path());
        paths.filter(move |path| path.file_name().unwrap().to_str().unwrap().contains(part_of_name))
    };
    let parts: Vec<_> = input.lines.chunks(700).collect();
    job.run_on(parts[0]);
    fs::remove_dir_all(job.state()).unwrap();
    job.run_on(parts[1]);
    fs::write(database.join("CURRENT"), "damaged").unwrap();
    job.run_on(parts[2]);
    files("MANIFEST").for_each(|path| fs::remove_file(path).unwrap());
    job.run_on(parts[3]);

    // Opening moves the write-ahead log into tables, whose damage shows only when they are read.
    run(&mut job.edits(), 0);
    for table in files(".sst").map(|path| fs::File::options().write(true).open(path).unwrap()) {
        table.write_all_at(b"damaged!", 0).unwrap();
    }
    let rebuilt = job.run_on(parts[4]).stderr;
    assert!(rebuilt.contains("rebuilding damaged state"), "{rebuilt}");
    assert_same(&job.run_on(&parts[5..].concat()), &input.expected);
}
