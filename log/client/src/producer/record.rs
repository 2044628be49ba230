//! A record to send, and the promise of its offset.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use futures::FutureExt;
use futures::channel::oneshot;
use futures::future::Shared;
use millstream_protocol::batch::HeaderRef;
use millstream_protocol::{Offset, PartitionId};

use crate::Timestamp;
use crate::{Error, Result};

/// One record for [`Producer::send`](crate::Producer::send), which copies it into a batch.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct ProducerRecord<'a> {
    pub(super) topic: &'a str,
    pub(super) partition: Option<PartitionId>,
    pub(super) timestamp: Option<i64>,
    pub(super) key: Option<&'a [u8]>,
    pub(super) value: Option<&'a [u8]>,
    pub(super) headers: &'a [HeaderRef<'a>],
}

impl<'a> ProducerRecord<'a> {
    /// A record for `topic` with no key, and with no value, which makes it a tombstone.
    pub fn to(topic: &'a str) -> Self {
        Self { topic, partition: None, timestamp: None, key: None, value: None, headers: &[] }
    }

    /// Its key, which picks the partition. Records without one fill a batch in each in turn.
    pub fn key(self, key: &'a (impl AsRef<[u8]> + ?Sized)) -> Self {
        Self { key: Some(key.as_ref()), ..self }
    }

    /// Its value.
    pub fn value(self, value: &'a (impl AsRef<[u8]> + ?Sized)) -> Self {
        Self { value: Some(value.as_ref()), ..self }
    }

    /// Its headers.
    pub fn headers(self, headers: &'a [HeaderRef<'a>]) -> Self {
        Self { headers, ..self }
    }

    /// Its partition, whatever the key.
    pub fn partition(self, partition: PartitionId) -> Self {
        Self { partition: Some(partition), ..self }
    }

    /// Its time. The default is now.
    pub fn timestamp(self, timestamp: impl Into<Timestamp>) -> Self {
        Self { timestamp: Some(timestamp.into().as_millis()), ..self }
    }
}

/// Resolves to the offset of a record, or of a batch's first record, once it is acknowledged.
///
/// Dropping it cancels nothing. A failure also shows in the partition's next send and in a flush.
#[derive(Clone, Debug)]
pub struct Delivery {
    batch: Shared<oneshot::Receiver<Result<Offset>>>,
    partition: PartitionId,
    records_before: u64,
}

/// The other end of the deliveries of one batch.
pub(super) type Receipt = oneshot::Sender<Result<Offset>>;

impl Delivery {
    pub(super) fn new(partition: PartitionId) -> (Receipt, Self) {
        let (receipt, batch) = oneshot::channel();
        (receipt, Self { batch: batch.shared(), partition, records_before: 0 })
    }

    /// The delivery of a later record in the same batch.
    pub(super) fn behind(&self, records: usize) -> Self {
        Self { records_before: records as u64, ..self.clone() }
    }

    /// The partition that it goes to.
    pub fn partition(&self) -> PartitionId {
        self.partition
    }
}

impl Future for Delivery {
    type Output = Result<Offset>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<Offset>> {
        let base = ready!(self.batch.poll_unpin(cx)).map_err(|_| Error::closed("producer"))??;
        Poll::Ready(Ok(base + self.records_before))
    }
}
