//! What members tell their group's leader, and what it answers.

use bytes::Bytes;
use millstream_core::BoxError;
use millstream_log::versioned::unknown_version;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::format::{Manifest, Task};

const VERSION: u8 = 1;

/// What instances must agree on about a section to run its tasks side by side.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct SectionShape {
    /// How many partitions each input has.
    pub tasks: u32,
    /// The group assigns the partitions of the first.
    pub inputs: Vec<String>,
    /// The name and kind of each store.
    pub stores: Vec<(String, String)>,
}

impl SectionShape {
    /// The shape of each section of `manifest`.
    pub fn all_of(manifest: &Manifest) -> Vec<Self> {
        let shape = |section: &crate::format::Section| {
            let stores = section.stores.iter().map(|it| (it.name.clone(), it.kind.clone()));
            let mut stores: Vec<_> = stores.collect();
            stores.sort();
            let inputs = section.inputs.iter().map(|input| input.topic.clone()).collect();
            Self { tasks: section.tasks, inputs, stores }
        };
        manifest.sections.iter().map(shape).collect()
    }
}

/// A wish to have the group to oneself.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Claim {
    /// Random, so that a restarted member does not inherit what its predecessor was granted.
    pub id: Uuid,
    /// What for, such as `a drain`.
    pub purpose: String,
}

/// What stays the same about a member for as long as it runs.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Profile {
    /// `None` for a tool.
    pub instance: Option<Instance>,
    /// Empty for a tool.
    pub shape: Vec<SectionShape>,
    /// How many standby copies of each task's state it wants.
    pub standbys: u32,
    /// Granted only to a group's only member. Whoever joins later waits.
    pub claim: Option<Claim>,
}

impl Profile {
    /// FNV-1a of its encoding, which is the same in every build.
    pub fn fingerprint(&self) -> u64 {
        let mix = |hash: u64, &byte: &u8| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
        encode(self).iter().fold(0xcbf2_9ce4_8422_2325, mix)
    }
}

/// A running instance of an app.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Instance {
    /// Its id, which it keeps in its state directory.
    pub id: Uuid,
    /// What it advertises.
    pub address: Option<String>,
}

/// How far a member is from being able to run a task.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "(u64, bool)", into = "(u64, bool)")]
pub struct Lag {
    /// The changelog offsets that it would have to read.
    pub records: u64,
    /// Whether it has any of the state.
    pub has_copy: bool,
}

impl From<(u64, bool)> for Lag {
    fn from((records, has_copy): (u64, bool)) -> Self {
        Self { records, has_copy }
    }
}

impl From<Lag> for (u64, bool) {
    fn from(lag: Lag) -> Self {
        (lag.records, lag.has_copy)
    }
}

/// What a member sends when it joins.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Application {
    /// Who it is.
    pub profile: Profile,
    /// The profile's fingerprint, which the leader sends back.
    pub fingerprint: u64,
    /// Whether its claim has been granted.
    pub holds_claim: bool,
    /// By section and partition. A section without state has none.
    pub lags: Vec<Vec<Lag>>,
}

impl Application {
    /// The first application of a member.
    pub fn new(profile: Profile) -> Self {
        Self { fingerprint: profile.fingerprint(), profile, ..Self::default() }
    }

    /// How far the member is from being able to run `task`.
    pub fn lag(&self, task: Task) -> Lag {
        let lags = self.lags.get(task.section);
        lags.and_then(|lags| lags.get(task.partition as usize)).copied().unwrap_or_default()
    }
}

/// Whether a member takes part.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Verdict {
    /// It does, with whatever share it has been given.
    #[default]
    Admitted,
    /// Not until the members change, for this reason.
    Waits(String),
    /// Not until instances with another topology have given up their tasks.
    Succeeds,
    /// Never, for this reason.
    Refused(String),
}

/// What the leader sends each member, besides its partitions.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Decision {
    /// Of the profile that this answers. A static member that restarts is sent its predecessor's
    /// decision, and can tell by this whether it still applies.
    pub fingerprint: u64,
    /// Whether it takes part.
    pub verdict: Verdict,
    /// The tasks whose state it follows.
    pub standbys: Vec<Task>,
    /// The tasks that move to it once it has caught up and asks for a rebalance.
    pub warm_ups: Vec<Task>,
    /// Every instance in the group.
    pub instances: Vec<Instance>,
    /// By section and partition, each task's place in `instances`. Empty unless it takes part.
    pub owners: Vec<Vec<usize>>,
}

impl Decision {
    /// Reads the user data of an assignment.
    pub fn decode(user_data: Option<&Bytes>) -> Result<Self, BoxError> {
        decode("the group's assignment", user_data)
    }

    /// The instance that runs `task`.
    pub fn owner_of(&self, task: Task) -> Option<&Instance> {
        self.instances.get(*self.owners.get(task.section)?.get(task.partition as usize)?)
    }

    /// Whether `instance` runs `task`.
    pub fn is_owned_by(&self, task: Task, instance: Uuid) -> bool {
        self.owner_of(task).is_some_and(|owner| owner.id == instance)
    }
}

pub(super) fn encode(message: &impl Serialize) -> Bytes {
    let mut bytes = vec![VERSION];
    rmp_serde::encode::write_named(&mut bytes, message).expect("messages are plain data");
    bytes.into()
}

pub(super) fn decode<M: DeserializeOwned>(
    what: &str,
    bytes: Option<&Bytes>,
) -> Result<M, BoxError> {
    match bytes.and_then(|bytes| bytes.split_first()) {
        Some((&VERSION, body)) => rmp_serde::from_slice(body)
            .map_err(|cause| format!("{what} does not decode: {cause}").into()),
        Some((version, _)) => Err(unknown_version(what, version).into()),
        None => Err(format!("{what} is empty").into()),
    }
}
