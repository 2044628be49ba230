//! A log that a connector uses beside the worker's.

use std::path::PathBuf;

use millstream_client::Security;
use millstream_core::Error;
use millstream_log::{Location, Log};
use serde::{Deserialize, Serialize};

/// Another log than the worker's. The worker's credentials are never sent there.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct OtherLog {
    location: String,
    client_config: Option<PathBuf>,
}

impl OtherLog {
    /// At `location`, with the TLS and login of a Kafka client properties file if one is given.
    pub fn new(location: &Location, client_config: Option<PathBuf>) -> Self {
        Self { location: location.to_string(), client_config }
    }

    /// Connects. A missing directory becomes a log if it is to `create` one.
    pub async fn open(&self, create: bool) -> Result<Log, Error> {
        let security = self.client_config.as_ref().map(Security::from_properties).transpose();
        let options = Log::options().create(create).security(security?.unwrap_or_default());
        options.open(&self.location).await
    }
}
