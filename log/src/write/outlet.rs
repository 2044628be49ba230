//! Writing outside an app, through an idempotent producer.

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use futures::FutureExt;
use futures::future::BoxFuture;
use millstream_client::{Delivery, Producer, ProducerOptions};
use millstream_core::Error;
use millstream_core::host::Barrier;
use millstream_protocol::batch::BatchBuilder;
use millstream_protocol::{PartitionId, TopicPartition};

use super::batcher::{Layout, Outlet};
use crate::Log;
use crate::topic::DISCOVERY_INTERVAL;

/// Kafka's default `max.message.bytes`, for a topic whose configs may not be read.
const DEFAULT_MAX_BATCH_BYTES: usize = 1_048_588;

/// Describes a topic, creating it first if it is missing and the log allows that.
pub async fn open_for_writing(log: &Log, topic: &str) -> Result<Layout, Error> {
    log.auto_create_topic(topic).await?;
    let client = log.client();
    let partitions = client.describe_topic(topic).await?.partition_count();
    let max_batch_bytes = client.max_batch_bytes(topic).await;
    Ok(Layout { partitions, max_batch_bytes: max_batch_bytes.unwrap_or(DEFAULT_MAX_BATCH_BYTES) })
}

/// The topic's number of partitions in a while, unless the log does not say.
fn recount(log: Log, topic: Arc<str>) -> BoxFuture<'static, Option<u32>> {
    let counting = async move {
        tokio::time::sleep(DISCOVERY_INTERVAL).await;
        Some(log.client().describe_topic(&topic).await.ok()?.partition_count())
    };
    counting.boxed()
}

enum State {
    Opening(BoxFuture<'static, Result<(Producer, Layout), Error>>),
    Open(Producer, Layout),
}

pub(super) struct ProducerOutlet {
    log: Log,
    topic: Arc<str>,
    state: State,
    recounting: BoxFuture<'static, Option<u32>>,
    deliveries: VecDeque<Result<Delivery, Error>>,
}

impl ProducerOutlet {
    pub(super) fn new(log: Log, topic: Arc<str>) -> Self {
        let (opened, name) = (log.clone(), topic.clone());
        let opening = async move {
            let layout = open_for_writing(&opened, &name).await?;
            let config =
                ProducerOptions::default().batch_bytes(layout.max_batch_bytes.min(1 << 20));
            Ok((opened.client().producer(config).await.map_err(Error::from)?, layout))
        };
        Self {
            recounting: recount(log.clone(), topic.clone()),
            log,
            topic,
            state: State::Opening(opening.boxed()),
            deliveries: VecDeque::new(),
        }
    }

    /// Sends a batch whose delivery the caller awaits. The outlet must have been ready.
    pub(super) fn start_send(
        &self,
        partition: PartitionId,
        batch: BatchBuilder,
    ) -> Result<Delivery, Error> {
        let State::Open(producer, _) = &self.state else { unreachable!("it has been ready") };
        let partition = TopicPartition { topic: self.topic.clone(), partition };
        producer.start_send_batch(&partition, batch).map_err(Error::from)
    }

    fn poll_growth(&mut self, task: &mut Context<'_>) {
        let State::Open(_, layout) = &mut self.state else { return };
        while let Poll::Ready(count) = self.recounting.poll_unpin(task) {
            layout.partitions = layout.partitions.max(count.unwrap_or(0));
            self.recounting = recount(self.log.clone(), self.topic.clone());
        }
    }

    fn poll_delivered(&mut self, task: &mut Context<'_>) -> Poll<Result<(), Error>> {
        while let Some(delivery) = self.deliveries.front_mut() {
            let delivery = delivery.as_mut().map_err(|error| error.clone())?;
            ready!(delivery.poll_unpin(task))?;
            self.deliveries.pop_front();
        }
        Poll::Ready(Ok(()))
    }
}

impl Outlet for ProducerOutlet {
    fn poll_ready(&mut self, task: &mut Context<'_>) -> Poll<Result<Layout, Error>> {
        _ = self.poll_delivered(task)?;
        loop {
            match &mut self.state {
                State::Opening(opening) => {
                    let (producer, layout) = ready!(opening.poll_unpin(task))?;
                    self.state = State::Open(producer, layout);
                }
                State::Open(producer, layout) => {
                    return producer.poll_ready(task).map_ok(|()| *layout).map_err(Error::from);
                }
            }
        }
    }

    fn has_outgrown(&self, partitions: u32) -> bool {
        matches!(&self.state, State::Open(_, layout) if layout.partitions > partitions)
    }

    fn send(&mut self, partition: PartitionId, batch: BatchBuilder) {
        self.deliveries.push_back(self.start_send(partition, batch));
    }

    /// Records gather only while earlier ones are in flight, so there is no linger to tune.
    fn progress(&mut self, task: &mut Context<'_>) -> Result<bool, Error> {
        self.poll_growth(task);
        Ok(self.poll_delivered(task)?.is_ready())
    }

    fn poll_flush(
        &mut self,
        _: Option<Barrier>,
        task: &mut Context<'_>,
    ) -> Poll<Result<(), Error>> {
        self.poll_delivered(task)
    }
}
