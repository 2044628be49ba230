//! An app: pipelines that run in parallel, exactly once.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicI64;
use std::time::Duration;

use millstream_core::host::{Graph, pipeline_graph};
use millstream_core::{Error, Pipeline};
use millstream_http::{Http, MetricsServer};
use millstream_log::Log;

use crate::Stores;
use crate::budget::Budget;
use crate::engine::Clock;
use crate::instance::{self, Ending};
use crate::monitor::{Counters, Monitor};
use crate::plan::{Plan, invalid};

/// Below this, RocksDB and the caches would do little but flush.
const MIN_MEMORY_BUDGET_BYTES: usize = 1 << 20;

/// An idle input commits once in each timeout.
const MIN_IDLE_TIMEOUT: Duration = Duration::from_millis(10);

#[derive(Clone, Debug)]
pub(crate) struct Settings {
    pub(crate) name: Arc<str>,
    pub(crate) state_directory: Option<PathBuf>,
    pub(crate) dead_letters: Option<Arc<str>>,
    pub(crate) commit_interval: Duration,
    pub(crate) session_timeout: Duration,
    pub(crate) budget: Budget,
    pub(crate) idle_after: Option<Duration>,
    pub(crate) advances_when_idle: bool,
    pub(crate) is_at_least_once: bool,
    /// Whether time ends where the inputs do.
    pub(crate) is_draining: bool,
    pub(crate) clock: Clock,
    /// Under a test driver, the least that every input's watermark is.
    pub(crate) driven_watermark: Option<Arc<AtomicI64>>,
    pub(crate) stores: Stores,
    pub(crate) counters: Arc<Counters>,
    pub(crate) standbys: u32,
    pub(crate) address: Option<String>,
    /// What the instance must be its group's only member for, such as `a drain`.
    pub(crate) alone_for: Option<&'static str>,
    /// How long the state of a task that has moved away stays on disk.
    pub(crate) cleanup_delay: Duration,
}

/// Pipelines from topics to topics, run with one task for each partition, exactly once.
///
/// Outputs, state and input offsets are committed in one transaction, so a crash neither loses nor
/// repeats anything. Start the program again, anywhere, and the instances share the tasks.
///
/// ```
/// # use millstream_core::{Sink, Source};
/// # use millstream_log::{Json, Log, Start, Topic, Until};
/// # use millstream_streams::App;
/// # #[tokio::main] async fn main() -> Result<(), millstream_core::Error> {
/// let log = Log::in_memory().await?;
/// let (numbers, squares): (Topic<(), u32>, _) = (log.topic("n", Json), log.topic("n2", Json));
/// Source::from_iter(1..=3).run_with(numbers.value_sink()).await?;
///
/// let mut app = App::new("squaring");
/// app.add(numbers.values(Start::Beginning).map(|n| n * n).to(squares.value_sink()));
/// app.run_to_end(&log).await?;
/// app.run_to_end(&log).await?; // Finds nothing new.
///
/// let all = squares.values(Start::Beginning.until(Until::End));
/// assert_eq!(all.run_with(Sink::collect()).await?, [1, 4, 9]);
/// # Ok(()) }
/// ```
pub struct App {
    pub(crate) settings: Settings,
    pipelines: Vec<Graph>,
}

impl App {
    /// An app with no pipelines yet. `name` names its consumer group, its internal topics and its
    /// state, so a new name starts afresh.
    pub fn new(name: &str) -> Self {
        let settings = Settings {
            name: name.into(),
            state_directory: None,
            dead_letters: None,
            commit_interval: Duration::from_millis(100),
            session_timeout: Duration::from_secs(10),
            budget: Budget(256 << 20),
            idle_after: None,
            advances_when_idle: false,
            is_at_least_once: false,
            is_draining: false,
            clock: Clock::System,
            driven_watermark: None,
            stores: Stores::default(),
            counters: Arc::default(),
            standbys: 0,
            address: None,
            alone_for: None,
            cleanup_delay: Duration::from_mins(10),
        };
        Self { settings, pipelines: Vec::new() }
    }

    /// Adds a pipeline. Its sources must be whole topics; their starts apply until the app has
    /// committed offsets. Topics are looked up by name in the log that the app runs on.
    pub fn add<M>(&mut self, pipeline: Pipeline<(), M>) -> &mut Self {
        self.pipelines.push(pipeline_graph(pipeline));
        self
    }

    /// Sends input records that do not decode to this topic, in the same transaction, instead of
    /// stopping. They keep their bytes, and gain headers with their origin and the cause. So do the
    /// records of elements that a `call` rejects, or that fail under `Supervision::DeadLetter`.
    pub fn dead_letters(&mut self, topic: &str) -> &mut Self {
        self.settings.dead_letters = Some(topic.into());
        self
    }

    /// Keeps local state under this directory. It can be deleted whenever the app is stopped.
    ///
    /// The default is `MILLSTREAM_STATE_DIR`; failing that, `apps` in an embedded log's directory,
    /// or `millstream` in the user's state directory (`~/.local/state`) for a cluster.
    pub fn state_directory(&mut self, directory: impl Into<PathBuf>) -> &mut Self {
        self.settings.state_directory = Some(directory.into());
        self
    }

    /// How often to commit while input is waiting; 100 ms by default. Outputs become visible when
    /// they are committed, which happens sooner once the app has caught up.
    pub fn commit_interval(&mut self, interval: Duration) -> &mut Self {
        self.settings.commit_interval = interval;
        self
    }

    /// How long a silent instance keeps its tasks and its open transaction; 10 s by default.
    pub fn session_timeout(&mut self, timeout: Duration) -> &mut Self {
        self.settings.session_timeout = timeout;
        self
    }

    /// The memory that an instance works within, however large its state is; 256 MiB by default.
    /// An embedded log's comes on top. Under 64 MiB, the program itself takes more than is left.
    pub fn memory_budget(&mut self, bytes: usize) -> &mut Self {
        self.settings.budget = Budget(bytes);
        self
    }

    /// Stops an input partition from holding the watermark back once it has been read to its end
    /// and has stayed quiet for this long. By default none ever does, and none does in a run that
    /// ends by itself. What it brings afterwards may be late, and a replay may then differ.
    pub fn idle_after(&mut self, timeout: Duration) -> &mut Self {
        self.settings.idle_after = Some(timeout);
        self
    }

    /// Lets the watermark of an [idle](Self::idle_after) partition go on with the clock, so that
    /// windows close even when every input is quiet.
    pub fn advance_when_idle(&mut self) -> &mut Self {
        self.settings.advances_when_idle = true;
        self
    }

    /// Writes the outputs as they are made, outside the transactions. Readers see them sooner, and
    /// after a crash see some twice. State and offsets are still committed together.
    pub fn at_least_once(&mut self) -> &mut Self {
        self.settings.is_at_least_once = true;
        self
    }

    /// How many other instances keep an up-to-date copy of each task's state, so that one of them
    /// takes over without restoring; none by default. The instances' highest setting counts.
    pub fn standbys(&mut self, copies: u32) -> &mut Self {
        self.settings.standbys = copies;
        self
    }

    /// Tells the other instances where this one can be reached, in up to 255 bytes such as
    /// `host:8080`. Millstream passes the text on, and opens no port.
    pub fn advertise(&mut self, address: &str) -> &mut Self {
        self.settings.address = Some(address.into());
        self
    }

    /// Reads its state while it runs. A clone of the app is another instance, with its own.
    pub fn stores(&self) -> Stores {
        self.settings.stores.clone()
    }

    /// Serves its Prometheus metrics at `/metrics`, with `/healthz` and `/readyz`, for as long as
    /// the result is kept. Call it before running the app.
    pub async fn serve_metrics(
        &self,
        log: &Log,
        http: impl Into<Http>,
    ) -> Result<MetricsServer, Error> {
        let Settings { name, stores, counters, .. } = self.settings.clone();
        counters.measure_backpressure();
        MetricsServer::start(log, http.into(), Monitor { name, log: log.clone(), stores, counters })
            .await
    }

    /// Its sections, operators, state and topics as a Mermaid flowchart.
    ///
    /// # Errors
    /// If it could not run, whatever the log held.
    pub fn to_mermaid(&self) -> Result<String, Error> {
        Ok(self.plan()?.to_mermaid())
    }

    /// Runs until it fails. Dropping the future stops it as a crash would, which is safe.
    pub async fn run(&self, log: &Log) -> Result<Summary, Error> {
        self.run_until(log, std::future::pending::<()>()).await
    }

    /// Runs until `shutdown` resolves, such as `tokio::signal::ctrl_c()`. It then commits, and
    /// hands its tasks to the other instances.
    pub async fn run_until(
        &self,
        log: &Log,
        shutdown: impl Future + Send,
    ) -> Result<Summary, Error> {
        let ending = Ending::Signal(Box::pin(async { drop(shutdown.await) }));
        instance::run(log, self.plan()?, self.settings.clone(), ending).await
    }

    /// Runs until everything now in the input topics has been processed and committed, here or by
    /// another instance. Open windows stay open, so the next run carries on from there.
    pub async fn run_to_end(&self, log: &Log) -> Result<Summary, Error> {
        let settings = Settings { idle_after: None, ..self.settings.clone() };
        instance::run(log, self.plan()?, settings, Ending::CurrentEnd).await
    }

    /// Like [`run_to_end`](Self::run_to_end), and then ends time: every window closes, every timer
    /// of event time fires, and joins give up waiting. No other instance may be running.
    ///
    /// It is for inputs that are complete. Whatever comes afterwards is late for every window,
    /// until the app is reset or rewound.
    pub async fn drain(&self, log: &Log) -> Result<Summary, Error> {
        let (is_draining, alone_for) = (true, Some("a drain"));
        let settings =
            Settings { is_draining, alone_for, idle_after: None, ..self.settings.clone() };
        instance::run(log, self.plan()?, settings, Ending::CurrentEnd).await
    }

    pub(crate) fn plan(&self) -> Result<Plan, Error> {
        let (plan, settings) = (Plan::new(&self.settings.name, &self.pipelines)?, &self.settings);
        Err(invalid(if settings.budget.0 < MIN_MEMORY_BUDGET_BYTES {
            "the memory budget is in bytes, and must be 1 MiB or more"
        } else if plan.has_dead_letters && settings.dead_letters.is_none() {
            "`Supervision::DeadLetter` needs a topic; name one with `App::dead_letters`"
        } else if settings.idle_after.is_some_and(|timeout| timeout < MIN_IDLE_TIMEOUT) {
            "`idle_after` must be 10 ms or more"
        } else if settings.advances_when_idle && settings.idle_after.is_none() {
            "`advance_when_idle` needs `idle_after`, to say when an input is idle"
        } else {
            return Ok(plan);
        }))
    }
}

impl Clone for App {
    fn clone(&self) -> Self {
        let settings = Settings {
            stores: Stores::default(),
            counters: Arc::default(),
            ..self.settings.clone()
        };
        Self { settings, pipelines: self.pipelines.clone() }
    }
}

impl fmt::Debug for App {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("App").field("name", &self.settings.name).finish_non_exhaustive()
    }
}

/// What one instance did and committed in one run.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Summary {
    /// Transactions committed.
    pub commits: u64,
    /// Elements that came too late for a window or a join.
    pub late: u64,
    /// Records sent to the dead-letter topic.
    pub dead_letters: u64,
    /// Changelog records read to bring local state up to date.
    pub restored: u64,
}
