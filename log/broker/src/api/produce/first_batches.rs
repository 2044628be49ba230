//! Keeps a producer's second batch from getting in ahead of a first that did not.
//!
//! A partition lets a producer that it does not know begin at any sequence number, since it may
//! have forgotten it. But if the first batch was refused, or undone by a change of leader, the one
//! sent behind it must wait for the retry, or the two change places.

use std::collections::BTreeMap;

use millstream_cluster::{PartitionKey, Refusal};
use millstream_protocol::batch::{BatchHeader, BatchProducer};
use millstream_protocol::{ErrorCode, ProducerEpoch, ProducerId};
use millstream_storage::PartitionLog;
use parking_lot::Mutex;

/// Longer than a batch stays in flight, and shorter than a partition remembers its producer.
const MEMORY_MS: i64 = 60_000;
const MAX_REMEMBERED: usize = 16_384;

/// The partition is `None` if this node had yet to hear of it.
type Begun = (ProducerId, ProducerEpoch, Option<PartitionKey>);

/// The producers that have lately sent sequence number 0 on one connection, and when.
#[derive(Default)]
pub(crate) struct FirstBatches(Mutex<BTreeMap<Begun, i64>>);

impl FirstBatches {
    pub(super) fn note(&self, records: &[u8], partition: Option<PartitionKey>, now_ms: i64) {
        let producer = BatchHeader::parse(records).ok().and_then(|header| header.producer());
        if let Some(BatchProducer { id, epoch, base_sequence: 0 }) = producer {
            let mut begun = self.0.lock();
            if begun.len() == MAX_REMEMBERED {
                begun.pop_first();
            }
            begun.insert((id, epoch, partition), now_ms);
        }
    }

    pub(super) fn check(
        &self,
        batch: &BatchHeader,
        partition: PartitionKey,
        log: &PartitionLog,
        now_ms: i64,
    ) -> Result<(), Refusal> {
        let later =
            batch.producer().filter(|it| it.base_sequence > 0 && log.producer(it.id).is_none());
        let Some(BatchProducer { id, epoch, base_sequence }) = later else { return Ok(()) };
        let begun = self.0.lock();
        let mut noted =
            [Some(partition), None].into_iter().filter_map(|key| begun.get(&(id, epoch, key)));
        if noted.any(|at_ms| now_ms - at_ms < MEMORY_MS) {
            let message =
                format!("producer {id} sent sequence number {base_sequence} where 0 comes next");
            return Err(Refusal::new(ErrorCode::OUT_OF_ORDER_SEQUENCE_NUMBER, message));
        }
        Ok(())
    }
}
