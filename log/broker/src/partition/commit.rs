//! The high watermark, and waiting for it.

use millstream_cluster::Refusal;
use millstream_protocol::{ErrorCode, Offset};
use tokio::sync::watch;

use super::{OpenLog, storage_failure};

/// The high watermark of one opening of a log, under one leader epoch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Watermark {
    pub(super) offset: Offset,
    pub(super) standing: Standing,
}

/// Whether this node can commit anything more.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Standing {
    Leading,
    BelowMinimum,
    NotLeading,
}

/// The promise that a log will be committed through some offset.
#[derive(Clone)]
pub(crate) struct Commit {
    watermark: watch::Receiver<Watermark>,
    through: Offset,
}

impl Commit {
    pub(super) fn new(open: &OpenLog, through: Offset) -> Self {
        Self { watermark: open.watermark.subscribe(), through }
    }

    pub(crate) fn through(&self) -> Offset {
        self.through
    }

    /// The same promise for an earlier part of the log.
    pub(crate) fn up_to(self, through: Offset) -> Self {
        Self { through: through.min(self.through), ..self }
    }

    pub(crate) fn is_reached(&self) -> bool {
        self.watermark.borrow().offset >= self.through
    }

    /// Whether the log has since gone offline or changed its leader epoch, so that offsets may be
    /// assigned again.
    pub(crate) fn is_void(&self) -> bool {
        self.watermark.has_changed().is_err()
    }

    /// After an error the records may still come to be committed.
    pub(crate) async fn wait(mut self) -> Result<(), Refusal> {
        let through = self.through;
        let is_settled = |it: &Watermark| it.offset >= through || it.standing != Standing::Leading;
        let Watermark { offset, standing } =
            *self.watermark.wait_for(is_settled).await.map_err(|_| in_doubt())?;
        let (code, message) = match standing {
            _ if offset >= through => return Ok(()),
            Standing::BelowMinimum => (
                ErrorCode::NOT_ENOUGH_REPLICAS_AFTER_APPEND,
                "too few replicas are left in sync to commit the write",
            ),
            Standing::Leading | Standing::NotLeading => (
                ErrorCode::NOT_LEADER_OR_FOLLOWER,
                "the leader changed before the write was committed",
            ),
        };
        Err(Refusal::new(code, message))
    }
}

pub(super) fn in_doubt() -> Refusal {
    storage_failure("the partition went offline before the write was durable")
}
