//! A leader's side of replication: hearing from followers, and supplying them.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use bytes::Bytes;
use millstream_cluster::{InSyncChange, Leadership, Metadata, Refusal};
use millstream_protocol::{IsolationLevel, NodeId, Offset};
use millstream_storage::{PartitionLog, ReadRequest};

use super::{Duty, OpenLog, Partition, refusal};
use crate::replication::{Answer, Feed, FeedId, Marks, Position};

pub(super) struct Leading {
    pub(super) leadership: Leadership,
    subscribers: BTreeMap<NodeId, Subscriber>,
    /// The last that were given to the followers.
    marks: Option<Marks>,
    /// Whether the task that keeps the in-sync replicas current has this partition in hand.
    is_under_review: bool,
}

/// A follower whose log is known to be a prefix of this one.
struct Subscriber {
    id: FeedId,
    feed: Weak<Feed>,
    /// It has everything, and is to be told when there is more.
    is_waiting: bool,
}

impl Leading {
    pub(super) fn new(leadership: Leadership) -> Self {
        Self { leadership, subscribers: BTreeMap::new(), marks: None, is_under_review: false }
    }
}

impl OpenLog {
    /// Below this offset every replica has compacted, so that tombstones and markers may go.
    pub(super) fn compacted_by_all(&self) -> Option<Offset> {
        match &self.duty {
            Duty::Leading(leading) => leading.leadership.compacted_by_followers(),
            Duty::Following(following) => {
                Some(following.marks.map_or(Offset(0), |it| it.compacted))
            }
        }
    }
}

impl Partition {
    /// Tells the followers of whatever has changed.
    pub(super) fn inform_followers(&self, open: &mut OpenLog) {
        let Some(compacted) = open.compacted_by_all() else { return };
        let marks = Marks {
            leader_epoch: open.settings.state.leader_epoch,
            start: open.log.start_offset(),
            high_watermark: open.high_watermark(),
            compacted: compacted.min(open.log.compacted_until()),
        };
        let Duty::Leading(leading) = &mut open.duty else { return };
        if let earlier = leading.marks.replace(marks)
            && earlier != Some(marks)
        {
            // Whoever deleted records is waiting for the followers to do the same.
            let is_urgent = earlier.is_some_and(|earlier| earlier.start != marks.start);
            for feed in leading.subscribers.values().filter_map(|it| it.feed.upgrade()) {
                feed.set_marks(self.key, marks, is_urgent);
            }
        }
        if !leading.is_under_review && leading.leadership.needs_review() {
            leading.is_under_review = true;
            self.host.to_review.add(self.key);
        }
    }

    pub(super) fn announce_append(&self, open: &mut OpenLog) {
        let Duty::Leading(leading) = &mut open.duty else { return };
        if open.settings.state.replicas.len() > 1 {
            leading.leadership.appended(open.log.end_offset(), self.host.steady_ms());
        }
        for subscriber in leading.subscribers.values_mut().filter(|it| it.is_waiting) {
            subscriber.is_waiting = false;
            subscriber.feed.upgrade().inspect(|feed| feed.mark_due(self.key));
        }
    }

    /// Takes in where a follower is. Returns false if the log is not open, or not yet led here.
    pub(crate) fn hear(&self, feed: &Arc<Feed>, position: &Position) -> bool {
        self.with_log(|open| self.take_position(open, feed, position)).is_ok()
    }

    /// Gives what the follower must do first if its log is not a prefix of this one.
    fn take_position(
        &self,
        open: &mut OpenLog,
        feed: &Arc<Feed>,
        position: &Position,
    ) -> Result<Option<Answer>, Refusal> {
        let (high_watermark, settings) = (open.high_watermark(), &open.settings);
        settings.check_leader(Some(position.leader_epoch))?;
        let Duty::Leading(leading) = &mut open.duty else { return Err(settings.not_leader()) };
        if let Some(correction) = correction(&open.log, position) {
            return Ok(Some(correction));
        }
        if leading.subscribers.get(&feed.follower).is_none_or(|known| known.id < feed.id) {
            let subscriber =
                Subscriber { id: feed.id, feed: Arc::downgrade(feed), is_waiting: false };
            leading.subscribers.insert(feed.follower, subscriber);
            leading.marks.inspect(|marks| feed.set_marks(self.key, *marks, false));
        }
        let (follower, end) = ((feed.follower, feed.id.node_epoch), open.log.end_offset());
        leading.leadership.reported(
            follower,
            position.progress,
            high_watermark,
            end,
            self.host.steady_ms(),
        );
        if !settings.state.in_sync_replicas.contains(&feed.follower) {
            self.host.to_review.add(self.key);
        }
        self.advance(open);
        Ok(None)
    }

    /// What a follower needs next. With `None` it has everything, and `feed` will be told of more.
    pub(crate) async fn supply(
        self: &Arc<Self>,
        feed: &Arc<Feed>,
        position: &Position,
        max_bytes: usize,
    ) -> Result<Option<(Answer, Bytes)>, Refusal> {
        self.open().await?;
        if let Some(correction) = self.with_log(|open| self.take_position(open, feed, position))? {
            return Ok(Some((correction, Bytes::new())));
        }
        let read = self.read_planned(|open| {
            open.settings.check_leader(Some(position.leader_epoch))?;
            let (from, until) = (position.end, open.log.end_offset());
            if let Duty::Leading(leading) = &mut open.duty
                && let Some(subscriber) = leading.subscribers.get_mut(&feed.follower)
            {
                subscriber.is_waiting |= from >= until;
            }
            let isolation = IsolationLevel::ReadUncommitted;
            let request =
                ReadRequest { from, until, max_bytes, at_least_one_batch: true, isolation };
            Ok((open.log.plan_read(request).map_err(refusal)?, ()))
        });
        let records = Some(read.await?.0.records).filter(|records| !records.is_empty());
        Ok(records.map(|records| (Answer::Records { bytes: records.len() }, records)))
    }

    /// The change of the in-sync replicas that is called for, and whether to look again soon.
    pub(crate) fn review(&self, metadata: &Metadata) -> (Option<InSyncChange>, bool) {
        let is_running =
            |id, epoch| metadata.node(id).is_some_and(|it| it.is_active() && it.epoch == epoch);
        let reviewed = self.with_log(|open| {
            let high_watermark = open.high_watermark();
            let Duty::Leading(leading) = &mut open.duty else { return Ok((None, false)) };
            let change =
                leading.leadership.review(high_watermark, is_running, self.host.steady_ms());
            leading.is_under_review = leading.leadership.needs_review();
            let reviewed = (change, leading.is_under_review);
            // Commits may have been held for a follower that did not make it.
            self.advance(open);
            Ok(reviewed)
        });
        reviewed.unwrap_or((None, false))
    }
}

/// Logs are compared by epoch. A follower's high watermark says nothing about where they part.
fn correction(log: &PartitionLog, position: &Position) -> Option<Answer> {
    let (start, end) = (log.start_offset(), log.end_offset());
    match position.last_epoch {
        _ if position.end < start => Some(Answer::Restart(start)),
        None => (position.end > end).then_some(Answer::Restart(start)),
        Some(last) => {
            let (epoch, end) = log.epoch_end(last).unwrap_or((last, end));
            (epoch != last || position.end > end).then_some(Answer::Diverged { epoch, end })
        }
    }
}
