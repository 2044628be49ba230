//! Scenarios on the pure transaction machine.

use millstream_cluster::PartitionKey;
use millstream_protocol::{ErrorCode, Offset, PartitionId, ProducerEpoch, ProducerId, TopicId};

use super::records::TransactionRecord;
use super::*;
use crate::TransactionConfig;
use crate::clock::Now;
use crate::coordinator::{Machine, StoredRecord};

const TIMEOUT_MS: i32 = 10_000;
const PARTITIONS: &[PartitionKey] =
    &[PartitionKey { topic: TopicId(uuid::Uuid::max()), partition: PartitionId(0) }];

/// Transactional id `p`, driven as a shard would drive it.
struct Scenario {
    machine: Transactions,
    now: Now,
    log: Vec<(Vec<u8>, Option<Vec<u8>>)>,
}

fn refused<T>(code: ErrorCode) -> Result<T, Blocked> {
    Err(Blocked::Refused(code))
}

fn producer(id: u64, epoch: u16) -> Producer {
    Producer { id: ProducerId(id), epoch: ProducerEpoch(epoch) }
}

impl Scenario {
    /// With producer 0 at epoch 0 in an open transaction.
    fn ongoing() -> Self {
        let mut s = Self {
            machine: Transactions::new(TransactionConfig::default()),
            now: Now::default(),
            log: Vec::new(),
        };
        assert_eq!(s.init(None), Ok(producer(0, 0)));
        s.enrol(producer(0, 0)).unwrap();
        s
    }

    fn step<R>(
        &mut self,
        handler: impl FnOnce(&mut Transactions, &mut Effects<Transactions>) -> R,
    ) -> R {
        let mut out = Effects::at(self.now);
        let result = handler(&mut self.machine, &mut out);
        for record in out.records {
            self.log.push(record.encode());
            self.machine.replay(record, Offset(self.log.len() as u64), self.now);
        }
        result
    }

    fn fresh_id(&self) -> Option<ProducerId> {
        Some(ProducerId(self.machine.get("p").map_or(0, |it| it.producer.id.0 + 1)))
    }

    fn init(&mut self, expected: Option<Producer>) -> Result<Producer, Blocked> {
        let (init, fresh_id) =
            (Init { timeout_ms: TIMEOUT_MS, expected, session: None }, self.fresh_id());
        self.step(|machine, out| machine.init("p", init, fresh_id, out))
    }

    fn enrol(&mut self, producer: Producer) -> Result<(), Blocked> {
        self.step(|machine, out| machine.enrol("p", producer, PARTITIONS, out)).map(drop)
    }

    fn end(
        &mut self,
        producer: Producer,
        commit: bool,
        bump_epoch: bool,
    ) -> Result<Producer, Blocked> {
        let fresh_id = self.fresh_id();
        self.step(|machine, out| {
            machine.end("p", End { producer, commit, bump_epoch }, fresh_id, out)
        })
    }

    fn complete(&mut self) {
        self.step(|machine, out| machine.complete("p", machine.get("p").unwrap().serial, out));
    }

    fn phase(&self) -> Phase {
        self.machine.get("p").unwrap().phase
    }

    fn restart_at(&mut self, wall_ms: i64) {
        (self.machine, self.now) =
            (Transactions::new(TransactionConfig::default()), Now { wall_ms, steady_ms: 0 });
        for (key, value) in &self.log {
            self.machine.replay(
                TransactionRecord::decode(key, value.as_deref()).unwrap(),
                Offset(0),
                self.now,
            );
        }
        self.machine.resume(self.now);
    }
}

#[test]
fn the_next_transaction_waits_for_the_markers_of_the_last() {
    let (mut s, me) = (Scenario::ongoing(), producer(0, 0));
    s.end(me, true, false).unwrap();
    assert_eq!(s.machine.check_enrolled("p", me, PARTITIONS), Err(ErrorCode::INVALID_TXN_STATE));
    assert_eq!((s.enrol(me), s.init(None)), (Err(Blocked::OnMarkers), Err(Blocked::OnMarkers)));
    s.complete();
    s.enrol(me).unwrap();
    let (_, durable_through) = s.machine.check_enrolled("p", me, PARTITIONS).unwrap();
    assert_eq!(durable_through, Offset(s.log.len() as u64));
}

#[test]
fn retries_get_the_same_answer_and_store_nothing() {
    for bump_epoch in [false, true] {
        let (mut s, me) = (Scenario::ongoing(), producer(0, 0));
        s.enrol(me).unwrap();
        let answer = s.end(me, true, bump_epoch);
        for _before_and_after_the_markers in 0..2 {
            assert_eq!(s.end(me, true, bump_epoch), answer);
            assert_eq!(s.end(me, false, bump_epoch), refused(ErrorCode::INVALID_TXN_STATE));
            s.complete();
        }
        assert_eq!(s.log.len(), 4);
    }
}

#[test]
fn a_successor_is_due_to_resend_markers_at_once() {
    let mut s = Scenario::ongoing();
    s.end(producer(0, 0), true, true).unwrap();
    s.restart_at(1_000_000);
    assert_eq!(s.step(Transactions::handle_timeouts), ["p".into()]);
    assert_eq!(s.phase(), Phase::Decided { commit: true, marker: producer(0, 1) });
}

#[test]
fn a_timeout_resumes_after_a_restart_whatever_the_wall_clock_did() {
    for (wall_ms, remaining_ms) in [(4000, 6000), (1_000_000, 0), (-1_000_000, TIMEOUT_MS.into())] {
        let mut s = Scenario::ongoing();
        s.restart_at(wall_ms);
        assert_eq!(s.machine.next_deadline(), Some(remaining_ms));
    }
}

#[test]
fn a_producer_that_timed_out_may_recover_but_one_that_was_replaced_may_not() {
    let (mut s, me) = (Scenario::ongoing(), producer(0, 0));
    s.now.steady_ms = TIMEOUT_MS.into();
    s.step(Transactions::handle_timeouts);
    assert_eq!(s.phase(), Phase::Decided { commit: false, marker: producer(0, 1) });
    s.complete();
    assert_eq!(s.machine.next_deadline(), None);
    assert_eq!(s.end(me, true, true), refused(ErrorCode::INVALID_TXN_STATE));
    assert_eq!((s.init(Some(me)), s.init(Some(me))), (Ok(producer(0, 1)), Ok(producer(0, 1))));

    assert_eq!(s.init(None), Ok(producer(0, 2)));
    assert_eq!(s.init(Some(producer(0, 1))), refused(ErrorCode::PRODUCER_FENCED));
    assert_eq!(s.enrol(producer(7, 2)), refused(ErrorCode::INVALID_PRODUCER_ID_MAPPING));
}

#[test]
fn a_producer_that_runs_out_of_epochs_gets_a_new_id() {
    let (mut s, last) = (Scenario::ongoing(), producer(0, i16::MAX as u16 - 1));
    let transaction = Some(Transaction { producer: last, ..s.machine.get("p").unwrap().clone() });
    s.step(|_, out| out.records.push(TransactionRecord { id: "p".into(), transaction }));
    let end = End { producer: last, commit: true, bump_epoch: true };
    assert_eq!(s.step(|machine, out| machine.end("p", end, None, out)), Err(Blocked::OnProducerId));
    for _retry in 0..2 {
        assert_eq!(s.end(last, true, true), Ok(producer(1, 0)));
    }
    assert_eq!(s.phase(), Phase::Decided { commit: true, marker: producer(0, i16::MAX as u16) });
}

#[test]
fn only_idle_ids_expire() {
    let mut s = Scenario::ongoing();
    let remains_after_a_year = |s: &mut Scenario| {
        s.now.wall_ms += 365 * 24 * 3_600_000;
        s.step(|machine, out| machine.expire_ids(out));
        s.machine.get("p").is_some()
    };
    assert!(remains_after_a_year(&mut s));
    s.end(producer(0, 0), false, false).unwrap();
    assert!(remains_after_a_year(&mut s));
    s.complete();
    assert!(!remains_after_a_year(&mut s));
}

#[test]
fn the_stored_format_is_stable() {
    let (key, value) = Scenario::ongoing().log.pop().unwrap();
    assert_eq!(key, [1, 0, 1, b'p']);
    let expected =
        [&[1, 0, 0, 0, 0, 0xa0, 0x9c, 1, 1, 1, 1, 16][..], &[0xff; 16], &[0, 1, 0, 0]].concat();
    assert_eq!(value, Some(expected));
}
