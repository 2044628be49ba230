//! The default assignor.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use millstream_protocol::{PartitionId, TopicPartition};

use super::{Assignor, PartitionCounts, Share, Subscription};
use crate::Result;

/// Evens out the number of partitions per member while moving as few as it can.
///
/// It can share a group with Java's and librdkafka's `cooperative-sticky`.
#[derive(Clone, Copy, Debug, Default)]
pub struct CooperativeSticky;

/// The indexes of the members that want each topic.
type Takers<'a> = BTreeMap<&'a Arc<str>, Vec<usize>>;

impl Assignor for CooperativeSticky {
    fn name(&self) -> &str {
        "cooperative-sticky"
    }

    fn assign(&mut self, members: &[Subscription], topics: &PartitionCounts) -> Result<Vec<Share>> {
        let wanting =
            |topic| (0..members.len()).filter(|m| members[*m].topics.contains(topic)).collect();
        let takers: Takers<'_> = topics.keys().map(|topic| (topic, wanting(topic))).collect();
        let mut shares: Vec<Vec<_>> =
            members.iter().map(|member| keepable(member, topics)).collect();
        let kept: HashSet<_> = shares.iter().flatten().cloned().collect();

        // Topics with the fewest takers go first, while those takers still have room.
        let mut by_choice: Vec<_> = takers.iter().collect();
        by_choice.sort_by_key(|(_, takers)| takers.len());
        for (topic, takers) in by_choice {
            for number in 0..topics[*topic] {
                let partition =
                    TopicPartition { topic: Arc::clone(topic), partition: PartitionId(number) };
                if !kept.contains(&partition)
                    && let Some(taker) = least_loaded(takers, &shares)
                {
                    shares[taker].push(partition);
                }
            }
        }
        while let Some((giver, place, taker)) = next_move(&takers, &shares) {
            let partition = shares[giver].remove(place);
            shares[taker].push(partition);
        }
        Ok(shares.into_iter().map(Share::new).collect())
    }
}

/// What a member owns that still exists and that it still wants. Sorted by number, so that giving
/// from the end takes from each topic in turn.
fn keepable(member: &Subscription, topics: &PartitionCounts) -> Vec<TopicPartition> {
    let is_valid = |owned: &&TopicPartition| {
        member.topics.contains(&owned.topic)
            && topics.get(&owned.topic).is_some_and(|count| owned.partition.0 < *count)
    };
    let mut kept: Vec<_> = member.owned.iter().filter(is_valid).cloned().collect();
    kept.sort_by_key(|owned| owned.partition);
    kept
}

fn least_loaded(takers: &[usize], shares: &[Vec<TopicPartition>]) -> Option<usize> {
    takers.iter().copied().min_by_key(|taker| shares[*taker].len())
}

/// A move that narrows a gap of two or more, from the fullest member that has one to make.
/// It gives what it got last, since that costs no revocation.
fn next_move(takers: &Takers<'_>, shares: &[Vec<TopicPartition>]) -> Option<(usize, usize, usize)> {
    let emptiest: BTreeMap<_, _> =
        takers.iter().map(|(topic, takers)| (*topic, least_loaded(takers, shares))).collect();
    let mut givers: Vec<_> = (0..shares.len()).collect();
    givers.sort_by_key(|giver| Reverse(shares[*giver].len()));
    givers.into_iter().find_map(|giver| {
        shares[giver].iter().enumerate().rev().find_map(|(place, partition)| {
            let taker = emptiest[&partition.topic]?;
            (shares[taker].len() + 1 < shares[giver].len()).then_some((giver, place, taker))
        })
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_newcomer_takes_an_even_share_and_nothing_else_moves() {
        let topics = PartitionCounts::from([("a".into(), 17), ("b".into(), 6)]);
        let mut members = Vec::new();
        for count in 1..30 {
            let wanted = topics.keys().cloned().collect();
            members.push(Subscription { topics: wanted, ..Default::default() });
            let shares = CooperativeSticky.assign(&members, &topics).unwrap();
            let all: HashSet<_> = shares.iter().flat_map(|share| &share.partitions).collect();
            assert_eq!(all.len(), 23);
            for (index, (member, share)) in members.iter_mut().zip(shares).enumerate() {
                assert!((23 / count..=23usize.div_ceil(count)).contains(&share.partitions.len()));
                assert!(index == count - 1 || share.partitions.is_subset(&member.owned));
                member.owned = share.partitions;
            }
        }
    }
}
