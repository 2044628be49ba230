//! Each operator beside a plain batch computation of the same result, on seeded input. `SEEDS=50`
//! tries more of them.

mod diamonds;
mod joins;
mod tables;
mod windows;

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::time::Duration;

use fastrand::Rng;
use millstream_core::{Sink, Source};
use millstream_log::{
    Json, Keyed, Log, NewRecord, NewTopic, Start, Timestamp, Topic, Until, Update,
};
use serde::{Deserialize, Serialize};

use crate::*;

const EVENTS: u32 = 300;
const KEYS: u32 = 12;
const STEP_MS: i64 = 10;
const DISORDER_MS: i64 = 300;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct Event {
    id: u32,
    key: u32,
    time: i64,
    /// In a table, it deletes its key's row.
    deletes: bool,
}

/// The ids of the events that met in a join.
type Pair = (Option<u32>, Option<u32>);

fn pair(left: Option<&Event>, right: Option<&Event>) -> Pair {
    (left.map(|event| event.id), right.map(|event| event.id))
}

fn ms(millis: i64) -> Duration {
    Duration::from_millis(millis.unsigned_abs())
}

/// Times are coarse, so that ties and the edges of windows are common.
fn events(random: &mut Rng, disorder: i64) -> Vec<Event> {
    let event = |id| Event {
        id,
        key: random.u32(..KEYS),
        time: DISORDER_MS + STEP_MS * (i64::from(id) - random.i64(0..=disorder / STEP_MS)),
        deletes: random.u8(..5) == 0,
    };
    (0..EVENTS).map(event).collect()
}

/// The last value of each key that is not deleted.
fn rows(events: &[Event]) -> BTreeMap<u32, Event> {
    let mut rows = BTreeMap::from_iter(events.iter().map(|event| (event.key, *event)));
    rows.retain(|_, event| !event.deletes);
    rows
}

/// One input, to be read in the way that an operator needs.
enum Input {
    Plain(Vec<Event>),
    /// With a number that decides where its readers pause.
    Topic(Topic<u32, Event>, u64),
}

impl Input {
    fn topic(log: &Log, name: &str) -> Topic<u32, Event> {
        log.topic(name, Json).keys(Json).disorder(ms(DISORDER_MS))
    }

    /// In the partitions that it came in.
    fn keyed(&self) -> Source<Keyed<u32, Event>> {
        match self {
            Self::Plain(events) => Source::from_iter(events.clone())
                .event_time(|event| Timestamp::from_millis(event.time), ms(DISORDER_MS))
                .key_by("plain", |event| event.key),
            Self::Topic(topic, _) => topic.keyed(Start::Beginning),
        }
    }

    /// Through a repartition, whose senders go at different speeds.
    fn shuffled(&self) -> Source<Keyed<u32, Event>> {
        let Self::Topic(topic, pauses) = self else { return self.keyed() };
        let pauses = *pauses;
        let slow = topic.values(Start::Beginning).map_async(4, move |event| async move {
            if (u64::from(event.id) + pauses).is_multiple_of(61) {
                tokio::time::sleep(Duration::from_millis(pauses % 8)).await;
            }
            event
        });
        slow.key_by(&format!("{}-by-key", topic.name()), |event| event.key)
    }

    fn table(&self) -> Source<Update<u32, Event>> {
        self.keyed().map(|event| Update::from(event).filter(|event| !event.deletes))
    }
}

/// What an operator's results depend on.
#[derive(Clone, Copy)]
struct Terms {
    disorder: i64,
    /// Whether each key of the result is emitted only once.
    is_final: bool,
    /// How many events the right input is ahead of the left by, when the app is stopped.
    lead: u32,
}

const UPDATES: Terms = Terms { disorder: DISORDER_MS, is_final: false, lead: 0 };
const FINAL: Terms = Terms { is_final: true, ..UPDATES };

/// Runs `pipeline` as a plain stream and as an app, and compares what it leaves with `batch`.
async fn compare<K: Key + Ord + Debug + Sync, V: Stored + PartialEq + Debug>(
    terms: Terms,
    pipeline: impl Fn(&Input, &Input) -> Source<(K, Option<V>)>,
    batch: impl Fn(&[Event], &[Event]) -> BTreeMap<K, V>,
) {
    let seeds = std::env::var("SEEDS").map_or(2, |seeds| seeds.parse().unwrap());
    for seed in 0..seeds {
        let mut random = Rng::with_seed(seed);
        let sides = [(); 2].map(|()| events(&mut random, terms.disorder));
        let expected = batch(&sides[0], &sides[1]);
        assert!(!expected.is_empty(), "seed {seed} tests nothing");

        let [left, right] = sides.clone().map(Input::Plain);
        let plain = pipeline(&left, &right).run_with(Sink::collect()).await.unwrap();
        assert_same(plain, &expected, terms, &format!("in memory, seed {seed}"));
        let in_app = run_app(&mut random, &sides, terms, &pipeline).await;
        assert_same(in_app, &expected, terms, &format!("in an app, seed {seed}"));
    }
}

async fn run_app<K: Key + Sync, V: Stored>(
    random: &mut Rng,
    sides: &[Vec<Event>; 2],
    terms: Terms,
    pipeline: impl Fn(&Input, &Input) -> Source<(K, Option<V>)>,
) -> Vec<(K, Option<V>)> {
    let (log, partitions) = (Log::in_memory().await.unwrap(), random.u32(1..=5));
    let topics = ["left", "right"].map(|name| Input::topic(&log, name));
    for topic in &topics {
        log.create_topic(NewTopic::new(topic.name()).partitions(partitions)).await.unwrap();
    }
    let [left, right] = topics.clone().map(|topic| Input::Topic(topic, random.u64(..1000)));
    let results: Topic<K, (K, Option<V>)> = log.topic("results", Json).keys(Json);
    let (mut app, state) = (App::new("trial"), tempfile::tempdir().unwrap());
    app.add(pipeline(&left, &right).map(|result| (result.0.clone(), result)).to(results.sink()));
    app.commit_interval(Duration::from_millis(random.u64(0..10))).memory_budget(1 << 20);
    if random.bool() {
        app.state_directory(state.path());
    }

    let mut sent = [0, 0];
    for end in [random.u32(..EVENTS), EVENTS] {
        for (side, end) in [end, EVENTS.min(end + terms.lead)].into_iter().enumerate() {
            let unsent = &sides[side][sent[side]..end as usize];
            let records = Vec::from_iter(unsent.iter().map(|&event| {
                NewRecord::new(event.key, event).timestamp(Timestamp::from_millis(event.time))
            }));
            Source::from_iter(records).run_with(topics[side].sink()).await.unwrap();
            sent[side] = end as usize;
        }
        let run = if end < EVENTS { app.run_to_end(&log).await } else { app.drain(&log).await };
        assert_eq!(run.unwrap().late, 0);
    }
    results.values(Start::Beginning.until(Until::End)).run_with(Sink::collect()).await.unwrap()
}

fn assert_same<K: Ord + Debug, V: PartialEq + Debug>(
    emitted: Vec<(K, Option<V>)>,
    expected: &BTreeMap<K, V>,
    terms: Terms,
    place: &str,
) {
    let count = emitted.len();
    let latest = BTreeMap::from_iter(emitted);
    for key in latest.keys().chain(expected.keys()) {
        let value = latest.get(key).and_then(Option::as_ref);
        assert_eq!(value, expected.get(key), "for {key:?}, {place}");
    }
    if terms.is_final {
        assert_eq!(count, expected.len(), "results are repeated, {place}");
    }
}
