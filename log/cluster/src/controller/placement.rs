//! Choosing the nodes for new replicas.

use std::collections::{BTreeMap, BTreeSet};

use millstream_protocol::{ErrorCode, NodeId};

use super::Controller;
use crate::{Node, Refusal};

/// How many partitions prefer one node as their leader, of the topic being placed and of all topics.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Share {
    of_topic: usize,
    of_all: usize,
}

impl Share {
    fn grow(&mut self) {
        (self.of_topic, self.of_all) = (self.of_topic + 1, self.of_all + 1);
    }
}

struct Candidate<'a> {
    node: &'a Node,
    leaders: Share,
    /// Of the topic being placed.
    replicas: usize,
}

/// Places replicas one at a time, each in the least used rack and there on the least used node.
pub(super) struct Placer<'a> {
    candidates: Vec<Candidate<'a>>,
    racks: BTreeMap<NodeId, Option<&'a str>>,
    placed: usize,
}

impl Placer<'_> {
    pub(super) fn node_count(&self) -> usize {
        self.candidates.len()
    }

    fn place(&mut self, copies: usize) -> Vec<NodeId> {
        let leader = self.candidates.iter_mut().min_by_key(|it| it.leaders);
        let leader = leader.expect("there are at least as many nodes as copies");
        leader.leaders.grow();
        leader.replicas += 1;
        let mut replicas = vec![leader.node.id];
        self.extend(&mut replicas, copies);
        replicas
    }

    /// Adds to `replicas` until there are `copies`, or no node is left.
    pub(super) fn extend(&mut self, replicas: &mut Vec<NodeId>, copies: usize) {
        let count = self.candidates.len();
        let leader = self.candidates.iter().position(|it| it.node.id == replicas[0]).unwrap_or(0);
        // Each round starts further from the leader, so that a node's successors differ.
        let shift = self.placed / count.max(1) % count.saturating_sub(1).max(1);
        self.placed += 1;
        while replicas.len() < copies {
            let in_turn = (0..count).map(|step| (leader + 1 + shift + step) % count);
            let free = in_turn.filter(|&at| !replicas.contains(&self.candidates[at].node.id));
            let Some(best) = free.min_by_key(|&at| {
                let Candidate { node, replicas: share, .. } = &self.candidates[at];
                let neighbours =
                    replicas.iter().filter(|id| self.racks[id] == self.racks[&node.id]);
                (neighbours.count(), *share)
            }) else {
                return;
            };
            self.candidates[best].replicas += 1;
            replicas.push(self.candidates[best].node.id);
        }
    }
}

impl<'a> Controller<'a> {
    pub(super) fn placer(&self, may_use: impl Fn(&Node) -> bool) -> Placer<'a> {
        let nodes = self.metadata.open_nodes().filter(|node| may_use(node));
        let unused = |node| Candidate { node, leaders: Share::default(), replicas: 0 };
        let mut candidates: Vec<_> = nodes.map(unused).collect();
        for (_, state) in self.metadata.partitions() {
            let preferred = candidates.iter_mut().find(|it| it.node.id == state.replicas[0]);
            preferred.into_iter().for_each(|it| it.leaders.of_all += 1);
        }
        let racks = self.metadata.nodes().map(|node| (node.id, node.profile.rack.as_deref()));
        Placer { candidates, racks: racks.collect(), placed: 0 }
    }

    /// Nodes that are down are used only if the others are too few.
    pub(super) fn spread(
        &self,
        count: usize,
        replication_factor: i32,
    ) -> Result<Vec<Vec<NodeId>>, Refusal> {
        let copies = usize::try_from(replication_factor).unwrap_or(0);
        let has_enough = self.metadata.open_nodes().filter(|it| it.is_active()).count() >= copies;
        let mut placer = self.placer(|node| node.is_active() || !has_enough);
        if !(1..=placer.node_count()).contains(&copies) {
            let message = format!(
                "replication factor {replication_factor} is not possible: it must be at least 1 \
                 and at most the number of brokers, which is {}",
                placer.node_count()
            );
            return Err(Refusal::new(ErrorCode::INVALID_REPLICATION_FACTOR, message));
        }
        Ok((0..count).map(|_| placer.place(copies)).collect())
    }

    pub(super) fn check_assignment(
        &self,
        partitions: &[Vec<NodeId>],
        copies: usize,
    ) -> Result<(), Refusal> {
        for replicas in partitions {
            let unknown = replicas.iter().find(|id| self.metadata.node(**id).is_none());
            let message = if let Some(id) = unknown {
                format!("broker {id} is not in the cluster")
            } else if replicas.is_empty() || replicas.len() != copies {
                "every partition needs the same number of replicas, at least 1".to_owned()
            } else if replicas.iter().collect::<BTreeSet<_>>().len() != copies {
                "a partition's replicas must be on different brokers".to_owned()
            } else {
                continue;
            };
            return Err(Refusal::new(ErrorCode::INVALID_REPLICA_ASSIGNMENT, message));
        }
        Ok(())
    }
}
