//! Kafka's framing over byte streams, and listeners.

mod framing;
mod listener;

pub(crate) use framing::serve;
pub use listener::Endpoint;
pub(crate) use listener::{Listeners, accept};
