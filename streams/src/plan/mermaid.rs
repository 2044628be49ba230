//! A plan as a Mermaid flowchart.

use std::sync::Arc;

use millstream_core::host::{Node, mermaid_text};
use millstream_log::host::{RoutedOutput, TopicInput, TopicOutput};

use super::{Plan, node_behind};
use crate::engine::StoreSpec;
use crate::operators::exchange::{RepartitionInput, RepartitionOutput};
use crate::operators::join::global::GlobalSpec;

impl Plan {
    /// A box for each section, and a cylinder for each topic.
    pub(crate) fn to_mermaid(&self) -> String {
        let (mut boxes, mut edges, mut topics) = (String::new(), String::new(), Vec::new());
        let mut id_of = |topic: Arc<str>| {
            let known = topics.iter().position(|known| *known == topic);
            topics.extend(known.is_none().then_some(topic));
            format!("t{}", known.unwrap_or(topics.len() - 1))
        };
        for (number, section) in self.sections.iter().enumerate() {
            boxes += &format!("    subgraph s{number}[\"section {number}\"]\n");
            let nodes = section.graph.nodes().iter().enumerate();
            for (index, placed) in nodes.filter(|(_, placed)| placed.is_drawn()) {
                let (node, id) = (placed.node(), format!("s{number}n{index}"));
                let state = node
                    .extension()
                    .map(|spec: &StoreSpec| format!("<br>{}", mermaid_text(&spec.name)));
                let label = mermaid_text(&placed.label()) + &state.unwrap_or_default();
                boxes += &format!("        {id}[\"{label}\"]\n");
                if let Some(topic) = read_by(node) {
                    edges += &format!("    {} --> {id}\n", id_of(topic));
                }
                for &port in placed.inputs() {
                    let feeder = node_behind(section.graph.listed_feeder(port));
                    edges += &format!("    s{number}n{feeder} --> {id}\n");
                }
                if let Some(topic) = written_by(node) {
                    edges += &format!("    {id} --> {}\n", id_of(topic));
                }
            }
            boxes += "    end\n";
        }
        let cylinder = |(index, topic): (usize, &Arc<str>)| {
            format!("    t{index}[(\"{}\")]\n", mermaid_text(topic))
        };
        let topics: String = topics.iter().enumerate().map(cylinder).collect();
        format!("flowchart LR\n{topics}{boxes}{edges}")
    }
}

fn read_by(node: &Node) -> Option<Arc<str>> {
    (node.extension().and_then(|input: &TopicInput| Some(input.whole_topic().ok()?.0)))
        .or_else(|| node.extension().map(|input: &RepartitionInput| input.topic.clone()))
        .or_else(|| node.extension().map(|GlobalSpec(topic)| topic.clone()))
}

fn written_by(node: &Node) -> Option<Arc<str>> {
    (node.extension().map(|TopicOutput(topic)| topic))
        .or_else(|| node.extension().map(|RepartitionOutput(topic)| topic))
        .or_else(|| node.extension().map(|RoutedOutput(pattern)| pattern))
        .cloned()
}
