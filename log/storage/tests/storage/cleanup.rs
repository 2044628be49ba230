//! Retention and compaction remove what they should. The simulation shows that they remove no more.

use millstream_protocol::batch::{Compression, Outcome};
use millstream_protocol::{LeaderEpoch, Offset, ProducerId};
use millstream_storage::{
    CleanupPolicy, CompactionBounds, LogConfig, MemoryDisk, PartitionLog, StorageError,
};

use crate::fixture::*;

/// One record per segment, appended at times 0, 100 and 200, with timestamps long past.
fn three_segments(config: LogConfig) -> (MemoryDisk, PartitionLog) {
    let disk = MemoryDisk::new();
    let mut log = open(&disk, &LogConfig { segment_bytes: 1, ..config });
    for time in [0, 100, 200] {
        log.append(&filler(1000), LeaderEpoch(0), 1_000_000 + time).unwrap();
    }
    (disk, log)
}

fn compacted_log(config: LogConfig) -> PartitionLog {
    let config =
        LogConfig { cleanup_policy: CleanupPolicy::Compact, delete_retention_ms: 100, ..config };
    open(&MemoryDisk::new(), &config)
}

fn put_all(log: &mut PartitionLog, entries: &[(&str, Option<&str>)]) {
    for (key, value) in entries {
        append(log, &plain(entry(key, *value))).unwrap();
    }
    log.roll().unwrap();
}

/// Runs passes until none is due, and counts them.
fn compact_below(log: &mut PartitionLog, cleaned_by_all_replicas: Offset, now_ms: i64) -> usize {
    let last_stable_offset = log.last_stable_offset(log.end_offset());
    let bounds = CompactionBounds { last_stable_offset, cleaned_by_all_replicas };
    let mut passes = 0;
    while let Some(plan) = log.plan_compaction(bounds, now_ms) {
        log.finish_compaction(plan.run(|| true)).unwrap().unwrap();
        passes += 1;
    }
    passes
}

fn compact(log: &mut PartitionLog, now_ms: i64) -> usize {
    compact_below(log, log.end_offset(), now_ms)
}

#[test]
fn retention_counts_from_the_append_and_stops_at_the_high_watermark() {
    let config = LogConfig { retention_ms: Some(1000), ..LogConfig::default() };
    let (disk, log) = three_segments(config.clone());
    log.close().unwrap();
    let mut log = open(&disk, &config);
    for (high_watermark, time, start) in [(3, 999, 0), (3, 1000, 1), (2, 5000, 2), (3, 5000, 3)] {
        log.maintain(Offset(high_watermark), 1_000_000 + time).unwrap();
        assert_eq!(log.start_offset(), Offset(start));
    }
    log.sync().unwrap();
    assert_eq!((log.size_bytes(), files(&disk, ".log").len()), (0, 1));
    assert_eq!(open(&disk.crash(0), &config).end_offset(), Offset(3));
}

#[test]
fn retention_by_size_frees_a_full_disk() {
    let (disk, mut log) =
        three_segments(LogConfig { retention_bytes: Some(2000), ..LogConfig::default() });
    disk.set_capacity(Some(disk.used_bytes()));
    let append_small = |log: &mut PartitionLog| log.append(&filler(10), LeaderEpoch(0), 1_000_200);
    assert!(matches!(append_small(&mut log), Err(StorageError::DiskFull { .. })));
    log.maintain(Offset(3), 1_000_200).unwrap();
    log.sync().unwrap();
    append_small(&mut log).unwrap();
    assert_eq!(stored_offsets(&log), [1, 2, 3]);
}

#[test]
fn a_read_of_a_deleted_segment_is_told_to_plan_again() {
    let (_, mut log) = three_segments(LogConfig::default());
    let plan = log.plan_read(request(Offset(0)..Offset(3), 1)).unwrap();
    log.trim(Offset(1)).unwrap();
    log.sync().unwrap();
    assert!(matches!(plan.run(), Err(StorageError::Superseded)));
}

#[test]
fn tombstones_stay_for_their_time_and_until_every_replica_has_them() {
    let mut log = compacted_log(LogConfig::default());
    put_all(&mut log, &[("a", Some("1")), ("b", Some("1")), ("a", None), ("b", Some("2"))]);
    compact(&mut log, 1000);
    compact(&mut log, 1099);
    compact_below(&mut log, Offset(2), 1100);
    assert_eq!(stored_offsets(&log), [2, 3]);
    compact(&mut log, 1100);
    assert_eq!(stored_offsets(&log), [3]);
}

#[test]
fn aborted_records_supersede_nothing_and_their_marker_goes_after_them() {
    let mut log = compacted_log(LogConfig { producer_expiry_ms: 5000, ..LogConfig::default() });
    put_all(&mut log, &[("a", Some("kept"))]);
    append(
        &mut log,
        &entry("a", Some("aborted")).finish(Compression::Lz4, producer(1, 0, 0), true),
    )
    .unwrap();
    append(&mut log, &marker(1, 0, Outcome::Abort, 0)).unwrap();
    put_all(&mut log, &[("b", Some("1"))]);
    compact(&mut log, 0);
    assert_eq!(stored_offsets(&log), [0, 2, 3]);

    let (_, mut follower) = fresh();
    read_all(&log).unwrap().iter().for_each(|batch| follower.append_replicated(batch, 0).unwrap());
    assert_eq!(follower.producer(ProducerId(1)), log.producer(ProducerId(1)));

    log.maintain(log.end_offset(), 5000).unwrap();
    put_all(&mut log, &[("b", Some(&"2".repeat(1000)))]);
    compact(&mut log, 5000);
    assert_eq!(stored_offsets(&log), [0, 2, 4]);
    compact(&mut log, 5100);
    assert_eq!((stored_offsets(&log), read_all(&log).unwrap().len()), (vec![0, 4], 2));
}

#[test]
fn a_small_key_map_takes_more_passes_to_the_same_result() {
    let mut log = compacted_log(LogConfig { max_key_map_bytes: 300, ..LogConfig::default() });
    let keys: Vec<_> = (0..60).map(|number| (number % 20).to_string()).collect();
    put_all(&mut log, &keys.iter().map(|key| (&key[..], Some("value"))).collect::<Vec<_>>());
    assert!(compact(&mut log, 0) > 3);
    assert_eq!(stored_offsets(&log), (40..60).collect::<Vec<_>>());
}

#[test]
fn compaction_waits_for_its_lag_and_dirty_ratio_and_merges_segments() {
    let config =
        LogConfig { min_compaction_lag_ms: 10, max_compaction_lag_ms: 500, ..LogConfig::default() };
    let mut log = compacted_log(config);
    put_all(&mut log, &[("a", Some("1")), ("b", Some("1")), ("c", Some("1"))]);
    assert_eq!([9, 10].map(|now_ms| compact(&mut log, now_ms)), [0, 1]);
    append(&mut log, &plain(entry("a", Some("2")))).unwrap();
    log.maintain(Offset(4), 500).unwrap();
    assert_eq!([499, 500].map(|now_ms| compact(&mut log, now_ms)), [0, 1]);
    assert_eq!((stored_offsets(&log), log.segment_count()), (vec![1, 2, 3], 2));
}

#[test]
fn a_transaction_that_was_compacted_away_is_not_reopened_by_a_truncation() {
    let mut log = compacted_log(LogConfig { producer_expiry_ms: 0, ..LogConfig::default() });
    append(&mut log, &entry("a", Some("1")).finish(Compression::None, producer(1, 0, 0), true))
        .unwrap();
    put_all(&mut log, &[("b", Some("1"))]);
    append(&mut log, &marker(1, 0, Outcome::Commit, 0)).unwrap();
    put_all(&mut log, &[("a", Some("2")), ("c", Some("1"))]);
    log.set_config(LogConfig { segment_bytes: 1, ..log.config().clone() });
    log.maintain(log.end_offset(), 0).unwrap();
    compact(&mut log, 0);
    compact(&mut log, 100);
    log.truncate(Offset(4)).unwrap();
    assert_eq!((stored_offsets(&log), log.last_stable_offset(Offset(4))), (vec![1, 3], Offset(4)));
}

#[test]
fn a_pass_that_a_truncation_overtakes_is_dropped() {
    let disk = MemoryDisk::new();
    let mut log =
        open(&disk, &LogConfig { cleanup_policy: CleanupPolicy::Compact, ..LogConfig::default() });
    put_all(&mut log, &[("a", Some("1")), ("a", Some("2"))]);
    let bounds =
        CompactionBounds { last_stable_offset: Offset(2), cleaned_by_all_replicas: Offset(2) };
    let outcome = log.plan_compaction(bounds, 0).unwrap().run(|| true);
    log.truncate(Offset(1)).unwrap();
    assert_eq!(log.finish_compaction(outcome).unwrap(), None);
    assert_eq!((stored_offsets(&log), files(&disk, ".log").len()), (vec![0], 2));
}
