//! Barriers are requested for a whole run, injected by its sources and counted at its sinks.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use parking_lot::Mutex;
use tokio::sync::watch;

use super::{Build, Cx, Run};

/// A point in a run's input. They are numbered from 1, and every source injects each in turn.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Barrier(pub u64);

/// The barriers of one run.
#[derive(Default)]
pub struct Barriers {
    requested: AtomicU64,
    sinks: Mutex<Sinks>,
    reached: watch::Sender<Barrier>,
    /// The last barrier each committer has committed; `None` once it is gone.
    committed: Mutex<Vec<Option<Barrier>>>,
    /// The barrier at which kill switches last agreed to stop.
    pub(super) shutdown: Mutex<Barrier>,
    /// Each source's node, with the flag of each kill switch that comes after it.
    switches: Mutex<Vec<(usize, Arc<AtomicBool>)>>,
}

#[derive(Default)]
struct Sinks {
    /// The last barrier each sink has seen; `None` once the sink has finished.
    seen: Vec<Option<Barrier>>,
    freezes: usize,
}

impl Barriers {
    /// Waits until every sink still running has seen `barrier`, so that everything before it has
    /// been processed. It never resolves if the run ends first.
    pub async fn reached(&self, barrier: Barrier) {
        let waited = self.reached.subscribe().wait_for(|&reached| reached >= barrier).await.is_ok();
        assert!(waited, "the sender lives in `self`");
    }

    /// Whether [`reached`](Self::reached) has nothing to wait for. Polling that once cannot tell,
    /// because tokio makes a busy task yield.
    pub fn has_reached(&self, barrier: Barrier) -> bool {
        *self.reached.borrow() >= barrier
    }

    pub(super) fn request(&self) -> Barrier {
        Barrier(self.requested.fetch_add(1, Ordering::AcqRel) + 1)
    }

    pub(super) fn add_sink(&self) -> usize {
        let mut sinks = self.sinks.lock();
        sinks.seen.push(Some(Barrier::default()));
        sinks.seen.len() - 1
    }

    pub(super) fn record(&self, sink: usize, barrier: Option<Barrier>) {
        self.update(|sinks| sinks.seen[sink] = barrier);
    }

    pub(super) fn stop_source_when(&self, source: usize, thrown: Arc<AtomicBool>) {
        self.switches.lock().push((source, thrown));
    }

    pub(crate) fn is_committed(&self, barrier: Barrier) -> bool {
        self.committed.lock().iter().flatten().all(|&committed| committed >= barrier)
    }

    fn update(&self, change: impl FnOnce(&mut Sinks)) {
        let mut sinks = self.sinks.lock();
        change(&mut sinks);
        // With no sink left nothing is reached, or a source that has yet to notice the
        // cancellation would commit what nobody processed.
        if let (Some(&slowest), 0) = (sinks.seen.iter().flatten().min(), sinks.freezes) {
            self.reached.send_if_modified(|reached| std::mem::replace(reached, slowest) != slowest);
        }
    }
}

/// Something that commits offsets at barriers. A kill switch's shutdown waits for every one.
///
/// Once shutdown's barrier has passed, sources are no longer pulled and later barriers may never
/// be reached. So commit each barrier as it is reached, whoever requested it, and do so from
/// `progress` too. Dropping the committer ends the wait for it.
pub struct Committer {
    run: Arc<Run>,
    /// `None` where no barrier passes, and so nothing waits for it.
    slot: Option<usize>,
}

impl Committer {
    /// Registers the source that is being built.
    pub fn new(build: &Build<'_>) -> Self {
        let slot = build.carries_barriers().then(|| {
            let mut committed = build.run().barriers().committed.lock();
            committed.push(Some(Barrier::default()));
            committed.len() - 1
        });
        Self { run: build.run().clone(), slot }
    }

    /// Reports that everything before `barrier` is committed, or that there was nothing to commit.
    pub fn committed(&self, barrier: Barrier) {
        self.report(Some(barrier));
    }

    fn report(&self, barrier: Option<Barrier>) {
        let Some(slot) = self.slot else { return };
        self.run.barriers().committed.lock()[slot] = barrier;
        self.run.wake_islands();
    }
}

impl Drop for Committer {
    fn drop(&mut self) {
        self.report(None);
    }
}

/// While it lives, no further barrier counts as reached. It covers the time that a cancellation
/// takes to get to a source on another task, whose barriers a merge no longer waits for.
pub(crate) struct Freeze(Arc<Run>);

impl Freeze {
    pub(crate) fn new(run: &Arc<Run>) -> Self {
        run.barriers().update(|sinks| sinks.freezes += 1);
        Self(run.clone())
    }
}

impl Drop for Freeze {
    fn drop(&mut self) {
        self.0.barriers().update(|sinks| sinks.freezes -= 1);
    }
}

/// Tells a source when to emit a barrier. See [`Build::barrier_injector`].
pub struct BarrierInjector {
    /// The source's node, or `None` where no barrier passes.
    source: Option<usize>,
    injected: u64,
}

impl BarrierInjector {
    pub(super) fn new(source: Option<usize>) -> Self {
        Self { source, injected: if source.is_some() { 0 } else { u64::MAX } }
    }

    /// Whether a kill switch after the source has been thrown. The source must then emit barriers
    /// only, or stages before the switch would start work that is never committed. Ask at least
    /// after each barrier.
    pub fn is_stopping(&self, cx: &Cx) -> bool {
        self.source.is_some_and(|source| {
            let switches = cx.run().barriers().switches.lock();
            switches.iter().any(|(node, thrown)| *node == source && thrown.load(Ordering::Acquire))
        })
    }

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
