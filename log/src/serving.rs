//! What the `millstream` command needs beyond the public API.

use millstream_core::Error;

use crate::Log;
pub use crate::directory::{Owner, recover_quorum};

/// Creates a missing topic if the log lets writers do that, and says whether it did.
pub async fn auto_create_topic(log: &Log, name: &str) -> Result<bool, Error> {
    log.auto_create_topic(name).await
}
