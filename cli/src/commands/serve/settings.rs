//! A broker's settings by name, from a file, the environment and flags, in rising priority.

use std::collections::BTreeMap;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::Duration;

use millstream_broker::BrokerConfig;
use millstream_client::SECURITY_VARIABLES;
use millstream_cluster::config::{CONFIGS, ConfigLevel, check_config};
use millstream_protocol::NodeId;

use super::peers::{self, Peers};
use super::protection::{self, Protection};

const VARIABLE_PREFIX: &str = "MILLSTREAM_";
/// Variables that mean something else, to this command or to the others.
const OTHER_VARIABLES: [&str; 7] =
    ["LOG", "LOG_FORMAT", "LOG_LEVEL", "CONFIG", "TIMEOUT", "REGISTRY", "REGISTRY_CA"];
const MAX_FILE_BYTES: u64 = 1 << 20;
const MAX_RACK_BYTES: usize = 255;
/// The settings that have flags of their own.
const FLAGGED: [&str; 9] = [
    "data",
    "http",
    "listen",
    "advertise",
    "node.id",
    "rack",
    "peers",
    "peer.listen",
    "peer.advertise",
];
pub(super) const DEFAULT_LISTENER: &str = "default";

/// A number that is fixed while the broker runs.
struct Fixed {
    name: &'static str,
    minimum: u32,
    get: fn(&BrokerConfig) -> u128,
    set: fn(&mut BrokerConfig, u32),
}

macro_rules! fixed {
    ($($name:literal, $minimum:literal, $unit:ident, $($field:ident).+;)*) => {
        &[$(Fixed {
            name: $name,
            minimum: $minimum,
            get: |config| fixed!(@get $unit, config.$($field).+),
            set: |config, number| config.$($field).+ = fixed!(@set $unit, number),
        }),*]
    };
    (@get count, $value:expr) => { $value as u128 };
    (@get ms, $value:expr) => { $value.as_millis() };
    (@get minutes, $value:expr) => { ($value.as_secs() / 60).into() };
    (@set count, $number:expr) => { $number as usize };
    (@set ms, $number:expr) => { Duration::from_millis($number.into()) };
    (@set minutes, $number:expr) => { Duration::from_mins($number.into()) };
}

static FIXED: &[Fixed] = fixed! {
    "broker.session.timeout.ms", 1000, ms, replication.session_timeout;
    "connections.max.idle.ms", 1, ms, network.idle_timeout;
    "fetch.max.bytes", 1024, count, max_fetch_bytes;
    "group.consumer.heartbeat.interval.ms", 1, ms, groups.consumer_heartbeat_interval;
    "group.consumer.session.timeout.ms", 1, ms, groups.consumer_session_timeout;
    "group.initial.rebalance.delay.ms", 0, ms, groups.initial_rebalance_delay;
    "group.max.session.timeout.ms", 1, ms, groups.max_session_timeout;
    "group.max.size", 1, count, groups.max_members;
    "group.min.session.timeout.ms", 1, ms, groups.min_session_timeout;
    "log.cleaner.dedupe.buffer.size", 1024, count, max_key_map_bytes;
    "log.retention.check.interval.ms", 1, ms, maintenance_interval;
    "login.max.request.bytes", 1024, count, network.max_login_request_bytes;
    "login.timeout.ms", 100, ms, network.login_timeout;
    "max.connections", 1, count, network.max_connections;
    "max.partitions", 1, count, limits.max_partitions;
    "max.producers.per.partition", 1, count, max_producers_per_partition;
    "max.unsent.bytes", 0, count, max_unsent_bytes;
    "message.max.decompressed.bytes", 1024, count, max_decompressed_bytes;
    "num.io.threads", 1, count, max_io_threads;
    "offset.metadata.max.bytes", 0, count, groups.max_offset_metadata_bytes;
    "offsets.retention.minutes", 1, minutes, groups.offsets_retention;
    "producer.id.expiration.ms", 1, ms, producer_id_expiration;
    "replica.lag.time.max.ms", 1000, ms, replication.max_lag;
    "socket.request.max.bytes", 1024, count, network.max_request_bytes;
    "transaction.max.timeout.ms", 1, ms, transactions.max_timeout;
    "transactional.id.expiration.ms", 1, ms, transactions.id_expiration;
};

/// Kafka's names for a default in a coarser unit, with the name in milliseconds and their ratio.
const COARSE: [(&str, &str, i64); 4] = [
    ("log.retention.hours", "log.retention.ms", 3_600_000),
    ("log.retention.minutes", "log.retention.ms", 60_000),
    ("log.roll.hours", "log.roll.ms", 3_600_000),
    ("log.roll.jitter.hours", "log.roll.jitter.ms", 3_600_000),
];

/// `HOST:PORT` by listener name.
pub(super) type Addresses = BTreeMap<String, String>;

pub(super) struct Settings {
    pub(super) data: PathBuf,
    pub(super) listen: Addresses,
    pub(super) advertise: Addresses,
    pub(super) node_id: Option<NodeId>,
    pub(super) rack: Option<String>,
    pub(super) peers: Peers,
    pub(super) peer_listen: Option<String>,
    pub(super) peer_advertise: Option<String>,
    pub(super) http: Option<String>,
    pub(super) protection: Protection,
    pub(super) broker: BrokerConfig,
    /// The finest unit that each default has been given in. As in Kafka, that one wins.
    units: BTreeMap<String, i64>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            data: crate::connection::DEFAULT_DIRECTORY.into(),
            listen: [(DEFAULT_LISTENER.into(), "127.0.0.1:9092".into())].into(),
            advertise: Addresses::new(),
            node_id: None,
            rack: None,
            peers: Peers::new(),
            peer_listen: None,
            peer_advertise: None,
            http: None,
            protection: Protection::default(),
            broker: BrokerConfig::default(),
            units: BTreeMap::new(),
        }
    }
}

impl Settings {
    pub(super) fn set(&mut self, name: &str, value: &str) -> Result<(), String> {
        if let Some(fixed) = FIXED.iter().find(|fixed| fixed.name == name) {
            let Fixed { minimum, set, .. } = *fixed;
            let number = value.trim().parse().ok().filter(|number| *number >= minimum);
            let range = format!("a whole number from {minimum} to {}", u32::MAX);
            let number = number.ok_or(format!("{name} cannot be {value:?}: it takes {range}"))?;
            set(&mut self.broker, number);
            return Ok(());
        }
        if let Some((_, in_ms, unit)) = COARSE.iter().find(|(coarse, ..)| *coarse == name) {
            let number = value.trim().parse::<i32>().ok().filter(|number| *number >= -1);
            let number =
                number.ok_or(format!("{name} cannot be {value:?}: it takes a whole number"))?;
            let millis = (i64::from(number) * unit).max(-1).to_string();
            return self.set_default(in_ms, &millis, *unit).map_err(|why| format!("{name}: {why}"));
        }
        let unless_empty = || Some(value.trim().to_owned()).filter(|value| !value.is_empty());
        match name {
            "data" if value.is_empty() => return Err("data cannot be empty".into()),
            "data" => self.data = value.into(),
            "listen" => self.listen = addresses(value)?,
            "advertise" => self.advertise = addresses(value)?,
            "node.id" => self.node_id = Some(peers::parse_node_id(value)?),
            "rack" if value.len() > MAX_RACK_BYTES => {
                return Err(format!("a rack's name has at most {MAX_RACK_BYTES} bytes"));
            }
            "rack" => self.rack = unless_empty(),
            "peers" => self.peers = peers::parse(value)?,
            "peer.listen" => self.peer_listen = unless_empty(),
            "peer.advertise" => self.peer_advertise = unless_empty(),
            "http" => self.http = unless_empty(),
            _ if protection::NAMES.contains(&name) => self.protection.set(name, value)?,
            _ if names().any(|known| known == name) => self.set_default(name, value, 1)?,
            _ => return Err(format!("unknown setting {name:?}; the nearest is {}", nearest(name))),
        }
        Ok(())
    }

    fn set_default(&mut self, name: &str, value: &str, unit: i64) -> Result<(), String> {
        let value =
            check_config(ConfigLevel::Broker, name, value).map_err(|error| error.message)?;
        if self.units.get(name).is_none_or(|finest| unit <= *finest) {
            self.units.insert(name.into(), unit);
            self.broker.defaults.insert(name.into(), value);
        }
        Ok(())
    }

    pub(super) fn read_file(&mut self, path: &Path) -> Result<(), String> {
        let mut text = String::new();
        std::fs::File::open(path)
            .map(|file| encoding_rs_io::DecodeReaderBytes::new(file).take(MAX_FILE_BYTES + 1))
            .and_then(|mut file| file.read_to_string(&mut text))
            .map_err(|error| format!("cannot read {}: {error}", path.display()))?;
        self.read_toml(&text).map_err(|problem| format!("{}: {problem}", path.display()))
    }

    fn read_toml(&mut self, text: &str) -> Result<(), String> {
        if text.len() as u64 > MAX_FILE_BYTES {
            return Err(format!("it is larger than the limit of {MAX_FILE_BYTES} bytes"));
        }
        let table = text.parse::<toml::Table>().map_err(|error| {
            let before = &text.as_bytes()[..error.span().map_or(0, |span| span.start)];
            format!("line {}: {}", memchr::memchr_iter(b'\n', before).count() + 1, error.message())
        })?;
        table.iter().try_for_each(|(name, value)| self.set_toml(name, value))
    }

    /// `num.partitions = 3` is a nested table to TOML, and one dotted name here.
    fn set_toml(&mut self, name: &str, value: &toml::Value) -> Result<(), String> {
        match value.as_table().filter(|_| !matches!(name, "listen" | "advertise" | "auth")) {
            Some(table) => table
                .iter()
                .try_for_each(|(rest, value)| self.set_toml(&format!("{name}.{rest}"), value)),
            None => self.set(name, &as_text(value)),
        }
    }

    /// Applies the `MILLSTREAM_*` variables, and returns warnings about unknown ones.
    pub(super) fn read_environment(
        &mut self,
        variables: impl Iterator<Item = (String, String)>,
    ) -> Result<Vec<String>, String> {
        let mut warnings = Vec::new();
        for (variable, value) in variables {
            let Some(rest) = variable.strip_prefix(VARIABLE_PREFIX) else { continue };
            let name = rest.to_lowercase().replace('_', ".");
            // Kubernetes defines these for a service that is called millstream.
            let is_service_link = rest.split('_').any(|word| matches!(word, "SERVICE" | "PORT"));
            if names().any(|known| known == name) {
                self.set(&name, &value).map_err(|problem| format!("{variable}: {problem}"))?;
            } else if !is_service_link
                && !OTHER_VARIABLES.contains(&rest)
                && !SECURITY_VARIABLES.contains(&rest)
            {
                let nearest = nearest(&name).to_uppercase().replace('.', "_");
                warnings.push(format!(
                    "ignoring {variable}; the nearest setting is {VARIABLE_PREFIX}{nearest}"
                ));
            }
        }
        Ok(warnings)
    }
}

fn names() -> impl Iterator<Item = &'static str> {
    let defaults = CONFIGS.iter().map(|config| config.broker_name).chain(COARSE.map(|row| row.0));
    FLAGGED.into_iter().chain(protection::NAMES).chain(FIXED.iter().map(|f| f.name)).chain(defaults)
}

fn nearest(name: &str) -> &'static str {
    let as_topic_config = CONFIGS.iter().find(|config| config.topic_name == Some(name));
    let closest = names().min_by_key(|known| strsim::damerau_levenshtein(known, name));
    as_topic_config.map(|config| config.broker_name).or(closest).unwrap_or_default()
}

/// A value as a flag would spell it.
fn as_text(value: &toml::Value) -> String {
    let parts: Vec<String> = match value {
        toml::Value::String(text) => return text.clone(),
        toml::Value::Array(items) => items.iter().map(as_text).collect(),
        toml::Value::Table(table) => {
            table.iter().map(|(name, value)| format!("{name}={}", as_text(value))).collect()
        }
        other => return other.to_string(),
    };
    parts.join(",")
}

/// Parses `[NAME=]HOST:PORT,…`.
fn addresses(list: &str) -> Result<Addresses, String> {
    let mut addresses = Addresses::new();
    for entry in list.split(',').map(str::trim) {
        let (name, address) = entry.split_once('=').unwrap_or((DEFAULT_LISTENER, entry));
        if addresses.insert(name.into(), address.into()).is_some() {
            return Err(format!("two listeners are called {name:?}: write each as NAME=HOST:PORT"));
        }
    }
    Ok(addresses)
}

/// Every setting, and the default of each that has one of Kafka's names.
pub(super) fn reference() -> String {
    let config = BrokerConfig::default();
    let fixed = FIXED.iter().map(|fixed| (fixed.name, (fixed.get)(&config).to_string()));
    let defaults = CONFIGS.iter().map(|config| (config.broker_name, config.default.to_owned()));
    let by_size = [
        ("default.replication.factor", "the number of nodes, up to 3"),
        ("min.insync.replicas", "2 for three replicas or more, and otherwise 1"),
    ];
    let settings: BTreeMap<_, _> =
        fixed.chain(defaults).chain(by_size.map(|(name, it)| (name, it.into()))).collect();
    let lines = settings.iter().map(|(name, default)| format!("\n  {name} = {default}"));
    let others = Vec::from_iter(names().filter(|name| !settings.contains_key(name))).join(", ");
    format!(
        "Settings, with their defaults:{}\n\nOther settings: {others}",
        String::from_iter(lines)
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn dotted_quoted_and_nested_names_are_the_same() {
        let mut settings = Settings::default();
        let text = r#"
            num.partitions = 3
            "log.cleanup.policy" = ["compact", "delete"]
            listen = { inside = "0.0.0.0:1", outside = "[::]:2" }
            [group]
            max.size = 9
        "#;
        settings.read_toml(text).unwrap();
        assert_eq!(settings.broker.defaults["num.partitions"], "3");
        assert_eq!(settings.broker.defaults["log.cleanup.policy"], "compact,delete");
        assert_eq!(settings.listen, addresses("outside=[::]:2,inside=0.0.0.0:1").unwrap());
        assert_eq!(settings.broker.groups.max_members, 9);
    }

    #[test]
    fn hours_and_minutes_count_unless_a_finer_unit_is_given() {
        for (given, expected) in [
            (&[("hours", "2")][..], "7200000"),
            (&[("hours", "-1")], "-1"),
            (&[("minutes", "1"), ("hours", "2")], "60000"),
            (&[("hours", "2"), ("ms", "5"), ("minutes", "1")], "5"),
        ] {
            let mut settings = Settings::default();
            for (unit, value) in given {
                settings.set(&format!("log.retention.{unit}"), value).unwrap();
            }
            assert_eq!(settings.broker.defaults["log.retention.ms"], expected);
        }
    }

    #[test]
    fn mistakes_are_named_with_their_fix() {
        for (text, advice) in [
            ("lisen = 'a:1'", "the nearest is listen"),
            ("segment.ms = 1", "the nearest is log.roll.ms"),
            ("max.connections = 0", "a whole number from 1 to"),
            ("auto.create.topics.enable = 'no'", "true or false"),
            ("listen = ['a:1', 'b:2']", "NAME=HOST:PORT"),
            ("\ndata = /var", "line 2: "),
        ] {
            let problem = Settings::default().read_toml(text).unwrap_err();
            assert!(problem.contains(advice), "{problem}");
        }
    }

    #[test]
    fn variables_set_settings_and_only_likely_mistakes_are_reported() {
        let mut settings = Settings::default();
        let variables = ["NUM_PARTITIONS", "NUM_PARTITION", "PORT_9092_TCP", "LOG"]
            .map(|rest| (format!("{VARIABLE_PREFIX}{rest}"), "6".to_owned()));
        let warnings = settings.read_environment(variables.into_iter()).unwrap();
        assert_eq!(settings.broker.defaults["num.partitions"], "6");
        assert_eq!(warnings.len(), 1);
        assert!(warnings[0].ends_with("is MILLSTREAM_NUM_PARTITIONS"), "{warnings:?}");
    }
}
