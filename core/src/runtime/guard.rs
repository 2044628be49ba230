//! Turns the errors and panics of users' code into failures that say where they happened.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use super::{Barrier, Cx, Event, Stage, Stamp, Upstream};
use crate::{BoxError, Error, ErrorKind, Rejected};

const NO_DEAD_LETTERS: &str = "to set such records aside, name a topic with `App::dead_letters`";

/// What a stage does when its closure fails or panics on an element.
///
/// In an app, an error of the kind `Unavailable` is no fault of the element, and is exempt: the
/// task goes back to its last commit and tries again after a while.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Supervision {
    /// Fails the stream. What a `call` rejects is a dead letter all the same, if the app keeps those.
    #[default]
    Stop,
    /// Logs the error, drops the element and carries on.
    Resume,
    /// In an app, writes the element's record to the dead-letter topic, in the same transaction,
    /// and carries on. Anywhere else, substreams included, it fails the stream.
    DeadLetter,
}

/// Whoever runs a graph and answers for its failed elements.
pub trait Supervisor: Send + Sync + 'static {
    /// Whether it has a place for dead letters.
    fn keeps_dead_letters(&self) -> bool;

    /// Sets aside the record behind `error`, in the commit of the barrier `before`.
    fn dead_letter(&self, before: Barrier, error: Error);

    /// Notes that the run is held up by `error`, until the result is dropped.
    fn stall(self: Arc<Self>, error: &Error) -> Box<dyn Send>;
}

/// The host that stages look for in their run.
pub struct Supervised(pub Arc<dyn Supervisor>);

/// A stage's way to its supervisor.
pub(super) struct Oversight {
    pub(super) supervisor: Arc<dyn Supervisor>,
    /// The last barrier to have left the stage. `None` where they are not counted.
    pub(super) passed: Option<AtomicU64>,
}

/// A stage's identity, through which it calls users' code.
#[derive(Clone)]
pub struct Guard {
    label: Arc<str>,
    supervision: Supervision,
    oversight: Option<Arc<Oversight>>,
}

impl Guard {
    pub(super) fn new(
        label: Arc<str>,
        supervision: Supervision,
        oversight: Option<Oversight>,
    ) -> Self {
        Self { label, supervision, oversight: oversight.map(Arc::new) }
    }

    /// How errors refer to the stage.
    pub fn label(&self) -> &str {
        &self.label
    }

    /// Whether the stream may go on after an element has failed.
    pub fn is_lenient(&self) -> bool {
        self.supervision != Supervision::Stop
    }

    /// The stage's output, with its barriers counted if dead letters need that.
    pub(super) fn counting<T: 'static>(&self, output: Upstream<T>) -> Upstream<T> {
        match self.oversight.clone().filter(|oversight| oversight.passed.is_some()) {
            Some(oversight) => Upstream::new(Counted(output, oversight)),
            None => output,
        }
    }

    /// Calls users' code, catching a panic, for a caller that will say where it happened.
    #[inline(always)]
    pub fn catch<U>(code: impl FnOnce() -> U) -> Result<U, Error> {
        catch_unwind(AssertUnwindSafe(code)).map_err(Error::from_panic)
    }

    /// Calls users' code about the element whose stamp is in `cx`, catching a panic.
    #[inline(always)]
    pub fn call<U>(&self, cx: &Cx, code: impl FnOnce() -> U) -> Result<U, Error> {
        catch_unwind(AssertUnwindSafe(code)).map_err(|panic| self.panicked(cx, &cx.stamp, panic))
    }

    /// Like [`call`](Self::call), for code that can fail.
    #[inline(always)]
    pub fn try_call<U>(
        &self,
        cx: &Cx,
        code: impl FnOnce() -> Result<U, BoxError>,
    ) -> Result<U, Error> {
        self.call(cx, code)?.map_err(|cause| self.locate(cx, &cx.stamp, cause.into()))
    }

    /// The failure for a panic over the element that had `stamp`.
    #[cold]
    pub fn panicked(&self, cx: &Cx, stamp: &Stamp, panic: Box<dyn Any + Send>) -> Error {
        self.locate(cx, stamp, Error::from_panic(panic))
    }

    /// Adds this stage, and the record behind `stamp`, to an error.
    #[cold]
    pub fn locate(&self, cx: &Cx, stamp: &Stamp, error: Error) -> Error {
        let error = self.blame(error);
        match cx.run().origin(stamp) {
            Some(origin) => error.with_origin(origin),
            None => error,
        }
    }

    /// Adds this stage to an error that concerns no element.
    #[cold]
    pub fn blame(&self, error: Error) -> Error {
        error.in_stage(&self.label)
    }

    /// Applies the stage's supervision to an element's failure. `Ok` means drop it and go on.
    #[cold]
    pub fn supervise(&self, error: Error) -> Result<(), Error> {
        let oversight = self.oversight.as_deref();
        match (self.supervision, oversight) {
            (_, Some(_)) if error.kind() == ErrorKind::Unavailable => return Err(error),
            (Supervision::Resume, _) => tracing::warn!("dropped an element: {error:#}"),
            (Supervision::Stop, _) if error.downcast_ref::<Rejected>().is_none() => {
                return Err(error);
            }
            (_, Some(Oversight { supervisor, passed: Some(passed) })) => {
                if !supervisor.keeps_dead_letters() {
                    return Err(error.advising(NO_DEAD_LETTERS));
                }
                supervisor.dead_letter(Barrier(passed.load(Ordering::Relaxed) + 1), error);
            }
            _ => return Err(error),
        }
        Ok(())
    }
}

struct Counted<T>(Upstream<T>, Arc<Oversight>);

impl<T: 'static> Stage for Counted<T> {
    type Out = T;

    fn pull(&mut self, cx: &mut Cx) -> Event<T> {
        let event = self.0.pull(cx);
        if let (Event::Barrier(barrier), Some(passed)) = (&event, &self.1.passed) {
            passed.fetch_max(barrier.0, Ordering::Relaxed);
        }
        event
    }

    fn progress(&mut self, cx: &mut Cx) -> Result<(), Error> {
        self.0.progress(cx)
    }
}
