//! One partition's numbered, unacknowledged batches.
//!
//! Responses come in order. When one fails, those after it are ignored, and once they are all in
//! the whole window is sent again. The broker remembers as many batches as the window holds, so
//! it answers each duplicate with its original offset.

use std::collections::VecDeque;

use bytes::Bytes;
use millstream_protocol::batch::{Batch, BatchProducer, sequence_after};
use millstream_protocol::{Offset, ProducerEpoch};

use super::ProducerOptions;
use super::record::Receipt;
use super::state::{Identity, Unsent};
use crate::Error;

/// How many batches of a producer a broker remembers per partition.
pub(super) const MAX_BATCHES_IN_FLIGHT: usize = 5;

struct Sealed {
    batch: Batch,
    buffered_bytes: usize,
    receipt: Receipt,
}

#[derive(Default)]
pub(super) struct Window {
    batches: VecDeque<Sealed>,
    in_flight: usize,
    is_ignoring_responses: bool,
    /// Whether an attempt at one of the batches may have been appended without our hearing of it.
    pub(super) is_in_doubt: bool,
    /// The identity that the sequence counts under, and how often this partition alone has since
    /// raised the epoch to start again from 0.
    identity: Option<Identity>,
    restarts: u16,
    next_sequence: i32,
    /// A broker takes any sequence from a producer it does not know, so until it has acknowledged
    /// a batch, a second one in flight could land in place of a first that was refused.
    is_known_to_broker: bool,
}

impl Window {
    pub(super) fn is_empty(&self) -> bool {
        self.batches.is_empty()
    }

    pub(super) fn in_flight(&self) -> usize {
        self.in_flight
    }

    /// Whether another batch may leave, given whether there is a new one to seal.
    pub(super) fn can_send(&self, identity: Option<Identity>, has_unsent: bool) -> bool {
        let is_pipelined =
            self.is_known_to_broker && identity.is_some() && identity == self.identity;
        let limit = if is_pipelined { MAX_BATCHES_IN_FLIGHT } else { 1 };
        !self.is_ignoring_responses && self.in_flight < limit && (has_unsent || self.has_resend())
    }

    pub(super) fn has_resend(&self) -> bool {
        self.in_flight < self.batches.len()
    }

    pub(super) fn seal(
        &mut self,
        unsent: Unsent,
        identity: Option<Identity>,
        options: &ProducerOptions,
    ) {
        if identity != self.identity {
            (self.identity, self.restarts) = (identity, 0);
            (self.next_sequence, self.is_known_to_broker) = (0, false);
        }
        let Unsent { records, receipt } = unsent;
        let buffered_bytes = records.size_bytes();
        let stamp = self.next_stamp(records.len() as u32);
        let batch = records.finish(options.compression, stamp, options.transactional_id.is_some());
        self.batches.push_back(Sealed { batch, buffered_bytes, receipt });
    }

    fn next_stamp(&mut self, records: u32) -> Option<BatchProducer> {
        let Identity { id, epoch } = self.identity?;
        let base_sequence = self.next_sequence;
        self.next_sequence = sequence_after(base_sequence, records);
        Some(BatchProducer { id, epoch: ProducerEpoch(epoch.0 + self.restarts), base_sequence })
    }

    /// Takes the first sealed batch that is not in flight.
    pub(super) fn send(&mut self) -> Bytes {
        self.in_flight += 1;
        self.batches[self.in_flight - 1].batch.bytes().clone()
    }

    /// Notes a response, and says whether it is about the window's first batch or to be ignored.
    pub(super) fn receive(&mut self) -> bool {
        let counts = !self.is_ignoring_responses;
        self.in_flight -= 1;
        self.is_ignoring_responses &= self.in_flight > 0;
        counts
    }

    /// Settles the first batch, and gives the buffer space that it frees.
    pub(super) fn acknowledge(&mut self, base_offset: Offset) -> usize {
        let sealed = self.batches.pop_front().expect("a batch was in flight");
        let _ = sealed.receipt.send(Ok(base_offset));
        self.is_known_to_broker = true;
        self.is_in_doubt &= !self.batches.is_empty();
        sealed.buffered_bytes
    }

    /// Arranges for every batch to be sent again.
    pub(super) fn rewind(&mut self) {
        self.is_ignoring_responses = self.in_flight > 0;
    }

    /// Fails every batch, and gives the buffer space that they free.
    pub(super) fn fail(&mut self, error: &Error) -> usize {
        self.rewind();
        self.is_in_doubt = false;
        let settle = |sealed: Sealed| {
            let _ = sealed.receipt.send(Err(error.clone()));
            sealed.buffered_bytes
        };
        self.batches.drain(..).map(settle).sum()
    }

    /// Numbers the batches from 0 under a higher epoch, which also fences stragglers of the old
    /// one. Only a producer outside transactions may choose its epoch. False if none is left.
    pub(super) fn restart_sequence(&mut self) -> bool {
        let Some(identity) = self.identity else { return true };
        if identity.epoch.0 + self.restarts >= i16::MAX as u16 {
            return false;
        }
        (self.restarts, self.next_sequence) = (self.restarts + 1, 0);
        self.is_known_to_broker = false;
        for index in 0..self.batches.len() {
            if let Some(stamp) = self.next_stamp(self.batches[index].batch.record_count()) {
                self.batches[index].batch = self.batches[index].batch.restamp(stamp);
            }
        }
        true
    }
}
