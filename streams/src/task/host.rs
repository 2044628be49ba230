//! What a task's stages share with the instance that commits for them.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};

use millstream_core::host::Barrier;
use millstream_log::host::{Assignment, Outlet, TaskIo};
use millstream_protocol::batch::BatchBuilder;
use millstream_protocol::{Offset, PartitionId, TopicPartition};
use parking_lot::Mutex;

use super::TaskId;
use super::input::{OpenedInput, TaskInput};
use super::output::{Backlog, TaskOutlet};
use crate::instance::Shared;
use crate::state::{Change, Store};

/// Part of what a commit writes.
pub(crate) enum Piece {
    Output(TopicPartition, BatchBuilder, Backlog),
    Changes(Store, Vec<Change>),
    /// An input's next offset, and its watermarks as metadata.
    Position(TopicPartition, Offset, String),
    Late(u64),
    DeadLetters(u64),
}

pub(crate) struct TaskHost {
    pub(super) id: TaskId,
    pub(super) shared: Arc<Shared>,
    /// Each is taken by its source.
    inputs: Mutex<HashMap<Arc<str>, OpenedInput>>,
    stores: HashMap<Arc<str>, Store>,
    /// Each with the barrier that it comes before.
    pieces: Mutex<Vec<(Barrier, Piece)>>,
    applied: AtomicU64,
    has_progress: AtomicBool,
    is_urgent: AtomicBool,
    pub(super) inputs_behind: AtomicUsize,
    pub(super) blocked_outlets: AtomicUsize,
}

impl TaskHost {
    pub(super) fn new(
        id: TaskId,
        shared: Arc<Shared>,
        inputs: HashMap<Arc<str>, OpenedInput>,
        stores: HashMap<Arc<str>, Store>,
    ) -> Self {
        Self {
            id,
            shared,
            inputs: Mutex::new(inputs),
            stores,
            pieces: Mutex::default(),
            applied: AtomicU64::new(0),
            has_progress: AtomicBool::new(false),
            is_urgent: AtomicBool::new(false),
            inputs_behind: AtomicUsize::new(0),
            blocked_outlets: AtomicUsize::new(0),
        }
    }

    pub(crate) fn partition(&self) -> PartitionId {
        self.id.partition
    }

    pub(crate) fn store(&self, name: &str) -> Store {
        self.stores[name].clone()
    }

    /// The memory that one of its stores' caches may take.
    #[inline]
    pub(crate) fn cache_bytes(&self) -> usize {
        self.shared.cache_bytes_each.load(Relaxed)
    }

    pub(crate) fn deposit(&self, before: Barrier, piece: Piece) {
        self.pieces.lock().push((before, piece));
    }

    /// Takes the pieces that come before `barrier` and that `wanted` picks, in order.
    pub(crate) fn take(&self, barrier: Barrier, wanted: impl Fn(&Piece) -> bool) -> Vec<Piece> {
        let mut pieces = self.pieces.lock();
        let taken = pieces.extract_if(.., |(before, piece)| *before <= barrier && wanted(piece));
        taken.map(|(_, piece)| piece).collect()
    }

    /// Records that the stores hold everything before `barrier`.
    pub(crate) fn mark_applied(&self, barrier: Barrier) {
        self.applied.store(barrier.0, SeqCst);
    }

    /// Whether the stores hold everything sealed by the barriers before this one.
    pub(crate) fn has_applied_all_before(&self, barrier: Barrier) -> bool {
        self.applied.load(SeqCst) + 1 >= barrier.0
    }

    /// Says that there is something to commit.
    pub(crate) fn note_progress(&self) {
        if !self.has_progress.swap(true, SeqCst) {
            self.shared.wake_committer.notify_one();
        }
    }

    /// Asks for a commit now, and stops reading until it begins.
    pub(crate) fn commit_urgently(&self) {
        if !self.is_urgent.swap(true, SeqCst) {
            self.note_progress();
            self.shared.wake_committer.notify_one();
        }
    }

    pub(crate) fn has_progress(&self) -> bool {
        self.has_progress.load(SeqCst)
    }

    pub(crate) fn is_urgent(&self) -> bool {
        self.is_urgent.load(SeqCst)
    }

    /// Whether it has read all that its inputs hold for now.
    pub(crate) fn is_caught_up(&self) -> bool {
        self.inputs_behind.load(SeqCst) == 0
    }

    /// Whether a sink holds all it may, so that no barrier can pass until some is taken.
    pub(crate) fn is_blocked(&self) -> bool {
        self.blocked_outlets.load(SeqCst) > 0
    }

    pub(super) fn clear_progress(&self) {
        self.has_progress.store(false, SeqCst);
        self.is_urgent.store(false, SeqCst);
    }
}

impl TaskIo for TaskHost {
    fn assignment(self: Arc<Self>, topic: &Arc<str>) -> Option<Box<dyn Assignment>> {
        let input = self.inputs.lock().remove(topic)?;
        Some(Box::new(TaskInput::new(self, input)))
    }

    fn outlet(self: Arc<Self>, topic: &Arc<str>) -> Box<dyn Outlet> {
        Box::new(TaskOutlet::new(self, topic.clone()))
    }
}
