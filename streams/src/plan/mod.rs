//! Cuts an app's pipelines into sections, and checks what can be checked without the log.

mod checks;
mod mermaid;
mod order;
mod placement;
mod section;

use std::collections::BTreeSet;
use std::sync::Arc;

pub(crate) use checks::NEEDS_TIME;
use millstream_core::host::{Graph, Port};
use millstream_core::{BoxError, Error, ErrorKind};
pub(crate) use order::Step;
pub(crate) use placement::Meeting;
pub(crate) use section::{Input, Section, StorePlan};

use self::placement::Placements;
use self::section::Roles;
use crate::operators::exchange::RepartitionSpec;
use crate::operators::join::global::GlobalSpec;

/// The largest repartitioned element, and the largest key and value in a store.
pub(crate) const MAX_INTERNAL_RECORD_BYTES: usize = 4 << 20;

/// Decodes a record's key and value, to see whether it can.
pub(crate) type Check = Arc<dyn Fn(&[u8], &[u8]) -> Result<(), BoxError> + Send + Sync>;

pub(crate) struct Plan {
    /// Each comes after those that write its inputs, unless they form a cycle.
    pub(crate) sections: Vec<Section>,
    /// Every input, after those whose records it gets.
    pub(crate) steps: Vec<Step>,
    /// Topics that every instance loads whole.
    pub(crate) globals: BTreeSet<Arc<str>>,
    pub(crate) meetings: Vec<Meeting>,
    /// Whether a stage sends its failures to the dead-letter topic.
    pub(crate) has_dead_letters: bool,
}

pub(crate) fn invalid(problem: impl Into<String>) -> Error {
    Error::new(ErrorKind::Invalid, problem.into())
}

impl Plan {
    pub(crate) fn new(app: &str, pipelines: &[Graph]) -> Result<Self, Error> {
        checks::check_pipelines(app, pipelines)?;
        let (mut sections, mut meetings) = (Vec::new(), Vec::new());
        for pipeline in pipelines {
            let (placements, roles) = (Placements::of(pipeline)?, Roles::of(pipeline));
            let parts = pipeline.cut(|node| {
                let spec = pipeline.nodes()[node].node().extension::<RepartitionSpec>()?;
                let topic = format!("{app}-{}-repartition", spec.name).into();
                Some((spec.halves)(&topic, placements.keys_of_exchange(node)))
            });
            for graph in parts {
                sections.push(Section::new(app, graph, &placements, &roles)?);
            }
            meetings.extend(placements.meetings());
        }
        let mut sections = order::writers_first(sections);
        order::mark_awaited_inputs(&mut sections);
        let steps = order::steps(&sections);
        order::mark_askers(&mut sections, &steps);
        let nodes = || pipelines.iter().flat_map(Graph::nodes);
        let globals = nodes().filter_map(|placed| placed.node().extension());
        let plan = Self {
            steps,
            sections,
            globals: globals.map(|GlobalSpec(topic)| topic.clone()).collect(),
            meetings,
            has_dead_letters: nodes()
                .any(|placed| placed.supervision() == millstream_core::Supervision::DeadLetter),
        };
        checks::check_topics(app, &plan)?;
        Ok(plan)
    }

    pub(crate) fn inputs(&self) -> impl Iterator<Item = &Input> {
        self.sections.iter().flat_map(|section| &section.inputs)
    }

    /// The index of the section that reads one of the app's inputs.
    pub(crate) fn reader_of(&self, topic: &Arc<str>) -> usize {
        let reads = |section: &Section| section.inputs.iter().any(|input| input.topic == *topic);
        self.sections.iter().position(reads).expect("every input has its section")
    }

    /// Whether the app itself writes to `topic`.
    pub(crate) fn writes(&self, topic: &Arc<str>) -> bool {
        self.sections.iter().any(|section| section.writes(topic))
    }
}

/// The node behind a port of a closed graph.
fn node_behind(port: Port) -> usize {
    match port {
        Port::Output { node, .. } => node,
        Port::Inlet => unreachable!("a pipeline has no inlet"),
    }
}
