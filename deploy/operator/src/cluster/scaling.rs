//! Bringing the cluster's members to the number declared, one step in each pass.

use std::collections::BTreeSet;

use millstream_client::{Client, ConfigChange, ConfigResource};
use millstream_placement::{Goal, Obstacle, PLACEMENT, Plan, Survey, throttle};
use millstream_protocol::NodeId;

use super::record::{Record, voters_among};
use crate::link::Link;
use crate::problem::{Outcome, Problem, Reason};

fn scaling(message: impl ToString) -> Outcome {
    Err(Problem::new(Reason::Scaling, message))
}

fn listed(nodes: &BTreeSet<NodeId>) -> String {
    Vec::from_iter(nodes.iter().map(NodeId::to_string)).join(", ")
}

/// The moves that leave only the first `nodes` with replicas.
pub(super) fn plan_drain(survey: &mut Survey, nodes: u32) -> Outcome<Plan> {
    survey.draining = survey.node_ids().split_off(&NodeId(nodes));
    survey.plan_drain().map_err(|obstacle| match obstacle {
        Obstacle::TooFewNodes { partition, wanted, .. } if wanted > nodes as usize => Problem::impossible(format!(
            "topic {} has {wanted} replicas, which {nodes} nodes cannot hold; lower its replicas first",
            partition.topic
        )),
        other => other.into(),
    })
}

/// It changes `record` only to what is already true of the cluster, so any step can be done again.
pub(super) async fn step(link: &Link, record: &mut Record) -> Outcome {
    let (client, wanted) = (&link.client, record.spec.nodes);
    let _planning = link.planning.lock().await;
    let voters = BTreeSet::from_iter(client.describe_quorum().await?.voters.iter().map(|it| it.id));
    record.voters = voters.iter().map(|id| id.0).collect();
    let moving = client.list_reassignments().await?;
    let mut survey = Survey::take(client).await?;
    let (marked, leaving) = (survey.draining.clone(), survey.node_ids().split_off(&NodeId(wanted)));
    let drain = if leaving.is_empty() { Plan::new() } else { plan_drain(&mut survey, wanted)? };

    let registered = BTreeSet::from_iter(survey.brokers.iter().map(|it| it.id));
    if mark_leaving(client, &marked, &(&leaving & &registered)).await? {
        return scaling("choosing the nodes that take new replicas");
    }
    // A move to a node that is to leave may never end, if that node is what went wrong.
    let futile = moving.iter().filter(|(_, it)| it.adding.iter().any(|id| leaving.contains(id)));
    let futile = Vec::from_iter(futile.map(|(name, _)| name.clone()));
    if !futile.is_empty() {
        client.cancel_reassignments(&futile).await?;
    }
    if !moving.is_empty() {
        return scaling(format!("{} partitions are moving", moving.len()));
    }
    if !drain.is_empty() {
        link.begin_moves(&survey, &drain).await?;
        return scaling(format!("draining nodes {}", listed(&leaving)));
    }
    throttle::lift(client).await?;

    let running =
        BTreeSet::from_iter(survey.brokers.iter().filter(|it| !it.is_fenced).map(|it| it.id));
    change_voters(client, &voters, &running, wanted).await?;
    if record.nodes > wanted {
        record.nodes = wanted;
        return scaling("stopping the nodes that have been drained");
    }
    if !leaving.is_empty() {
        for node in leaving.difference(&running) {
            client.unregister_broker(*node).await?;
            tracing::info!("removed node {node}");
        }
        return scaling(format!("removing nodes {}", listed(&leaving)));
    }
    if record.balanced_nodes < wanted {
        let absent =
            BTreeSet::from_iter((0..wanted).map(NodeId).filter(|it| !running.contains(it)));
        if !absent.is_empty() {
            return scaling(format!("waiting for nodes {}", listed(&absent)));
        }
        let plan = survey.plan(|_| true, |_, present| present, Goal::Even)?;
        if !plan.is_empty() {
            link.begin_moves(&survey, &plan).await?;
        }
        record.balanced_nodes = wanted;
        return scaling("giving the new nodes their share");
    }
    Ok(())
}

/// Says whether anything changed, after which a survey from before cannot be relied on.
async fn mark_leaving(
    client: &Client,
    marked: &BTreeSet<NodeId>,
    leaving: &BTreeSet<NodeId>,
) -> Outcome<bool> {
    for node in marked.symmetric_difference(leaving) {
        let change = match leaving.contains(node) {
            true => ConfigChange::set(PLACEMENT, "false"),
            false => ConfigChange::unset(PLACEMENT),
        };
        client.alter_configs(&ConfigResource::Broker(*node), vec![change]).await?;
    }
    Ok(marked != leaving)
}

/// It adds before it removes, so that the cluster can always lose as many as before or after.
async fn change_voters(
    client: &Client,
    present: &BTreeSet<NodeId>,
    running: &BTreeSet<NodeId>,
    nodes: u32,
) -> Outcome {
    let wanted = BTreeSet::from_iter(voters_among(nodes).into_iter().map(NodeId));
    if present != &wanted && !running.is_superset(&wanted) {
        return scaling(format!("waiting for nodes {}", listed(&(&wanted - running))));
    }
    if let Some(node) = wanted.difference(present).next() {
        client.add_voter(*node).await?;
        return scaling(format!("giving node {node} a vote"));
    }
    // One that is down goes first, since the rest are the majority.
    if let Some(node) = present.difference(&wanted).min_by_key(|it| running.contains(it)) {
        client.remove_voter(*node).await?;
        return scaling(format!("taking the vote of node {node} away"));
    }
    Ok(())
}
