//! Creating, growing and deleting topics.

use millstream_protocol::{ErrorCode, NodeId, PartitionId, TopicId};

use super::{Controller, Decision, Limits, refuse_internal};
use crate::config::{self, ConfigLayers, ConfigLevel, ConfigMap};
use crate::metadata::config_records;
use crate::topic_name::names_collide;
use crate::{
    ConfigScope, METADATA_TOPIC, MetadataRecord, PartitionKey, PartitionState, Refusal,
    check_topic_name,
};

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

impl Controller<'_> {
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
        let layers = ConfigLayers { topic: Some(&configs), ..self.defaults };
        records.extend(self.new_partitions(*id, 0, replicas, layers)?);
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
        let replication_factor = topic.partitions[0].target_replicas().len();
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
        let first = topic.partitions.len() as u32;
        self.new_partitions(topic.id, first, replicas, self.defaults.under(topic))
    }

    /// Deletes a topic.
    pub fn delete_topic(&self, id: TopicId) -> Decision {
        refuse_internal(self.topic_by_id(id)?)?;
        Ok(vec![MetadataRecord::RemoveTopic(id)])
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

    fn new_partitions(
        &self,
        topic: TopicId,
        first: u32,
        replicas: Vec<Vec<NodeId>>,
        layers: ConfigLayers<'_>,
    ) -> Decision {
        self.with_rules(layers, |rules| {
            let records = (first..).zip(replicas).map(|(number, replicas)| {
                let key = PartitionKey { topic, partition: PartitionId(number) };
                MetadataRecord::Partition(key, PartitionState::new(replicas, rules))
            });
            Ok(records.collect())
        })
    }
}
