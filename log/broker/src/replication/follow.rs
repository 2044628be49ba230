//! A follower's end of its connection to one leader.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::future::join_all;
use millstream_cluster::PartitionKey;
use millstream_protocol::{ErrorCode, LeaderEpoch, NodeId};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::task::AbortOnDropHandle;

use super::{
    Answer, FeedId, Fetch, Fetched, MAX_SLOW_PARTITIONS_PER_MESSAGE, PATIENCE, PING_INTERVAL,
    Position,
};
use crate::agenda::Agenda;
use crate::catalog::View;
use crate::node::Node;
use crate::partition::Partition;
use crate::peer::{Link, Reader, Request, Writer};

const RECONNECT_DELAY: Duration = Duration::from_millis(100);

/// Keeps a task for each other node, which follows what that one leads.
pub(super) async fn follow_all(node: &Arc<Node>) {
    let (mut views, mut tasks) = (node.catalog.subscribe(), BTreeMap::new());
    loop {
        let view = views.borrow_and_update().clone();
        tasks.retain(|id, _| view.metadata.node(*id).is_some());
        for leader in view.metadata.nodes().map(|it| it.id).filter(|id| *id != node.config.node_id)
        {
            let start = || AbortOnDropHandle::new(node.tasks.spawn(follow(node.clone(), leader)));
            tasks.entry(leader).or_insert_with(start);
        }
        if views.changed().await.is_err() {
            return;
        }
    }
}

/// The partitions that `leader` leads and this node follows, with their epochs.
fn led_by(
    view: &View,
    leader: NodeId,
    own: NodeId,
) -> impl Iterator<Item = (PartitionKey, LeaderEpoch)> {
    let partitions = view.metadata.partitions();
    let followed =
        partitions.filter(move |(_, it)| it.leader == Some(leader) && it.replicas.contains(&own));
    followed.map(|(key, state)| (key, state.leader_epoch))
}

async fn follow(node: Arc<Node>, leader: NodeId) {
    let own = node.config.node_id;
    loop {
        node.catalog.until(|view| led_by(view, leader, own).next().is_some()).await;
        let follower =
            Follower { node: &node, leader, followed: Mutex::default(), to_report: Arc::default() };
        if let Err(error) = follower.run().await {
            tracing::debug!("cannot follow node {leader}: {error}");
            sleep(RECONNECT_DELAY).await;
        }
    }
}

struct Followed {
    partition: Arc<Partition>,
    leader_epoch: LeaderEpoch,
    stage: Stage,
}

#[derive(Clone, Copy)]
enum Stage {
    ToAsk,
    Asked(Position),
    /// The answer is being carried out.
    Busy,
    /// It failed, and is tried again with the next sign of life.
    Resting,
}

struct Follower<'a> {
    node: &'a Node,
    leader: NodeId,
    followed: Mutex<BTreeMap<PartitionKey, Followed>>,
    to_report: Arc<Agenda>,
}

impl Follower<'_> {
    /// Ends without an error when nothing is left to follow.
    async fn run(&self) -> io::Result<()> {
        let control = &self.node.catalog.control;
        let mut link = control.quorum.peers.dial(self.leader).await?;
        let id = FeedId { node_epoch: control.epoch(), serial: self.node.next_feed_serial() };
        link.call::<()>(&Request::Replicate(id), PATIENCE).await?;
        let Link { reader, writer, .. } = link;
        tokio::select! {
            biased;
            ended = self.take_answers(reader) => ended,
            ended = self.send_positions(writer) => ended,
        }
    }

    async fn send_positions(&self, mut writer: Writer) -> io::Result<()> {
        let mut views = self.node.catalog.subscribe();
        let mut view = views.borrow_and_update().clone();
        let (mut due, mut resting) = (self.take_view(&view), BTreeSet::new());
        let (mut ping_at, mut tickets) = (Instant::now() + PING_INTERVAL, 0..);
        loop {
            if !Arc::ptr_eq(&view, &views.borrow()) {
                view = views.borrow_and_update().clone();
                due.extend(self.take_view(&view));
            }
            if self.followed.lock().is_empty() {
                return Ok(());
            }
            let is_ping_due = Instant::now() >= ping_at;
            if is_ping_due {
                ping_at = Instant::now() + PING_INTERVAL;
                due.append(&mut resting);
            }
            // Progress goes ahead of partitions that have yet to be opened.
            let mut keys = self.to_report.take();
            keys.extend(
                std::iter::from_fn(|| due.pop_first()).take(MAX_SLOW_PARTITIONS_PER_MESSAGE),
            );
            Partition::open_all(
                keys.iter().filter_map(|key| view.partition_by_key(*key)).collect(),
            )
            .await;

            let mut positions = Vec::with_capacity(keys.len());
            for key in keys {
                if let Some(partition) = view.partition_by_key(key) {
                    partition.until_unlocked().await;
                }
                let mut followed = self.followed.lock();
                let Some(Followed { partition, leader_epoch, stage }) = followed.get_mut(&key)
                else {
                    continue;
                };
                match (partition.position(*leader_epoch, &self.to_report), *stage) {
                    (Ok(position), Stage::Asked(_) | Stage::Busy) => positions.push(position),
                    (Err(_), Stage::Asked(_) | Stage::Busy) => {}
                    (Ok(position), Stage::ToAsk) => {
                        let position = Position { ticket: tickets.next(), ..position };
                        *stage = Stage::Asked(position);
                        positions.push(position);
                    }
                    (Err(_), Stage::ToAsk) | (_, Stage::Resting) => {
                        *stage = Stage::ToAsk;
                        resting.insert(key);
                    }
                }
            }
            if is_ping_due || !positions.is_empty() {
                writer
                    .send(&Fetch { metadata_version: view.metadata.version(), positions }, &[])
                    .await?;
            }
            if due.is_empty() {
                tokio::select! {
                    biased;
                    () = self.to_report.grown() => {}
                    _ = views.changed() => {}
                    () = sleep_until(ping_at) => {}
                }
            }
        }
    }

    /// Gives the partitions that are new, or under a new epoch.
    fn take_view(&self, view: &View) -> BTreeSet<PartitionKey> {
        let mut followed = self.followed.lock();
        let (mut earlier, mut new) = (std::mem::take(&mut *followed), BTreeSet::new());
        for (key, leader_epoch) in led_by(view, self.leader, self.node.config.node_id) {
            let kept = earlier.remove(&key).filter(|it| it.leader_epoch == leader_epoch);
            let entry = kept.or_else(|| {
                new.insert(key);
                let partition = view.partition_by_key(key)?.clone();
                Some(Followed { partition, leader_epoch, stage: Stage::ToAsk })
            });
            followed.extend(entry.map(|entry| (key, entry)));
        }
        new
    }

    async fn take_answers(&self, mut reader: Reader) -> io::Result<()> {
        loop {
            let (Fetched { answers, marks }, mut records) = reader.receive(PATIENCE).await?;
            let mut carrying_out = Vec::with_capacity(answers.len());
            for (key, ticket, answer) in answers {
                let bytes = if let Answer::Records { bytes } = answer { bytes } else { 0 };
                if bytes > records.len() {
                    return Err(io::ErrorKind::InvalidData.into());
                }
                carrying_out.push(self.carry_out(key, ticket, answer, records.split_to(bytes)));
            }
            join_all(carrying_out).await;
            for (key, marks) in marks {
                let partition = self.followed.lock().get(&key).map(|it| it.partition.clone());
                if let Some(partition) = partition {
                    partition.until_unlocked().await;
                    partition.take_marks(marks);
                }
            }
        }
    }

    async fn carry_out(&self, key: PartitionKey, ticket: u64, answer: Answer, records: Bytes) {
        let (partition, asked) = match self.followed.lock().get_mut(&key) {
            Some(followed @ &mut Followed { stage: Stage::Asked(asked), .. })
                if asked.ticket == Some(ticket) =>
            {
                followed.stage = Stage::Busy;
                (followed.partition.clone(), asked)
            }
            _ => return,
        };
        let next = match partition.replicate(asked, answer, records).await {
            Ok(()) => Stage::ToAsk,
            Err(refusal) if refusal.code == ErrorCode::FENCED_LEADER_EPOCH => Stage::ToAsk,
            Err(refusal) => {
                tracing::warn!("cannot replicate {}: {refusal}", partition.name);
                Stage::Resting
            }
        };
        if let Some(Followed { stage: stage @ Stage::Busy, .. }) =
            self.followed.lock().get_mut(&key)
        {
            *stage = next;
            self.to_report.add(key);
        }
    }
}
