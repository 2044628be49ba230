//! Returns an app to a savepoint. Each step can be repeated, whichever of them ran before.

use std::collections::BTreeSet;

use millstream_client::{Client, CommittedOffset, GroupOffsets, NewTopic, OffsetSpec};
use millstream_core::{Error, ErrorKind};
use millstream_protocol::{PartitionId, TopicPartition};

use super::compensate::{MAX_KEY_BYTES, restore_table};
use super::hold::{Held, while_held};
use super::outputs;
use super::saved::Saved;
use super::writer::{Body, Writer};
use crate::board::Board;
use crate::format::savepoint::{Key, Part, Role};
use crate::format::{Manifest, Progress};
use crate::{AppControl, Move, Output, Replay, Rewind, invalid};
use millstream_log::topics::{self, Offsets, unless_missing};

const PURPOSE: &str = "a rewind";

pub(crate) async fn run(app: &AppControl, rewind: &Rewind) -> Result<Replay, Error> {
    let client = app.client();
    if rewind.is_dry_run {
        let (board, manifest) = app.read().await?;
        let committed = client.committed_offsets(&app.name, None).await?;
        let saved = open_usable(app, &board, rewind).await?;
        let outputs = restore_outputs(app, &saved, &manifest, rewind, None).await?;
        return Ok(report(&saved, &manifest, &committed, outputs));
    }
    let committed =
        match while_held(app, PURPOSE, |held| carry_out(app, held, rewind, None)).await? {
            Outcome::Done(replay) => return Ok(replay),
            Outcome::HasLaterOffsets(committed) => committed,
        };
    // Offsets go only with their whole group, which must then have no member, not even this one.
    unless_missing(client.delete_group(&app.name).await)?;
    match while_held(app, PURPOSE, |held| carry_out(app, held, rewind, Some(committed))).await? {
        Outcome::Done(replay) => Ok(replay),
        Outcome::HasLaterOffsets(_) => Err(invalid("something else commits for the app's group")),
    }
}

enum Outcome {
    Done(Replay),
    /// The group has offsets in partitions that the app did not read at the savepoint.
    HasLaterOffsets(GroupOffsets),
}

async fn carry_out(
    app: &AppControl,
    mut held: Held<'_>,
    rewind: &Rewind,
    deleted_offsets: Option<GroupOffsets>,
) -> Result<Outcome, Error> {
    let saved = open_usable(app, &held.board, rewind).await?;
    let Rewind { savepoint, keeps_outputs, .. } = rewind;
    let flag = if *keeps_outputs { " --keep-outputs" } else { "" };
    held.begin(format!("app rewind {} {savepoint}{flag}", app.name)).await?;
    if held.committed.keys().any(|at| !saved.offsets.contains_key(at)) {
        return Ok(Outcome::HasLaterOffsets(held.committed));
    }

    // Until the end the manifest lists the topics of both versions, for whatever runs next.
    let (current, parts) = (held.manifest.clone(), &saved.contents.parts);
    let both = saved.contents.manifest.clone().succeeding(&current);
    held.poster.post(&both).await?;
    let internal = both.stores().map(|store| &store.changelog).chain(both.repartitions());
    for topic in Vec::from_iter(internal) {
        if parts.iter().all(|part| part.topic != *topic) {
            held.delete_topic(topic).await?;
        }
    }
    for part in parts.iter().filter(|part| part.role != Role::Table) {
        prepare_topic(app.client(), &held, &saved, part).await?;
    }
    let offsets = write_back(app.client(), &saved, &mut held.writer).await?;
    let outputs = restore_outputs(app, &saved, &current, rewind, Some(&mut held.writer)).await?;

    let committed = deleted_offsets.as_ref().unwrap_or(&held.committed);
    let replay = report(&saved, &current, committed, outputs);
    held.finish(&saved.contents.manifest, offsets).await?;
    Ok(Outcome::Done(replay))
}

/// The savepoint, if the topics that are not the app's own still allow going back to it.
async fn open_usable(app: &AppControl, board: &Board, rewind: &Rewind) -> Result<Saved, Error> {
    let (client, name) = (app.client(), &rewind.savepoint);
    let saved = Saved::open(app, board, name).await?;
    let refuse = |kind, problem: String| {
        Err(Error::new(kind, format!("cannot rewind to {name}: {problem}")))
    };
    let advice = format!("start afresh with `millstream app reset {}`", app.name);
    for input in saved.contents.manifest.inputs().filter(|input| !input.is_repartition) {
        let (topic, found) = (&input.topic, topics::find(client, &input.topic).await?);
        let Some(found) = found.filter(|it| saved.contents.input_ids.get(topic) == Some(&it.id))
        else {
            return refuse(ErrorKind::NotFound, format!("the input {topic} was deleted; {advice}"));
        };
        let partitions: Vec<_> = found.topic_partitions().collect();
        for (at, first) in topics::offsets(client, &partitions, OffsetSpec::Earliest).await? {
            let needed = saved.offsets.get(&at).filter(|_| !is_backlog(&saved, topic));
            if let Some(CommittedOffset { offset, .. }) = needed.filter(|it| it.offset < first) {
                let problem =
                    format!("it needs offset {offset} of {at}, which now begins at {first}");
                return refuse(ErrorKind::OutOfRange, format!("{problem}; {advice}"));
            }
        }
    }
    for part in
        saved.contents.parts.iter().filter(|it| it.role == Role::Table && !rewind.keeps_outputs)
    {
        let (topic, then) = (&part.topic, part.partitions as usize);
        let now = topics::partitions(client, topic).await?.len();
        if now != then {
            let problem = format!(
                "the output {topic} had {then} partitions and now has {now}, so its table cannot \
                 be put back; leave it as it is with --keep-outputs"
            );
            return refuse(ErrorKind::Invalid, problem);
        }
    }
    Ok(saved)
}

fn is_backlog(saved: &Saved, topic: &str) -> bool {
    saved.contents.parts.iter().any(|part| part.role == Role::Backlog && part.topic == topic)
}

fn is_repartition(saved: &Saved, topic: &str) -> bool {
    saved.contents.manifest.repartitions().any(|repartition| repartition == topic)
}

/// A changelog is made anew, so that its new id voids every local copy. A repartition topic stays
/// if it can, so that no offset in it ever stands for two records.
async fn prepare_topic(
    client: &Client,
    held: &Held<'_>,
    saved: &Saved,
    part: &Part,
) -> Result<(), Error> {
    let found = topics::find(client, &part.topic).await?;
    let fits = found.as_ref().is_some_and(|found| found.partition_count() == part.partitions);
    if part.role == Role::Backlog && (fits || !is_repartition(saved, &part.topic)) {
        return Ok(());
    }
    let mut new = NewTopic::new(&part.topic).partitions(part.partitions);
    new = part.configs.iter().fold(new, |new, (name, value)| new.config(name, value));
    if let Some(replicas) =
        found.iter().flat_map(|it| &it.partitions).map(|it| it.replicas.len()).min()
    {
        new = new.replicas(replicas as u16);
    }
    held.delete_topic(&part.topic).await?;
    client.ensure_topic(new).await.map(drop).map_err(Error::from)
}

/// Fills the changelogs, appends each backlog, and gives the offsets to commit.
async fn write_back(
    client: &Client,
    saved: &Saved,
    writer: &mut Writer,
) -> Result<GroupOffsets, Error> {
    let parts = &saved.contents.parts;
    let backlogs = parts.iter().filter(|part| part.role == Role::Backlog);
    let backlogs: Vec<_> = backlogs.flat_map(Part::partitions).collect();
    let starts = topics::offsets(client, &backlogs, OffsetSpec::Latest).await?;
    let stale = starts.clone().into_iter().filter(|(at, _)| is_repartition(saved, &at.topic));
    client.delete_records(Offsets::from_iter(stale)).await?;

    let internal = parts.iter().filter(|part| part.role != Role::Table);
    for partition in 0..internal.map(|part| part.partitions).max().unwrap_or(0) {
        let place = |part: &Part| TopicPartition::new(&part.topic, PartitionId(partition));
        let places: Vec<_> = parts.iter().map(place).collect();
        let mut records = saved.read(partition);
        while let Some(record) = records.next().await? {
            let (body, key) = (Body::from(&record), Key::decode(record.key.as_deref())?);
            let (Key::Row { part, .. } | Key::Backlog { part, .. }) = key else { continue };
            let Some(to) = places.get(part as usize) else { continue };
            match key {
                Key::Row { key, .. } => writer.write(to, Some(key), body).await?,
                // Those before it were copied, and then processed while the copy went on.
                Key::Backlog { offset, key, has_value, .. }
                    if saved.offsets.get(to).is_none_or(|read| read.offset <= offset) =>
                {
                    let body = Body { value: body.value.filter(|_| has_value), ..body };
                    writer.write(to, key, body).await?;
                }
                _ => writer.commit_if_due().await?,
            }
        }
    }
    writer.commit().await?;

    let mut offsets = saved.offsets.clone();
    for (at, start) in starts {
        let metadata = offsets.remove(&at).map_or_else(Progress::fresh_metadata, |it| it.metadata);
        offsets.insert(at, CommittedOffset::new(start, metadata));
    }
    Ok(offsets)
}

async fn restore_outputs(
    app: &AppControl,
    saved: &Saved,
    current: &Manifest,
    rewind: &Rewind,
    mut writer: Option<&mut Writer>,
) -> Result<Vec<Output>, Error> {
    let mut outputs = outputs::find(app, current).await?;
    outputs.extend(outputs::find(app, &saved.contents.manifest).await?);
    for (index, part) in (0..).zip(&saved.contents.parts) {
        if part.role == Role::Table && !rewind.keeps_outputs {
            let writer = writer.as_deref_mut();
            let effect = restore_table(app.client(), saved, index, writer, MAX_KEY_BYTES).await?;
            outputs.insert(part.topic.clone(), effect);
        }
    }
    Ok(outputs.into_iter().map(|(topic, effect)| Output { topic, effect }).collect())
}

fn report(
    saved: &Saved,
    current: &Manifest,
    committed: &GroupOffsets,
    outputs: Vec<Output>,
) -> Replay {
    let is_internal = |topic: &str| {
        is_backlog(saved, topic) || current.repartitions().any(|repartition| repartition == topic)
    };
    let partitions: BTreeSet<_> = committed.keys().chain(saved.offsets.keys()).collect();
    let moves = partitions.into_iter().filter(|at| !is_internal(&at.topic)).map(|at| Move {
        topic: at.topic.to_string(),
        partition: at.partition.0,
        from: committed.get(at).map(|it| it.offset.0),
        to: saved.offsets.get(at).map(|it| it.offset.0),
    });
    let names =
        |manifest: &Manifest| BTreeSet::from_iter(manifest.stores().map(|it| it.name.clone()));
    let restored = names(&saved.contents.manifest);
    Replay {
        moves: moves.collect(),
        emptied_stores: Vec::from_iter(&names(current) - &restored),
        restored_stores: Vec::from_iter(restored),
        outputs,
    }
}
