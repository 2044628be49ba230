//! SASL's mechanisms, from the client's side.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use bytes::Bytes;
use futures::future::BoxFuture;
use futures::{FutureExt, TryFutureExt};
use millstream_protocol::access::ScramMechanism;
use millstream_security::Secret;
use millstream_security::scram::ClientExchange;

use crate::{Error, ErrorKind, Result};

const PLAIN: &str = "PLAIN";
pub(super) const OAUTHBEARER: &str = "OAUTHBEARER";

type TokenSource = Arc<dyn Fn() -> BoxFuture<'static, Result<String, String>> + Send + Sync>;

/// Who a client is, and how it proves that.
#[derive(Clone)]
#[must_use]
pub struct Login(Proof);

#[derive(Clone)]
enum Proof {
    /// Without a mechanism of SCRAM it is PLAIN.
    Password(Option<ScramMechanism>, String, Secret),
    /// With its extensions, as they are sent.
    Token(TokenSource, String),
}

impl Login {
    /// SCRAM-SHA-512, which never sends the password.
    pub fn scram_sha_512(user: impl Into<String>, password: impl Into<String>) -> Self {
        Self(Proof::Password(Some(ScramMechanism::Sha512), user.into(), Secret::new(password)))
    }

    /// SCRAM-SHA-256.
    pub fn scram_sha_256(user: impl Into<String>, password: impl Into<String>) -> Self {
        Self(Proof::Password(Some(ScramMechanism::Sha256), user.into(), Secret::new(password)))
    }

    /// PLAIN, which sends the password as it is. Use it with TLS.
    pub fn plain(user: impl Into<String>, password: impl Into<String>) -> Self {
        Self(Proof::Password(None, user.into(), Secret::new(password)))
    }

    /// OAUTHBEARER, for hosted Kafka. `token` is called for each new connection and has three
    /// seconds, so it should keep a token for as long as that lasts. Its failures are retried.
    pub fn oauth_bearer<F, E>(token: impl Fn() -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<String, E>> + Send + 'static,
        E: fmt::Display,
    {
        Self(Proof::Token(
            Arc::new(move || token().map_err(|error| error.to_string()).boxed()),
            String::new(),
        ))
    }

    /// Adds what a provider wants beside the token, such as `logicalCluster`. Passwords have none.
    pub fn extension(mut self, key: &str, value: &str) -> Self {
        if let Proof::Token(_, extensions) = &mut self.0 {
            *extensions += &format!("{key}={value}\x01");
        }
        self
    }

    /// With the token that a file holds at the time.
    pub(super) fn token_in(path: PathBuf) -> Result<Self> {
        Secret::from_file(&path).map_err(Error::invalid)?;
        Ok(Self::oauth_bearer(move || {
            std::future::ready(Secret::from_file(&path).map(|it| it.expose().trim().into()))
        }))
    }

    /// By the name that Kafka has for the mechanism.
    pub(super) fn with_password(mechanism: &str, user: String, password: Secret) -> Result<Self> {
        let scram = (!mechanism.eq_ignore_ascii_case(PLAIN)).then(|| mechanism.parse()).transpose();
        let scram = scram.map_err(|_| {
            Error::invalid(format_args!(
                "{mechanism:.40?} is not a mechanism for passwords: use SCRAM-SHA-512, SCRAM-SHA-256 or PLAIN"
            ))
        })?;
        Ok(Self(Proof::Password(scram, user, password)))
    }

    /// Another user's, by the same mechanism if this one has a password.
    pub(crate) fn like(own: Option<&Self>, user: &str, password: &str) -> Self {
        match own {
            Some(Self(Proof::Password(scram, ..))) => {
                Self(Proof::Password(*scram, user.into(), Secret::new(password)))
            }
            _ => Self::scram_sha_512(user, password),
        }
    }

    /// The mechanism and, for a password, the user.
    pub(crate) fn names(&self) -> (String, Option<&str>) {
        match &self.0 {
            Proof::Password(scram, user, _) => {
                (scram.map_or(PLAIN.into(), |it| it.to_string()), Some(user))
            }
            Proof::Token(..) => (OAUTHBEARER.into(), None),
        }
    }

    pub(crate) async fn begin(&self) -> Result<Conversation<'_>> {
        let (message, awaits) = match &self.0 {
            Proof::Password(None, user, password) => {
                (format!("\0{user}\0{}", password.expose()), Awaited::Nothing)
            }
            Proof::Password(Some(mechanism), user, password) => {
                let (exchange, first) = ClientExchange::begin(*mechanism, user);
                (first, Awaited::Challenge(exchange, password))
            }
            Proof::Token(source, extensions) => {
                let failed = |cause| {
                    Error::transient(ErrorKind::Unavailable, format!("cannot get a token: {cause}"))
                };
                (
                    format!(
                        "n,,\x01auth=Bearer {}\x01{extensions}\x01",
                        source().await.map_err(failed)?
                    ),
                    Awaited::Nothing,
                )
            }
        };
        Ok(Conversation { message: message.into(), awaits })
    }
}

impl fmt::Debug for Login {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (mechanism, user) = self.names();
        f.debug_tuple(&mechanism).field(&user).finish()
    }
}

/// A login under way.
pub(crate) struct Conversation<'a> {
    /// What to send next.
    pub message: Bytes,
    awaits: Awaited<'a>,
}

enum Awaited<'a> {
    Nothing,
    Challenge(ClientExchange, &'a Secret),
    Signature(String),
}

impl Conversation<'_> {
    /// Takes the broker's answer. `None` means that the login is done.
    pub(crate) fn hear(self, answer: &[u8]) -> Result<Option<Self>> {
        let answer = String::from_utf8_lossy(answer);
        let refuse = |problem: &str| Error::new(ErrorKind::Unauthorized, problem);
        match self.awaits {
            Awaited::Nothing if answer.is_empty() => Ok(None),
            Awaited::Nothing => Err(refuse(&format!("the token is refused: {answer:.200}"))),
            Awaited::Challenge(exchange, password) => {
                let proven = exchange.prove(&answer, password.expose());
                let (last, signature) =
                    proven.ok_or_else(|| refuse("the broker's challenge is not valid"))?;
                Ok(Some(Self { message: last.into(), awaits: Awaited::Signature(signature) }))
            }
            Awaited::Signature(signature) if answer.split(',').next() == Some(&signature) => {
                Ok(None)
            }
            Awaited::Signature(_) => {
                Err(refuse("the broker does not know the password, so it may be an impostor"))
            }
        }
    }
}
