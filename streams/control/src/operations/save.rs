//! Takes a savepoint.
//!
//! It copies each topic up to its stable end, and then looks whether anything was written or
//! committed meanwhile. If not, the copy is of one moment between transactions; if so, it copies
//! on. Asking the instances to pause only makes that end, so one that does not listen can delay a
//! savepoint but never spoil it.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::time::Duration;

use millstream_client::{
    Client, ConfigSource, Fetcher, FetcherOptions, GroupOffsets, NewTopic, OffsetSpec,
};
use millstream_core::{Error, ErrorKind};
use millstream_log::Timestamp;
use millstream_protocol::{Offset, PartitionId, TopicPartition};
use tokio::time::{Instant, sleep};

use super::writer::{Body, Writer};
use super::{delete, outputs};
use crate::board::Poster;
use crate::format::savepoint::{Contents, Key, Part, Position, Role, Savepoint};
use crate::format::{self, Epoch, Manifest, Pause};
use crate::{AppControl, OutputEffect, SavepointDescription, check_name, invalid};
use millstream_log::topics::{self, Offsets, Stretch, unless_missing};

const MAX_SAVEPOINTS: usize = 100;

/// The app is paused once a round copies fewer records than this, or after this many rounds.
const SHORT_ROUND_RECORDS: u64 = 10_000;
const MAX_UNPAUSED_ROUNDS: usize = 5;

const PAUSE_LEASE: Duration = Duration::from_secs(3);
/// Outlasts the open transaction of an instance that was killed.
const MAX_PAUSE: Duration = Duration::from_secs(30);
const ROUND_INTERVAL: Duration = Duration::from_millis(10);

/// What a record's key gains in a savepoint, generously.
const KEY_OVERHEAD_BYTES: usize = 1024;
const SEGMENT_BYTES: usize = 64 << 20;

pub(crate) async fn run(app: &AppControl, name: &str) -> Result<SavepointDescription, Error> {
    check_name("a savepoint", name)?;
    let (client, topic) = (app.client(), Savepoint::topic(&app.name, name));
    let (mut board, _) = app.read().await?;
    let writer = Writer::open(client, &topic).await?;
    board.catch_up(client).await?;
    board.check_no_operation()?;
    let manifest: Manifest = board.get()?.ok_or_else(|| {
        invalid(format!(
            "the app {} has yet to start a task, so there is nothing to save",
            app.name
        ))
    })?;
    match board.named(name)? {
        Some(Savepoint { contents: None, .. }) => {}
        Some(_) => {
            let problem = format!(
                "the savepoint {name} exists; choose another name, or delete it with \
                 `millstream app delete-savepoint {} {name}`",
                app.name
            );
            return Err(Error::new(ErrorKind::AlreadyExists, problem));
        }
        None if topics::find(client, &topic).await?.is_some() => {
            let problem = format!("the topic {topic} is in the way; choose another name");
            return Err(Error::new(ErrorKind::AlreadyExists, problem));
        }
        None if board.names::<Savepoint>().count() >= MAX_SAVEPOINTS => {
            let problem = format!("an app has at most {MAX_SAVEPOINTS} savepoints; delete one");
            return Err(Error::new(ErrorKind::LimitExceeded, problem));
        }
        None => {}
    }

    let poster = Poster::open(client, &app.name).await?;
    poster.post_named(name, &Savepoint { time: Timestamp::now(), contents: None }).await?;
    let taken = async {
        let epoch: Option<Epoch> = board.get()?;
        let mut copy = Copier::start(app, topic, manifest, writer).await?;
        let offsets = copy.reach_one_moment(&poster, name).await?;
        let time = Timestamp::now();
        let contents = copy.finish(&offsets).await?;

        board.catch_up(client).await?;
        board.check_no_operation()?;
        if board.get()? != epoch || board.get()?.as_ref() != Some(&contents.manifest) {
            return Err(invalid("the app was upgraded, rewound or reset meanwhile; save it again"));
        }
        let records = Some(contents.records);
        poster.post_named(name, &Savepoint { time, contents: Some(contents) }).await?;
        Ok(SavepointDescription { name: name.into(), time, records })
    };
    let taken = taken.await;
    // Being fenced means that the topic is now another attempt's.
    if taken
        .as_ref()
        .is_err_and(|it| !matches!(it.kind(), ErrorKind::Fenced | ErrorKind::Unavailable))
    {
        _ = delete::discard_savepoint(app, &poster, name).await;
    }
    taken
}

/// The topics to copy, each with its place in the savepoint's topic.
async fn parts_of(app: &AppControl, manifest: &Manifest) -> Result<Vec<Part>, Error> {
    let outputs = outputs::find(app, manifest).await?;
    let mut roles = BTreeMap::new();
    let tables = outputs.iter().filter(|(_, effect)| **effect == OutputEffect::Kept);
    roles.extend(tables.map(|(topic, _)| (topic, Role::Table)));
    let backlogs = manifest.inputs().filter(|input| {
        input.is_repartition || (outputs.contains_key(&input.topic) && !input.is_table)
    });
    roles.extend(backlogs.map(|input| (&input.topic, Role::Backlog)));
    roles.extend(manifest.stores().map(|store| (&store.changelog, Role::State)));

    let mut parts = Vec::new();
    for (topic, role) in roles {
        let Some(found) = topics::find(app.client(), topic).await? else { continue };
        let configs = outputs::configs(app.client(), topic).await?.into_iter();
        let configs = configs.filter(|entry| entry.source == ConfigSource::Topic);
        let configs = configs.filter_map(|entry| Some((entry.name, entry.value?))).collect();
        let partitions = found.partition_count();
        parts.push(Part { topic: topic.clone(), role, partitions, first_partition: 0, configs });
    }
    // Tables are read apart from the rest, and more than once.
    let internal = parts.iter().filter(|it| it.role != Role::Table).map(|it| it.partitions).max();
    for table in parts.iter_mut().filter(|part| part.role == Role::Table) {
        table.first_partition = internal.unwrap_or(0);
    }
    Ok(parts)
}

struct Copier<'a> {
    app: &'a AppControl,
    topic: String,
    contents: Contents,
    fetcher: Fetcher,
    writer: Writer,
    /// How far each partition of the parts has been copied.
    copied: Offsets,
}

/// Why a round of copying did not end at one moment.
struct Changed(String);

impl<'a> Copier<'a> {
    async fn start(
        app: &'a AppControl,
        topic: String,
        manifest: Manifest,
        writer: Writer,
    ) -> Result<Self, Error> {
        let (client, parts) = (app.client(), parts_of(app, &manifest).await?);
        let mut input_ids = BTreeMap::new();
        for input in manifest.inputs() {
            let found = client.describe_topic(&input.topic).await?;
            input_ids.insert(input.topic.clone(), found.id);
        }
        let mut max_bytes = 1 << 20;
        for part in &parts {
            max_bytes = client.max_batch_bytes(&part.topic).await.unwrap_or(0).max(max_bytes);
        }
        let max_bytes = max_bytes.saturating_add(KEY_OVERHEAD_BYTES).min(i32::MAX as usize);
        let count = parts.iter().map(|it| it.first_partition + it.partitions).max().unwrap_or(1);
        let new = NewTopic::new(&topic)
            .partitions(count)
            .config("cleanup.policy", "compact")
            .config("segment.bytes", SEGMENT_BYTES.max(max_bytes).to_string())
            .config("max.message.bytes", max_bytes.to_string())
            .config("message.timestamp.type", "CreateTime")
            .config("message.timestamp.after.max.ms", i64::MAX.to_string());
        unless_missing(client.delete_topic(&topic).await)?;
        let topic_id = client.ensure_topic(new).await?.id;

        let copied = parts.iter().flat_map(Part::partitions).map(|at| (at, Offset(0))).collect();
        let (positions_from, ends, records) = Default::default();
        let contents =
            Contents { manifest, parts, input_ids, topic_id, positions_from, ends, records };
        let fetcher = client.fetcher(FetcherOptions::default());
        Ok(Self { app, topic, contents, fetcher, writer, copied })
    }

    fn client(&self) -> &'a Client {
        self.app.client()
    }

    /// Copies until the copy is of one moment, and gives the offsets committed then.
    async fn reach_one_moment(
        &mut self,
        poster: &Poster,
        name: &str,
    ) -> Result<GroupOffsets, Error> {
        for _ in 0..MAX_UNPAUSED_ROUNDS {
            let before = self.contents.records;
            match self.round().await? {
                Ok(offsets) => return Ok(offsets),
                Err(_) if self.contents.records - before < SHORT_ROUND_RECORDS => break,
                Err(_) => {}
            }
        }
        let began = Instant::now();
        let rounds = async {
            loop {
                sleep(ROUND_INTERVAL).await;
                match self.round().await? {
                    Ok(offsets) => return Ok(offsets),
                    Err(Changed(what)) if began.elapsed() > MAX_PAUSE => {
                        let problem = format!(
                            "{what} kept changing for {MAX_PAUSE:?} while the app was paused; stop \
                             whatever else writes there, or the app, and save again"
                        );
                        return Err(Error::new(ErrorKind::TimedOut, problem));
                    }
                    Err(_) => {}
                }
            }
        };
        let reached = tokio::select! {
            reached = rounds => reached,
            Err(error) = keep_paused(poster, name) => Err(error),
        };
        poster.remove_named::<Pause>(name).await.and(reached)
    }

    async fn round(&mut self) -> Result<Result<GroupOffsets, Changed>, Error> {
        let (client, app) = (self.client(), &self.app.name);
        let partitions: Vec<_> = self.copied.keys().cloned().collect();
        let inputs = self.contents.manifest.input_partitions();
        let ends = topics::offsets(client, &partitions, OffsetSpec::LatestStable).await?;
        let offsets = client.committed_offsets(app, Some(&inputs)).await?;
        for (index, part) in (0..).zip(self.contents.parts.clone()) {
            for at in part.partitions() {
                let read = offsets.get(&at).filter(|_| part.role == Role::Backlog);
                let from = self.copied[&at].max(read.map_or(Offset(0), |read| read.offset));
                self.copy(index, &part, &at, from..ends[&at]).await?;
                self.copied.insert(at.clone(), from.max(ends[&at]));
            }
        }
        self.writer.commit_if_due().await?;

        // Waiting for the offsets settles each transaction that has records in the copy. The ends
        // are taken again after that, to show that those settled have no others.
        if let Some(changed) = first_change(client, &ends).await? {
            return Ok(Err(changed));
        }
        if client.stable_committed_offsets(app, &inputs).await? != offsets {
            return Ok(Err(Changed(format!("group {app}"))));
        }
        Ok(first_change(client, &ends).await?.map_or(Ok(offsets), Err))
    }

    async fn copy(
        &mut self,
        index: u32,
        part: &Part,
        at: &TopicPartition,
        range: std::ops::Range<Offset>,
    ) -> Result<(), Error> {
        if range.is_empty() {
            return Ok(());
        }
        let to = self.partition(part.first_partition + at.partition.0);
        let mut records = Stretch::new(&self.fetcher, at, range);
        while let Some(record) = records.next().await? {
            let key = match (part.role, record.key.as_deref()) {
                (Role::Backlog, key) => Key::Backlog {
                    part: index,
                    offset: record.offset,
                    key,
                    has_value: record.value.is_some(),
                },
                (_, Some(key)) => Key::Row { part: index, key },
                (_, None) => continue,
            };
            let mut body = Body::from(&record);
            if part.role == Role::Backlog {
                body.value.get_or_insert(&[]);
            }
            self.writer.write(&to, Some(&key.encode()), body).await?;
            self.contents.records += 1;
        }
        Ok(())
    }

    async fn finish(mut self, offsets: &GroupOffsets) -> Result<Contents, Error> {
        self.writer.commit().await?;
        let (client, first) = (self.client(), self.partition(0));
        let partitions = topics::partitions(client, &self.topic).await?;
        let ends = topics::offsets(client, &partitions, OffsetSpec::Latest).await?;
        self.contents.positions_from = ends.get(&first).copied().unwrap_or_default();
        for (number, (at, committed)) in (0..).zip(offsets) {
            let position = format::encode(&Position {
                topic: at.topic.to_string(),
                partition: at.partition.0,
                offset: committed.offset,
                metadata: committed.metadata.clone(),
            });
            let body = Body { value: Some(&position), ..Body::default() };
            self.writer.write(&first, Some(&Key::Position { number }.encode()), body).await?;
        }
        self.writer.commit().await?;
        let ends = topics::offsets(client, &partitions, OffsetSpec::Latest).await?;
        Ok(Contents { ends: ends.into_values().collect(), ..self.contents })
    }

    fn partition(&self, number: u32) -> TopicPartition {
        TopicPartition::new(&self.topic, PartitionId(number))
    }
}

/// A partition that has records beyond its place in `ends`, committed or not.
async fn first_change(client: &Client, ends: &Offsets) -> Result<Option<Changed>, Error> {
    let partitions: Vec<_> = ends.keys().cloned().collect();
    let now = topics::offsets(client, &partitions, OffsetSpec::Latest).await?;
    Ok(ends.iter().find(|&(at, end)| now[at] != *end).map(|(at, _)| Changed(at.to_string())))
}

async fn keep_paused(poster: &Poster, name: &str) -> Result<Infallible, Error> {
    loop {
        poster.post_named(name, &Pause { lease_ms: PAUSE_LEASE.as_millis() as u64 }).await?;
        sleep(PAUSE_LEASE / 3).await;
    }
}
