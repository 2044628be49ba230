//! Deciding which nodes should hold and lead each partition. No I/O.

use std::collections::BTreeMap;
use std::fmt;

use millstream_protocol::{NodeId, TopicPartition};

use crate::balance::{Bin, Item, balance};

pub(crate) struct Node {
    pub(crate) id: NodeId,
    pub(crate) rack: Option<String>,
    pub(crate) state: NodeState,
    /// How many replicas it holds of partitions outside the plan, which settles ties.
    pub(crate) other_replicas: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum NodeState {
    Open,
    /// Keeps what it has, since it may come back, and gets nothing more.
    Down,
    /// Gives up everything, whether it is running or not.
    Draining,
}

#[derive(Clone, Debug)]
pub(crate) struct Partition {
    pub(crate) name: TopicPartition,
    /// The first is the preferred leader.
    pub(crate) replicas: Vec<NodeId>,
    pub(crate) in_sync: Vec<NodeId>,
    pub(crate) is_offline: bool,
    pub(crate) wanted_replicas: usize,
}

/// What a plan is to achieve.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Goal {
    /// Spreads each partition over the racks, and then evens out the nodes, with the fewest
    /// copies that achieve both.
    Even,
    /// Copies only what draining and the replica counts demand, to where it does the most good.
    FewestCopies,
}

/// The new replicas of each partition that changes.
pub type Plan = BTreeMap<TopicPartition, Vec<NodeId>>;

/// Why there is no plan.
#[derive(Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the text of each describes it")]
pub enum Obstacle {
    TooFewNodes { partition: TopicPartition, wanted: usize, available: usize },
    Offline(TopicPartition),
}

impl fmt::Display for Obstacle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::TooFewNodes { partition: TopicPartition { topic, .. }, wanted, available } => {
                let replicas = if *wanted == 1 { "replica" } else { "replicas" };
                let nodes = if *available == 1 { "node" } else { "nodes" };
                write!(
                    f,
                    "topic {topic} needs {wanted} {replicas}, and only {available} {nodes} can hold one"
                )
            }
            Self::Offline(partition) => write!(f, "{partition} is offline, so it cannot be copied"),
        }
    }
}

/// `nodes` must include every node that holds one of `partitions`.
pub(crate) fn plan(nodes: &[Node], partitions: &[Partition], goal: Goal) -> Result<Plan, Obstacle> {
    let planner = Planner::new(nodes, partitions);
    let replicas = partitions.iter().map(|partition| planner.replicas_of(partition));
    let replicas = balance(&planner.bins, replicas.collect::<Result<_, _>>()?, goal);
    let leaders = (partitions.iter().zip(&replicas))
        .map(|(partition, holders)| planner.leader_of(partition, holders, goal));
    // A new leader copies nothing, so evenness always comes first.
    let leaders = balance(&planner.bins, leaders.collect(), Goal::Even);

    let mut plan = Plan::new();
    for ((partition, holders), leader) in partitions.iter().zip(replicas).zip(leaders) {
        let mut replicas: Vec<_> = holders.into_iter().map(|holder| nodes[holder].id).collect();
        replicas.sort_by_key(|id| {
            let place = partition.replicas.iter().position(|old| old == id);
            (*id != nodes[leader[0]].id, place.unwrap_or(usize::MAX))
        });
        if replicas != partition.replicas {
            plan.insert(partition.name.clone(), replicas);
        }
    }
    Ok(plan)
}

/// Turns partitions into items to balance, and nodes into bins.
struct Planner<'a> {
    nodes: &'a [Node],
    bins: Vec<Bin>,
    open: Vec<usize>,
    /// Each topic's number, and how many partitions it has.
    topics: BTreeMap<&'a str, (usize, u64)>,
}

impl<'a> Planner<'a> {
    fn new(nodes: &'a [Node], partitions: &'a [Partition]) -> Self {
        let bin = |(index, node): (usize, &Node)| {
            // A node without a rack shares one with nobody.
            let first = nodes.iter().position(|it| it.rack.is_some() && it.rack == node.rack);
            Bin { rack: first.unwrap_or(index), other_load: node.other_replicas }
        };
        let mut topics = BTreeMap::new();
        for partition in partitions {
            let number = topics.len();
            topics.entry(&*partition.name.topic).or_insert((number, 0)).1 += 1;
        }
        Self {
            nodes,
            bins: nodes.iter().enumerate().map(bin).collect(),
            open: (0..nodes.len()).filter(|it| nodes[*it].state == NodeState::Open).collect(),
            topics,
        }
    }

    fn holders(&self, partition: &Partition) -> Vec<usize> {
        let index = |id: &NodeId| self.nodes.iter().position(|node| node.id == *id);
        partition.replicas.iter().map(|id| index(id).expect("every holder is listed")).collect()
    }

    /// An item that stays in `pinned` and takes nothing more.
    fn item(&self, partition: &Partition, pinned: Vec<usize>) -> Item {
        let (group, partition_count) = self.topics[&*partition.name.topic];
        // How far into its topic it is, so that moves take from all topics alike.
        let turn = ((2 * u64::from(partition.name.partition.0) + 1) << 16) / partition_count;
        Item { pinned, count: 0, allowed: Vec::new(), present: Vec::new(), group, turn }
    }

    fn replicas_of(&self, partition: &Partition) -> Result<Item, Obstacle> {
        let (holders, wanted) = (self.holders(partition), partition.wanted_replicas);
        let in_state = |state| -> Vec<_> {
            holders.iter().copied().filter(|it| self.nodes[*it].state == state).collect()
        };
        if partition.is_offline {
            if wanted != holders.len() || !in_state(NodeState::Draining).is_empty() {
                return Err(Obstacle::Offline(partition.name.clone()));
            }
            return Ok(self.item(partition, holders));
        }
        // When there are to be fewer replicas, those that are down go first, then those that lag.
        let (mut pinned, mut present) = (in_state(NodeState::Down), in_state(NodeState::Open));
        let running = (holders.len() - pinned.len()).min(self.open.len()).clamp(1, wanted);
        pinned.truncate(wanted - running);
        let count = wanted - pinned.len();
        if count > self.open.len() {
            let (partition, available) = (partition.name.clone(), self.open.len() + pinned.len());
            return Err(Obstacle::TooFewNodes { partition, wanted, available });
        }
        let lags = |holder: &usize| !partition.in_sync.contains(&self.nodes[*holder].id);
        while present.len() > count
            && let Some(lagging) = present.iter().rposition(lags)
        {
            present.remove(lagging);
        }
        Ok(Item { count, present, allowed: self.open.clone(), ..self.item(partition, pinned) })
    }

    fn leader_of(&self, partition: &Partition, holders: &[usize], goal: Goal) -> Item {
        let before = self.holders(partition);
        let is_untouched =
            holders.len() == before.len() && before.iter().all(|it| holders.contains(it));
        let waits_for_leader = !self.open.contains(&before[0]) && holders.contains(&before[0]);
        if partition.is_offline || waits_for_leader || (is_untouched && goal != Goal::Even) {
            return self.item(partition, vec![before[0]]);
        }
        let allowed = holders.iter().copied().filter(|it| self.open.contains(it)).collect();
        Item { count: 1, present: vec![before[0]], allowed, ..self.item(partition, Vec::new()) }
    }
}
