//! Barriers are requested for a whole run, injected by its sources and counted at its sinks.

use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;
use tokio::sync::watch;

use super::Cx;

/// A point in a run's input. They are numbered from 1, and every source injects each in turn.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Barrier(pub u64);

/// The barriers of one run.
#[derive(Default)]
pub struct Barriers {
    requested: AtomicU64,
    /// The last barrier each sink has seen; `None` once the sink has finished.
    seen: Mutex<Vec<Option<Barrier>>>,
    reached: watch::Sender<Barrier>,
}

impl Barriers {
    /// Waits until every sink still running has seen `barrier`, so that everything before it has
    /// been processed. It never resolves if the run ends first.
    pub async fn reached(&self, barrier: Barrier) {
        let waited = self.reached.subscribe().wait_for(|&reached| reached >= barrier).await.is_ok();
        assert!(waited, "the sender lives in `self`");
    }

    pub(super) fn request(&self) -> Barrier {
        Barrier(self.requested.fetch_add(1, Ordering::AcqRel) + 1)
    }

    pub(super) fn add_sink(&self) -> usize {
        let mut seen = self.seen.lock();
        seen.push(Some(Barrier::default()));
        seen.len() - 1
    }

    pub(super) fn record(&self, sink: usize, barrier: Option<Barrier>) {
        let mut seen = self.seen.lock();
        seen[sink] = barrier;
        // With no sink left nothing is reached, or a source that has yet to notice the
        // cancellation would commit what nobody processed.
        if let Some(&slowest) = seen.iter().flatten().min() {
            self.reached.send_if_modified(|reached| std::mem::replace(reached, slowest) != slowest);
        }
    }
}

/// Tells a source when to emit a barrier.
#[derive(Default)]
pub struct BarrierInjector {
    injected: u64,
}

impl BarrierInjector {
    /// Whether [`next`](Self::next) would give one.
    #[inline]
    pub fn is_due(&self, cx: &Cx) -> bool {
        cx.run().barriers().requested.load(Ordering::Acquire) > self.injected
    }

    /// The barrier to emit before any further element, if one has been requested.
    #[inline]
    pub fn next(&mut self, cx: &Cx) -> Option<Barrier> {
        self.is_due(cx).then(|| {
            self.injected += 1;
            Barrier(self.injected)
        })
    }
}
