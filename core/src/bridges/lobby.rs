//! Where streams wait to be admitted to a running hub.

use std::sync::Arc;

use futures::task::AtomicWaker;
use parking_lot::Mutex;

use super::pipe::End;
use crate::runtime::{Build, Run};

struct State<P> {
    arrivals: Vec<P>,
    door_is_gone: bool,
    end: Option<End>,
}

struct Shared<P> {
    state: Mutex<State<P>>,
    /// Tells a party how the hub ended.
    dismiss: fn(P, End),
    hub: Arc<AtomicWaker>,
}

/// The hub's side, with the parties that it has admitted.
pub(super) struct Lobby<P> {
    pub(super) parties: Vec<P>,
    shared: Arc<Shared<P>>,
    run: Arc<Run>,
}

/// The side that the hub's handle holds.
pub(super) struct Door<P>(Arc<Shared<P>>);

impl<P> Lobby<P> {
    pub(super) fn new(build: &mut Build<'_>, dismiss: fn(P, End)) -> (Self, Door<P>) {
        let state = Mutex::new(State { arrivals: Vec::new(), door_is_gone: false, end: None });
        let shared = Arc::new(Shared { state, dismiss, hub: build.island_waker() });
        (
            Self { parties: Vec::new(), shared: shared.clone(), run: build.run().clone() },
            Door(shared),
        )
    }

    /// Admits those who have arrived. Returns whether more can come.
    pub(super) fn admit(&mut self) -> bool {
        let mut state = self.shared.state.lock();
        self.parties.append(&mut state.arrivals);
        !state.door_is_gone
    }

    /// Dismisses every party, now and from now on. The first call counts.
    pub(super) fn close(&mut self, end: End) {
        let end = self.shared.state.lock().end.get_or_insert(end).clone();
        self.admit();
        self.parties.drain(..).for_each(|party| (self.shared.dismiss)(party, end.clone()));
    }
}

impl<P> Drop for Lobby<P> {
    fn drop(&mut self) {
        self.close(self.run.outcome());
    }
}

impl<P> Door<P> {
    pub(super) fn enter(&self, party: P) {
        let mut state = self.0.state.lock();
        match state.end.clone() {
            Some(end) => (self.0.dismiss)(party, end),
            None => state.arrivals.push(party),
        }
        self.0.hub.wake();
    }
}

impl<P> Drop for Door<P> {
    fn drop(&mut self) {
        self.0.state.lock().door_is_gone = true;
        self.0.hub.wake();
    }
}
