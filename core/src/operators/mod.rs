//! The operators of `Source` and `Flow`, one family to a file.

mod backoff;
mod fan_out;
mod grouped;
mod kill_switch;
mod map_async;
mod map_concat;
mod simple;
mod take;

pub use backoff::Backoff;
pub use kill_switch::KillSwitch;
