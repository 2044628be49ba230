//! The operators of `Source` and `Flow`, one family to a file.

mod calls;
mod fan_out;
mod map_async;
mod simple;
