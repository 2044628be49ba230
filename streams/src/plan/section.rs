//! The part of a pipeline between two changes of key.

use std::any::TypeId;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use millstream_core::Error;
use millstream_core::host::Graph;
use millstream_log::Start;
use millstream_log::host::{RoutedOutput, TopicInput, TopicOutput};

use super::placement::{Placement, Placements};
use super::{Check, invalid, node_behind};
use crate::engine::{Layout, Sides, StoreSpec, Turn};
use crate::operators::exchange::{RepartitionInput, RepartitionOutput};

/// It runs as one task for each partition.
pub(crate) struct Section {
    pub(crate) graph: Graph,
    /// Never empty. The group assigns the partitions of the first.
    pub(crate) inputs: Vec<Input>,
    pub(crate) outputs: Vec<Arc<str>>,
    pub(crate) routed_outputs: Vec<RoutedOutput>,
    pub(crate) repartition_outputs: Vec<Arc<str>>,
    /// For each topic that it writes, the inputs whose elements can get there.
    pub(crate) feeders: BTreeMap<Arc<str>, BTreeSet<usize>>,
    pub(crate) stores: Vec<StorePlan>,
}

pub(crate) struct Input {
    pub(crate) topic: Arc<str>,
    /// Where to begin if nothing has been committed.
    pub(crate) start: Start,
    pub(crate) is_repartition: bool,
    /// Whether it fills a table, which is only whole if it is read from its beginning.
    pub(crate) is_table: bool,
    /// For a repartition topic: whether a record still fits the pipeline's types.
    pub(crate) check: Option<Check>,
    pub(crate) turn: Turn,
    /// Whether the other inputs wait until the app has written to it what it had to at its start.
    pub(crate) is_awaited: bool,
    /// The section's inputs whose records come back in this one, by way of every task of another.
    pub(crate) askers: Vec<usize>,
}

pub(crate) struct StorePlan {
    pub(crate) name: Arc<str>,
    pub(crate) changelog: Arc<str>,
    /// Says in words what its keys mean. State of another kind cannot be carried on with.
    pub(crate) kind: String,
    /// Whether a changelog record still fits the operator's types.
    pub(crate) check: Check,
    pub(crate) layout: Layout,
    pub(crate) key_type: Option<TypeId>,
    pub(crate) placement: Option<Placement>,
    /// A table that a stream looks rows up in must change as each element changes it.
    pub(crate) may_coalesce: bool,
}

/// What the joins of a whole pipeline ask of what comes before them.
#[derive(Default)]
pub(super) struct Roles {
    tables: BTreeSet<Arc<str>>,
    looked_up_stores: BTreeSet<Arc<str>>,
}

impl Roles {
    pub(super) fn of(pipeline: &Graph) -> Self {
        let nodes = pipeline.nodes();
        let (mut is_table, mut is_looked_up) = (vec![false; nodes.len()], vec![false; nodes.len()]);
        let mut roles = Self::default();
        for (index, placed) in nodes.iter().enumerate().rev() {
            let spec = placed.node().extension::<StoreSpec>();
            let sides = spec.and_then(|spec| spec.second_input);
            for (side, &port) in placed.inputs().iter().enumerate() {
                let is_lookup = side == 1 && matches!(sides, Some(Sides::Lookup(_)));
                is_table[node_behind(port)] |=
                    is_table[index] || is_lookup || sides == Some(Sides::Tables);
                is_looked_up[node_behind(port)] |= is_looked_up[index] || is_lookup;
            }
            roles
                .looked_up_stores
                .extend(spec.filter(|_| is_looked_up[index]).map(|it| it.name.clone()));
            if let Some(input) = placed.node().extension::<TopicInput>()
                && (input.is_table || is_table[index])
            {
                roles.tables.extend(input.whole_topic().map(|(topic, _)| topic));
            }
        }
        roles
    }
}

impl Section {
    pub(super) fn new(
        app: &str,
        graph: Graph,
        placements: &Placements,
        roles: &Roles,
    ) -> Result<Self, Error> {
        let (inputs, outputs, routed_outputs, repartition_outputs, feeders, stores) =
            Default::default();
        let mut section = Self {
            graph: graph.clone(),
            inputs,
            outputs,
            routed_outputs,
            repartition_outputs,
            feeders,
            stores,
        };
        let mut input_at = BTreeMap::new();
        for (index, placed) in graph.nodes().iter().enumerate() {
            let node = placed.node();
            if placed.inputs().is_empty() {
                input_at.insert(index, section.inputs.len());
            }
            let inputs_of = |node| graph.sources_of(node).map(|source| input_at[&source]);
            if let Some(input) = node.extension::<TopicInput>() {
                let (topic, start) = input.whole_topic()?;
                let is_table = roles.tables.contains(&topic);
                section.inputs.push(Input { is_table, ..Input::new(topic, start) });
            } else if let Some(RepartitionInput { topic, check, turn }) = node.extension() {
                let (input, check) =
                    (Input::new(topic.clone(), Start::Beginning), Some(check.clone()));
                section.inputs.push(Input { is_repartition: true, check, turn: *turn, ..input });
            } else if let Some(TopicOutput(topic)) = node.extension() {
                section.outputs.push(topic.clone());
                section.feeders.entry(topic.clone()).or_default().extend(inputs_of(index));
            } else if let Some(RepartitionOutput(topic)) = node.extension() {
                section.repartition_outputs.push(topic.clone());
                section.feeders.insert(topic.clone(), inputs_of(index).collect());
            } else if let Some(RoutedOutput(pattern)) = node.extension() {
                section.routed_outputs.push(RoutedOutput(pattern.clone()));
            } else if let Some(spec) = node.extension::<StoreSpec>() {
                section.stores.push(StorePlan::new(app, spec, placements, roles));
                if let Some(Sides::Lookup(turn)) = spec.second_input {
                    for table in inputs_of(node_behind(placed.inputs()[1])) {
                        let input = &mut section.inputs[table];
                        input.turn = if input.turn == Turn::Free {
                            Turn::Free
                        } else {
                            input.turn.min(turn)
                        };
                    }
                }
            } else if placed.inputs().is_empty() {
                return Err(invalid(format!("an app reads topics only, not {}", placed.label())));
            }
        }
        Ok(section)
    }

    pub(crate) fn writes(&self, topic: &Arc<str>) -> bool {
        self.feeders.contains_key(topic)
    }

    /// Whether any of its inputs must wait for another.
    pub(crate) fn takes_turns(&self) -> bool {
        self.inputs.iter().filter(|input| input.turn != Turn::Free).count() > 1
    }
}

impl Input {
    fn new(topic: Arc<str>, start: Start) -> Self {
        let (is_repartition, is_table, is_awaited) = (false, false, false);
        let (check, turn, askers) = (None, Turn::Stream, Vec::new());
        Self { topic, start, is_repartition, is_table, check, turn, is_awaited, askers }
    }
}

impl StorePlan {
    fn new(app: &str, spec: &StoreSpec, placements: &Placements, roles: &Roles) -> Self {
        let StoreSpec { name, kind, .. } = spec;
        let placement = placements.of_store(name);
        // A join that is added later can change how an exchange hashes, and so move every key.
        let kind = match &placement {
            Some(Placement { keys: Some(keys), has_exchange: true, .. }) => {
                format!("{kind}, partitioned like {} keys", keys.name)
            }
            _ => kind.clone(),
        };
        Self {
            name: name.clone(),
            changelog: format!("{app}-{name}-changelog").into(),
            kind,
            check: spec.check.clone(),
            layout: spec.layout,
            key_type: spec.key_type,
            placement,
            may_coalesce: !roles.looked_up_stores.contains(name),
        }
    }
}
