//! A log, a topic of numbers in it, and ways to see what streams do with them.

use std::fmt::Debug;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use millstream_core::{BoxError, Error, ErrorKind, Sink, Source};
use millstream_log::*;
use parking_lot::Mutex;

pub(crate) type Outcome<T = ()> = Result<T, BoxError>;
pub(crate) type Numbers = Topic<(), u64>;

const KAFKA_DEADLINE: Duration = Duration::from_secs(120);
const VIRTUAL_DEADLINE: Duration = Duration::from_secs(1200);

pub(crate) struct Fixture {
    pub(crate) log: Log,
    /// The name of the test's topic and of its group, and the start of any other name.
    pub(crate) name: String,
    deadline: Duration,
}

impl Fixture {
    pub(crate) fn on(log: Log) -> Self {
        Self { log, name: "t".into(), deadline: VIRTUAL_DEADLINE }
    }

    pub(crate) async fn in_memory() -> Self {
        Self::on(Log::in_memory().await.unwrap())
    }

    pub(crate) async fn kafka() -> Self {
        let address = std::env::var("MILLSTREAM_TEST_KAFKA").expect("set MILLSTREAM_TEST_KAFKA");
        let (log, name) = (Log::open(&address).await.unwrap(), fastrand::u64(..));
        Self { log, name: format!("topics-{name:016x}"), deadline: KAFKA_DEADLINE }
    }

    pub(crate) async fn run(self, test: impl AsyncFnOnce(Self) -> Outcome) {
        tokio::time::timeout(self.deadline, test(self)).await.expect("the test hangs").unwrap();
    }

    pub(crate) fn topic(&self) -> Numbers {
        self.log.topic(&self.name, Json)
    }

    /// The test's topic, with `numbers` in it as [`append`] puts them.
    pub(crate) async fn numbers(&self, partitions: u32, numbers: Range<u64>) -> Outcome<Numbers> {
        self.numbers_in(&self.name, partitions, numbers).await
    }

    pub(crate) async fn numbers_in(
        &self,
        name: &str,
        partitions: u32,
        numbers: Range<u64>,
    ) -> Outcome<Numbers> {
        let settings = NewTopic::new(name).partitions(partitions).config("retention.ms", -1);
        self.log.create_topic(settings).await?;
        let topic = self.log.topic(name, Json);
        append(&topic, numbers).await?;
        Ok(topic)
    }

    /// Options for a member of the test's group.
    pub(crate) fn member(&self) -> ReadOptions {
        Start::Beginning.group(&self.name)
    }

    /// Where the test's group would resume.
    pub(crate) async fn committed(&self) -> Outcome<Cursor> {
        Ok(self.topic().cursor(self.member()).await?)
    }
}

/// The timestamp that [`append`] gives a number.
pub(crate) fn time_of(number: u64) -> Timestamp {
    Timestamp::from_millis(1_500_000_000_000) + Duration::from_secs(number)
}

/// Deals numbers out like cards: counting from 0, `n` is at offset `n / count` of `n % count`.
pub(crate) async fn append(topic: &Numbers, numbers: Range<u64>) -> Result<(), Error> {
    let deal = |_: Option<&()>, n: Option<&u64>, count| (n.unwrap() % u64::from(count)) as u32;
    let records = Source::from_iter(numbers).map(|n| NewRecord::value(n).timestamp(time_of(n)));
    records.run_with(topic.clone().partition_by(deal).sink()).await
}

pub(crate) fn cursor(text: &str) -> Cursor {
    text.parse().unwrap()
}

pub(crate) fn to_end(options: impl Into<ReadOptions>) -> ReadOptions {
    options.into().until(Until::End)
}

pub(crate) async fn collect<T: Send + 'static>(source: Source<T>) -> Result<Vec<T>, Error> {
    source.run_with(Sink::collect()).await
}

/// What a finite source emits, in ascending order.
pub(crate) async fn sorted(source: Source<u64>) -> Result<Vec<u64>, Error> {
    let seen = Seen::default();
    source.run_with(seen.sink()).await?;
    Ok(seen.sorted())
}

#[track_caller]
pub(crate) fn assert_fails<T: Debug>(result: Result<T, Error>, kind: ErrorKind, text: &str) {
    let error = result.expect_err(text);
    assert!(
        error.kind() == kind && error.to_string().contains(text),
        "{:?}: {error}",
        error.kind()
    );
}

/// Waits for a condition. The test's deadline bounds it.
pub(crate) async fn eventually(mut holds: impl AsyncFnMut() -> Outcome<bool>) -> Outcome {
    while !holds().await? {
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    Ok(())
}

/// The numbers that have reached a sink.
#[derive(Clone, Default)]
pub(crate) struct Seen(Arc<Mutex<Vec<u64>>>);

impl Seen {
    pub(crate) fn add(&self, number: u64) {
        self.0.lock().push(number);
    }

    pub(crate) fn sink(&self) -> Sink<u64> {
        self.slow_sink(Duration::ZERO)
    }

    /// A sink that spends `delay` on each number before it counts as seen.
    pub(crate) fn slow_sink(&self, delay: Duration) -> Sink<u64> {
        let seen = self.clone();
        Sink::for_each_async(1, move |number| {
            let seen = seen.clone();
            async move {
                if !delay.is_zero() {
                    tokio::time::sleep(delay).await;
                }
                seen.add(number);
            }
        })
    }

    pub(crate) fn len(&self) -> usize {
        self.0.lock().len()
    }

    pub(crate) fn sorted(&self) -> Vec<u64> {
        let mut numbers = self.0.lock().clone();
        numbers.sort_unstable();
        numbers
    }

    pub(crate) async fn wait_for(&self, count: usize) -> Outcome {
        eventually(async || Ok(self.len() >= count)).await
    }
}
