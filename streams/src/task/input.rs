//! One input partition of a task: when to read it, and what to commit for it.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::task::{Context, Waker};

use millstream_control::format::Progress;
use millstream_core::Error;
use millstream_core::host::{Barrier, Cx};
use millstream_log::Timestamp;
use millstream_log::host::{Assignment, Batcher, Lane, Status, TaskIo};
use millstream_protocol::Offset;
use millstream_protocol::batch::{Header, RecordRef};

use super::{Piece, TaskHost};

/// How much of an error goes into a dead letter's header.
const MAX_CAUSE_CHARS: usize = 1000;

/// An input at its committed position.
pub(super) struct OpenedInput {
    pub(super) lane: Lane,
    /// `None` until a position has been committed. The first is committed at once, or a restart
    /// would resolve `Start::End` again and skip what came between.
    pub(super) committed: Option<Offset>,
    /// Skipping a repartitioned record would hide a changed type, so those always fail.
    pub(super) allows_dead_letters: bool,
}

pub(super) struct TaskInput {
    task: Arc<TaskHost>,
    lane: Option<Lane>,
    /// The position at the last barrier.
    sealed: Option<Offset>,
    is_behind: bool,
    dead_letters: Option<Batcher>,
    dead_letter_count: u64,
}

impl TaskInput {
    pub(super) fn new(task: Arc<TaskHost>, input: OpenedInput) -> Self {
        let topic =
            task.shared.settings.dead_letters.as_ref().filter(|_| input.allows_dead_letters);
        Self {
            dead_letters: topic.map(|topic| Batcher::new(task.clone().outlet(topic))),
            task,
            lane: Some(input.lane),
            sealed: input.committed,
            is_behind: false,
            dead_letter_count: 0,
        }
    }

    fn set_behind(&mut self, is_behind: bool) {
        match (std::mem::replace(&mut self.is_behind, is_behind), is_behind) {
            (false, true) => _ = self.task.inputs_behind.fetch_add(1, SeqCst),
            (true, false) => {
                self.task.inputs_behind.fetch_sub(1, SeqCst);
                self.task.shared.wake_committer.notify_one();
            }
            _ => {}
        }
    }
}

impl Assignment for TaskInput {
    fn poll(&mut self, lanes: &mut Vec<Lane>, cx: &mut Cx) -> Result<Status, Error> {
        lanes.extend(self.lane.take());
        let lane = &mut lanes[0];
        lane.set_end(self.task.shared.read_limit(self.task.id, lane.partition()));
        self.set_behind(!lane.is_caught_up());

        let has_progress = self.sealed != Some(lane.progress().position);
        if has_progress {
            self.task.note_progress();
        }
        // Having progress, the task is sure to be woken by the next commit's barrier.
        let must_commit =
            has_progress && (self.task.is_urgent() || self.task.shared.is_output_full());
        let dead_letters =
            self.dead_letters.as_mut().map(|batcher| batcher.poll_ready(&mut cx.task()));
        let is_blocked = dead_letters.is_some_and(|ready| ready.is_pending());
        Ok(if must_commit || is_blocked { Status::Paused } else { Status::Reading })
    }

    fn at_barrier(&mut self, barrier: Barrier, lanes: &[Lane]) {
        let (partition, progress) = (lanes[0].partition().clone(), lanes[0].progress());
        self.sealed = Some(progress.position);
        let metadata =
            Progress { watermarks: progress.watermarks.clone(), is_busy: false }.encode();
        self.task.deposit(barrier, Piece::Position(partition, progress.position, metadata));
        if let Some(batcher) = &mut self.dead_letters {
            let flushed =
                batcher.poll_flush(Some(barrier), &mut Context::from_waker(Waker::noop()));
            assert!(flushed.is_ready(), "a task's outlet never holds up a barrier");
            let count = std::mem::take(&mut self.dead_letter_count);
            self.task.deposit(barrier, Piece::DeadLetters(count));
        }
    }

    fn undecodable(&mut self, record: &RecordRef<'_>, error: Error) -> Result<(), Error> {
        let (Some(batcher), Some(origin)) = (&mut self.dead_letters, error.origin()) else {
            return Err(error);
        };
        // Kafka Connect's names, so that one tool reads every dead letter.
        let context = [
            ("__connect.errors.topic", origin.topic().to_owned()),
            ("__connect.errors.partition", origin.partition().to_string()),
            ("__connect.errors.offset", origin.offset().to_string()),
            (
                "__connect.errors.exception.message",
                format!("{:.MAX_CAUSE_CHARS$}", format!("{error:#}")),
            ),
        ];
        let context = context
            .iter()
            .map(|(name, text)| Header { key: name.as_bytes(), value: Some(text.as_bytes()) });
        let partition = origin.partition() % batcher.partitions();
        let (now, content) = (Timestamp::now().as_millis(), (record.key, record.value));
        batcher.push(partition, now, content, record.headers.chain(context))?;
        self.dead_letter_count += 1;
        Ok(())
    }
}
