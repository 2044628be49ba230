//! Sources that need no log.

mod iter;
mod tick;
