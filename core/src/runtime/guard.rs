//! Turns the errors and panics of users' code into failures that say where they happened.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use super::{Cx, Stamp};
use crate::{BoxError, Error};

/// What a stage does when its closure fails or panics on an element.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Supervision {
    /// Fails the stream.
    #[default]
    Stop,
    /// Logs the error, drops the element and carries on.
    Resume,
}

/// A stage's identity, through which it calls users' code.
#[derive(Clone)]
pub struct Guard {
    label: Arc<str>,
    supervision: Supervision,
}

impl Guard {
    pub(super) fn new(label: Arc<str>, supervision: Supervision) -> Self {
        Self { label, supervision }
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
        match self.supervision {
            Supervision::Stop => Err(error),
            Supervision::Resume => {
                tracing::warn!("dropped an element: {error:#}");
                Ok(())
            }
        }
    }
}
