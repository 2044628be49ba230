//! Cuts an app's pipelines into sections, and checks what can be checked without the log.

use std::collections::BTreeSet;
use std::sync::Arc;

use millstream_core::host::{Graph, Port, TimeEffect};
use millstream_core::{BoxError, Error, ErrorKind};
use millstream_log::Start;
use millstream_log::host::{TopicInput, TopicOutput};

use crate::operators::StoreSpec;
use crate::operators::key_by::{RepartitionInput, RepartitionOutput, RepartitionSpec};

/// The largest repartitioned element, and the largest key and value in a store.
pub(crate) const MAX_INTERNAL_RECORD_BYTES: usize = 4 << 20;

/// Two names and a suffix must fit in a topic's name.
const MAX_NAME_CHARS: usize = 100;

/// An app's sections, each after those that write its inputs.
pub(crate) struct Plan {
    pub(crate) sections: Vec<Section>,
}

/// The part of a pipeline between two changes of key. It runs as one task for each partition.
pub(crate) struct Section {
    pub(crate) graph: Graph,
    /// Never empty. The group assigns the partitions of the first.
    pub(crate) inputs: Vec<Input>,
    pub(crate) outputs: Vec<Arc<str>>,
    pub(crate) repartition_outputs: Vec<Arc<str>>,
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
}

pub(crate) struct StorePlan {
    pub(crate) name: Arc<str>,
    pub(crate) changelog: Arc<str>,
    /// Says in words what its keys mean. State of another kind cannot be carried on with.
    pub(crate) kind: String,
    /// Whether a changelog record still fits the operator's types.
    pub(crate) check: Check,
}

/// Decodes a record's key and value, to see whether it can.
pub(crate) type Check = Arc<dyn Fn(&[u8], &[u8]) -> Result<(), BoxError> + Send + Sync>;

pub(crate) fn invalid(problem: impl Into<String>) -> Error {
    Error::new(ErrorKind::Invalid, problem.into())
}

/// Names become parts of topic and directory names.
pub(crate) fn check_name(what: &str, name: &str) -> Result<(), Error> {
    let allowed = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
    let starts_well = name.starts_with(|c: char| c.is_ascii_alphanumeric());
    if starts_well && name.len() <= MAX_NAME_CHARS && name.chars().all(allowed) {
        return Ok(());
    }
    Err(invalid(format!(
        "{name:.120?} cannot name {what}: use up to {MAX_NAME_CHARS} ASCII letters, digits, \
         `.`, `_` and `-`, starting with a letter or digit"
    )))
}

impl Plan {
    pub(crate) fn new(app: &str, pipelines: &[Graph]) -> Result<Self, Error> {
        check_name("an app", app)?;
        if pipelines.is_empty() {
            return Err(invalid(format!("the app {app} has nothing to run; `add` a pipeline")));
        }
        let mut names = BTreeSet::new();
        let mut sections = Vec::new();
        for pipeline in pipelines {
            pipeline.check_arguments()?;
            pipeline.check_durable(false)?;
            check_names(pipeline, &mut names)?;
            check_event_time(pipeline)?;
            let parts = pipeline.cut(|node| {
                let spec = node.extension::<RepartitionSpec>()?;
                Some((spec.halves)(&format!("{app}-{}-repartition", spec.name).into()))
            });
            for graph in parts {
                sections.push(Section::new(app, graph)?);
            }
        }
        let plan = Self { sections: writers_first(sections) };
        let mut topics = BTreeSet::new();
        if let Some(Input { topic, .. }) = plan.inputs().find(|input| !topics.insert(&input.topic))
        {
            return Err(invalid(format!(
                "the app reads the topic {topic} twice, but can commit only one position in it; \
                 read it once, and branch with `also_to`"
            )));
        }
        Ok(plan)
    }

    pub(crate) fn inputs(&self) -> impl Iterator<Item = &Input> {
        self.sections.iter().flat_map(|section| &section.inputs)
    }

    /// The index of the section that reads one of the app's repartition topics.
    pub(crate) fn reader_of(&self, topic: &Arc<str>) -> usize {
        let reads = |section: &Section| section.inputs.iter().any(|input| input.topic == *topic);
        self.sections.iter().position(reads).expect("a repartition topic has both its ends")
    }

    /// Whether the app itself writes to `topic`.
    pub(crate) fn writes(&self, topic: &Arc<str>) -> bool {
        self.sections.iter().any(|section| section.writes(topic))
    }
}

impl Section {
    fn new(app: &str, graph: Graph) -> Result<Self, Error> {
        let (mut inputs, mut stores) = (Vec::new(), Vec::new());
        let (mut outputs, mut repartition_outputs) = (Vec::new(), Vec::new());
        for placed in graph.nodes() {
            let node = placed.node();
            if let Some(input) = node.extension::<TopicInput>() {
                let (topic, start) = input.whole_topic()?;
                inputs.push(Input {
                    topic,
                    start,
                    is_repartition: false,
                    is_table: false,
                    check: None,
                });
            } else if let Some(RepartitionInput(topic, check)) = node.extension() {
                let (topic, start) = (topic.clone(), Start::Beginning);
                inputs.push(Input {
                    topic,
                    start,
                    is_repartition: true,
                    is_table: false,
                    check: Some(check.clone()),
                });
            } else if let Some(TopicOutput(topic)) = node.extension() {
                outputs.push(topic.clone());
            } else if let Some(RepartitionOutput(topic)) = node.extension() {
                repartition_outputs.push(topic.clone());
            } else if let Some(StoreSpec { name, kind, check, .. }) = node.extension() {
                let (kind, check) = (kind.clone(), check.clone());
                let changelog = format!("{app}-{name}-changelog").into();
                stores.push(StorePlan { name: name.clone(), changelog, kind, check });
            } else if placed.inputs().is_empty() {
                return Err(invalid(format!("an app reads topics only, not {}", placed.label())));
            }
        }
        Ok(Self { graph, inputs, outputs, repartition_outputs, stores })
    }

    fn writes(&self, topic: &Arc<str>) -> bool {
        self.outputs.contains(topic) || self.repartition_outputs.contains(topic)
    }
}

/// Sections in a cycle keep the order they came in.
fn writers_first(mut waiting: Vec<Section>) -> Vec<Section> {
    let mut ordered = Vec::with_capacity(waiting.len());
    while !waiting.is_empty() {
        let is_unwritten = |input: &Input| !waiting.iter().any(|other| other.writes(&input.topic));
        let next = waiting.iter().position(|section| section.inputs.iter().all(is_unwritten));
        ordered.push(waiting.remove(next.unwrap_or(0)));
    }
    ordered
}

fn check_names(pipeline: &Graph, seen: &mut BTreeSet<(&str, Arc<str>)>) -> Result<(), Error> {
    for node in pipeline.nodes().iter().map(|placed| placed.node()) {
        let store = node.extension().map(|spec: &StoreSpec| ("state", &spec.name));
        let cut = node.extension().map(|spec: &RepartitionSpec| ("a key_by", &spec.name));
        if let Some((what, name)) = store.or(cut) {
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
        let timed = |port: &Port| matches!(*port, Port::Output { node, .. } if has_time[node]);
        let inputs_have_time = placed.inputs().iter().all(timed);
        if let Some(StoreSpec { name, needs_time: Some(advice), .. }) = placed.node().extension()
            && !inputs_have_time
        {
            return Err(invalid(format!("cannot keep the state {name}: {advice}")));
        }
        has_time.push(match placed.node().time() {
            TimeEffect::Keeps => inputs_have_time,
            TimeEffect::Sets => true,
            TimeEffect::Clears => false,
        });
    }
    Ok(())
}
