//! Changing the configs of topics, nodes and the cluster.

use std::collections::BTreeSet;

use millstream_protocol::ErrorCode;

use super::{Controller, Decision, refuse_internal};
use crate::config::{self, ConfigDef, ConfigKind, ConfigLayers, ConfigLevel, ConfigMap};
use crate::{ConfigScope, MetadataRecord, Refusal};

/// The controller applies these, whichever node that is.
const SAME_ON_ALL_NODES: [&str; 2] = ["min.insync.replicas", "unclean.leader.election.enable"];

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

impl Controller<'_> {
    /// Changes some entries at `scope` and leaves the rest.
    pub fn alter_configs(&self, scope: ConfigScope, changes: &[ConfigChange]) -> Decision {
        let (level, layers) = match scope {
            ConfigScope::Topic(id) => {
                let topic = self.topic_by_id(id)?;
                let is_throttle = |it: &ConfigChange| it.name.ends_with(".throttled.replicas");
                if changes.is_empty() || !changes.iter().all(is_throttle) {
                    refuse_internal(topic)?;
                }
                (ConfigLevel::Topic, self.defaults.under(topic))
            }
            ConfigScope::Node(_) => {
                let node = self.metadata.configs(scope);
                (ConfigLevel::Broker, ConfigLayers { node, ..self.defaults })
            }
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
            if matches!((scope, operation), (ConfigScope::Node(_), ConfigOperation::Set(_)))
                && SAME_ON_ALL_NODES.contains(&name.as_str())
            {
                return Err(config::invalid(format!(
                    "{name} cannot differ between nodes; set it on a topic, or for all brokers"
                )));
            }
            let value = operation.applied_to(name, def, layers.value(def).value)?;
            let value = value.map(|value| config::check_config(level, name, &value)).transpose()?;
            records.push(MetadataRecord::Config { scope, name: name.clone(), value });
        }
        Ok(self.revise_all(records, |_, _| {}))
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
            (Self::Append(more), ConfigKind::List(_) | ConfigKind::Replicas) => {
                let is_new = |item: &&str| config::list_items(current).all(|old| old != *item);
                items.extend(config::list_items(more).filter(is_new));
            }
            (Self::Subtract(gone), ConfigKind::List(_) | ConfigKind::Replicas) => {
                items.retain(|item| config::list_items(gone).all(|gone| gone != *item));
            }
            _ => return Err(config::invalid(format!("{name} is not a list; set it instead"))),
        }
        Ok(Some(items.join(",")))
    }
}
