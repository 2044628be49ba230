//! A response as a tree of named fields, without what is bound to differ between two brokers.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Debug;

use regex_lite::{Captures, Regex};

use super::peer::wall_ms;

/// An element of a list goes by the first of these that it has, because Kafka lists most things in
/// the order of a hash table.
const IDENTIFYING_FIELDS: [&str; 14] = [
    "name",
    "topic",
    "topic_name",
    "resource_name",
    "group_id",
    "transactional_id",
    "key",
    "api_key",
    "partition_index",
    "partition",
    "index",
    "member_id",
    "producer_id",
    "topic_id",
];
const ORDERED_LISTS: [&str; 3] = ["synonyms", "batches", "aborted_transactions"];
/// Prose. Each broker has its own words, and Kafka often has none.
const PROSE_FIELDS: [&str; 3] = ["error_message", "batch_index_error_message", "documentation"];
/// Facts about one installation. Only whether they are given is compared.
const LOCAL_FIELDS: [&str; 5] =
    ["cluster_id", "log_dir", "total_bytes", "usable_bytes", "finalized_features_epoch"];
const NOT_GIVEN: [&str; 4] = ["None", "\"\"", "-1", NIL_ID];
const NIL_ID: &str = "00000000-0000-0000-0000-000000000000";
const DAY_MS: i64 = 86_400_000;

#[derive(Debug, PartialEq)]
pub(super) enum Answer {
    Value(String),
    Fields(BTreeMap<String, Answer>),
}

impl Answer {
    /// One line for each, which reads `path: Kafka's | ours`.
    pub(super) fn differences(&self, ours: &Self) -> Vec<String> {
        let mut lines = Vec::new();
        collect_differences("", Some(self), Some(ours), &mut lines);
        lines
    }
}

fn collect_differences(
    path: &str,
    kafka: Option<&Answer>,
    ours: Option<&Answer>,
    lines: &mut Vec<String>,
) {
    if let (Some(Answer::Fields(kafka)), Some(Answer::Fields(ours))) = (kafka, ours) {
        for name in kafka.keys().chain(ours.keys()).collect::<BTreeSet<_>>() {
            let dot = if path.is_empty() || name.starts_with('[') { "" } else { "." };
            let path = format!("{path}{dot}{name}");
            collect_differences(&path, kafka.get(name), ours.get(name), lines);
        }
    } else if kafka != ours {
        let [kafka, ours] = [kafka, ours].map(|answer| match answer {
            Some(Answer::Value(value)) => value,
            Some(Answer::Fields(_)) => "present",
            None => "absent",
        });
        let path = if path.is_empty() { "response" } else { path };
        lines.push(format!("{path}: {kafka} | {ours}"));
    }
}

/// Reads one broker's responses to one script.
pub(super) struct Normalizer {
    prefix: String,
    address: String,
    started_ms: i64,
    uuid: Regex,
    /// Ids that the broker made up, in the order of their first appearance.
    ids: Vec<String>,
}

impl Normalizer {
    pub(super) fn new(prefix: &str, address: &str, started_ms: i64) -> Self {
        let uuid = Regex::new("[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}").unwrap();
        Self { prefix: prefix.into(), address: address.into(), started_ms, uuid, ids: Vec::new() }
    }

    pub(super) fn read(&mut self, response: &dyn Debug) -> Answer {
        let text = format!("{response:#?}").replace(&self.prefix, "");
        let mut lines = text.lines().map(|line| line.trim().trim_end_matches(','));
        let first = lines.next().unwrap();
        self.parse("", first, &mut lines)
    }

    fn parse<'a>(
        &mut self,
        field: &str,
        text: &str,
        lines: &mut impl Iterator<Item = &'a str>,
    ) -> Answer {
        let closer = match text.chars().last() {
            Some('{') => "}",
            Some('[') => "]",
            Some('(') => ")",
            _ if text == "[]" => return Answer::Fields(BTreeMap::new()),
            _ => return Answer::Value(self.value(field, text)),
        };
        let mut children = Vec::new();
        while let Some(line) = lines.next().filter(|line| *line != closer) {
            let (name, text) =
                if closer == "}" { line.split_once(": ").unwrap() } else { (field, line) };
            children.push((name.to_owned(), self.parse(name, text, lines)));
        }
        match closer {
            ")" => children.remove(0).1,
            "]" => list(field, children.into_iter().map(|(_, element)| element)),
            _ => {
                children.retain(|(name, _)| !PROSE_FIELDS.contains(&name.as_str()));
                Answer::Fields(children.into_iter().collect())
            }
        }
    }

    fn value(&mut self, field: &str, text: &str) -> String {
        let (host, port) = self.address.rsplit_once(':').unwrap();
        let since_start = text.parse().map(|ms: i64| ms.saturating_sub(self.started_ms));
        match (field, since_start) {
            _ if NOT_GIVEN.contains(&text) => text.into(),
            _ if LOCAL_FIELDS.contains(&field) => "<given>".into(),
            ("host", _) if text.trim_matches('"') == host => "<own>".into(),
            ("port", _) if text == port => "<own>".into(),
            // Scripts take it from an earlier answer, or use 0 for one that no producer has.
            ("producer_id", _) if text != "0" => alias(&mut self.ids, text),
            (_, Ok(ms)) if (0..=wall_ms() - self.started_ms).contains(&ms) => "<now>".into(),
            (_, Ok(ms)) if ms.abs() <= DAY_MS => format!("<start>{ms:+}"),
            _ => self.uuid.replace_all(text, |id: &Captures| alias(&mut self.ids, &id[0])).into(),
        }
    }
}

fn alias(ids: &mut Vec<String>, id: &str) -> String {
    let known = ids.iter().position(|known| known == id);
    let number = known.unwrap_or_else(|| {
        ids.push(id.into());
        ids.len() - 1
    });
    format!("<id {number}>")
}

fn list(field: &str, elements: impl Iterator<Item = Answer>) -> Answer {
    let mut keyed = BTreeMap::new();
    for (position, element) in elements.enumerate() {
        let identity = match &element {
            _ if ORDERED_LISTS.contains(&field) => None,
            Answer::Value(value) => Some(value),
            Answer::Fields(fields) => {
                IDENTIFYING_FIELDS.iter().find_map(|name| match fields.get(*name)? {
                    Answer::Value(value) if !NOT_GIVEN.contains(&value.as_str()) => Some(value),
                    _ => None,
                })
            }
        };
        let name = identity.map_or(format!("#{position}"), |it| it.trim_matches('"').into());
        let mut key = format!("[{name}]");
        while keyed.contains_key(&key) {
            key.push('\'');
        }
        keyed.insert(key, element);
    }
    Answer::Fields(keyed)
}

#[test]
fn ids_and_order_are_ignored_and_all_else_is_compared() {
    use millstream_protocol::messages::{MetadataResponse, MetadataResponseTopic};
    let read = |topics: [(&str, u128, bool); 2]| {
        let topics = topics.map(|(name, id, is_internal)| {
            let (name, topic_id) = (Some(name.into()), uuid::Uuid::from_u128(id));
            with!(MetadataResponseTopic { name, topic_id, is_internal })
        });
        Normalizer::new("p-", "host:1", wall_ms())
            .read(&with!(MetadataResponse { topics: topics.into() }))
    };
    let kafka = read([("p-a", 1, false), ("p-b", 0, false)]);
    assert_eq!(kafka, read([("p-b", 0, false), ("p-a", 7, false)]));
    assert_eq!(
        kafka.differences(&read([("p-a", 1, true), ("p-c", 0, false)])),
        [
            "topics[a].is_internal: false | true",
            "topics[b]: present | absent",
            "topics[c]: absent | present"
        ]
    );
}
