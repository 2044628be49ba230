//! Kafka's framing over byte streams, and listeners.

mod framing;
mod listener;

pub(crate) use framing::{serve, within};
pub(crate) use listener::{ACCEPT_RETRY_DELAY, Listeners, accept};
