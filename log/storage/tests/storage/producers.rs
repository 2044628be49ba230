//! What a log refuses, and what it remembers of producers and leaders.

use millstream_protocol::batch::{Batch, Compression, Outcome};
use millstream_protocol::{LeaderEpoch, Offset, ProducerId};
use millstream_storage::{LogConfig, PartitionLog, Refusal, StorageError};

use crate::fixture::*;

fn sent(id: u64, epoch: u16, sequence: i32, transactional: bool) -> Batch {
    entry("key", Some("value")).finish(
        Compression::None,
        producer(id, epoch, sequence),
        transactional,
    )
}

fn refusal(log: &mut PartitionLog, batch: &Batch) -> Refusal {
    match append(log, batch) {
        Err(StorageError::Refused(refusal)) => refusal,
        other => panic!("not refused: {other:?}"),
    }
}

#[test]
fn sequences_have_no_gaps_and_restart_with_each_epoch() {
    let (_, mut log) = fresh();
    append(&mut log, &sent(1, 1, 10, false)).unwrap();
    assert!(matches!(
        refusal(&mut log, &sent(1, 1, 12, false)),
        Refusal::OutOfOrderSequence { expected: 11, .. }
    ));
    assert!(matches!(
        refusal(&mut log, &sent(1, 2, 11, false)),
        Refusal::OutOfOrderSequence { expected: 0, .. }
    ));
    append(&mut log, &sent(1, 2, 0, false)).unwrap();
    assert!(matches!(
        refusal(&mut log, &sent(1, 1, 11, false)),
        Refusal::StaleProducerEpoch { .. }
    ));
    assert_eq!(log.end_offset(), Offset(2));
}

#[test]
fn a_marker_fences_older_producers_and_coordinators() {
    let (_, mut log) = fresh();
    append(&mut log, &sent(1, 0, 0, true)).unwrap();
    assert!(matches!(refusal(&mut log, &sent(1, 0, 1, false)), Refusal::TransactionOpen { .. }));
    append(&mut log, &marker(1, 1, Outcome::Abort, 5)).unwrap();
    assert!(matches!(refusal(&mut log, &sent(1, 0, 1, true)), Refusal::StaleProducerEpoch { .. }));
    assert_eq!(
        refusal(&mut log, &marker(1, 1, Outcome::Commit, 4)),
        Refusal::StaleCoordinatorEpoch { epoch: 4, current: 5 }
    );
}

#[test]
fn a_batch_cannot_overtake_a_first_one_that_met_a_full_disk() {
    let (disk, mut log) = fresh();
    disk.set_capacity(Some(0));
    assert!(matches!(append(&mut log, &sent(1, 0, 0, false)), Err(StorageError::DiskFull { .. })));
    disk.set_capacity(None);
    assert!(matches!(
        refusal(&mut log, &sent(1, 0, 1, false)),
        Refusal::OutOfOrderSequence { expected: 0, .. }
    ));
    append(&mut log, &sent(1, 0, 0, false)).unwrap();
    append(&mut log, &sent(1, 0, 1, false)).unwrap();
}

#[test]
fn idle_producers_expire_and_make_room_unless_in_a_transaction() {
    let (_, mut log) = fresh();
    log.set_config(LogConfig { producer_expiry_ms: 100, max_producers: 2, ..LogConfig::default() });
    append(&mut log, &sent(1, 0, 0, false)).unwrap();
    append(&mut log, &sent(2, 0, 0, true)).unwrap();
    log.maintain(Offset(2), 99).unwrap();
    assert_eq!(refusal(&mut log, &sent(3, 0, 0, false)), Refusal::TooManyProducers { limit: 2 });
    log.maintain(Offset(2), 100).unwrap();
    assert_eq!(log.active_producers().map(|active| active.id).collect::<Vec<_>>(), [ProducerId(2)]);
    append(&mut log, &sent(3, 0, 0, false)).unwrap();
}

#[test]
fn an_epoch_without_batches_ends_where_the_one_before_it_does() {
    let (_, mut log) = fresh();
    assert_eq!(log.epoch_end(LeaderEpoch(0)), None);
    for epoch in [2, 2, 5] {
        log.append(&filler(1), LeaderEpoch(epoch), 0).unwrap();
    }
    let end_of = |epoch| log.epoch_end(LeaderEpoch(epoch)).map(|(epoch, end)| (epoch.0, end.0));
    assert_eq!([1, 4, 9].map(end_of), [Some((1, 0)), Some((2, 2)), Some((5, 3))]);
    assert!(matches!(refusal(&mut log, &filler(1)), Refusal::StaleLeaderEpoch { .. }));
}

#[test]
fn a_follower_keeps_its_leaders_gaps_and_refuses_overlaps() {
    let (disk, mut log) = fresh();
    log.reset(Offset(10)).unwrap();
    let at = |offset| filler(1).with_offset(Offset(offset), LeaderEpoch(1));
    for offset in [12, 20] {
        log.append_replicated(&at(offset), 0).unwrap();
    }
    assert!(matches!(
        log.append_replicated(&at(20), 0),
        Err(StorageError::Refused(Refusal::Overlap { .. }))
    ));
    let log = open(&disk, &LogConfig::default());
    assert_eq!((log.start_offset(), stored_offsets(&log)), (Offset(10), vec![12, 20]));
    assert!(matches!(
        log.read(request(Offset(9)..Offset(21), 1)),
        Err(StorageError::OffsetOutOfRange { .. })
    ));
}
