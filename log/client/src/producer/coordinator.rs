//! The producer's requests to the transaction and group coordinators.

use std::sync::Arc;

use futures::FutureExt;
use futures::future::BoxFuture;
use millstream_protocol::batch::Outcome;
use millstream_protocol::messages::{
    AddOffsetsToTxnRequest, AddPartitionsToTxnRequest, AddPartitionsToTxnTopic, EndTxnRequest,
    InitProducerIdRequest, InitProducerIdResponse, TxnOffsetCommitRequest,
    TxnOffsetCommitRequestPartition, TxnOffsetCommitRequestTopic,
};
use millstream_protocol::{ApiRequest, ProducerEpoch, ProducerId, TopicPartition};

use super::Shared;
use super::state::{Identity, State};
use super::transaction::{Step, Work};
use crate::cluster::Target;
use crate::error::{check, check_all};
use crate::{CommittedOffset, Error, GroupOffsets, Membership, Result, wire};

impl Identity {
    fn to_wire(self) -> (i64, i16) {
        (self.id.0 as i64, self.epoch.0 as i16)
    }
}

impl Shared {
    fn coordinator(&self) -> Target {
        self.options.transactional_id.clone().map_or(Target::Any, Target::TransactionCoordinator)
    }

    fn transactional_id(&self) -> String {
        self.options.transactional_id.as_deref().unwrap_or_default().into()
    }

    fn subject(&self) -> String {
        match &self.options.transactional_id {
            Some(id) => format!("transactional id {id}"),
            None => "cannot get a producer id".into(),
        }
    }

    /// Makes a request on behalf of the present transaction.
    async fn ask<R: ApiRequest>(
        &self,
        coordinator: &Target,
        request: R,
        read: impl Fn(R::Response) -> Result<()>,
    ) -> Result<()> {
        self.client.request_counting(coordinator, request, read, &self.stragglers).await
    }

    /// Gets an identity. With `current`, that fails rather than fence a successor.
    pub(super) async fn init_producer_id(&self, current: Option<Identity>) -> Result<Identity> {
        let (producer_id, producer_epoch) = current.map_or((-1, -1), Identity::to_wire);
        let request = InitProducerIdRequest {
            transactional_id: self.options.transactional_id.as_deref().map(Into::into),
            transaction_timeout_ms: wire::millis(self.options.transaction_timeout),
            producer_id,
            producer_epoch,
        };
        let read = |response: InitProducerIdResponse| {
            check(response.error_code, None, self.subject())?;
            match (response.producer_id.try_into(), response.producer_epoch.try_into()) {
                (Ok(id), Ok(epoch)) => {
                    Ok(Identity { id: ProducerId(id), epoch: ProducerEpoch(epoch) })
                }
                _ => Err(Error::unanswered("the producer id")),
            }
        };
        self.client.request(&self.coordinator(), request, read).await
    }

    /// Starts the transaction's next step that can run now. It gives the partitions it enrolled.
    pub(super) fn next_step(
        self: &Arc<Self>,
        state: &mut State,
    ) -> Option<(Step, BoxFuture<'static, Result<Vec<usize>>>)> {
        let (shared, identity) = (self.clone(), state.identity?);
        Some(match state.transaction.as_mut()?.next_work()? {
            Work::Partitions(indexes) => {
                let partitions: Vec<_> =
                    indexes.iter().map(|index| state.queues[*index].partition.clone()).collect();
                let work = async move { shared.add_partitions(identity, &partitions).await };
                (Step::Partitions, work.map(|done| done.map(|()| indexes)).boxed())
            }
            Work::Group(group) => {
                let work = async move { shared.add_group(identity, &group).await };
                (Step::Offsets, work.map(|done| done.map(|()| Vec::new())).boxed())
            }
            Work::Offsets(member, offsets) => {
                let work = async move { shared.commit_offsets(identity, &member, &offsets).await };
                (Step::Offsets, work.map(|done| done.map(|()| Vec::new())).boxed())
            }
        })
    }

    async fn add_partitions(
        &self,
        identity: Identity,
        partitions: &[TopicPartition],
    ) -> Result<()> {
        // The coordinator's "unknown partition" is retriable; metadata tells whether it is final.
        for partition in partitions {
            self.client.retry(|| self.client.leader(partition)).await?;
        }
        let (producer_id, producer_epoch) = identity.to_wire();
        let topic = |name, partitions| AddPartitionsToTxnTopic { name, partitions };
        let request = AddPartitionsToTxnRequest {
            v3_and_below_transactional_id: self.transactional_id(),
            v3_and_below_producer_id: producer_id,
            v3_and_below_producer_epoch: producer_epoch,
            v3_and_below_topics: wire::indexes_by_topic(partitions, topic),
        };
        self.ask(&self.coordinator(), request, |response| {
            let results = wire::by_partition(
                response.results_by_topic_v3_and_below,
                |topic| (topic.name, topic.results_by_partition),
                |result| result.partition_index,
            );
            check_all(results.into_iter().map(|(name, result)| (name, result.partition_error_code)))
                .map_err(|error| self.client.final_if_missing(error))
        })
        .await
    }

    async fn add_group(&self, identity: Identity, group: &str) -> Result<()> {
        let (producer_id, producer_epoch) = identity.to_wire();
        let (transactional_id, group_id) = (self.transactional_id(), group.into());
        let request =
            AddOffsetsToTxnRequest { transactional_id, producer_id, producer_epoch, group_id };
        let coordinator = self.coordinator();
        self.ask(&coordinator, request, |r| check(r.error_code, None, self.subject())).await
    }

    async fn commit_offsets(
        &self,
        identity: Identity,
        member: &Membership,
        offsets: &GroupOffsets,
    ) -> Result<()> {
        let (producer_id, producer_epoch) = identity.to_wire();
        let partition =
            |partition_index, committed: &CommittedOffset| TxnOffsetCommitRequestPartition {
                partition_index,
                committed_offset: wire::from_offset(committed.offset),
                committed_leader_epoch: -1,
                committed_metadata: Some(committed.metadata.clone()),
            };
        let topic = |name, partitions| TxnOffsetCommitRequestTopic { name, partitions };
        let request = TxnOffsetCommitRequest {
            transactional_id: self.transactional_id(),
            group_id: member.group().into(),
            producer_id,
            producer_epoch,
            generation_id: member.wire_generation(),
            member_id: member.member_id().into(),
            group_instance_id: member.instance_id().map(Into::into),
            topics: wire::by_topic(offsets, partition, topic),
        };
        self.ask(&member.coordinator(), request, |response| {
            let results = wire::by_partition(
                response.topics,
                |t| (t.name, t.partitions),
                |p| p.partition_index,
            );
            check_all(results.into_iter().map(|(name, result)| (name, result.error_code)))
                .map_err(|error| self.client.final_if_missing(error))
        })
        .await
        .map_err(|error| error.context(format_args!("group {}", member.group())))
    }

    pub(super) async fn end_transaction(&self, identity: Identity, outcome: Outcome) -> Result<()> {
        let (producer_id, producer_epoch) = identity.to_wire();
        let (transactional_id, committed) = (self.transactional_id(), outcome == Outcome::Commit);
        let request = EndTxnRequest { transactional_id, producer_id, producer_epoch, committed };
        let coordinator = self.coordinator();
        self.ask(&coordinator, request, |r| check(r.error_code, None, self.subject())).await
    }
}
