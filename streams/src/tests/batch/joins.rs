//! Joins of a stream.

use super::*;

const BEFORE_MS: i64 = 50;
const AFTER_MS: i64 = 120;

fn flat(joined: Keyed<u32, Pair>) -> (Pair, Option<u32>) {
    (*joined.value(), Some(*joined.key()))
}

fn near(left: &Event, right: &Event) -> bool {
    left.key == right.key && (-BEFORE_MS..=AFTER_MS).contains(&(right.time - left.time))
}

#[tokio::test(flavor = "multi_thread")]
async fn stream_with_stream() {
    for (keeps_left, keeps_right) in [(false, false), (true, false), (true, true)] {
        let joined = |left: &Input, right: &Input| {
            let join = left.shuffled().join_stream(right.keyed(), ms(BEFORE_MS), ms(AFTER_MS));
            let pairs = match (keeps_left, keeps_right) {
                (false, _) => join.inner("both", |left, right| pair(Some(left), Some(right))),
                (true, false) => join.left("both", |left, right| pair(Some(left), right)),
                (true, true) => join.outer("both", pair),
            };
            pairs.map(flat)
        };
        compare(FINAL, joined, |lefts, rights| {
            let mut pairs = BTreeMap::new();
            for left in lefts {
                let mut partners =
                    Vec::from_iter(rights.iter().filter(|it| near(left, it)).map(Some));
                partners.extend((keeps_left && partners.is_empty()).then_some(None));
                pairs.extend(partners.into_iter().map(|right| (pair(Some(left), right), left.key)));
            }
            let alone = |right: &&Event| keeps_right && !lefts.iter().any(|left| near(left, right));
            pairs.extend(rights.iter().filter(alone).map(|it| (pair(None, Some(it)), it.key)));
            pairs
        })
        .await;
    }
}

/// Each event with its key's row as it was at the event's time.
fn look_up(stream: &[Event], table: &[Event], keeps_left: bool) -> BTreeMap<Pair, u32> {
    let joined = stream.iter().filter_map(|event| {
        let versions = table.iter().filter(|it| it.key == event.key && it.time <= event.time);
        let row = versions.max_by_key(|it| it.time).filter(|it| !it.deletes);
        (keeps_left || row.is_some()).then(|| (pair(Some(event), row), event.key))
    });
    joined.collect()
}

fn finish(
    lookup: TableLookup<Source<Keyed<u32, Event>>, Event>,
    keeps_left: bool,
) -> Source<(Pair, Option<u32>)> {
    let pairs = match keeps_left {
        true => lookup.left("rows", |event, row| pair(Some(&event), row)),
        false => lookup.inner("rows", |event, row| pair(Some(&event), Some(row))),
    };
    pairs.map(flat)
}

/// A table without versions allows no disorder.
#[tokio::test(flavor = "multi_thread")]
async fn stream_with_table() {
    for keeps_left in [false, true] {
        let joined = |left: &Input, right: &Input| {
            finish(left.keyed().join_table(right.table()), keeps_left)
        };
        let batch = |stream: &[Event], table: &[Event]| look_up(stream, table, keeps_left);
        compare(Terms { disorder: 0, ..FINAL }, joined, batch).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn stream_with_table_as_of_its_time() {
    // A join does not wait for versions that are not in the log yet.
    let terms = Terms { lead: (DISORDER_MS / STEP_MS) as u32, ..FINAL };
    for keeps_left in [false, true] {
        let joined = |left: &Input, right: &Input| {
            finish(left.shuffled().join_table(right.table()).as_of(Duration::ZERO), keeps_left)
        };
        compare(terms, joined, |stream, table| look_up(stream, table, keeps_left)).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn stream_in_time_order_with_versions_that_reach_the_log_after_it() {
    let joined = |left: &Input, right: &Input| {
        let stream = left.shuffled().in_time_order("waiting", Duration::ZERO);
        finish(stream.join_table(right.table()).as_of(Duration::ZERO), true)
    };
    compare(FINAL, joined, |stream, table| look_up(stream, table, true)).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn stream_with_global_table() {
    let mut random = Rng::with_seed(1);
    let (stream, table) = (events(&mut random, DISORDER_MS), events(&mut random, DISORDER_MS));
    let key_of = |event: &Event| (!event.deletes).then_some(event.id % (KEYS + 2));
    let rows = rows(&table);
    let pair_of = |event| pair(Some(event), key_of(event).and_then(|key| rows.get(&key)));

    for (keeps_left, partitions) in [(false, [1, 4]), (true, [3, 2])] {
        let log = Log::in_memory().await.unwrap();
        let [left, right] = ["left", "right"].map(|name| Input::topic(&log, name));
        for (topic, partitions) in [&left, &right].into_iter().zip(partitions) {
            log.create_topic(NewTopic::new(topic.name()).partitions(partitions)).await.unwrap();
        }
        let change = |event: Event| match event.deletes {
            true => NewRecord::tombstone(event.key),
            false => NewRecord::new(event.key, event),
        };
        Source::from_iter(table.clone()).map(change).run_with(right.sink()).await.unwrap();
        Source::from_iter(stream.clone()).run_with(left.value_sink()).await.unwrap();

        let join = left.values(Start::Beginning).join_global(&right, key_of);
        let pairs = match keeps_left {
            true => join.left(|event, row| pair(Some(&event), row)),
            false => join.inner(|event, row| pair(Some(&event), Some(row))),
        };
        let results = log.topic("results", Json);
        App::new("trial").add(pairs.to(results.value_sink())).run_to_end(&log).await.unwrap();

        let results = results.values(Start::Beginning.until(Until::End));
        let mut results = results.run_with(Sink::collect()).await.unwrap();
        results.sort();
        let expected = stream.iter().map(pair_of).filter(|(_, row)| keeps_left || row.is_some());
        assert_eq!(results, Vec::from_iter(expected));
    }
}
