//! The task that moves batches from the queues to the brokers.

use std::collections::{BTreeMap, HashMap};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use futures::future::BoxFuture;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use millstream_protocol::messages::{
    PartitionProduceData, PartitionProduceResponse, ProduceRequest, ProduceResponse,
    TopicProduceData, TopicProduceResponse,
};
use millstream_protocol::{ErrorCode, Offset, TopicPartition};

use super::Shared;
use super::pipeline::Pipeline;
use super::state::State;
use super::transaction::Step;
use super::window::Window;
use crate::cluster::{Address, Leader, Retry};
use crate::error::check;
use crate::{Client, Error, ErrorKind, Result, wire};

/// A request takes no more partitions once it has this much.
const FULL_REQUEST_BYTES: usize = 4 << 20;
/// Keeps a broker that answers at once from monopolising the thread.
const MAX_STEPS_PER_POLL: usize = 16;

enum Event {
    Routed(usize, Result<Leader>),
    /// A step of the transaction has ended, perhaps having enrolled these partitions.
    Coordinated(Step, Result<Vec<usize>>),
}

#[derive(Default)]
enum Route {
    #[default]
    Unknown,
    Finding,
    Known(Address),
}

/// The sender's side of one partition.
struct Lane {
    partition: TopicPartition,
    window: Window,
    route: Route,
    /// Whether it is among a pipeline's waiting partitions.
    has_turn: bool,
    /// The attempts since it last had an acknowledgement or nothing to send.
    retry: Option<Retry>,
    backoff: Duration,
}

pub(super) struct Sender {
    shared: Arc<Shared>,
    lanes: Vec<Lane>,
    pipelines: BTreeMap<Address, Pipeline>,
    events: FuturesUnordered<BoxFuture<'static, Event>>,
}

impl Future for Sender {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        let mut progressed = self.take_changes(cx);
        while let Poll::Ready(Some(event)) = self.events.poll_next_unpin(cx) {
            self.handle(event);
            progressed = true;
        }
        for address in self.pipelines.keys().cloned().collect::<Vec<_>>() {
            progressed |= self.drive(&address, cx);
        }
        let mut state = self.shared.state.lock();
        if state.has_no_handles && state.is_idle() {
            return Poll::Ready(());
        }
        if progressed {
            state.wake_waiters();
            // New futures have yet to be polled; going through the runtime keeps other tasks alive.
            cx.waker().wake_by_ref();
        }
        Poll::Pending
    }
}

impl Sender {
    pub(super) fn new(shared: Arc<Shared>) -> Self {
        let events = FuturesUnordered::new();
        Self { shared, lanes: Vec::new(), pipelines: BTreeMap::new(), events }
    }

    /// Picks up what the handles have done.
    fn take_changes(&mut self, cx: &mut Context<'_>) -> bool {
        let shared = self.shared.clone();
        let state = &mut *shared.state.lock();
        state.sender = Some(cx.waker().clone());
        self.lanes.extend(state.queues[self.lanes.len()..].iter().map(|queue| Lane {
            partition: queue.partition.clone(),
            window: Window::default(),
            route: Route::Unknown,
            has_turn: false,
            retry: None,
            backoff: Duration::ZERO,
        }));
        let mut progressed = !state.changed.is_empty();
        for index in std::mem::take(&mut state.changed) {
            self.schedule(state, index);
        }
        if let Some(error) = state.transaction.as_mut().and_then(|t| t.take_new_failure()) {
            (0..self.lanes.len()).for_each(|index| self.discard(state, index, &error));
            progressed = true;
        }
        while let Some((step, work)) = shared.next_step(state) {
            state.outstanding_requests += 1;
            self.events.push(work.map(move |done| Event::Coordinated(step, done)).boxed());
            progressed = true;
        }
        progressed
    }

    fn handle(&mut self, event: Event) {
        let shared = self.shared.clone();
        let state = &mut *shared.state.lock();
        match event {
            Event::Routed(index, Ok(leader)) => {
                self.lanes[index].route = Route::Known(leader.address);
                self.schedule(state, index);
            }
            Event::Routed(index, Err(error)) => {
                self.lanes[index].route = Route::Unknown;
                self.set_back(state, index, error);
            }
            Event::Coordinated(step, done) => {
                state.outstanding_requests -= 1;
                let transaction = state.transaction.as_mut().expect("only transactions have steps");
                for index in transaction.finish(step, done) {
                    self.schedule(state, index);
                }
            }
        }
    }

    fn is_sendable(&self, state: &State, index: usize) -> bool {
        self.lanes[index].window.can_send(state.identity, !state.queues[index].unsent.is_empty())
            && state.transaction.as_ref().is_none_or(|transaction| transaction.admits(index))
    }

    /// Moves a partition that has something to send towards its leader's pipeline.
    fn schedule(&mut self, state: &State, index: usize) {
        if self.lanes[index].has_turn || !self.is_sendable(state, index) {
            return;
        }
        let (lane, client) = (&mut self.lanes[index], &self.shared.client);
        lane.retry.get_or_insert_with(Retry::new);
        match &lane.route {
            Route::Known(address) => {
                let pipeline = self.pipelines.entry(address.clone());
                let pipeline = pipeline.or_insert_with(|| Pipeline::new(client, address.clone()));
                pipeline.waiting.push_back(index);
                lane.has_turn = true;
            }
            Route::Unknown if lane.window.in_flight() == 0 => {
                lane.route = Route::Finding;
                let backoff = std::mem::take(&mut lane.backoff);
                let leader = client.leader_after(backoff, lane.partition.clone());
                self.events.push(leader.map(move |leader| Event::Routed(index, leader)).boxed());
            }
            Route::Unknown | Route::Finding => {}
        }
    }

    /// Takes one broker's responses and sends it what it has room for.
    fn drive(&mut self, address: &Address, cx: &mut Context<'_>) -> bool {
        let mut progressed = false;
        for _ in 0..MAX_STEPS_PER_POLL {
            let Some(pipeline) = self.pipelines.get_mut(address) else { break };
            let outcome = if let Poll::Ready(response) = pipeline.poll_response(cx) {
                response.map(|(indexes, response)| self.receive(indexes, response))
            } else if let Poll::Ready(ready) = pipeline.poll_send(cx) {
                ready.map(|()| self.send(address))
            } else {
                break;
            };
            progressed = true;
            if let Err(error) = outcome {
                self.disconnect(address, &error);
            }
        }
        progressed
    }

    fn send(&mut self, address: &Address) {
        let (mut indexes, mut batches, mut size) = (Vec::new(), Vec::new(), 0);
        while size < FULL_REQUEST_BYTES
            && let Some(index) = self.pipelines.get_mut(address).and_then(|p| p.waiting.pop_front())
        {
            if let Some(batch) = self.take_batch(index, address) {
                size += batch.len();
                indexes.push(index);
                batches.push(batch);
            }
        }
        if indexes.is_empty() {
            return;
        }
        let shared = self.shared.clone();
        let request = ProduceRequest {
            transactional_id: shared.options.transactional_id.as_deref().map(Into::into),
            acks: -1,
            timeout_ms: wire::millis(shared.client.options().request_timeout),
            topic_data: wire::by_topic(
                indexes.iter().map(|index| &self.lanes[*index].partition).zip(batches),
                |index, records| PartitionProduceData { index, records },
                |name, partition_data| TopicProduceData {
                    name,
                    partition_data,
                    ..Default::default()
                },
            ),
        };
        {
            let state = &mut *shared.state.lock();
            state.outstanding_requests += 1;
            indexes.iter().for_each(|index| self.schedule(state, *index));
        }
        self.pipelines.get_mut(address).expect("it is being driven").send(request, indexes);
    }

    /// Uses a partition's turn, unless a failure has overtaken it.
    fn take_batch(&mut self, index: usize, address: &Address) -> Option<Bytes> {
        self.lanes[index].has_turn = false;
        let shared = self.shared.clone();
        let mut state = shared.state.lock();
        let is_here = matches!(&self.lanes[index].route, Route::Known(leader) if leader == address);
        if !is_here || !self.is_sendable(&state, index) {
            self.schedule(&state, index);
            return None;
        }
        let window = &mut self.lanes[index].window;
        if !window.has_resend() {
            let (unsent, identity) = (state.queues[index].unsent.pop_front()?, state.identity);
            // Compression and the checksum must not hold up the handles.
            drop(state);
            window.seal(unsent, identity, &shared.options);
        }
        Some(window.send())
    }

    fn receive(&mut self, indexes: Vec<usize>, response: ProduceResponse) {
        let split = |topic: TopicProduceResponse| (topic.name, topic.partition_responses);
        let results: HashMap<_, _> =
            wire::by_partition(response.responses, split, |p| p.index).into_iter().collect();
        let shared = self.shared.clone();
        let state = &mut *shared.state.lock();
        state.outstanding_requests -= 1;
        for index in indexes {
            let partition = &self.lanes[index].partition;
            let outcome = base_offset(partition, results.get(partition));
            self.settle(state, index, outcome);
        }
    }

    fn disconnect(&mut self, address: &Address, error: &Error) {
        let Some(pipeline) = self.pipelines.remove(address) else { return };
        let shared = self.shared.clone();
        let state = &mut *shared.state.lock();
        state.outstanding_requests -= pipeline.sent.len();
        for index in pipeline.sent.into_iter().flatten() {
            self.settle(state, index, Err(error.clone()));
        }
        for index in pipeline.waiting {
            let lane = &mut self.lanes[index];
            lane.has_turn = false;
            if matches!(&lane.route, Route::Known(leader) if leader == address) {
                self.set_back(state, index, error.clone());
            } else {
                self.schedule(state, index);
            }
        }
    }

    /// Applies the outcome of a partition's oldest batch in flight.
    fn settle(&mut self, state: &mut State, index: usize, outcome: Result<Offset>) {
        let (lane, client) = (&mut self.lanes[index], &self.shared.client);
        let counts = lane.window.receive();
        match outcome {
            Ok(base_offset) if counts => {
                state.buffered_bytes -= lane.window.acknowledge(base_offset);
                lane.retry = (!lane.window.is_empty()).then(Retry::new);
            }
            Err(error) if counts => {
                lane.window.is_in_doubt |= may_have_been_appended(client, &error);
                return self.set_back(state, index, error);
            }
            ignored => {
                let is_doubtful =
                    ignored.map_or_else(|error| may_have_been_appended(client, &error), |_| true);
                lane.window.is_in_doubt |= is_doubtful && !lane.window.is_empty();
            }
        }
        self.schedule(state, index);
    }

    /// Has a partition try again after `error`, or gives up on its batches.
    fn set_back(&mut self, state: &mut State, index: usize, mut error: Error) {
        let (lane, client) = (&mut self.lanes[index], &self.shared.client);
        if lane.window.is_empty() && state.queues[index].unsent.is_empty() {
            return;
        }
        lane.window.rewind();
        lane.route = Route::Unknown;
        client.forget_topic(&lane.partition.topic);
        // The broker has forgotten this producer, as it does once its records have expired.
        let is_forgotten = matches!(
            error.code(),
            Some(ErrorCode::UNKNOWN_PRODUCER_ID | ErrorCode::OUT_OF_ORDER_SEQUENCE_NUMBER)
        );
        if is_forgotten
            && state.transaction.is_none()
            && !lane.window.is_in_doubt
            && lane.window.restart_sequence()
        {
            tracing::warn!(%error, "restarting the producer's sequence");
            error = Error::transient(error.kind(), error);
        }
        match lane.retry.get_or_insert_with(Retry::new).after(client, error) {
            Ok(backoff) => {
                lane.backoff = backoff;
                self.schedule(state, index);
            }
            Err(error) => self.give_up(state, index, error),
        }
    }

    fn give_up(&mut self, state: &mut State, index: usize, error: Error) {
        let lane = &self.lanes[index];
        let error = match &mut state.transaction {
            Some(transaction) => transaction.fail(error),
            None if lane.window.is_in_doubt => {
                let consequence = format!("{} may or may not have the records", lane.partition);
                error.leading_to(ErrorKind::OutcomeUnknown, consequence)
            }
            None => error,
        };
        let leaves_gap = !lane.window.is_empty();
        self.discard(state, index, &error);
        if leaves_gap && state.transaction.is_none() && !self.lanes[index].window.restart_sequence()
        {
            // Reusing the sequence could pass new records off as duplicates.
            state.has_no_sender = true;
        }
    }

    fn discard(&mut self, state: &mut State, index: usize, error: &Error) {
        let lane = &mut self.lanes[index];
        state.buffered_bytes -= lane.window.fail(error);
        state.fail_queue(index, error);
        lane.retry = None;
    }
}

impl Drop for Sender {
    fn drop(&mut self) {
        let mut state = self.shared.state.lock();
        state.has_no_sender = true;
        state.queues.iter_mut().for_each(|queue| queue.unsent.clear());
        state.wake_waiters();
    }
}

fn base_offset(
    partition: &TopicPartition,
    result: Option<&PartitionProduceResponse>,
) -> Result<Offset> {
    let result = result.ok_or_else(|| Error::unanswered(partition))?;
    let of_record =
        result.record_errors.first().and_then(|e| e.batch_index_error_message.as_deref());
    check(result.error_code, of_record.or(result.error_message.as_deref()), partition)?;
    wire::offset(result.base_offset).ok_or_else(|| Error::unanswered("the batch's offset"))
}

fn may_have_been_appended(client: &Client, error: &Error) -> bool {
    // A follower may have copied the batch before the leader's disk failed.
    let may_be_copied = error.kind() == ErrorKind::Storage && client.broker_count() > 1;
    may_be_copied
        || error.code().is_none_or(|code| {
            matches!(
                code,
                ErrorCode::REQUEST_TIMED_OUT
                    | ErrorCode::NOT_ENOUGH_REPLICAS_AFTER_APPEND
                    | ErrorCode::NOT_LEADER_OR_FOLLOWER
                    | ErrorCode::NETWORK_EXCEPTION
                    | ErrorCode::UNKNOWN_SERVER_ERROR
            )
        })
}
