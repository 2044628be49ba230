//! Sequences, epochs and transactions of a partition's producers, derived from its batches.

use std::collections::{BTreeMap, VecDeque};

use millstream_protocol::batch::{BatchHeader, BatchProducer, Marker, Outcome, sequence_after};
use millstream_protocol::{Offset, ProducerEpoch, ProducerId};
use serde::{Deserialize, Serialize};

use crate::config::has_elapsed;
use crate::error::Refusal;

/// Kafka's producers have at most this many batches in flight to one partition.
const REMEMBERED_BATCHES: usize = 5;
/// Beyond this, the oldest two count as one, which can only hold the last stable offset back.
const MAX_UNSETTLED_TRANSACTIONS: usize = 16_384;

/// A transaction whose records `read_committed` readers skip.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct AbortedTransaction {
    /// Its producer.
    pub producer_id: ProducerId,
    /// Its first offset in this partition.
    pub first_offset: Offset,
    /// The offset of its abort marker.
    pub marker_offset: Offset,
}

/// What a partition remembers of one producer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ActiveProducer {
    /// The producer.
    pub id: ProducerId,
    /// Its latest epoch.
    pub epoch: ProducerEpoch,
    /// The last sequence number in that epoch.
    pub last_sequence: Option<i32>,
    /// The timestamp of its last batch.
    pub last_timestamp: i64,
    /// The coordinator epoch of its last marker.
    pub coordinator_epoch: Option<i32>,
    /// The first offset of its open transaction.
    pub transaction_start: Option<Offset>,
    /// The highest [serial](Marker::serial) of its markers.
    pub last_ended: Option<u64>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct RememberedBatch {
    first_sequence: i32,
    last_sequence: i32,
    pub(crate) base_offset: Offset,
    pub(crate) next_offset: Offset,
    pub(crate) max_timestamp: i64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct Producer {
    epoch: ProducerEpoch,
    /// The latest batches of this epoch, oldest first.
    batches: VecDeque<RememberedBatch>,
    coordinator_epoch: Option<i32>,
    transaction_start: Option<Offset>,
    last_ended: Option<u64>,
    last_base_offset: Offset,
    last_timestamp: i64,
    last_append_ms: i64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Producers {
    by_id: BTreeMap<ProducerId, Producer>,
    /// Transactions without a marker, by first offset.
    open: BTreeMap<Offset, ProducerId>,
    /// First and marker offsets of transactions whose marker may be above the high watermark.
    unsettled: VecDeque<(Offset, Offset)>,
}

impl Producers {
    /// Decides whether a leader may append the batch. Gives the original if it is a retry.
    pub(crate) fn check(
        &self,
        header: &BatchHeader,
        marker: Option<Marker>,
        max_producers: usize,
    ) -> Result<Option<RememberedBatch>, Refusal> {
        let Some(BatchProducer { id, epoch, base_sequence }) = header.producer() else {
            return Ok(None);
        };
        let Some(known) = self.by_id.get(&id) else {
            // As in Kafka, any sequence number will do: the producer may have expired here.
            let admitted = header.is_control() || self.by_id.len() < max_producers;
            return admitted
                .then_some(None)
                .ok_or(Refusal::TooManyProducers { limit: max_producers });
        };
        if epoch < known.epoch {
            return Err(Refusal::StaleProducerEpoch { producer: id, epoch, current: known.epoch });
        }
        if let Some((marker, current)) = marker.zip(known.coordinator_epoch)
            && marker.coordinator_epoch < current
        {
            return Err(Refusal::StaleCoordinatorEpoch {
                epoch: marker.coordinator_epoch,
                current,
            });
        }
        if let Some(last_sequence) = header.last_sequence() {
            let mut batches = known.batches.iter().filter(|_| epoch == known.epoch);
            let sequences = (base_sequence, last_sequence);
            let original =
                batches.clone().find(|b| (b.first_sequence, b.last_sequence) == sequences);
            if let Some(original) = original {
                return Ok(Some(*original));
            }
            let expected = batches.next_back().map_or(0, |b| sequence_after(b.last_sequence, 1));
            if base_sequence != expected {
                let sequence = base_sequence;
                return Err(Refusal::OutOfOrderSequence { producer: id, sequence, expected });
            }
        }
        if known.transaction_start.is_some() && !header.is_transactional() {
            return Err(Refusal::TransactionOpen { producer: id });
        }
        Ok(None)
    }

    /// Takes in a batch that is in the log, and gives the transaction that it aborts.
    pub(crate) fn apply(
        &mut self,
        header: &BatchHeader,
        marker: Option<Marker>,
        now_ms: i64,
    ) -> Option<AbortedTransaction> {
        let BatchProducer { id, epoch, base_sequence } = header.producer()?;
        let producer = self.by_id.entry(id).or_default();
        if epoch != producer.epoch {
            producer.epoch = epoch;
            producer.batches.clear();
        }
        producer.last_base_offset = header.base_offset();
        producer.last_timestamp = header.max_timestamp();
        producer.last_append_ms = now_ms;
        if let Some(marker) = marker {
            producer.coordinator_epoch = Some(marker.coordinator_epoch);
            producer.last_ended = producer.last_ended.max(marker.serial);
            let (first_offset, marker_offset) =
                (producer.transaction_start.take()?, header.base_offset());
            self.end_transaction(first_offset, marker_offset);
            let aborted = AbortedTransaction { producer_id: id, first_offset, marker_offset };
            return (marker.outcome == Outcome::Abort).then_some(aborted);
        }
        if header.is_control() {
            return None;
        }
        if let Some(last_sequence) = header.last_sequence() {
            if producer.batches.len() == REMEMBERED_BATCHES {
                producer.batches.pop_front();
            }
            producer.batches.push_back(RememberedBatch {
                first_sequence: base_sequence,
                last_sequence,
                base_offset: header.base_offset(),
                next_offset: header.next_offset(),
                max_timestamp: header.max_timestamp(),
            });
        }
        if header.is_transactional() && producer.transaction_start.is_none() {
            producer.transaction_start = Some(header.base_offset());
            self.open.insert(header.base_offset(), id);
        }
        None
    }

    fn end_transaction(&mut self, first_offset: Offset, marker_offset: Offset) {
        self.open.remove(&first_offset);
        self.unsettled.push_back((first_offset, marker_offset));
        if self.unsettled.len() > MAX_UNSETTLED_TRANSACTIONS
            && let Some((oldest, _)) = self.unsettled.pop_front()
        {
            self.unsettled[0].0 = self.unsettled[0].0.min(oldest);
        }
    }

    /// Forgets the ended transactions whose markers are below `high_watermark`.
    pub(crate) fn settle(&mut self, high_watermark: Offset) {
        while self.unsettled.pop_front_if(|(_, marker)| *marker < high_watermark).is_some() {}
    }

    /// The first offset of the oldest transaction that has no marker below `high_watermark`.
    pub(crate) fn first_unstable_offset(&self, high_watermark: Offset) -> Option<Offset> {
        let unsettled =
            self.unsettled.iter().rev().take_while(|(_, marker)| *marker >= high_watermark);
        unsettled.map(|(first, _)| *first).chain(self.open.keys().next().copied()).min()
    }

    pub(crate) fn expire(&mut self, expiry_ms: u64, now_ms: i64) {
        self.by_id.retain(|_, producer| {
            producer.transaction_start.is_some()
                || !has_elapsed(expiry_ms, producer.last_append_ms, now_ms)
        });
    }

    /// Forgets the open transactions of the producers that `keep` refuses.
    pub(crate) fn retain_transactions(&mut self, keep: impl Fn(ProducerId) -> bool) {
        for (_, id) in self.open.extract_if(.., |_, id| !keep(*id)) {
            self.by_id.entry(id).and_modify(|producer| producer.transaction_start = None);
        }
    }

    /// The base offsets of the batches from which a new replica learns each producer's state.
    pub(crate) fn defining_batches(&self) -> impl Iterator<Item = Offset> {
        self.by_id.values().flat_map(|producer| {
            let last_data = producer.batches.back().map(|batch| batch.base_offset);
            last_data.into_iter().chain([producer.last_base_offset])
        })
    }

    pub(crate) fn get(&self, id: ProducerId) -> Option<ActiveProducer> {
        self.by_id.get(&id).map(|producer| producer.describe(id))
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = ActiveProducer> {
        self.by_id.iter().map(|(id, producer)| producer.describe(*id))
    }
}

impl Producer {
    fn describe(&self, id: ProducerId) -> ActiveProducer {
        ActiveProducer {
            id,
            epoch: self.epoch,
            last_sequence: self.batches.back().map(|batch| batch.last_sequence),
            last_timestamp: self.last_timestamp,
            coordinator_epoch: self.coordinator_epoch,
            transaction_start: self.transaction_start,
            last_ended: self.last_ended,
        }
    }
}
