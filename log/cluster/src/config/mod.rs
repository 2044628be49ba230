//! Topic configs and broker-wide defaults, under Kafka's names.

mod layers;
mod table;
mod throttled;

use std::collections::BTreeMap;

pub use layers::{ConfigLayers, ConfigSource, ConfigValue, TopicConfig, TopicDefaults};
use millstream_protocol::ErrorCode;
pub use table::CONFIGS;
pub use throttled::ThrottledReplicas;

use crate::Refusal;

/// Config values by name.
pub type ConfigMap = BTreeMap<String, String>;

/// Longer than any legal value but a list of replicas, and short enough to quote in an error.
const MAX_CONFIG_TEXT_BYTES: usize = 256;
/// The most that a string can hold in Kafka's protocol.
const MAX_REPLICA_LIST_BYTES: usize = i16::MAX as usize;

/// Which of a config's two names applies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ConfigLevel {
    /// Set on one topic, such as `retention.ms`.
    Topic,
    /// Set on a broker or the cluster, such as `log.retention.ms`.
    Broker,
}

/// The values that a config takes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ConfigKind {
    /// `true` or `false`.
    Boolean,
    /// A 32-bit integer, at least this.
    Int(i32),
    /// A 64-bit integer, at least this.
    Long(i64),
    /// A number from 0 to 1.
    Ratio,
    /// One of these words.
    Choice(&'static [&'static str]),
    /// Some of these words, separated by commas.
    List(&'static [&'static str]),
    /// What [`ThrottledReplicas`] parses.
    Replicas,
}

/// One row of [`CONFIGS`].
#[derive(Debug)]
pub struct ConfigDef {
    /// Its name on a topic, if it can be set on one.
    pub topic_name: Option<&'static str>,
    /// Its name on a broker.
    pub broker_name: &'static str,
    /// The values it takes.
    pub kind: ConfigKind,
    /// Its value where nobody has set it.
    pub default: &'static str,
    /// What it does.
    pub doc: &'static str,
}

impl ConfigDef {
    /// Its name at `level`.
    pub fn name(&self, level: ConfigLevel) -> Option<&'static str> {
        match level {
            ConfigLevel::Topic => self.topic_name,
            ConfigLevel::Broker => Some(self.broker_name),
        }
    }

    /// Looks `name` up. The refusal of an unknown one names the nearest that is known.
    pub fn find(level: ConfigLevel, name: &str) -> Result<&'static ConfigDef, Refusal> {
        if let Some(def) = CONFIGS.iter().find(|def| def.name(level) == Some(name)) {
            return Ok(def);
        }
        let name = quotable(name);
        // Someone may have used the other level's name, so both count as spellings.
        let distance = |def: &&ConfigDef| {
            let spellings = def.topic_name.into_iter().chain([def.broker_name]);
            spellings.map(|known| strsim::damerau_levenshtein(known, name)).min()
        };
        let nearest = CONFIGS.iter().filter(|def| def.name(level).is_some()).min_by_key(distance);
        let nearest = nearest.and_then(|def| def.name(level)).unwrap_or_default();
        let level = if level == ConfigLevel::Topic { "topic" } else { "broker" };
        Err(invalid(format!("unknown {level} config {name:?}; the nearest is {nearest}")))
    }
}

/// Checks one entry and returns its value in canonical form.
pub fn check_config(level: ConfigLevel, name: &str, value: &str) -> Result<String, Refusal> {
    let kind = ConfigDef::find(level, name)?.kind;
    kind.canonical(value.trim()).ok_or_else(|| {
        invalid(format!("{name} cannot be {:?}: it takes {}", quotable(value), kind.expectation()))
    })
}

impl ConfigKind {
    fn canonical(self, value: &str) -> Option<String> {
        let is_long = self == Self::Replicas;
        if value.len() > if is_long { MAX_REPLICA_LIST_BYTES } else { MAX_CONFIG_TEXT_BYTES } {
            return None;
        }
        match self {
            Self::Boolean => value.to_lowercase().parse::<bool>().ok().map(|b| b.to_string()),
            Self::Int(min) => {
                value.parse::<i32>().ok().filter(|n| *n >= min).map(|n| n.to_string())
            }
            Self::Long(min) => {
                value.parse::<i64>().ok().filter(|n| *n >= min).map(|n| n.to_string())
            }
            Self::Ratio => {
                value.parse().is_ok_and(|n: f64| (0.0..=1.0).contains(&n)).then(|| value.to_owned())
            }
            Self::Choice(words) => words.contains(&value).then(|| value.to_owned()),
            Self::List(words) => {
                let items: Vec<_> = list_items(value).collect();
                items.iter().all(|item| words.contains(item)).then(|| items.join(","))
            }
            Self::Replicas => {
                let items: Vec<_> = list_items(value).collect();
                value.parse::<ThrottledReplicas>().is_ok().then(|| items.join(","))
            }
        }
    }

    fn expectation(self) -> String {
        match self {
            Self::Boolean => "true or false".into(),
            Self::Int(min) => format!("a whole number from {min} to {}", i32::MAX),
            Self::Long(min) => format!("a whole number of at least {min}"),
            Self::Ratio => "a number from 0 to 1".into(),
            Self::Choice(words) => format!("one of {}", words.join(", ")),
            Self::List(words) => format!("a comma-separated list of {}", words.join(", ")),
            Self::Replicas => {
                format!("* or PARTITION:NODE pairs with commas, in {MAX_REPLICA_LIST_BYTES} bytes")
            }
        }
    }
}

pub(crate) fn list_items(list: &str) -> impl Iterator<Item = &str> {
    list.split(',').map(str::trim).filter(|item| !item.is_empty())
}

pub(crate) fn invalid(message: String) -> Refusal {
    Refusal::new(ErrorCode::INVALID_CONFIG, message)
}

fn quotable(text: &str) -> &str {
    &text[..text.floor_char_boundary(MAX_CONFIG_TEXT_BYTES)]
}
