//! Makes sure that keys which are to meet in some state get to the same task.

use std::any::TypeId;
use std::collections::BTreeSet;
use std::sync::Arc;

use millstream_core::Error;
use millstream_core::host::Graph;
use millstream_log::host::{KeyFormat, TopicInput};

use super::{invalid, node_behind};
use crate::engine::{Layout, StoreSpec};
use crate::operators::exchange::RepartitionSpec;

/// Topics whose keys must be in the same partitions as each other's.
pub(crate) struct Meeting {
    pub(crate) topics: Vec<Arc<str>>,
    /// Whether they also meet keys that the app places itself, by murmur2.
    pub(crate) has_exchange: bool,
}

/// What decides the task of a store's keys.
#[derive(Clone)]
pub(crate) struct Placement {
    pub(crate) key_type: TypeId,
    /// The codec whose bytes are hashed, unless they are the keys' stored bytes.
    pub(crate) keys: Option<KeyFormat>,
    pub(super) has_exchange: bool,
}

/// The sources and exchanges whose keys meet, and the stores where they do.
#[derive(Default)]
struct Group {
    origins: BTreeSet<usize>,
    stores: Vec<Arc<str>>,
}

pub(super) struct Placements(Vec<(Group, Placement, Vec<Arc<str>>)>);

impl Placements {
    pub(super) fn of(pipeline: &Graph) -> Result<Self, Error> {
        let mut origins: Vec<BTreeSet<usize>> = Vec::new();
        let mut groups: Vec<Group> = Vec::new();
        for (index, placed) in pipeline.nodes().iter().enumerate() {
            let node = placed.node();
            let inputs = placed.inputs().iter().flat_map(|&port| &origins[node_behind(port)]);
            let own = match (node.extension::<TopicInput>(), node.extension::<RepartitionSpec>()) {
                (Some(input), _) => input.keys.iter().map(|_| index).collect(),
                (_, Some(exchange)) => exchange.key_type.iter().map(|_| index).collect(),
                _ => BTreeSet::from_iter(inputs.copied()),
            };
            if let Some(spec) = node.extension::<StoreSpec>()
                && spec.layout != Layout::PerTask
            {
                let mut group = Group { origins: own.clone(), stores: vec![spec.name.clone()] };
                for met in groups.extract_if(.., |other| !other.origins.is_disjoint(&own)) {
                    group.origins.extend(met.origins);
                    group.stores.extend(met.stores);
                }
                groups.push(group);
            }
            origins.push(own);
        }
        let settled = groups.into_iter().filter_map(|group| settle(pipeline, group).transpose());
        settled.collect::<Result<_, _>>().map(Self)
    }

    /// The codec that the exchange at `node` must hash its keys with, if not its own.
    pub(super) fn keys_of_exchange(&self, node: usize) -> Option<&KeyFormat> {
        self.0.iter().find(|(group, ..)| group.origins.contains(&node))?.1.keys.as_ref()
    }

    pub(super) fn of_store(&self, name: &Arc<str>) -> Option<Placement> {
        Some(self.0.iter().find(|(group, ..)| group.stores.contains(name))?.1.clone())
    }

    pub(super) fn meetings(self) -> impl Iterator<Item = Meeting> {
        let meeting = |(_, placement, topics): (_, Placement, _)| Meeting {
            topics,
            has_exchange: placement.has_exchange,
        };
        let meetings = self.0.into_iter().map(meeting);
        meetings.filter(|it| it.topics.len() + usize::from(it.has_exchange) > 1)
    }
}

type Settled = (Group, Placement, Vec<Arc<str>>);

fn settle(pipeline: &Graph, group: Group) -> Result<Option<Settled>, Error> {
    let (mut key_types, mut topics) = (BTreeSet::new(), Vec::<(Arc<str>, &KeyFormat)>::new());
    for node in group.origins.iter().map(|&origin| pipeline.nodes()[origin].node()) {
        if let Some(input @ TopicInput { keys: Some(keys), .. }) = node.extension() {
            topics.push((input.whole_topic()?.0, keys));
            key_types.insert(keys.key_type);
        }
        key_types.extend(node.extension().and_then(|spec: &RepartitionSpec| spec.key_type));
    }
    let store = &group.stores[0];
    if key_types.len() > 1 {
        return Err(invalid(format!(
            "the inputs of the state {store} are partitioned by keys of different types, as when \
             one is windowed; `repartition` that one"
        )));
    }
    if let Some([(first, ours), (second, theirs)]) =
        topics.array_windows().find(|[(_, a), (_, b)]| a.name != b.name)
    {
        return Err(invalid(format!(
            "{first} and {second} meet in the state {store}, but their keys are written as {} and \
             as {}, so equal keys are in different partitions; `repartition` one of them",
            ours.name, theirs.name
        )));
    }
    Ok(key_types.first().map(|&key_type| {
        let keys = topics.first().map(|(_, keys)| KeyFormat::clone(keys));
        let placement =
            Placement { key_type, keys, has_exchange: group.origins.len() > topics.len() };
        (group, placement, topics.into_iter().map(|(topic, _)| topic).collect())
    }))
}
