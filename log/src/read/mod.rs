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

use std::collections::BTreeSet;
use std::sync::Arc;

pub use bounds::resolve_start;
pub(crate) use decode::{KeyedValues, Values, WholeRecords};
pub use lane::{Lane, Progress};
use millstream_core::host::{Node, Run, TimeEffect, source_from_node};
use millstream_core::{Error, ErrorKind, Source};
pub use options::{ReadOptions, Start, Until};
pub use reader::{Assignment, Decode, Reader, Status};
pub(crate) use selector::Selector;
pub use stall::{STALL_NOTICE, STALL_REMINDER, explain_open_transactions};

use crate::host::Hosted;
use crate::{Cursor, Log};

/// Tells an app what a source reads.
pub struct TopicInput {
    log: Log,
    selector: Selector,
    options: ReadOptions,
}

impl TopicInput {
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

    fn assignment(&self, run: &Arc<Run>) -> Box<dyn Assignment> {
        let (log, selector, options) =
            (self.log.clone(), self.selector.clone(), self.options.clone());
        // A source made inside a closure is not one of the task's inputs.
        let of_task =
            run.host::<Hosted>().and_then(|task| task.0.clone().assignment(selector.text()));
        match (of_task, options.group.clone()) {
            (Some(assignment), _) => assignment,
            (None, Some(name)) => Box::new(group::Group::new(log, selector, name, options, run)),
            (None, None) => Box::new(range::Range::new(log, selector, options)),
        }
    }
}

pub(crate) fn source<D: Decode>(
    operator: &'static str,
    log: &Log,
    selector: &Selector,
    options: ReadOptions,
    decoder: impl Fn() -> D + Send + Sync + 'static,
) -> Source<D::Out> {
    let ReadOptions { ref group, ref partitions, at_most_once, commit_interval, .. } = options;
    let (has_group, has_chosen) = (group.is_some(), partitions.is_some());
    let chose_none = partitions.as_ref().is_some_and(Vec::is_empty);
    let input = Arc::new(TopicInput { log: log.clone(), selector: selector.clone(), options });
    let extension = input.clone();
    let node = Node::new(operator, move |build| {
        build.output(Reader::new(decoder(), input.assignment(build.run()), build.guard()));
        Ok(())
    })
    .require(!chose_none, "choose at least one partition")
    .require(!(has_group && has_chosen), "a group shares out the partitions, so none can be chosen")
    .require(has_group || !at_most_once, "`at_most_once` needs a `group` to commit to")
    .require(!commit_interval.is_zero(), "the commit interval must be more than zero")
    .with_time(TimeEffect::Sets)
    .with_extension(extension);
    source_from_node(if has_group && !at_most_once { node.commits_offsets() } else { node })
}

pub(crate) async fn starting_cursor(
    log: &Log,
    selector: &Selector,
    options: &ReadOptions,
) -> Result<Cursor, Error> {
    let partitions = selector.partitions(log.client(), options.partitions.as_deref()).await?;
    bounds::check(log.client(), &partitions, options).await?;
    let starts = match &options.group {
        Some(group) => group::resume_at(log.client(), group, &partitions, &options.start).await?,
        None => resolve_start(log.client(), &partitions, &options.start).await?,
    };
    let mut cursor = Cursor::default();
    for (at, offset) in starts {
        cursor.set_in(selector.is_pattern().then_some(at.topic), at.partition.0, offset.0);
    }
    Ok(cursor)
}

/// The ids of the partitions that `options` selects.
pub(crate) async fn partition_ids(
    log: &Log,
    selector: &Selector,
    options: &ReadOptions,
) -> Result<Vec<u32>, Error> {
    let partitions = selector.partitions(log.client(), options.partitions.as_deref()).await?;
    let ids: BTreeSet<u32> = partitions.iter().map(|at| at.partition.0).collect();
    Ok(ids.into_iter().collect())
}
