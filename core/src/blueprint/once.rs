//! Live things inside blueprints.

use parking_lot::Mutex;

use crate::{Error, ErrorKind};

/// A channel, socket or stream that only the first run of its blueprint can have.
pub(crate) struct Once<T>(Mutex<Option<T>>);

impl<T> Once<T> {
    pub(crate) fn new(live: T) -> Self {
        Self(Mutex::new(Some(live)))
    }

    pub(crate) fn take(&self) -> Result<T, Error> {
        let problem = "this blueprint wraps something live and has already run; \
                       build a new one for each run, for instance with `Source::lazy_source`";
        self.0.lock().take().ok_or_else(|| Error::new(ErrorKind::Invalid, problem))
    }
}
