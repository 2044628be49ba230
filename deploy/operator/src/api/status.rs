//! What every resource reports.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// What the operator last saw and did.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Status<D: Default> {
    /// The generation that the conditions are about.
    pub(crate) observed_generation: Option<i64>,
    /// The last generation that the cluster has matched.
    pub(crate) applied_generation: Option<i64>,
    /// One condition, of the type Ready.
    pub(crate) conditions: Vec<Condition>,
    #[serde(flatten)]
    pub(crate) details: D,
}

/// Whether a resource is as declared, or why not.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Condition {
    /// Ready.
    pub(crate) r#type: String,
    /// True or False.
    pub(crate) status: String,
    /// Ready, Impossible, Waiting, Scaling, Rolling, Blocked or Failed.
    pub(crate) reason: String,
    /// The cause, and what to do about it.
    pub(crate) message: String,
    /// The generation that it is about.
    pub(crate) observed_generation: Option<i64>,
    /// When its status last changed.
    pub(crate) last_transition_time: String,
}

/// A difference that someone else made, and the operator undid.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Drift {
    /// When it was found.
    pub(crate) time: String,
    /// What was done about it.
    pub(crate) corrections: Vec<String>,
}
