//! What a task's stages share with the instance that commits for them.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::time::Duration;

use millstream_control::format::Progress;
use millstream_core::Error;
use millstream_core::host::{Barrier, Supervisor};
use millstream_log::host::{Assignment, Outlet, TaskIo, direct_outlet};
use millstream_protocol::batch::BatchBuilder;
use millstream_protocol::{Offset, PartitionId, TopicPartition};
use parking_lot::Mutex;

use super::TaskId;
use super::input::{OpenedInput, TaskInput};
use super::output::{Backlog, TaskOutlet};
use super::turns::Turns;
use crate::engine::Clock;
use crate::instance::Shared;
use crate::plan::Section;
use crate::state::{Change, GlobalTable, Store};

/// Part of what a commit writes.
pub(crate) enum Piece {
    Output(TopicPartition, BatchBuilder, Backlog),
    Changes(Store, Arc<[Change]>),
    /// An input's next offset.
    Position(TopicPartition, Offset, Progress),
    /// Time has brought more work than this commit holds.
    Busy,
    Late(u64),
    /// How many of the outputs are dead letters.
    DeadLetters(u64),
    /// An element whose record is to become a dead letter.
    Failed(Error),
}

pub(crate) struct TaskHost {
    pub(super) id: TaskId,
    pub(super) shared: Arc<Shared>,
    /// Each is taken by its source.
    inputs: Mutex<HashMap<Arc<str>, OpenedInput>>,
    stores: HashMap<Arc<str>, Store>,
    /// Each with the barrier that it comes before.
    pieces: Mutex<Vec<(Barrier, Piece)>>,
    pub(super) turns: Turns,
    /// How many commits it has begun, and how many have reached its stores.
    begun: AtomicU64,
    applied: AtomicU64,
    stalls: AtomicUsize,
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
            turns: Turns::new(shared.plan.sections[id.section].inputs.iter().map(|it| it.turn)),
            shared,
            inputs: Mutex::new(inputs),
            stores,
            pieces: Mutex::default(),
            begun: AtomicU64::new(0),
            applied: AtomicU64::new(0),
            stalls: AtomicUsize::new(0),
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

    pub(crate) fn global(&self, topic: &str) -> Arc<GlobalTable> {
        self.shared.globals[topic].clone()
    }

    pub(super) fn section(&self) -> &Section {
        &self.shared.plan.sections[self.id.section]
    }

    pub(crate) fn app(&self) -> &str {
        &self.shared.settings.name
    }

    /// What tells an input from an earlier topic of the same name.
    pub(crate) fn topic_identity(&self, topic: &str) -> String {
        let id = self.shared.topics.id(topic);
        id.map_or_else(|| topic.to_owned(), |id| id.0.simple().to_string())
    }

    pub(crate) fn clock(&self) -> Clock {
        self.shared.settings.clock.clone()
    }

    pub(crate) fn may_coalesce(&self, store: &str) -> bool {
        self.section().stores.iter().any(|it| *it.name == *store && it.may_coalesce)
    }

    /// The memory for a store's changes. As much again is for those being committed and its cache.
    pub(crate) fn share_bytes(&self) -> usize {
        self.shared.cache_bytes_each.load(Relaxed) / 2
    }

    pub(crate) fn can_idle(&self) -> bool {
        self.shared.settings.idle_after.is_some()
    }

    pub(crate) fn idle_after(&self) -> Option<Duration> {
        self.shared.settings.idle_after
    }

    /// The inputs whose elements can get to `topic`.
    pub(crate) fn inputs_feeding(&self, topic: &str) -> Vec<usize> {
        self.section().feeders[topic].iter().copied().collect()
    }

    /// Whether these inputs were all idle at the barrier that is on its way.
    pub(crate) fn were_idle(&self, inputs: &[usize]) -> bool {
        self.turns.were_idle(inputs)
    }

    /// A way into its transactions.
    pub(crate) fn internal_outlet(self: &Arc<Self>, topic: &Arc<str>) -> Box<dyn Outlet> {
        Box::new(TaskOutlet::new(self.clone(), topic.clone()))
    }

    pub(crate) fn deposit(&self, before: Barrier, piece: Piece) {
        self.pieces.lock().push((before, piece));
    }

    /// Takes the pieces that come before `barrier` and that `wanted` picks, in order.
    pub(crate) fn take(&self, barrier: Barrier, wanted: impl Fn(&Piece) -> bool) -> Vec<Piece> {
        let mut pieces = self.pieces.lock();
        let taken = pieces.extract_if(.., |(before, piece)| *before <= barrier && wanted(piece));
        let mut taken: Vec<_> = taken.map(|(_, piece)| piece).collect();
        if taken.iter().any(|piece| matches!(piece, Piece::Busy)) {
            for piece in &mut taken {
                if let Piece::Position(.., progress) = piece {
                    progress.is_busy = true;
                }
            }
        }
        taken
    }

    /// Records that the stores hold everything before `barrier`.
    pub(crate) fn mark_applied(&self, barrier: Barrier) {
        self.applied.store(barrier.0, SeqCst);
    }

    /// Asks for a commit that has yet to begin, and gives a way to tell when it has been applied.
    pub(crate) fn request_commit(self: Arc<Self>) -> impl Fn() -> bool {
        let begun = self.begun.load(SeqCst);
        self.note_progress();
        move || self.applied.load(SeqCst) > begun || !self.shared.running.contains(self.id)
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

    /// Whether it waits for a service that is down.
    pub(crate) fn is_stalled(&self) -> bool {
        self.stalls.load(SeqCst) > 0
    }

    pub(super) fn clear_progress(&self) {
        self.begun.fetch_add(1, SeqCst);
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
        match self.shared.settings.is_at_least_once {
            true => direct_outlet(self.shared.log(), topic),
            false => self.internal_outlet(topic),
        }
    }
}

impl Supervisor for TaskHost {
    fn keeps_dead_letters(&self) -> bool {
        self.shared.settings.dead_letters.is_some()
    }

    fn dead_letter(&self, before: Barrier, error: Error) {
        self.deposit(before, Piece::Failed(error));
    }

    fn stall(self: Arc<Self>, error: &Error) -> Box<dyn Send> {
        // Of the calls that wait, the first holds up the rest.
        if self.stalls.fetch_add(1, SeqCst) == 0 {
            self.shared.note_stall_by(self.id, error);
        }
        Box::new(Stall(self))
    }
}

struct Stall(Arc<TaskHost>);

impl Drop for Stall {
    fn drop(&mut self) {
        if self.0.stalls.fetch_sub(1, SeqCst) == 1 {
            self.0.shared.note_stall(self.0.id, None);
        }
    }
}
