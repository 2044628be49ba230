//! What an app needs to feed topic sources and sinks from its tasks. The `millstream` crate does
//! not export it.

use std::path::Path;
use std::sync::Arc;

use millstream_client::Client;

use crate::Log;
pub use crate::codec::{CodecError, CodecWait, wait_or_failure};
pub use crate::read::{
    Assignment, Decode, Lane, Progress, Reader, STALL_NOTICE, STALL_REMINDER, Status, TimeRules,
    Times, TopicInput, Watermarker, explain_open_transactions, resolve_start,
};
pub use crate::record::keyed;
pub use crate::topic::{KeyFormat, TableFormat, table_format};
pub use crate::update::update;
pub use crate::write::{
    Batcher, Encode, Layout, Outlet, RoutedOutput, TopicOutput, Writer, direct_outlet,
    open_for_writing,
};
pub use millstream_client::millis;

/// A task's inputs and outputs.
pub trait TaskIo: Send + Sync + 'static {
    /// The task's partition of `topic`, which is handed out once.
    fn assignment(self: Arc<Self>, topic: &Arc<str>) -> Option<Box<dyn Assignment>>;

    /// Where the task's records for `topic` go.
    fn outlet(self: Arc<Self>, topic: &Arc<str>) -> Box<dyn Outlet>;
}

/// The host that topic sources and sinks look for in their run.
pub struct Hosted(pub Arc<dyn TaskIo>);

/// The client behind a log.
pub fn client(log: &Log) -> &Client {
    log.client()
}

/// Where a log keeps its data.
pub enum Home<'a> {
    /// In this directory.
    Directory(&'a Path),
    /// In a cluster.
    Cluster,
    /// In memory.
    Memory,
}

/// Where `log` keeps its data.
pub fn home(log: &Log) -> Home<'_> {
    log.home()
}

/// Whether `location` is a cluster's addresses.
pub fn is_cluster(location: &crate::Location) -> bool {
    matches!(location.resolve(), Ok(crate::location::Resolved::Cluster(_)))
}
