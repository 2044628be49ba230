//! How a host keeps the state of a stage that remembers earlier elements.

use std::any::Any;

use super::{Barrier, Build};
use crate::Error;

/// Shows each field of a stage's state to a visitor, always in the same order.
pub type Fields<'a> = &'a mut dyn FnMut(&mut dyn FnMut(&mut dyn Any));

/// Keeps one running stage's state with the commits.
pub trait Keeper: Send + 'static {
    /// Sets the fields to what was last committed, if anything was.
    fn load(&mut self, fields: Fields<'_>) -> Result<(), Error>;

    /// Hands the fields to the commit of `barrier`.
    fn save(&mut self, barrier: Barrier, fields: Fields<'_>) -> Result<(), Error>;
}

/// Makes a stage's keeper, unless nothing needs keeping in this run.
pub(crate) type MakeKeeper =
    dyn Fn(&Build<'_>) -> Result<Option<Box<dyn Keeper>>, Error> + Send + Sync;
