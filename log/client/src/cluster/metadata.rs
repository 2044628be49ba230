//! Brokers and topics, and the cache of them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::{BoxFuture, Shared};
use millstream_protocol::messages::{
    MetadataRequest, MetadataRequestTopic, MetadataResponse, MetadataResponsePartition,
    MetadataResponseTopic,
};
use millstream_protocol::{ErrorCode, LeaderEpoch, NodeId, PartitionId, TopicId, TopicPartition};
use tokio::time::{Instant, sleep};

use super::departure::Departures;
use super::epochs::Epochs;
use super::{Address, Client, Target, address};
use crate::error::check;
use crate::wire::{node, nodes};
use crate::{Error, ErrorKind, Result};

/// After this long a topic is looked up again, which is how added partitions come into use.
const MAX_TOPIC_AGE: Duration = Duration::from_secs(60);
/// Past this many entries a cache starts afresh.
pub(super) const MAX_CACHED_ROUTES: usize = 100_000;
/// In a cluster of several brokers, one may not have heard of a new topic yet.
const PROPAGATION_CHECKS: u32 = 5;
const PROPAGATION_PAUSE: Duration = Duration::from_millis(200);

/// A broker of the cluster.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct BrokerDescription {
    /// Its id.
    pub id: NodeId,
    /// The `host:port` that it advertises.
    pub address: Arc<str>,
    /// Its rack, if it has one.
    pub rack: Option<String>,
    /// Whether the controller has lost touch with it, so that it leads nothing.
    pub is_fenced: bool,
}

/// A topic and where its partitions are.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TopicMetadata {
    /// Its name.
    pub name: Arc<str>,
    /// Which incarnation of the name this is. Kafka before 2.8 has no ids.
    #[doc(hidden)]
    pub id: Option<TopicId>,
    /// Whether the brokers keep it for themselves.
    pub is_internal: bool,
    /// Its partitions, in order.
    pub partitions: Vec<PartitionMetadata>,
}

/// Where a partition is.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PartitionMetadata {
    /// Its number.
    pub id: PartitionId,
    /// The broker that serves it, unless it is offline.
    pub leader: Option<NodeId>,
    /// How often its leader has changed.
    pub leader_epoch: Option<LeaderEpoch>,
    /// The brokers that hold a copy.
    pub replicas: Vec<NodeId>,
    /// Those whose copy is up to date.
    pub in_sync_replicas: Vec<NodeId>,
}

impl TopicMetadata {
    /// How many partitions it has.
    pub fn partition_count(&self) -> u32 {
        self.partitions.len() as u32
    }

    /// Names each of its partitions.
    pub fn topic_partitions(&self) -> impl Iterator<Item = TopicPartition> {
        self.partitions
            .iter()
            .map(|partition| TopicPartition { topic: self.name.clone(), partition: partition.id })
    }

    fn from_wire(topic: MetadataResponseTopic) -> Result<Self> {
        let name: Arc<str> = topic.name.unwrap_or_default().into();
        check(topic.error_code, None, format_args!("topic {name}"))
            .map_err(Error::final_if_missing)?;
        let mut partitions: Vec<_> =
            topic.partitions.into_iter().map(PartitionMetadata::from_wire).collect();
        partitions.sort_by_key(|partition| partition.id);
        if partitions.is_empty() {
            return Err(no_leader(format_args!("topic {name}")));
        }
        let id = (!topic.topic_id.is_nil()).then_some(TopicId(topic.topic_id));
        Ok(Self { name, id, is_internal: topic.is_internal, partitions })
    }
}

impl PartitionMetadata {
    fn from_wire(partition: MetadataResponsePartition) -> Self {
        Self {
            id: PartitionId(partition.partition_index as u32),
            leader: node(partition.leader_id),
            leader_epoch: u32::try_from(partition.leader_epoch).ok().map(LeaderEpoch),
            replicas: nodes(partition.replica_nodes),
            in_sync_replicas: nodes(partition.isr_nodes),
        }
    }
}

fn no_leader(subject: impl std::fmt::Display) -> Error {
    Error::from_code(ErrorCode::LEADER_NOT_AVAILABLE, Some("it has no leader")).context(subject)
}

/// Where to send a partition's requests.
#[derive(Clone, Debug)]
pub(crate) struct Leader {
    pub(crate) address: Address,
    pub(crate) epoch: Option<LeaderEpoch>,
    pub(crate) topic_id: Option<TopicId>,
}

/// A lookup that everyone who needs the topic shares, and that is the cached value once done.
type Lookup = Shared<BoxFuture<'static, Result<Arc<TopicMetadata>>>>;

#[derive(Default)]
pub(super) struct Cache {
    pub(super) brokers: BTreeMap<NodeId, BrokerDescription>,
    pub(super) controller: Option<NodeId>,
    pub(super) coordinators: BTreeMap<Target, Address>,
    /// Who takes requests that any broker can serve; `None` is the transport's choice.
    pub(super) any_broker: Option<Address>,
    pub(super) departures: Departures,
    topics: BTreeMap<Arc<str>, (Instant, Lookup)>,
    epochs: Epochs,
}

impl Cache {
    /// Whether the last brokers to answer knew of no controller.
    pub(super) fn lacks_majority(&self) -> bool {
        self.controller.is_none() && !self.brokers.is_empty()
    }
}

impl Client {
    /// One attempt at the metadata of `topics`, or of all. Refreshes the list of brokers.
    #[inline(never)]
    pub(crate) fn fetch_metadata<'a>(
        &'a self,
        topics: Option<&'a [Arc<str>]>,
    ) -> BoxFuture<'a, Result<Vec<Result<TopicMetadata>>>> {
        Box::pin(async move {
            let topic = |name: &Arc<str>| MetadataRequestTopic {
                name: Some(name.to_string()),
                ..Default::default()
            };
            let request = MetadataRequest {
                topics: topics.map(|topics| topics.iter().map(topic).collect()),
                allow_auto_topic_creation: false,
                ..Default::default()
            };
            // A broker that is cut off from the controller goes on naming the leaders it last knew.
            let is_current = |response: &MetadataResponse| {
                let epochs = &self.0.metadata.lock().epochs;
                node(response.controller_id).is_some()
                    && !response.brokers.is_empty()
                    && !response.topics.iter().any(|topic| epochs.is_behind(topic))
            };
            let response = self.exchange_with_any(request, is_current).await?;
            let brokers = response.brokers.into_iter().filter_map(|broker| {
                let (id, address) = (node(broker.node_id)?, address(&broker.host, broker.port));
                Some((id, BrokerDescription { id, address, rack: broker.rack, is_fenced: false }))
            });
            let brokers: BTreeMap<_, _> = brokers.collect();
            let cache = &mut *self.0.metadata.lock();
            cache.controller = node(response.controller_id);
            if brokers.is_empty() {
                return Err(Error::transient(
                    ErrorKind::Refused,
                    "the cluster has no broker up yet",
                ));
            }
            if cache.controller.is_some() {
                cache.departures.note(&cache.brokers, &brokers);
                cache.brokers.clear();
            }
            cache.brokers.extend(brokers);
            let described = response.topics.into_iter().map(|topic| {
                match TopicMetadata::from_wire(topic) {
                    Ok(mut topic) => {
                        cache.epochs.merge(&mut topic);
                        Ok(topic)
                    }
                    // The majority may have created it.
                    Err(error) if error.kind() == ErrorKind::NotFound && cache.lacks_majority() => {
                        let message = format!("{error}, as far as the brokers in reach know");
                        Err(Error::transient(ErrorKind::Refused, message))
                    }
                    Err(error) => Err(error),
                }
            });
            Ok(described.collect())
        })
    }

    /// One attempt at the present state of a topic.
    pub(crate) async fn fetch_topic(&self, name: Arc<str>) -> Result<TopicMetadata> {
        let mut checks = 0;
        loop {
            let topic = self.fetch_metadata(Some(std::slice::from_ref(&name))).await?.pop();
            let topic = topic.ok_or_else(|| Error::unanswered(format_args!("topic {name}")))?;
            let is_missing = topic.as_ref().is_err_and(|error| error.kind() == ErrorKind::NotFound);
            if !is_missing || self.broker_count() <= 1 || checks == PROPAGATION_CHECKS {
                return topic;
            }
            checks += 1;
            sleep(PROPAGATION_PAUSE).await;
        }
    }

    /// One attempt at a topic, which a recent lookup may answer.
    pub(crate) fn cached_topic(&self, name: &Arc<str>) -> Lookup {
        let mut cache = self.0.metadata.lock();
        if let Some((since, lookup)) = cache.topics.get(name)
            && since.elapsed() < MAX_TOPIC_AGE
            && lookup.peek().is_none_or(Result::is_ok)
        {
            return lookup.clone();
        }
        if cache.topics.len() >= MAX_CACHED_ROUTES {
            cache.topics.clear();
        }
        // On its own task, so that a lookup whose callers have all gone still frees its connection.
        let (client, topic) = (self.clone(), name.clone());
        let task =
            tokio::spawn(async move { client.unless_silent(client.fetch_topic(topic)).await });
        let lookup = task.map(|topic| topic.map_err(|_| Error::closed("client"))?.map(Arc::new));
        let lookup = lookup.boxed().shared();
        cache.topics.insert(name.clone(), (Instant::now(), lookup.clone()));
        lookup
    }

    /// Drops what is known of a topic. A lookup under way stays, for all who noticed the change.
    pub(crate) fn forget_topic(&self, name: &str) {
        let topics = &mut self.0.metadata.lock().topics;
        let is_done = |lookup| tokio::task::unconstrained(lookup).now_or_never().is_some();
        if topics.get(name).is_some_and(|(_, lookup)| is_done(lookup.clone())) {
            topics.remove(name);
        }
    }

    /// One attempt at finding a partition's leader.
    pub(crate) async fn leader(&self, partition: &TopicPartition) -> Result<Leader> {
        let index = partition.partition.0 as usize;
        let mut topic = self.cached_topic(&partition.topic).await?;
        if index >= topic.partitions.len() {
            self.forget_topic(&partition.topic);
            topic = self.cached_topic(&partition.topic).await?;
        }
        let Some(found) = topic.partitions.get(index) else {
            let last = topic.partitions.len() - 1;
            let message = format!("{partition} does not exist; the last partition is {last}");
            return Err(Error::new(ErrorKind::NotFound, message));
        };
        let Some(address) = found.leader.and_then(|leader| self.address_of(leader)) else {
            self.forget_topic(&partition.topic);
            return Err(no_leader(partition));
        };
        Ok(Leader { address, epoch: found.leader_epoch, topic_id: topic.id })
    }

    /// [`Self::leader`] after a pause, for tasks that juggle many partitions.
    pub(crate) fn leader_after(
        &self,
        backoff: Duration,
        partition: TopicPartition,
    ) -> impl Future<Output = Result<Leader>> + Send + use<> {
        let client = self.clone();
        async move {
            if !backoff.is_zero() {
                sleep(backoff).await;
            }
            client.leader(&partition).await
        }
    }

    pub(super) fn address_of(&self, broker: NodeId) -> Option<Address> {
        self.0.metadata.lock().brokers.get(&broker).map(|broker| broker.address.clone())
    }

    pub(crate) fn broker_count(&self) -> usize {
        self.0.metadata.lock().brokers.len()
    }

    /// For a coordinator's answer: it can be behind on topics only if there are other brokers.
    pub(crate) fn final_if_missing(&self, error: Error) -> Error {
        if self.broker_count() <= 1 { error.final_if_missing() } else { error }
    }

    /// The brokers that are up, by id.
    pub async fn list_brokers(&self) -> Result<Vec<BrokerDescription>> {
        self.retry(|| self.fetch_metadata(Some(&[]))).await?;
        Ok(self.0.metadata.lock().brokers.values().cloned().collect())
    }
}
