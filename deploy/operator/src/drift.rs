//! Making a plan's changes, and telling those that undo someone else's from the rest.

use std::time::Duration;

use millstream_client::Client;
use millstream_resources::Change;

use crate::api::Drift;
use crate::controller::{Managed, now};
use crate::problem::Outcome;

/// How long a node may take to show a change that the controller has made.
const PROPAGATION_DELAY: Duration = Duration::from_secs(1);
const MAX_CORRECTIONS: usize = 20;

/// Whether this very spec has been met before, so that any difference now is drift.
pub(crate) fn has_settled(resource: &impl Managed) -> bool {
    resource.status().is_some_and(|status| status.applied_generation == resource.meta().generation)
}

pub(crate) fn note(
    resource: &impl Managed,
    last: &mut Option<Drift>,
    mut corrections: Vec<String>,
) {
    if has_settled(resource) && !corrections.is_empty() {
        tracing::warn!("someone else has changed it");
        corrections.truncate(MAX_CORRECTIONS);
        *last = Some(Drift { time: now(), corrections });
    }
}

/// The changes that `plan` finds. It looks twice before it takes them for drift.
pub(crate) async fn find<F: Future<Output = Outcome<Vec<Change>>>>(
    resource: &impl Managed,
    last: &mut Option<Drift>,
    plan: impl Fn() -> F,
) -> Outcome<Vec<Change>> {
    let mut changes = plan().await?;
    if !changes.is_empty() && has_settled(resource) {
        tokio::time::sleep(PROPAGATION_DELAY).await;
        changes = plan().await?;
        note(resource, last, changes.iter().map(Change::to_string).collect());
    }
    Ok(changes)
}

pub(crate) async fn make(client: &Client, changes: Vec<Change>) -> Outcome {
    for change in changes {
        change.make(client).await?;
        tracing::info!("{}", change.to_string().escape_debug());
    }
    Ok(())
}
