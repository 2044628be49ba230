//! The real disk and the simulated one.

use std::collections::BTreeSet;
use std::io::ErrorKind;
use std::path::Path;
use std::sync::{Arc, Mutex};

use millstream_protocol::Offset;
use millstream_storage::{
    Disk, LogConfig, MemoryDisk, OsDisk, PartitionLog, read_file, replace_file,
};

use crate::fixture::*;

#[test]
fn both_disks_behave_alike() {
    let root = tempfile::tempdir().unwrap();
    for disk in [&MemoryDisk::new() as &dyn Disk, &OsDisk::new()] {
        let dir = root.path().join("a/b");
        let (file, other) = (dir.join("file"), dir.join("other"));
        assert_eq!(disk.create(&file).unwrap_err().kind(), ErrorKind::NotFound);
        disk.create_dir_all(&dir.join("sub")).unwrap();
        disk.create(&file).unwrap();
        disk.write_at(&file, 2, &[b"ab", b"", b"cd"]).unwrap();
        disk.truncate(&file, 5).unwrap();
        assert_eq!(disk.read_at(&file, 1, 100).unwrap(), b"\0abc");
        assert_eq!(disk.read_at(&file, 100, 1).unwrap(), b"");
        replace_file(disk, &file, b"new").unwrap();
        assert_eq!(read_file(disk, &file).unwrap().unwrap(), b"new");
        disk.rename(&file, &other).unwrap();
        assert_eq!(disk.read_at(&file, 0, 1).unwrap_err().kind(), ErrorKind::NotFound);
        assert_eq!(disk.list(&dir).unwrap(), ["other", "sub"]);
        assert_eq!(disk.read_at(&other, 0, 1).unwrap(), b"n");
        disk.remove_dir_all(&dir).unwrap();
        assert_eq!(disk.read_at(&other, 0, 1).unwrap_err().kind(), ErrorKind::NotFound);
    }
}

#[test]
fn a_crash_drops_tears_and_reorders_only_what_was_not_synced() {
    let path = Path::new("/dir/file");
    let outcome = |seed| {
        let disk = MemoryDisk::new();
        disk.create_dir_all(Path::new("/dir")).unwrap();
        replace_file(&disk, path, &[1; 512]).unwrap();
        disk.write_at(path, 512, &[&[2; 1024]]).unwrap();
        let found = read_file(&disk.crash(seed), path).unwrap().unwrap();
        assert_eq!(found[..512], [1; 512]);
        [512, 1024].map(|start| found.get(start..start + 512) == Some(&[2; 512]))
    };
    assert_eq!((0..200).map(outcome).collect::<BTreeSet<_>>().len(), 4);
}

#[test]
fn logs_are_appended_synced_and_read_at_once_with_few_descriptors() {
    const BATCHES: u64 = 60;
    let (root, disk) = (tempfile::tempdir().unwrap(), Arc::new(OsDisk::with_max_open_files(2)));
    let config = LogConfig { segment_bytes: 4000, ..LogConfig::default() };
    let open =
        |name| PartitionLog::open(disk.clone(), root.path().join(name), config.clone(), 0).unwrap();
    let names = ["a", "b", "c"];
    let logs = names.map(|name| Mutex::new(open(name)));
    std::thread::scope(|scope| {
        for log in logs.iter().chain(&logs) {
            scope.spawn(move || {
                for _ in 0..BATCHES / 2 {
                    let appended = append(&mut log.lock().unwrap(), &filler(200)).unwrap();
                    let ticket = log.lock().unwrap().begin_sync();
                    if let Some(outcome) = ticket.map(|ticket| ticket.run()) {
                        assert!(
                            log.lock().unwrap().finish_sync(outcome).unwrap()
                                >= appended.next_offset
                        );
                    }
                    let wanted = request(appended.base_offset..Offset(BATCHES), 1);
                    let plan = log.lock().unwrap().plan_read(wanted).unwrap();
                    assert_eq!(plan.run().unwrap().next_offset, appended.next_offset);
                }
            });
        }
    });
    drop(logs);
    for name in names {
        assert_eq!(stored_offsets(&open(name)), (0..BATCHES).collect::<Vec<_>>());
    }
}

#[test]
fn the_real_disk_knows_what_does_not_fit() {
    let (root, disk) = (tempfile::tempdir().unwrap(), OsDisk::new());
    assert_eq!([1, u64::MAX].map(|bytes| disk.has_room(root.path(), bytes)), [true, false]);
}
