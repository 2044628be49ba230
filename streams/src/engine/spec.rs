//! What a stateful operator tells an app's plan.

use std::any::TypeId;
use std::sync::Arc;

use millstream_core::BoxError;
use millstream_core::host::Stamp;
use millstream_log::Timestamp;
use millstream_log::host::TimeRules;

use super::Sides;
use crate::plan::Check;

/// Tells an app that a node keeps named state.
pub(crate) struct StoreSpec {
    pub(crate) name: Arc<str>,
    /// Says in words what its keys mean. State of another kind cannot be carried on with.
    /// The text is stored and compared, so it can never be reworded.
    pub(crate) kind: String,
    pub(crate) layout: Layout,
    /// The type of its rows' keys, if queries can read them.
    pub(crate) key_type: Option<TypeId>,
    pub(crate) check: Check,
    pub(crate) needs_time: bool,
    /// Whether each output comes from one input record, the same way in every replay.
    pub(crate) is_repeatable: bool,
    pub(crate) second_input: Option<Sides>,
}

impl StoreSpec {
    pub(crate) fn new(
        name: &str,
        kind: impl Into<String>,
        layout: Layout,
        check: impl Fn(&[u8], &[u8]) -> Result<(), BoxError> + Send + Sync + 'static,
    ) -> Self {
        Self {
            name: name.into(),
            kind: kind.into(),
            layout,
            key_type: None,
            check: Arc::new(check),
            needs_time: false,
            is_repeatable: false,
            second_input: None,
        }
    }

    pub(crate) fn keyed_by<K: 'static>(self) -> Self {
        Self { key_type: Some(TypeId::of::<K>()), ..self }
    }

    pub(crate) fn needing_time(self) -> Self {
        Self { needs_time: true, ..self }
    }

    pub(crate) fn repeatable(self) -> Self {
        Self { is_repeatable: true, ..self }
    }

    /// Whether it is an aggregate or a join of tables. `None` if it only copies a table.
    pub(crate) fn computes_table(&self) -> Option<bool> {
        match (self.layout, self.second_input) {
            (_, Some(sides)) => Some(matches!(sides, Sides::Tables | Sides::Answers)),
            (Layout::Rows, None) if self.is_repeatable => None,
            (Layout::Rows | Layout::CountedRows | Layout::Windows | Layout::Panes, _) => Some(true),
            _ => Some(false),
        }
    }
}

/// How a query finds a key in a store.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Layout {
    /// A value for each key.
    Rows,
    /// A count of rows and a value for each key.
    CountedRows,
    /// A value for each window and key.
    Windows,
    /// For each key, a list of its windows.
    Panes,
    /// The states of `process`.
    Process,
    /// Something for each key that only the operator understands.
    Private,
    /// Something for the task as a whole.
    PerTask,
}

/// When an input's records go, among those of the task's other inputs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Turn {
    /// Until its watermark has passed theirs, since it may yet hold a version that they need.
    Versions,
    /// In order of time, and first of equals.
    Table,
    /// In order of time.
    Stream,
    /// Whenever they come. It answers what the others ask, so it cannot be waited for.
    Free,
}

impl Turn {
    /// The time by which a record takes its turn, given its input's watermark.
    #[inline]
    pub(crate) fn time(self, stamp: &Stamp, watermark: i64) -> i64 {
        match self {
            Self::Versions => stamp.time.min(stamp.watermark).min(watermark),
            // Waiting for that time would hold up every record behind it.
            _ if is_far_ahead(stamp) => stamp.watermark,
            _ => stamp.time,
        }
    }
}

/// Whether its time is far beyond both its neighbours' and the clock's.
#[inline]
fn is_far_ahead(&Stamp { time, watermark, .. }: &Stamp) -> bool {
    let TimeRules { max_ahead, max_leap, .. } = TimeRules::default();
    time.saturating_sub(watermark) > max_leap
        && time > Timestamp::now().as_millis().saturating_add(max_ahead)
}
