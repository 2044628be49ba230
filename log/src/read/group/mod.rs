//! Reading as a member of a consumer group.

mod claims;
mod commits;
mod offsets;

use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use futures::FutureExt;
use millstream_client::{Fetcher, FetcherOptions, GroupEvent, GroupMember, GroupOptions, Handover};
use millstream_core::host::{Barrier, Build, Cx, Run};
use millstream_core::{Error, ErrorKind};
use millstream_protocol::TopicPartition;
use tokio::time::{sleep, timeout};

use self::claims::Claims;
use self::commits::Commits;
pub(super) use self::offsets::GroupOffsets;
use self::offsets::{Ledger, Positions};
use super::TopicInput;
use super::bounds;
use super::lane::Lane;
use super::reader::{Assignment, Status};
use super::step::{Step, finish};
use crate::topics::Offsets;

/// Failing to leave only makes the other members wait for the session to time out.
const LEAVE_TIMEOUT: Duration = Duration::from_secs(2);

pub(super) struct Group {
    input: Arc<TopicInput>,
    run: Arc<Run>,
    fetcher: Fetcher,
    joining: Step<((GroupMember, Ledger), Vec<TopicPartition>)>,
    member: Option<(GroupMember, Ledger)>,
    finding_ends: Step<Offsets>,
    ends: Option<Offsets>,
    opening: Step<Positions>,
    has_been_assigned: bool,
    /// Waits for the other members to get to `ends`.
    awaiting_others: Step<()>,
    others_are_done: bool,
    commits: Commits,
    claims: Claims,
}

impl Group {
    pub(super) fn new(input: Arc<TopicInput>, name: Arc<str>, build: &Build<'_>) -> Self {
        Self {
            fetcher: input.log.client().fetcher(FetcherOptions::default()),
            joining: Some(join(input.clone(), name).boxed()),
            member: None,
            finding_ends: None,
            ends: None,
            opening: None,
            has_been_assigned: false,
            awaiting_others: None,
            others_are_done: false,
            commits: Commits::new(build, input.options.commit_interval),
            claims: Claims::default(),
            run: build.run().clone(),
            input,
        }
    }

    fn poll_joining(&mut self, cx: &mut Cx) -> Result<(), Error> {
        if let Some((member, partitions)) = finish(&mut self.joining, cx)? {
            self.member = Some(member);
            let client = self.input.log.client().clone();
            self.finding_ends = self.input.options.until.clone().map(|until| {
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
        let options = &self.input.options;
        loop {
            let Positions { committed, fresh } = finish(&mut self.opening, cx)?.unwrap_or_default();
            let resumed = committed.into_iter().map(|place| (place, true));
            for (place, is_resumed) in resumed.chain(fresh.into_iter().map(|it| (it, false))) {
                let mut lane = bounds::open_lane(&self.fetcher, place, is_resumed, options);
                if options.at_most_once {
                    lane.released_to = lane.position();
                }
                lanes.push(lane);
            }
            let is_busy = self.opening.is_some() || self.commits.is_handing_over();
            let Some((member, ledger)) = self.member.as_mut().filter(|_| !is_busy) else {
                return Ok(());
            };
            let Poll::Ready(event) = member.poll_event(&mut cx.task()) else { return Ok(()) };
            match event? {
                GroupEvent::Assigned(assignment) => {
                    let (offsets, added) =
                        (ledger.offsets.clone(), Vec::from_iter(assignment.added));
                    let opening = async move { offsets.positions(&added).await };
                    (self.opening, self.has_been_assigned) = (Some(opening.boxed()), true);
                }
                GroupEvent::Revoked(handover) if options.at_most_once => {
                    let positions = close_lanes(lanes, &handover);
                    self.claims.hand_over(ledger.clone(), positions, handover);
                }
                GroupEvent::Revoked(handover) => {
                    self.commits.hand_over(close_lanes(lanes, &handover), handover);
                }
                GroupEvent::Lost(handover) => {
                    close_lanes(lanes, &handover);
                    self.commits.forget(handover.partitions());
                    self.claims = Claims::default();
                }
                _ => {}
            }
        }
    }

    /// Whether the partitions that this member does not have are read to their ends. Leaving any
    /// sooner could strand one that a rebalance is about to give it.
    fn poll_others(&mut self, lanes: &[Lane], cx: &mut Cx) -> Result<bool, Error> {
        let (Some(ends), Some((_, ledger))) = (&self.ends, &self.member) else { return Ok(false) };
        let owned = lanes.iter().filter(|lane| ends.contains_key(lane.partition())).count();
        if self.others_are_done || owned == ends.len() {
            return Ok(true);
        }
        self.awaiting_others.get_or_insert_with(|| {
            let (input, offsets, ends) = (self.input.clone(), ledger.offsets.clone(), ends.clone());
            async move { offsets.reach(input.options.until.as_ref(), ends).await }.boxed()
        });
        self.others_are_done = finish(&mut self.awaiting_others, cx)?.is_some();
        Ok(self.others_are_done)
    }
}

async fn join(
    input: Arc<TopicInput>,
    name: Arc<str>,
) -> Result<((GroupMember, Ledger), Vec<TopicPartition>), Error> {
    let partitions = input.checked_partitions().await?;
    if partitions.is_empty() {
        let pattern = input.selector.text();
        let problem = format!("no topic matches {pattern}, and a group looks only when it joins");
        return Err(Error::new(ErrorKind::NotFound, problem));
    }
    let topics = partitions.iter().map(|at| at.topic.clone());
    let client = input.log.client();
    let offsets = GroupOffsets::open(client, &name, &input.options.start, &partitions).await?;
    let member = client.join_group(GroupOptions::new(name, topics));
    let ledger = Ledger { member: member.handle().clone(), offsets: Arc::new(offsets) };
    Ok(((member, ledger), partitions))
}

/// Stops reading the partitions of `handover`, and gives the positions that they had got to.
fn close_lanes(lanes: &mut Vec<Lane>, handover: &Handover) -> Offsets {
    let closed = lanes.extract_if(.., |lane| handover.partitions().contains(lane.partition()));
    closed.filter_map(|lane| lane.place()).collect()
}

impl Assignment for Group {
    fn poll(&mut self, lanes: &mut Vec<Lane>, cx: &mut Cx) -> Result<Status, Error> {
        self.poll_joining(cx)?;
        let group = self.member.as_ref().map(|(_, ledger)| ledger.clone());
        self.commits.poll(group.as_ref(), cx)?;
        self.poll_membership(lanes, cx)?;

        let options = &self.input.options;
        let is_end_due = |until| bounds::wait_for_end(until).is_zero();
        match &self.ends {
            Some(ends) => bounds::end_lanes(lanes, ends),
            None if options.until.as_ref().is_some_and(is_end_due) => return Ok(Status::Paused),
            None => {}
        }
        let is_settled = self.has_been_assigned && self.opening.is_none() && self.ends.is_some();
        let is_read = is_settled && lanes.iter().all(Lane::is_at_end);
        match group {
            Some(group) if options.at_most_once => self.claims.poll(&group, lanes, cx)?,
            _ => self.commits.request_if_due(lanes, is_read, cx),
        }
        let is_finished = is_read && self.commits.is_idle() && self.poll_others(lanes, cx)?;
        Ok(if is_finished { Status::Finished } else { Status::Reading })
    }

    fn at_barrier(&mut self, barrier: Barrier, lanes: &[Lane]) {
        self.commits.seal(barrier, if self.input.options.at_most_once { &[] } else { lanes });
    }

    fn close(&mut self, lanes: &[Lane]) {
        let Some((member, ledger)) = self.member.take() else { return };
        let giving_back =
            self.input.options.at_most_once.then(|| {
                self.claims.give_back(ledger, lanes.iter().filter_map(Lane::place).collect())
            });
        let log = self.input.log.clone();
        self.run.linger(async move {
            if let Some(giving_back) = giving_back
                && !matches!(timeout(LEAVE_TIMEOUT, giving_back).await, Ok(Ok(_)))
            {
                tracing::warn!("the group will skip the records that were fetched but not read");
            }
            _ = timeout(LEAVE_TIMEOUT, member.leave()).await;
            drop(log);
        });
    }
}
