//! What makes an app's pipelines unfit to run.

use std::collections::BTreeSet;
use std::sync::Arc;

use millstream_control::check_name;
use millstream_core::Error;
use millstream_core::host::{Graph, TimeEffect};

use super::{Input, Plan, invalid, node_behind};
use crate::engine::{Sides, StoreSpec};
use crate::operators::exchange::RepartitionSpec;
use crate::operators::idempotency::NeedsRepeatable;

pub(crate) const NEEDS_TIME: &str = "it needs event time, and these elements have none; give a \
    plain stream its `event_time`, or use `at_time` after an operator that gathers several into one";

pub(super) fn check_pipelines(app: &str, pipelines: &[Graph]) -> Result<(), Error> {
    check_name("an app", app)?;
    if pipelines.is_empty() {
        return Err(invalid(format!("the app {app} has nothing to run; `add` a pipeline")));
    }
    let mut names = BTreeSet::new();
    pipelines.iter().try_for_each(|pipeline| {
        pipeline.check_arguments()?;
        pipeline.check_durable(false)?;
        check_names(pipeline, &mut names)?;
        check_event_time(pipeline)?;
        check_lookups(pipeline)?;
        check_repeatable(pipeline)
    })
}

fn check_names(pipeline: &Graph, seen: &mut BTreeSet<(&str, Arc<str>)>) -> Result<(), Error> {
    for node in pipeline.nodes().iter().map(|placed| placed.node()) {
        let store = node.extension().map(|spec: &StoreSpec| ("state", &spec.name));
        let cut = node.extension().map(|spec: &RepartitionSpec| ("a repartition", &spec.name));
        let keys = node.extension().map(|NeedsRepeatable(name)| ("idempotency keys", name));
        if let Some((what, name)) = store.or(cut).or(keys) {
            check_name(what, name)?;
            if !seen.insert((what, name.clone())) {
                return Err(invalid(format!("{name} names {what} twice; give each its own name")));
            }
        }
    }
    Ok(())
}

fn check_event_time(pipeline: &Graph) -> Result<(), Error> {
    let mut has_time: Vec<bool> = Vec::with_capacity(pipeline.nodes().len());
    for placed in pipeline.nodes() {
        let inputs_have_time = placed.inputs().iter().all(|&port| has_time[node_behind(port)]);
        if let Some(StoreSpec { name, needs_time: true, .. }) = placed.node().extension()
            && !inputs_have_time
        {
            return Err(invalid(format!("cannot keep the state {name}: {NEEDS_TIME}")));
        }
        has_time.push(match placed.node().time() {
            TimeEffect::Keeps => inputs_have_time,
            TimeEffect::Sets => true,
            TimeEffect::Clears => false,
        });
    }
    Ok(())
}

fn check_lookups(pipeline: &Graph) -> Result<(), Error> {
    const WAITING: [&str; 9] =
        ["async", "call", "delay", "throttle", "buffer", "flat_map", "retry", "service", "grouped"];
    // For each node, one since the last topic that keeps elements while the task reads on.
    let mut holders: Vec<Option<usize>> = Vec::with_capacity(pipeline.nodes().len());
    for (index, placed) in pipeline.nodes().iter().enumerate() {
        let (node, holder_of) = (placed.node(), |&port| holders[node_behind(port)]);
        if let Some(StoreSpec { name, second_input: Some(Sides::Lookup(_)), .. }) = node.extension()
            && let Some(holder) = holder_of(&placed.inputs()[1])
        {
            return Err(invalid(format!(
                "the join {name} would miss rows that are still inside {}; put a `repartition` \
                 after that, or write the table to a topic of its own",
                pipeline.nodes()[holder].label()
            )));
        }
        let holds = WAITING.iter().any(|word| node.operator().contains(word));
        let holder = placed.inputs().iter().find_map(holder_of).or(holds.then_some(index));
        holders.push(holder.filter(|_| node.extension::<RepartitionSpec>().is_none()));
    }
    Ok(())
}

fn check_repeatable(pipeline: &Graph) -> Result<(), Error> {
    // For each node, one since the last topic whose outputs depend on timing.
    let mut spoilers: Vec<Option<usize>> = Vec::with_capacity(pipeline.nodes().len());
    for (index, placed) in pipeline.nodes().iter().enumerate() {
        let node = placed.node();
        let before = placed.inputs().iter().find_map(|&port| spoilers[node_behind(port)]);
        if let (Some(NeedsRepeatable(name)), Some(spoiler)) = (node.extension(), before) {
            return Err(invalid(format!(
                "the idempotency keys {name} would differ after a crash, because what {} emits \
                 depends on timing; put a `key_by` between the two, or make the keys first",
                pipeline.nodes()[spoiler].label()
            )));
        }
        let spoils = node.time() == TimeEffect::Clears
            || reorders(pipeline, index)
            || node.extension().is_some_and(|spec: &StoreSpec| !spec.is_repeatable);
        let is_cut = node.extension::<RepartitionSpec>().is_some();
        spoilers.push(before.or(spoils.then_some(index)).filter(|_| !is_cut));
    }
    Ok(())
}

/// Whether the elements of one record can leave a node in an order that depends on timing.
fn reorders(pipeline: &Graph, index: usize) -> bool {
    let (placed, mut sources) = (&pipeline.nodes()[index], BTreeSet::new());
    let operator = placed.node().operator();
    let mut each = placed.inputs().iter().flat_map(|&port| pipeline.sources_of(node_behind(port)));
    operator.ends_with("_unordered")
        || operator == "flat_map_merge"
        || (operator.starts_with("merge") && each.any(|source| !sources.insert(source)))
}

pub(super) fn check_topics(app: &str, plan: &Plan) -> Result<(), Error> {
    let mut topics = BTreeSet::new();
    if let Some(Input { topic, .. }) = plan.inputs().find(|input| !topics.insert(&input.topic)) {
        return Err(invalid(format!(
            "the app reads the topic {topic} twice, but can commit only one position in it; \
             read it once, and branch with `also_to` or `graph`"
        )));
    }
    let changelogs = plan.sections.iter().flat_map(|it| &it.stores).map(|store| &store.changelog);
    let board = millstream_control::board::partition_of(app).topic;
    let own: Vec<_> = topics.into_iter().chain(changelogs).chain([&board]).collect();
    for routed in plan.sections.iter().flat_map(|section| &section.routed_outputs) {
        if let Some(topic) = own.iter().find(|topic| routed.covers(topic)) {
            return Err(invalid(format!(
                "a routed sink may write to {}, which takes in the app's own {topic}; use a \
                 narrower pattern",
                routed.0
            )));
        }
    }
    Ok(())
}
