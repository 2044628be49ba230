//! Whether fetches of a group's offset agree with the order of its commits in real time.
//!
//! A fetch is stale if every commit that could explain its answer had ended before another began,
//! and that other was known to have taken effect before the fetch began.

use std::collections::{BTreeMap, HashMap};

use super::index::Index;
use super::transactions::Effects;
use crate::{Ending, Kind, OffsetCommit, OffsetFetch, Outcome, Report, Time};

const NEVER: Time = Time::MAX;

pub(super) struct Offsets<'a> {
    index: &'a Index<'a>,
    registers: BTreeMap<(&'a str, &'a str), Register<'a>>,
}

/// One group's offset in one partition.
#[derive(Default)]
struct Register<'a> {
    commits: Vec<&'a OffsetCommit>,
    fetches: Vec<&'a OffsetFetch>,
    /// For each offset, the commits that may take effect, by the time from which they may.
    sources: HashMap<u64, Vec<(Time, &'a OffsetCommit)>>,
}

impl<'a> Offsets<'a> {
    pub(super) fn new(index: &'a Index<'a>) -> Self {
        let mut registers: BTreeMap<(&str, &str), Register> = BTreeMap::new();
        for &commit in &index.offset_commits {
            let register = registers.entry((&commit.group, &commit.partition));
            register.or_default().commits.push(commit);
        }
        for &fetch in &index.offset_fetches {
            let register = registers.entry((&fetch.group, &fetch.partition));
            register.or_default().fetches.push(fetch);
        }
        for register in registers.values_mut() {
            let visible = |&commit| Some((visible_from(index, commit)?, commit));
            let mut sources: Vec<_> = register.commits.iter().filter_map(visible).collect();
            sources.sort_by_key(|&(time, _)| time);
            for (time, commit) in sources {
                let of_offset = register.sources.entry(commit.offset).or_default();
                of_offset.push((time, commit));
            }
        }
        Self { index, registers }
    }

    /// Transactions whose offset a fetch returned, where nothing else could explain the answer.
    pub(super) fn fetched_transactions(&self) -> impl Iterator<Item = (u64, &'a OffsetFetch)> {
        let fetched = self.registers.values().flat_map(Register::fetched_commits);
        fetched.filter_map(|(commit, fetch)| Some((commit.transaction?, fetch)))
    }

    /// Finds regressions, offsets left behind by their transaction, and answers without a source.
    pub(super) fn check_fetches(&self, effects: &Effects, report: &mut Report) {
        for register in self.registers.values() {
            let timeline = Timeline::new(self.index, effects, register);
            let by_offset = register.commits.iter().map(|&it| (it.offset, it));
            let by_offset: HashMap<u64, &OffsetCommit> = by_offset.rev().collect();
            for fetch in &register.fetches {
                let source_count = register.sources_of(fetch).len();
                match fetch.offset {
                    Some(offset) if source_count == 0 => {
                        self.report_sourceless(fetch, by_offset.get(&offset).copied(), report);
                    }
                    _ => {
                        if let Some(newer) = timeline.superseding(fetch, source_count) {
                            self.report_stale(fetch, newer, effects, report);
                        }
                    }
                }
            }
        }
    }

    fn report_sourceless(
        &self,
        fetch: &OffsetFetch,
        commit: Option<&OffsetCommit>,
        report: &mut Report,
    ) {
        let (kind, reason) = match commit.filter(|commit| commit.began <= fetch.ended) {
            None => (Kind::NeverWritten, "nobody had committed that".to_owned()),
            Some(commit) => {
                let hidden = |id| self.index.why_hidden(id, fetch.ended);
                let reason = commit.transaction.and_then(hidden);
                let failed = || format!("{}'s commit failed", commit.process);
                (Kind::AbortedRead, reason.unwrap_or_else(failed))
            }
        };
        report.add(kind, format!("{}, but {reason}", describe(fetch)));
    }

    fn report_stale(
        &self,
        fetch: &OffsetFetch,
        newer: &OffsetCommit,
        effects: &Effects,
        report: &mut Report,
    ) {
        let (writer, offset, answer) = (&newer.process, newer.offset, describe(fetch));
        if let Some(id) = newer.transaction
            && let Some(effect) = effects.of(id)
        {
            let effect = effect.describe();
            let detail = format!(
                "{writer}'s transaction {id}: {effect}, but instead of its offset {offset}, {answer}"
            );
            report.add(Kind::TornTransaction, detail);
            if acknowledged_at(self.index, newer) > fetch.began {
                return;
            }
        }
        let detail = format!(
            "{answer}, after {writer}'s newer commit of {offset}, begun at time {}, took effect",
            newer.began
        );
        report.add(Kind::CommittedOffsetRegress, detail);
    }
}

impl<'a> Register<'a> {
    fn sources_of(&self, fetch: &OffsetFetch) -> &[(Time, &'a OffsetCommit)] {
        let sources = fetch.offset.and_then(|offset| self.sources.get(&offset));
        let sources = sources.map_or(&[][..], Vec::as_slice);
        &sources[..sources.partition_point(|&(time, _)| time <= fetch.ended)]
    }

    fn fetched_commits(&self) -> impl Iterator<Item = (&'a OffsetCommit, &'a OffsetFetch)> {
        let fetches = self.fetches.iter();
        fetches.filter_map(|&fetch| match self.sources_of(fetch) {
            &[(_, commit)] => Some((commit, fetch)),
            _ => None,
        })
    }
}

/// When each commit of a register was known to have taken effect.
struct Timeline<'a> {
    /// For each offset, the latest end among its first so many sources.
    latest_ends: HashMap<u64, Vec<Time>>,
    owed_to_any_fetch: Newest<'a>,
    owed_to_stable_fetches: Newest<'a>,
}

impl<'a> Timeline<'a> {
    fn new(index: &Index, effects: &Effects, register: &Register<'a>) -> Self {
        let settled_at = |commit: &OffsetCommit| {
            let effect = commit.transaction.and_then(|id| effects.of(id));
            let effect = effect.filter(|_| commit.outcome == Outcome::Succeeded);
            acknowledged_at(index, commit).min(effect.map_or(NEVER, |effect| effect.time()))
        };
        let mut latest_ends = HashMap::new();
        for (&offset, sources) in &register.sources {
            let ends = sources.iter().scan(0, |latest, (_, commit)| {
                *latest = settled_at(commit).max(*latest);
                Some(*latest)
            });
            latest_ends.insert(offset, ends.collect());
        }
        let fetched = register.fetched_commits();
        let fetched = fetched.map(|(commit, fetch)| (fetch.ended, commit));
        let settled = register.commits.iter().map(|&it| (settled_at(it), it));
        let (plain, transactional): (Vec<_>, Vec<_>) =
            settled.partition(|(_, commit)| commit.transaction.is_none());
        let always: Vec<_> = fetched.chain(plain).collect();
        Self {
            latest_ends,
            owed_to_stable_fetches: Newest::new([&always[..], &transactional].concat()),
            owed_to_any_fetch: Newest::new(always),
        }
    }

    /// A commit that the fetch should have seen instead of what it returned.
    fn superseding(&self, fetch: &OffsetFetch, source_count: usize) -> Option<&'a OffsetCommit> {
        let owed = match fetch.require_stable {
            true => &self.owed_to_stable_fetches,
            false => &self.owed_to_any_fetch,
        };
        let newest = owed.before(fetch.began)?;
        let has_ended = |offset| self.latest_ends[&offset][source_count - 1] < newest.began;
        fetch.offset.is_none_or(has_ended).then_some(newest)
    }
}

/// For any time, the commit that began last among those known by then to have taken effect.
struct Newest<'a>(Vec<(Time, &'a OffsetCommit)>);

impl<'a> Newest<'a> {
    fn new(mut known: Vec<(Time, &'a OffsetCommit)>) -> Self {
        known.sort_by_key(|&(time, _)| time);
        known.dedup_by(|(_, later), (_, kept)| later.began <= kept.began);
        Self(known)
    }

    fn before(&self, time: Time) -> Option<&'a OffsetCommit> {
        let count = self.0.partition_point(|&(known, _)| known < time);
        self.0[..count].last().map(|&(_, commit)| commit)
    }
}

fn visible_from(index: &Index, commit: &OffsetCommit) -> Option<Time> {
    match commit.transaction.map(|id| index.ending(id)) {
        _ if commit.outcome == Outcome::Failed => None,
        None => Some(commit.began),
        Some(Ending::Unknown { asked } | Ending::Committed { asked, .. }) => Some(asked),
        Some(Ending::Open | Ending::Aborted) => None,
    }
}

fn acknowledged_at(index: &Index, commit: &OffsetCommit) -> Time {
    match commit.transaction.map(|id| index.ending(id)) {
        _ if commit.outcome != Outcome::Succeeded => NEVER,
        None => commit.ended.unwrap_or(NEVER),
        Some(Ending::Committed { ended, .. }) => ended,
        Some(_) => NEVER,
    }
}

fn describe(fetch: &OffsetFetch) -> String {
    let answer = fetch.offset.map(|offset| format!("offset {offset}"));
    format!(
        "{} fetched {} for {} in group {} at time {}",
        fetch.process,
        answer.as_deref().unwrap_or("no offset"),
        fetch.partition,
        fetch.group,
        fetch.began
    )
}
