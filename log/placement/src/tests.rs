//! Random clusters, against the rules and against trying every placement.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use millstream_protocol::{NodeId, PartitionId, TopicPartition};

use crate::plan::*;

/// `MILLSTREAM_SEEDS` asks for a longer search.
fn for_each_seed(test: impl Fn(&mut Rng, Goal)) {
    for seed in 0..std::env::var("MILLSTREAM_SEEDS").map_or(300, |count| count.parse().unwrap()) {
        println!("seed {seed}");
        test(&mut Rng::with_seed(seed), [Goal::Even, Goal::FewestCopies][seed as usize % 2]);
    }
}

fn open_nodes(count: u32) -> Vec<Node> {
    let node = |id| Node { id: NodeId(id), rack: None, state: NodeState::Open, other_replicas: 0 };
    (0..count).map(node).collect()
}

fn partition(topic: &str, number: u32, replicas: &[u32]) -> Partition {
    let replicas: Vec<_> = replicas.iter().copied().map(NodeId).collect();
    Partition {
        name: TopicPartition::new(topic, PartitionId(number)),
        in_sync: replicas.clone(),
        is_offline: false,
        wanted_replicas: replicas.len(),
        replicas,
    }
}

/// Node 0 is open; the others are in one of `states`.
fn random_cluster(
    rng: &mut Rng,
    (max_nodes, max_partitions): (u32, u32),
    states: &[NodeState],
) -> (Vec<Node>, Vec<Partition>) {
    let (mut nodes, racks) = (open_nodes(rng.u32(2..=max_nodes)), rng.u8(0..4));
    for node in &mut nodes[1..] {
        node.rack = (racks > 0).then(|| rng.u8(..racks).to_string());
        node.state = if rng.u8(..4) == 0 { *rng.choice(states).unwrap() } else { NodeState::Open };
        node.other_replicas = rng.usize(..3);
    }
    let open = nodes.iter().filter(|node| node.state == NodeState::Open).count();
    let partitions = (0..rng.u32(1..=max_partitions)).map(|number| {
        let mut ids = Vec::from_iter(0..rng.u32(1..=nodes.len() as u32));
        rng.shuffle(&mut ids);
        ids.truncate(rng.usize(1..=3));
        let wanted_replicas = if rng.bool() { ids.len() } else { rng.usize(1..=3) }.min(open);
        Partition { wanted_replicas, ..partition("t", number, &ids) }
    });
    let partitions = partitions.collect();
    (nodes, partitions)
}

fn outcome(partitions: &[Partition], plan: &Plan) -> Vec<Vec<NodeId>> {
    partitions.iter().map(|it| plan.get(&it.name).unwrap_or(&it.replicas).clone()).collect()
}

fn unevenness<T: Ord>(things: impl Iterator<Item = T>) -> usize {
    let mut counts = BTreeMap::<T, usize>::new();
    things.for_each(|thing| *counts.entry(thing).or_default() += 1);
    counts.values().map(|count| count * count).sum()
}

/// The lowest `score` among all ways to take one of each list of `choices`.
fn lowest<T: Clone, S: Ord>(choices: &[Vec<T>], chosen: &[T], score: &impl Fn(&[T]) -> S) -> S {
    let Some(next) = choices.get(chosen.len()) else { return score(chosen) };
    let with = |choice: &T| [chosen, std::slice::from_ref(choice)].concat();
    next.iter().map(|choice| lowest(choices, &with(choice), score)).min().unwrap()
}

#[test]
fn no_placement_is_better_than_the_plan() {
    for_each_seed(|rng, goal| {
        let (nodes, partitions) = random_cluster(rng, (5, 4), &[NodeState::Draining]);
        let score = |placement: &[Vec<NodeId>]| {
            let rack = |id: &NodeId| nodes[id.0 as usize].rack.as_ref().ok_or(*id);
            let crowding = placement.iter().map(|ids| unevenness(ids.iter().map(rack))).sum();
            let copies = (placement.iter().zip(&partitions))
                .map(|(ids, old)| ids.iter().filter(|id| !old.replicas.contains(id)).count());
            let load = unevenness(placement.iter().flatten());
            match goal {
                Goal::Even => [crowding, load, copies.sum()],
                Goal::FewestCopies => [copies.sum(), crowding, load],
            }
        };
        let choices = partitions.iter().map(|partition| {
            let open = || nodes.iter().filter(|node| node.state == NodeState::Open).map(|it| it.id);
            let subset = |bits: u32| open().filter(|id| bits >> id.0 & 1 == 1).collect::<Vec<_>>();
            let subsets: BTreeSet<_> = (0..1 << nodes.len()).map(subset).collect();
            subsets.into_iter().filter(|ids| ids.len() == partition.wanted_replicas).collect()
        });
        let planned = outcome(&partitions, &plan(&nodes, &partitions, goal).unwrap());
        assert_eq!(score(&planned), lowest(&choices.collect::<Vec<_>>(), &[], &score));

        if goal == Goal::Even {
            let score = |leaders: &[NodeId]| {
                let changes = leaders.iter().zip(&partitions).filter(|(a, b)| **a != b.replicas[0]);
                (unevenness(leaders.iter()), changes.count())
            };
            let leaders: Vec<_> = planned.iter().map(|ids| ids[0]).collect();
            assert_eq!(score(&leaders), lowest(&planned, &[], &score));
        }
    });
}

#[test]
fn plans_respect_every_nodes_state_and_leave_nothing_to_do() {
    for_each_seed(|rng, goal| {
        let states = [NodeState::Down, NodeState::Draining];
        let (nodes, mut partitions) = random_cluster(rng, (9, 60), &states);
        let state = |id: &NodeId| nodes[id.0 as usize].state;
        let planned = outcome(&partitions, &plan(&nodes, &partitions, goal).unwrap());
        for (partition, replicas) in partitions.iter_mut().zip(planned) {
            assert_eq!(BTreeSet::from_iter(&replicas).len(), partition.wanted_replicas);
            assert!(replicas.iter().any(|id| state(id) == NodeState::Open));
            assert!(replicas.iter().all(|id| match state(id) {
                NodeState::Open => true,
                NodeState::Down => partition.replicas.contains(id),
                NodeState::Draining => false,
            }));
            (partition.in_sync, partition.replicas) = (replicas.clone(), replicas);
        }
        assert_eq!(plan(&nodes, &partitions, goal), Ok(Plan::new()));
    });
}

#[test]
fn a_new_node_gets_its_share_of_every_topic_and_nothing_else_moves() {
    let topic =
        |name| (0..1000).map(move |n| partition(name, n, &[n % 3, (n + 1) % 3, (n + 2) % 3]));
    let partitions: Vec<_> = ["a", "b", "c"].into_iter().flat_map(topic).collect();
    let planned = outcome(&partitions, &plan(&open_nodes(4), &partitions, Goal::Even).unwrap());
    for topic in planned.chunks(1000) {
        for node in (0..4).map(NodeId) {
            let held = topic.iter().filter(|ids| ids.contains(&node)).count();
            let led = topic.iter().filter(|ids| ids[0] == node).count();
            assert!(held.abs_diff(750) <= 5 && led.abs_diff(250) <= 5, "{node}: {held}, {led}");
        }
    }
}

#[test]
fn lowering_the_count_keeps_the_replicas_that_are_in_sync() {
    let mut nodes = open_nodes(3);
    nodes[0].state = NodeState::Down;
    let lagging = Partition { in_sync: vec![NodeId(2)], ..partition("t", 0, &[0, 1, 2]) };
    for (wanted_replicas, kept) in [(2, &[1, 2][..]), (1, &[2])] {
        let partitions = [Partition { wanted_replicas, ..lagging.clone() }];
        let planned = outcome(&partitions, &plan(&nodes, &partitions, Goal::FewestCopies).unwrap());
        assert_eq!(BTreeSet::from_iter(planned[0].iter().map(|id| &id.0)), kept.iter().collect());
    }
}

#[test]
fn what_cannot_be_done_is_refused() {
    let mut nodes = open_nodes(3);
    nodes[2].state = NodeState::Draining;
    let refusal = |partition| plan(&nodes, &[partition], Goal::Even).unwrap_err().to_string();
    let too_few = "topic t needs 3 replicas, and only 2 nodes can hold one";
    assert_eq!(refusal(partition("t", 0, &[0, 1, 2])), too_few);
    let offline = |replicas| Partition { is_offline: true, ..partition("t", 0, replicas) };
    assert_eq!(refusal(offline(&[2])), "topic t partition 0 is offline, so it cannot be copied");
    assert_eq!(plan(&nodes, &[offline(&[1]), offline(&[1])], Goal::Even), Ok(Plan::new()));
}
