//! What a task's inputs know of each other: whose record is next in time, and who has gone quiet.

use std::task::Waker;

use millstream_core::host::{Cx, NO_TIME};
use millstream_log::host::Times;
use parking_lot::Mutex;

use crate::engine::Turn;

/// What an input would emit next.
#[derive(Clone, Copy, PartialEq)]
enum Head {
    /// It has records to read, or may have.
    Unknown,
    At(i64),
    Nothing,
}

struct Place {
    turn: Turn,
    head: Head,
    /// The lowest of its watermarks that are not idle, and the highest of all.
    times: (Option<i64>, i64),
    /// Whether all were idle at the last barrier.
    was_idle: bool,
    waiter: Option<Waker>,
}

pub(super) struct Turns(Mutex<Vec<Place>>);

impl Turns {
    pub(super) fn new(turns: impl Iterator<Item = Turn>) -> Self {
        let (head, times) = (Head::Unknown, (Some(NO_TIME), NO_TIME));
        let place = |turn| Place { turn, head, times, was_idle: false, waiter: None };
        Self(Mutex::new(turns.map(place).collect()))
    }

    /// Whether the record at `time` may go, and if so up to what time later ones may follow it.
    /// Otherwise the input is woken when that may have changed.
    pub(super) fn admit(&self, input: usize, time: i64, cx: &mut Cx) -> Option<i64> {
        let mut places = self.0.lock();
        let rank = (places[input].turn, input);
        let others = places
            .iter()
            .enumerate()
            .filter(|&(it, place)| it != input && place.turn != Turn::Free);
        let limits = others.map(|(other, place)| match place.head {
            Head::Unknown => None,
            Head::At(time) if (place.turn, other) < rank => time.checked_sub(1),
            Head::At(time) => Some(time),
            Head::Nothing => Some(i64::MAX),
        });
        let limit = limits.min().unwrap_or(Some(i64::MAX)).filter(|&limit| time <= limit);
        let head = if limit.is_some() { Head::Unknown } else { Head::At(time) };
        if std::mem::replace(&mut places[input].head, head) != head && limit.is_none() {
            wake_others(&mut places, input, cx);
        }
        if limit.is_none() {
            wait(&mut places[input], cx);
        }
        limit
    }

    /// Says whether an input that holds no record has any to read.
    pub(super) fn set_unread(&self, input: usize, has_unread: bool, cx: &mut Cx) {
        let (mut places, head) =
            (self.0.lock(), if has_unread { Head::Unknown } else { Head::Nothing });
        if !matches!(places[input].head, Head::At(_))
            && std::mem::replace(&mut places[input].head, head) != head
            && !has_unread
        {
            wake_others(&mut places, input, cx);
        }
    }

    /// Notes an input's watermarks, and gives the one that idle ones should follow: the lowest of
    /// the task's active ones, or if none is active, the highest.
    pub(super) fn pace(&self, input: usize, times: &Times, cx: &mut Cx) -> i64 {
        let each = || times.watermarks.iter().copied().zip(&times.idle);
        let lowest_active = each().filter(|(_, idle)| !**idle).map(|(time, _)| time).min();
        let own = (lowest_active, each().map(|(time, _)| time).max().unwrap_or(NO_TIME));
        let mut places = self.0.lock();
        if std::mem::replace(&mut places[input].times, own) != own {
            wake_others(&mut places, input, cx);
        }
        if times.idle.contains(&true) {
            wait(&mut places[input], cx);
        }
        let highest = places.iter().map(|place| place.times.1).max().unwrap_or(NO_TIME);
        places.iter().filter_map(|place| place.times.0).min().unwrap_or(highest)
    }

    pub(super) fn is_any_active<'a>(&self, inputs: impl IntoIterator<Item = &'a usize>) -> bool {
        let places = self.0.lock();
        inputs.into_iter().any(|&input| places[input].times.0.is_some())
    }

    pub(super) fn note_barrier(&self, input: usize, is_idle: bool) {
        self.0.lock()[input].was_idle = is_idle;
    }

    pub(super) fn were_idle(&self, inputs: &[usize]) -> bool {
        let places = self.0.lock();
        inputs.iter().all(|&input| places[input].was_idle)
    }
}

fn wait(place: &mut Place, cx: &Cx) {
    let task = cx.task();
    if !place.waiter.as_ref().is_some_and(|waiter| waiter.will_wake(task.waker())) {
        place.waiter = Some(task.waker().clone());
    }
}

/// The waiters stay, which spares inputs that alternate a clone for each record.
fn wake_others(places: &mut [Place], input: usize, cx: &mut Cx) {
    for (_, place) in places.iter().enumerate().filter(|&(other, _)| other != input) {
        match &place.waiter {
            Some(waiter) if waiter.will_wake(cx.task().waker()) => cx.pull_again(),
            Some(waiter) => waiter.wake_by_ref(),
            None => {}
        }
    }
}
