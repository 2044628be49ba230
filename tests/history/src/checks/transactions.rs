//! Which transactions took effect, and whether all of their sends did.

use std::collections::{HashMap, HashSet};

use super::index::{Index, Read};
use crate::{Kind, OffsetFetch, Outcome, Report, Time};

/// What showed that a transaction had committed.
#[derive(Clone, Copy)]
pub(super) enum Effect<'a> {
    Read(Read<'a>),
    Fetch(&'a OffsetFetch),
}

impl Effect<'_> {
    pub(super) fn time(&self) -> Time {
        match self {
            Self::Read(read) => read.time,
            Self::Fetch(fetch) => fetch.ended,
        }
    }

    pub(super) fn describe(&self) -> String {
        match self {
            Self::Read(read) => {
                format!("{} got its value {} at {}", read.reader, read.value, read.place)
            }
            Self::Fetch(fetch) => format!(
                "{} fetched its offset for {} in group {}",
                fetch.process, fetch.partition, fetch.group
            ),
        }
    }
}

/// The earliest effect of each transaction that had any.
pub(super) struct Effects<'a>(HashMap<u64, Effect<'a>>);

impl<'a> Effects<'a> {
    pub(super) fn new(
        index: &Index<'a>,
        fetched: impl Iterator<Item = (u64, &'a OffsetFetch)>,
    ) -> Self {
        let read = index.sends.iter().filter_map(|send| {
            let read = index.first_committed_read(send.value)?;
            Some((send.transaction?, Effect::Read(*read)))
        });
        let fetched = fetched.map(|(id, fetch)| (id, Effect::Fetch(fetch)));
        let mut effects = HashMap::new();
        for (id, effect) in read.chain(fetched) {
            let earliest = effects.entry(id).or_insert(effect);
            if effect.time() < earliest.time() {
                *earliest = effect;
            }
        }
        Self(effects)
    }

    pub(super) fn of(&self, transaction: u64) -> Option<&Effect<'a>> {
        self.0.get(&transaction)
    }

    /// Finds transactions that took effect without one of their acknowledged sends.
    pub(super) fn check_sends(&self, index: &Index, report: &mut Report) {
        let mut torn = HashSet::new();
        for send in &index.sends {
            if let Some(id) = send.transaction
                && let Some(effect) = self.of(id)
                && send.outcome == Outcome::Succeeded
                && index.first_committed_read(send.value).is_none()
                && torn.insert(id)
            {
                let detail = format!(
                    "{}'s transaction {id}: {}, but its value {} is not in {}",
                    send.process,
                    effect.describe(),
                    send.value,
                    send.partition
                );
                report.add(Kind::TornTransaction, detail);
            }
        }
    }
}
