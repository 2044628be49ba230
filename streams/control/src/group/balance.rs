//! The balanced assignment that is nearest to where tasks and their state are now.
//!
//! Each candidate gets an equal part of each section. The tasks left over are its *extras*, at most
//! one for a candidate, and they are spread so that the totals differ by at most one too.

use super::placement::{Candidate, tasks_of};
use crate::format::Task;

/// One section's tasks, by who holds them.
struct Holdings {
    held: Vec<Vec<Task>>,
    unheld: Vec<Task>,
    equal_part: usize,
    has_extra: Vec<bool>,
}

/// Gives the candidate for each task. Both that and `holders` are by section and partition.
pub(super) fn targets(
    holders: &[Vec<Option<usize>>],
    candidates: &[Candidate<'_>],
) -> Vec<Vec<usize>> {
    let mut extras = vec![0; candidates.len()];
    let mut sections = Vec::new();
    for (index, holders) in holders.iter().enumerate() {
        let mut section = Holdings::new(index, holders, candidates.len());
        let mut takers: Vec<_> = (0..candidates.len()).collect();
        takers.sort_by_cached_key(|&it| {
            let runs_all = section.held[it].iter().all(|task| candidates[it].owned.contains(task));
            (!section.holds_extra(it), !runs_all, extras[it])
        });
        for &taker in &takers[..holders.len() % candidates.len()] {
            section.has_extra[taker] = true;
            extras[taker] += 1;
        }
        sections.push(section);
    }
    while let Some((section, from, to)) = cheapest_evening_out(&sections, &extras, candidates) {
        sections[section].has_extra.swap(from, to);
        extras[from] -= 1;
        extras[to] += 1;
    }
    sections.iter().map(|section| section.fill(candidates)).collect()
}

/// An extra to pass from a candidate with the most to one with the fewest, if they are uneven.
fn cheapest_evening_out(
    sections: &[Holdings],
    extras: &[usize],
    candidates: &[Candidate<'_>],
) -> Option<(usize, usize, usize)> {
    let (most, fewest) = (*extras.iter().max()?, *extras.iter().min()?);
    if most <= fewest + 1 {
        return None;
    }
    let with = |count| (0..extras.len()).filter(move |&it| extras[it] == count);
    let pairs = with(most).flat_map(|from| with(fewest).map(move |to| (from, to)));
    let moves = pairs.flat_map(|(from, to)| (0..sections.len()).map(move |at| (at, from, to)));
    let possible =
        moves.filter(|&(at, from, to)| sections[at].has_extra[from] && !sections[at].has_extra[to]);
    possible.min_by_key(|&(at, from, to)| {
        let section = &sections[at];
        // `None`, the cheapest, means that no task has to leave its holder.
        let leaving = section.held[from].iter().filter(|_| section.holds_extra(from));
        leaving.map(|&task| cost(candidates, task, Some(from), to)).min()
    })
}

/// Stopping a task that runs costs more than any distance.
fn cost(
    candidates: &[Candidate<'_>],
    task: Task,
    from: Option<usize>,
    to: usize,
) -> impl Ord + use<> {
    let is_running = from.is_some_and(|from| candidates[from].owned.contains(&task));
    (is_running, candidates[to].distance(task))
}

impl Holdings {
    fn new(section: usize, holders: &[Option<usize>], candidates: usize) -> Self {
        let (mut held, mut unheld) = (vec![Vec::new(); candidates], Vec::new());
        for (task, holder) in tasks_of(section, holders.len()).zip(holders) {
            holder.map_or(&mut unheld, |holder| &mut held[holder]).push(task);
        }
        let (equal_part, has_extra) = (holders.len() / candidates, vec![false; candidates]);
        Self { held, unheld, equal_part, has_extra }
    }

    fn holds_extra(&self, candidate: usize) -> bool {
        self.held[candidate].len() > self.equal_part
    }

    /// Gives those who hold too few the tasks that they are nearest to, from among the unheld and
    /// those of candidates who hold too many.
    fn fill(&self, candidates: &[Candidate<'_>]) -> Vec<usize> {
        let quota = |it: usize| self.equal_part + usize::from(self.has_extra[it]);
        let mut counts: Vec<_> = self.held.iter().map(Vec::len).collect();
        let mut targets = vec![None; counts.iter().sum::<usize>() + self.unheld.len()];
        let mut movable: Vec<_> = self.unheld.iter().map(|&task| (task, None)).collect();
        for (holder, held) in self.held.iter().enumerate() {
            held.iter().for_each(|task| targets[task.partition as usize] = Some(holder));
            if held.len() > quota(holder) {
                movable.extend(held.iter().map(|&task| (task, Some(holder))));
            }
        }

        let mut moves = Vec::new();
        for to in (0..candidates.len()).filter(|&it| counts[it] < quota(it)) {
            for &(task, from) in &movable {
                moves.push((cost(candidates, task, from, to), task, from, to));
            }
        }
        moves.sort_unstable();
        for (.., task, from, to) in moves {
            let target = &mut targets[task.partition as usize];
            let can_leave = *target == from && from.is_none_or(|it| counts[it] > quota(it));
            if can_leave && counts[to] < quota(to) {
                *target = Some(to);
                counts[to] += 1;
                from.into_iter().for_each(|from| counts[from] -= 1);
            }
        }
        targets.into_iter().map(|it| it.expect("the quotas add up to the tasks")).collect()
    }
}
