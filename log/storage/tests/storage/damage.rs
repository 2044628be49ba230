//! Damage to synced data is reported, and never served or dropped.

use std::path::Path;

use millstream_protocol::Offset;
use millstream_protocol::batch::Batch;
use millstream_storage::{Disk, LogConfig, MemoryDisk, StorageError};

use crate::fixture::*;

fn config() -> LogConfig {
    LogConfig { segment_bytes: 300, index_interval_bytes: 1, ..LogConfig::default() }
}

/// Two closed segments and an active one, synced. `close` adds a checkpoint and the last index.
fn written(close: bool) -> (MemoryDisk, Vec<Batch>) {
    let disk = MemoryDisk::new();
    let mut log = open(&disk, &config());
    for size in 0..9 {
        append(&mut log, &filler(size)).unwrap();
    }
    log.sync().unwrap();
    let batches = read_all(&log).unwrap();
    assert_eq!(log.segment_count(), 3);
    if close {
        log.close().unwrap();
    }
    (disk, batches)
}

fn reread(disk: &MemoryDisk) -> Result<Vec<Batch>, StorageError> {
    read_all(&try_open(disk, &config(), 0)?)
}

#[test]
fn a_flipped_bit_in_any_batch_is_reported_and_one_elsewhere_changes_nothing() {
    for close in [false, true] {
        let (disk, batches) = written(close);
        let mut segments = batches.chunks(3);
        for path in files(&disk, "") {
            let size = disk.size(&path).unwrap();
            let held = if path.extension().is_some_and(|e| e == "log") {
                segments.next().unwrap()
            } else {
                &[]
            };
            let batches_from =
                size - held.iter().map(|batch| batch.size_bytes() as u64).sum::<u64>();
            for byte in 0..size {
                let (disk, _) = written(close);
                disk.flip_bit(&path, byte * 8 + byte % 8).unwrap();
                match reread(&disk) {
                    Err(StorageError::Corrupt { path: named, .. }) => assert_eq!(named, path),
                    other => {
                        assert!(byte < batches_from, "byte {byte} of {path:?} went unnoticed");
                        assert_eq!(other.unwrap(), batches, "byte {byte} of {path:?}");
                    }
                }
                assert_eq!(disk.size(&path).unwrap(), size, "{path:?} was cut");
            }
        }
    }
}

#[test]
fn a_missing_or_shortened_file_is_reported_unless_it_can_be_rebuilt() {
    for path in files(&written(true).0, "") {
        let is_needed = path.ends_with("manifest") || path.extension().is_some_and(|e| e == "log");
        let shorten = |disk: &MemoryDisk| disk.truncate(&path, disk.size(&path)? - 1);
        for damage in [&shorten as &dyn Fn(&MemoryDisk) -> _, &|disk| disk.remove(&path)] {
            let (disk, batches) = written(true);
            damage(&disk).unwrap();
            match reread(&disk) {
                Err(StorageError::Corrupt { path: named, .. }) if is_needed => {
                    assert_eq!(named, path)
                }
                other => assert!(!is_needed && other.unwrap() == batches, "{path:?}"),
            }
        }
    }
}

#[test]
fn a_newer_format_is_refused_by_name() {
    for name in ["manifest", "00000000000000000006-2.log"] {
        let (disk, _) = written(true);
        let path = Path::new(DIR).join(name);
        let mut frame = disk.read_at(&path, 0, 1024).unwrap();
        frame.truncate(20 + u32::from_be_bytes(frame[16..20].try_into().unwrap()) as usize);
        frame[15] = 2;
        let checksum = crc_fast::crc32_iscsi(&frame[12..]).to_be_bytes();
        disk.write_at(&path, 8, &[&checksum, &frame[12..]]).unwrap();
        let error = reread(&disk).unwrap_err();
        assert!(matches!(error, StorageError::UnknownVersion { found: 2, .. }), "{error}");
    }
}

#[test]
fn a_failed_sync_is_final_and_reopening_stores_what_it_dropped() {
    let (disk, mut log) = fresh();
    append(&mut log, &filler(2000)).unwrap();
    let (first, second) = (log.begin_sync().unwrap(), log.begin_sync().unwrap());
    disk.fail_sync_after(0);
    assert!(matches!(log.finish_sync(first.run()), Err(StorageError::Io { .. })));
    assert!(matches!(log.finish_sync(second.run()), Err(StorageError::Offline { .. })));
    assert!(matches!(append(&mut log, &filler(1)), Err(StorageError::Offline { .. })));
    assert_eq!(log.synced_offset().0, 0);

    assert_eq!(open(&disk, &config()).synced_offset().0, 1);
    assert_eq!(stored_offsets(&open(&disk.crash(0), &config())), [0]);
}

#[test]
fn a_whole_batch_behind_a_torn_one_never_comes_back() {
    let (disk, mut log) = fresh();
    for _ in 0..2 {
        append(&mut log, &filler(100)).unwrap();
    }
    let path = &files(&disk, ".log")[0];
    disk.flip_bit(path, (disk.size(path).unwrap() - 200) * 8).unwrap();
    let mut log = open(&disk, &LogConfig::default());
    assert_eq!(append(&mut log, &filler(100)).unwrap().base_offset, Offset(0));
    assert_eq!(stored_offsets(&open(&disk, &config())), [0]);
}

#[test]
fn an_append_that_fills_the_disk_gives_its_space_back() {
    let (disk, mut log) = fresh();
    append(&mut log, &filler(100)).unwrap();
    let used = disk.used_bytes();
    disk.set_capacity(Some(used + 500));
    assert!(matches!(append(&mut log, &filler(1000)), Err(StorageError::DiskFull { .. })));
    assert_eq!((disk.used_bytes(), log.end_offset()), (used, Offset(1)));
}

#[test]
fn a_truncation_that_opening_finds_survives_a_power_cut() {
    for (changes, seed) in (0..16).flat_map(|changes| (0..8).map(move |seed| (changes, seed))) {
        let (disk, _) = written(true);
        let mut log = open(&disk, &config());
        disk.halt_after(changes);
        let is_acknowledged = log.truncate(Offset(8)).is_ok();
        disk.heal();
        let end = open(&disk, &config()).end_offset();
        assert!(end == Offset(8) || (end == Offset(9) && !is_acknowledged));
        assert_eq!(open(&disk.crash(seed), &config()).end_offset(), end, "after {changes} changes");
    }
}

#[test]
fn batches_before_damage_are_served_even_if_the_index_must_be_rebuilt() {
    let (disk, batches) = written(true);
    files(&disk, ".index").iter().for_each(|path| disk.remove(path).unwrap());
    let first = &files(&disk, ".log")[0];
    disk.flip_bit(first, disk.size(first).unwrap() * 8 - 1).unwrap();
    let log = open(&disk, &config());
    let read_from = |offset| log.read(request(Offset(offset)..log.end_offset(), 1 << 20));
    for offset in [0, 1, 3, 4, 5] {
        assert_eq!(split(read_from(offset).unwrap().records)[0], batches[offset as usize]);
    }
    assert!(matches!(read_from(2), Err(StorageError::Corrupt { .. })));
}
