//! The settings that all users of one client share.

use std::sync::Arc;
use std::time::Duration;

use crate::Security;

/// Keeps deadline arithmetic from overflowing when a timeout means "never".
const LONGEST_TIMEOUT: Duration = Duration::from_secs(10 * 365 * 24 * 60 * 60);

/// Settings of a [`Client`](crate::Client).
#[derive(Clone, Debug)]
#[must_use]
pub struct ClientOptions {
    pub(crate) client_id: Arc<str>,
    pub(crate) request_timeout: Duration,
    pub(crate) retry_timeout: Duration,
    pub(crate) unreachable_timeout: Duration,
    pub(crate) security: Security,
}

impl Default for ClientOptions {
    fn default() -> Self {
        Self {
            client_id: "millstream".into(),
            request_timeout: Duration::from_secs(30),
            retry_timeout: Duration::from_secs(60),
            unreachable_timeout: Duration::from_secs(10),
            security: Security::default(),
        }
    }
}

impl ClientOptions {
    /// The name that brokers log and apply quotas to. The default is `millstream`.
    pub fn client_id(mut self, client_id: impl AsRef<str>) -> Self {
        self.client_id = client_id.as_ref().into();
        self
    }

    /// TLS and a login. The default has neither.
    pub fn security(mut self, security: Security) -> Self {
        self.security = security;
        self
    }

    /// How long a live broker may take over one request. The default is 30 s.
    pub fn request_timeout(mut self, timeout: Duration) -> Self {
        self.request_timeout = timeout.min(LONGEST_TIMEOUT);
        self
    }

    /// How long to keep retrying while the cluster answers but cannot yet do what is asked, as
    /// during a leader election. The default is 60 s.
    pub fn retry_timeout(mut self, timeout: Duration) -> Self {
        self.retry_timeout = timeout.min(LONGEST_TIMEOUT);
        self
    }

    /// How long to keep retrying while no broker answers at all. The default is 10 s; an attempt
    /// under way may add up to 4 s. Raise it to ride out longer restarts of a whole cluster.
    pub fn unreachable_timeout(mut self, timeout: Duration) -> Self {
        self.unreachable_timeout = timeout.min(LONGEST_TIMEOUT);
        self
    }
}
