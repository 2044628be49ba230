//! An instance's side of the app's control topic: what it finds there, and what it leaves.

use std::collections::BTreeSet;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use millstream_client::{Client, FetchedRecord, FetcherOptions};
use millstream_control::board::{self, Board, Poster};
use millstream_control::format::{Epoch, Failure, Manifest, Pause, RecordAt, Skip, Status};
use millstream_control::group::SectionShape;
use millstream_core::{Error, ErrorKind};
use millstream_log::Timestamp;
use millstream_protocol::{Offset, TopicPartition};
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout_at};

use super::{Shared, upgrade};
use crate::plan::invalid;

/// However long a tool asks for, a silent one holds commits up no longer than this.
const MAX_PAUSE_LEASE: Duration = Duration::from_secs(5);
const TAIL_RETRY_DELAY: Duration = Duration::from_secs(1);

/// How much of an error's text is published.
pub(super) const MAX_MESSAGE_CHARS: usize = 1000;

pub(super) struct Control {
    pub(super) board: Mutex<Board>,
    pub(super) poster: Poster,
    pub(super) manifest: Manifest,
    /// As it was when the instance looked at the app's topics.
    pub(super) epoch: Option<Epoch>,
    pub(super) skips: watch::Sender<BTreeSet<RecordAt>>,
    paused_until: watch::Sender<Option<Instant>>,
    has_taken_part: AtomicBool,
    pub(super) has_posted_status: AtomicBool,
}

impl Control {
    pub(super) async fn open(
        client: &Client,
        app: &str,
        board: Board,
        manifest: Manifest,
    ) -> Result<Self, Error> {
        Ok(Self {
            poster: Poster::open(client, app).await?,
            epoch: board.get()?,
            skips: watch::Sender::new(skips_on(&board)?),
            board: Mutex::new(board),
            manifest,
            paused_until: watch::Sender::new(None),
            has_taken_part: AtomicBool::new(false),
            has_posted_status: AtomicBool::new(false),
        })
    }

    /// Waits while a savepoint is being finished.
    pub(super) async fn unpaused(&self) {
        let mut paused_until = self.paused_until.subscribe();
        loop {
            let until = paused_until.borrow_and_update().filter(|&until| until > Instant::now());
            let Some(until) = until else { return };
            _ = timeout_at(until, paused_until.changed()).await;
        }
    }

    fn take_in(&self, record: &FetchedRecord) -> Result<(), Error> {
        let mut board = self.board.lock();
        board.apply(record);
        let key = String::from_utf8_lossy(record.key.as_deref().unwrap_or_default());
        if let Some(name) = board::name_in::<Pause>(&key) {
            let lease =
                board.named(name)?.map(|Pause { lease_ms }| Duration::from_millis(lease_ms));
            let until = lease.map(|lease| Instant::now() + lease.min(MAX_PAUSE_LEASE));
            self.paused_until.send_replace(until);
        } else if board::name_in::<Skip>(&key).is_some() {
            self.skips.send_replace(skips_on(&board)?);
        }
        Ok(())
    }
}

pub(super) fn skips_on(board: &Board) -> Result<BTreeSet<RecordAt>, Error> {
    Ok(board.all()?.into_values().map(|Skip { record }| record).collect())
}

impl Shared {
    /// The offsets in `partition` that a task is to pass over.
    pub(crate) fn skips_in(&self, partition: &TopicPartition) -> Vec<Offset> {
        let skips = self.control.skips.borrow();
        let here = skips.iter().filter(|record| record.topic_partition() == *partition);
        here.map(|record| Offset(record.offset)).collect()
    }
}

/// Follows the control topic until that is gone or makes no sense.
pub(super) async fn tail(shared: &Shared) -> Error {
    let control = &shared.control;
    let fetcher = shared.client().fetcher(FetcherOptions::default());
    let from = control.board.lock().next_offset;
    let mut reader = fetcher.read(board::partition_of(&shared.settings.name), from);
    loop {
        let taken = reader.next().await.map_err(Error::from).and_then(|fetched| {
            fetched.records().try_for_each(|it| control.take_in(&it.map_err(Error::from)?))
        });
        control.board.lock().next_offset = reader.position();
        match taken {
            Ok(()) => {}
            Err(error) if matches!(error.kind(), ErrorKind::Unavailable | ErrorKind::TimedOut) => {
                sleep(TAIL_RETRY_DELAY).await;
            }
            Err(error) => return error,
        }
    }
}

/// Runs after each rebalance and before any task starts, since a tool or another version of the
/// app may have had the group until then.
pub(super) async fn take_part(shared: &Shared) -> Result<(), Error> {
    let (control, app) = (&shared.control, &shared.settings.name);
    let mut board = control.board.lock().clone();
    board.catch_up(shared.client()).await?;
    board.check_no_operation()?;
    if board.get()? != control.epoch {
        return Err(invalid(format!(
            "the app {app} was rewound or reset after this instance started; start it again"
        )));
    }

    let published: Manifest = board.get()?.unwrap_or_default();
    let is_same = SectionShape::all_of(&published) == SectionShape::all_of(&control.manifest);
    if !is_same && !published.sections.is_empty() {
        upgrade::check(shared.client(), app, &shared.plan, &board).await?;
    }
    let manifest = control.manifest.clone().succeeding(&published);
    // Versions that differ only in details run side by side, and each says so only once.
    if manifest != published && !(is_same && control.has_taken_part.load(SeqCst)) {
        control.poster.post(&manifest).await?;
    }
    control.has_taken_part.store(true, SeqCst);
    Ok(())
}

/// Records how a run ended, for `app describe` and `app skip`.
pub(super) async fn sign_off(shared: &Shared, outcome: &Result<(), Error>) -> Result<(), Error> {
    let control = &shared.control;
    let last: Option<Failure> = control.board.lock().get()?;
    let failure = match outcome {
        _ if !control.has_taken_part.load(SeqCst) => None,
        Ok(()) => last.filter(|last| !last.is_over).map(|last| Failure { is_over: true, ..last }),
        Err(error) => Some(Failure {
            time: Timestamp::now(),
            instance: shared.instance,
            message: format!("{:.MAX_MESSAGE_CHARS$}", format!("{error:#}")),
            record: error.origin().map(Into::into),
            is_over: false,
        }),
    };
    if let Some(failure) = failure {
        control.poster.post(&failure).await?;
    }
    if control.has_posted_status.load(SeqCst) {
        control.poster.remove_named::<Status>(&shared.instance.to_string()).await?;
    }
    super::status::forget_what_is_passed(shared).await
}
