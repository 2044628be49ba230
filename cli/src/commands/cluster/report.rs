//! What `cluster status` makes of a cluster's answers, and how it prints that.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;

use millstream_client::{ClusterDescription, QuorumDescription, Reassignment, TopicMetadata};
use millstream_placement::partitions;
use millstream_protocol::{NodeId, TopicPartition};
use serde::Serialize;

use crate::output::{Table, counted, joined, printable};

/// Of each list of partitions. JSON has them all.
const MAX_ROWS: usize = 20;

pub(super) struct Findings {
    pub(super) cluster: ClusterDescription,
    pub(super) answering: BTreeSet<NodeId>,
    pub(super) draining: BTreeSet<NodeId>,
    /// None without a controller.
    pub(super) quorum: Option<QuorumDescription>,
    pub(super) topics: Vec<TopicMetadata>,
    pub(super) minimums: BTreeMap<String, usize>,
    pub(super) moves: BTreeMap<TopicPartition, Reassignment>,
}

#[derive(Serialize)]
pub(crate) struct Report {
    cluster_id: String,
    pub(super) healthy: bool,
    pub(super) problems: Vec<String>,
    controller: Option<NodeId>,
    voters: Vec<NodeId>,
    nodes: Vec<Node>,
    /// The most on a node less the fewest, among nodes that are up and not draining.
    leader_skew: usize,
    replica_skew: usize,
    partitions: usize,
    /// Each list includes those after it.
    under_replicated: Vec<Partition>,
    below_minimum: Vec<Partition>,
    offline: Vec<Partition>,
    moves: Vec<Move>,
}

#[derive(Serialize)]
struct Node {
    id: NodeId,
    address: Option<String>,
    rack: Option<String>,
    state: &'static str,
    /// Unknown without a controller.
    voter: Option<bool>,
    draining: bool,
    leaders: usize,
    replicas: usize,
}

#[derive(Clone, Serialize)]
struct Partition {
    topic: String,
    partition: u32,
    leader: Option<NodeId>,
    replicas: Vec<NodeId>,
    in_sync_replicas: Vec<NodeId>,
    min_in_sync_replicas: usize,
}

#[derive(Serialize)]
struct Move {
    topic: String,
    partition: u32,
    replicas: Vec<NodeId>,
    adding: Vec<NodeId>,
    removing: Vec<NodeId>,
}

impl Findings {
    fn nodes(&self) -> Vec<Node> {
        let mut counts: BTreeMap<_, (usize, usize)> =
            self.cluster.brokers.iter().map(|broker| (broker.id, (0, 0))).collect();
        for (_, partition) in partitions(&self.topics) {
            for id in &partition.replicas {
                let (leaders, replicas) = counts.entry(*id).or_default();
                *leaders += usize::from(partition.leader == Some(*id));
                *replicas += 1;
            }
        }
        let node = |(id, (leaders, replicas))| {
            let broker = self.cluster.brokers.iter().find(|broker| broker.id == id);
            Node {
                id,
                address: broker.map(|broker| broker.address.to_string()),
                rack: broker.and_then(|broker| broker.rack.clone()),
                state: match broker {
                    Some(broker) if !broker.is_fenced && self.answering.contains(&id) => "up",
                    Some(broker) if !broker.is_fenced => "unreachable",
                    _ => "fenced",
                },
                voter: self.quorum.as_ref().map(|it| it.voters.iter().any(|it| it.id == id)),
                draining: self.draining.contains(&id),
                leaders,
                replicas,
            }
        };
        counts.into_iter().map(node).collect()
    }

    /// A copy that a move is still making is not one that is missing.
    fn under_replicated(&self) -> Vec<Partition> {
        let lacking = partitions(&self.topics).filter_map(|(name, partition)| {
            let adding = self.moves.get(&name).map_or(&[][..], |moving| &moving.adding);
            let settled = partition.replicas.iter().filter(|id| !adding.contains(id)).count();
            let minimum = self.minimums.get(&*name.topic).copied().unwrap_or(1);
            let is_lacking =
                partition.leader.is_none() || partition.in_sync_replicas.len() < settled;
            is_lacking.then(|| Partition {
                topic: name.topic.to_string(),
                partition: name.partition.0,
                leader: partition.leader,
                replicas: partition.replicas.clone(),
                in_sync_replicas: partition.in_sync_replicas.clone(),
                min_in_sync_replicas: minimum.min(settled),
            })
        });
        lacking.collect()
    }
}

impl Partition {
    fn is_offline(&self) -> bool {
        self.leader.is_none()
    }

    fn is_below_minimum(&self) -> bool {
        self.is_offline() || self.in_sync_replicas.len() < self.min_in_sync_replicas
    }
}

impl Report {
    pub(super) fn new(findings: Findings) -> Self {
        let (nodes, under_replicated) = (findings.nodes(), findings.under_replicated());
        let those = |test: fn(&Partition) -> bool| {
            under_replicated.iter().filter(|it| test(it)).cloned().collect()
        };
        let skew = |count: fn(&Node) -> usize| {
            let counts = nodes.iter().filter(|it| it.state == "up" && !it.draining).map(count);
            counts.clone().max().unwrap_or(0) - counts.min().unwrap_or(0)
        };
        let Findings { cluster, quorum, topics, moves, .. } = findings;
        let moves = moves.into_iter().map(|(name, moving)| Move {
            topic: name.topic.to_string(),
            partition: name.partition.0,
            replicas: moving.replicas,
            adding: moving.adding,
            removing: moving.removing,
        });
        let mut report = Self {
            cluster_id: cluster.id,
            healthy: false,
            problems: Vec::new(),
            controller: quorum.as_ref().and_then(|quorum| quorum.leader),
            voters: quorum.iter().flat_map(|it| &it.voters).map(|voter| voter.id).collect(),
            leader_skew: skew(|node| node.leaders),
            replica_skew: skew(|node| node.replicas),
            partitions: partitions(&topics).count(),
            below_minimum: those(Partition::is_below_minimum),
            offline: those(Partition::is_offline),
            moves: moves.collect(),
            nodes,
            under_replicated,
        };
        report.problems = report.find_problems();
        report.healthy = report.problems.is_empty();
        report
    }

    fn find_problems(&self) -> Vec<String> {
        let mut problems = Vec::new();
        if self.controller.is_none() {
            problems
                .push("no majority of the voters is in touch, so there is no controller".into());
        }
        let absent = self.nodes.iter().filter(|node| node.state != "up");
        problems.extend(absent.map(|node| format!("node {} is {}", node.id, node.state)));
        for (partitions, what) in [
            (&self.offline, "offline"),
            (&self.below_minimum, "below min.insync.replicas"),
            (&self.under_replicated, "under-replicated"),
        ] {
            if !partitions.is_empty() {
                problems.push(format!("{} {what}", counted(partitions.len() as u64, "partition")));
            }
        }
        problems
    }

    pub(super) fn for_people(&self) -> String {
        let health = if self.healthy { "healthy" } else { "NOT HEALTHY" };
        let mut text = format!("Cluster {}: {health}\n", printable(&self.cluster_id));
        self.problems.iter().for_each(|problem| _ = writeln!(text, "  {problem}"));
        _ = match self.controller {
            Some(id) => writeln!(text, "Controller: node {id}, of voters {}", joined(&self.voters)),
            None => writeln!(text, "What follows is the last that the nodes in reach have heard"),
        };
        let Self { leader_skew, replica_skew, .. } = self;
        _ = write!(
            text,
            "Partitions: {}, of which {} under-replicated, {} below minimum, {} offline, \
             {} moving\n\
             Skew: {}, {}\n\n{}",
            self.partitions,
            self.under_replicated.len(),
            self.below_minimum.len(),
            self.offline.len(),
            self.moves.len(),
            counted(*leader_skew as u64, "leader"),
            counted(*replica_skew as u64, "replica"),
            self.node_table(),
        );
        append_rows(&mut text, self.partition_table(), self.under_replicated.len());
        append_rows(&mut text, self.move_table(), self.moves.len());
        text
    }

    fn node_table(&self) -> Table<7> {
        let mut table =
            Table::new(["NODE", "ADDRESS", "RACK", "ROLE", "STATE", "LEADERS", "REPLICAS"]);
        for node in &self.nodes {
            let role = match node.voter {
                _ if self.controller == Some(node.id) => "controller",
                Some(true) => "voter",
                Some(false) => "broker",
                None => "",
            };
            let state = format!("{}{}", node.state, if node.draining { ", draining" } else { "" });
            let (address, rack) = (joined(&node.address), joined(&node.rack));
            table.row([&node.id, &address, &rack, &role, &state, &node.leaders, &node.replicas]);
        }
        table
    }

    fn partition_table(&self) -> Table<6> {
        let mut table =
            Table::new(["TOPIC", "PARTITION", "STATE", "LEADER", "REPLICAS", "IN SYNC"]);
        let mut gravest_first: Vec<_> = self.under_replicated.iter().collect();
        gravest_first.sort_by_key(|it| (!it.is_offline(), !it.is_below_minimum()));
        for it in gravest_first.into_iter().take(MAX_ROWS) {
            let state = match it {
                _ if it.is_offline() => "offline",
                _ if it.is_below_minimum() => "below minimum",
                _ => "under-replicated",
            };
            let (replicas, in_sync) = (joined(&it.replicas), joined(&it.in_sync_replicas));
            table.row([&it.topic, &it.partition, &state, &joined(it.leader), &replicas, &in_sync]);
        }
        table
    }

    fn move_table(&self) -> Table<5> {
        let mut table = Table::new(["TOPIC", "PARTITION", "REPLICAS", "ADDING", "REMOVING"]);
        for Move { topic, partition, replicas, adding, removing } in
            self.moves.iter().take(MAX_ROWS)
        {
            table.row([topic, partition, &joined(replicas), &joined(adding), &joined(removing)]);
        }
        table
    }
}

/// Appends a table that has the first of `total` rows, if there are any.
fn append_rows<const COLUMNS: usize>(text: &mut String, table: Table<COLUMNS>, total: usize) {
    if total > 0 {
        _ = write!(text, "\n{table}");
    }
    if total > MAX_ROWS {
        _ = writeln!(text, "and {} more, which --json lists", total - MAX_ROWS);
    }
}
