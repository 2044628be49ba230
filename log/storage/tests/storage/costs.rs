//! What common calls cost, counted in syncs and bytes.

use millstream_protocol::Offset;
use millstream_storage::{LogConfig, MemoryDisk, ReadRequest};

use crate::fixture::*;

#[test]
fn an_empty_log_touches_nothing() {
    let (disk, mut log) = fresh();
    log.trim(Offset(0)).unwrap();
    log.maintain(Offset(0), i64::MAX).unwrap();
    assert!(log.plan_read(request(Offset(0)..Offset(0), 1)).unwrap().is_empty());
    log.close().unwrap();
    assert_eq!((disk.sync_count(), disk.used_bytes()), (0, 0));
}

#[test]
fn many_appends_and_a_trim_share_one_sync() {
    let (disk, mut log) = fresh();
    append(&mut log, &filler(10)).unwrap();
    log.sync().unwrap();
    let before = disk.sync_count();
    for _ in 0..100 {
        append(&mut log, &filler(10_000)).unwrap();
    }
    log.trim(Offset(50)).unwrap();
    assert_eq!(log.sync().unwrap(), Offset(101));
    assert_eq!(disk.sync_count() - before, 1);
    assert!(log.begin_sync().is_none());
}

#[test]
fn opening_after_a_kill_reads_only_a_bounded_tail_and_syncs_nothing() {
    let disk = MemoryDisk::new();
    let config = LogConfig { segment_bytes: 3 << 20, ..LogConfig::default() };
    let mut log = open(&disk, &config);
    for _ in 0..1100 {
        append(&mut log, &filler(10_000)).unwrap();
        log.sync().unwrap();
    }
    let (syncs, bytes) = (disk.sync_count(), disk.bytes_read());
    let log = open(&disk, &config);
    assert_eq!((log.end_offset(), disk.sync_count()), (Offset(1100), syncs));
    assert!(disk.bytes_read() - bytes < config.checkpoint_interval_bytes + 1000);

    let bytes = disk.bytes_read();
    assert_eq!(log.read(request(Offset(500)..Offset(1100), 1)).unwrap().next_offset, Offset(501));
    assert!(
        disk.bytes_read() - bytes < 50_000,
        "a closed segment was scanned instead of its index"
    );
}

#[test]
fn a_tail_read_reads_exactly_what_it_returns() {
    let (disk, mut log) = fresh();
    for _ in 0..100 {
        append(&mut log, &filler(100)).unwrap();
    }
    let plan = log.plan_read(request(Offset(95)..Offset(98), 1 << 20)).unwrap();
    let size = 3 * filler(100).size_bytes();
    assert!(plan.is_recent());
    assert_eq!((plan.run().unwrap().records.len(), disk.bytes_read()), (size, size as u64));
}

#[test]
fn one_read_catches_up_with_large_batches() {
    let (_disk, mut log) = fresh();
    for _ in 0..3 {
        append(&mut log, &filler(100_000)).unwrap();
    }
    assert_eq!(log.read(request(Offset(0)..Offset(3), 1 << 20)).unwrap().next_offset, Offset(3));
}

#[test]
fn a_batch_too_large_to_return_is_not_read() {
    let (disk, mut log) = fresh();
    for _ in 0..3 {
        append(&mut log, &filler(100_000)).unwrap();
    }
    let small = ReadRequest { at_least_one_batch: false, ..request(Offset(1)..Offset(3), 50_000) };
    let fetched = log.read(small).unwrap();
    assert_eq!((fetched.records.len(), fetched.next_offset), (0, Offset(1)));
    assert!(disk.bytes_read() <= LogConfig::default().index_interval_bytes);
}
