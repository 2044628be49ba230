//! One running instance of an app: it joins the group, runs its share of tasks, and commits.

mod commit;
mod ending;
mod lost_offsets;
mod member;
mod pace;
mod shared;
mod tasks;
mod topics;

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures::future::{BoxFuture, Either, OptionFuture, select};
pub(crate) use lost_offsets::would_count_twice;
use millstream_core::{Error, ErrorKind};
use millstream_log::Log;
use millstream_protocol::ErrorCode;
pub(crate) use shared::Shared;
use tokio_util::sync::CancellationToken;

use crate::Summary;
use crate::app::Settings;
use crate::plan::Plan;

const FIRST_RETRY_DELAY: Duration = Duration::from_millis(100);
const MAX_RETRY_DELAY: Duration = Duration::from_secs(10);

/// If tidying up takes longer, the log's own timeouts do it.
const FAREWELL_TIMEOUT: Duration = Duration::from_secs(3);

/// A run that is meant to end gives up after this many restarts with no commit between.
const MAX_FRUITLESS_RESTARTS: u32 = 3;

/// When an instance stops by itself.
pub(crate) enum Ending<'a> {
    Signal(BoxFuture<'a, ()>),
    CurrentEnd,
}

/// Why a membership of the group ended early.
enum Setback {
    /// The group or the log failed it. Starting again from the last commit may work.
    Passing(Error),
    Final(Error),
}

impl From<Error> for Setback {
    /// Goes by the client's own error, so that a closure's timeout is not taken for the log's.
    fn from(error: Error) -> Self {
        let Some(cause) = error.downcast_ref::<millstream_client::Error>() else {
            return Self::Final(error);
        };
        // Joining again would displace the successor, and the two would take turns for ever.
        if cause.code() == Some(ErrorCode::FENCED_INSTANCE_ID) {
            let problem = "another instance has taken this one's place; if its state directory \
                           is a copy, delete instance.json in it";
            return Self::Final(Error::new(ErrorKind::Fenced, problem));
        }
        match error.kind() {
            ErrorKind::Unavailable | ErrorKind::TimedOut | ErrorKind::Fenced => {
                Self::Passing(error)
            }
            _ => Self::Final(error),
        }
    }
}

pub(crate) async fn run(
    log: &Log,
    plan: Plan,
    settings: Settings,
    ending: Ending<'_>,
) -> Result<Summary, Error> {
    let is_bounded = matches!(ending, Ending::CurrentEnd);
    let shared = Arc::new(Shared::prepare(log, plan, settings, is_bounded).await?);
    let worked = work_until(&shared, ending).await;
    let summary = shared.summary.lock().clone();

    // Cancelled tasks let go of the state a moment later. A run that followed before then would
    // take another directory, and restore everything.
    let released = shared.directory.as_ref().map(|directory| directory.released());
    drop(shared);
    _ = tokio::time::timeout(FAREWELL_TIMEOUT, OptionFuture::from(released)).await;
    worked.map(|()| summary)
}

async fn work_until(shared: &Arc<Shared>, ending: Ending<'_>) -> Result<(), Error> {
    let (is_bounded, stop) = (matches!(ending, Ending::CurrentEnd), CancellationToken::new());
    let ended = async {
        match ending {
            Ending::Signal(signal) => signal.await,
            Ending::CurrentEnd => ending::reach_current_end(shared).await?,
        }
        Ok::<_, Error>(())
    };
    match select(pin!(keep_working(shared, &stop, is_bounded)), pin!(ended)).await {
        Either::Left((worked, _)) => worked,
        Either::Right((ended, working)) => {
            stop.cancel();
            working.await.and(ended)
        }
    }
}

/// Works until `stop`, going back to the last commit whenever the log or the group requires it.
async fn keep_working(
    shared: &Arc<Shared>,
    stop: &CancellationToken,
    is_bounded: bool,
) -> Result<(), Error> {
    let mut restarts = 0;
    loop {
        let commits_before = shared.summary.lock().commits;
        let error = match member::work(shared, stop).await {
            Ok(()) => return Ok(()),
            Err(Setback::Final(error)) => return Err(error),
            Err(Setback::Passing(error)) => error,
        };
        restarts = if shared.summary.lock().commits > commits_before { 1 } else { restarts + 1 };
        if is_bounded && restarts > MAX_FRUITLESS_RESTARTS {
            return Err(error);
        }
        tracing::warn!("app {} restarts from its last commit: {error:#}", shared.settings.name);
        let delay = FIRST_RETRY_DELAY.saturating_mul(2u32.saturating_pow(restarts - 1));
        let waited = tokio::time::sleep(delay.min(MAX_RETRY_DELAY));
        if stop.run_until_cancelled(waited).await.is_none() {
            return Ok(());
        }
    }
}
