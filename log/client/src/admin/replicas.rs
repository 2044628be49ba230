//! Moving partitions between brokers, and choosing their leaders.

use std::collections::BTreeMap;

use millstream_protocol::messages::{
    AlterPartitionReassignmentsRequest, ElectLeadersRequest, ElectLeadersTopic,
    ListPartitionReassignmentsRequest, OngoingTopicReassignment, ReassignablePartition,
    ReassignableTopic, ReassignableTopicResponse, ReplicaElectionResult,
};
use millstream_protocol::{ErrorCode, NodeId, TopicPartition};

use crate::cluster::Target;
use crate::error::check;
use crate::{Client, Error, Result, wire};

/// Kafka's controller refuses a request that would make over 10,000 records.
const MAX_PARTITIONS_PER_REQUEST: usize = 1000;

/// Which replica an election may choose.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Election {
    /// The partition's first replica, if that is in sync. Nothing is lost.
    Preferred,
    /// Any running replica of a partition that is offline. Committed records that this replica
    /// lacks are lost for good, and their offsets are used again.
    Unclean,
}

/// A partition on its way to other brokers.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Reassignment {
    /// The brokers that hold it meanwhile, old and new.
    pub replicas: Vec<NodeId>,
    /// Those that are getting a copy.
    pub adding: Vec<NodeId>,
    /// Those that will drop theirs once the new copies are in sync.
    pub removing: Vec<NodeId>,
}

/// Each partition's code and message.
type Answers = BTreeMap<TopicPartition, (ErrorCode, Option<String>)>;

/// Gives `false` where the code is `needless`. A change of controller fails all, to be retried.
fn outcomes<'a>(
    asked: impl IntoIterator<Item = &'a TopicPartition>,
    answers: &Answers,
    needless: ErrorCode,
) -> Result<Vec<(TopicPartition, Result<bool>)>> {
    let outcome = |partition: &TopicPartition| {
        let (code, message) = answers.get(partition).ok_or_else(|| Error::unanswered(partition))?;
        let outcome = match check(*code, message.as_deref(), partition) {
            Err(error)
                if matches!(*code, ErrorCode::NOT_CONTROLLER | ErrorCode::REQUEST_TIMED_OUT) =>
            {
                return Err(error);
            }
            Err(_) if *code == needless => Ok(false),
            outcome => outcome.map(|()| true),
        };
        Ok((partition.clone(), outcome))
    };
    asked.into_iter().map(outcome).collect()
}

impl Client {
    /// Holds an election for each of `partitions`. An outcome is `false` where none was needed.
    pub async fn elect_leaders(
        &self,
        election: Election,
        partitions: &[TopicPartition],
    ) -> Result<BTreeMap<TopicPartition, Result<bool>>> {
        let mut all = BTreeMap::new();
        for share in partitions.chunks(MAX_PARTITIONS_PER_REQUEST) {
            let topic = |topic, partitions| ElectLeadersTopic { topic, partitions };
            let request = ElectLeadersRequest {
                election_type: i8::from(election == Election::Unclean),
                topic_partitions: Some(wire::indexes_by_topic(share, topic)),
                timeout_ms: wire::millis(self.options().request_timeout),
            };
            let elected = self.request(&Target::Controller, request, |response| {
                check(response.error_code, None, "cannot elect leaders")?;
                let split = |topic: ReplicaElectionResult| (topic.topic, topic.partition_result);
                let answers = wire::by_partition(response.replica_election_results, split, |p| {
                    p.partition_id
                })
                .into_iter()
                .map(|(partition, it)| (partition, (it.error_code, it.error_message)));
                outcomes(share, &answers.collect(), ErrorCode::ELECTION_NOT_NEEDED)
            });
            all.extend(elected.await?);
        }
        partitions.iter().for_each(|partition| self.forget_topic(&partition.topic));
        Ok(all)
    }

    /// Starts moving each partition to its brokers, of which the first is the preferred leader.
    /// There may be more or fewer than before. A move under way gets the new destination.
    ///
    /// A move has ended once [`list_reassignments`](Self::list_reassignments) leaves it out.
    pub async fn reassign_partitions(
        &self,
        replicas: &BTreeMap<TopicPartition, Vec<NodeId>>,
    ) -> Result<BTreeMap<TopicPartition, Result<()>>> {
        let changes: Vec<_> = replicas.iter().map(|(name, to)| (name, Some(&to[..]))).collect();
        let outcomes = self.alter_reassignments(&changes).await?.into_iter();
        Ok(outcomes.map(|(partition, outcome)| (partition, outcome.map(drop))).collect())
    }

    /// Returns each partition to the brokers it had. An outcome is `false` where it was not moving.
    pub async fn cancel_reassignments(
        &self,
        partitions: &[TopicPartition],
    ) -> Result<BTreeMap<TopicPartition, Result<bool>>> {
        let changes: Vec<_> = partitions.iter().map(|partition| (partition, None)).collect();
        self.alter_reassignments(&changes).await
    }

    async fn alter_reassignments(
        &self,
        changes: &[(&TopicPartition, Option<&[NodeId]>)],
    ) -> Result<BTreeMap<TopicPartition, Result<bool>>> {
        let mut all = BTreeMap::new();
        for share in changes.chunks(MAX_PARTITIONS_PER_REQUEST) {
            let request = AlterPartitionReassignmentsRequest {
                timeout_ms: wire::millis(self.options().request_timeout),
                allow_replication_factor_change: true,
                topics: wire::by_topic(
                    share.iter().copied(),
                    |partition_index, to| ReassignablePartition {
                        partition_index,
                        replicas: to.map(|to| to.iter().copied().map(wire::from_node).collect()),
                    },
                    |name, partitions| ReassignableTopic { name, partitions },
                ),
            };
            let altered = self.request(&Target::Controller, request, |response| {
                let subject = "cannot move partitions";
                check(response.error_code, response.error_message.as_deref(), subject)?;
                let split = |topic: ReassignableTopicResponse| (topic.name, topic.partitions);
                let answers = wire::by_partition(response.responses, split, |p| p.partition_index)
                    .into_iter()
                    .map(|(partition, it)| (partition, (it.error_code, it.error_message)));
                let asked = share.iter().map(|(partition, _)| *partition);
                outcomes(asked, &answers.collect(), ErrorCode::NO_REASSIGNMENT_IN_PROGRESS)
            });
            all.extend(altered.await?);
        }
        Ok(all)
    }

    /// The partitions that are moving.
    pub async fn list_reassignments(&self) -> Result<BTreeMap<TopicPartition, Reassignment>> {
        let timeout_ms = wire::millis(self.options().request_timeout);
        let request = ListPartitionReassignmentsRequest { timeout_ms, topics: None };
        self.request(&Target::Controller, request, |response| {
            let subject = "cannot list the moves";
            check(response.error_code, response.error_message.as_deref(), subject)?;
            let split = |topic: OngoingTopicReassignment| (topic.name, topic.partitions);
            let moving = wire::by_partition(response.topics, split, |it| it.partition_index);
            let moving = moving.into_iter().map(|(partition, it)| {
                let [replicas, adding, removing] =
                    [it.replicas, it.adding_replicas, it.removing_replicas].map(wire::nodes);
                (partition, Reassignment { replicas, adding, removing })
            });
            Ok(moving.collect())
        })
        .await
    }
}
