//! Runs an app step by step, for its tests.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use millstream_core::host::NO_TIME;
use millstream_core::{Error, ErrorKind, Sink, Source};
use millstream_log::host::{Home, home, millis};
use millstream_log::{
    Cursor, IntoRecord, Log, NewRecord, NewTopic, Record, Start, Timestamp, Topic, Until,
};
use tokio::task::JoinError;
use tokio_util::task::AbortOnDropHandle;

use crate::engine::Clock;
use crate::instance::reach_current_end;
use crate::plan::invalid;
use crate::{App, Stores, Summary};

/// Runs an [`App`] on an in-memory log, under the control of a test. It is the real thing, with
/// tasks, repartitions and commits, but it touches no disk and never sleeps.
///
/// Each call returns once all that follows from it is committed, or with the error that stopped
/// the app.
///
/// ```
/// # use {millstream_core::*, millstream_log::*, millstream_streams::*};
/// # #[tokio::main] async fn main() -> Result<(), Error> {
/// let log = Log::in_memory().await?;
/// let clicks: Topic<String, ()> = log.topic("clicks", Json).keys(Text);
/// let counts = log.topic("counts", Json).keys(Json);
/// let per_minute = clicks.keyed(Start::Beginning).window(Tumbling::minutes(1)).on_close();
/// let mut app = App::new("clicks");
/// app.add(per_minute.count("per-minute").to(counts.sink()));
///
/// let mut driver = TestDriver::start(&app, &log).await?;
/// let click = |millis| NewRecord::new("ada".into(), ()).timestamp(Timestamp::from_millis(millis));
/// driver.pipe(&clicks, [click(1), click(2)]).await?;
/// assert!(driver.read(&counts).await?.is_empty());
///
/// driver.advance_watermark(Timestamp::from_millis(60_000)).await?;
/// assert_eq!(driver.read(&counts).await?[0].value(), Some(&2));
/// # Ok(()) }
/// ```
pub struct TestDriver {
    log: Log,
    stores: Stores,
    /// `Err` once the app has stopped.
    running: Result<AbortOnDropHandle<Result<Summary, Error>>, Error>,
    clock: Arc<AtomicI64>,
    watermark: Arc<AtomicI64>,
    cursors: HashMap<String, Cursor>,
}

impl TestDriver {
    /// Starts `app` on `log`, creating any input that is missing with one partition. The clock
    /// stands at the start of 1970, and no input goes idle.
    pub async fn start(app: &App, log: &Log) -> Result<Self, Error> {
        if !matches!(home(log), Home::Memory) {
            return Err(invalid("a test driver needs a log of its own; use `Log::in_memory`"));
        }
        let plan = app.plan()?;
        let inputs = plan.inputs().filter(|input| !input.is_repartition).map(|input| &input.topic);
        for topic in inputs.chain(&plan.globals) {
            log.ensure_topic(NewTopic::new(&**topic).partitions(1)).await?;
        }
        let (clock, watermark) = (Arc::new(AtomicI64::new(0)), Arc::new(AtomicI64::new(NO_TIME)));
        let mut app = app.clone();
        app.commit_interval(Duration::ZERO);
        app.settings.clock = Clock::Manual(clock.clone());
        app.settings.driven_watermark = Some(watermark.clone());
        (app.settings.idle_after, app.settings.advances_when_idle) = (None, false);
        app.settings.state_directory = None;

        let (stores, own_log) = (app.stores(), log.clone());
        let running = AbortOnDropHandle::new(tokio::spawn(async move { app.run(&own_log).await }));
        let (log, running, cursors) = (log.clone(), Ok(running), HashMap::new());
        let mut driver = Self { log, stores, running, clock, watermark, cursors };
        driver.settle().await.map(|()| driver)
    }

    /// Writes records to a topic: [`NewRecord`]s, or pairs of a key and a value.
    pub async fn pipe<K: Send + 'static, V: Send + 'static, T: IntoRecord<K, V>>(
        &mut self,
        topic: &Topic<K, V>,
        records: impl IntoIterator<Item = T>,
    ) -> Result<(), Error> {
        let records: Vec<NewRecord<K, V>> = records.into_iter().map(Into::into).collect();
        Source::from_stream(futures::stream::iter(records)).run_with(topic.sink()).await?;
        self.settle().await
    }

    /// Like [`pipe`](Self::pipe), for values without keys.
    pub async fn pipe_values<K: Send + 'static, V: Send + 'static>(
        &mut self,
        topic: &Topic<K, V>,
        values: impl IntoIterator<Item = V>,
    ) -> Result<(), Error> {
        self.pipe(topic, Vec::from_iter(values.into_iter().map(NewRecord::value))).await
    }

    /// Raises the watermark of every input partition to `time`, which closes windows and fires
    /// timers of event time.
    pub async fn advance_watermark(&mut self, time: impl Into<Timestamp>) -> Result<(), Error> {
        self.watermark.fetch_max(time.into().as_millis(), SeqCst);
        self.settle().await
    }

    /// Moves the clock that timers go by.
    pub async fn advance_clock(&mut self, by: Duration) -> Result<(), Error> {
        self.clock.store(self.clock.load(SeqCst).saturating_add(millis(by)), SeqCst);
        self.settle().await
    }

    /// The records that have come to a topic since this was last called for it.
    pub async fn read<K: Send + 'static, V: Send + 'static>(
        &mut self,
        topic: &Topic<K, V>,
    ) -> Result<Vec<Record<K, V>>, Error> {
        let start = self.cursors.get(topic.name()).cloned().map_or(Start::Beginning, Start::At);
        let records = topic.records(start.until(Until::End)).run_with(Sink::collect()).await?;
        if let Some(last) = records.last() {
            self.cursors.insert(topic.name().to_owned(), last.cursor());
        }
        Ok(records)
    }

    /// The app's state.
    pub fn stores(&self) -> &Stores {
        &self.stores
    }

    /// What the app has committed so far, such as how many elements were late.
    pub fn summary(&self) -> Result<Summary, Error> {
        Ok(self.stores.shared()?.summary.lock().clone())
    }

    /// Processes whatever has been written to the log in other ways.
    pub async fn settle(&mut self) -> Result<(), Error> {
        let (stores, log) = (&self.stores, &self.log);
        let running = self.running.as_mut().map_err(|error| error.clone())?;
        let settled = async {
            let shared = stores.attached().await;
            for table in shared.globals.values() {
                table.catch_up(millstream_log::host::client(log)).await?;
            }
            // The first round shows every task the time, and the last waits for their stores.
            shared.commit_every_task().await;
            reach_current_end(&shared).await?;
            shared.commit_every_task().await;
            Ok(())
        };
        let error = tokio::select! {
            biased;
            stopped = running => failure(stopped),
            settled = settled => return settled,
        };
        self.running = Err(error.clone());
        Err(error)
    }
}

fn failure(stopped: Result<Result<Summary, Error>, JoinError>) -> Error {
    let panicked = |cause| Error::new(ErrorKind::Panicked, cause);
    stopped.map_or_else(panicked, |run| run.expect_err("only a failure ends `run`"))
}

impl fmt::Debug for TestDriver {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TestDriver").finish_non_exhaustive()
    }
}
