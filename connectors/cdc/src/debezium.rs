//! A Debezium connector's config, as our settings.

use std::collections::BTreeMap;

use millstream_connect::bad_setting;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use crate::Outcome;

/// Settings by key.
pub type Values = BTreeMap<String, String>;

const JSON_CONVERTER: &str = "org.apache.kafka.connect.json.JsonConverter";

/// Keys with the values that say what is done anyway.
const FIXED: [(&str, &[&str]); 16] = [
    ("bigint.unsigned.handling.mode", &["long"]),
    ("binary.handling.mode", &["bytes"]),
    ("decimal.handling.mode", &["precise"]),
    ("errors.tolerance", &["none"]),
    ("hstore.handling.mode", &["json"]),
    ("include.schema.changes", &["false"]),
    ("include.unknown.datatypes", &["false"]),
    ("interval.handling.mode", &["numeric"]),
    ("key.converter", &[JSON_CONVERTER]),
    ("key.converter.schemas.enable", &["false"]),
    ("plugin.name", &["pgoutput"]),
    ("provide.transaction.metadata", &["false"]),
    ("slot.drop.on.stop", &["false"]),
    ("time.precision.mode", &["adaptive"]),
    ("value.converter", &[JSON_CONVERTER]),
    ("value.converter.schemas.enable", &["false"]),
];

/// The starts of keys that tune Debezium's own workings, and change no event.
const MOOT: [&str; 9] = [
    "database.allowPublicKeyRetrieval",
    "errors.log.",
    "heartbeat.interval.ms",
    "max.batch.size",
    "max.queue.size",
    "poll.interval.ms",
    "schema.history.internal",
    "slot.failover",
    "snapshot.fetch.size",
];

/// A config whose keys are taken one by one.
#[derive(Debug)]
pub struct Translation {
    given: Values,
    ours: Values,
}

impl Translation {
    /// One from which nothing has been taken.
    pub fn new(given: Values) -> Self {
        Self { given, ours: Values::from([("value_format".into(), "debezium".into())]) }
    }

    /// The value of one of Debezium's keys, which counts as supported from then on.
    pub fn take(&mut self, key: &str) -> Option<String> {
        self.given.remove(key).filter(|value| !value.is_empty())
    }

    fn require(&mut self, key: &str) -> Outcome<String> {
        self.take(key).ok_or_else(|| bad_setting(key, "this setting is required"))
    }

    /// Sets one of our keys.
    pub fn set(&mut self, key: &str, value: impl Into<String>) {
        self.ours.insert(key.into(), value.into());
    }

    /// Gives our `key` the value of Debezium's `from`, or else its default there.
    pub fn carry(&mut self, from: &str, key: &str, default: Option<&str>) {
        let value = self.take(from).or(default.map(Into::into));
        self.ours.extend(value.map(|value| (key.into(), value)));
    }

    /// The one of `choices` that `key` has. The first is the default.
    pub fn choose<T: Copy>(&mut self, key: &str, choices: &[(&str, T)]) -> Outcome<T> {
        let Some(given) = self.take(key) else { return Ok(choices[0].1) };
        let chosen = choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(given.trim()));
        chosen.map(|&(_, it)| it).ok_or_else(|| {
            let known = Vec::from_iter(choices.iter().map(|&(name, _)| name)).join(", ");
            bad_setting(key, format_args!("{given:.80?} is not supported; it takes {known}"))
        })
    }

    /// Sets `url`. The database is `database.dbname` unless one is given.
    pub fn url(&mut self, scheme: &str, port: u16, database: Option<&str>, query: &str) -> Outcome {
        let escaped = |text: String| utf8_percent_encode(&text, NON_ALPHANUMERIC).to_string();
        let (host, user) = (self.require("database.hostname")?, self.require("database.user")?);
        let host =
            if host.contains(':') && !host.starts_with('[') { format!("[{host}]") } else { host };
        let database =
            database.map_or_else(|| self.require("database.dbname"), |it| Ok(it.into()))?;
        let password = self.take("database.password").unwrap_or_default();
        let port = self.take("database.port").unwrap_or(port.to_string());
        let [user, password, database] = [user, password, database].map(escaped);
        self.set("url", format!("{scheme}://{user}:{password}@{host}:{port}/{database}{query}"));
        Ok(())
    }

    fn patterns(&mut self, key: &str, suffix: &str) -> Vec<String> {
        let list = self.take(key).unwrap_or_default();
        let items = list.split(',').map(str::trim).filter(|it| !it.is_empty());
        items.map(|expression| format!("/(?:{expression}){suffix}/")).collect()
    }

    /// Takes the keys that every connector has, and refuses any that is left. `schema` is the word
    /// for what holds tables.
    pub fn finish(mut self, schema: &str) -> Outcome<Values> {
        let prefix = self.require("topic.prefix")?;
        self.set("topic_prefix", prefix);
        let mut excluded = self.patterns("table.exclude.list", "");
        excluded.extend(self.patterns(&format!("{schema}.exclude.list"), r"\..*"));
        let tables = Some(self.patterns("table.include.list", "")).filter(|it| !it.is_empty());
        for (key, patterns) in [
            ("exclude_tables", excluded),
            ("tables", tables.unwrap_or(vec!["*.*".into()])),
            ("schemas", self.patterns(&format!("{schema}.include.list"), "")),
            ("columns", self.patterns("column.include.list", "")),
            ("exclude_columns", self.patterns("column.exclude.list", "")),
        ] {
            self.set(key, serde_json::json!(patterns).to_string());
        }
        self.carry("tombstones.on.delete", "tombstones", None);
        self.carry("snapshot.max.threads", "snapshot_connections", Some("1"));
        let truncates = self.choose("skipped.operations", &[("t", "false"), ("none", "true")])?;
        self.set("truncates", truncates);
        let (copies, skips) = (("snapshot", "true"), ("snapshot", "false"));
        let again = ("copy_after_gap", "true");
        let modes =
            [("initial", copies), ("no_data", skips), ("never", skips), ("when_needed", again)];
        let (key, value) = self.choose("snapshot.mode", &modes)?;
        self.set(key, value);

        let mut unsupported = Vec::new();
        for (key, value) in std::mem::take(&mut self.given) {
            let fixed = FIXED.iter().find(|(name, _)| *name == key).map(|&(_, values)| values);
            match (key.strip_prefix("topic.creation.default."), fixed) {
                (Some(_), _) if value == "-1" && !key.contains("retention") => {}
                (Some("partitions"), _) => self.set("new_topics.partitions", value),
                (Some("replication.factor"), _) => self.set("new_topics.replicas", value),
                (Some(config), _) => self.set(&format!("new_topics.config.{config}"), value),
                (_, Some(values)) if values.iter().any(|it| it.eq_ignore_ascii_case(&value)) => {}
                (_, Some(values)) => unsupported.push((key, format!(" other than {}", values[0]))),
                _ if MOOT.iter().any(|start| key.starts_with(start)) => {}
                _ => unsupported.push((key, String::new())),
            }
        }
        let Some((first, _)) = unsupported.first() else { return Ok(self.ours) };
        let all =
            Vec::from_iter(unsupported.iter().map(|(key, which)| format!("{key:.100}{which}")));
        Err(bad_setting(first, format_args!("not supported: {}", all.join(", "))))
    }
}
