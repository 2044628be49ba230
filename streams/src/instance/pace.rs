//! Decides when to commit.

use std::time::Duration;

use tokio::time::Instant;

use super::Shared;
use super::tasks::Tasks;

/// Tasks that have caught up commit early, but at most this often.
const MIN_COMMIT_INTERVAL: Duration = Duration::from_millis(10);

/// How long after the last commit began the next is due, if there is anything to commit.
pub(super) fn commit_after(shared: &Shared, tasks: &Tasks) -> Option<Duration> {
    let mut busy = tasks.iter().filter(|task| task.has_work_to_commit()).peekable();
    busy.peek()?;
    let interval = shared.settings.commit_interval;
    let mut after = MIN_COMMIT_INTERVAL.min(interval);
    for task in busy {
        if shared.is_output_full()
            || task.host.is_blocked()
            || (task.host.is_urgent() && task.barrier.is_none())
        {
            return Some(Duration::ZERO);
        }
        if !task.host.is_caught_up() {
            after = interval;
        }
    }
    Some(after)
}

/// Waits until `delay` after `since`, or for ever.
pub(super) async fn wait(since: Instant, delay: Option<Duration>) {
    match delay.map(|delay| delay.saturating_sub(since.elapsed())) {
        // Even a sleep of no time waits for the timer's next tick.
        Some(Duration::ZERO) => {}
        Some(left) => tokio::time::sleep(left).await,
        None => std::future::pending().await,
    }
}
