//! How many tasks each section has, and whether the topics that meet in one fit together.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use bytes::Bytes;
use millstream_client::{Client, FetcherOptions, partition_for_key};
use millstream_core::Error;
use millstream_log::topics::{self, Stretch};
use millstream_protocol::{Offset, PartitionId};

use crate::plan::{Meeting, Plan, invalid};

/// How much of a topic is looked at: its last offsets, in its first partitions.
const SAMPLE_OFFSETS: u64 = 100;
const SAMPLE_PARTITIONS: usize = 8;

/// So many keys are not all where murmur2 would put them by chance.
const CONVINCING_KEYS: usize = 32;

/// A section has as many tasks as its inputs have partitions. A new repartition topic takes the
/// size of the topics beside it, or else of the widest section that writes to it.
pub(super) async fn count_tasks(
    client: &Client,
    app: &str,
    plan: &Plan,
) -> Result<Vec<u32>, Error> {
    let mut tasks = Vec::new();
    for section in &plan.sections {
        let mut sized = Vec::new();
        for input in &section.inputs {
            let found = match input.is_repartition {
                true => topics::find(client, &input.topic).await?,
                false => Some(client.describe_topic(&input.topic).await?),
            };
            sized.extend(found.map(|topic| (input, topic.partition_count())));
        }
        sized.sort_by_key(|(input, _)| input.is_repartition);
        if let Some([(first, ours), (second, theirs)]) =
            sized.array_windows().find(|[a, b]| a.1 != b.1)
        {
            let advice = match second.is_repartition {
                true => format!("rebuild the app with `millstream app reset {app}`"),
                false => "`repartition` one of them".to_owned(),
            };
            return Err(invalid(format!(
                "{} has {ours} partitions and {} has {theirs}, but topics that are read together \
                 need the same number; {advice}",
                first.topic, second.topic,
            )));
        }
        tasks.push(sized.first().map(|&(_, count)| count));
    }
    // In a cycle, a section's writers can come after it.
    for (index, section) in plan.sections.iter().enumerate().cycle().take(tasks.len().pow(2)) {
        let writes =
            |writer: usize| section.inputs.iter().any(|it| plan.sections[writer].writes(&it.topic));
        let widest = (0..tasks.len()).filter(|&it| writes(it)).filter_map(|it| tasks[it]).max();
        tasks[index] = tasks[index].or(widest);
    }
    Ok(tasks.into_iter().map(|count| count.expect("every pipeline begins at a topic")).collect())
}

/// Some of a topic's latest keys, each with its partition.
struct Sample<'a> {
    topic: &'a Arc<str>,
    keys: HashMap<Bytes, PartitionId>,
    /// A partition with a key that murmur2 would put elsewhere.
    misplaced: Option<PartitionId>,
}

async fn sample<'a>(client: &Client, topic: &'a Arc<str>) -> Result<Sample<'a>, Error> {
    let partitions = topics::partitions(client, topic).await?;
    let fetcher = client.fetcher(FetcherOptions::default());
    let readable: BTreeMap<_, _> = topics::readable(client, &partitions).await?;
    let mut sample = Sample { topic, keys: HashMap::new(), misplaced: None };
    for (at, range) in readable.into_iter().take(SAMPLE_PARTITIONS) {
        let tail = range.start.max(Offset(range.end.0.saturating_sub(SAMPLE_OFFSETS)))..range.end;
        let mut records = Stretch::new(&fetcher, &at, tail);
        while let Some(record) = records.next().await? {
            let Some(key) = record.key else { continue };
            if partition_for_key(&key, partitions.len() as u32) != at.partition {
                sample.misplaced = Some(at.partition);
            }
            sample.keys.insert(key, at.partition);
        }
    }
    Ok(sample)
}

/// Refuses topics whose latest records show that equal keys would not meet.
pub(super) async fn check_meeting(client: &Client, meeting: &Meeting) -> Result<(), Error> {
    let mut samples = Vec::new();
    for topic in &meeting.topics {
        samples.push(sample(client, topic).await?);
    }
    let is_murmur2 = |it: &Sample<'_>| it.misplaced.is_none() && it.keys.len() >= CONVINCING_KEYS;
    let needs_murmur2 = meeting.has_exchange || samples.iter().any(is_murmur2);
    for (index, sample) in samples.iter().enumerate() {
        let topic = sample.topic;
        if let Some(partition) = sample.misplaced.filter(|_| needs_murmur2) {
            return Err(invalid(format!(
                "{topic} has keys in partition {partition} that Java's partitioner, murmur2, puts \
                 elsewhere, so they would not meet their partners; `repartition` it in the app"
            )));
        }
        let disagrees = |other: &&Sample<'_>| {
            sample.keys.iter().any(|(key, here)| other.keys.get(key).is_some_and(|it| it != here))
        };
        if let Some(Sample { topic: other, .. }) = samples[..index].iter().find(disagrees) {
            return Err(invalid(format!(
                "{other} and {topic} have the same key in different partitions, so it would not \
                 meet itself; `repartition` both in the app"
            )));
        }
    }
    Ok(())
}
