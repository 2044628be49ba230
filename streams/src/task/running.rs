//! The tasks that run on an instance, for those who look in from outside its commit loop.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::{TaskHost, TaskId};

#[derive(Default)]
pub(crate) struct RunningTasks(Mutex<BTreeMap<TaskId, Weak<TaskHost>>>);

impl RunningTasks {
    pub(super) fn add(&self, host: &Arc<TaskHost>) {
        self.0.lock().insert(host.id, Arc::downgrade(host));
    }

    pub(super) fn remove(&self, host: &Arc<TaskHost>) {
        self.0.lock().retain(|_, other| other.as_ptr() != Arc::as_ptr(host));
    }

    pub(crate) fn contains(&self, id: TaskId) -> bool {
        self.0.lock().contains_key(&id)
    }

    pub(crate) fn hosts(&self) -> Vec<Arc<TaskHost>> {
        self.0.lock().values().filter_map(Weak::upgrade).collect()
    }
}
