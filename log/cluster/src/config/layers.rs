//! Finds the value in force among the places where a config can be set.

use std::str::FromStr;

use millstream_protocol::batch::Compression;

use super::{CONFIGS, ConfigDef, ConfigMap, ThrottledReplicas, list_items};
use crate::Topic;
use crate::partition::default_min_in_sync;

/// Where a value comes from, numbered as on the wire.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ConfigSource {
    /// Set on the topic.
    Topic = 1,
    /// Set on this node at run time.
    Node = 2,
    /// Set on all nodes at run time.
    Cluster = 3,
    /// Given to this node when it started.
    Startup = 4,
    /// Built in.
    Default = 5,
}

/// A value, and the name and place it was set under.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ConfigValue<'a> {
    /// The config's name at that place.
    pub name: &'static str,
    /// The value, in canonical form.
    pub value: &'a str,
    /// The place.
    pub source: ConfigSource,
}

/// The places where configs are set, strongest first. Every entry has been checked.
#[derive(Clone, Copy, Debug, Default)]
pub struct ConfigLayers<'a> {
    /// A topic's entries.
    pub topic: Option<&'a ConfigMap>,
    /// A node's run-time entries.
    pub node: Option<&'a ConfigMap>,
    /// The cluster's run-time entries.
    pub cluster: Option<&'a ConfigMap>,
    /// A node's start-up entries.
    pub startup: Option<&'a ConfigMap>,
    /// How many replicas a topic has, or could have. Two built-in defaults depend on it.
    pub copies: usize,
}

/// The configs in force for one topic. [`CONFIGS`] describes each.
#[derive(Clone, Debug, PartialEq)]
#[expect(missing_docs, reason = "the table of configs is their documentation")]
pub struct TopicConfig {
    pub delete: bool,
    pub compact: bool,
    pub retention_ms: Option<u64>,
    pub retention_bytes: Option<u64>,
    pub segment_bytes: u64,
    pub segment_ms: u64,
    pub delete_retention_ms: u64,
    pub min_compaction_lag_ms: u64,
    pub max_compaction_lag_ms: u64,
    pub min_cleanable_dirty_ratio: f64,
    pub max_message_bytes: usize,
    pub compression: Option<Compression>,
    pub log_append_time: bool,
    pub timestamp_before_max_ms: i64,
    pub timestamp_after_max_ms: i64,
    pub fsync: bool,
    pub throttled_leaders: ThrottledReplicas,
    pub throttled_followers: ThrottledReplicas,
}

/// How topics are created when the request does not say.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TopicDefaults {
    /// Whether asking for an unknown topic may create it.
    pub auto_create: bool,
    /// The partition count.
    pub partitions: i32,
    /// The replica count.
    pub replication_factor: i32,
}

impl<'a> ConfigLayers<'a> {
    /// These layers beneath a topic's own entries.
    pub fn under(self, topic: &'a Topic) -> Self {
        let copies = topic.partitions.first().map_or(self.copies, |first| first.copies());
        Self { topic: Some(&topic.configs), copies, ..self }
    }

    /// Every value set for `def`, strongest first and ending with its default.
    pub fn values(self, def: &'static ConfigDef) -> impl Iterator<Item = ConfigValue<'a>> {
        let name = def.broker_name;
        let layers = [
            (self.topic, def.topic_name, ConfigSource::Topic),
            (self.node, Some(name), ConfigSource::Node),
            (self.cluster, Some(name), ConfigSource::Cluster),
            (self.startup, Some(name), ConfigSource::Startup),
        ];
        let set = layers.into_iter().filter_map(|(entries, name, source)| {
            Some(ConfigValue { name: name?, value: entries?.get(name?)?, source })
        });
        let count = |count: usize| ["1", "2", "3"][count.clamp(1, 3) - 1];
        let value = match name {
            "default.replication.factor" => count(self.copies),
            "min.insync.replicas" => count(default_min_in_sync(self.copies)),
            _ => def.default,
        };
        set.chain([ConfigValue { name, value, source: ConfigSource::Default }])
    }

    /// The value in force for `def`.
    pub fn value(self, def: &'static ConfigDef) -> ConfigValue<'a> {
        self.values(def).next().expect("the default is always there")
    }

    fn values_of(self, name: &str) -> impl Iterator<Item = ConfigValue<'a>> {
        let def = CONFIGS.iter().find(|def| def.topic_name.unwrap_or(def.broker_name) == name);
        self.values(def.expect("the name is in the table"))
    }

    pub(crate) fn get<T: FromStr>(self, name: &str) -> T {
        self.values_of(name).find_map(|set| set.value.parse().ok()).expect("the default parses")
    }

    /// The value of `name`, unless it is left to its built-in default.
    pub(crate) fn get_if_set<T: FromStr>(self, name: &str) -> Option<T> {
        let set = self.values_of(name).next().filter(|set| set.source != ConfigSource::Default);
        set?.value.parse().ok()
    }

    /// How many bytes a second this node sends to throttled replicas, if there is a limit.
    pub fn leader_throttle(self) -> Option<u64> {
        self.get_if_set("leader.replication.throttled.rate")
    }

    /// How many bytes a second this node's throttled replicas receive, if there is a limit.
    pub fn follower_throttle(self) -> Option<u64> {
        self.get_if_set("follower.replication.throttled.rate")
    }

    /// The typed configs of the topic on top of these layers.
    pub fn topic_config(self) -> TopicConfig {
        let policy: String = self.get("cleanup.policy");
        let limit = |name| u64::try_from(self.get::<i64>(name)).ok();
        TopicConfig {
            delete: list_items(&policy).any(|item| item == "delete"),
            compact: list_items(&policy).any(|item| item == "compact"),
            retention_ms: limit("retention.ms"),
            retention_bytes: limit("retention.bytes"),
            segment_bytes: self.get("segment.bytes"),
            segment_ms: self.get("segment.ms"),
            delete_retention_ms: self.get("delete.retention.ms"),
            min_compaction_lag_ms: self.get("min.compaction.lag.ms"),
            max_compaction_lag_ms: self.get("max.compaction.lag.ms"),
            min_cleanable_dirty_ratio: self.get("min.cleanable.dirty.ratio"),
            max_message_bytes: self.get("max.message.bytes"),
            compression: match self.get::<String>("compression.type").as_str() {
                "uncompressed" => Some(Compression::None),
                codec => codec.parse().ok(),
            },
            log_append_time: self.get::<String>("message.timestamp.type") == "LogAppendTime",
            timestamp_before_max_ms: self.get("message.timestamp.before.max.ms"),
            timestamp_after_max_ms: self.get("message.timestamp.after.max.ms"),
            fsync: self.get("fsync.enable"),
            throttled_leaders: self.get("leader.replication.throttled.replicas"),
            throttled_followers: self.get("follower.replication.throttled.replicas"),
        }
    }

    /// The defaults for new topics.
    pub fn topic_defaults(self) -> TopicDefaults {
        TopicDefaults {
            auto_create: self.get("auto.create.topics.enable"),
            partitions: self.get("num.partitions"),
            replication_factor: self.get("default.replication.factor"),
        }
    }
}
