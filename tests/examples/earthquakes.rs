//! The `earthquakes` example, on reports that really came late.

use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::programs::{example, millstream, run};

fn data(file: &str) -> PathBuf {
    let data = std::env::var_os("MILLSTREAM_TEST_DATA").expect("set MILLSTREAM_TEST_DATA");
    Path::new(&data).join("usgs-earthquakes").join(file)
}

type Row = (String, String, u64, f64);

fn rows(lines: &str) -> Vec<Row> {
    let row = |line| {
        let row: Value = serde_json::from_str(line).unwrap();
        let (count, max_mag) = (row["count"].as_u64().unwrap(), row["max_mag"].as_f64().unwrap());
        (row["day"].to_string(), row["net"].to_string(), count, max_mag)
    };
    lines.lines().map(row).collect()
}

/// The rows, and how many events the late topic holds.
fn count(log: &Path, grace_hours: &str) -> (Vec<Row>, u64) {
    let printed =
        run(example("earthquakes").args(["--grace-hours", grace_hours, "--log"]).arg(log), 0);
    (rows(&printed.stdout), printed.stderr.split(' ').next_back().unwrap().trim().parse().unwrap())
}

fn total(rows: &[Row]) -> u64 {
    rows.iter().map(|row| row.2).sum()
}

#[test]
fn every_event_of_the_sample_is_in_a_window_or_late() {
    let log = tempfile::tempdir().unwrap();
    for (grace_hours, has_late) in [("24", true), ("48", false), ("24", true)] {
        let (rows, late) = count(log.path(), grace_hours);
        assert_eq!((total(&rows) + late, late > 0), (96, has_late));
    }
}

#[test]
#[ignore = "needs the USGS earthquakes"]
fn enough_grace_gives_the_expected_rows_and_with_less_nothing_is_lost() {
    let expected = rows(&std::fs::read_to_string(data("per-net-day.jsonl")).unwrap());
    assert_eq!(expected.len(), 78);
    for partitions in ["1", "4"] {
        let log = tempfile::tempdir().unwrap();
        let cli =
            |arguments: &[&str]| run(millstream().args(arguments).arg("--log").arg(log.path()), 0);
        cli(&["topic", "create", "earthquakes", "--partitions", partitions]);
        cli(&["produce", "earthquakes", data("earthquakes.jsonl").to_str().unwrap()]);

        assert_eq!(count(log.path(), "160"), (expected.clone(), 0));
        for grace_hours in ["0", "24"] {
            let (rows, late) = count(log.path(), grace_hours);
            assert!(late > 0);
            assert_eq!(total(&rows) + late, 1707);
            println!("{partitions} partitions, {grace_hours} h of grace: {late} late");
        }
    }
}
