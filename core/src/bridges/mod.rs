//! Ways in and out of a stream: queues, hubs, channels, and the traits of `futures`.

mod from_sink;
mod from_stream;
mod into_stream;
pub(crate) mod pipe;

pub use into_stream::SourceStream;
