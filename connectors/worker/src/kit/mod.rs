//! What Millstream's own connectors share. The `millstream` crate does not export it.

pub mod json;
mod template;
pub mod types;

use millstream_core::{BoxError, Error, ErrorKind};
pub use millstream_log::versioned::decode_whole;
pub use millstream_protocol::topic_names::check_topic_name;
use millstream_protocol::topic_names::is_allowed;
pub use millstream_security::prepare_tls;
pub use template::Template;

pub use crate::task::matching_topics;

/// The header in which the tombstone of a captured row names its table.
pub const TABLE_HEADER: &str = "millstream.table";

/// With `_` for each character that a topic's name cannot have.
pub fn topic_part(text: &str) -> String {
    text.replace(|c| !is_allowed(c), "_")
}

/// A failure that passes by itself.
pub fn outage(cause: impl Into<BoxError>) -> Error {
    Error::new(ErrorKind::Unavailable, cause)
}

/// Says that another task has taken a partition over.
pub fn fenced(topic: &str, partition: u32) -> Error {
    Error::new(
        ErrorKind::Fenced,
        format!("another task has taken over {topic} partition {partition}"),
    )
}

/// The failure of `what`, which is an outage if room or handles have run out.
pub fn io_failure(what: impl std::fmt::Display, cause: &std::io::Error) -> Error {
    use std::io::ErrorKind::*;
    const TOO_MANY_FILES: [Option<i32>; 2] = [Some(23), Some(24)];
    let passes = matches!(
        cause.kind(),
        StorageFull | QuotaExceeded | TimedOut | StaleNetworkFileHandle | WouldBlock
    ) || TOO_MANY_FILES.contains(&cause.raw_os_error());
    Error::new(
        if passes { ErrorKind::Unavailable } else { ErrorKind::Io },
        format!("{what}: {cause}"),
    )
}

/// Runs `work` off the async threads.
pub async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, Error> {
    tokio::task::spawn_blocking(work).await.map_err(|cause| Error::new(ErrorKind::Panicked, cause))
}
