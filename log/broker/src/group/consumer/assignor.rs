//! How the broker shares partitions among the members of a group.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap};

use millstream_cluster::PartitionKey;
use millstream_protocol::{PartitionId, TopicId};
use serde::{Deserialize, Serialize};

use crate::group::records::Assignment;

/// One pass balances members with equal subscriptions. Unequal ones may need a few.
const MAX_BALANCING_PASSES: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Assignor {
    /// Even shares, moving as few partitions as it can.
    Uniform,
    /// A run of each topic's partitions, so that topics of equal size can be joined.
    Range,
}

pub(super) struct Subscriber<'a> {
    pub topics: &'a BTreeSet<TopicId>,
    pub previous: &'a Assignment,
}

/// Partition counts by topic.
type Topics = BTreeMap<TopicId, u32>;

impl Assignor {
    pub(crate) fn named(name: &str) -> Option<Self> {
        [Self::Uniform, Self::Range].into_iter().find(|assignor| assignor.name() == name)
    }

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Uniform => "uniform",
            Self::Range => "range",
        }
    }

    /// The one that most members ask for.
    pub(super) fn elect(wishes: impl Iterator<Item = Option<Self>>) -> Self {
        let lead: i64 = wishes.flatten().map(|wish| if wish == Self::Range { 1 } else { -1 }).sum();
        if lead > 0 { Self::Range } else { Self::Uniform }
    }

    /// Each member's share, in the order of `members`.
    pub(super) fn assign(self, members: &[Subscriber<'_>], topics: &Topics) -> Vec<Assignment> {
        match self {
            Self::Uniform => uniform(members, topics),
            Self::Range => range(members, topics),
        }
    }
}

fn partitions(topic: TopicId, count: u32) -> impl Iterator<Item = PartitionKey> {
    (0..count).map(move |index| PartitionKey { topic, partition: PartitionId(index) })
}

fn readers_by_topic(members: &[Subscriber<'_>]) -> BTreeMap<TopicId, Vec<usize>> {
    let mut readers = BTreeMap::<_, Vec<_>>::new();
    for (index, member) in members.iter().enumerate() {
        member.topics.iter().for_each(|topic| readers.entry(*topic).or_default().push(index));
    }
    readers
}

fn range(members: &[Subscriber<'_>], topics: &Topics) -> Vec<Assignment> {
    let mut shares = vec![Assignment::new(); members.len()];
    for (topic, readers) in readers_by_topic(members) {
        let count = topics[&topic] as usize;
        let mut rest = partitions(topic, topics[&topic]);
        for (rank, &reader) in readers.iter().enumerate() {
            let quota = count / readers.len() + usize::from(rank < count % readers.len());
            shares[reader].extend(rest.by_ref().take(quota));
        }
    }
    shares
}

#[derive(Clone, Default)]
struct Share {
    by_topic: BTreeMap<TopicId, Vec<PartitionKey>>,
    size: usize,
}

impl Share {
    fn add(&mut self, key: PartitionKey) {
        self.by_topic.entry(key.topic).or_default().push(key);
        self.size += 1;
    }

    /// Takes from the topic that it has most of, which spreads every topic over the members.
    fn give_one_of(&mut self, wanted: &BTreeSet<TopicId>) -> Option<PartitionKey> {
        let offered = self.by_topic.iter_mut().filter(|(topic, _)| wanted.contains(topic));
        let key = offered.max_by_key(|(_, keys)| keys.len())?.1.pop()?;
        self.size -= 1;
        Some(key)
    }
}

fn uniform(members: &[Subscriber<'_>], topics: &Topics) -> Vec<Assignment> {
    let mut shares = vec![Share::default(); members.len()];
    let mut kept = BTreeSet::new();
    for (member, share) in members.iter().zip(&mut shares) {
        for key in member.previous.iter().filter(|key| member.topics.contains(&key.topic)) {
            kept.insert(*key);
            share.add(*key);
        }
    }
    // Topics with few readers leave the least choice, so they go first.
    let mut readers: Vec<_> = readers_by_topic(members).into_iter().collect();
    readers.sort_by_key(|(_, readers)| readers.len());
    for (topic, readers) in readers {
        let mut lightest: BinaryHeap<_> =
            readers.into_iter().map(|reader| Reverse((shares[reader].size, reader))).collect();
        for key in partitions(topic, topics[&topic]).filter(|key| !kept.contains(key)) {
            let Reverse((size, reader)) = &mut *lightest.peek_mut().expect("a topic has a reader");
            shares[*reader].add(key);
            *size += 1;
        }
    }
    for _ in 0..MAX_BALANCING_PASSES {
        if !balance(members, &mut shares) {
            break;
        }
    }
    shares.into_iter().map(|share| share.by_topic.into_values().flatten().collect()).collect()
}

/// Moves partitions from the largest shares to the smallest. Returns whether it moved any.
fn balance(members: &[Subscriber<'_>], shares: &mut [Share]) -> bool {
    let mut by_size: BTreeSet<_> = shares.iter().map(|share| share.size).zip(0..).collect();
    let mut has_moved = false;
    // A member that has nothing to give takes no further part in this pass.
    while let Some((size, giver)) = by_size.pop_last() {
        let mut smaller = by_size.iter().copied().take_while(|(other, _)| other + 1 < size);
        let gift = smaller.find_map(|(other, taker): (usize, usize)| {
            Some((other, taker, shares[giver].give_one_of(members[taker].topics)?))
        });
        if let Some((other, taker, key)) = gift {
            shares[taker].add(key);
            by_size.remove(&(other, taker));
            by_size.extend([(other + 1, taker), (size - 1, giver)]);
            has_moved = true;
        }
    }
    has_moved
}

#[cfg(test)]
mod tests {
    use uuid::Uuid;

    use super::*;

    fn topics(counts: impl IntoIterator<Item = u32>) -> Topics {
        (1..).map(|id| TopicId(Uuid::from_u128(id))).zip(counts).collect()
    }

    /// Assigns, and checks that each subscribed partition went to exactly one of its readers.
    fn assign(
        assignor: Assignor,
        subscriptions: &[BTreeSet<TopicId>],
        previous: &[Assignment],
        topics: &Topics,
    ) -> Vec<Assignment> {
        let nothing = Assignment::new();
        let previous = previous.iter().chain(std::iter::repeat(&nothing));
        let members: Vec<_> = (subscriptions.iter().zip(previous))
            .map(|(topics, previous)| Subscriber { topics, previous })
            .collect();
        let shares = assignor.assign(&members, topics);
        let mut assigned: Vec<_> = shares.iter().flatten().copied().collect();
        assigned.sort();
        let read: BTreeSet<_> = subscriptions.iter().flatten().collect();
        assert!(
            assigned.into_iter().eq(read.into_iter().flat_map(|id| partitions(*id, topics[id])))
        );
        for (share, subscription) in shares.iter().zip(subscriptions) {
            assert!(share.iter().all(|key| subscription.contains(&key.topic)));
        }
        shares
    }

    #[test]
    fn a_newcomer_takes_only_its_even_share_and_nothing_else_moves() {
        let topics = topics([7, 1, 30, 12]);
        let mut shares = Vec::new();
        for members in 1..60 {
            let subscriptions = vec![topics.keys().copied().collect(); members];
            let next = assign(Assignor::Uniform, &subscriptions, &shares, &topics);
            assert!(
                next.iter().all(|share| (50 / members..=50 / members + 1).contains(&share.len()))
            );
            assert!(next.iter().zip(&shares).all(|(new, old)| new.is_subset(old)));
            shares = next;
        }
    }

    #[test]
    fn with_unequal_subscriptions_no_single_move_would_even_things_out() {
        for seed in 0..200 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let topics = topics((0..5).map(|_| rng.u32(1..20)));
            let mut shares = Vec::new();
            for members in [2, 7] {
                let subscriptions: Vec<BTreeSet<_>> = (0..members)
                    .map(|_| topics.keys().copied().filter(|_| rng.bool()).collect())
                    .collect();
                shares = assign(Assignor::Uniform, &subscriptions, &shares, &topics);
                for giver in &shares {
                    for (taker, wanted) in shares.iter().zip(&subscriptions) {
                        let could_give = giver.iter().any(|key| wanted.contains(&key.topic));
                        assert!(!could_give || giver.len() <= taker.len() + 1, "seed {seed}");
                    }
                }
            }
        }
    }

    #[test]
    fn range_gives_a_member_the_same_partitions_of_equal_topics() {
        let topics = topics([5, 5]);
        let shares =
            assign(Assignor::Range, &vec![topics.keys().copied().collect(); 2], &[], &topics);
        let numbers = |share: &Assignment| share.iter().map(|key| key.partition.0).collect();
        let numbers: Vec<Vec<_>> = shares.iter().map(numbers).collect();
        assert_eq!(numbers, [vec![0, 1, 2, 0, 1, 2], vec![3, 4, 3, 4]]);
    }
}
