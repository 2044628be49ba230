//! Reading as a member of a consumer group, and committing what the sinks have seen.

use std::collections::VecDeque;
use std::pin::Pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use millstream_client::{
    Client, CommittedOffset, ErrorKind, Fetcher, FetcherConfig, GroupConfig, GroupEvent,
    GroupHandle, GroupMember, Handover,
};
use millstream_core::Error;
use millstream_core::host::{Barrier, Committer, Cx, Run};
use millstream_protocol::TopicPartition;
use tokio::time::{Sleep, sleep, timeout};

use super::bounds::{self, Offsets};
use super::lane::Lane;
use super::reader::{Assignment, Status};
use super::selector::Selector;
use crate::client_error::from_client;
use crate::{Log, ReadOptions, Start};

/// Failing to leave only makes the other members wait for the session to time out.
const LEAVE_TIMEOUT: Duration = Duration::from_secs(2);

const RETRY_DELAY: Duration = Duration::from_secs(1);

type Step<T> = Option<BoxFuture<'static, Result<T, Error>>>;

/// The result of `step` if it has just finished, which empties it.
fn finish<T>(step: &mut Step<T>, cx: &mut Cx) -> Result<Option<T>, Error> {
    let polled = step.as_mut().map(|future| future.poll_unpin(&mut cx.task()));
    let Some(Poll::Ready(result)) = polled else { return Ok(None) };
    *step = None;
    cx.pull_again();
    result.map(Some)
}

/// The group's committed offsets, and `start` for the partitions that have none.
pub(super) async fn resume_at(
    client: &Client,
    group: &str,
    partitions: &[TopicPartition],
    start: &Start,
) -> Result<Offsets, Error> {
    let committed =
        client.stable_committed_offsets(group, partitions).await.map_err(from_client)?;
    let fresh: Vec<_> =
        partitions.iter().filter(|at| !committed.contains_key(at)).cloned().collect();
    let mut offsets = bounds::resolve_start(client, &fresh, start).await?;
    offsets.extend(committed.into_iter().map(|(at, committed)| (at, committed.offset)));
    Ok(offsets)
}

/// Commits `offsets`. Returns whether the group still had the member.
async fn commit(group: GroupHandle, offsets: &Offsets) -> Result<bool, Error> {
    let each = offsets.iter().map(|(at, &offset)| (at.clone(), CommittedOffset::new(offset, "")));
    match if offsets.is_empty() { Ok(()) } else { group.commit(&each.collect()).await } {
        Ok(()) => Ok(true),
        Err(error) if error.kind() == ErrorKind::NotMember => Ok(false),
        Err(error) => Err(from_client(error)),
    }
}

pub(super) struct Group {
    log: Log,
    name: Arc<str>,
    options: Arc<ReadOptions>,
    run: Arc<Run>,
    fetcher: Fetcher,
    joining: Step<(GroupMember, Vec<TopicPartition>)>,
    member: Option<GroupMember>,
    finding_ends: Step<Offsets>,
    ends: Option<Offsets>,
    opening: Step<Offsets>,
    has_been_assigned: bool,
    /// Acknowledged once this barrier is committed.
    handover: Option<(Handover, Barrier)>,
    commits: Commits,
    /// For at-most-once: the commit that releases what has been fetched.
    releasing: Step<Offsets>,
}

/// Positions on their way from the source, through the sinks, to the group.
struct Commits {
    committer: Committer,
    /// Each lane's position at the last barrier.
    sealed: Offsets,
    /// Positions of revoked partitions, for the next barrier.
    departing: Offsets,
    waiting: VecDeque<(Barrier, Offsets)>,
    under_way: Step<Barrier>,
    requested: Barrier,
    committed: Barrier,
    next_due: Pin<Box<Sleep>>,
}

impl Group {
    pub(super) fn new(
        log: Log,
        selector: Selector,
        name: Arc<str>,
        options: ReadOptions,
        run: &Arc<Run>,
    ) -> Self {
        let options = Arc::new(options);
        let (client, group, checked) = (log.client().clone(), name.clone(), options.clone());
        let joining = async move {
            let partitions = selector.partitions(&client, None).await?;
            bounds::check(&client, &partitions, &checked).await?;
            let topics = partitions.iter().map(|at| at.topic.clone());
            Ok((client.join_group(GroupConfig::new(group, topics)), partitions))
        };
        Self {
            fetcher: log.client().fetcher(FetcherConfig::default()),
            joining: Some(joining.boxed()),
            member: None,
            finding_ends: None,
            ends: None,
            opening: None,
            has_been_assigned: false,
            handover: None,
            commits: Commits {
                committer: Committer::new(run),
                sealed: Offsets::new(),
                departing: Offsets::new(),
                waiting: VecDeque::new(),
                under_way: None,
                requested: Barrier::default(),
                committed: Barrier::default(),
                next_due: Box::pin(sleep(Duration::ZERO)),
            },
            releasing: None,
            run: run.clone(),
            log,
            name,
            options,
        }
    }

    fn poll_joining(&mut self, cx: &mut Cx) -> Result<(), Error> {
        if let Some((member, partitions)) = finish(&mut self.joining, cx)? {
            self.member = Some(member);
            let client = self.log.client().clone();
            self.finding_ends = self.options.until.clone().map(|until| {
                let ends = async move {
                    sleep(bounds::wait_for_end(&until)).await;
                    bounds::resolve_end(&client, &partitions, &until).await
                };
                ends.boxed()
            });
        }
        self.ends = finish(&mut self.finding_ends, cx)?.or(self.ends.take());
        Ok(())
    }

    /// Follows the group's events, one at a time.
    fn poll_membership(&mut self, lanes: &mut Vec<Lane>, cx: &mut Cx) -> Result<(), Error> {
        loop {
            if let Some(positions) = finish(&mut self.opening, cx)? {
                self.has_been_assigned = true;
                for (partition, position) in positions {
                    let mut lane =
                        bounds::open_lane(&self.fetcher, (partition, position), &self.options);
                    if self.options.at_most_once {
                        lane.released_to = position;
                    }
                    lanes.push(lane);
                }
            }
            self.handover.take_if(|(_, barrier)| *barrier <= self.commits.committed);
            let is_busy = self.opening.is_some() || self.handover.is_some();
            let Some(member) = self.member.as_mut().filter(|_| !is_busy) else { return Ok(()) };
            let Poll::Ready(event) = member.poll_event(&mut cx.task()) else { return Ok(()) };
            match event.map_err(from_client)? {
                GroupEvent::Assigned(assignment) => {
                    let (client, name) = (self.log.client().clone(), self.name.clone());
                    let (added, start) =
                        (Vec::from_iter(assignment.added), self.options.start.clone());
                    let opening = async move { resume_at(&client, &name, &added, &start).await };
                    self.opening = Some(opening.boxed());
                }
                GroupEvent::Revoked(handover) if !self.options.at_most_once => {
                    for lane in lanes
                        .extract_if(.., |lane| handover.partitions().contains(lane.partition()))
                    {
                        self.commits.sealed.remove(lane.partition());
                        self.commits
                            .departing
                            .insert(lane.partition().clone(), lane.progress().position);
                    }
                    self.handover = Some((handover, self.commits.request(&self.run)));
                }
                GroupEvent::Revoked(handover) | GroupEvent::Lost(handover) => {
                    lanes.retain(|lane| !handover.partitions().contains(lane.partition()));
                    self.commits.forget(&handover);
                    self.releasing = None;
                }
                _ => {}
            }
        }
    }

    /// Commits what has been fetched, and only then lets it be read.
    fn poll_releasing(
        &mut self,
        group: &GroupHandle,
        lanes: &mut [Lane],
        cx: &mut Cx,
    ) -> Result<(), Error> {
        let held = lanes.iter().filter(|lane| lane.fetched_to() > lane.released_to);
        let held: Offsets =
            held.map(|lane| (lane.partition().clone(), lane.fetched_to())).collect();
        if self.releasing.is_none() && !held.is_empty() {
            let group = group.clone();
            let release = async move {
                if !commit(group, &held).await? {
                    // The event that says so is on its way, and drops this.
                    sleep(RETRY_DELAY).await;
                    return Ok(Offsets::new());
                }
                Ok(held)
            };
            self.releasing = Some(release.boxed());
        }
        let released = finish(&mut self.releasing, cx)?.unwrap_or_default();
        for lane in lanes {
            lane.released_to = released.get(lane.partition()).copied().unwrap_or(lane.released_to);
        }
        Ok(())
    }
}

impl Commits {
    fn request(&mut self, run: &Run) -> Barrier {
        self.requested = run.request_barrier();
        self.requested
    }

    fn is_idle(&self) -> bool {
        self.committed >= self.requested && self.under_way.is_none() && self.waiting.is_empty()
    }

    fn has_moved(&self, lane: &Lane) -> bool {
        self.sealed.get(lane.partition()) != Some(&lane.progress().position)
    }

    /// Another member may be ahead in these partitions by now.
    fn forget(&mut self, lost: &Handover) {
        let pending = self.waiting.iter_mut().map(|(_, offsets)| offsets);
        for offsets in pending.chain([&mut self.sealed, &mut self.departing]) {
            offsets.retain(|partition, _| !lost.partitions().contains(partition));
        }
    }

    /// Commits each barrier's positions, in order, once it has reached the sinks.
    fn poll(&mut self, group: Option<&GroupHandle>, cx: &mut Cx) -> Result<(), Error> {
        loop {
            if self.under_way.is_none()
                && let Some((barrier, offsets)) = self.waiting.pop_front()
            {
                let (run, group) = (cx.run().clone(), group.cloned());
                let committing = async move {
                    run.barriers().reached(barrier).await;
                    if let Some(group) = group
                        && !commit(group, &offsets).await?
                    {
                        tracing::warn!(
                            "the group dropped this member; others repeat its last records"
                        );
                    }
                    Ok(barrier)
                };
                self.under_way = Some(committing.boxed());
            }
            let Some(barrier) = finish(&mut self.under_way, cx)? else { return Ok(()) };
            self.committed = barrier;
            self.committer.committed(barrier);
        }
    }
}

impl Assignment for Group {
    fn poll(&mut self, lanes: &mut Vec<Lane>, cx: &mut Cx) -> Result<Status, Error> {
        self.poll_joining(cx)?;
        let group = self.member.as_ref().map(|member| member.handle().clone());
        self.commits.poll(group.as_ref(), cx)?;
        self.poll_membership(lanes, cx)?;
        if let Some(ends) = &self.ends {
            let end = |at: &TopicPartition| ends.get(at).copied().unwrap_or_default();
            lanes.iter_mut().for_each(|lane| lane.lower_end(end(lane.partition())));
        } else if self
            .options
            .until
            .as_ref()
            .is_some_and(|until| bounds::wait_for_end(until).is_zero())
        {
            return Ok(Status::Paused);
        }
        let is_settled = self.has_been_assigned && self.opening.is_none() && self.ends.is_some();
        let is_read = is_settled && lanes.iter().all(Lane::is_at_end);

        if let Some(group) = group.filter(|_| self.options.at_most_once) {
            self.poll_releasing(&group, lanes, cx)?;
        } else if self.commits.is_idle() && lanes.iter().any(|lane| self.commits.has_moved(lane)) {
            let is_due = self.commits.next_due.poll_unpin(&mut cx.task()).is_ready();
            if is_due || is_read {
                self.commits.next_due.set(sleep(self.options.commit_interval));
                self.commits.request(&self.run);
            }
        }
        Ok(if is_read && self.commits.is_idle() { Status::Finished } else { Status::Reading })
    }

    fn at_barrier(&mut self, barrier: Barrier, lanes: &[Lane]) {
        let mut offsets = std::mem::take(&mut self.commits.departing);
        for lane in lanes.iter().filter(|_| !self.options.at_most_once) {
            let (partition, position) = (lane.partition(), lane.progress().position);
            if self.commits.sealed.insert(partition.clone(), position) != Some(position) {
                offsets.insert(partition.clone(), position);
            }
        }
        self.commits.waiting.push_back((barrier, offsets));
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        if let Some(member) = self.member.take() {
            let log = self.log.clone();
            self.run.linger(async move {
                _ = timeout(LEAVE_TIMEOUT, member.leave()).await;
                drop(log);
            });
        }
    }
}
