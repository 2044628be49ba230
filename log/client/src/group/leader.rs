//! The leader's part of a rebalance: running the assignor under the cooperative rules.

use std::cmp::Ordering;
use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use millstream_protocol::TopicPartition;
use millstream_protocol::messages::{
    CONSUMER_PROTOCOL_VERSION, ConsumerProtocolAssignment, ConsumerProtocolSubscription,
    ConsumerProtocolTopic, JoinGroupResponseMember, SyncGroupRequestAssignment,
};

use super::{Assignor, PartitionCounts, Subscription};
use crate::{Client, Error, ErrorKind, Result, wire};

/// The members of a new generation.
pub(super) struct Roster {
    members: Vec<Subscription>,
    /// Who holds each partition; `None` if two members claim it with equal right.
    holders: HashMap<TopicPartition, Option<usize>>,
}

/// What the leader sends, and whether that holds a partition back for a second rebalance.
pub(super) struct Plan {
    pub(super) assignments: Vec<SyncGroupRequestAssignment>,
    pub(super) is_partial: bool,
}

pub(super) fn to_wire<'a>(
    partitions: impl IntoIterator<Item = &'a TopicPartition>,
) -> Vec<ConsumerProtocolTopic> {
    wire::indexes_by_topic(partitions, |topic, partitions| ConsumerProtocolTopic {
        topic,
        partitions,
    })
}

pub(super) fn from_wire(topics: Vec<ConsumerProtocolTopic>) -> BTreeSet<TopicPartition> {
    wire::listed_partitions(topics, |topic| (topic.topic, topic.partitions)).collect()
}

impl Roster {
    pub(super) fn new(mut joined: Vec<JoinGroupResponseMember>) -> Self {
        // A static member gets a new member id at each restart, but keeps its place in this order.
        joined.sort_by(|a, b| {
            (&a.group_instance_id, &a.member_id).cmp(&(&b.group_instance_id, &b.member_id))
        });
        let mut claims = HashMap::<TopicPartition, (i32, Option<usize>)>::new();
        let mut members = Vec::new();
        for (index, member) in joined.into_iter().enumerate() {
            // One member's nonsense leaves it without partitions, rather than stopping the group.
            let subscription = ConsumerProtocolSubscription::decode(member.metadata)
                .inspect_err(|error| tracing::warn!(member.member_id, %error, "bad subscription"))
                .unwrap_or_default();
            let generation = subscription.generation_id;
            for partition in from_wire(subscription.owned_partitions) {
                let claim = claims.entry(partition).or_insert((i32::MIN, None));
                match generation.cmp(&claim.0) {
                    Ordering::Greater => *claim = (generation, Some(index)),
                    Ordering::Equal => claim.1 = None,
                    Ordering::Less => {}
                }
            }
            members.push(Subscription {
                member_id: member.member_id,
                instance_id: member.group_instance_id,
                topics: subscription.topics.into_iter().map(Arc::from).collect(),
                owned: BTreeSet::new(),
                user_data: subscription.user_data,
            });
        }
        let holders: HashMap<_, _> =
            claims.into_iter().map(|(partition, (_, holder))| (partition, holder)).collect();
        for (partition, holder) in &holders {
            if let Some(holder) = holder {
                members[*holder].owned.insert(partition.clone());
            }
        }
        Self { members, holders }
    }

    /// Every topic that some member wants.
    pub(super) fn topics(&self) -> Vec<Arc<str>> {
        let topics: BTreeSet<_> = self.members.iter().flat_map(|member| &member.topics).collect();
        topics.into_iter().cloned().collect()
    }

    pub(super) fn plan(
        &self,
        assignor: &mut dyn Assignor,
        topics: &PartitionCounts,
    ) -> Result<Plan> {
        let shares = assignor.assign(&self.members, topics)?;
        let broken = |rule| Error::invalid(format_args!("assignor {} {rule}", assignor.name()));
        if shares.len() != self.members.len() {
            return Err(broken("did not give one share for each member".to_owned()));
        }
        let mut given = HashSet::new();
        if let Some(twice) = shares.iter().flat_map(|s| &s.partitions).find(|p| !given.insert(*p)) {
            return Err(broken(format!("gave {twice} to two members")));
        }
        let mut plan = Plan { assignments: Vec::new(), is_partial: false };
        for (index, (member, mut share)) in self.members.iter().zip(shares).enumerate() {
            let wanted = share.partitions.len();
            share
                .partitions
                .retain(|p| self.holders.get(p).is_none_or(|holder| *holder == Some(index)));
            plan.is_partial |= share.partitions.len() < wanted;
            let assignment = ConsumerProtocolAssignment {
                assigned_partitions: to_wire(&share.partitions),
                user_data: share.user_data,
            };
            plan.assignments.push(SyncGroupRequestAssignment {
                member_id: member.member_id.clone(),
                assignment: assignment.encode(CONSUMER_PROTOCOL_VERSION).map_err(Error::invalid)?,
            });
        }
        Ok(plan)
    }
}

/// One attempt at counting the partitions of `topics`.
pub(super) async fn count_partitions(
    client: &Client,
    topics: &[Arc<str>],
) -> Result<PartitionCounts> {
    let mut counts = PartitionCounts::new();
    for topic in client.fetch_metadata(Some(topics)).await? {
        match topic {
            Ok(topic) => _ = counts.insert(topic.name.clone(), topic.partition_count()),
            Err(error) if error.is_retriable() => return Err(error),
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            Err(error) => tracing::warn!(%error, "leaving a topic unassigned"),
        }
    }
    Ok(counts)
}
