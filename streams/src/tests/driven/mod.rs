//! Small apps, step by step under the test driver.

mod failures;
mod formats;
mod joins;
mod process;
mod stored;
mod time;

use std::time::Duration;

use millstream_core::{ErrorKind, Sink, Source};
use millstream_log::{
    Json, Keyed, Log, NewRecord, NewTopic, Start, Text, Timestamp, Topic, Update,
};
use tempfile::TempDir;

use crate::*;

type Numbers = Topic<String, i64>;

/// An app from the topics `in` and `other` to `out`, all of numbers under short keys.
struct Bench {
    log: Log,
    input: Numbers,
    other: Numbers,
    output: Topic<String, String>,
}

fn at(millis: i64) -> Timestamp {
    Timestamp::from_millis(millis)
}

fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

/// Records of a key, a value and a time.
fn timed(records: &[(&str, i64, i64)]) -> Vec<NewRecord<String, i64>> {
    let record = |&(key, value, time): &(&str, _, _)| {
        NewRecord::new(key.to_owned(), value).timestamp(at(time))
    };
    records.iter().map(record).collect()
}

impl Bench {
    async fn new() -> Self {
        let log = Log::in_memory().await.unwrap();
        let [input, other] = ["in", "other"].map(|name| log.topic(name, Json).keys(Text));
        log.create_topic(NewTopic::new("out").partitions(1)).await.unwrap();
        Self { input, other, output: log.topic("out", Text).keys(Text), log }
    }

    fn keyed(&self) -> Source<Keyed<String, i64>> {
        self.input.keyed(Start::Beginning)
    }

    /// Writes each element to `out` as its debug text.
    fn show<T: std::fmt::Debug + Send + 'static>(&self) -> Sink<T> {
        millstream_core::Flow::new().map(|it: T| format!("{it:?}")).to(self.output.value_sink())
    }

    fn app<T: std::fmt::Debug + Send + 'static>(&self, results: Source<T>) -> App {
        let mut app = App::new("bench");
        app.add(results.to(self.show()));
        app
    }

    async fn start(&self, app: &App) -> TestDriver {
        TestDriver::start(app, &self.log).await.unwrap()
    }

    /// What has come to `out` since the last call.
    async fn shown(&self, driver: &mut TestDriver) -> Vec<String> {
        let records = driver.read(&self.output).await.unwrap();
        records.into_iter().map(|record| record.into_value().unwrap()).collect()
    }

    async fn feed(&self, driver: &mut TestDriver, records: &[(&str, i64, i64)]) -> Vec<String> {
        driver.pipe(&self.input, timed(records)).await.unwrap();
        self.shown(driver).await
    }

    /// Appends to `in`, runs to its end with no local state from before, and gives all of `out`.
    async fn run_on(&self, app: &App, records: &[(&str, i64, i64)]) -> Vec<String> {
        self.log.ensure_topic(NewTopic::new("in").partitions(1)).await.unwrap();
        Source::from_iter(timed(records)).run_with(self.input.sink()).await.unwrap();
        let state = TempDir::new().unwrap();
        app.clone().state_directory(state.path()).run_to_end(&self.log).await.unwrap();
        self.all_shown().await
    }

    async fn all_shown(&self) -> Vec<String> {
        let all = self.output.values(Start::Beginning.until(millstream_log::Until::End));
        all.run_with(Sink::collect()).await.unwrap()
    }
}

const NOTHING: [&str; 0] = [];

fn value<K, V>(element: Keyed<K, V>) -> V {
    element.into_parts().1
}

fn extent<V>(window: Update<Windowed<String>, V>) -> (i64, i64, Option<V>) {
    let (window, value) = window.into_parts();
    (window.start().as_millis(), window.end().as_millis(), value)
}
