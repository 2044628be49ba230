//! What a partition's leader knows of its followers, and what follows from that.
//!
//! Times are milliseconds on any steady clock.

use std::collections::BTreeMap;

use millstream_protocol::{NodeId, Offset};
use serde::{Deserialize, Serialize};

use crate::{InSyncChange, PartitionState};

/// How long commits wait for a follower that is about to join. Without that, one which is always
/// an fsync behind the others would never be seen at the high watermark.
const JOINING_HOLD_MS: i64 = 500;
/// How long after a hold that came to nothing the next may begin.
const JOINING_PAUSE_MS: i64 = 5000;

/// How far a follower's log has come, once it is known to agree with the leader's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Progress {
    /// Its first offset.
    pub start: Offset,
    /// Below this it has the records as durably as the topic asks.
    pub durable: Offset,
    /// Below this it has compacted them.
    pub compacted: Offset,
}

#[derive(Debug, Default)]
struct Follower {
    /// With the node epoch that reported it.
    progress: Option<(u64, Progress)>,
    /// An offset that it has yet to reach, and since when the leader has had that.
    owes: Option<(Offset, i64)>,
    /// The high watermark at its last report.
    last_high_watermark: Option<Offset>,
    /// Whether it has reached the high watermark of its report before the last.
    keeps_up: bool,
    is_held_for: bool,
    held_until_ms: Option<i64>,
}

impl Follower {
    fn progress(&self) -> Progress {
        self.progress.map(|(_, progress)| progress).unwrap_or_default()
    }
}

/// One leader epoch of one partition, at its leader.
#[derive(Debug)]
pub struct Leadership {
    state: PartitionState,
    /// Where the log ended when the epoch began. All that was committed before lies below.
    epoch_start: Offset,
    max_lag_ms: i64,
    followers: BTreeMap<NodeId, Follower>,
    /// The request that the controller may yet grant.
    proposal: Option<InSyncChange>,
}

impl Leadership {
    /// Begins leading a log that ends at `end`.
    pub fn new(state: &PartitionState, end: Offset, max_lag_ms: i64, now_ms: i64) -> Self {
        let (followers, proposal) = Default::default();
        let mut new =
            Self { state: state.clone(), epoch_start: end, max_lag_ms, followers, proposal };
        new.adopt(state, end, now_ms);
        new
    }

    /// Takes in the controller's latest state of the same leader epoch.
    pub fn adopt(&mut self, state: &PartitionState, end: Offset, now_ms: i64) {
        self.state.clone_from(state);
        self.proposal.take_if(|proposal| proposal.partition_epoch < state.partition_epoch);
        for &id in state.replicas.iter().filter(|id| Some(**id) != state.leader) {
            let owes = (end > Offset(0)).then_some((end, now_ms));
            self.followers.entry(id).or_insert(Follower { owes, ..Follower::default() });
        }
    }

    /// The log has grown to `end`.
    pub fn appended(&mut self, end: Offset, now_ms: i64) {
        for follower in self.followers.values_mut() {
            follower.owes.get_or_insert((end, now_ms));
        }
    }

    /// Follower `id`, registered under `node_epoch`, has reported `progress`.
    pub fn reported(
        &mut self,
        (id, node_epoch): (NodeId, u64),
        mut progress: Progress,
        high_watermark: Offset,
        end: Offset,
        now_ms: i64,
    ) {
        let Some(follower) = self.followers.get_mut(&id) else { return };
        match follower.progress {
            Some((epoch, _)) if epoch > node_epoch => return,
            // Reports can be taken in out of order.
            Some((epoch, known)) if epoch == node_epoch => {
                progress.start = progress.start.max(known.start);
                progress.durable = progress.durable.max(known.durable);
                progress.compacted = progress.compacted.max(known.compacted);
            }
            _ => {}
        }
        follower.progress = Some((node_epoch, progress));
        if follower.owes.is_none_or(|(owed, _)| progress.durable >= owed) {
            follower.owes = (progress.durable < end).then_some((end, now_ms));
        }
        let earlier = follower.last_high_watermark.replace(high_watermark);
        follower.keeps_up = earlier.is_some_and(|it| progress.durable >= it.max(self.epoch_start));
    }

    /// The followers that are in sync, or may be by now without the leader knowing.
    fn awaited(&self) -> impl Iterator<Item = &Follower> {
        let joining = self.proposal.as_ref().map_or(&[][..], |proposal| &proposal.joining);
        self.followers.iter().filter_map(move |(id, follower)| {
            let is_joining = follower.is_held_for || joining.iter().any(|(it, _)| it == id);
            (is_joining || self.state.in_sync_replicas.contains(id)).then_some(follower)
        })
    }

    /// The offset below which everything is committed, given how far the leader's own log is
    /// `durable`. `None` while too few replicas are in sync.
    pub fn committed(&self, durable: Offset) -> Option<Offset> {
        let lowest = self.awaited().map(|it| it.progress().durable).fold(durable, Offset::min);
        (!self.state.is_below_minimum()).then_some(lowest)
    }

    /// Whether `high_watermark` is no lower than any that an earlier leader gave out.
    pub fn is_current(&self, high_watermark: Offset) -> bool {
        high_watermark >= self.epoch_start
    }

    /// The lowest start offset of the followers in sync, if there are any.
    pub fn lowest_start(&self) -> Option<Offset> {
        self.awaited().map(|follower| follower.progress().start).min()
    }

    /// The offset below which every follower has compacted, if there are any.
    pub fn compacted_by_followers(&self) -> Option<Offset> {
        self.followers.values().map(|follower| follower.progress().compacted).min()
    }

    /// Whether a [`review`](Self::review) could come to ask for a change as time passes.
    pub fn needs_review(&self) -> bool {
        self.proposal.is_some() || self.awaited().any(|it| it.is_held_for || it.owes.is_some())
    }

    /// The change of the in-sync replicas to ask the controller for, again if it is unanswered.
    /// `is_running` says whether a node is active under an epoch.
    pub fn review(
        &mut self,
        high_watermark: Offset,
        is_running: impl Fn(NodeId, u64) -> bool,
        now_ms: i64,
    ) -> Option<InSyncChange> {
        let (mut leaving, mut joining) = (Vec::new(), Vec::new());
        for (&id, follower) in &mut self.followers {
            let lags = follower.owes.is_some_and(|(_, since)| now_ms - since > self.max_lag_ms);
            follower.is_held_for &= follower.held_until_ms.is_some_and(|until| now_ms < until);
            if self.state.in_sync_replicas.contains(&id) {
                (follower.is_held_for, follower.held_until_ms) = (false, None);
                leaving.extend(lags.then_some(id));
                continue;
            }
            let Some((epoch, progress)) = follower.progress else { continue };
            if lags || !is_running(id, epoch) {
                continue;
            }
            if progress.durable >= high_watermark.max(self.epoch_start) {
                joining.push((id, epoch));
            } else if std::mem::take(&mut follower.keeps_up)
                && follower.held_until_ms.is_none_or(|until| now_ms >= until + JOINING_PAUSE_MS)
            {
                follower.is_held_for = true;
                follower.held_until_ms = Some(now_ms + JOINING_HOLD_MS);
            }
        }
        if self.proposal.is_none() && leaving.len() + joining.len() > 0 {
            let partition_epoch = self.state.partition_epoch;
            self.proposal = Some(InSyncChange { partition_epoch, leaving, joining });
        }
        self.proposal.clone()
    }
}
