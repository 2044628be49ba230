//! Which log a command works on, and opening and closing it.

use std::time::Duration;

use futures::TryFutureExt;
use jiff::SignedDuration;
use millstream_core::ErrorKind;
use millstream_log::{Location, Log, host};

use crate::credentials::Credentials;
use crate::failure::{Failure, Outcome};
use crate::signals::{Interrupt, unless_interrupted};

pub(crate) const DEFAULT_DIRECTORY: &str = "./millstream-data";
const WHERE_ELSE: &str = "name another with --log, or start one with `produce` or `topic create`";

#[derive(clap::Args, Debug)]
#[command(next_help_heading = "Connection")]
pub(crate) struct Connection {
    /// A directory, or a cluster as HOST:PORT,…
    #[arg(long, global = true, env = "MILLSTREAM_LOG", default_value = DEFAULT_DIRECTORY)]
    #[arg(value_parser = str::parse::<Location>)]
    log: Location,
    /// How long to keep trying while the log does not answer
    #[arg(long, global = true, env = "MILLSTREAM_TIMEOUT", default_value = "10s")]
    #[arg(value_name = "DURATION", value_parser = parse_duration)]
    timeout: Duration,
    #[command(flatten)]
    credentials: Credentials,
}

/// What a command does about a directory that is not a log yet.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum IfMissing {
    Create,
    Fail,
}

impl Connection {
    pub(crate) fn with_timeout_of_at_least(self, timeout: Duration) -> Self {
        Self { timeout: self.timeout.max(timeout), ..self }
    }

    /// Runs `work`, and closes the log however that ends.
    pub(crate) async fn with_log(
        &self,
        if_missing: IfMissing,
        interrupt: &Interrupt,
        work: impl AsyncFnOnce(&Log) -> Outcome,
    ) -> Outcome {
        let options = Log::options()
            .create(if_missing == IfMissing::Create)
            .unreachable_timeout(self.timeout);
        let options = if host::is_cluster(&self.log) {
            options.security(self.credentials.security()?)
        } else {
            options
        };
        let opening = options.open(self.log.clone()).map_err(|error| match error.kind() {
            ErrorKind::NotFound => Failure::Failed(format!("{error}; {WHERE_ELSE}")),
            _ => error.into(),
        });
        let log = unless_interrupted(interrupt, opening).await?;
        let outcome = work(&log).await;
        outcome.and(log.close().await.map_err(Failure::from))
    }
}

pub(crate) fn parse_duration(text: &str) -> Result<Duration, &'static str> {
    let duration = text.parse::<SignedDuration>().ok().filter(SignedDuration::is_positive);
    duration.map(|duration| duration.unsigned_abs()).ok_or("expected a duration such as 30s or 2m")
}
