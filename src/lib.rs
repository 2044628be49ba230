//! Stream processing with the log built in.

#[cfg(feature = "testkit")]
pub use millstream_core::testkit;
pub use millstream_core::{
    Backoff, BarrierRule, BoxError, CustomStage, Emitter, Error, ErrorKind, Flow, GraphBuilder,
    Hold, KillSwitch, LengthField, Offer, Origin, Overflow, Pipeline, Running, Sink, SinkInput,
    Source, SourceQueue, SourceStream, Supervision, Termination, Throttle, Truncated,
};
