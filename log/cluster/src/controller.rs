//! Turns commands into metadata records, or refuses them.

use std::collections::BTreeSet;
use std::ops::Range;

use millstream_protocol::{ErrorCode, LeaderEpoch, NodeId, PartitionId, ProducerId, TopicId};

use crate::config::{self, ConfigDef, ConfigKind, ConfigLayers, ConfigLevel, ConfigMap};
use crate::metadata::config_records;
use crate::topic_name::names_collide;
use crate::{
    ConfigScope, METADATA_TOPIC, Metadata, MetadataRecord, Node, PartitionKey, PartitionState,
    Refusal, Topic, check_topic_name, is_internal_topic,
};

/// How many producer ids a broker takes at a time.
const PRODUCER_ID_BLOCK_SIZE: u64 = 1000;

type Decision = Result<Vec<MetadataRecord>, Refusal>;

/// How large the cluster's metadata may grow.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// The most partitions that a topic gains in one step.
    pub max_new_partitions: usize,
    /// The most partitions in all topics together.
    pub max_partitions: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self { max_new_partitions: 10_000, max_partitions: 200_000 }
    }
}

/// Where a new topic's partitions go.
#[derive(Clone, Debug)]
pub enum Placement {
    /// Evenly over the nodes. `None` means the default.
    Spread {
        /// How many partitions.
        partitions: Option<i32>,
        /// How many replicas of each.
        replication_factor: Option<i32>,
    },
    /// On these replicas, by partition number.
    Assigned(Vec<Vec<NodeId>>),
}

/// A topic to create.
#[derive(Clone, Debug)]
pub struct NewTopic {
    /// A fresh random id.
    pub id: TopicId,
    /// Its name.
    pub name: String,
    /// Where its partitions go.
    pub placement: Placement,
    /// Its configs, not yet checked.
    pub configs: ConfigMap,
}

/// What to do to one config entry.
#[derive(Clone, Debug)]
pub enum ConfigOperation {
    /// Sets the value.
    Set(String),
    /// Removes the entry, uncovering the default.
    Delete,
    /// Adds items to a list.
    Append(String),
    /// Removes items from a list.
    Subtract(String),
}

/// A change to one config entry.
#[derive(Clone, Debug)]
pub struct ConfigChange {
    /// The entry's name.
    pub name: String,
    /// What to do to it.
    pub operation: ConfigOperation,
}

/// Decides commands against one state of the metadata.
///
/// The records of one command must be applied before the next is decided.
#[derive(Clone, Copy)]
pub struct Controller<'a> {
    /// The current metadata.
    pub metadata: &'a Metadata,
    /// The broker-wide configs in force.
    pub defaults: ConfigLayers<'a>,
    /// How large the metadata may grow.
    pub limits: Limits,
}

impl Controller<'_> {
    /// Registers a node under its next epoch.
    pub fn register_node(&self, id: NodeId, rack: Option<String>) -> MetadataRecord {
        let epoch = self.metadata.node(id).map_or(0, |node| node.epoch + 1);
        MetadataRecord::Node(Node { id, epoch, rack })
    }

    /// Creates a topic with all its partitions and configs.
    pub fn create_topic(&self, topic: &NewTopic) -> Decision {
        let NewTopic { id, name, .. } = topic;
        check_topic_name(name)?;
        if name == METADATA_TOPIC {
            return Err(Refusal::new(ErrorCode::INVALID_REQUEST, format!("{name} is reserved")));
        }
        if self.metadata.topic(name).is_some() {
            let message = format!("topic {name} already exists");
            return Err(Refusal::new(ErrorCode::TOPIC_ALREADY_EXISTS, message));
        }
        if name.contains(['.', '_'])
            && let Some(other) = self.metadata.topics().find(|t| names_collide(&t.name, name))
        {
            let message = format!("topic {name} differs from {} only in '.' and '_'", other.name);
            return Err(Refusal::new(ErrorCode::INVALID_TOPIC_EXCEPTION, message));
        }
        let mut configs = ConfigMap::new();
        for (name, value) in &topic.configs {
            configs.insert(name.clone(), config::check_config(ConfigLevel::Topic, name, value)?);
        }
        let replicas = match &topic.placement {
            Placement::Spread { partitions, replication_factor } => {
                let defaults = self.defaults.topic_defaults();
                let count =
                    self.check_growth(0, partitions.unwrap_or(defaults.partitions).into())?;
                self.spread(count, replication_factor.unwrap_or(defaults.replication_factor))?
            }
            Placement::Assigned(replicas) => {
                self.check_growth(0, replicas.len() as i64)?;
                self.check_assignment(replicas, replicas[0].len())?;
                replicas.clone()
            }
        };
        let mut records = vec![MetadataRecord::Topic { id: *id, name: name.as_str().into() }];
        records.extend(new_partitions(*id, 0, replicas));
        records.extend(config_records(ConfigScope::Topic(*id), &configs));
        Ok(records)
    }

    /// Grows a topic to `total` partitions, the new ones on `assigned` replicas if given.
    pub fn add_partitions(
        &self,
        name: &str,
        total: i32,
        assigned: Option<Vec<Vec<NodeId>>>,
    ) -> Decision {
        let topic = self.metadata.topic(name).ok_or_else(|| Refusal::unknown_topic(name))?;
        refuse_internal(topic)?;
        let added = self.check_growth(topic.partitions.len(), total.into())?;
        let replication_factor = topic.partitions[0].replicas.len();
        let replicas = match assigned {
            None => self.spread(added, replication_factor as i32)?,
            Some(replicas) if replicas.len() == added => {
                self.check_assignment(&replicas, replication_factor)?;
                replicas
            }
            Some(replicas) => {
                let message =
                    format!("{added} partitions are added but {} assigned", replicas.len());
                return Err(Refusal::new(ErrorCode::INVALID_REPLICA_ASSIGNMENT, message));
            }
        };
        Ok(new_partitions(topic.id, topic.partitions.len() as u32, replicas).collect())
    }

    /// Deletes a topic.
    pub fn delete_topic(&self, id: TopicId) -> Decision {
        refuse_internal(self.topic_by_id(id)?)?;
        Ok(vec![MetadataRecord::RemoveTopic(id)])
    }

    /// Changes some entries at `scope` and leaves the rest.
    pub fn alter_configs(&self, scope: ConfigScope, changes: &[ConfigChange]) -> Decision {
        let (level, layers) = match scope {
            ConfigScope::Topic(id) => {
                let topic = self.topic_by_id(id)?;
                refuse_internal(topic)?;
                (ConfigLevel::Topic, self.defaults.under(&topic.configs))
            }
            ConfigScope::Node(_) => (ConfigLevel::Broker, self.defaults),
            ConfigScope::Cluster => {
                (ConfigLevel::Broker, ConfigLayers { node: None, ..self.defaults })
            }
        };
        let mut seen = BTreeSet::new();
        let mut records = Vec::new();
        for ConfigChange { name, operation } in changes {
            let def = match (ConfigDef::find(level, name), operation) {
                // It may be one that only Kafka has, and is not set here in any case.
                (Err(_), ConfigOperation::Delete) => continue,
                (found, _) => found?,
            };
            if !seen.insert(name) {
                let message = format!("config {name} is given more than once");
                return Err(Refusal::new(ErrorCode::INVALID_REQUEST, message));
            }
            let value = operation.applied_to(name, def, layers.value(def).value)?;
            let value = value.map(|value| config::check_config(level, name, &value)).transpose()?;
            records.push(MetadataRecord::Config { scope, name: name.clone(), value });
        }
        Ok(records)
    }

    /// Applies `changes` at `scope` and removes every entry that they do not name.
    pub fn replace_configs(&self, scope: ConfigScope, mut changes: Vec<ConfigChange>) -> Decision {
        for name in self.metadata.configs(scope).into_iter().flat_map(ConfigMap::keys) {
            if changes.iter().all(|change| change.name != *name) {
                changes
                    .push(ConfigChange { name: name.clone(), operation: ConfigOperation::Delete });
            }
        }
        self.alter_configs(scope, &changes)
    }

    /// Hands out the next block of producer ids.
    pub fn allocate_producer_ids(&self) -> (Range<u64>, MetadataRecord) {
        let first = self.metadata.next_producer_id().0;
        let end = first + PRODUCER_ID_BLOCK_SIZE;
        (first..end, MetadataRecord::NextProducerId(ProducerId(end)))
    }

    /// Starts a new leader epoch in each partition of `topic`, so that readers can tell when
    /// offsets that they have seen were lost and assigned again.
    pub fn renew_leader_epochs(&self, topic: &Topic) -> Vec<MetadataRecord> {
        let renew = |(key, state): (_, &PartitionState)| {
            let leader_epoch = LeaderEpoch(state.leader_epoch.0 + 1);
            let partition_epoch = state.partition_epoch + 1;
            let renewed = PartitionState { leader_epoch, partition_epoch, ..state.clone() };
            MetadataRecord::Partition(key, renewed)
        };
        topic.keyed_partitions().map(renew).collect()
    }

    fn topic_by_id(&self, id: TopicId) -> Result<&Topic, Refusal> {
        let unknown = || Refusal::new(ErrorCode::UNKNOWN_TOPIC_ID, format!("no topic has id {id}"));
        self.metadata.topic_by_id(id).map(|topic| &**topic).ok_or_else(unknown)
    }

    /// Returns how many partitions a topic gains by growing from `current` to `total`.
    fn check_growth(&self, current: usize, total: i64) -> Result<usize, Refusal> {
        let Limits { max_new_partitions, max_partitions } = self.limits;
        let added = usize::try_from(total).unwrap_or(0).saturating_sub(current);
        let (invalid, too_many) = (ErrorCode::INVALID_PARTITIONS, ErrorCode::POLICY_VIOLATION);
        let (code, message) = if added == 0 && current == 0 {
            (invalid, format!("a topic needs at least 1 partition, not {total}"))
        } else if added == 0 {
            (
                invalid,
                format!(
                    "the topic has {current} partitions and can only gain more, not have {total}"
                ),
            )
        } else if added > max_new_partitions {
            (
                too_many,
                format!(
                    "a topic gains at most {max_new_partitions} partitions at a time, not {added}"
                ),
            )
        } else if self.metadata.partition_count() + added > max_partitions {
            (
                too_many,
                format!(
                    "{added} more partitions would pass the cluster's limit of {max_partitions}"
                ),
            )
        } else {
            return Ok(added);
        };
        Err(Refusal::new(code, message))
    }

    fn spread(&self, count: usize, replication_factor: i32) -> Result<Vec<Vec<NodeId>>, Refusal> {
        let nodes: Vec<_> = self.metadata.nodes().map(|node| node.id).collect();
        let copies = usize::try_from(replication_factor).unwrap_or(0);
        if !(1..=nodes.len()).contains(&copies) {
            let message = format!(
                "replication factor {replication_factor} is not possible: it must be at least 1 \
                 and at most the number of brokers, which is {}",
                nodes.len()
            );
            return Err(Refusal::new(ErrorCode::INVALID_REPLICATION_FACTOR, message));
        }
        // Carrying on where earlier topics stopped keeps small topics off the same first node.
        let first = self.metadata.partition_count();
        let replicas = |n: usize| (n..n + copies).map(|i| nodes[i % nodes.len()]).collect();
        Ok((first..first + count).map(replicas).collect())
    }

    fn check_assignment(&self, partitions: &[Vec<NodeId>], copies: usize) -> Result<(), Refusal> {
        for replicas in partitions {
            let unknown = replicas.iter().find(|id| self.metadata.node(**id).is_none());
            let message = if let Some(id) = unknown {
                format!("broker {id} is not in the cluster")
            } else if replicas.is_empty() || replicas.len() != copies {
                "every partition needs the same number of replicas, at least 1".to_owned()
            } else if replicas.iter().collect::<BTreeSet<_>>().len() != copies {
                "a partition's replicas must be on different brokers".to_owned()
            } else {
                continue;
            };
            return Err(Refusal::new(ErrorCode::INVALID_REPLICA_ASSIGNMENT, message));
        }
        Ok(())
    }
}

impl ConfigOperation {
    fn applied_to(
        &self,
        name: &str,
        def: &ConfigDef,
        current: &str,
    ) -> Result<Option<String>, Refusal> {
        let mut items: Vec<_> = config::list_items(current).collect();
        match (self, def.kind) {
            (Self::Set(value), _) => return Ok(Some(value.clone())),
            (Self::Delete, _) => return Ok(None),
            (Self::Append(more), ConfigKind::List(_)) => {
                let is_new = |item: &&str| config::list_items(current).all(|old| old != *item);
                items.extend(config::list_items(more).filter(is_new));
            }
            (Self::Subtract(gone), ConfigKind::List(_)) => {
                items.retain(|item| config::list_items(gone).all(|gone| gone != *item));
            }
            _ => return Err(config::invalid(format!("{name} is not a list; set it instead"))),
        }
        Ok(Some(items.join(",")))
    }
}

fn refuse_internal(topic: &Topic) -> Result<(), Refusal> {
    if is_internal_topic(&topic.name) {
        let message = format!("topic {} is internal and managed by the broker", topic.name);
        return Err(Refusal::new(ErrorCode::INVALID_TOPIC_EXCEPTION, message));
    }
    Ok(())
}

fn new_partitions(
    topic: TopicId,
    first: u32,
    replicas: Vec<Vec<NodeId>>,
) -> impl Iterator<Item = MetadataRecord> {
    (first..).zip(replicas).map(move |(number, replicas)| {
        let state = PartitionState {
            leader: replicas.first().copied(),
            in_sync_replicas: replicas.clone(),
            replicas,
            leader_epoch: LeaderEpoch(0),
            partition_epoch: 0,
        };
        MetadataRecord::Partition(PartitionKey { topic, partition: PartitionId(number) }, state)
    })
}
