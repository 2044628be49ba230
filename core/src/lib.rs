//! `Source`, `Flow` and `Sink`: stream blueprints, and the runtime that fuses and runs them.
//!
//! This crate is internal to Millstream: depend on `millstream` instead.

#[macro_use]
mod runtime;
#[macro_use]
mod blueprint;
mod bridges;
mod custom;
mod error;
mod io;
mod operators;
mod sinks;
mod sources;
#[cfg(feature = "testkit")]
pub mod testkit;

pub use blueprint::{Flow, GraphBuilder, Pipeline, Sink, Source};
pub use bridges::{Offer, SinkInput, SourceQueue, SourceStream};
pub use custom::{BarrierRule, CustomStage, Emitter};
pub use error::{BoxError, Error, ErrorKind, Origin};
pub use io::{LengthField, Truncated};
pub use operators::{Backoff, KillSwitch, Overflow, Rejected, Termination, Throttle};
pub use runtime::{Hold, Running, Supervision};

/// What Millstream's other crates need to add stages and to run graphs on their own terms.
/// The `millstream` crate does not export it.
#[doc(hidden)]
pub mod host {
    pub use crate::blueprint::{
        Chain, Fragment, Graph, Node, Placed, Port, TimeEffect, mermaid_text, pipeline_graph,
        sink_from_node, source_from_node,
    };
    pub use crate::bridges::polled_node;
    pub use crate::error::KIND_OF_CLIENT_ERROR;
    pub use crate::operators::routes::partition;
    pub use crate::runtime::{
        Backpressure, Barrier, BarrierInjector, Barriers, Build, Committer, Cx, Event, Fields,
        Guard, Hosts, InputId, Keeper, NO_TIME, Run, Stage, Stamp, Stopwatch, Supervised,
        Supervisor, Timer, Upstream, start_hosted,
    };
}

#[cfg(test)]
mod tests;
