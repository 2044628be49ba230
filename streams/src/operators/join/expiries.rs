//! When the elements that a stream-stream join holds are due to go.

use millstream_core::Error;

use crate::format::state::Space;
use crate::state::{Prior, State, Timers};

/// Begins the subject of a timer for several places. No place begins with it.
const GROUP: u8 = Space::Meta as u8;
/// A group is a key in the store, which should stay short.
const GROUP_BYTES: usize = 512;

pub(super) enum Expired {
    /// An element that may be owed an output.
    Alone(Vec<u8>),
    /// This many, which were owed nothing, have been deleted.
    Deleted(usize),
}

/// Elements that need only deleting share a timer, since that can wait for the last of them.
pub(super) struct Expiries {
    timers: Timers,
    /// The subject and the time of the timer that has yet to be set.
    group: Vec<u8>,
    group_time: i64,
}

impl Expiries {
    pub(super) fn new() -> Self {
        Self { timers: Timers::new(Space::Expiries), group: vec![GROUP], group_time: i64::MIN }
    }

    pub(super) fn expire_at(
        &mut self,
        state: &mut State,
        time: i64,
        place: &[u8],
    ) -> Result<(), Error> {
        self.timers.set(state, (time, place), Prior::Absent)
    }

    pub(super) fn delete_after(
        &mut self,
        state: &mut State,
        time: i64,
        place: &[u8],
    ) -> Result<(), Error> {
        let Ok(length) = u8::try_from(place.len()) else {
            return self.expire_at(state, time, place);
        };
        self.group.push(length);
        self.group.extend_from_slice(place);
        self.group_time = self.group_time.max(time);
        if self.group.len() >= GROUP_BYTES { self.flush(state) } else { Ok(()) }
    }

    pub(super) fn flush(&mut self, state: &mut State) -> Result<(), Error> {
        if self.group != [GROUP] {
            self.timers.set(state, (self.group_time, &self.group), Prior::Absent)?;
            self.group.truncate(1);
            self.group_time = i64::MIN;
        }
        Ok(())
    }

    pub(super) fn is_due(&mut self, state: &State, now: i64) -> Result<bool, Error> {
        self.timers.is_due(state, now)
    }

    pub(super) fn pop_due(&mut self, state: &mut State, now: i64) -> Result<Expired, Error> {
        let Some((_, subject)) = self.timers.pop_due(state, now)? else {
            return Ok(Expired::Deleted(0));
        };
        let Some(mut places) = subject.strip_prefix(&[GROUP]) else {
            return Ok(Expired::Alone(subject));
        };
        let mut count = 0;
        while let Some(&length) = places.split_off_first() {
            let place = places.split_off(..usize::from(length));
            state.delete(state.decoded(place.ok_or("a timer is cut short".into()))?.to_vec());
            count += 1;
        }
        Ok(Expired::Deleted(count))
    }
}
