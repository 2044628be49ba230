//! Sources that need no log.

mod iter;
mod resource;
mod tick;
