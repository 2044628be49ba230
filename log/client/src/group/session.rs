//! The task that keeps a member in its group.

use std::collections::BTreeSet;
use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use millstream_protocol::messages::{
    CONSUMER_PROTOCOL_VERSION, ConsumerProtocolAssignment, ConsumerProtocolSubscription,
    JoinGroupRequest, JoinGroupRequestProtocol, JoinGroupResponse, SyncGroupRequest,
    SyncGroupRequestAssignment,
};
use millstream_protocol::{ErrorCode, Generation, TopicPartition};
use tokio::sync::{OwnedRwLockWriteGuard, oneshot, watch};
use tokio::time::{sleep, timeout};

use super::coordinator::{Coordinator, accept};
use super::leader::{self, Roster, count_partitions};
use super::{
    Assignment, GroupEvent, GroupOptions, Handover, Membership, PROTOCOL_TYPE, PartitionCounts,
    Shared,
};
use crate::{Client, Error, ErrorKind, Result, wire};

/// How often the leader looks for new topics and partitions.
const TOPIC_CHECK_INTERVAL: Duration = Duration::from_secs(5);
/// How long a dropped member tries to say goodbye.
const FAREWELL_TIMEOUT: Duration = Duration::from_secs(1);

/// What the leader based its assignment on.
struct Leadership {
    topics: Vec<Arc<str>>,
    counts: PartitionCounts,
    /// When to rebalance unasked, in case the owner of a withheld partition restarts as a static
    /// member and so forgets to.
    follow_up: Option<Duration>,
}

pub(super) struct Session {
    shared: Arc<Shared>,
    options: GroupOptions,
    coordinator: Coordinator,
    member: Membership,
    assigned: BTreeSet<TopicPartition>,
    leadership: Option<Leadership>,
    /// Each unacknowledged handover holds a receiver.
    handovers: watch::Sender<()>,
}

impl Session {
    pub(super) fn new(shared: Arc<Shared>, options: GroupOptions) -> Self {
        let instance_id = options.instance_id.clone();
        let member = Membership { instance_id, ..Membership::outside(options.group.clone()) };
        let interval = options.heartbeat_interval.min(options.session_timeout / 3);
        Self {
            coordinator: Coordinator::new(shared.client.clone(), member.coordinator(), interval),
            shared,
            options,
            member,
            assigned: BTreeSet::new(),
            leadership: None,
            handovers: watch::Sender::new(()),
        }
    }

    /// Ends with the outcome of leaving.
    pub(super) async fn run(mut self, mut told_to_leave: oneshot::Receiver<()>) -> Result<()> {
        let told = tokio::select! {
            told = &mut told_to_leave => told,
            Err(error) = self.take_part() => {
                self.publish_failure(error.context(format_args!("group {}", self.options.group)));
                told_to_leave.await
            }
        };
        self.publish_failure(Error::closed("group member"));
        if told.is_ok() {
            return self.coordinator.leave(&self.member).await;
        }
        if self.member.instance_id.is_none() {
            let _ = timeout(FAREWELL_TIMEOUT, self.coordinator.leave(&self.member)).await;
        }
        Ok(())
    }

    async fn take_part(&mut self) -> Result<()> {
        loop {
            self.shared.view.lock().assignment = None;
            let rejoin = self.wait_for_owner().await?;
            let must_rejoin = loop {
                match self.rebalance().await {
                    Ok(must_rejoin) => break must_rejoin,
                    // Guards stay out, because the generation they would get is already stale.
                    Err(error) if error.code() == Some(ErrorCode::REBALANCE_IN_PROGRESS) => {}
                    Err(error) => break self.absorb(error).map(|()| true)?,
                }
            };
            drop(rejoin);
            if !must_rejoin {
                tokio::select! {
                    error = self.coordinator.heartbeat(&self.member) => self.absorb(error)?,
                    () = self.shared.rebalance_wanted.notified() => {}
                    () = outdated(&self.shared.client, self.leadership.as_ref()) => {}
                }
            }
        }
    }

    /// Heartbeats until handovers are acknowledged and guards dropped, and then shuts guards out.
    async fn wait_for_owner(&mut self) -> Result<OwnedRwLockWriteGuard<()>> {
        loop {
            let owner_is_ready = async {
                self.handovers.closed().await;
                self.shared.rejoin.clone().write_owned().await
            };
            let heartbeats = async {
                if self.member.generation.is_none() {
                    return pending().await;
                }
                loop {
                    let error = self.coordinator.heartbeat(&self.member).await;
                    if error.code() != Some(ErrorCode::REBALANCE_IN_PROGRESS) {
                        return error;
                    }
                }
            };
            let error = tokio::select! {
                biased;
                rejoin = owner_is_ready => return Ok(rejoin),
                error = heartbeats => error,
            };
            self.absorb(error)?;
        }
    }

    /// Deals with an error that rejoining cures, and passes on any other.
    fn absorb(&mut self, error: Error) -> Result<()> {
        match error.code() {
            Some(ErrorCode::REBALANCE_IN_PROGRESS) => return Ok(()),
            Some(ErrorCode::UNKNOWN_MEMBER_ID) => self.member.member_id.clear(),
            Some(ErrorCode::ILLEGAL_GENERATION) => {}
            _ => return Err(error),
        }
        tracing::warn!(group = %self.options.group, %error, "dropped from the group; rejoining");
        self.member.generation = None;
        self.assigned.clear();
        let mut view = self.shared.view.lock();
        (view.membership, view.assignment) = (None, None);
        let partitions = Arc::unwrap_or_clone(std::mem::take(&mut view.owned));
        if !partitions.is_empty() {
            view.emit(GroupEvent::Lost(Handover {
                partitions,
                _pending: self.handovers.subscribe(),
            }));
        }
        Ok(())
    }

    /// Joins and syncs. Says whether another rebalance must follow.
    async fn rebalance(&mut self) -> Result<bool> {
        self.shared.view.lock().owned = Arc::new(self.assigned.clone());
        let joined = self.join().await?;
        let generation = u32::try_from(joined.generation_id).map(Generation);
        let generation = generation.map_err(|_| Error::unanswered("the generation"))?;
        self.member.generation = Some(generation);
        self.leadership = None;
        // A restarted static member is handed its old share, whatever has changed meanwhile.
        // When it is alone, a real rebalance disturbs nobody.
        let is_unchecked = joined.skip_assignment && joined.members.len() == 1;
        let is_leader = joined.leader == self.member.member_id;
        let assignments = if is_leader { self.lead(joined).await? } else { Vec::new() };
        let assignment = self.sync(assignments).await?;
        if is_unchecked {
            return Ok(true);
        }

        let mut partitions = leader::from_wire(assignment.assigned_partitions);
        let given = partitions.len();
        let GroupOptions { topics, takes_any_topic, .. } = &self.options;
        partitions.retain(|partition| *takes_any_topic || topics.contains(&partition.topic));
        let revoked = &self.assigned - &partitions;
        let must_rejoin = !revoked.is_empty() || partitions.len() < given;
        let added = &partitions - &self.assigned;
        tracing::info!(
            group = %self.options.group, %generation, owned = partitions.len(),
            added = added.len(), revoked = revoked.len(), "rebalanced",
        );
        let mut view = self.shared.view.lock();
        view.membership = Some(self.member.clone());
        view.owned = Arc::new(&partitions | &revoked);
        self.assigned.clone_from(&partitions);
        if !revoked.is_empty() {
            let handover = Handover { partitions: revoked, _pending: self.handovers.subscribe() };
            view.emit(GroupEvent::Revoked(handover));
        }
        let assignment =
            Assignment { generation, partitions, added, user_data: assignment.user_data };
        view.assignment = (!must_rejoin).then(|| assignment.clone());
        view.emit(GroupEvent::Assigned(assignment));
        Ok(must_rejoin)
    }

    async fn join(&mut self) -> Result<JoinGroupResponse> {
        let subscription = ConsumerProtocolSubscription {
            topics: self.options.topics.iter().map(ToString::to_string).collect(),
            user_data: self.options.assignor.user_data(),
            owned_partitions: leader::to_wire(&self.assigned),
            generation_id: self.member.wire_generation(),
            rack_id: None,
        };
        let protocol = JoinGroupRequestProtocol {
            name: self.options.assignor.name().into(),
            metadata: subscription.encode(CONSUMER_PROTOCOL_VERSION).map_err(Error::invalid)?,
        };
        loop {
            let request = JoinGroupRequest {
                group_id: self.member.group().into(),
                session_timeout_ms: wire::millis(self.options.session_timeout),
                rebalance_timeout_ms: wire::millis(self.options.rebalance_timeout),
                member_id: self.member.member_id.clone(),
                group_instance_id: self.member.instance_id().map(Into::into),
                protocol_type: PROTOCOL_TYPE.into(),
                protocols: vec![protocol.clone()],
                reason: None,
            };
            let wait = self.options.rebalance_timeout;
            let joined = self.coordinator.request(request, wait, |r| r.error_code).await?;
            let is_first_contact = self.member.member_id.is_empty() && !joined.member_id.is_empty();
            if joined.error_code != ErrorCode::MEMBER_ID_REQUIRED || !is_first_contact {
                accept(joined.error_code)?;
            }
            self.member.member_id.clone_from(&joined.member_id);
            if joined.error_code.is_ok() {
                return Ok(joined);
            }
        }
    }

    async fn lead(&mut self, joined: JoinGroupResponse) -> Result<Vec<SyncGroupRequestAssignment>> {
        let (roster, client) = (Roster::new(joined.members), &self.shared.client);
        let topics = roster.topics();
        let counts = client.retry(|| count_partitions(client, &topics)).await?;
        let (mut assignments, mut follow_up) = (Vec::new(), None);
        if !joined.skip_assignment {
            let plan = roster.plan(&mut *self.options.assignor, &counts)?;
            follow_up = plan.is_partial.then_some(self.options.session_timeout);
            assignments = plan.assignments;
        }
        self.leadership = Some(Leadership { topics, counts, follow_up });
        Ok(assignments)
    }

    async fn sync(
        &mut self,
        assignments: Vec<SyncGroupRequestAssignment>,
    ) -> Result<ConsumerProtocolAssignment> {
        let request = SyncGroupRequest {
            group_id: self.member.group().into(),
            generation_id: self.member.wire_generation(),
            member_id: self.member.member_id.clone(),
            group_instance_id: self.member.instance_id().map(Into::into),
            protocol_type: Some(PROTOCOL_TYPE.into()),
            protocol_name: Some(self.options.assignor.name().into()),
            assignments,
        };
        let wait = self.options.rebalance_timeout;
        let synced = self.coordinator.request(request, wait, |r| r.error_code).await?;
        accept(synced.error_code)?;
        if synced.assignment.is_empty() {
            return Ok(ConsumerProtocolAssignment::default());
        }
        ConsumerProtocolAssignment::decode(synced.assignment).map_err(|error| {
            Error::new(
                ErrorKind::Corrupt,
                format_args!("the leader's assignment is malformed: {error}"),
            )
        })
    }

    fn publish_failure(&self, error: Error) {
        let mut view = self.shared.view.lock();
        view.failure.get_or_insert(error);
        view.assignment = None;
        view.wake_owner();
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.publish_failure(Error::closed("group member"));
    }
}

/// Returns when the assignment that this member made as leader needs redoing.
async fn outdated(client: &Client, leadership: Option<&Leadership>) {
    let Some(Leadership { topics, counts, follow_up }) = leadership else {
        return pending().await;
    };
    let topics_change = async {
        loop {
            sleep(TOPIC_CHECK_INTERVAL).await;
            if count_partitions(client, topics).await.is_ok_and(|now| now != *counts) {
                return;
            }
        }
    };
    let _ = timeout(follow_up.unwrap_or(Duration::MAX), topics_change).await;
}
