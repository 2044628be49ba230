//! The general keyed operator: a closure with state and timers.

mod context;
mod states;

use std::marker::PhantomData;
use std::sync::Arc;

pub use context::{KeyContext, KeyState, Timer};
use millstream_core::host::{Guard, NO_TIME, Node};
use millstream_core::{BoxError, Error};
use millstream_log::Keyed;
use millstream_log::host::keyed;
use serde::de::IgnoredAny;
pub use states::{ListState, MapState, States, ValueState};

use self::context::Effects;
use self::states::Expiring;
use super::{Key, Shareable};
use crate::engine::{self, Layout, Logic, Scope, StoreSpec};
use crate::format::state::{Space, is_null, read_key, take_key};
use crate::state::{Prior, State, Timers};

type OnTimer<K, S, U> =
    dyn Fn(&mut KeyContext<'_, K, U>, &S, Timer) -> Result<(), BoxError> + Send + Sync;

pub(super) fn node<K: Key, V: Send + 'static, S: States, U: Send + 'static>(
    name: &str,
    states: S,
    on_element: impl Fn(&mut KeyContext<'_, K, U>, &S, V) -> Result<(), BoxError> + Shareable,
    on_timer: Option<Box<OnTimer<K, S, U>>>,
) -> Node {
    let mut declared = Vec::new();
    states.declare(&mut declared);
    let twice = |(index, state): (usize, &states::Declared)| {
        declared[..index].iter().any(|other| other.name == state.name).then(|| state.name.clone())
    };
    let problem = declared.iter().enumerate().find_map(twice);
    let problem = problem.map(|name| format!("{name} names two of its states; give each its own"));
    let needs_time = declared.iter().any(|state| state.ttl.is_some());
    let spec =
        StoreSpec::new(name, "the states of a process", Layout::Process, move |key, value| {
            let Some(mut rest) = Space::Rows.strip(key) else { return Ok(()) };
            let (_, name): (K, String) = take_key(&mut rest)?;
            let state = declared.iter().find(|state| state.name == name);
            state.map_or(Ok(()), |state| state.check(rest, value))
        });
    let spec = StoreSpec { needs_time, is_repeatable: on_timer.is_none(), ..spec.keyed_by::<K>() };
    let code = Arc::new(Code { states, on_element, on_timer });
    let logic = move || Process::<K, V, S, U, _> {
        code: code.clone(),
        timers: [Space::EventTimers, Space::ClockTimers, Space::Expiries].map(Timers::new),
        value: PhantomData,
    };
    engine::node("process", spec, logic).require(problem.is_none(), &problem.unwrap_or_default())
}

struct Code<K, S, U, F> {
    states: S,
    on_element: F,
    on_timer: Option<Box<OnTimer<K, S, U>>>,
}

const EVENT: usize = 0;
const CLOCK: usize = 1;
const EXPIRY: usize = 2;

struct Process<K, V, S, U, F> {
    code: Arc<Code<K, S, U, F>>,
    timers: [Timers; 3],
    value: PhantomData<fn(V)>,
}

impl<K: Key, V, S, U, F> Process<K, V, S, U, F> {
    /// Calls a closure, and keeps what it did only if it succeeds.
    fn call(
        &mut self,
        key: &K,
        scope: &mut Scope<Keyed<K, U>>,
        call: impl FnOnce(&Code<K, S, U, F>, &mut KeyContext<'_, K, U>) -> Result<(), BoxError>,
    ) -> Result<(), Error> {
        if scope.is_lenient {
            scope.state.begin();
        }
        let mut context = KeyContext::new(key, scope)?;
        let called = Guard::catch(|| call(&self.code, &mut context).map_err(Error::from));
        let Effects { subject, outputs, timers, expiries } = context.into_effects();
        let called = called.flatten().and_then(|()| match &self.code.on_timer {
            None if !timers.is_empty() => Err(crate::plan::invalid(
                "a timer needs `process_with_timers`, to be told when it is due",
            )),
            // The closure may have ignored it.
            _ => scope.state.failure().cloned().map_or(Ok(()), Err),
        });
        scope.state.end(called.is_ok());
        called?;
        for (timer, is_set) in timers {
            let (kind, time) =
                (if timer.is_event_time() { EVENT } else { CLOCK }, timer.time().as_millis());
            if !is_set {
                self.timers[kind].cancel(&mut scope.state, (time, &subject));
            } else if scope.watermark < i64::MAX {
                // Once time has ended, a timer that sets itself again would never stop.
                self.timers[kind].set(&mut scope.state, (time, &subject), Prior::Unknown)?;
                scope.needs_attention |= kind == CLOCK || time <= scope.watermark;
            }
        }
        for (time, entry) in expiries {
            self.timers[EXPIRY].set(&mut scope.state, (time, &entry), Prior::Unknown)?;
        }
        outputs.into_iter().for_each(|output| scope.emit(keyed(key.clone(), output)));
        Ok(())
    }
}

impl<K: Key, V: Send + 'static, S: States, U: Send + 'static, F> Logic for Process<K, V, S, U, F>
where
    F: Fn(&mut KeyContext<'_, K, U>, &S, V) -> Result<(), BoxError> + Shareable,
{
    type In = Keyed<K, V>;
    type Out = Keyed<K, U>;

    fn on_element(&mut self, element: Self::In, scope: &mut Scope<Self::Out>) -> Result<(), Error> {
        let (key, value) = element.into_parts();
        if is_null(&key) {
            return Ok(());
        }
        self.call(&key, scope, |code, context| (code.on_element)(context, &code.states, value))
    }

    fn is_due(&mut self, scope: &Scope<Self::Out>) -> Result<bool, Error> {
        let (state, [event, clock, expiry]) = (&scope.state, &mut self.timers);
        Ok(event.is_due(state, scope.watermark)?
            || expiry.is_due(state, scope.watermark)?
            || clock.earliest(state)?.is_some_and(|time| time <= scope.clock.now()))
    }

    fn on_due(&mut self, scope: &mut Scope<Self::Out>) -> Result<usize, Error> {
        let (state, watermark) = (&mut scope.state, scope.watermark);
        let (timer, subject) = if let Some((time, key)) =
            self.timers[EVENT].pop_due(state, watermark)?
        {
            // It sees state as it was at its own time, however far the watermark has jumped.
            (scope.stamp.time, scope.watermark) = (time, time);
            (Timer::event_time(millstream_log::Timestamp::from_millis(time)), key)
        } else if let Some((time, key)) = self.timers[CLOCK].pop_due(state, scope.clock.now())? {
            scope.stamp.time =
                if matches!(watermark, NO_TIME | i64::MAX) { time } else { watermark };
            (Timer::clock_time(millstream_log::Timestamp::from_millis(time)), key)
        } else {
            return expire(&mut self.timers[EXPIRY], state, watermark);
        };
        let key: K = state.decoded(read_key(&subject[1..]))?;
        let is_over = watermark == i64::MAX;
        self.call(&key, scope, |code, context| {
            let called = code.on_timer.as_ref().map_or(Ok(()), |f| f(context, &code.states, timer));
            if is_over {
                context.forget_new_timers();
            }
            called
        })?;
        Ok(2)
    }

    fn next_alarm(&mut self, state: &State) -> Result<Option<i64>, Error> {
        self.timers[CLOCK].earliest(state)
    }
}

/// Deletes an entry whose time to live may have run out.
fn expire(expiries: &mut Timers, state: &mut State, watermark: i64) -> Result<usize, Error> {
    if let Some((_, key)) = expiries.pop_due(state, watermark)?
        && let Some(entry) = state.get::<Expiring<IgnoredAny>>(&key)?
        && !entry.is_live_at(watermark)
    {
        state.delete(key);
    }
    Ok(2)
}
