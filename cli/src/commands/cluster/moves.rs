//! Carrying out a plan: starting the moves, following them, and tidying up.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures::future::join_all;
use indicatif::HumanBytes;
use millstream_client::{Client, Reassignment};
use millstream_placement::throttle::Copying;
use millstream_placement::{Plan, Survey};
use millstream_protocol::{NodeId, TopicPartition};
use tokio::time::{Instant, sleep, timeout};

use super::throttle::{self, Throttle};
use super::waiting::{POLL_INTERVAL, await_partitions};
use crate::failure::{Failure, Outcome};
use crate::output::{Progress, Table, counted, joined, note, print};
use crate::signals::Interrupt;

/// Sizes are only for show, so they are not waited for long or asked for often.
const SIZES_TIMEOUT: Duration = Duration::from_secs(2);
const PROGRESS_INTERVAL: Duration = Duration::from_secs(1);
const STILL_MOVING: &str = "interrupted, and the moves go on: watch them with `cluster status`, \
    run this command again to wait for them and remove any throttle, or take them back with \
    `cluster rebalance --cancel`";

pub(super) struct Mover<'a> {
    pub(super) client: &'a Client,
    throttle: Throttle,
    pub(super) is_dry_run: bool,
    has_moves: Cell<bool>,
}

impl<'a> Mover<'a> {
    /// Runs `work`, and on an interrupt says what that leaves behind.
    pub(super) async fn run(
        client: &'a Client,
        (throttle, is_dry_run): (Throttle, bool),
        interrupt: &Interrupt,
        work: impl AsyncFnOnce(&Self) -> Outcome,
    ) -> Outcome {
        let mover = Self { client, throttle, is_dry_run, has_moves: Cell::new(false) };
        tokio::select! {
            outcome = work(&mover) => outcome,
            () = interrupt.clone() => Err(match mover.has_moves.get() {
                true => Failure::Failed(STILL_MOVING.into()),
                false => Failure::interrupted(),
            }),
        }
    }

    /// A survey with no moves under way. A dry run takes them for done instead of waiting.
    pub(super) async fn settled_survey(&self) -> Outcome<Survey> {
        let moving = self.client.list_reassignments().await?;
        if !moving.is_empty() && !self.is_dry_run {
            note(format_args!("Waiting for {} under way", counted(moving.len() as u64, "move")));
            let leaving: BTreeMap<_, _> =
                moving.iter().map(|(name, it)| (name.clone(), it.removing.clone())).collect();
            let moves = moving.into_iter().map(|(name, it)| (name, it.into())).collect();
            self.has_moves.set(true);
            self.throttle.impose(self.client, &moves).await?;
            self.follow(&moves).await?;
            await_partitions(self.client, |name, partition| {
                let mut leaving = leaving.get(name).into_iter().flatten();
                !leaving.any(|node| partition.replicas.contains(node))
            })
            .await?;
        }
        Ok(Survey::take(self.client).await?)
    }

    /// Prints the plan on a dry run. Otherwise returns once the cluster is as it says.
    pub(super) async fn carry_out(&self, survey: &Survey, plan: &Plan) -> Outcome {
        let moves = Copying::of(plan, survey);
        let sizes = Sizes::of(self.client, &moves).await;
        let copies = moves.values().map(|copying| copying.to.len() as u64).sum();
        let summary = format!(
            "{}, with {} to copy ({})",
            counted(plan.len() as u64, "partition"),
            counted(copies, "replica"),
            HumanBytes(moves.iter().map(|(name, copying)| sizes.to_copy(name, copying)).sum()),
        );
        if self.is_dry_run {
            note(format_args!("Dry run: this would change {summary}"));
            let mut table = Table::new(["TOPIC", "PARTITION", "FROM", "TO", "COPIES"]);
            for (name, copying) in &moves {
                let bytes =
                    (!copying.to.is_empty()).then(|| HumanBytes(sizes.to_copy(name, copying)));
                let (from, to) = (joined(&copying.from), joined(&plan[name]));
                table.row([&name.topic, &name.partition, &from, &to, &joined(bytes)]);
            }
            return if plan.is_empty() { Ok(()) } else { print(table) };
        }
        let mut refusal = None;
        if !plan.is_empty() {
            self.throttle.impose(self.client, &moves).await?;
            self.has_moves.set(true);
            let outcomes = self.client.reassign_partitions(plan).await?;
            refusal = outcomes.into_values().find_map(Result::err);
            note(format_args!("Changing {summary}"));
            self.follow(&moves).await?;
        }
        throttle::lift(self.client).await?;
        if let Some(refusal) = refusal {
            return Err(Failure::Failed(format!("cannot move {refusal}")));
        }
        let astray = await_partitions(self.client, |name, partition| {
            plan.get(name).is_none_or(|replicas| *replicas == partition.replicas)
        });
        match astray.await?.first() {
            Some(name) => Err(Failure::Failed(format!(
                "the move of {name} was cancelled or changed by someone else"
            ))),
            None => Ok(()),
        }
    }

    /// Waits until none of `moves` is under way.
    async fn follow(&self, moves: &BTreeMap<TopicPartition, Copying>) -> Outcome {
        let progress = Progress::of_bytes(Some(0));
        let (mut shown_at, mut missed) = (None::<Instant>, BTreeSet::new());
        loop {
            let mut moving = self.client.list_reassignments().await?;
            moving.retain(|name, _| moves.contains_key(name));
            if moving.is_empty() {
                self.has_moves.set(false);
                return Ok(());
            }
            if shown_at.is_none_or(|at| at.elapsed() >= PROGRESS_INTERVAL) {
                for node in self.absent_takers(&moving).await? {
                    if missed.insert(node) {
                        let line = format!("Node {node} is down, and the moves to it wait for it");
                        progress.bar().suspend(|| note(line));
                    }
                }
                if progress.is_shown() {
                    let sizes = Sizes::of(self.client, moves).await;
                    let total: u64 = moves.iter().map(|(name, it)| sizes.to_copy(name, it)).sum();
                    let left = moving.keys().map(|name| sizes.left_to_copy(name, &moves[name]));
                    progress.bar().set_length(total);
                    progress.bar().set_position(total - left.sum::<u64>());
                }
                shown_at = Some(Instant::now());
            }
            sleep(POLL_INTERVAL).await;
        }
    }

    async fn absent_takers(
        &self,
        moving: &BTreeMap<TopicPartition, Reassignment>,
    ) -> Outcome<Vec<NodeId>> {
        let running = self.client.list_brokers().await?;
        let takers = moving.values().flat_map(|moving| moving.adding.iter().copied());
        Ok(takers.filter(|node| !running.iter().any(|broker| broker.id == *node)).collect())
    }

    /// Takes back the moves that `is_unwanted` picks, and says how many they were.
    pub(super) async fn cancel(
        &self,
        is_unwanted: impl Fn(&TopicPartition, &Reassignment) -> bool,
    ) -> Outcome<usize> {
        let mut moving = self.client.list_reassignments().await?;
        moving.retain(|name, moving| is_unwanted(name, moving));
        let names: Vec<_> = moving.keys().cloned().collect();
        let mut count = names.len();
        if !self.is_dry_run {
            let mut outcomes = self.client.cancel_reassignments(&names).await?;
            outcomes.retain(|_, outcome| !matches!(outcome, Ok(false)));
            count = outcomes.len();
            if let Some(refusal) = outcomes.values().find_map(|outcome| outcome.as_ref().err()) {
                return Err(Failure::Failed(format!("cannot cancel the move of {refusal}")));
            }
            await_partitions(self.client, |name, partition| {
                let mut adding = moving.get(name).into_iter().flat_map(|moving| &moving.adding);
                !outcomes.contains_key(name) || !adding.any(|it| partition.replicas.contains(it))
            })
            .await?;
        }
        if count > 0 {
            let verb = if self.is_dry_run { "Dry run: this would cancel" } else { "Cancelled" };
            note(format_args!("{verb} {}", counted(count as u64, "move")));
        }
        Ok(count)
    }
}

/// The bytes of each replica, on the nodes that answer.
pub(super) struct Sizes(BTreeMap<NodeId, BTreeMap<TopicPartition, u64>>);

impl Sizes {
    pub(super) async fn on(client: &Client, nodes: BTreeSet<NodeId>) -> Self {
        let sizes = nodes.into_iter().map(async |node| {
            Some((node, timeout(SIZES_TIMEOUT, client.replica_sizes(node)).await.ok()?.ok()?))
        });
        Self(join_all(sizes).await.into_iter().flatten().collect())
    }

    async fn of(client: &Client, moves: &BTreeMap<TopicPartition, Copying>) -> Self {
        let nodes = moves.values().flat_map(|copying| copying.from.iter().chain(&copying.to));
        Self::on(client, nodes.copied().collect()).await
    }

    pub(super) fn get(&self, name: &TopicPartition, node: NodeId) -> Option<u64> {
        self.0.get(&node)?.get(name).copied()
    }

    fn largest(&self, name: &TopicPartition) -> u64 {
        self.0.keys().filter_map(|node| self.get(name, *node)).max().unwrap_or(0)
    }

    fn to_copy(&self, name: &TopicPartition, copying: &Copying) -> u64 {
        self.largest(name) * copying.to.len() as u64
    }

    fn left_to_copy(&self, name: &TopicPartition, copying: &Copying) -> u64 {
        let copied: u64 = copying.to.iter().filter_map(|node| self.get(name, *node)).sum();
        self.to_copy(name, copying) - copied
    }
}
