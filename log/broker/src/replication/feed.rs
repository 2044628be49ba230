//! A leader's end of one follower's connection.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::io;
use std::sync::Arc;

use bytes::Bytes;
use millstream_cluster::PartitionKey;
use millstream_protocol::NodeId;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep_until};

use super::{
    FeedId, Fetch, Fetched, MAX_SLOW_PARTITIONS_PER_MESSAGE, Marks, PATIENCE, PING_INTERVAL,
    Position, Throttle,
};
use crate::catalog::View;
use crate::node::Node;
use crate::partition::{Partition, Role};
use crate::peer::{Link, Reader, Writer};

const MAX_PARTITION_BYTES: usize = 1 << 20;
const MAX_MESSAGE_BYTES: usize = 8 << 20;
/// Replicas that are catching up get little at a time, since commits wait behind it.
const MAX_CATCH_UP_BYTES: usize = 2 << 20;
/// A throttled message holds this share of a second's bytes.
const THROTTLED_MESSAGES_PER_SECOND: u64 = 10;

/// What is to be sent to one follower.
pub(crate) struct Feed {
    pub follower: NodeId,
    pub id: FeedId,
    news: Mutex<News>,
    marks: Mutex<BTreeMap<PartitionKey, Marks>>,
    wake: Notify,
}

#[derive(Default)]
struct News {
    asked: BTreeMap<PartitionKey, Asked>,
    /// Progress since an ask, which its partition could not take in yet. It is reported only once.
    unheard: BTreeMap<PartitionKey, Position>,
    due: BTreeSet<PartitionKey>,
    has_urgent_marks: bool,
}

/// A position that awaits its answer.
#[derive(Clone, Copy)]
struct Asked {
    position: Position,
    ticket: u64,
    metadata_version: u64,
}

impl Feed {
    /// The partition has grown past the follower's position.
    pub(crate) fn mark_due(&self, key: PartitionKey) {
        self.news.lock().due.insert(key);
        self.wake.notify_one();
    }

    /// Unless they are urgent, they wait for the next message.
    pub(crate) fn set_marks(&self, key: PartitionKey, marks: Marks, is_urgent: bool) {
        self.marks.lock().insert(key, marks);
        if is_urgent {
            self.news.lock().has_urgent_marks = true;
            self.wake.notify_one();
        }
    }
}

/// Serves the follower at the other end of `link` until that fails.
pub(crate) async fn feed(node: &Node, link: Link, id: FeedId) -> io::Result<()> {
    let Link { peer, reader, writer } = link;
    let (news, marks, wake) = Default::default();
    let feed = Arc::new(Feed { follower: peer.node, id, news, marks, wake });
    let (asked, queued, queues, parked, throttle, rates) = Default::default();
    let view = node.catalog.view();
    let supplier =
        Supplier { node, feed: &feed, view, asked, queued, queues, parked, throttle, rates };
    tokio::select! {
        biased;
        ended = listen(node, &feed, reader) => ended,
        ended = supplier.run(writer) => ended,
    }
}

/// Progress is taken in here, so that commits never wait behind a read for another partition.
async fn listen(node: &Node, feed: &Arc<Feed>, mut reader: Reader) -> io::Result<()> {
    loop {
        let (Fetch { metadata_version, positions }, _) = reader.receive(PATIENCE).await?;
        let view = node.catalog.view();
        for position in positions {
            let mut is_heard = false;
            if let Some(partition) = view.partition_by_key(position.key) {
                partition.until_unlocked().await;
                is_heard = partition.hear(feed, &position);
            }
            let mut news = feed.news.lock();
            match position.ticket {
                Some(ticket) => {
                    news.unheard.remove(&position.key);
                    news.asked.insert(position.key, Asked { position, ticket, metadata_version });
                }
                None if is_heard => continue,
                None => drop(news.unheard.insert(position.key, position)),
            }
            feed.wake.notify_one();
        }
    }
}

/// The order in which due partitions are served.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Lane {
    InSync,
    CatchingUp,
    Throttled,
}

/// Bytes a second, where there is a limit.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct Rates {
    /// Of this node, to all its followers together.
    leader: Option<u64>,
    /// This connection's share of what the follower may receive.
    follower: Option<u64>,
}

struct Supplier<'a> {
    node: &'a Node,
    feed: &'a Arc<Feed>,
    view: Arc<View>,
    asked: BTreeMap<PartitionKey, Asked>,
    queued: BTreeSet<PartitionKey>,
    queues: [VecDeque<PartitionKey>; 3],
    /// Those that cannot be answered until the metadata arrives, or their log is back online.
    parked: BTreeSet<PartitionKey>,
    throttle: Throttle,
    rates: Rates,
}

impl Supplier<'_> {
    async fn run(mut self, mut writer: Writer) -> io::Result<()> {
        let mut views = self.node.catalog.subscribe();
        views.mark_changed();
        let mut ping_at = Instant::now() + PING_INTERVAL;
        loop {
            if views.has_changed().unwrap_or(false) || !Arc::ptr_eq(&self.view, &views.borrow()) {
                let view = views.borrow_and_update().clone();
                self.take_view(view);
            }
            let news = std::mem::take(&mut *self.feed.news.lock());
            for key in news.due.into_iter().chain(news.asked.keys().copied()) {
                self.enqueue(key);
            }
            self.asked.extend(news.asked);
            news.unheard.into_values().for_each(|position| self.update_ask(position));

            let (mut message, mut records) = (Fetched::default(), Vec::new());
            for lane in [Lane::InSync, Lane::CatchingUp, Lane::Throttled] {
                self.serve(lane, &mut message, &mut records).await;
            }
            let is_ping_due = Instant::now() >= ping_at;
            if is_ping_due || news.has_urgent_marks || !message.answers.is_empty() {
                message.marks.extend(std::mem::take(&mut *self.feed.marks.lock()));
                writer.send(&message, &records).await?;
            }
            if is_ping_due {
                ping_at = Instant::now() + PING_INTERVAL;
                std::mem::take(&mut self.parked).into_iter().for_each(|key| self.enqueue(key));
            }

            let [in_sync, catching_up, throttled] = self.queues.each_ref().map(|it| !it.is_empty());
            let throttled_until = throttled.then(|| self.throttled_until());
            if in_sync || catching_up || throttled_until == Some(None) {
                tokio::task::yield_now().await;
                continue;
            }
            tokio::select! {
                biased;
                () = self.feed.wake.notified() => {}
                _ = views.changed() => {}
                () = sleep_until(throttled_until.flatten().map_or(ping_at, |at| at.min(ping_at))) => {}
            }
        }
    }

    fn update_ask(&mut self, later: Position) {
        if let Some(Asked { position, .. }) = self.asked.get_mut(&later.key)
            && (position.leader_epoch, position.end) == (later.leader_epoch, later.end)
        {
            position.progress = later.progress;
            self.enqueue(later.key);
        }
    }

    fn take_view(&mut self, view: Arc<View>) {
        self.view = view;
        let rates = self.current_rates();
        if std::mem::replace(&mut self.rates, rates) != rates {
            self.throttle.reset();
            self.node.throttle.reset();
        }
        let view = &self.view;
        self.asked.retain(|key, asked| {
            let epoch = view.metadata.partition(*key).map(|state| state.leader_epoch);
            epoch == Some(asked.position.leader_epoch)
                || view.metadata.version() < asked.metadata_version
        });
        // A partition's lane may have changed.
        self.queues = Default::default();
        let (queued, parked) = (std::mem::take(&mut self.queued), std::mem::take(&mut self.parked));
        queued.into_iter().chain(parked).for_each(|key| self.enqueue(key));
    }

    fn current_rates(&self) -> Rates {
        let (metadata, follower) = (&self.view.metadata, self.feed.follower);
        let layers = |id| metadata.config_layers(id, &self.node.config.defaults);
        let shared = layers(follower).follower_throttle().map(|rate| {
            let behind = metadata.partitions().filter(|(_, state)| {
                state.replicas.contains(&follower) && !state.in_sync_replicas.contains(&follower)
            });
            let leaders: BTreeSet<_> = behind.filter_map(|(_, state)| state.leader).collect();
            rate / leaders.len().max(1) as u64
        });
        Rates { leader: layers(self.node.config.node_id).leader_throttle(), follower: shared }
    }

    /// The limits that apply to sending this partition.
    fn rates_of(&self, partition: &Partition) -> Rates {
        let (config, number) = (&partition.settings().config, partition.key.partition);
        let (own, follower) = (self.node.config.node_id, self.feed.follower);
        Rates {
            leader: self.rates.leader.filter(|_| config.throttled_leaders.contains(number, own)),
            follower: (self.rates.follower)
                .filter(|_| config.throttled_followers.contains(number, follower)),
        }
    }

    fn throttled_until(&self) -> Option<Instant> {
        self.throttle.busy_until().max(self.node.throttle.busy_until())
    }

    fn enqueue(&mut self, key: PartitionKey) {
        if !self.queued.insert(key) {
            return;
        }
        let state = self.view.metadata.partition(key);
        let lane = match self.view.partition_by_key(key) {
            _ if state.is_some_and(|it| it.in_sync_replicas.contains(&self.feed.follower)) => {
                Lane::InSync
            }
            Some(partition) if self.rates_of(partition) != Rates::default() => Lane::Throttled,
            _ => Lane::CatchingUp,
        };
        self.queues[lane as usize].push_back(key);
    }

    async fn serve(&mut self, lane: Lane, message: &mut Fetched, records: &mut Vec<Bytes>) {
        let slowest = self.rates.leader.into_iter().chain(self.rates.follower).min();
        let mut room = match lane {
            _ if self.queues[lane as usize].is_empty() => return,
            Lane::InSync => MAX_MESSAGE_BYTES,
            Lane::CatchingUp => MAX_CATCH_UP_BYTES,
            Lane::Throttled if self.throttled_until().is_some() => return,
            Lane::Throttled => (slowest.unwrap_or(u64::MAX) / THROTTLED_MESSAGES_PER_SECOND)
                .clamp(1, MAX_CATCH_UP_BYTES as u64) as usize,
        };
        let view = self.view.clone();
        let next = self.queues[lane as usize].iter().take(MAX_SLOW_PARTITIONS_PER_MESSAGE);
        let count = next.len();
        let led = next.filter_map(|key| view.partition_by_key(*key));
        Partition::open_all(led.filter(|it| it.settings().role == Role::Leader).collect()).await;
        for _ in 0..count {
            let Some(key) = self.queues[lane as usize].pop_front_if(|_| room > 0) else { return };
            self.queued.remove(&key);
            let Some(&Asked { position, ticket, metadata_version }) = self.asked.get(&key) else {
                continue;
            };
            let epoch = view.metadata.partition(key).map(|state| state.leader_epoch);
            let partition =
                view.partition_by_key(key).filter(|_| epoch == Some(position.leader_epoch));
            let Some(partition) = partition
                .filter(|_| view.metadata.version() >= metadata_version || lane == Lane::InSync)
            else {
                match view.metadata.version() < metadata_version {
                    true => drop(self.parked.insert(key)),
                    // The follower will ask again when it learns what has changed.
                    false => drop(self.asked.remove(&key)),
                }
                continue;
            };
            match partition.supply(self.feed, &position, room.min(MAX_PARTITION_BYTES)).await {
                Ok(Some((answer, bytes))) => {
                    if lane == Lane::Throttled {
                        let rates = self.rates_of(partition);
                        self.node.throttle.charge(bytes.len(), rates.leader);
                        self.throttle.charge(bytes.len(), rates.follower);
                    }
                    room = room.saturating_sub(bytes.len());
                    self.asked.remove(&key);
                    message.answers.push((key, ticket, answer));
                    records.push(bytes);
                }
                Ok(None) => {}
                Err(_) => drop(self.parked.insert(key)),
            }
        }
    }
}
