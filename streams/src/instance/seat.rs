//! An instance's place in its group: what it asks the leader for, and what it was last told.

use std::sync::Arc;

use millstream_client::{Assignment, GroupOptions};
use millstream_control::format::{Manifest, Task};
use millstream_control::group::{
    AppAssignor, Application, Claim, Decision, Instance, Profile, SectionShape, Verdict,
};
use millstream_core::{Error, ErrorKind};
use millstream_protocol::PartitionId;
use parking_lot::Mutex;
use tokio::sync::watch;
use uuid::Uuid;

use super::Shared;
use crate::app::Settings;
use crate::plan::invalid;
use crate::task::TaskId;

/// Every member is sent every address.
const MAX_ADDRESS_BYTES: usize = 255;

pub(super) struct Seat {
    pub(super) application: Arc<Mutex<Application>>,
    /// `None` while it is out of the group.
    pub(super) decision: watch::Sender<Option<Arc<Decision>>>,
}

impl From<TaskId> for Task {
    fn from(id: TaskId) -> Self {
        Self { section: id.section, partition: id.partition.0 }
    }
}

impl From<Task> for TaskId {
    fn from(task: Task) -> Self {
        Self { section: task.section, partition: PartitionId(task.partition) }
    }
}

pub(super) fn check_settings(settings: &Settings) -> Result<(), Error> {
    match &settings.address {
        Some(address) if !(1..=MAX_ADDRESS_BYTES).contains(&address.len()) => {
            Err(invalid(format!(
                "an advertised address takes 1 to {MAX_ADDRESS_BYTES} bytes, such as `host:8080`"
            )))
        }
        _ => Ok(()),
    }
}

impl Seat {
    pub(super) fn new(id: Uuid, manifest: &Manifest, settings: &Settings) -> Self {
        let claim = |purpose: &str| Claim { id: Uuid::new_v4(), purpose: purpose.into() };
        let application = Application::new(Profile {
            instance: Some(Instance { id, address: settings.address.clone() }),
            shape: SectionShape::all_of(manifest),
            standbys: settings.standbys,
            claim: settings.alone_for.map(claim),
        });
        Self { application: Arc::new(Mutex::new(application)), decision: watch::Sender::new(None) }
    }

    pub(super) fn decision(&self) -> Option<Arc<Decision>> {
        self.decision.borrow().clone()
    }

    /// The decision in `assignment`, unless it was meant for an earlier run that differed.
    pub(super) fn read(&self, assignment: &Assignment) -> Result<Option<Decision>, Error> {
        let decision = Decision::decode(assignment.user_data.as_ref())
            .map_err(|cause| Error::new(ErrorKind::Codec, cause))?;
        let mut application = self.application.lock();
        match decision.verdict {
            Verdict::Refused(reason) => Err(invalid(reason)),
            _ if decision.fingerprint != application.fingerprint => Ok(None),
            _ => {
                application.holds_claim = application.profile.claim.is_some();
                Ok(Some(decision))
            }
        }
    }
}

impl Shared {
    pub(super) fn group_config(&self) -> GroupOptions {
        // Kafka expires a group's offsets in the topics that it does not subscribe to.
        let topics = self.plan.inputs().map(|input| input.topic.clone());
        GroupOptions::new(self.settings.name.clone(), topics)
            .instance_id(self.instance.to_string())
            .session_timeout(self.settings.session_timeout)
            .assignor(AppAssignor::new(self.seat.application.clone()))
    }

    /// What the instance that has or is about to get `task` advertises, and whether it is this
    /// one. `None` while this one takes no part in the group.
    pub(crate) fn owner_of(&self, task: TaskId) -> Option<(Option<String>, bool)> {
        self.seat.decision()?.owner_of(task.into()).map(|owner| self.introduce(owner))
    }

    /// The same for every instance in the group.
    pub(crate) fn instances(&self) -> Vec<(Option<String>, bool)> {
        let decision = self.seat.decision().unwrap_or_default();
        decision.instances.iter().map(|instance| self.introduce(instance)).collect()
    }

    fn introduce(&self, instance: &Instance) -> (Option<String>, bool) {
        (instance.address.clone(), instance.id == self.instance)
    }
}
