//! Refuses a version of an app that cannot carry on from what the last one left. It only reads.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use millstream_client::{Client, Fetcher, FetcherOptions, GroupOffsets, OffsetSpec};
use millstream_control::board::Board;
use millstream_control::format::{Manifest, RecordAt};
use millstream_core::{Error, ErrorKind, Origin};
use millstream_log::topics::{self, Stretch};
use millstream_protocol::{Offset, TopicPartition};

use super::control::skips_on;
use crate::plan::{Check, Plan, Section, StorePlan, invalid};

/// How much of a topic is decoded on trial: this many offsets in each of this many partitions.
const SAMPLE_OFFSETS: u64 = 200;
const SAMPLE_PARTITIONS: usize = 8;

struct Inspector<'a> {
    client: &'a Client,
    app: &'a str,
    fetcher: Fetcher,
    committed: GroupOffsets,
    skips: BTreeSet<RecordAt>,
}

pub(super) async fn check(
    client: &Client,
    app: &str,
    plan: &Plan,
    board: &Board,
) -> Result<(), Error> {
    let last: Manifest = board.get()?.unwrap_or_default();
    let inspector = Inspector {
        client,
        app,
        fetcher: client.fetcher(FetcherOptions::default()),
        committed: client.committed_offsets(app, None).await?,
        skips: skips_on(board)?,
    };
    for section in &plan.sections {
        for store in &section.stores {
            inspector.check_store(section, store, &last).await?;
        }
    }
    for input in plan.inputs() {
        if let Some(check) = &input.check {
            inspector.check_backlog(&input.topic, check).await?;
        }
        let was_table = last.inputs().any(|was| was.is_table && *was.topic == *input.topic);
        if input.is_table && !input.is_repartition && !was_table && !last.sections.is_empty() {
            inspector.check_unread(&input.topic).await?;
        }
    }
    for input in last.inputs().filter(|input| input.is_repartition) {
        if plan.inputs().all(|kept| *kept.topic != input.topic) {
            inspector.check_dropped(&input.topic).await?;
        }
    }
    Ok(())
}

impl Inspector<'_> {
    async fn check_store(
        &self,
        section: &Section,
        store: &StorePlan,
        last: &Manifest,
    ) -> Result<(), Error> {
        let written = self.readable(&store.changelog, |_| None).await?;
        let (app, name) = (self.app, &store.name);
        let refuse = |problem: String| {
            invalid(format!(
                "the state {name} {problem}; undo that change, give the state a new name to start \
                 it afresh, or rebuild everything with `millstream app reset {app}`"
            ))
        };
        if let Some(was) = last.stores().find(|was| *was.name == **name && !written.is_empty()) {
            if was.kind != store.kind {
                return Err(refuse(format!("holds {}, but is now {}", was.kind, store.kind)));
            }
            let is_kept = |topic: &String| section.inputs.iter().any(|it| *it.topic == **topic);
            if !was.partitioned_like.iter().any(is_kept) {
                return Err(refuse(format!(
                    "is partitioned like {}, but is now fed by {}, where its keys may be in other \
                     partitions",
                    was.partitioned_like.join(" and "),
                    section.inputs[0].topic,
                )));
            }
        }
        for (at, Range { start, end }) in written.into_iter().take(SAMPLE_PARTITIONS) {
            let tail = start.max(Offset(end.0.saturating_sub(SAMPLE_OFFSETS)))..end;
            // A value that has been replaced may date from several versions ago.
            let (mut records, mut latest) =
                (Stretch::new(&self.fetcher, &at, tail), BTreeMap::new());
            while let Some(record) = records.next().await? {
                latest.insert(record.key.unwrap_or_default(), record.value);
            }
            for (key, value) in latest {
                let checked = value.map_or(Ok(()), |value| (store.check)(&key, &value));
                checked.map_err(|cause| {
                    let problem = format!("this version cannot read the state {name}: {cause}");
                    Error::new(ErrorKind::Codec, problem)
                })?;
            }
        }
        Ok(())
    }

    async fn check_backlog(&self, topic: &str, check: &Check) -> Result<(), Error> {
        for (at, Range { start, end }) in
            self.backlog(topic).await?.into_iter().take(SAMPLE_PARTITIONS)
        {
            let mut records =
                Stretch::new(&self.fetcher, &at, start..end.min(start + SAMPLE_OFFSETS));
            while let Some(record) = records.next().await? {
                let origin = Origin::new(topic, at.partition.0, record.offset.0);
                let (key, value) =
                    (record.key.unwrap_or_default(), record.value.unwrap_or_default());
                if let Err(cause) = check(&key, &value)
                    && !self.skips.contains(&RecordAt::from(&origin))
                {
                    let problem = format!(
                        "this version cannot read a record that the last one left half processed: \
                         {cause}; {}",
                        self.how_to_finish(),
                    );
                    return Err(Error::new(ErrorKind::Codec, problem).with_origin(origin));
                }
            }
        }
        Ok(())
    }

    async fn check_dropped(&self, topic: &str) -> Result<(), Error> {
        for (at, backlog) in self.backlog(topic).await? {
            if Stretch::new(&self.fetcher, &at, backlog).next().await?.is_some() {
                return Err(invalid(format!(
                    "this version no longer reads {topic}, where the last one left records half \
                     processed; {}",
                    self.how_to_finish(),
                )));
            }
        }
        Ok(())
    }

    /// A table that began where an earlier version stopped reading would lack rows.
    async fn check_unread(&self, topic: &str) -> Result<(), Error> {
        let partitions = topics::partitions(self.client, topic).await?;
        let firsts = topics::offsets(self.client, &partitions, OffsetSpec::Earliest).await?;
        if firsts
            .iter()
            .any(|(at, first)| self.committed.get(at).is_some_and(|it| it.offset > *first))
        {
            return Err(invalid(format!(
                "{topic} now fills a table, but an earlier version has read past its beginning; \
                 start afresh with `millstream app reset {} --to beginning`",
                self.app
            )));
        }
        Ok(())
    }

    fn how_to_finish(&self) -> String {
        format!(
            "finish them by running the last version with `App::run_to_end`, or start afresh with \
             `millstream app reset {}`",
            self.app
        )
    }

    async fn backlog(&self, topic: &str) -> Result<Vec<(TopicPartition, Range<Offset>)>, Error> {
        self.readable(topic, |at| self.committed.get(at).map(|it| it.offset)).await
    }

    /// The partitions of `topic` that have offsets from where `from` says, with those offsets.
    async fn readable(
        &self,
        topic: &str,
        from: impl Fn(&TopicPartition) -> Option<Offset>,
    ) -> Result<Vec<(TopicPartition, Range<Offset>)>, Error> {
        let partitions = topics::partitions(self.client, topic).await?;
        let ranges = topics::readable(self.client, &partitions).await?.into_iter();
        let ranges = ranges.map(|(at, kept)| {
            let start = from(&at).map_or(kept.start, |from| from.max(kept.start));
            (at, start..kept.end)
        });
        Ok(ranges.filter(|(_, range)| !range.is_empty()).collect())
    }
}
