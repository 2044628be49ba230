//! Empties an app's state and moves its inputs. Each step can be repeated.

use std::collections::BTreeMap;

use millstream_client::{Client, CommittedOffset, GroupOffsets, OffsetSpec};
use millstream_core::{Error, ErrorKind};
use millstream_log::Start;
use millstream_log::host::resolve_start;
use millstream_protocol::{Offset, TopicPartition};

use super::hold::{Held, while_held};
use super::outputs;
use crate::format::{Input, Manifest, Progress};
use crate::{AppControl, Move, Output, OutputEffect, Replay, Reset, invalid};
use millstream_log::topics::{self, Offsets};

struct Plan {
    replay: Replay,
    /// In the inputs other than repartition topics.
    offsets: Offsets,
    /// Whether an input has more partitions than the app was laid out for.
    is_resized: bool,
}

pub(crate) async fn run(app: &AppControl, reset: &Reset) -> Result<Replay, Error> {
    if !reset.is_dry_run {
        return while_held(app, "a reset", |held| carry_out(app, held, reset)).await;
    }
    let (_, manifest) = app.read().await?;
    let committed = app.client().committed_offsets(&app.name, None).await?;
    Ok(plan(app, &manifest, &committed, reset).await?.replay)
}

async fn carry_out(app: &AppControl, held: Held<'_>, reset: &Reset) -> Result<Replay, Error> {
    let (client, mut manifest) = (app.client(), held.manifest.clone());
    let Plan { replay, mut offsets, is_resized } =
        plan(app, &manifest, &held.committed, reset).await?;
    let topics: String = reset.topics.iter().map(|topic| format!(" --topic {topic}")).collect();
    held.begin(format!("app reset {} --to {}{topics}", app.name, spell(&reset.start))).await?;

    // The app creates what is missing when it starts, and new ids void every local copy.
    let changelogs = manifest.stores().map(|store| &store.changelog);
    for topic in Vec::from_iter(changelogs.chain(&manifest.retired_repartitions)) {
        held.delete_topic(topic).await?;
    }
    for Input { topic, .. } in Vec::from_iter(manifest.inputs().filter(|it| it.is_repartition)) {
        if is_resized {
            held.delete_topic(topic).await?;
        } else {
            // It stays, so that no offset in it ever stands for two records.
            let partitions = topics::partitions(client, topic).await?;
            let ends = topics::offsets(client, &partitions, OffsetSpec::Latest).await?;
            client.delete_records(ends.clone()).await?;
            offsets.extend(ends);
        }
    }
    (manifest.retired_stores, manifest.retired_repartitions) = Default::default();
    let fresh = |(at, offset)| (at, CommittedOffset::new(offset, Progress::fresh_metadata()));
    held.finish(&manifest, offsets.into_iter().map(fresh).collect()).await?;
    Ok(replay)
}

async fn plan(
    app: &AppControl,
    manifest: &Manifest,
    committed: &GroupOffsets,
    reset: &Reset,
) -> Result<Plan, Error> {
    let (client, outputs) = (app.client(), outputs::find(app, manifest).await?);
    let moved = choose_topics(app, manifest, &outputs, reset)?;
    let (mut offsets, mut moves, mut is_resized) = (Offsets::new(), Vec::new(), false);
    for section in &manifest.sections {
        for Input { topic, is_table, .. } in
            Vec::from_iter(section.inputs.iter().filter(|it| !it.is_repartition))
        {
            let partitions = topics::partitions(client, topic).await?;
            if partitions.is_empty() && reset.topics.contains(topic) {
                return Err(Error::new(ErrorKind::NotFound, format!("{topic} does not exist")));
            }
            is_resized |= partitions.len() != section.tasks as usize;
            let mut targets = match () {
                () if *is_table => {
                    topics::offsets(client, &partitions, OffsetSpec::Earliest).await?
                }
                () if moved.contains(&topic) => resolve(client, &partitions, &reset.start).await?,
                // The replay writes its records again.
                () if outputs.contains_key(topic) => {
                    topics::offsets(client, &partitions, OffsetSpec::Latest).await?
                }
                () => Offsets::new(),
            };
            for at in partitions {
                let from = committed.get(&at).map(|committed| committed.offset);
                let to = targets.remove(&at).or(from);
                let [from_number, to_number] = [from, to].map(|it| it.map(|Offset(number)| number));
                let (topic, partition) = (topic.clone(), at.partition.0);
                moves.push(Move { topic, partition, from: from_number, to: to_number });
                offsets.extend(to.map(|to| (at, to)));
            }
        }
    }
    // A version that reads these again finds no state from them.
    let is_retired = |at: &&TopicPartition| {
        manifest.inputs().all(|it| it.topic != *at.topic)
            && manifest.repartitions().all(|it| *it != *at.topic)
    };
    let retired: Vec<_> = committed.keys().filter(is_retired).cloned().collect();
    offsets.extend(topics::offsets(client, &retired, OffsetSpec::Earliest).await?);
    let replay = Replay {
        moves,
        restored_stores: Vec::new(),
        emptied_stores: manifest.stores().map(|store| store.name.clone()).collect(),
        outputs: outputs.into_iter().map(|(topic, effect)| Output { topic, effect }).collect(),
    };
    Ok(Plan { replay, offsets, is_resized })
}

/// The inputs that go to the reset's position.
fn choose_topics<'a>(
    app: &AppControl,
    manifest: &'a Manifest,
    outputs: &BTreeMap<String, OutputEffect>,
    reset: &'a Reset,
) -> Result<Vec<&'a String>, Error> {
    let streams = manifest.inputs().filter(|input| !input.is_repartition && !input.is_table);
    let mut streams: Vec<_> = streams.map(|input| &input.topic).collect();
    let listed = |topics: &[&String]| match topics {
        [] => "none".to_owned(),
        _ => topics.iter().map(|topic| topic.as_str()).collect::<Vec<_>>().join(", "),
    };
    if let Some(other) = reset.topics.iter().find(|topic| !streams.contains(topic)) {
        let is_table = manifest.inputs().any(|input| input.is_table && input.topic == *other);
        return Err(invalid(match is_table {
            true => format!("{other} fills a table, so a reset always reads it from its beginning"),
            false => {
                format!("{other} is not an input of {}, which reads {}", app.name, listed(&streams))
            }
        }));
    }
    if !reset.topics.is_empty() {
        return Ok(reset.topics.iter().collect());
    }
    streams.retain(|topic| !outputs.contains_key(*topic));
    if streams.len() > 1 && matches!(reset.start, Start::Offset(_) | Start::At(_)) {
        let streams = listed(&streams);
        return Err(invalid(format!(
            "offsets belong to one topic; name one of {streams} with --topic"
        )));
    }
    Ok(streams)
}

/// A cursor moves only the partitions that it names.
async fn resolve(
    client: &Client,
    partitions: &[TopicPartition],
    start: &Start,
) -> Result<Offsets, Error> {
    let targets: Offsets = match (start, partitions.first()) {
        (Start::Offset(offset), _) => {
            partitions.iter().map(|at| (at.clone(), Offset(*offset))).collect()
        }
        (Start::At(cursor), Some(TopicPartition { topic, .. })) => {
            let named =
                cursor.iter().map(|(number, offset)| match partitions.get(number as usize) {
                    Some(at) => Ok((at.clone(), Offset(offset))),
                    None => Err(Error::new(
                        ErrorKind::NotFound,
                        format!("{topic} has no partition {number}"),
                    )),
                });
            named.collect::<Result<_, _>>()?
        }
        _ => return resolve_start(client, partitions, start).await,
    };
    let firsts = topics::offsets(client, partitions, OffsetSpec::Earliest).await?;
    let ends = topics::offsets(client, partitions, OffsetSpec::Latest).await?;
    match targets.iter().find(|&(at, to)| !(firsts[at]..=ends[at]).contains(to)) {
        Some((at, to)) => {
            let problem = format!("{at} has no offset {to}: give {} to {}", firsts[at], ends[at]);
            Err(Error::new(ErrorKind::OutOfRange, problem))
        }
        None => Ok(targets),
    }
}

/// `start` as the command line spells it.
fn spell(start: &Start) -> String {
    match start {
        Start::Beginning => "beginning".into(),
        Start::End => "end".into(),
        Start::Offset(offset) => offset.to_string(),
        Start::At(cursor) => cursor.to_string(),
        Start::Last(count) => format!("-{count}"),
        Start::Time(time) => time.to_string(),
        _ => "POSITION".into(),
    }
}
