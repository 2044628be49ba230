//! The clients that write: plainly, in transactions, and a group's offsets.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use millstream_client::{
    CommittedOffset, Connection, Error, ErrorKind, GroupOffsets, Membership, Producer,
    ProducerOptions, ProducerRecord, Transport,
};
use millstream_history::PendingSend;
use millstream_protocol::{ApiKey, Call, Offset, TopicPartition};
use tower::ServiceExt;

use super::load::Actor;
use super::plan::partitions;
use crate::world::{START_MS, any_of, one_in, pause_ms};

async fn start_producer(actor: &Actor, config: &ProducerOptions) -> Producer {
    loop {
        match actor.client().producer(config.clone()).await {
            Ok(producer) => return producer,
            Err(error) => tracing::debug!("{} cannot start: {error}", actor.name),
        }
        actor.think().await;
    }
}

/// Queues a value, and has its outcome recorded when that is known.
async fn send(
    actor: &Actor,
    producer: &Producer,
    partition: &TopicPartition,
    value: u64,
    settle: impl FnOnce(Result<Offset, Error>) + Send + 'static,
) {
    let value = value.to_be_bytes();
    let record = ProducerRecord::to(&partition.topic).partition(partition.partition);
    match producer
        .send(record.value(&value).timestamp(millstream_client::Timestamp::from_millis(START_MS)))
        .await
    {
        Ok(delivery) => drop(actor.deliveries.spawn(delivery.map(settle))),
        Err(error) => settle(Err(error)),
    }
}

pub(super) async fn produce(actor: Actor) {
    let producer = start_producer(&actor, &ProducerOptions::default()).await;
    loop {
        let (partition, value) = (any_of(&partitions()), actor.history.unique_value());
        let (pending, counted) = (actor.process.send(&partition, value), actor.clone());
        let settle = move |outcome: Result<Offset, Error>| match outcome {
            Ok(offset) => {
                pending.succeeded(offset.0);
                counted.succeeded();
            }
            Err(error) if error.kind() == ErrorKind::OutcomeUnknown => {}
            Err(_) => pending.failed(),
        };
        producer.resume();
        send(&actor, &producer, &partition, value, settle).await;
        actor.think().await;
    }
}

pub(super) async fn transact(actor: Actor) {
    loop {
        let timeout = Duration::from_secs(any_of(&[2, 10, 20]));
        let config = ProducerOptions::default().transactional_id(&*actor.name);
        let producer = start_producer(&actor, &config.transaction_timeout(timeout)).await;
        while run_transaction(&actor, &producer).await.is_some() {
            actor.think().await;
        }
    }
}

/// `None` if the producer is fenced, or is to be dropped as if it had crashed.
async fn run_transaction(actor: &Actor, producer: &Producer) -> Option<()> {
    producer.begin().ok()?;
    let transaction = actor.process.begin();
    for _ in 0..fastrand::u32(1..=4) {
        let (partition, value) = (any_of(&partitions()), actor.history.unique_value());
        let pending: PendingSend = transaction.send(&partition, value);
        let settle = |outcome: Result<Offset, _>| drop(outcome.map(|it| pending.succeeded(it.0)));
        send(actor, producer, &partition, value, settle).await;
        if one_in(3) {
            actor.think().await;
        }
    }
    if one_in(2) {
        let (partition, offset, offsets) = next_offset(actor);
        drop(transaction.commit_offset(&actor.name, partition, offset));
        // A refusal shows again in the commit.
        let _ = producer.send_offsets(&Membership::outside(&*actor.name), offsets);
    }
    if one_in(30) {
        actor.think().await;
        return None;
    }
    if one_in(5) {
        actor.think().await;
        transaction.abort();
        return abort(producer).await;
    }
    let pending = transaction.commit();
    loop {
        match producer.commit().await.map_err(|error| error.kind()) {
            Ok(()) => {
                pending.succeeded();
                actor.succeeded();
                return Some(());
            }
            Err(ErrorKind::MustAbort) => {
                pending.failed();
                return abort(producer).await;
            }
            Err(ErrorKind::OutcomeUnknown) if !one_in(4) => pause_ms(100).await,
            Err(_) => return None,
        }
    }
}

async fn abort(producer: &Producer) -> Option<()> {
    while let Err(error) = producer.abort().await {
        (error.kind() != ErrorKind::Fenced && !one_in(4)).then_some(())?;
    }
    Some(())
}

fn next_offset(actor: &Actor) -> (TopicPartition, u64, GroupOffsets) {
    let (partition, offset) = (any_of(&partitions()), actor.history.unique_value());
    let committed = CommittedOffset::new(Offset(offset), &actor.offset_metadata);
    (partition.clone(), offset, [(partition, committed)].into())
}

pub(super) async fn commit_offsets(actor: Actor) {
    let attempts = Arc::new(AtomicU32::new(0));
    let client = actor.connect(CountingCommits(actor.cluster.uplink(actor.site), attempts.clone()));
    loop {
        let (partition, offset, offsets) = next_offset(&actor);
        let pending = actor.process.commit_offset(&actor.name, &partition, offset);
        if client.commit_offsets(&actor.name, &offsets).await.is_ok() {
            pending.succeeded();
            actor.succeeded();
        }
        // An attempt that the client gave up on may still arrive.
        if attempts.swap(0, Ordering::Relaxed) > 1 {
            drop(actor.process.commit_offset(&actor.name, &partition, offset));
        }
        actor.think().await;
    }
}

struct CountingCommits<T>(T, Arc<AtomicU32>);

impl<T: Transport> Transport for CountingCommits<T> {
    fn connect<'a>(&'a self, address: Option<&'a str>) -> BoxFuture<'a, io::Result<Connection>> {
        let attempts = self.1.clone();
        let count = move |call: Call| {
            attempts.fetch_add(
                (call.request.api_key() == ApiKey::OffsetCommit).into(),
                Ordering::Relaxed,
            );
            call
        };
        async move { Ok(Connection::new(self.0.connect(address).await?.map_request(count))) }
            .boxed()
    }

    fn alternatives(&self) -> &[Arc<str>] {
        self.0.alternatives()
    }

    fn describe(&self) -> String {
        self.0.describe()
    }
}
