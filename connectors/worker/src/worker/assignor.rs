//! Shares tasks out in a consumer group. A task passes for a partition, with its connector's name
//! as the topic, so the group's cooperative handover applies to it.

use std::collections::BTreeSet;

use bytes::Bytes;
use millstream_client::{Assignor, PartitionCounts, Share, Subscription};
use millstream_protocol::{PartitionId, TopicPartition};

use crate::control::Board;

/// Each task of a group's connectors, with the class that a worker must have to run it.
fn tasks_of(board: &Board, group: &str) -> Vec<(TopicPartition, String)> {
    let mut tasks = Vec::new();
    for entry in board.connectors().iter().filter(|it| it.group.as_deref() == Some(group)) {
        let class = format!("{}-{}", entry.config.type_name, entry.config.kind);
        let task =
            |task| (TopicPartition::new(entry.config.name(), PartitionId(task)), class.clone());
        tasks.extend((0..entry.running_tasks()).map(task));
    }
    tasks
}

pub(super) struct TaskAssignor {
    pub(super) board: Board,
    pub(super) group: String,
    pub(super) classes: Vec<String>,
}

impl Assignor for TaskAssignor {
    fn name(&self) -> &str {
        "millstream-connect-1"
    }

    fn user_data(&mut self) -> Option<Bytes> {
        Some(self.classes.join("\n").into())
    }

    fn assign(
        &mut self,
        members: &[Subscription],
        _: &PartitionCounts,
    ) -> millstream_client::Result<Vec<Share>> {
        let classes = members
            .iter()
            .map(|it| String::from_utf8_lossy(it.user_data.as_deref().unwrap_or_default()));
        let classes = Vec::from_iter(classes);
        let tasks = tasks_of(&self.board, &self.group).into_iter().map(|(task, class)| {
            let able = (0..members.len()).filter(|&it| classes[it].lines().any(|it| it == class));
            let owner = members.iter().position(|member| member.owned.contains(&task));
            (task, able.collect(), owner)
        });
        Ok(balance(members.len(), tasks.collect()).into_iter().map(Share::new).collect())
    }
}

/// Each task comes with the members that can run it, and its owner. As few as possible move.
fn balance<T: Ord>(
    members: usize,
    mut tasks: Vec<(T, Vec<usize>, Option<usize>)>,
) -> Vec<BTreeSet<T>> {
    let mut loads = vec![0; members];
    tasks.iter().filter_map(|(.., owner)| *owner).for_each(|owner| loads[owner] += 1);
    tasks.sort_by_key(|(_, able, owner)| (owner.is_some(), able.len()));
    let mut shares = Vec::from_iter((0..members).map(|_| BTreeSet::new()));
    for (task, able, owner) in tasks {
        let Some(&idlest) = able.iter().min_by_key(|&&member| loads[member]) else { continue };
        let chosen = owner.filter(|&owner| loads[owner] <= loads[idlest] + 1).unwrap_or(idlest);
        owner.into_iter().for_each(|owner| loads[owner] -= 1);
        loads[chosen] += 1;
        shares[chosen].insert(task);
    }
    shares
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_new_member_gets_its_share_of_what_it_can_run_and_nothing_else_moves() {
        let tasks = (0..7)
            .map(|task| (task, if task < 2 { vec![0] } else { vec![0, 1, 2] }, Some(task / 4)));
        let shares = balance(3, tasks.collect());
        assert_eq!(
            shares,
            [BTreeSet::from([0, 1]), BTreeSet::from([4, 5, 6]), BTreeSet::from([2, 3])]
        );
        assert!(balance(1, vec![(0, vec![], None)])[0].is_empty());
    }
}
