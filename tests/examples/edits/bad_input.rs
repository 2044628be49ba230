//! Files and records that are not quite right.

use super::*;

#[test]
fn a_byte_order_mark_crlf_and_blank_lines_change_nothing() {
    let input = Input::sample(1);
    let text = format!("\u{feff}{}\r\n \r\n", input.lines.join("\r\n\r\n"));
    let utf16: Vec<u8> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for content in [text.as_bytes(), &utf16] {
        let job = Job::embedded();
        assert_same(&run(job.edits().arg(job.file(content)), 0), &input.expected);
    }
}

#[test]
fn a_record_that_does_not_decode_stops_the_app_until_it_has_a_dead_letter_topic() {
    let (job, input) = (Job::embedded().with_partitions(1), Input::sample(1));
    let mut lines = input.lines.clone();
    lines.insert(7, r#"{"time":"2015-09-12T00:00:00Z","added":1}"#.to_owned());
    let stopped = run(job.edits().arg(job.file(lines.join("\n"))), 1).stderr;
    let named =
        "topic edits partition 0 offset 7: the value does not decode: missing field `channel`";
    assert!(stopped.contains(named), "{stopped}");

    assert_same(&run(job.edits().args(["--dead-letters", "rejects"]), 0), &input.expected);
    assert_eq!(job.cli(&["consume", "rejects", "--until", "end"]).stdout.trim(), lines[7]);
}

#[test]
fn a_line_over_the_limit_is_refused_by_number_and_earlier_lines_are_kept() {
    let (job, mut lines) = (Job::embedded(), Input::sample(1).lines);
    lines[3] = "x".repeat(2 << 20);
    let refused = run(job.edits().arg(job.file(lines.join("\n"))), 1).stderr;
    assert!(refused.contains("line 4: it is longer than the 1MB of `max_line`"), "{refused}");
    assert_eq!(job.count_records("edits"), 3);
}

#[test]
fn edits_over_a_minute_late_for_their_hour_are_counted_and_left_out() {
    let edit = |time| format!(r#"{{"time":"2015-09-12T{time}Z","channel":"c","added":1}}"#);
    let times = ["01:00:59", "00:59:59", "01:01:00", "00:59:58"];
    let printed = Job::embedded().run_on(&times.map(edit));
    let [warning, summary] = Vec::from_iter(printed.stderr.lines())[..] else { panic!("not two") };
    assert!(warning.ends_with("elements that came to aggregate too late, so far: 1"), "{warning}");
    assert_eq!(summary, "edits left out for being over a minute late: 1");
    assert!(
        printed.stdout.starts_with(r#"{"channel":"c","hour":"2015-09-12T00:00:00Z","edits":1,"#)
    );
}

#[test]
fn a_directory_that_is_not_a_log_is_left_untouched() {
    let job = Job::embedded();
    fs::create_dir(&job.log).unwrap();
    fs::write(Path::new(&job.log).join("notes.txt"), "mine").unwrap();
    let refused = run(&mut job.edits(), 1).stderr;
    assert!(refused.contains(&job.log), "{refused}");
    assert_eq!(fs::read_dir(&job.log).unwrap().count(), 1);
}
