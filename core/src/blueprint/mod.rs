//! Blueprints: typed, cloneable descriptions of streams, over one untyped [`Graph`].

#[macro_use]
mod chain;
mod branches;
mod extract;
mod flow;
mod graph;
mod mermaid;
mod node;
mod once;
mod owners;
mod pipeline;
mod sink;
mod source;

pub use branches::GraphBuilder;
pub use chain::{Chain, Fragment};
pub(crate) use extract::{Extract, Slot};
pub use flow::Flow;
pub use graph::{Graph, Placed, Port};
pub use mermaid::as_text as mermaid_text;
pub use node::{Node, TimeEffect};
pub(crate) use once::Once;
pub(crate) use owners::Owner;
pub use pipeline::{Pipeline, pipeline_graph};
pub use sink::{Sink, sink_from_node};
pub(crate) use source::source_with_handle;
pub use source::{Source, source_from_node};
