//! What a log should hold, worked out the slow and obvious way from every batch it was given.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use millstream_protocol::batch::{Batch, Outcome};
use millstream_protocol::{LeaderEpoch, Offset, ProducerId};
use millstream_storage::{AbortedTransaction, ActiveProducer, Fetched, PartitionLog, ReadRequest};

use crate::fixture::{Record, read_all, records_of, request, split};

#[derive(Clone)]
pub(crate) struct Entry {
    pub(crate) batch: Batch,
    pub(crate) appended_ms: i64,
    records: Vec<Record>,
}

struct Transaction {
    producer_id: ProducerId,
    first_offset: Offset,
    end: Option<(Offset, Outcome)>,
}

#[derive(Clone, Default)]
pub(crate) struct Model {
    /// Trimmed batches stay, since producer state outlives them.
    pub(crate) entries: Vec<Entry>,
    pub(crate) start: Offset,
    pub(crate) end: Offset,
    pub(crate) high_watermark: Offset,
    /// What a power cut may not undo.
    pub(crate) durable_start: Offset,
    pub(crate) durable_end: Offset,
}

impl Model {
    pub(crate) fn push(&mut self, batch: Batch, appended_ms: i64) {
        self.end = batch.next_offset();
        self.entries.push(Entry { records: records_of(&batch), batch, appended_ms });
    }

    /// Keeps the batches wholly below `offset`.
    pub(crate) fn cut(&mut self, offset: Offset) {
        let kept = self.entries.partition_point(|entry| entry.batch.next_offset() <= offset);
        self.end = self.entries.get(kept).map_or(self.end, |entry| entry.batch.base_offset());
        self.entries.truncate(kept);
        self.start = self.start.min(self.end);
        self.high_watermark = self.high_watermark.min(self.end);
    }

    pub(crate) fn mark_durable(&mut self) {
        (self.durable_start, self.durable_end) = (self.start, self.end);
    }

    pub(crate) fn batches(&self) -> impl DoubleEndedIterator<Item = &Batch> {
        self.entries.iter().map(|entry| &entry.batch)
    }

    pub(crate) fn batches_of(&self, id: ProducerId) -> impl DoubleEndedIterator<Item = &Batch> {
        self.batches().filter(move |batch| batch.producer().is_some_and(|sent| sent.id == id))
    }

    pub(crate) fn producer(&self, id: ProducerId) -> Option<ActiveProducer> {
        let last = self.batches_of(id).next_back()?;
        let epoch = last.producer()?.epoch;
        let newest_first = || self.batches_of(id).rev();
        let this_epoch = newest_first().filter(|batch| batch.producer().unwrap().epoch == epoch);
        let open =
            newest_first().take_while(|batch| batch.is_transactional() && !batch.is_control());
        Some(ActiveProducer {
            last_ended: None,
            id,
            epoch,
            last_sequence: this_epoch.filter_map(|batch| batch.last_sequence()).next(),
            last_timestamp: last.max_timestamp(),
            coordinator_epoch: newest_first()
                .find_map(Batch::as_marker)
                .map(|m| m.coordinator_epoch),
            transaction_start: open.last().map(|batch| batch.base_offset()),
        })
    }

    fn transactions(&self) -> Vec<Transaction> {
        let mut all: Vec<Transaction> = Vec::new();
        for batch in self.batches().filter(|batch| batch.is_transactional()) {
            let (producer_id, offset) = (batch.producer().unwrap().id, batch.base_offset());
            let open = all.iter_mut().find(|t| t.producer_id == producer_id && t.end.is_none());
            match (open, batch.as_marker()) {
                (Some(open), Some(marker)) => open.end = Some((offset, marker.outcome)),
                (None, None) => {
                    all.push(Transaction { producer_id, first_offset: offset, end: None })
                }
                _ => {}
            }
        }
        all
    }

    fn aborted(&self) -> Vec<AbortedTransaction> {
        let aborted = |Transaction { producer_id, first_offset, end }| match end? {
            (marker_offset, Outcome::Abort) => {
                Some(AbortedTransaction { producer_id, first_offset, marker_offset })
            }
            _ => None,
        };
        self.transactions().into_iter().filter_map(aborted).collect()
    }

    pub(crate) fn last_stable_offset(&self) -> Offset {
        let is_unstable =
            |t: &Transaction| t.end.is_none_or(|(marker, _)| marker >= self.high_watermark);
        let first = self.transactions().into_iter().find(is_unstable).map(|t| t.first_offset);
        first.map_or(self.high_watermark, |first| first.max(self.start).min(self.high_watermark))
    }

    /// The records that a `read_committed` consumer gets from a log that was never compacted.
    fn committed(&self) -> Vec<&Record> {
        let (aborted, until) = (self.aborted(), self.last_stable_offset());
        let visible = self.entries.iter().filter(|entry| is_visible(&entry.batch, &aborted));
        let records = visible.flat_map(|entry| &entry.records);
        records.filter(|record| (self.start..until).contains(&record.offset)).collect()
    }

    /// Compares everything that the log answers without I/O.
    pub(crate) fn check_state(&self, log: &PartitionLog) {
        assert_eq!((log.start_offset(), log.end_offset()), (self.start, self.end));
        assert!((self.durable_end..=self.end).contains(&log.synced_offset()));
        assert_eq!(log.last_stable_offset(self.high_watermark), self.last_stable_offset());
        let ids: BTreeSet<_> =
            self.batches().filter_map(|batch| Some(batch.producer()?.id)).collect();
        let expected: Vec<_> = ids.into_iter().filter_map(|id| self.producer(id)).collect();
        assert_eq!(log.active_producers().collect::<Vec<_>>(), expected);
        let mut next_epoch: Option<(LeaderEpoch, Offset)> = None;
        for batch in self.batches().rev().take_while(|batch| batch.next_offset() > self.start) {
            let epoch = batch.leader_epoch().unwrap();
            assert_eq!(log.epoch_at(batch.last_offset()), Some(epoch));
            if next_epoch.is_none_or(|(next, _)| next > epoch) {
                assert_eq!(log.epoch_end(epoch), Some((epoch, batch.next_offset())));
            }
            next_epoch = Some((epoch, batch.base_offset()));
        }
    }

    /// The exact answer to a read of a log that was never compacted, up to the end of a segment.
    pub(crate) fn check_fetch(&self, request: ReadRequest, fetched: Fetched) {
        let ReadRequest { from, until, max_bytes, at_least_one_batch, .. } = request;
        let mut size = 0;
        let in_range = self
            .batches()
            .filter(|batch| from < batch.next_offset() && batch.next_offset() <= until);
        let expected: Vec<_> = (in_range.cloned())
            .take_while(|batch| {
                size += batch.size_bytes();
                size <= max_bytes || (at_least_one_batch && size == batch.size_bytes())
            })
            .collect();
        let batches = split(fetched.records);
        assert!(expected.starts_with(&batches), "{request:?} gave {batches:?}");
        assert_eq!(batches.is_empty(), expected.is_empty(), "{request:?}");
        assert_eq!(fetched.next_offset, batches.last().map_or(from, |batch| batch.next_offset()));
        let mut aborted = self.aborted();
        aborted.retain(|t| {
            !batches.is_empty() && t.marker_offset >= from && t.first_offset < fetched.next_offset
        });
        assert_eq!(fetched.aborted, aborted, "{request:?}");
    }

    /// Reads the whole log. Whatever is missing must be something that compaction may remove.
    pub(crate) fn check_content(&self, log: &PartitionLog, now_ms: i64, rng: &mut Rng) {
        let batches = read_all(log).unwrap();
        let config = log.config();
        let live = self.entries.iter().filter(|entry| entry.batch.next_offset() > self.start);
        if !config.cleanup_policy.compacts() {
            assert!(batches.iter().eq(live.clone().map(|entry| &entry.batch)));
        }
        assert_eq!(batches.last().map_or(self.end, |batch| batch.next_offset()), self.end);
        let stored =
            batches.iter().flat_map(records_of).filter(|record| record.offset >= self.start);
        let mut stored: BTreeMap<_, _> = stored.map(|record| (record.offset, record)).collect();
        let (committed, aborted) = (self.committed(), self.aborted());
        let (mut expected, mut searchable) = (Vec::new(), Vec::new());
        for Entry { batch, appended_ms, records } in live {
            let age_ms = (now_ms - appended_ms) as u64;
            for record in records.iter().filter(|record| record.offset >= self.start) {
                if let Some(found) = stored.remove(&record.offset) {
                    assert_eq!(&found, record);
                    searchable.extend((!batch.is_control()).then_some(record));
                    expected.extend(
                        committed.iter().find(|r| r.offset == record.offset).copied().cloned(),
                    );
                    continue;
                }
                assert!(
                    record.offset < self.last_stable_offset()
                        && age_ms >= config.min_compaction_lag_ms
                );
                let supersedes =
                    |later: &&Record| later.offset > record.offset && later.key == record.key;
                let is_timed = batch.is_control() || record.value.is_none();
                let is_removable = (is_timed && age_ms >= config.delete_retention_ms)
                    || (!batch.is_control()
                        && (!is_visible(batch, &aborted) || committed.iter().any(supersedes)));
                assert!(is_removable, "lost {record:?}");
            }
        }
        assert!(stored.is_empty(), "invented {stored:?}");
        let consumed = consume_committed(log, self.last_stable_offset(), rng);
        assert_eq!(consumed, expected);
        assert_eq!(table(&consumed), table(committed), "a deleted key came back");
        self.check_time_searches(log, &searchable, rng);
    }

    fn check_time_searches(&self, log: &PartitionLog, records: &[&Record], rng: &mut Rng) {
        let until = if rng.bool() { self.end } else { Offset(rng.u64(..=self.end.0)) };
        let candidates = || records.iter().filter(|record| record.offset < until);
        let first_from =
            |time| candidates().find(|r| r.timestamp >= time).map(|r| (r.offset, r.timestamp));
        let time = rng.choice(records).map_or(0, |record| record.timestamp + rng.i64(-1..=1));
        let found = log.plan_time_search(time, until).unwrap().run().unwrap();
        assert_eq!(found.map(|found| (found.offset, found.timestamp)), first_from(time));
        let latest = log.plan_max_timestamp_search(until).unwrap().run().unwrap();
        let expected = candidates().map(|record| record.timestamp).max().and_then(first_from);
        assert_eq!(latest.map(|found| (found.offset, found.timestamp)), expected);
    }
}

fn is_visible(batch: &Batch, aborted: &[AbortedTransaction]) -> bool {
    let covers = |t: &AbortedTransaction| {
        batch.producer().is_some_and(|sent| sent.id == t.producer_id)
            && (t.first_offset..t.marker_offset).contains(&batch.base_offset())
    };
    !batch.is_control() && !aborted.iter().any(covers)
}

/// Filters as Kafka's consumers do: from a listed first offset until that producer's abort marker.
fn consume_committed(log: &PartitionLog, until: Offset, rng: &mut Rng) -> Vec<Record> {
    let (mut consumed, mut from) = (Vec::new(), log.start_offset());
    while from < until {
        let fetched = log.read(request(from..until, rng.usize(..3000))).unwrap();
        assert!(fetched.next_offset > from, "stuck at {from}, below {until}");
        let (mut listed, mut aborting) = (fetched.aborted.into_iter().peekable(), BTreeSet::new());
        for batch in split(fetched.records) {
            while let Some(begun) = listed.next_if(|t| t.first_offset <= batch.last_offset()) {
                aborting.insert(begun.producer_id);
            }
            let id = batch.producer().filter(|_| batch.is_transactional()).map(|sent| sent.id);
            if batch.as_marker().is_some_and(|marker| marker.outcome == Outcome::Abort) {
                aborting.remove(&id.unwrap());
            } else if !batch.is_control() && !id.is_some_and(|id| aborting.contains(&id)) {
                consumed
                    .extend(records_of(&batch).into_iter().filter(|record| record.offset >= from));
            }
        }
        from = fetched.next_offset;
    }
    consumed
}

/// The offset of each key's latest value.
fn table<'a>(records: impl IntoIterator<Item = &'a Record>) -> BTreeMap<&'a [u8], Offset> {
    let mut table = BTreeMap::new();
    for Record { key, value, offset, .. } in records {
        let key = key.as_deref().unwrap();
        if value.is_some() {
            table.insert(key, *offset)
        } else {
            table.remove(key)
        };
    }
    table
}
