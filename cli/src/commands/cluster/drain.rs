//! `millstream cluster drain`

use millstream_client::{Client, ConfigChange, ConfigResource, ErrorKind};
use millstream_placement::{PLACEMENT, Plan, Survey};
use millstream_protocol::NodeId;

use super::elect::restore_preferred_leaders;
use super::moves::Mover;
use super::rebalance::explain;
use super::throttle::{self, Throttle};
use super::{check_node, parse_node};
use crate::failure::{Failure, Outcome};
use crate::output::{counted, note};
use crate::signals::Interrupt;

/// Move every replica off a node, running or not, and have nothing new placed there
#[derive(clap::Args, Debug)]
pub(super) struct Drain {
    /// The node's id
    #[arg(value_parser = parse_node)]
    node: NodeId,
    #[command(flatten)]
    throttle: Throttle,
    /// Show the moves, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Let the node take replicas again, and stop those that are leaving it
    #[arg(long, conflicts_with_all = ["throttle", "dry_run"])]
    undo: bool,
}

impl Drain {
    pub(super) async fn run(self, client: &Client, interrupt: &Interrupt) -> Outcome {
        Mover::run(client, (self.throttle, self.dry_run), interrupt, async |mover| {
            let survey = Survey::take(client).await?;
            check_node(&survey, self.node)?;
            if self.undo { self.undo(mover).await } else { self.drain(mover, survey).await }
        })
        .await
    }

    async fn drain(&self, mover: &Mover<'_>, mut survey: Survey) -> Outcome {
        let (client, node) = (mover.client, self.node);
        // A drain that cannot be done leaves no mark.
        let mut plan = self.plan(&mut survey)?;
        mover.cancel(|_, moving| moving.adding.contains(&node)).await?;
        if !self.dry_run {
            self.mark(client, ConfigChange::set(PLACEMENT, "false")).await?;
            survey = mover.settled_survey().await?;
            plan = self.plan(&mut survey)?;
        }
        for topic in &survey.topics {
            let mut planned = topic.topic_partitions().zip(&topic.partitions);
            let lowered = planned.find_map(|(name, partition)| {
                plan.get(&name).map(Vec::len).filter(|count| *count < partition.replicas.len())
            });
            if let Some(count) = lowered {
                let (name, replicas) = (&topic.name, counted(count as u64, "replica"));
                note(format_args!(
                    "Internal topic {name} goes down to {replicas}, one for each node"
                ));
            }
        }
        mover.carry_out(&survey, &plan).await?;
        if self.dry_run {
            return Ok(());
        }
        restore_preferred_leaders(client, |name| plan.contains_key(name)).await?;
        match Survey::take(client).await?.replicas_on(node) {
            0 => note(format_args!("Node {node} holds no replicas")),
            count => {
                let replicas = counted(count as u64, "new replica");
                let problem = format!("node {node} was given {replicas} meanwhile; drain it again");
                return Err(Failure::Failed(problem));
            }
        }
        Ok(())
    }

    fn plan(&self, survey: &mut Survey) -> Outcome<Plan> {
        survey.draining.insert(self.node);
        survey.plan_drain().map_err(|obstacle| {
            Failure::Failed(format!(
                "cannot drain node {}: {}",
                self.node,
                explain(&obstacle, survey)
            ))
        })
    }

    async fn undo(&self, mover: &Mover<'_>) -> Outcome {
        let node = self.node;
        self.mark(mover.client, ConfigChange::unset(PLACEMENT)).await?;
        mover.cancel(|_, moving| moving.removing.contains(&node)).await?;
        throttle::lift(mover.client).await?;
        note(format_args!(
            "Node {node} takes replicas again; `cluster rebalance` gives it its share"
        ));
        Ok(())
    }

    async fn mark(&self, client: &Client, change: ConfigChange) -> Outcome {
        match client.alter_configs(&ConfigResource::Broker(self.node), vec![change]).await {
            // Kafka refuses for a broker that is down, and would not heed the mark anyway.
            Err(error) if matches!(error.kind(), ErrorKind::Invalid | ErrorKind::NotFound) => {
                note(format_args!("The node's {PLACEMENT} stays as it is: {error}"));
                Ok(())
            }
            marked => Ok(marked?),
        }
    }
}
