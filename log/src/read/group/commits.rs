//! At least once: positions on their way from the source, through the sinks, to the group.

use std::collections::{BTreeSet, VecDeque};
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use millstream_client::Handover;
use millstream_core::Error;
use millstream_core::host::{Barrier, Build, Committer, Cx, Run};
use millstream_protocol::TopicPartition;
use tokio::time::{Sleep, sleep};

use super::offsets::Ledger;
use crate::read::lane::Lane;
use crate::read::step::{Step, finish};
use crate::topics::Offsets;

pub(super) struct Commits {
    run: Arc<Run>,
    committer: Committer,
    interval: Duration,
    next_due: Pin<Box<Sleep>>,
    /// Each lane's position at the last barrier.
    sealed: Offsets,
    /// Positions in revoked partitions, for the next barrier.
    departing: Offsets,
    /// Acknowledged once this barrier is committed.
    handover: Option<(Handover, Barrier)>,
    /// Barriers that have yet to reach the sinks, and the wait for the first of them.
    travelling: VecDeque<(Barrier, Offsets)>,
    arrival: Step<()>,
    committing: Step<Barrier>,
    requested: Barrier,
    committed: Barrier,
}

impl Commits {
    pub(super) fn new(build: &Build<'_>, interval: Duration) -> Self {
        Self {
            run: build.run().clone(),
            committer: Committer::new(build),
            interval,
            next_due: Box::pin(sleep(Duration::ZERO)),
            sealed: Offsets::new(),
            departing: Offsets::new(),
            handover: None,
            travelling: VecDeque::new(),
            arrival: None,
            committing: None,
            requested: Barrier::default(),
            committed: Barrier::default(),
        }
    }

    pub(super) fn is_idle(&self) -> bool {
        self.committed >= self.requested && self.committing.is_none() && self.travelling.is_empty()
    }

    pub(super) fn is_handing_over(&self) -> bool {
        self.handover.is_some()
    }

    /// Requests a barrier if there is something to commit, and it is time or `is_urgent`.
    pub(super) fn request_if_due(&mut self, lanes: &[Lane], is_urgent: bool, cx: &Cx) {
        let has_moved = |lane: &Lane| self.sealed.get(lane.partition()) != Some(&lane.position());
        if self.is_idle()
            && lanes.iter().filter(|lane| lane.has_begun()).any(has_moved)
            && (is_urgent || self.next_due.poll_unpin(&mut cx.task()).is_ready())
        {
            self.next_due.set(sleep(self.interval));
            self.requested = self.run.request_barrier();
        }
    }

    /// Notes the positions to commit once `barrier` has reached the sinks.
    pub(super) fn seal(&mut self, barrier: Barrier, lanes: &[Lane]) {
        let mut offsets = std::mem::take(&mut self.departing);
        for (partition, position) in lanes.iter().filter_map(Lane::place) {
            if self.sealed.insert(partition.clone(), position) != Some(position) {
                offsets.insert(partition, position);
            }
        }
        self.travelling.push_back((barrier, offsets));
    }

    /// Lets partitions go once all that was read from them is processed and committed.
    pub(super) fn hand_over(&mut self, positions: Offsets, handover: Handover) {
        self.sealed.retain(|partition, _| !positions.contains_key(partition));
        self.departing.extend(positions);
        self.requested = self.run.request_barrier();
        self.handover = Some((handover, self.requested));
    }

    /// Commits nothing that was read from these partitions: another member may be ahead by now.
    pub(super) fn forget(&mut self, lost: &BTreeSet<TopicPartition>) {
        let travelling = self.travelling.iter_mut().map(|(_, offsets)| offsets);
        for offsets in travelling.chain([&mut self.sealed, &mut self.departing]) {
            offsets.retain(|partition, _| !lost.contains(partition));
        }
    }

    /// Commits each barrier's positions, in order, once it has reached the sinks.
    pub(super) fn poll(&mut self, group: Option<&Ledger>, cx: &mut Cx) -> Result<(), Error> {
        loop {
            if self.committing.is_none()
                && let Some((barrier, offsets)) = self.take_arrived(cx)?
            {
                let group = group.cloned();
                let committing = async move {
                    if let Some(group) = group
                        && !group.commit(&offsets).await?
                    {
                        tracing::warn!(
                            "the group dropped this member; others repeat its last records"
                        );
                    }
                    Ok(barrier)
                };
                self.committing = Some(committing.boxed());
            }
            let Some(barrier) = finish(&mut self.committing, cx)? else { return Ok(()) };
            self.committed = barrier;
            self.committer.committed(barrier);
            self.handover.take_if(|(_, awaited)| *awaited <= barrier);
        }
    }

    fn take_arrived(&mut self, cx: &mut Cx) -> Result<Option<(Barrier, Offsets)>, Error> {
        let Some(&(barrier, _)) = self.travelling.front() else { return Ok(None) };
        self.arrival.get_or_insert_with(|| {
            let run = self.run.clone();
            async move { run.barriers().reached(barrier).map(Ok).await }.boxed()
        });
        Ok(finish(&mut self.arrival, cx)?.and_then(|()| self.travelling.pop_front()))
    }
}
