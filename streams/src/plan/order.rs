//! Which of an app's sections and inputs come before which.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::Section;
use crate::engine::Turn;

/// One input, on the way to the end of them all.
pub(crate) struct Step {
    pub(crate) section: usize,
    pub(crate) topic: Arc<str>,
    pub(crate) is_repartition: bool,
    /// The earlier steps whose records lead to records in this one.
    pub(crate) after: Vec<usize>,
}

/// Puts each item after those that it `follows`. Those in a cycle keep the order they came in.
fn sorted<T>(mut waiting: Vec<T>, follows: impl Fn(&T, &T) -> bool) -> Vec<T> {
    let mut ordered = Vec::with_capacity(waiting.len());
    while !waiting.is_empty() {
        let next =
            waiting.iter().position(|item| !waiting.iter().any(|other| follows(item, other)));
        ordered.push(waiting.remove(next.unwrap_or(0)));
    }
    ordered
}

fn reads_from(reader: &Section, writer: &Section) -> bool {
    reader.inputs.iter().any(|input| writer.writes(&input.topic))
}

pub(super) fn writers_first(sections: Vec<Section>) -> Vec<Section> {
    sorted(sections, reads_from)
}

pub(super) fn steps(sections: &[Section]) -> Vec<Step> {
    let follows = |step: &Step, earlier: &Step| {
        let writer = &sections[earlier.section];
        let mut feeders = writer.feeders.get(&step.topic).into_iter().flatten();
        feeders.any(|&input| writer.inputs[input].topic == earlier.topic)
    };
    let steps = sections.iter().enumerate().flat_map(|(section, it)| {
        it.inputs.iter().map(move |input| Step {
            section,
            topic: input.topic.clone(),
            is_repartition: input.is_repartition,
            after: Vec::new(),
        })
    });
    let mut steps = sorted(steps.collect(), follows);
    for index in 0..steps.len() {
        steps[index].after = (0..index).filter(|&it| follows(&steps[index], &steps[it])).collect();
    }
    steps
}

/// Finds the inputs that lead to another of their section through two repartitions.
pub(super) fn mark_askers(sections: &mut [Section], steps: &[Step]) {
    let before = |step: &Step| Vec::from_iter(step.after.iter().map(|&it| &steps[it]));
    for answers in steps.iter().filter(|step| step.is_repartition) {
        let inputs = &mut sections[answers.section].inputs;
        let place = |step: &Step| inputs.iter().position(|input| input.topic == step.topic);
        let questions = before(answers).into_iter().filter(|step| step.is_repartition);
        let askers = questions.flat_map(before).filter_map(place).collect();
        let own = place(answers).expect("a step is an input");
        inputs[own].askers = askers;
    }
}

/// An input that the app writes can look empty while its records are still on their way. It is
/// waited for, unless its writers may in turn be waiting for its reader.
pub(super) fn mark_awaited_inputs(sections: &mut [Section]) {
    for index in 0..sections.len() {
        let mut downstream = BTreeSet::from([index]);
        while let Some(reader) = (0..sections.len()).find(|reader| {
            !downstream.contains(reader)
                && downstream.iter().any(|&it| reads_from(&sections[*reader], &sections[it]))
        }) {
            downstream.insert(reader);
        }
        for input in 0..sections[index].inputs.len() {
            let super::Input { topic, turn, .. } = &sections[index].inputs[input];
            let writers = || (0..sections.len()).filter(|&it| sections[it].writes(topic));
            sections[index].inputs[input].is_awaited = *turn != Turn::Free
                && sections[index].takes_turns()
                && writers().count() > 0
                && writers().all(|writer| !downstream.contains(&writer));
        }
    }
}
