//! Conversions between the client's types and the integers and nested lists of Kafka's messages.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use millstream_protocol::{IsolationLevel, NodeId, Offset, PartitionId, TopicPartition};

/// Nests per-partition entries under their topics, as requests list them.
pub(crate) fn by_topic<'a, V, P, T>(
    entries: impl IntoIterator<Item = (&'a TopicPartition, V)>,
    mut partition: impl FnMut(i32, V) -> P,
    mut topic: impl FnMut(String, Vec<P>) -> T,
) -> Vec<T> {
    let mut topics = BTreeMap::<&str, Vec<P>>::new();
    for (key, value) in entries {
        topics.entry(&key.topic).or_default().push(partition(key.partition.0 as i32, value));
    }
    topics.into_iter().map(|(name, partitions)| topic(name.to_owned(), partitions)).collect()
}

/// Lists partition numbers under their topics.
pub(crate) fn indexes_by_topic<'a, T>(
    partitions: impl IntoIterator<Item = &'a TopicPartition>,
    topic: impl FnMut(String, Vec<i32>) -> T,
) -> Vec<T> {
    by_topic(partitions.into_iter().map(|partition| (partition, ())), |index, ()| index, topic)
}

/// The inverse of [`by_topic`], for responses.
pub(crate) fn by_partition<T, P>(
    topics: Vec<T>,
    split: impl Fn(T) -> (String, Vec<P>),
    index: impl Fn(&P) -> i32,
) -> Vec<(TopicPartition, P)> {
    let mut entries = Vec::new();
    for (name, partitions) in topics.into_iter().map(split) {
        let name = Arc::<str>::from(name);
        entries.extend(partitions.into_iter().map(|entry| {
            (
                TopicPartition {
                    topic: name.clone(),
                    partition: PartitionId(index(&entry) as u32),
                },
                entry,
            )
        }));
    }
    entries
}

/// The inverse of [`indexes_by_topic`].
pub(crate) fn listed_partitions<T>(
    topics: Vec<T>,
    split: impl Fn(T) -> (String, Vec<i32>),
) -> impl Iterator<Item = TopicPartition> {
    by_partition(topics, split, |index| *index).into_iter().map(|(partition, _)| partition)
}

pub(crate) fn offset(wire: i64) -> Option<Offset> {
    u64::try_from(wire).ok().map(Offset)
}

/// Saturates, because negative offsets are sentinels: -1 would delete every record.
pub(crate) fn from_offset(offset: Offset) -> i64 {
    saturating(offset.0, i64::MAX)
}

pub(crate) fn node(wire: i32) -> Option<NodeId> {
    u32::try_from(wire).ok().map(NodeId)
}

pub(crate) fn nodes(wire: Vec<i32>) -> Vec<NodeId> {
    wire.into_iter().filter_map(node).collect()
}

pub(crate) fn from_node(node: NodeId) -> i32 {
    saturating(node.0, i32::MAX)
}

pub(crate) fn millis(duration: Duration) -> i32 {
    saturating(duration.as_millis(), i32::MAX)
}

pub(crate) fn saturating<T>(value: impl TryInto<T>, max: T) -> T {
    value.try_into().unwrap_or(max)
}

pub(crate) fn isolation(level: IsolationLevel) -> i8 {
    i8::from(level == IsolationLevel::ReadCommitted)
}
