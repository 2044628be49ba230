//! Tells the controller which replicas have caught up, fallen behind or failed.

use std::collections::BTreeSet;
use std::time::Duration;

use tokio::time::{Instant, sleep, sleep_until, timeout};

use crate::control::ControlRequest;
use crate::node::Node;

/// How often a partition is looked at while some follower owes it records.
const REVIEW_INTERVAL: Duration = Duration::from_millis(250);

/// Keeps the in-sync replicas of the partitions that this node leads current, until cancelled.
pub(super) async fn keep_current(node: &Node) {
    let (catalog, own) = (&node.catalog, node.config.node_id);
    let (mut views, mut watched, mut next_round) =
        (catalog.subscribe(), BTreeSet::new(), Instant::now());
    loop {
        let mut due = BTreeSet::new();
        tokio::select! {
            biased;
            () = sleep_until(next_round), if !watched.is_empty() => {
                due.append(&mut watched);
                next_round = Instant::now() + REVIEW_INTERVAL;
            }
            // A follower that has caught up may have been waiting for its node to be active.
            _ = views.changed() => {
                let view = catalog.view();
                let short = view.metadata.partitions().filter(|(_, state)| {
                    state.leader == Some(own) && state.in_sync_replicas.len() < state.replicas.len()
                });
                due.extend(short.map(|(key, _)| key));
            }
            () = node.to_review.grown() => {}
        }
        due.append(&mut node.to_review.take());

        let (view, mut changes) = (catalog.view(), Vec::new());
        for key in due {
            let Some(partition) = view.partition_by_key(key) else { continue };
            partition.until_unlocked().await;
            let (change, is_unsettled) = partition.review(&view.metadata);
            watched.extend(is_unsettled.then_some(key));
            if let Some(change) = change {
                for follower in &change.leaving {
                    tracing::warn!("node {follower} has fallen behind in {}", partition.name);
                }
                changes.push((key, change));
            }
        }
        if !changes.is_empty() {
            let request = ControlRequest::ChangeInSync { epoch: catalog.control.epoch(), changes };
            // Whatever comes of it, the partitions learn it from the metadata, or ask again.
            match catalog.control.ask_once(request).await {
                Ok(granted) => drop(timeout(REVIEW_INTERVAL, catalog.reach(granted.version)).await),
                Err(_) => sleep(REVIEW_INTERVAL).await,
            }
        }
    }
}

/// Takes this node's failed replicas out of sync, after which they may recover, until cancelled.
pub(super) async fn report_faults(node: &Node) {
    loop {
        node.to_report.grown().await;
        let view = node.catalog.view();
        let failed = node.to_report.take().into_iter().filter_map(|key| view.partition_by_key(key));
        let faults: Vec<_> = failed.filter_map(|it| Some((it, it.unreported_fault()?))).collect();
        let own = node.config.node_id;
        let reported = node.catalog.change(|controller| {
            let records = faults.iter().flat_map(|(partition, may_have_lost_data)| {
                controller.fail_replica(own, partition.key, *may_have_lost_data)
            });
            Ok((records.collect(), ()))
        });
        if reported.await.is_ok() {
            faults.iter().for_each(|(partition, _)| partition.note_fault_reported());
        } else {
            faults.iter().for_each(|(partition, _)| node.to_report.add(partition.key));
            sleep(REVIEW_INTERVAL).await;
        }
    }
}
