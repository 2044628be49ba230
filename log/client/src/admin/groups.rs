//! Listing, describing and deleting groups.

use millstream_protocol::messages::{
    ConsumerGroupDescribeRequest, ConsumerProtocolAssignment, DeleteGroupsRequest,
    DescribeGroupsRequest, DescribedConsumerGroupMember, DescribedGroupMember, ListGroupsRequest,
};
use millstream_protocol::{ErrorCode, TopicPartition};

use crate::cluster::Target;
use crate::error::check;
use crate::group::PROTOCOL_TYPE;
use crate::{Client, Error, ErrorKind, Result, wire};

/// A group in a list of groups.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct GroupListing {
    /// Its name.
    pub name: String,
    /// Kafka's name for its state, such as `Stable` or `Empty`.
    pub state: String,
    /// What kind of members it has: `consumer` for consumers.
    pub protocol_type: String,
}

/// A group with its members.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct GroupDescription {
    /// Its name.
    pub name: String,
    /// Kafka's name for its state, such as `Stable` or `Empty`.
    pub state: String,
    /// The name of its assignor.
    pub assignor: String,
    /// Its members.
    pub members: Vec<MemberDescription>,
}

/// A member of a group.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct MemberDescription {
    /// The id that the coordinator gave it.
    pub member_id: String,
    /// Its own id, if it is a static member.
    pub instance_id: Option<String>,
    /// The name its client gives.
    pub client_id: String,
    /// Where it connects from.
    pub host: String,
    /// The partitions it owns.
    pub partitions: Vec<TopicPartition>,
}

impl MemberDescription {
    fn from_classic(member: DescribedGroupMember, is_consumer: bool) -> Self {
        let assignment = ConsumerProtocolAssignment::decode(member.member_assignment).ok();
        let topics = assignment.filter(|_| is_consumer).unwrap_or_default().assigned_partitions;
        Self {
            member_id: member.member_id,
            instance_id: member.group_instance_id,
            client_id: member.client_id,
            host: member.client_host,
            partitions: wire::listed_partitions(topics, |t| (t.topic, t.partitions)).collect(),
        }
    }

    fn from_consumer(member: DescribedConsumerGroupMember) -> Self {
        let topics = member.assignment.topic_partitions;
        Self {
            member_id: member.member_id,
            instance_id: member.instance_id,
            client_id: member.client_id,
            host: member.client_host,
            partitions: wire::listed_partitions(topics, |t| (t.topic_name, t.partitions)).collect(),
        }
    }
}

impl Client {
    /// Every group, by name.
    pub async fn list_groups(&self) -> Result<Vec<GroupListing>> {
        let listed = self.request_of_all(ListGroupsRequest::default(), |response| {
            check(response.error_code, None, "cannot list groups")?;
            let groups = response.groups.into_iter().map(|group| GroupListing {
                name: group.group_id,
                state: group.group_state,
                protocol_type: group.protocol_type,
            });
            Ok(groups.collect())
        });
        let mut groups = listed.await?;
        groups.sort_by(|a, b| a.name.cmp(&b.name));
        groups.dedup_by(|a, b| a.name == b.name);
        Ok(groups)
    }

    /// A group on either of Kafka's group protocols, or [`ErrorKind::NotFound`].
    pub async fn describe_group(&self, name: &str) -> Result<GroupDescription> {
        match self.describe_classic_group(name).await {
            Err(missing) if missing.kind() == ErrorKind::NotFound => {
                self.describe_consumer_group(name).await.map_err(|error| match error.kind() {
                    ErrorKind::NotFound | ErrorKind::Unsupported => missing,
                    _ => error,
                })
            }
            described => described,
        }
    }

    async fn describe_classic_group(&self, name: &str) -> Result<GroupDescription> {
        let request = DescribeGroupsRequest { groups: vec![name.into()], ..Default::default() };
        self.request(&Target::GroupCoordinator(name.into()), request, |mut response| {
            let group = response.groups.pop().ok_or_else(|| Error::unanswered("the group"))?;
            // Before version 6, a missing group is reported as a dead one.
            let is_dead = group.error_code.is_ok() && group.group_state == "Dead";
            let code = if is_dead { ErrorCode::GROUP_ID_NOT_FOUND } else { group.error_code };
            check(code, None, format_args!("group {name}"))?;
            let is_consumer = group.protocol_type == PROTOCOL_TYPE;
            let members = group.members.into_iter();
            Ok(GroupDescription {
                name: group.group_id,
                state: group.group_state,
                assignor: group.protocol_data,
                members: members.map(|m| MemberDescription::from_classic(m, is_consumer)).collect(),
            })
        })
        .await
    }

    async fn describe_consumer_group(&self, name: &str) -> Result<GroupDescription> {
        let request =
            ConsumerGroupDescribeRequest { group_ids: vec![name.into()], ..Default::default() };
        self.request(&Target::GroupCoordinator(name.into()), request, |mut response| {
            let group = response.groups.pop().ok_or_else(|| Error::unanswered("the group"))?;
            check(group.error_code, group.error_message.as_deref(), format_args!("group {name}"))?;
            Ok(GroupDescription {
                name: group.group_id,
                state: group.group_state,
                assignor: group.assignor_name,
                members: group.members.into_iter().map(MemberDescription::from_consumer).collect(),
            })
        })
        .await
    }

    /// Deletes a group that has no members, with its offsets.
    pub async fn delete_group(&self, name: &str) -> Result<()> {
        let request = DeleteGroupsRequest { groups_names: vec![name.into()] };
        self.request(&Target::GroupCoordinator(name.into()), request, |response| {
            let result = response.results.first().ok_or_else(|| Error::unanswered("the group"))?;
            check(result.error_code, None, format_args!("cannot delete group {name}"))
        })
        .await
    }
}
