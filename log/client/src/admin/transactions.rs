//! Inspecting producers and transactions, chiefly to learn what holds readers back.

use std::collections::BTreeMap;
use std::time::Duration;

use millstream_protocol::messages::{
    ActiveProducer, DescribeProducersRequest, DescribeProducersResponse, DescribeProducersTopic,
    DescribeTransactionsRequest, ListTransactionsRequest,
};
use millstream_protocol::{Offset, ProducerEpoch, ProducerId, TopicPartition};

use crate::Timestamp;
use crate::cluster::Target;
use crate::error::check;
use crate::{Client, Error, Result, wire};

/// A producer that a partition remembers.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ProducerDescription {
    /// Its id.
    pub id: ProducerId,
    /// Its incarnation.
    pub epoch: ProducerEpoch,
    /// The time of its last batch.
    pub last_timestamp: Option<Timestamp>,
    /// Where its open transaction begins, if it has one.
    pub open_transaction_start: Option<Offset>,
}

impl ProducerDescription {
    fn from_wire(producer: ActiveProducer) -> Self {
        Self {
            id: ProducerId(producer.producer_id as u64),
            epoch: ProducerEpoch(producer.producer_epoch as u16),
            last_timestamp: Timestamp::if_known(producer.last_timestamp),
            open_transaction_start: wire::offset(producer.current_txn_start_offset),
        }
    }
}

/// A transactional id in a list of them.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TransactionListing {
    /// The id.
    pub transactional_id: String,
    /// The producer that holds it.
    pub producer_id: ProducerId,
    /// Kafka's name for its state, such as `Ongoing` or `CompleteCommit`.
    pub state: String,
}

/// The present or last transaction of a transactional id.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TransactionDescription {
    /// The producer that holds the id.
    pub producer_id: ProducerId,
    /// Its incarnation.
    pub producer_epoch: ProducerEpoch,
    /// Kafka's name for its state, such as `Ongoing` or `CompleteCommit`.
    pub state: String,
    /// When it began.
    pub start_time: Option<Timestamp>,
    /// How long after that the broker aborts it.
    pub timeout: Duration,
    /// The partitions it holds open.
    pub partitions: Vec<TopicPartition>,
}

impl Client {
    /// The idempotent and transactional producers of each of `partitions`.
    pub async fn describe_producers(
        &self,
        partitions: &[TopicPartition],
    ) -> Result<BTreeMap<TopicPartition, Vec<ProducerDescription>>> {
        let build = |share: Vec<(&TopicPartition, &())>| DescribeProducersRequest {
            topics: wire::by_topic(
                share,
                |index, ()| index,
                |name, partition_indexes| DescribeProducersTopic { name, partition_indexes },
            ),
        };
        let read = |response: DescribeProducersResponse| {
            wire::by_partition(response.topics, |t| (t.name, t.partitions), |p| p.partition_index)
                .into_iter()
                .map(|(partition, found)| {
                    let producers = found.active_producers.into_iter();
                    (
                        partition,
                        found.error_code,
                        producers.map(ProducerDescription::from_wire).collect(),
                    )
                })
                .collect()
        };
        let partitions = partitions.iter().map(|partition| (partition.clone(), ())).collect();
        self.request_of_leaders(partitions, build, read).await
    }

    /// Every transactional id that the cluster knows, in order.
    pub async fn list_transactions(&self) -> Result<Vec<TransactionListing>> {
        let listed = self.request_of_all(ListTransactionsRequest::default(), |response| {
            check(response.error_code, None, "cannot list transactions")?;
            let listings =
                response.transaction_states.into_iter().map(|listed| TransactionListing {
                    transactional_id: listed.transactional_id,
                    producer_id: ProducerId(listed.producer_id as u64),
                    state: listed.transaction_state,
                });
            Ok(listings.collect())
        });
        let mut listings = listed.await?;
        listings.sort_by(|a, b| a.transactional_id.cmp(&b.transactional_id));
        Ok(listings)
    }

    /// The transaction of `transactional_id`, or [`ErrorKind::NotFound`](crate::ErrorKind).
    pub async fn describe_transaction(
        &self,
        transactional_id: &str,
    ) -> Result<TransactionDescription> {
        let request =
            DescribeTransactionsRequest { transactional_ids: vec![transactional_id.into()] };
        let coordinator = Target::TransactionCoordinator(transactional_id.into());
        self.request(&coordinator, request, |mut response| {
            let subject = format!("transactional id {transactional_id}");
            let found =
                response.transaction_states.pop().ok_or_else(|| Error::unanswered(&subject))?;
            check(found.error_code, None, subject)?;
            Ok(TransactionDescription {
                producer_id: ProducerId(found.producer_id as u64),
                producer_epoch: ProducerEpoch(found.producer_epoch as u16),
                state: found.transaction_state,
                start_time: Timestamp::if_known(found.transaction_start_time_ms),
                timeout: Duration::from_millis(found.transaction_timeout_ms.max(0) as u64),
                partitions: wire::listed_partitions(found.topics, |t| (t.topic, t.partitions))
                    .collect(),
            })
        })
        .await
    }
}
