//! What [`AppControl`](crate::AppControl) does, a module for each call, and what those share.

pub(crate) mod delete;
pub(crate) mod describe;
pub(crate) mod reset;
pub(crate) mod rewind;
pub(crate) mod save;
pub(crate) mod skip;

mod compensate;
mod hold;
mod outputs;
mod saved;
mod writer;
