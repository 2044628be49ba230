//! The task that decides what to fetch, and on which connection.
//!
//! A broker answers a connection's requests in order, and a request cannot be added to. So each
//! broker gets up to three connections. Partitions with a backlog go on one whose fetches never
//! wait. Those that are caught up go into a long poll on either of the other two. If both are
//! taken for more than a moment, the smaller is abandoned and its partitions join the newcomers.

use std::collections::{BTreeMap, HashMap};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures::future::BoxFuture;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use millstream_protocol::ErrorCode;
use parking_lot::Mutex;
use tokio::time::{Sleep, sleep};

use super::FetcherOptions;
use super::request::{Ask, Fetch, Outcome, explain_out_of_range};
use super::state::{ReaderId, Slot, State};
use crate::cluster::{Address, Leader, Link, Retry};
use crate::{Client, Error, ErrorKind, Result};

/// How long caught-up partitions wait for a long poll to end before one is abandoned.
const LONG_POLL_PATIENCE: Duration = Duration::from_millis(5);

/// One connection to a broker.
#[derive(Default)]
struct Channel {
    idle_link: Option<Link>,
    /// Whom the fetch is for, each with the index of its ask.
    readers: Vec<(ReaderId, usize)>,
    fetch: Option<BoxFuture<'static, Outcome>>,
}

#[derive(Default)]
struct Broker {
    backlog: Channel,
    long_polls: [Channel; 2],
    patience: Option<Pin<Box<Sleep>>>,
}

/// The readers that want something from one broker.
#[derive(Default)]
struct Demand {
    behind: Vec<ReaderId>,
    caught_up: Vec<ReaderId>,
}

pub(super) struct Driver {
    dispatch: Dispatch,
    state: Arc<Mutex<State>>,
    brokers: BTreeMap<Address, Broker>,
}

/// Starts fetches and lookups, and applies their outcomes to the readers.
struct Dispatch {
    client: Client,
    options: FetcherOptions,
    /// Each ends with a reader's leader, or with an error for it.
    lookups: FuturesUnordered<BoxFuture<'static, (ReaderId, Result<Leader>)>>,
    responses: u64,
}

impl Future for Driver {
    type Output = ();

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        let Self { dispatch, state, brokers } = self.get_mut();
        // Futures are polled without the lock, since checking a response's batches takes a while.
        while let Poll::Ready(Some((id, leader))) = dispatch.lookups.poll_next_unpin(cx) {
            if let Some(slot) = state.lock().slots.get_mut(&id) {
                dispatch.route(slot, leader);
            }
        }
        let lookups_before = dispatch.lookups.len();
        for broker in brokers.values_mut() {
            for channel in broker.long_polls.iter_mut().chain([&mut broker.backlog]) {
                if let Some(Poll::Ready(outcome)) = channel.fetch.as_mut().map(|f| f.poll_unpin(cx))
                {
                    dispatch.finish(&mut state.lock(), channel, outcome);
                }
            }
        }

        let state = &mut *state.lock();
        if state.has_no_handles {
            return Poll::Ready(());
        }
        state.driver = Some(cx.waker().clone());
        let mut demands = dispatch.survey(state);
        let mut has_started = dispatch.lookups.len() > lookups_before;
        for address in demands.keys() {
            brokers.entry(address.clone()).or_default();
        }
        for (address, broker) in brokers {
            let demand = demands.remove(address).unwrap_or_default();
            has_started |= dispatch.serve(state, address, broker, demand, cx);
        }
        if has_started {
            // The new futures have yet to be polled.
            cx.waker().wake_by_ref();
        }
        Poll::Pending
    }
}

impl Driver {
    pub(super) fn new(client: Client, options: FetcherOptions, state: Arc<Mutex<State>>) -> Self {
        let dispatch = Dispatch { client, options, lookups: FuturesUnordered::new(), responses: 0 };
        Self { dispatch, state, brokers: BTreeMap::new() }
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        self.state.lock().lose_driver();
    }
}

impl Dispatch {
    /// Sorts the readers that want a fetch by broker, and looks up the leaders that are not known.
    fn survey(&mut self, state: &mut State) -> BTreeMap<Address, Demand> {
        let mut demands = BTreeMap::<Address, Demand>::new();
        for (&id, slot) in &mut state.slots {
            if !slot.wants_fetch(&self.options, state.buffered_bytes) {
                continue;
            }
            slot.retry.get_or_insert_with(Retry::new);
            if let Some(leader) = &slot.leader {
                let demand = demands.entry(leader.address.clone()).or_default();
                if slot.is_caught_up { &mut demand.caught_up } else { &mut demand.behind }.push(id);
            } else {
                slot.is_busy = true;
                let backoff = std::mem::take(&mut slot.backoff);
                let leader = self.client.leader_after(backoff, slot.partition.clone());
                self.lookups.push(leader.map(move |leader| (id, leader)).boxed());
            }
        }
        demands
    }

    /// Starts the fetches that a broker has a connection for, and says whether there were any.
    fn serve(
        &self,
        state: &mut State,
        address: &Address,
        broker: &mut Broker,
        Demand { behind, mut caught_up }: Demand,
        cx: &mut Context<'_>,
    ) -> bool {
        let starts_backlog = !behind.is_empty() && broker.backlog.fetch.is_none();
        if starts_backlog {
            self.start(state, address, &mut broker.backlog, behind, Duration::ZERO);
        }
        if caught_up.is_empty() {
            broker.patience = None;
            return starts_backlog;
        }
        let [first, second] = &mut broker.long_polls;
        let channel = if first.readers.len() <= second.readers.len() { first } else { second };
        if channel.fetch.is_some() {
            let patience =
                broker.patience.get_or_insert_with(|| Box::pin(sleep(LONG_POLL_PATIENCE)));
            if patience.poll_unpin(cx).is_pending() {
                return starts_backlog;
            }
            caught_up.extend(channel.readers.iter().map(|(id, _)| *id));
        }
        broker.patience = None;
        self.start(state, address, channel, caught_up, self.options.max_wait);
        true
    }

    fn start(
        &self,
        state: &mut State,
        address: &Address,
        channel: &mut Channel,
        mut readers: Vec<ReaderId>,
        wait: Duration,
    ) {
        readers.sort_by_key(|id| state.slots.get(id).map(|slot| slot.last_served));
        // A request names a partition once. Readers at one position share an ask, and others wait.
        let (mut asks, mut places) = (Vec::<Ask>::new(), HashMap::new());
        channel.readers.clear();
        for id in readers {
            let Some(slot) = state.slots.get_mut(&id) else { continue };
            let Some(leader) = slot.leader.clone() else { continue };
            let place = *places.entry(slot.partition.clone()).or_insert_with(|| {
                asks.push(Ask {
                    partition: slot.partition.clone(),
                    position: slot.position,
                    leader,
                });
                asks.len() - 1
            });
            slot.is_busy = asks[place].position == slot.position;
            if slot.is_busy {
                channel.readers.push((id, place));
            } else {
                // Two positions cannot both be the end, and the backlog's fetches come round soon.
                slot.is_caught_up = false;
            }
        }
        let (client, options, address) =
            (self.client.clone(), self.options.clone(), address.clone());
        let link =
            channel.idle_link.take().and_then(|mut link| (!link.is_closed()).then_some(link));
        channel.fetch = Some(Fetch { client, options, address, asks, wait }.run(link).boxed());
    }

    fn finish(&mut self, state: &mut State, channel: &mut Channel, outcome: Outcome) {
        channel.fetch = None;
        self.responses += 1;
        let shares = outcome.map(|(link, shares)| {
            channel.idle_link = Some(link);
            shares
        });
        let has_records = shares.iter().flatten().flatten().any(|(_, size)| *size > 0);
        for (id, place) in channel.readers.drain(..) {
            let Some(slot) = state.slots.get_mut(&id) else { continue };
            slot.is_busy = false;
            match shares.as_ref().map_err(Error::clone).and_then(|shares| shares[place].clone()) {
                Ok((fetched, size)) => {
                    // A partition can get nothing because others filled the response. If none did,
                    // asking again at once would only spin.
                    slot.is_caught_up =
                        !has_records || fetched.next_offset >= fetched.end(self.options.isolation);
                    if size > 0 || slot.is_caught_up {
                        slot.last_served = self.responses;
                    }
                    slot.topic_id = slot.leader.as_ref().and_then(|leader| leader.topic_id);
                    slot.retry = None;
                    state.deliver(id, fetched, size);
                }
                Err(error) if error.code() == Some(ErrorCode::OFFSET_OUT_OF_RANGE) => {
                    slot.is_busy = true;
                    let (client, partition) = (self.client.clone(), slot.partition.clone());
                    let explained = explain_out_of_range(client, partition, slot.position);
                    self.lookups.push(explained.map(move |error| (id, Err(error))).boxed());
                }
                Err(error) => self.set_back(slot, error),
            }
        }
    }

    fn route(&self, slot: &mut Slot, leader: Result<Leader>) {
        slot.is_busy = false;
        match leader {
            Ok(leader) if slot.topic_id.is_some_and(|id| leader.topic_id != Some(id)) => {
                let topic = &slot.partition.topic;
                let message =
                    format!("topic {topic} was deleted and created again while being read");
                slot.fail(Error::new(ErrorKind::NotFound, message));
            }
            Ok(leader) => slot.leader = Some(leader),
            Err(error) => self.set_back(slot, error),
        }
    }

    fn set_back(&self, slot: &mut Slot, error: Error) {
        (slot.leader, slot.is_caught_up) = (None, false);
        self.client.forget_topic(&slot.partition.topic);
        match slot.retry.get_or_insert_with(Retry::new).after(&self.client, error) {
            Ok(backoff) => slot.backoff = backoff,
            Err(error) => slot.fail(error),
        }
    }
}
