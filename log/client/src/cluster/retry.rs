//! When to try again, and when to give up.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::Client;
use super::link::CONNECT_TIMEOUT;
use crate::{Error, ErrorKind, Result};

/// Short, because Kafka briefly refuses a new transaction after every commit.
const FIRST_BACKOFF: Duration = Duration::from_millis(2);
const MAX_BACKOFF: Duration = Duration::from_millis(250);
/// One dead broker explains this much silence: the wait before a probe, and the probe.
const LONGEST_ATTEMPT: Duration = CONNECT_TIMEOUT.saturating_mul(2).saturating_add(MAX_BACKOFF);
const NO_MAJORITY: &str = "the cluster has no majority, so start or reconnect more of its voters";
/// Fewer could be separate accidents during one long wait.
const MIN_MISSES: u32 = 3;
/// A lone broker's storage errors are retried only briefly, in case it was just shutting down.
const MAX_FAULTS: u32 = 6;
const SILENCE_TICK: Duration = Duration::from_secs(1);

/// The attempts at one operation.
pub(crate) struct Retry {
    started: Instant,
    /// When the present run of failures began, not counting time in which no broker answered.
    failing_since: Option<Instant>,
    /// How many attempts in a row have not reached their broker, and since when.
    misses: Option<(u32, Instant)>,
    /// How many attempts met a bad disk or a damaged batch.
    faults: u32,
    backoff: Duration,
}

impl Retry {
    pub(crate) fn new() -> Self {
        Self {
            started: Instant::now(),
            failing_since: None,
            misses: None,
            faults: 0,
            backoff: FIRST_BACKOFF,
        }
    }

    /// How long to wait before the next attempt, or the error to give up with.
    pub(crate) fn after(&mut self, client: &Client, error: Error) -> Result<Duration> {
        // Only another replica could get round a bad disk or a damaged batch.
        self.faults += u32::from(matches!(error.kind(), ErrorKind::Storage | ErrorKind::Corrupt));
        if !error.is_retriable() || (self.faults > MAX_FAULTS && client.broker_count() <= 1) {
            return Err(error.permanent());
        }
        let options = client.options();
        let now = Instant::now();
        let silence = now - self.started.max(*client.0.last_contact.lock());
        let is_unreachable = error.kind() == ErrorKind::Unavailable;
        let (misses, missing_since) = self.misses.unwrap_or((0, now));
        self.misses = is_unreachable.then_some((misses + 1, missing_since));
        // A lone broker that answers the bootstrap but not its advertised address has no stand-in.
        // Nor has one that says hello and then hangs up, as it does for want of a login.
        let has_no_other = client.broker_count() <= 1
            && misses >= MIN_MISSES
            && now - missing_since >= options.unreachable_timeout;
        // The first failure is always retried: this process may have been the one that stood still.
        if let Some(since) = self.failing_since {
            if is_unreachable && (silence >= options.unreachable_timeout || has_no_other) {
                return Err(error.permanent());
            }
            if is_unreachable && silence > LONGEST_ATTEMPT {
                self.failing_since = Some(now);
            } else if now - since >= options.retry_timeout {
                let consequence = format!("gave up after {:?}", options.retry_timeout);
                let lacks_majority = client.0.metadata.lock().lacks_majority();
                let error = if lacks_majority { error.context(NO_MAJORITY) } else { error };
                return Err(error.leading_to(ErrorKind::TimedOut, consequence));
            }
        }
        self.failing_since.get_or_insert(now);
        tracing::debug!(%error, "retrying");
        let backoff = self.backoff;
        self.backoff = (backoff * 2).min(MAX_BACKOFF);
        Ok(backoff.mul_f32(0.75 + fastrand::f32() / 4.0))
    }

    /// Waits until the next attempt is due, or gives up.
    pub(crate) async fn pause(&mut self, client: &Client, error: Error) -> Result<()> {
        sleep(self.after(client, error)?).await;
        Ok(())
    }
}

impl Client {
    /// Repeats `attempt` until it succeeds, fails for good or runs out of time.
    pub(crate) async fn retry<T, F>(&self, mut attempt: impl FnMut() -> F) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        let attempts = async {
            let mut retry = Retry::new();
            loop {
                let error = match attempt().await {
                    Ok(value) => return Ok(value),
                    Err(error) => error,
                };
                retry.pause(self, error).await?;
            }
        };
        self.unless_silent(attempts).await
    }

    /// Bounds `work` that may queue for connections behind others' hopeless attempts.
    pub(super) async fn unless_silent<T>(
        &self,
        work: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        tokio::select! {
            biased;
            result = work => result,
            error = self.silence() => Err(error),
        }
    }

    async fn silence(&self) -> Error {
        let limit = self.options().unreachable_timeout.max(CONNECT_TIMEOUT) + CONNECT_TIMEOUT;
        // Counted in ticks, so that a pause of this process is not blamed on the cluster.
        let mut silence = Duration::ZERO;
        while silence < limit {
            let before = Instant::now();
            sleep(SILENCE_TICK).await;
            let was_silent = *self.0.last_contact.lock() < before;
            silence = if was_silent { silence + SILENCE_TICK } else { Duration::ZERO };
        }
        let message = format!("cannot reach {}: no answer", self.transport().describe());
        Error::new(ErrorKind::Unavailable, message)
    }
}
