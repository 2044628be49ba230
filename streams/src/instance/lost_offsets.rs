//! Refuses to read an input afresh when the app's state has already counted records of it.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::sync::Arc;

use millstream_client::{Client, FetcherOptions, OffsetSpec};
use millstream_core::Error;

use super::topics::Topics;
use crate::plan::{Plan, invalid};

pub(crate) fn would_count_twice(app: &str, input: impl Display) -> Error {
    invalid(format!(
        "the app {app} has state, but its group has no offset in {input}, so records would count \
         twice; start it afresh with `millstream app reset {app}`, or give it a new name"
    ))
}

/// Runs before any task does, since those upstream of the state would commit at once.
pub(super) async fn check(
    client: &Client,
    app: &str,
    plan: &Plan,
    topics: &Topics,
) -> Result<(), Error> {
    let committed = client.committed_offsets(app, None).await?;
    let has_offsets: BTreeSet<_> = committed.keys().map(|at| &at.topic).collect();
    for (index, section) in plan.sections.iter().enumerate() {
        if section.inputs.iter().any(|input| has_offsets.contains(&input.topic))
            || !has_fed_state(client, plan, index).await?
        {
            continue;
        }
        // Another instance may have made its first commit meanwhile.
        let inputs = section.inputs.iter().flat_map(|input| topics.partitions(index, &input.topic));
        let settled = client.stable_committed_offsets(app, &Vec::from_iter(inputs)).await;
        if settled?.is_empty() {
            return Err(would_count_twice(app, &section.inputs[0].topic));
        }
    }
    Ok(())
}

/// Whether something that the section at `index` wrote is in a store, or on its way to one.
async fn has_fed_state(
    client: &Client,
    plan: &Plan,
    index: usize,
) -> millstream_client::Result<bool> {
    let section = &plan.sections[index];
    for store in &section.stores {
        if contents(client, &store.changelog).await? == Contents::Records {
            return Ok(true);
        }
    }
    for topic in &section.repartition_outputs {
        let reader = plan.reader_of(topic);
        let has_fed = match contents(client, topic).await? {
            Contents::Records => plan.sections[reader..].iter().any(|it| !it.stores.is_empty()),
            Contents::Trimmed => Box::pin(has_fed_state(client, plan, reader)).await?,
            Contents::Nothing => false,
        };
        if has_fed {
            return Ok(true);
        }
    }
    Ok(false)
}

#[derive(PartialEq)]
enum Contents {
    /// Nothing has been committed to it, though aborted records may take up offsets.
    Nothing,
    Trimmed,
    Records,
}

async fn contents(client: &Client, topic: &Arc<str>) -> millstream_client::Result<Contents> {
    let partitions: Vec<_> = client.describe_topic(topic).await?.topic_partitions().collect();
    let firsts = client.list_offsets(&partitions, OffsetSpec::Earliest).await?;
    let ends = client.list_offsets(&partitions, OffsetSpec::LatestStable).await?;
    let fetcher = client.fetcher(FetcherOptions::default());
    for (partition, &first) in firsts.iter().filter(|&(at, first)| *first < ends[at]) {
        let mut reader = fetcher.read(partition.clone(), first);
        while reader.position() < ends[partition] {
            match reader.next().await {
                Ok(fetched) if fetched.records().next().is_some() => return Ok(Contents::Records),
                Ok(_) => {}
                // Another instance has trimmed it meanwhile.
                Err(error) if error.available_offsets().is_some() => return Ok(Contents::Trimmed),
                Err(error) => return Err(error),
            }
        }
    }
    Ok(if firsts.values().any(|first| first.0 > 0) { Contents::Trimmed } else { Contents::Nothing })
}
