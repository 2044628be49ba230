//! Where each leader epoch begins in the log.

use millstream_protocol::{LeaderEpoch, Offset};
use serde::{Deserialize, Serialize};

/// The first offset of every epoch that has a batch. Both rise from one entry to the next.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Epochs(Vec<(LeaderEpoch, Offset)>);

impl Epochs {
    pub(crate) fn last(&self) -> Option<LeaderEpoch> {
        self.0.last().map(|(epoch, _)| *epoch)
    }

    pub(crate) fn observe(&mut self, epoch: LeaderEpoch, offset: Offset) {
        if self.last() < Some(epoch) {
            self.0.push((epoch, offset));
        }
    }

    pub(crate) fn at(&self, offset: Offset) -> Option<LeaderEpoch> {
        self.position_of(offset).map(|position| self.0[position].0)
    }

    pub(crate) fn end_of(
        &self,
        epoch: LeaderEpoch,
        log_end: Offset,
    ) -> Option<(LeaderEpoch, Offset)> {
        self.last()?;
        let next = self.0.partition_point(|(known, _)| *known <= epoch);
        let found = next.checked_sub(1).map_or(epoch, |position| self.0[position].0);
        Some((found, self.0.get(next).map_or(log_end, |(_, start)| *start)))
    }

    /// The offsets at which one epoch gives way to the next.
    pub(crate) fn boundaries(&self) -> impl Iterator<Item = Offset> {
        self.0.iter().skip(1).map(|(_, start)| *start)
    }

    /// Forgets the epochs that ended at or before `offset`.
    pub(crate) fn trim(&mut self, offset: Offset) {
        self.0.drain(..self.position_of(offset).unwrap_or(0));
    }

    fn position_of(&self, offset: Offset) -> Option<usize> {
        self.0.partition_point(|(_, start)| *start <= offset).checked_sub(1)
    }
}
