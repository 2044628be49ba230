//! What the closures of `process` are given.

use std::fmt;
use std::ops::{Deref, DerefMut};

use millstream_core::Error;
use millstream_core::host::NO_TIME;
use millstream_log::Timestamp;

use crate::engine::{Clock, Scope};
use crate::format::state::Space;
use crate::operators::Key;
use crate::state::State;

/// A moment at which to be called back for a key. A key has at most one timer for each moment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Timer {
    time: Timestamp,
    is_event_time: bool,
}

impl Timer {
    /// Due when the watermark reaches `time`. Its outputs have that event time.
    pub fn event_time(time: impl Into<Timestamp>) -> Self {
        Self { time: time.into(), is_event_time: true }
    }

    /// Due when the clock reaches `time`, which a replay does not repeat. Its outputs have the
    /// watermark as their event time, or `time` while there is none.
    pub fn clock_time(time: impl Into<Timestamp>) -> Self {
        Self { time: time.into(), is_event_time: false }
    }

    /// The moment.
    pub fn time(&self) -> Timestamp {
        self.time
    }

    /// Whether it goes by the watermark, and not the clock.
    pub fn is_event_time(&self) -> bool {
        self.is_event_time
    }
}

/// One key's share of the states of a `process`. A [`KeyContext`] can be used as one.
pub struct KeyState<'a> {
    pub(super) state: &'a mut State,
    pub(super) sequence: &'a mut u64,
    /// What the stored keys of all its entries begin with.
    pub(super) prefix: Vec<u8>,
    /// The event time by which entries live and expire.
    pub(super) now: i64,
    /// The entries to look at again, and when.
    pub(super) expiries: Vec<(i64, Vec<u8>)>,
}

impl<'a> KeyState<'a> {
    pub(crate) fn new(
        key: &impl Key,
        (state, sequence): (&'a mut State, &'a mut u64),
        now: i64,
    ) -> Result<Self, Error> {
        Ok(Self { state, sequence, prefix: Space::Rows.key(key)?, now, expiries: Vec::new() })
    }
}

/// The key, times, state, timers and output of one call of a `process` closure.
pub struct KeyContext<'a, K, Out> {
    key: &'a K,
    state: KeyState<'a>,
    time: i64,
    watermark: i64,
    clock: &'a Clock,
    outputs: Vec<Out>,
    timers: Vec<(Timer, bool)>,
}

/// What a call asked for, beyond its changes to state.
pub(super) struct Effects<Out> {
    /// The subject of the key's timers.
    pub(super) subject: Vec<u8>,
    pub(super) outputs: Vec<Out>,
    /// Each with whether it is set, and not cancelled.
    pub(super) timers: Vec<(Timer, bool)>,
    pub(super) expiries: Vec<(i64, Vec<u8>)>,
}

fn known(time: i64) -> Option<Timestamp> {
    (time != NO_TIME).then(|| Timestamp::from_millis(time))
}

impl<'a, K: Key, Out> KeyContext<'a, K, Out> {
    pub(super) fn new<T>(key: &'a K, scope: &'a mut Scope<T>) -> Result<Self, Error> {
        let Scope { state, sequence, clock, stamp, watermark, .. } = scope;
        let (time, watermark) = (stamp.time, *watermark);
        let state = KeyState::new(key, (state, sequence), time.max(watermark))?;
        Ok(Self { key, state, time, watermark, clock, outputs: Vec::new(), timers: Vec::new() })
    }

    pub(super) fn forget_new_timers(&mut self) {
        self.timers.retain(|&(_, is_set)| !is_set);
    }

    pub(super) fn into_effects(self) -> Effects<Out> {
        let Self { state: KeyState { prefix, expiries, .. }, outputs, timers, .. } = self;
        Effects { subject: prefix, outputs, timers, expiries }
    }

    /// The key.
    pub fn key(&self) -> &K {
        self.key
    }

    /// The event time of the element or the timer. Only an element of a plain stream that was
    /// never given one has none; it then gets the earliest time there is.
    pub fn time(&self) -> Timestamp {
        Timestamp::from_millis(self.time)
    }

    /// The watermark, once there is one. An element with an earlier time is out of order by more
    /// than its topic allows.
    pub fn watermark(&self) -> Option<Timestamp> {
        known(self.watermark)
    }

    /// The time on the clock, which a [`TestDriver`](crate::TestDriver) controls.
    pub fn now(&self) -> Timestamp {
        Timestamp::from_millis(self.clock.now())
    }

    /// Emits `output`, with this key and event time.
    pub fn emit(&mut self, output: Out) {
        self.outputs.push(output);
    }

    /// Sets a timer for this key. Once time has ended, because a plain stream has completed or
    /// an app is drained, the timers of event time fire and no new ones are set.
    pub fn set_timer(&mut self, timer: Timer) {
        self.timers.push((timer, true));
    }

    /// Cancels a timer of this key, if it is set.
    pub fn cancel_timer(&mut self, timer: Timer) {
        self.timers.push((timer, false));
    }
}

impl<'a, K, Out> Deref for KeyContext<'a, K, Out> {
    type Target = KeyState<'a>;

    fn deref(&self) -> &KeyState<'a> {
        &self.state
    }
}

impl<K, Out> DerefMut for KeyContext<'_, K, Out> {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.state
    }
}

impl fmt::Debug for KeyState<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("KeyState").finish_non_exhaustive()
    }
}

impl<K: fmt::Debug, Out> fmt::Debug for KeyContext<'_, K, Out> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("KeyContext").field("key", self.key).finish_non_exhaustive()
    }
}
