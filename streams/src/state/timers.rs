//! Things that fall due, kept in an operator's state in order of time.

use std::collections::BTreeSet;

use millstream_core::Error;

use super::{Prior, State};
use crate::format::state::{Space, just_after, take_key};

/// How many of the earliest timers are also kept in memory.
const LOOKAHEAD: usize = 1024;

/// A timer's key is its space, its time, and then its subject.
const SUBJECT_AT: usize = 9;

/// A set of timers. Setting one twice is setting it once.
pub(crate) struct Timers {
    space: Space,
    /// Every timer whose key sorts before `horizon`. This spares RocksDB a search per timer, over
    /// the tombstones of all that have fired.
    ahead: BTreeSet<Vec<u8>>,
    horizon: Vec<u8>,
}

impl Timers {
    pub(crate) fn new(space: Space) -> Self {
        Self { space, ahead: BTreeSet::new(), horizon: space.all().start }
    }

    fn key(&self, time: i64, subject: &[u8]) -> Vec<u8> {
        [&[self.space as u8][..], &(time ^ i64::MIN).to_be_bytes(), subject].concat()
    }

    pub(crate) fn set(
        &mut self,
        state: &mut State,
        (time, subject): (i64, &[u8]),
        prior: Prior,
    ) -> Result<(), Error> {
        let key = self.key(time, subject);
        let is_ahead = key < self.horizon;
        let copy = is_ahead.then(|| key.clone());
        let is_absent = copy.as_ref().is_some_and(|key| !self.ahead.contains(key));
        if is_ahead && !is_absent {
            return Ok(());
        }
        state.put(key, &(), if is_absent { Prior::Absent } else { prior })?;
        self.ahead.extend(copy);
        if self.ahead.len() > 2 * LOOKAHEAD {
            self.horizon = self.ahead.pop_last().expect("it is not empty");
        }
        Ok(())
    }

    pub(crate) fn cancel(&mut self, state: &mut State, (time, subject): (i64, &[u8])) {
        let key = self.key(time, subject);
        if self.ahead.remove(&key) || key >= self.horizon {
            state.delete(key);
        }
    }

    /// The time of the earliest.
    pub(crate) fn earliest(&mut self, state: &State) -> Result<Option<i64>, Error> {
        if self.ahead.is_empty() && self.horizon[0] == self.space as u8 {
            let unread = self.horizon.clone()..self.space.all().end;
            let page = state.page(&unread, LOOKAHEAD, |key, _| Ok(key.to_vec()))?;
            self.horizon = page.get(LOOKAHEAD - 1).cloned().map_or(unread.end, just_after);
            self.ahead.extend(page);
        }
        self.ahead.first().map(|key| state.decoded(take_key(&mut &key[1..]))).transpose()
    }

    /// Whether any has a time up to `now`.
    pub(crate) fn is_due(&mut self, state: &State, now: i64) -> Result<bool, Error> {
        Ok(self.earliest(state)?.is_some_and(|time| time <= now))
    }

    /// Removes the earliest if its time is up to `now`, and gives its time and its subject.
    pub(crate) fn pop_due(
        &mut self,
        state: &mut State,
        now: i64,
    ) -> Result<Option<(i64, Vec<u8>)>, Error> {
        let Some(time) = self.earliest(state)?.filter(|&time| time <= now) else { return Ok(None) };
        let key = self.ahead.pop_first().expect("it has an earliest");
        let subject = key[SUBJECT_AT..].to_vec();
        state.delete(key);
        Ok(Some((time, subject)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn timers_fire_once_and_in_order_however_many_there_are() {
        let (mut state, mut timers) = (State::new(None), Timers::new(Space::EventTimers));
        let (mut random, mut model) = (fastrand::Rng::with_seed(1), BTreeSet::new());
        for step in 0..40_000 {
            let (time, subject) = (random.i64(-2000..2000), vec![random.u8(..3)]);
            match random.u8(..if step < 20_000 { 5 } else { 12 }) {
                0..3 => {
                    timers.set(&mut state, (time, &subject), Prior::Unknown).unwrap();
                    model.insert((time, subject));
                }
                3 => {
                    timers.cancel(&mut state, (time, &subject));
                    model.remove(&(time, subject));
                }
                _ if step % 5000 == 0 => timers = Timers::new(Space::EventTimers),
                _ => assert_eq!(timers.pop_due(&mut state, i64::MAX).unwrap(), model.pop_first()),
            }
        }
    }
}
