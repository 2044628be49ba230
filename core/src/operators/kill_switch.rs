//! Stopping a stream from outside.

use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use crate::blueprint::{Chain, Extract, Node};
use crate::runtime::{Barrier, Build, Cx, Event, Guard, IslandWakers, Stage, Upstream};
use crate::{BoxError, Error};

/// Stops the streams that pass through it. Clones control the same streams, and dropping one does
/// nothing.
#[derive(Clone, Default)]
pub struct KillSwitch(Arc<Shared>);

#[derive(Default)]
struct Shared {
    thrown: Arc<AtomicBool>,
    failure: OnceLock<Error>,
    islands: IslandWakers,
}

impl KillSwitch {
    /// A switch for `shared_kill_switch`.
    pub fn new() -> Self {
        Self::default()
    }

    /// Completes downstream, which finishes what it holds, and cancels upstream.
    ///
    /// In a pipeline that commits offsets, the sources before the switch stop reading, and
    /// everything they have read is first processed and committed.
    pub fn shutdown(&self) {
        self.0.thrown.store(true, Ordering::Release);
        self.0.islands.wake();
    }

    /// Fails downstream with `error` and cancels upstream, without a commit. It also cuts short a
    /// shutdown that is still waiting for its commit.
    pub fn abort(&self, error: impl Into<BoxError>) {
        self.0.failure.get_or_init(|| error.into().into());
        self.shutdown();
    }

    fn attach<T: 'static>(&self, build: &mut Build<'_>) {
        self.0.islands.add(&build.island_waker());
        if build.carries_barriers() {
            build.stop_sources_when(&self.0.thrown);
        }
        let stage = Switched::<T> {
            upstream: build.input(),
            switch: self.0.clone(),
            commits: build.carries_barriers(),
            passed: Barrier::default(),
            last: None,
            guard: build.guard(),
        };
        build.output(stage);
    }
}

impl fmt::Debug for KillSwitch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("KillSwitch").field("thrown", &self.0.thrown).finish_non_exhaustive()
    }
}

operators!(
    /// Gives each run a [`KillSwitch`] of its own as its handle, in place of the handle so far.
    ///
    /// - **Completes** when upstream does, or at shutdown.
    /// - **Barrier:** passes. Shutdown commits; abort does not.
    ///
    /// ```
    /// # use millstream_core::*;
    /// # testkit::run(async {
    /// let (switch, running) = Source::repeat(1).kill_switch().to(Sink::ignore()).start()?;
    /// switch.shutdown();
    /// running.await
    /// # }).unwrap();
    /// ```
    pub fn kill_switch(mut self) -> Out![T, KillSwitch] {
        let node = self.fragment.push(Node::new("kill_switch", |build| {
            let switch = KillSwitch::new();
            switch.attach::<T>(build);
            build.handle(switch);
            Ok(())
        }));
        <Out![T, KillSwitch]>::assemble(self.fragment, Extract::of(node))
    }

    /// Puts every run under `switch`, which may control any number of streams. A run that starts
    /// after the switch was thrown stops at once.
    ///
    /// - **Completes** when upstream does, or at shutdown.
    /// - **Barrier:** passes. Shutdown commits; abort does not.
    ///
    /// ```
    /// # use millstream_core::*;
    /// let switch = KillSwitch::new();
    /// switch.abort("closing time");
    /// assert!(testkit::try_collect(Source::repeat(1).shared_kill_switch(&switch)).is_err());
    /// ```
    pub fn shared_kill_switch(self, switch: &KillSwitch) -> Self {
        let switch = switch.clone();
        self.then(Node::new("shared_kill_switch", move |build| {
            switch.attach::<T>(build);
            Ok(())
        }))
    }
);

struct Switched<T> {
    upstream: Upstream<T>,
    switch: Arc<Shared>,
    commits: bool,
    passed: Barrier,
    /// The barrier after which nothing passes, once shutdown has asked for one.
    last: Option<Barrier>,
    guard: Guard,
}

impl<T: 'static> Switched<T> {
    /// Acts on the switch. Returns whether input may still pass.
    #[inline]
    fn is_open(&mut self, cx: &mut Cx) -> Result<bool, Error> {
        if self.switch.thrown.load(Ordering::Acquire) { self.stop(cx) } else { Ok(true) }
    }

    #[cold]
    fn stop(&mut self, cx: &mut Cx) -> Result<bool, Error> {
        if let Some(error) = self.switch.failure.get() {
            return Err(self.guard.blame(error.clone()));
        }
        if self.commits {
            let last = *self.last.get_or_insert_with(|| cx.run().shutdown_barrier(self.passed));
            if self.passed < last || !cx.run().barriers().is_committed(last) {
                return Ok(self.passed < last);
            }
            self.commits = false;
            cx.pull_again();
        }
        self.upstream.cancel();
        Ok(true)
    }
}

impl<T: 'static> Stage for Switched<T> {
    type Out = T;

    fn pull(&mut self, cx: &mut Cx) -> Event<T> {
        if !or_fail!(self.is_open(cx)) {
            return Event::Pending;
        }
        let event = self.upstream.pull(cx);
        if let Event::Barrier(barrier) = event {
            // It may be the barrier at which a branch on another task has just chosen to stop.
            or_fail!(self.is_open(cx));
            self.passed = barrier;
        }
        event
    }

    fn progress(&mut self, cx: &mut Cx) -> Result<(), Error> {
        self.is_open(cx)?;
        self.upstream.progress(cx)
    }
}
