//! Running apps: sharing out their tasks, upgrading them, and working on them from outside.

mod replay;
mod stalls;
mod standbys;
mod upgrades;

use std::collections::BTreeMap;
use std::time::Duration;

use millstream_control::{AppControl, AppDescription, AppState};
use millstream_core::{Error, Sink, Source};
use millstream_log::{Json, Keyed, Log, NewTopic, Start, Timestamp, Topic, Until};
use serde::{Deserialize, Serialize};
use tempfile::TempDir;
use tokio::sync::oneshot;
use tokio::task::JoinHandle;
use tokio::time::{Instant, interval};

use crate::{App, KeyedOperators, StreamOperators, Summary, Tumbling, Windowed};

const PATIENCE: Duration = Duration::from_secs(60);

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Sale {
    number: u32,
    item: u32,
}

/// How many of each item were sold.
type Totals = BTreeMap<u32, u64>;

/// Sales in, and a table of totals out. All its names start alike, so that it can share a cluster.
struct Shop {
    log: Log,
    name: String,
    sales: Topic<(), Sale>,
    totals: Topic<Windowed<u32>, u64>,
    control: AppControl,
    state: TempDir,
}

impl Shop {
    async fn new(partitions: u32) -> Self {
        Self::on(Log::in_memory().await.unwrap(), "shop", partitions).await
    }

    async fn on(log: Log, name: &str, partitions: u32) -> Self {
        let (sales, totals) = (format!("{name}.sales"), format!("{name}.totals"));
        log.create_topic(NewTopic::new(&sales).partitions(partitions)).await.unwrap();
        let table = NewTopic::new(&totals).partitions(2).config("cleanup.policy", "compact");
        log.create_topic(table).await.unwrap();
        // They all fall in one window, which stays open.
        let time = |sale: &Sale| Timestamp::from_millis(sale.number.into());
        Self {
            sales: log.topic(&sales, Json).event_time(time, Duration::ZERO).round_robin(),
            totals: log.topic(&totals, Json).keys(Json),
            control: AppControl::new(&log, name),
            name: name.into(),
            state: tempfile::tempdir().unwrap(),
            log,
        }
    }

    async fn sell(&self, sales: &[Sale]) {
        Source::from_iter(sales.to_vec()).run_with(self.sales.value_sink()).await.unwrap();
    }

    fn empty_app(&self) -> App {
        let mut app = App::new(&self.name);
        app.state_directory(self.state.path());
        app
    }

    fn app(&self) -> App {
        self.app_with(|sales| sales)
    }

    /// The app, with something done to its input first.
    fn app_with(&self, prepare: impl FnOnce(Source<Sale>) -> Source<Sale>) -> App {
        self.app_named(prepare, "by-item", "sold")
    }

    fn app_named(
        &self,
        prepare: impl FnOnce(Source<Sale>) -> Source<Sale>,
        key_by: &str,
        state: &str,
    ) -> App {
        let by_item = prepare(self.sales.values(Start::Beginning)).key_by(key_by, |sale| sale.item);
        let sold = by_item.window(Tumbling::hours(1)).aggregate(state, || 0, |sold, _| *sold += 1);
        let mut app = self.empty_app();
        app.add(sold.to(self.totals.sink()));
        app
    }

    /// Runs a version of the app that repartitions all its input, and counts none of it.
    async fn leave_a_backlog(&self) {
        let by_item = self.sales.values(Start::Beginning).key_by("by-item", |sale| sale.item);
        let stuck: Source<Keyed<u32, Sale>> = by_item.try_map(|_| Err(service_down().into()));
        let sold = stuck.window(Tumbling::hours(1));
        let mut app = self.empty_app();
        app.add(sold.aggregate("sold", || 0, |sold, _| *sold += 1).to(self.totals.sink()));
        let instance = self.start(&app);
        let is_repartitioned = |app: &AppDescription| {
            let mut upstream = app.tasks.iter().filter(|task| task.section == 0);
            app.state == AppState::Stalled && upstream.all(|task| task.inputs[0].lag == Some(0))
        };
        self.wait_for(is_repartitioned).await;
        instance.stop().await;
    }

    async fn run_to_end(&self, app: &App) -> Summary {
        app.run_to_end(&self.log).await.unwrap()
    }

    fn start(&self, app: &App) -> Instance {
        let (app, log, (stop, stopped)) = (app.clone(), self.log.clone(), oneshot::channel());
        Instance { run: tokio::spawn(async move { app.run_until(&log, stopped).await }), stop }
    }

    /// The output topic as a table.
    async fn table(&self) -> Totals {
        let records = self.totals.records(Start::Beginning.until(Until::End));
        let mut table = Totals::new();
        for record in records.run_with(Sink::collect()).await.unwrap() {
            let item = *record.key().unwrap().key();
            match record.value() {
                Some(&sold) => table.insert(item, sold),
                None => table.remove(&item),
            };
        }
        table
    }

    async fn wait_for(&self, is_so: impl Fn(&AppDescription) -> bool) -> AppDescription {
        let (began, mut looks) = (Instant::now(), interval(Duration::from_millis(20)));
        loop {
            looks.tick().await;
            match self.control.describe().await {
                Ok(app) if !app.tasks.is_empty() && is_so(&app) => return app,
                other => assert!(began.elapsed() < PATIENCE, "still {other:#?}"),
            }
        }
    }

    async fn wait_until_caught_up(&self) {
        // One look can fall between the commits of two sections.
        for _ in 0..2 {
            self.wait_for(|app| app.lag == 0).await;
        }
    }

    /// Where each topic ends, which shows whether anything was written.
    async fn ends(&self) -> BTreeMap<String, u64> {
        let mut ends = BTreeMap::new();
        for topic in self.log.list_topics().await.unwrap() {
            let partitions = self.log.describe_topic(&topic).await.unwrap().partitions;
            ends.insert(topic, partitions.iter().map(|it| it.offsets.clone().unwrap().end).sum());
        }
        ends
    }
}

struct Instance {
    run: JoinHandle<Result<Summary, Error>>,
    stop: oneshot::Sender<()>,
}

impl Instance {
    async fn stop(self) -> Summary {
        drop(self.stop);
        self.run.await.unwrap().unwrap()
    }

    async fn crash(self) {
        self.run.abort();
        assert!(self.run.await.unwrap_err().is_cancelled());
    }
}

fn service_down() -> Error {
    Error::new(millstream_core::ErrorKind::Unavailable, "the price service is down")
}

fn sales(numbers: std::ops::Range<u32>, items: u32) -> Vec<Sale> {
    numbers.map(|number| Sale { number, item: number % items }).collect()
}

fn totals_of(sales: &[Sale]) -> Totals {
    let mut totals = Totals::new();
    sales.iter().for_each(|sale| *totals.entry(sale.item).or_default() += 1);
    totals
}

#[track_caller]
fn assert_says<T: std::fmt::Debug>(result: Result<T, Error>, text: &str) {
    let error = result.unwrap_err().to_string();
    assert!(error.contains(text), "{error}");
}
