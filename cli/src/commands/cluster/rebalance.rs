//! `millstream cluster rebalance`, and `topic alter --replicas`.

use millstream_client::{Client, TopicMetadata};
use millstream_placement::{Goal, Obstacle, Survey};

use super::elect::restore_preferred_leaders;
use super::moves::Mover;
use super::throttle::{self, Throttle};
use crate::failure::{Failure, Outcome};
use crate::output::{counted, joined, note};
use crate::signals::Interrupt;

/// Even out replicas and leaders across nodes and racks, copying as few replicas as possible
#[derive(clap::Args, Debug)]
pub(super) struct Rebalance {
    /// Also give the topics this many replicas. Internal topics change only if named
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..))]
    replicas: Option<u16>,
    /// Even out only these topics, among themselves
    #[arg(long, value_name = "T", value_delimiter = ',')]
    topic: Vec<String>,
    #[command(flatten)]
    throttle: Throttle,
    /// Show the moves, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Take back the moves that are under way
    #[arg(long, conflicts_with_all = ["replicas", "throttle"])]
    cancel: bool,
}

impl Rebalance {
    pub(super) async fn run(self, client: &Client, interrupt: &Interrupt) -> Outcome {
        Mover::run(client, (self.throttle, self.dry_run), interrupt, async |mover| {
            for topic in &self.topic {
                client.describe_topic(topic).await?;
            }
            if self.cancel {
                return self.cancel(mover).await;
            }
            let changes = self.rearrange(mover, Goal::Even).await?;
            if !self.dry_run {
                note(if changes == 0 { "Nothing needed moving" } else { "Rebalanced" });
            }
            Ok(())
        })
        .await
    }

    fn covers(&self, topic: &str) -> bool {
        self.topic.is_empty() || self.topic.iter().any(|named| named == topic)
    }

    async fn cancel(&self, mover: &Mover<'_>) -> Outcome {
        if mover.cancel(|name, _| self.covers(&name.topic)).await? == 0 {
            note("Nothing is moving");
        }
        if self.dry_run { Ok(()) } else { throttle::lift(mover.client).await }
    }

    /// Says how many partitions changed.
    async fn rearrange(&self, mover: &Mover<'_>, goal: Goal) -> Outcome<usize> {
        let survey = mover.settled_survey().await?;
        let wanted_replicas = |topic: &TopicMetadata, present| match self.replicas {
            Some(count) if !topic.is_internal || !self.topic.is_empty() => count.into(),
            _ => present,
        };
        let plan = survey.plan(|topic| self.covers(&topic.name), wanted_replicas, goal);
        let plan = plan.map_err(|obstacle| Failure::Failed(explain(&obstacle, &survey)))?;
        mover.carry_out(&survey, &plan).await?;
        if !self.dry_run {
            restore_preferred_leaders(mover.client, |name| self.covers(&name.topic)).await?;
        }
        Ok(plan.len())
    }
}

/// Adds or drops replicas of a topic, and moves no others.
pub(crate) async fn set_replica_count(
    client: &Client,
    topic: &str,
    (count, throttle): (u16, Throttle),
    interrupt: &Interrupt,
) -> Outcome {
    let (replicas, topics) = (Some(count), vec![topic.to_owned()]);
    let change = Rebalance { replicas, topic: topics, throttle, dry_run: false, cancel: false };
    Mover::run(client, (throttle, false), interrupt, async |mover| {
        client.describe_topic(topic).await?;
        change.rearrange(mover, Goal::FewestCopies).await?;
        note(format_args!("Topic {topic} now has {}", counted(count.into(), "replica")));
        Ok(())
    })
    .await
}

pub(super) fn explain(obstacle: &Obstacle, survey: &Survey) -> String {
    match obstacle {
        Obstacle::Offline(_) => {
            format!("{obstacle}; start a node that holds it, or see `cluster elect --unclean`")
        }
        Obstacle::TooFewNodes { partition, available, .. } => {
            let mut message = obstacle.to_string();
            for (ids, word) in
                [(joined(survey.down()), "down"), (joined(&survey.draining), "draining")]
            {
                if !ids.is_empty() {
                    message += &format!(" ({word}: {ids})");
                }
            }
            match available {
                0 => format!("{message}; add a node"),
                _ => format!(
                    "{message}; add a node, or run `topic alter {} --replicas {available}`",
                    partition.topic
                ),
            }
        }
    }
}
