//! Aggregates without windows, and joins of tables.

use super::*;

#[tokio::test(flavor = "multi_thread")]
async fn counts_and_reductions() {
    let of_key =
        |events: &[Event], key| Vec::from_iter(events.iter().copied().filter(|it| it.key == key));
    compare(
        UPDATES,
        |input, _| input.shuffled().count_by_key("counts").map(Update::into_parts),
        |events, _| (0..KEYS).map(|key| (key, of_key(events, key).len() as u64)).collect(),
    )
    .await;
    let ids = |input: &Input| input.shuffled().map(|event| event.map_value(|event| event.id));
    compare(
        UPDATES,
        |input, _| ids(input).reduce_by_key("sums", |a, b| a + b).map(Update::into_parts),
        |events, _| {
            (0..KEYS).map(|key| (key, of_key(events, key).iter().map(|it| it.id).sum())).collect()
        },
    )
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_regrouped_table_takes_back_what_its_rows_added() {
    let sums = |input: &Input, _: &Input| {
        let groups = input.table().regroup("by-id", |_, event| (event.id % 9, event.id));
        let sums = groups.aggregate("sums", || 0, |sum, id| *sum += id, |sum, id| *sum -= id);
        sums.map(Update::into_parts)
    };
    compare(UPDATES, sums, |events, _| {
        let mut sums = BTreeMap::new();
        rows(events).values().for_each(|event| *sums.entry(event.id % 9).or_insert(0) += event.id);
        sums
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn deduplication_keeps_the_first_of_those_that_are_close() {
    let kept = |input: &Input, _: &Input| {
        input.keyed().deduplicate("seen", ms(150)).map(|it| (it.value().id, Some(*it.key())))
    };
    compare(FINAL, kept, |events, _| {
        let mut kept = Vec::<Event>::new();
        for event in events {
            if !kept.iter().any(|it| it.key == event.key && (it.time - event.time).abs() < 150) {
                kept.push(*event);
            }
        }
        kept.iter().map(|event| (event.id, event.key)).collect()
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn table_with_table() {
    for (keeps_left, keeps_right) in [(false, false), (true, false), (true, true)] {
        let joined = |left: &Input, right: &Input| {
            let join = left.table().join(right.table().repartition("right-again"));
            let pairs = match (keeps_left, keeps_right) {
                (false, _) => join.inner("both", |left, right| pair(Some(left), Some(right))),
                (true, false) => join.left("both", |left, right| pair(Some(left), right)),
                (true, true) => join.outer("both", pair),
            };
            pairs.map(Update::into_parts)
        };
        compare(UPDATES, joined, |lefts, rights| {
            let (lefts, rights) = (rows(lefts), rows(rights));
            let pairs = (0..KEYS).map(|key| (key, pair(lefts.get(&key), rights.get(&key))));
            let is_kept = |(_, pair): &(u32, Pair)| match pair {
                (Some(_), right) => keeps_left || right.is_some(),
                (None, right) => keeps_right && right.is_some(),
            };
            pairs.filter(is_kept).collect()
        })
        .await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn table_with_the_table_of_its_foreign_keys() {
    let foreign_key = |event: &Event| (!event.id.is_multiple_of(7)).then_some(event.id % 5 * 3);
    for keeps_left in [false, true] {
        let joined = |left: &Input, right: &Input| {
            let join = left.table().join_foreign(right.table(), foreign_key);
            let pairs = match keeps_left {
                true => join.left("both", |left, right| pair(Some(left), right)),
                false => join.inner("both", |left, right| pair(Some(left), Some(right))),
            };
            pairs.map(Update::into_parts)
        };
        compare(UPDATES, joined, |lefts, rights| {
            let (lefts, rights) = (rows(lefts), rows(rights));
            let pairs = lefts.iter().map(|(&key, left)| {
                (key, pair(Some(left), foreign_key(left).and_then(|key| rights.get(&key))))
            });
            pairs.filter(|(_, (_, right))| keeps_left || right.is_some()).collect()
        })
        .await;
    }
}
