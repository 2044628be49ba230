//! One input on both sides of a join, and what comes after a join.

use super::*;

#[tokio::test(flavor = "multi_thread")]
async fn a_stream_with_itself() {
    for is_repartitioned in [false, true] {
        let joined = |input: &Input, _: &Input| {
            let pairs = input.keyed().graph(|graph, events| {
                let [left, mut right] = graph.broadcast(events);
                if is_repartitioned {
                    right = right.repartition("again");
                }
                left.join_stream(right, ms(0), ms(90)).inner("both", |l, r| (l.id, r.id))
            });
            pairs.map(|pair| (*pair.value(), Some(*pair.key())))
        };
        compare(FINAL, joined, |events, _| {
            let pairs =
                events.iter().flat_map(|left| events.iter().map(move |right| (left, right)));
            let near =
                pairs.filter(|(l, r)| l.key == r.key && (0..=90).contains(&(r.time - l.time)));
            near.map(|(left, right)| ((left.id, right.id), left.key)).collect()
        })
        .await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_table_whose_rows_name_each_other() {
    let foreign_key = |event: &Event| Some(event.id % KEYS);
    let joined = |input: &Input, _: &Input| {
        let pairs = input.table().graph(|graph, table| {
            let [left, right] = graph.broadcast(table);
            left.join_foreign(right, foreign_key).left("both", |l, r| pair(Some(l), r))
        });
        pairs.map(Update::into_parts)
    };
    compare(UPDATES, joined, |events, _| {
        let rows = rows(events);
        rows.iter().map(|(&key, row)| (key, pair(Some(row), rows.get(&(row.id % KEYS))))).collect()
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn two_aggregates_of_one_stream() {
    let joined = |input: &Input, _: &Input| {
        let pairs = input.shuffled().graph(|graph, events| {
            let [left, right] = graph.broadcast(events);
            let sums = right.aggregate_by_key("sums", || 0, |sum, event| *sum += event.id);
            left.count_by_key("counts").join(sums).inner("both", |count, sum| (*count, *sum))
        });
        pairs.map(Update::into_parts)
    };
    compare(UPDATES, joined, |events, _| {
        let mut totals = BTreeMap::<u32, (u64, u32)>::new();
        for event in events {
            let (count, sum) = totals.entry(event.key).or_default();
            (*count, *sum) = (*count + 1, *sum + event.id);
        }
        totals
    })
    .await;
}

/// Those without a partner are emitted long after their time, and must not be late then.
#[tokio::test(flavor = "multi_thread")]
async fn windows_of_those_that_a_left_join_gave_up_on() {
    let counted = |left: &Input, right: &Input| {
        let join = left.keyed().join_stream(right.keyed(), ms(0), ms(400));
        let alone = join.left("both", |_, right| right.is_none()).filter(|it| *it.value());
        let all = alone.map(|_| ()).key_by("all", |()| 0);
        let counts = all.window(Tumbling::of(ms(100))).on_close().count("counts");
        counts.map(|count| (count.key().start().as_millis(), count.value().copied()))
    };
    compare(FINAL, counted, |lefts, rights| {
        let near = |l: &Event, r: &Event| l.key == r.key && (0..=400).contains(&(r.time - l.time));
        let mut counts = BTreeMap::new();
        for left in lefts.iter().filter(|left| !rights.iter().any(|right| near(left, right))) {
            *counts.entry(left.time / 100 * 100).or_insert(0) += 1;
        }
        counts
    })
    .await;
}
