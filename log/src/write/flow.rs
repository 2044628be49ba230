//! Writing records and emitting where they went.

use std::task::Poll;

use futures::FutureExt;
use millstream_client::Delivery;
use millstream_core::host::{Chain, Cx, Event, Guard, Node, Stage, Stamp, Upstream};
use millstream_core::{Error, Flow, Supervision, next_element, or_fail};
use millstream_protocol::PartitionId;
use millstream_protocol::batch::BatchBuilder;

use super::ONE_TOPIC;
use super::batcher::{Layout, Outlet, too_large};
use super::encode::{Encoded, RecordEncoder, headers_of};
use super::outlet::ProducerOutlet;
use crate::codec::{CodecError, CodecWait, Setback, record_failure};
use crate::read::Selector;
use crate::topic::Format;
use crate::{Log, NewRecord};

const OPERATOR: &str = "flow";
const MAX_UNACKNOWLEDGED_RECORDS: usize = 4096;
/// Records without keys go to one partition for this many, so that they share batches.
const RECORDS_PER_PARTITION_TURN: u32 = 256;

/// Where a record was written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Appended {
    partition: u32,
    offset: u64,
}

impl Appended {
    /// The record's partition.
    pub fn partition(&self) -> u32 {
        self.partition
    }

    /// The record's offset.
    pub fn offset(&self) -> u64 {
        self.offset
    }
}

pub(crate) fn flow<T, K: Send + 'static, V: Send + 'static>(
    log: &Log,
    selector: &Selector,
    format: Format<K, V>,
) -> Flow<T, Appended>
where
    T: Into<NewRecord<K, V>> + Send + 'static,
{
    let (log, topic) = (log.clone(), selector.text().clone());
    let node = Node::flow(OPERATOR, move |upstream, guard| Sending {
        upstream,
        encoder: RecordEncoder::new(format.clone(), ()),
        outlet: ProducerOutlet::new(log.clone(), topic.clone()),
        sent: 0,
        waiting: None,
        guard,
    });
    let records = Flow::new().map(T::into).part_of(OPERATOR);
    let deliveries = records.then::<Delivery>(node.require(!selector.is_pattern(), ONE_TOPIC));
    let awaiting = Flow::new().try_map_async(MAX_UNACKNOWLEDGED_RECORDS, async |sent: Delivery| {
        let partition = sent.partition().0;
        Ok(Appended { partition, offset: sent.await.map_err(Error::from)?.0 })
    });
    // A failed delivery is no fault of its record, and fails all later ones in its partition.
    deliveries.via(awaiting.part_of(OPERATOR).supervise(Supervision::Stop))
}

struct Sending<K, V> {
    upstream: Upstream<NewRecord<K, V>>,
    encoder: RecordEncoder<(), K, V, ()>,
    outlet: ProducerOutlet,
    sent: u32,
    waiting: Option<(CodecWait, NewRecord<K, V>, Stamp)>,
    guard: Guard,
}

impl<K: 'static, V: 'static> Sending<K, V> {
    fn encode(
        &mut self,
        record: &NewRecord<K, V>,
        stamp: &Stamp,
        layout: Layout,
    ) -> Result<(PartitionId, BatchBuilder), CodecError> {
        let turn = (layout.partitions, self.sent / RECORDS_PER_PARTITION_TURN);
        let Encoded { partition, timestamp, key, value } =
            self.encoder.encode_record(record, stamp, turn)?;
        let mut batch = BatchBuilder::new();
        batch.push(timestamp, key, value, headers_of(record));
        if batch.size_bytes() > layout.max_batch_bytes {
            return Err(too_large(batch.size_bytes(), layout.max_batch_bytes).into());
        }
        self.sent = self.sent.wrapping_add(1);
        Ok((PartitionId(partition), batch))
    }
}

impl<K: Send + 'static, V: Send + 'static> Stage for Sending<K, V> {
    type Out = Delivery;

    fn pull(&mut self, cx: &mut Cx) -> Event<Delivery> {
        loop {
            let Poll::Ready(layout) = self.outlet.poll_ready(&mut cx.task()) else {
                return Event::Pending;
            };
            let layout = or_fail!(layout.map_err(|error| self.guard.blame(error)));
            if let Some((wait, ..)) = &mut self.waiting {
                // A codec may ask again and again for a wait that is already over.
                if !cx.spend() {
                    return Event::Pending;
                }
                let Poll::Ready(ready) = wait.poll_unpin(&mut cx.task()) else {
                    return Event::Pending;
                };
                or_fail!(ready.map_err(|cause| self.guard.blame(cause.into())));
            }
            let record = match self.waiting.take() {
                Some((_, record, stamp)) => {
                    cx.stamp = stamp;
                    record
                }
                None => next_element!(self.upstream, cx),
            };
            let guard = self.guard.clone();
            match guard.call(cx, || self.encode(&record, &cx.stamp, layout)) {
                Ok(Ok((partition, batch))) => {
                    let sent = self.outlet.start_send(partition, batch);
                    return Event::Element(or_fail!(sent.map_err(|error| guard.blame(error))));
                }
                Err(panic) => or_fail!(guard.supervise(panic)),
                Ok(Err(CodecError(Setback::Wait(wait)))) => {
                    self.waiting = Some((wait, record, cx.stamp))
                }
                Ok(Err(CodecError(Setback::Failed(cause)))) => {
                    or_fail!(guard.supervise(guard.locate(cx, &cx.stamp, record_failure(cause))));
                }
            }
        }
    }

    fn progress(&mut self, cx: &mut Cx) -> Result<(), Error> {
        self.outlet.progress(&mut cx.task()).map_err(|error| self.guard.blame(error))?;
        self.upstream.progress(cx)
    }
}
