//! The operators of `Source` and `Flow`, one family to a file.

mod backoff;
mod batch;
mod boundary;
mod buffer;
mod fan_in;
mod fan_out;
mod flat_map;
mod grouped;
mod kill_switch;
mod map_async;
mod map_concat;
mod recover;
mod restart;
mod simple;
mod stateful;
mod substreams;
mod take;
mod throttle;
mod timed;
mod watch;

pub use backoff::Backoff;
pub use buffer::Overflow;
pub(crate) use fan_out::routes;
pub use kill_switch::KillSwitch;
pub use map_async::Rejected;
pub use throttle::Throttle;
pub use watch::Termination;
