//! The cluster's nodes, and which of them keep its metadata.

use std::collections::BTreeMap;

use millstream_protocol::messages::{
    AddRaftVoterRequest, DescribeClusterRequest, DescribeLogDirsRequest, DescribeLogDirsTopic,
    DescribeQuorumRequest, DescribeQuorumRequestTopic, DescribeQuorumResponse,
    DescribeQuorumResponsePartition, QuorumNode, QuorumReplicaState, RemoveRaftVoterRequest,
    UnregisterBrokerRequest,
};
use millstream_protocol::{ErrorCode, NodeId, Offset, TopicPartition};

use crate::Timestamp;
use crate::cluster::{Target, address};
use crate::error::check;
use crate::{BrokerDescription, Client, Error, Result, wire};

/// The name under which Kafka's protocol asks about the quorum.
const METADATA_TOPIC: &str = "__cluster_metadata";

/// A cluster and its brokers.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ClusterDescription {
    /// The id that it got when it was founded.
    pub id: String,
    /// The broker that takes admin requests, unless no majority of the voters is in touch. Apache
    /// Kafka names any broker here; [`QuorumDescription::leader`] is its real controller.
    pub controller: Option<NodeId>,
    /// Every registered broker, by id. Kafka before 4.0 leaves out those that are fenced.
    pub brokers: Vec<BrokerDescription>,
}

/// The nodes that keep the cluster's metadata.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct QuorumDescription {
    /// The active controller, unless one is being elected.
    pub leader: Option<NodeId>,
    /// How much of the metadata log a majority of the voters has.
    pub high_watermark: Option<Offset>,
    /// The nodes of which every change needs a majority, by id.
    pub voters: Vec<QuorumMember>,
    /// The nodes that follow the metadata log without a vote, by id.
    pub observers: Vec<QuorumMember>,
}

/// A node that follows the metadata log.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct QuorumMember {
    /// Its id.
    pub id: NodeId,
    /// How much of the metadata log it has, if the leader has heard from it.
    pub end_offset: Option<Offset>,
    /// When it last had all of the log.
    pub caught_up_time: Option<Timestamp>,
}

fn members(states: &[QuorumReplicaState]) -> Vec<QuorumMember> {
    let member = |state: &QuorumReplicaState| {
        Some(QuorumMember {
            id: wire::node(state.replica_id)?,
            end_offset: wire::offset(state.log_end_offset),
            caught_up_time: Timestamp::if_known(state.last_caught_up_timestamp),
        })
    };
    let mut members: Vec<_> = states.iter().filter_map(member).collect();
    members.sort_by_key(|member| member.id);
    members
}

impl Client {
    /// The cluster's brokers, fenced ones included. Any broker answers, even without a majority.
    pub async fn describe_cluster(&self) -> Result<ClusterDescription> {
        // This turns the client to a broker that is in touch with the controller, if any is.
        self.list_brokers().await?;
        let request = DescribeClusterRequest { include_fenced_brokers: true, ..Default::default() };
        self.request(&Target::Any, request, |response| {
            let subject = "cannot describe the cluster";
            check(response.error_code, response.error_message.as_deref(), subject)?;
            let brokers = response.brokers.into_iter().filter_map(|broker| {
                Some(BrokerDescription {
                    id: wire::node(broker.broker_id)?,
                    address: address(&broker.host, broker.port),
                    rack: broker.rack,
                    is_fenced: broker.is_fenced,
                })
            });
            let mut brokers: Vec<_> = brokers.collect();
            brokers.sort_by_key(|broker| broker.id);
            let controller = wire::node(response.controller_id);
            Ok(ClusterDescription { id: response.cluster_id, controller, brokers })
        })
        .await
    }

    /// The voters and observers of the metadata log, as the controller sees them.
    pub async fn describe_quorum(&self) -> Result<QuorumDescription> {
        let (quorum, _) = self.fetch_quorum().await?;
        Ok(QuorumDescription {
            leader: wire::node(quorum.leader_id),
            high_watermark: wire::offset(quorum.high_watermark),
            voters: members(&quorum.current_voters),
            observers: members(&quorum.observers),
        })
    }

    async fn fetch_quorum(&self) -> Result<(DescribeQuorumResponsePartition, Vec<QuorumNode>)> {
        let topics = vec![DescribeQuorumRequestTopic {
            topic_name: METADATA_TOPIC.into(),
            partitions: vec![Default::default()],
        }];
        let read = |mut response: DescribeQuorumResponse| {
            let subject = "cannot describe the quorum";
            check(response.error_code, response.error_message.as_deref(), subject)?;
            let quorum = response.topics.pop().and_then(|mut topic| topic.partitions.pop());
            let quorum = quorum.ok_or_else(|| Error::unanswered("the quorum"))?;
            check(quorum.error_code, quorum.error_message.as_deref(), subject)?;
            Ok((quorum, response.nodes))
        };
        self.request(&Target::Controller, DescribeQuorumRequest { topics }, read).await
    }

    /// Gives a running node a vote, or fails with [`AlreadyExists`](crate::ErrorKind) if it has
    /// one.
    ///
    /// Apache Kafka also needs the node's controller listeners, which it tells no client: add its
    /// voters with its own tools.
    pub async fn add_voter(&self, node: NodeId) -> Result<()> {
        let (quorum, nodes) = self.fetch_quorum().await?;
        let voter_id = wire::from_node(node);
        let subject = format!("cannot make node {node} a voter");
        if quorum.current_voters.iter().any(|state| state.replica_id == voter_id) {
            return check(ErrorCode::DUPLICATE_VOTER, None, subject);
        }
        let state = quorum.observers.iter().find(|state| state.replica_id == voter_id);
        let known = nodes.into_iter().find(|known| known.node_id == voter_id);
        let request = AddRaftVoterRequest {
            cluster_id: None,
            timeout_ms: wire::millis(self.options().request_timeout),
            voter_id,
            voter_directory_id: state.map(|state| state.replica_directory_id).unwrap_or_default(),
            listeners: known.map(|known| known.listeners).unwrap_or_default(),
        };
        self.request(&Target::Controller, request, |response| match response.error_code {
            // An attempt whose answer was lost has done it.
            ErrorCode::DUPLICATE_VOTER => Ok(()),
            code => check(code, response.error_message.as_deref(), &subject),
        })
        .await
    }

    /// Takes a node's vote away, or fails with [`NotFound`](crate::ErrorKind) if it has none. The
    /// node stays a broker.
    pub async fn remove_voter(&self, node: NodeId) -> Result<()> {
        let (quorum, _) = self.fetch_quorum().await?;
        let voter_id = wire::from_node(node);
        let subject = format!("cannot take the vote of node {node}");
        let Some(state) = quorum.current_voters.iter().find(|it| it.replica_id == voter_id) else {
            return check(ErrorCode::VOTER_NOT_FOUND, None, subject);
        };
        let voter_directory_id = state.replica_directory_id;
        let request = RemoveRaftVoterRequest { cluster_id: None, voter_id, voter_directory_id };
        self.request(&Target::Controller, request, |response| match response.error_code {
            // A controller that removes itself may step down before it has answered.
            ErrorCode::VOTER_NOT_FOUND => Ok(()),
            code => check(code, response.error_message.as_deref(), &subject),
        })
        .await
    }

    /// Makes the cluster forget a broker that is gone for good. Millstream refuses while it is a
    /// voter or holds replicas; Apache Kafka does not check.
    pub async fn unregister_broker(&self, broker: NodeId) -> Result<()> {
        let request = UnregisterBrokerRequest { broker_id: wire::from_node(broker) };
        let subject = format!("cannot remove node {broker}");
        self.request(&Target::Controller, request, |response| {
            check(response.error_code, response.error_message.as_deref(), &subject)
        })
        .await
    }

    /// How many bytes each replica on a running broker takes.
    pub async fn replica_sizes(&self, broker: NodeId) -> Result<BTreeMap<TopicPartition, u64>> {
        self.request(&Target::Broker(broker), DescribeLogDirsRequest { topics: None }, |response| {
            check(response.error_code, None, format_args!("the disks of broker {broker}"))?;
            let topics = response.results.into_iter().flat_map(|directory| directory.topics);
            let split = |topic: DescribeLogDirsTopic| (topic.name, topic.partitions);
            let sizes = wire::by_partition(topics.collect(), split, |it| it.partition_index)
                .into_iter()
                // Kafka's copy on its way to another of the broker's disks.
                .filter(|(_, replica)| !replica.is_future_key)
                .map(|(partition, replica)| (partition, replica.partition_size.max(0) as u64));
            Ok(sizes.collect())
        })
        .await
    }
}
