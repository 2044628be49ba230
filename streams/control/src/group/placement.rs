//! Where each task runs now: where balance wants it, unless its state has yet to get there.

use std::collections::BTreeSet;

use super::{Application, CAUGHT_UP_RECORDS, Lag, SectionShape, balance, standbys};
use crate::format::Task;

/// A member that takes part. The others here name it by its place in their list.
pub(super) struct Candidate<'a> {
    pub(super) application: &'a Application,
    pub(super) owned: BTreeSet<Task>,
}

impl Candidate<'_> {
    pub(super) fn lag(&self, task: Task) -> Lag {
        if self.owned.contains(&task) {
            return Lag { records: 0, has_copy: true };
        }
        self.application.lag(task)
    }

    /// Orders candidates by how soon they could run `task`.
    pub(super) fn distance(&self, task: Task) -> (u64, bool) {
        let Lag { records, has_copy } = self.lag(task);
        (records, !has_copy)
    }
}

pub(super) struct Placement {
    /// By section and partition.
    pub(super) owners: Vec<Vec<usize>>,
    /// By candidate. They include its warm-ups that have state.
    pub(super) standbys: Vec<BTreeSet<Task>>,
    pub(super) warm_ups: Vec<BTreeSet<Task>>,
}

pub(super) fn tasks_of(section: usize, count: usize) -> impl Iterator<Item = Task> + Clone {
    (0..count as u32).map(move |partition| Task { section, partition })
}

/// `candidates` must not be empty. Unless it `may_stop` tasks, their moves are put off as warm-ups.
pub(super) fn place(
    shape: &[SectionShape],
    candidates: &[Candidate<'_>],
    may_stop: bool,
) -> Placement {
    let holders = shape.iter().enumerate();
    let holders: Vec<_> =
        holders.map(|(index, it)| holders_of(index, it.tasks as usize, candidates)).collect();
    let mut owners = balance::targets(&holders, candidates);

    let mut warm_ups = vec![BTreeSet::new(); candidates.len()];
    for (section, (owners, holders)) in owners.iter_mut().zip(&holders).enumerate() {
        for (task, (owner, holder)) in
            tasks_of(section, holders.len()).zip(owners.iter_mut().zip(holders))
        {
            let Some(holder) = holder.filter(|holder| holder != owner) else { continue };
            let [there, here] = [*owner, holder].map(|it| candidates[it].lag(task).records);
            let must_stay = !may_stop && candidates[holder].owned.contains(&task);
            if must_stay || there.saturating_sub(here) >= CAUGHT_UP_RECORDS {
                warm_ups[*owner].insert(task);
                *owner = holder;
            }
        }
    }
    let standbys = standbys::choose(shape, candidates, &owners, &warm_ups);
    Placement { owners, standbys, warm_ups }
}

/// Who could run each task of a section soonest: its owner, or else the best copy of its state.
fn holders_of(section: usize, count: usize, candidates: &[Candidate<'_>]) -> Vec<Option<usize>> {
    let tasks = tasks_of(section, count);
    let owner = |task| candidates.iter().position(|it| it.owned.contains(&task));
    let mut holders: Vec<_> = tasks.clone().map(owner).collect();
    let mut held = vec![0; candidates.len()];
    holders.iter().flatten().for_each(|&holder| held[holder] += 1);
    for (task, holder) in tasks.zip(&mut holders).filter(|(_, holder)| holder.is_none()) {
        let copies = (0..candidates.len()).filter(|&it| candidates[it].lag(task).has_copy);
        *holder = copies.min_by_key(|&it| (candidates[it].lag(task).records, held[it]));
        holder.iter().for_each(|&holder| held[holder] += 1);
    }
    holders
}
