//! What a connector implements, and what it is given.

mod change;
mod marks;
mod message;
mod other_log;
mod pipeline;
mod sink;
mod source;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::Arc;

pub use change::{Change, ChangeOrigin, Operation};
pub use marks::{Claim, Mark};
pub use message::Message;
use millstream_core::{Error, ErrorKind};
pub use other_log::OtherLog;
use parking_lot::Mutex;
pub use pipeline::{changes, sink, source, source_to_end};
use serde::de::DeserializeOwned;
pub use sink::{Batching, Premature, SinkBatch, SinkConnector, SinkContext, SinkPart, SinkTask};
pub use source::{SourceBatch, SourceConnector, SourceContext};

use crate::Settings;
use crate::config::{BadSetting, Values, secrets};

/// A connector is its settings: a type that serde reads from a connector file or the REST API.
///
/// Text is accepted for numbers, flags and comma-separated lists, and a key that the type lacks is
/// an error. `flatten` and untagged enums are not supported.
///
/// An error of the kind `Unavailable` or `TimedOut` is an outage, and so is one caused by a
/// connection that was refused, lost or timed out. The task then restarts from its last commit for
/// as long as it takes, and nothing becomes a dead letter.
pub trait Connector: DeserializeOwned + Send + Sync + 'static {
    /// Its `type` in a connector file.
    const TYPE: &str;
    /// What it promises across crashes. The [conformance](crate::conformance) suite checks it.
    const GUARANTEE: Guarantee;

    /// Describes its settings, for manuals and the REST API.
    fn settings() -> Settings {
        Settings::default()
    }

    /// Is told the connector's name, for settings whose defaults follow it.
    fn take_name(&mut self, name: &str) {
        _ = name;
    }

    /// Refuses settings that cannot work, with [`bad_setting`]. It must do no I/O.
    fn validate(&self) -> Result<(), Error> {
        Ok(())
    }

    /// Connects and looks, without changing anything. An error says what is missing, and the fix.
    fn check(&self) -> impl Future<Output = Result<(), Error>> + Send {
        async { Ok(()) }
    }
}

/// How often a record has its effect, whatever crashes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Guarantee {
    /// Once.
    ExactlyOnce,
    /// Once or more.
    AtLeastOnce,
}

/// The error for a setting. The worker adds the file and the line of `key`.
pub fn bad_setting(key: &str, problem: impl fmt::Display) -> Error {
    Error::new(ErrorKind::Invalid, BadSetting::new(key, problem))
}

/// Adds to the status of a task.
#[derive(Clone, Default)]
pub struct Reporter(pub(crate) Arc<Mutex<Report>>);

impl fmt::Debug for Reporter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reporter").finish_non_exhaustive()
    }
}

#[derive(Default)]
pub(crate) struct Report {
    pub(crate) records: u64,
    pub(crate) dead_letters: u64,
    pub(crate) lag: Option<u64>,
    pub(crate) figures: BTreeMap<String, u64>,
    pub(crate) waiting: Option<String>,
    pub(crate) remark: Option<String>,
    /// The connector's settings, whose secrets must not be shown.
    pub(crate) settings: Values,
    /// Why it is to be restarted, and whether that is an outage.
    pub(crate) failure: Option<(String, bool)>,
    /// Those used since the last status.
    pub(crate) topics: BTreeSet<Arc<str>>,
}

impl Reporter {
    /// Says how many records a source has yet to read.
    pub fn lag(&self, records: u64) {
        self.0.lock().lag = Some(records);
    }

    /// Sets a figure of its own, which shows in the status and the metrics. Name it in snake case.
    pub fn figure(&self, name: &str, value: u64) {
        self.0.lock().figures.insert(name.into(), value);
    }

    /// Says what its user should know, until it says something else. Empty text says nothing.
    pub fn remark(&self, text: impl Into<String>) {
        self.0.lock().remark = Some(text.into()).filter(|text| !text.is_empty());
    }

    /// Says what the task is waiting for, until its next commit.
    pub fn waiting(&self, reason: impl fmt::Display) {
        let reason = self.without_secrets(&reason.to_string());
        self.0.lock().waiting = Some(reason);
    }

    /// Text that is safe to log, such as another system's answer.
    pub fn without_secrets(&self, text: &str) -> String {
        secrets::scrub(text, &self.0.lock().settings)
    }

    pub(crate) fn of(config: &crate::Config) -> Self {
        Self(Arc::new(Mutex::new(Report { settings: config.values.clone(), ..Report::default() })))
    }

    pub(crate) fn committed(&self, records: u64, dead_letters: u64) {
        let mut report = self.0.lock();
        report.records += records;
        report.dead_letters += dead_letters;
        (report.waiting, report.failure) = (None, None);
    }

    pub(crate) fn used(&self, topic: &Arc<str>) {
        self.0.lock().topics.insert(topic.clone());
    }
}
