//! Who keeps a copy of whose state.

use std::collections::BTreeSet;

use super::SectionShape;
use super::placement::{Candidate, tasks_of};
use crate::format::Task;

/// Gives each candidate's standby tasks. Warm-ups come on top of the copies that were asked for,
/// so that a move never costs a task a copy that has caught up.
pub(super) fn choose(
    shape: &[SectionShape],
    candidates: &[Candidate<'_>],
    owners: &[Vec<usize>],
    warm_ups: &[BTreeSet<Task>],
) -> Vec<BTreeSet<Task>> {
    let stateful = owners.iter().enumerate().filter(|&(index, _)| !shape[index].stores.is_empty());
    let tasks: Vec<_> = stateful
        .flat_map(|(index, owners)| tasks_of(index, owners.len()).zip(owners.iter().copied()))
        .collect();
    let asked = candidates.iter().map(|it| it.application.profile.standbys as usize).max();
    let wanted = asked.unwrap_or(0).min(candidates.len() - 1);
    let fair_part = (tasks.len() * wanted).div_ceil(candidates.len());

    // Copies that exist stay, as far as that is fair. The rest go to whoever has the fewest.
    let mut standbys = vec![BTreeSet::new(); candidates.len()];
    let mut copies = vec![0; tasks.len()];
    for keeps_existing in [true, false] {
        for (&(task, owner), copies) in tasks.iter().zip(&mut copies) {
            while *copies < wanted {
                let free = (0..candidates.len())
                    .filter(|&it| it != owner && !standbys[it].contains(&task))
                    .map(|it| (it, standbys[it].len(), candidates[it].distance(task)));
                let chosen = if keeps_existing {
                    free.filter(|&(it, load, _)| {
                        load < fair_part && candidates[it].lag(task).has_copy
                    })
                    .min_by_key(|&(_, load, distance)| (distance, load))
                } else {
                    free.min_by_key(|&(_, load, distance)| (load, distance))
                };
                let Some((chosen, ..)) = chosen else { break };
                standbys[chosen].insert(task);
                *copies += 1;
            }
        }
    }

    for (index, standbys) in standbys.iter_mut().enumerate() {
        standbys.extend(warm_ups[index].iter().filter(|it| !shape[it.section].stores.is_empty()));
        if standbys.is_empty() && !owners.iter().flatten().any(|&owner| owner == index) {
            let least_covered = (0..tasks.len())
                .min_by_key(|&it| (copies[it], candidates[index].distance(tasks[it].0)));
            if let Some(chosen) = least_covered {
                standbys.insert(tasks[chosen].0);
                copies[chosen] += 1;
            }
        }
    }
    standbys
}
