//! What the producer's handles share with its sender task.

use std::collections::{HashMap, VecDeque};
use std::task::{Context, Poll, Waker};

use millstream_protocol::batch::{BatchBuilder, HEADER_BYTES};
use millstream_protocol::{ProducerEpoch, ProducerId, TopicPartition};

use super::Delivery;
use super::record::Receipt;
use super::transaction::Transaction;
use crate::{Error, ErrorKind, Result};

/// Brokers drop a connection that sends over 100 MiB at once, which would look like an outage.
const MAX_BATCH_BYTES: usize = 64 << 20;

/// Who a producer is to the brokers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Identity {
    pub(super) id: ProducerId,
    pub(super) epoch: ProducerEpoch,
}

/// A batch that can still grow.
pub(super) struct Unsent {
    pub(super) records: BatchBuilder,
    pub(super) receipt: Receipt,
}

/// One partition's batches that the sender has yet to take.
pub(super) struct Queue {
    pub(super) partition: TopicPartition,
    pub(super) unsent: VecDeque<Unsent>,
    /// Of the newest batch. Deliveries settle in order, and a failure fails all later ones.
    pub(super) last: Option<Delivery>,
    pub(super) failure: Option<Error>,
}

#[derive(Default)]
pub(super) struct State {
    pub(super) identity: Option<Identity>,
    pub(super) transaction: Option<Transaction>,
    /// A partition's index here is its number throughout the producer.
    pub(super) queues: Vec<Queue>,
    indexes: HashMap<TopicPartition, usize>,
    /// Queues that the sender should look at.
    pub(super) changed: Vec<usize>,
    /// The uncompressed size of everything unacknowledged.
    pub(super) buffered_bytes: usize,
    /// Requests of the sender that await a response.
    pub(super) outstanding_requests: usize,
    pub(super) has_no_handles: bool,
    pub(super) has_no_sender: bool,
    pub(super) sender: Option<Waker>,
    waiters: Vec<Waker>,
}

impl State {
    pub(super) fn index_of(&mut self, partition: &TopicPartition) -> usize {
        if let Some(index) = self.indexes.get(partition) {
            return *index;
        }
        self.indexes.insert(partition.clone(), self.queues.len());
        let partition = partition.clone();
        self.queues.push(Queue { partition, unsent: VecDeque::new(), last: None, failure: None });
        self.queues.len() - 1
    }

    /// Has `add` put records into the queue's newest batch if `fits` says so, or else a new one.
    pub(super) fn append(
        &mut self,
        index: usize,
        size_bytes: usize,
        fits: bool,
        add: impl FnOnce(&mut BatchBuilder),
    ) -> Result<Delivery> {
        let queue = &mut self.queues[index];
        if self.has_no_sender {
            return Err(Error::closed("producer"));
        }
        if size_bytes > MAX_BATCH_BYTES {
            let message = format!("{size_bytes} bytes are over the limit of {MAX_BATCH_BYTES}");
            return Err(Error::new(ErrorKind::LimitExceeded, message).context(&queue.partition));
        }
        match (&mut self.transaction, &queue.failure) {
            (Some(transaction), _) => transaction.include(index)?,
            (None, Some(failure)) => return Err(failure.clone()),
            (None, None) => {}
        }
        let was_empty = queue.unsent.is_empty();
        if !fits {
            let (receipt, delivery) = Delivery::new(queue.partition.partition);
            queue.unsent.push_back(Unsent { records: BatchBuilder::new(), receipt });
            queue.last = Some(delivery);
            self.buffered_bytes += HEADER_BYTES;
        }
        let (Some(batch), Some(last)) = (queue.unsent.back_mut(), &queue.last) else {
            unreachable!("nothing fits into a batch that is not there");
        };
        let (delivery, size_before) =
            (last.behind(batch.records.len()), batch.records.size_bytes());
        add(&mut batch.records);
        self.buffered_bytes += batch.records.size_bytes() - size_before;
        if was_empty {
            self.changed.push(index);
            self.wake_sender();
        }
        Ok(delivery)
    }

    /// The batch that records can still be added to.
    pub(super) fn open_batch(&self, index: usize) -> Option<&BatchBuilder> {
        self.queues[index].unsent.back().map(|unsent| &unsent.records)
    }

    /// Fails a queue's unsent batches, and those to come.
    pub(super) fn fail_queue(&mut self, index: usize, error: &Error) {
        let queue = &mut self.queues[index];
        queue.failure = Some(error.clone());
        for unsent in queue.unsent.drain(..) {
            self.buffered_bytes -= unsent.records.size_bytes();
            let _ = unsent.receipt.send(Err(error.clone()));
        }
    }

    pub(super) fn forget_failures(&mut self) {
        for queue in &mut self.queues {
            if queue.failure.take().is_some() {
                queue.last = None;
            }
        }
    }

    pub(super) fn is_idle(&self) -> bool {
        self.buffered_bytes == 0
            && self.outstanding_requests == 0
            && self.transaction.as_ref().is_none_or(Transaction::is_idle)
    }

    /// Ready if `is_done`; otherwise wakes the task when the sender has made progress.
    pub(super) fn poll_progress(
        &mut self,
        cx: &mut Context<'_>,
        is_done: bool,
    ) -> Poll<Result<()>> {
        if self.has_no_sender {
            return Poll::Ready(Err(Error::closed("producer")));
        }
        if is_done {
            return Poll::Ready(Ok(()));
        }
        if !self.waiters.iter().any(|waiter| waiter.will_wake(cx.waker())) {
            self.waiters.push(cx.waker().clone());
        }
        Poll::Pending
    }

    pub(super) fn wake_waiters(&mut self) {
        self.waiters.drain(..).for_each(Waker::wake);
    }

    pub(super) fn wake_sender(&mut self) {
        if let Some(sender) = self.sender.take() {
            sender.wake();
        }
    }
}
