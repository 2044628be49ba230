//! How a client protects its connections and says who it is.

mod login;
mod properties;
mod variables;

use std::path::{Path, PathBuf};
use std::sync::Arc;

pub use login::Login;
use millstream_security::{Pem, Secret, Tls, TlsFiles};
pub use variables::SECURITY_VARIABLES;

use crate::{Error, Result};

/// TLS and a login, for a cluster of Millstream or Kafka. The default has neither.
///
/// Files are PEM, and are read again when they change.
///
/// ```
/// # use millstream_client::{Login, Security};
/// let security = Security::default().ca("certs/ca.pem").login(Login::scram_sha_512("ann", "secret"));
/// assert!(!format!("{security:?}").contains("secret"));
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Security {
    tls: Option<TlsFiles>,
    pub(crate) login: Option<Login>,
}

impl Security {
    /// What a properties file of Kafka's Java client or of librdkafka says. Its keys that are not
    /// about security are ignored.
    pub fn from_properties(path: impl AsRef<Path>) -> Result<Self> {
        properties::read(path.as_ref(), &mut Default::default())
    }

    /// What the variables in `docs/security.md` say, such as `MILLSTREAM_TLS_CA`,
    /// `MILLSTREAM_USER` and `MILLSTREAM_PASSWORD`.
    pub fn from_env() -> Result<Self> {
        Self::from_variables(&|name| std::env::var(format!("MILLSTREAM_{name}")).ok())
    }

    /// With the value of each of [`SECURITY_VARIABLES`] from `value_of`.
    #[doc(hidden)]
    pub fn from_variables(value_of: &dyn Fn(&str) -> Option<String>) -> Result<Self> {
        variables::read(&|name| value_of(name).filter(|value| !value.is_empty()))
    }

    /// Speaks TLS, and trusts the system's CAs.
    pub fn tls(mut self) -> Self {
        self.tls.get_or_insert_default();
        self
    }

    /// Speaks TLS, and trusts only the CAs in this file.
    pub fn ca(mut self, path: impl Into<PathBuf>) -> Self {
        self.tls.get_or_insert_default().ca = Some(Pem::File(path.into()));
        self
    }

    /// The same, with the certificates themselves.
    pub fn ca_pem(mut self, pem: impl Into<String>) -> Self {
        self.tls.get_or_insert_default().ca = Some(Pem::Text("the CA", Secret::new(pem)));
        self
    }

    /// Speaks TLS, and shows the certificate in this file, which may hold its key too.
    pub fn certificate(mut self, path: impl Into<PathBuf>) -> Self {
        self.tls.get_or_insert_default().certificate = Some(Pem::File(path.into()));
        self
    }

    /// The file of that certificate's key, if it has one of its own.
    pub fn key(mut self, path: impl Into<PathBuf>) -> Self {
        self.tls.get_or_insert_default().key = Some(Pem::File(path.into()));
        self
    }

    /// Logs in with SASL.
    pub fn login(self, login: Login) -> Self {
        Self { login: Some(login), ..self }
    }

    pub(crate) fn load_tls(&self) -> Result<Option<Arc<Tls>>> {
        self.tls.clone().map(Tls::load).transpose().map_err(Error::invalid)
    }
}
