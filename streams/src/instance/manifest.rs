//! A plan in the form that is published.

use millstream_control::format::{Input, Manifest, Section, Store};

use super::topics::Topics;
use crate::app::Settings;
use crate::plan::{self, Plan};

pub(super) fn describe(plan: &Plan, topics: &Topics, settings: &Settings) -> Manifest {
    let sections = plan.sections.iter().zip(&topics.tasks);
    Manifest {
        sections: sections.map(|(section, &tasks)| describe_section(section, tasks)).collect(),
        dead_letters: settings.dead_letters.as_deref().map(Into::into),
        globals: plan.globals.iter().map(ToString::to_string).collect(),
        mermaid: plan.to_mermaid(),
        ..Manifest::default()
    }
}

fn describe_section(section: &plan::Section, tasks: u32) -> Section {
    let input = |input: &plan::Input| Input {
        topic: input.topic.to_string(),
        is_table: input.is_table,
        is_repartition: input.is_repartition,
    };
    let store = |store: &plan::StorePlan| Store {
        name: store.name.to_string(),
        kind: store.kind.clone(),
        changelog: store.changelog.to_string(),
        partitioned_like: section.inputs.iter().map(|input| input.topic.to_string()).collect(),
    };
    Section {
        tasks,
        inputs: section.inputs.iter().map(input).collect(),
        outputs: section.outputs.iter().map(ToString::to_string).collect(),
        routed_outputs: section.routed_outputs.iter().map(|it| it.0.to_string()).collect(),
        stores: section.stores.iter().map(store).collect(),
    }
}
