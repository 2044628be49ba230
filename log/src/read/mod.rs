//! Topics as sources.

mod bounds;
mod decode;
mod group;
mod lane;
mod options;
mod range;
mod reader;
mod selector;
mod stall;
mod step;
mod time;

use std::sync::Arc;

pub use bounds::resolve_start;
pub(crate) use decode::{Decoder, KeyedValues, Updates, Values, WholeRecords};
use futures::{TryFutureExt, stream};
pub use lane::{Lane, Progress};
use millstream_core::host::{Build, Node, TimeEffect, polled_node};
use millstream_core::{Error, ErrorKind};
use millstream_protocol::{PartitionId, TopicPartition};
pub use options::{ReadOptions, Start, Until};
pub use reader::{Assignment, Decode, Reader, Status};
pub(crate) use selector::Selector;
pub use stall::{STALL_NOTICE, STALL_REMINDER, explain_open_transactions};
pub use time::{TimeRules, Times, Watermarker};

use crate::host::Hosted;
use crate::topic::KeyFormat;
use crate::{Cursor, Log};

/// What a source reads.
pub struct TopicInput {
    log: Log,
    selector: Selector,
    options: ReadOptions,
    /// If the source trusts the topic to be partitioned by its keys, their format.
    pub keys: Option<KeyFormat>,
    /// Whether it is read as a table.
    pub is_table: bool,
}

impl TopicInput {
    pub(crate) fn new(log: &Log, selector: &Selector, options: ReadOptions) -> Self {
        Self { log: log.clone(), selector: selector.clone(), options, keys: None, is_table: false }
    }

    pub(crate) fn keyed_by(self, keys: KeyFormat, is_table: bool) -> Self {
        Self { keys: Some(keys), is_table, ..self }
    }

    /// The topic and the start, unless the source asks for something that is the app's to decide.
    pub fn whole_topic(&self) -> Result<(Arc<str>, Start), Error> {
        let (name, options) = (self.selector.text(), &self.options);
        let advice = match options {
            _ if self.selector.is_pattern() => "name each topic, instead of a pattern",
            ReadOptions { until: Some(_), .. } => "drop `until`, and use `App::run_to_end`",
            ReadOptions { group: Some(_), .. } => "drop `group`, since the app is one",
            ReadOptions { partitions: Some(_), .. } => "drop `partitions`, since each has a task",
            ReadOptions { skip_deleted: true, .. } => {
                "drop `skip_deleted`, which would lose records"
            }
            _ => return Ok((name.clone(), options.start.clone())),
        };
        Err(Error::new(ErrorKind::Invalid, format!("to read {name} in an app, {advice}")))
    }

    /// The cursor that reading would begin at, now.
    pub(crate) async fn starting_cursor(&self) -> Result<Cursor, Error> {
        if let Some(problem) = self.problem() {
            return Err(Error::new(ErrorKind::Invalid, problem));
        }
        let (client, start) = (self.log.client(), &self.options.start);
        let partitions = self.checked_partitions().await?;
        let starts = match &self.options.group {
            Some(group) => {
                let offsets = group::GroupOffsets::open(client, group, start, &partitions).await?;
                offsets.resume_at(&partitions).await?
            }
            None => resolve_start(client, &partitions, start).await?,
        };
        let mut cursor = Cursor::default();
        for (at, offset) in starts {
            cursor.set_in(self.selector.is_pattern().then_some(at.topic), at.partition.0, offset.0);
        }
        Ok(cursor)
    }

    /// The node of a source that emits each partition's number, and what `open` makes of the
    /// options for reading it.
    pub(crate) fn into_split_node<S: Send + 'static>(
        self,
        open: impl Fn(ReadOptions) -> S + Clone + Send + Sync + 'static,
    ) -> Node {
        let (is_pattern, has_group) = (self.selector.is_pattern(), self.options.group.is_some());
        let (problem, input) = (self.problem(), Arc::new(self));
        polled_node("per_partition", move || {
            let (input, open) = (input.clone(), open.clone());
            let opened = async move {
                let parts = input.split().await?.into_iter();
                Ok(stream::iter(parts.map(move |(id, options)| Ok((id, open(options))))))
            };
            Ok(opened.try_flatten_stream())
        })
        .require(!is_pattern, "it reads one topic; name it, instead of a pattern")
        .require(!has_group, "a group has no source per partition; use `map_async_partitioned`")
        .require(problem.is_none(), &problem.unwrap_or_default())
    }

    /// Options for each partition. Bounds that move are fixed now, however late each one is read.
    async fn split(&self) -> Result<Vec<(u32, ReadOptions)>, Error> {
        let starts = self.starting_cursor().await?;
        let place =
            |id| TopicPartition { topic: self.selector.text().clone(), partition: PartitionId(id) };
        let mut ends = crate::topics::Offsets::new();
        if let Some(until @ Until::End) = &self.options.until {
            let partitions: Vec<_> = starts.iter().map(|(id, _)| place(id)).collect();
            ends = bounds::resolve_end(self.log.client(), &partitions, until).await?;
        }
        let for_partition = |(id, offset)| {
            let mut options = self.options.clone().partitions([id]);
            if !matches!(options.start, Start::Beginning | Start::Time(_)) {
                options.start = Start::Offset(offset);
            }
            options.until = ends.get(&place(id)).map(|end| Until::Offset(end.0)).or(options.until);
            (id, options)
        };
        Ok(starts.iter().map(for_partition).collect())
    }

    /// Why it makes no sense, whatever the log holds.
    fn problem(&self) -> Option<String> {
        self.options.problem().map(str::to_owned).or_else(|| self.selector.problem(&self.options))
    }

    async fn partitions(&self) -> Result<Vec<TopicPartition>, Error> {
        self.selector.partitions(self.log.client(), self.options.partitions.as_deref()).await
    }

    /// The partitions, unless the start or the end cannot be meant for them.
    async fn checked_partitions(&self) -> Result<Vec<TopicPartition>, Error> {
        let partitions = self.partitions().await?;
        bounds::check(self.log.client(), &partitions, &self.options).await?;
        Ok(partitions)
    }

    fn assignment(self: &Arc<Self>, build: &Build<'_>) -> Box<dyn Assignment> {
        // A source made inside a closure is not one of the task's inputs.
        let of_task = build
            .run()
            .host::<Hosted>()
            .and_then(|task| task.0.clone().assignment(self.selector.text()));
        match (of_task, self.options.group.clone()) {
            (Some(assignment), _) => assignment,
            (None, Some(name)) => Box::new(group::Group::new(self.clone(), name, build)),
            (None, None) => Box::new(range::Range::new(self.clone())),
        }
    }

    /// The node of a source that emits what `decoder` makes of the records.
    pub(crate) fn into_node<D: Decode>(
        self,
        operator: &'static str,
        decoder: impl Fn() -> D + Send + Sync + 'static,
    ) -> Node {
        let commits = self.options.group.is_some() && !self.options.at_most_once;
        let (problem, input) = (self.problem(), Arc::new(self));
        let extension = input.clone();
        let node = Node::new(operator, move |build| {
            build.output(Reader::new(decoder(), input.assignment(build), build));
            Ok(())
        })
        .require(problem.is_none(), &problem.unwrap_or_default())
        .with_time(TimeEffect::Sets)
        .with_extension(extension);
        if commits { node.commits_offsets() } else { node }
    }
}
