//! Ways in and out of a stream: queues, hubs, channels, and the traits of `futures`.

mod channel;
mod from_sink;
mod from_stream;
mod hubs;
mod into_sink;
mod into_stream;
mod lobby;
pub(crate) mod pipe;
mod queue;

pub(crate) use from_sink::Sending;
pub use from_stream::polled_node;
pub(crate) use from_stream::{Polled, polled, polled_once};
pub use into_sink::SinkInput;
pub use into_stream::SourceStream;
pub use queue::{Offer, SourceQueue};
