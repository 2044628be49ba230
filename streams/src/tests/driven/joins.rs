//! The edges of joins, and inputs that cannot meet.

use millstream_log::Postcard;

use super::*;

#[tokio::test]
async fn a_left_join_gives_up_on_a_partner_only_when_the_watermark_has_passed() {
    let bench = Bench::new().await;
    let join = bench.keyed().join_stream(bench.other.keyed(Start::Beginning), ms(0), ms(10));
    let join = join.grace(ms(5)).late_to(bench.show(), Sink::ignore());
    let mut driver =
        bench.start(&bench.app(join.left("j", |l, r| (*l, r.copied())).map(value))).await;
    assert_eq!(bench.feed(&mut driver, &[("a", 1, 100), ("b", 2, 100)]).await, NOTHING);
    driver.advance_watermark(at(115)).await.unwrap();
    driver.pipe(&bench.other, timed(&[("a", 7, 110)])).await.unwrap();
    assert_eq!(bench.shown(&mut driver).await, ["(1, Some(7))"]);
    driver.advance_watermark(at(116)).await.unwrap();
    assert_eq!(bench.shown(&mut driver).await, ["(2, None)"]);
    assert_eq!(
        bench.feed(&mut driver, &[("a", 3, 100)]).await,
        [r#"Keyed { key: "a", value: 3 }"#]
    );

    driver.advance_watermark(at(1000)).await.unwrap();
    assert_eq!(crate::tests::live_entries(&bench.log, "bench-j-changelog").await, 0);
}

#[tokio::test]
async fn a_null_key_matches_nothing_and_is_not_counted() {
    let numbers = |name| {
        Source::from_iter([1, 2])
            .event_time(|_| at(0), ms(0))
            .key_by(name, |&n| (n == 1).then_some(n))
    };
    let join = numbers("left").join_stream(numbers("right"), ms(1), ms(1));
    let pairs = join.outer("both", |l, r| (l.copied(), r.copied())).map(value);
    let mut pairs = pairs.run_with(Sink::collect()).await.unwrap();
    pairs.sort();
    assert_eq!(pairs, [(None, Some(2)), (Some(1), Some(1)), (Some(2), None)]);
    assert_eq!(numbers("n").count_by_key("counts").run_with(Sink::count()).await.unwrap(), 1);
}

#[tokio::test]
async fn a_tombstone_deletes_a_row_and_old_versions_are_dropped() {
    let bench = Bench::new().await;
    let table = bench.other.clone().disorder(ms(10)).table(Start::Beginning);
    let lookup = bench.keyed().join_table(table).as_of(ms(50));
    let mut driver =
        bench.start(&bench.app(lookup.left("rows", |_, row| row.copied()).map(value))).await;
    let mut versions = timed(&[("a", 1, 10), ("a", 2, 20)]);
    versions.push(NewRecord::tombstone("a".into()).timestamp(at(30)));
    driver.pipe(&bench.other, versions).await.unwrap();
    let times = [30, 9, 10, 29, 200, 149].map(|time| ("a", 0, time));
    assert_eq!(
        bench.feed(&mut driver, &times).await,
        ["None", "None", "Some(1)", "Some(2)", "None"]
    );
    assert_eq!(driver.summary().unwrap().late, 1);

    // The deletion stays until the table's own time has passed it.
    driver.pipe(&bench.other, timed(&[("a", 3, 25), ("b", 4, 40), ("b", 5, 40)])).await.unwrap();
    assert_eq!(bench.feed(&mut driver, &[("a", 0, 200)]).await, ["None"]);
    assert_eq!(crate::tests::live_entries(&bench.log, "bench-rows-changelog").await, 1);
}

#[tokio::test]
async fn a_change_of_a_foreign_row_reaches_every_subscriber_and_no_former_one() {
    const ROWS: usize = 3000;
    let bench = Bench::new().await;
    let foreign_key = |number: &i64| Some(number.to_string());
    let join = bench
        .input
        .table(Start::Beginning)
        .join_foreign(bench.other.table(Start::Beginning), foreign_key);
    let mut app = bench.app(join.inner("j", |_, row| *row).map(Update::into_parts));
    let mut driver = bench.start(app.memory_budget(1 << 20)).await;
    driver.pipe(&bench.input, (0..ROWS).map(|key| (key.to_string(), 1))).await.unwrap();
    assert_eq!(bench.shown(&mut driver).await, NOTHING);
    driver.pipe(&bench.other, [("1".to_owned(), 10)]).await.unwrap();
    assert_eq!(bench.shown(&mut driver).await.len(), ROWS);

    assert_eq!(bench.feed(&mut driver, &[("0", 2, 0)]).await, [r#"("0", None)"#]);
    driver.pipe(&bench.other, [NewRecord::tombstone("1".to_owned())]).await.unwrap();
    let deleted = bench.shown(&mut driver).await;
    assert!(deleted.len() == ROWS - 1 && deleted.iter().all(|row| row.ends_with("None)")));
}

#[tokio::test]
async fn a_global_table_is_followed_after_it_is_loaded() {
    let bench = Bench::new().await;
    let join =
        bench.input.values(Start::Beginning).join_global(&bench.other, |n| Some(n.to_string()));
    let mut driver = bench.start(&bench.app(join.left(|_, row| row.copied()))).await;
    assert_eq!(bench.feed(&mut driver, &[("", 1, 0)]).await, ["None"]);
    driver.pipe(&bench.other, [("1".to_owned(), 10)]).await.unwrap();
    assert_eq!(bench.feed(&mut driver, &[("", 1, 0)]).await, ["Some(10)"]);
}

#[tokio::test]
async fn inputs_that_are_not_co_partitioned_are_refused_until_they_are_repartitioned() {
    type Change = fn(&Bench) -> Numbers;
    let cases: [(u32, Change, &str); 3] = [
        (3, |bench| bench.other.clone(), "in has 2 partitions and other has 3"),
        (
            2,
            |bench| bench.log.topic("other", Json).keys(Postcard),
            "written as Text and as Postcard",
        ),
        (
            2,
            |bench| bench.other.clone().round_robin(),
            "that Java's partitioner, murmur2, puts elsewhere",
        ),
    ];
    for (partitions, change, problem) in cases {
        let bench = Bench::new().await;
        let other = change(&bench);
        for (topic, partitions, time) in [(&other, partitions, 1), (&bench.input, 2, 2)] {
            bench
                .log
                .create_topic(NewTopic::new(topic.name()).partitions(partitions))
                .await
                .unwrap();
            let records =
                (0..40).map(move |n| NewRecord::new(n.to_string(), n).timestamp(at(time)));
            Source::from_iter(records).run_with(topic.sink()).await.unwrap();
        }
        let app = |table| {
            bench.app(bench.keyed().join_table(table).inner("rows", |n, row| n == *row).map(value))
        };
        let error = app(other.table(Start::Beginning)).run_to_end(&bench.log).await.unwrap_err();
        let error = error.to_string();
        assert!(error.contains(problem) && error.contains("`repartition`"), "{error}");

        app(other.table(Start::Beginning).repartition("rows"))
            .run_to_end(&bench.log)
            .await
            .unwrap();
        assert_eq!(bench.all_shown().await, ["true"; 40]);
    }
}

#[tokio::test]
async fn a_state_name_that_is_used_twice_is_refused() {
    let bench = Bench::new().await;
    let app = bench.app(bench.keyed().count_by_key("counts").materialize("counts"));
    let error = app.run_to_end(&bench.log).await.unwrap_err();
    assert_eq!(error.to_string(), "counts names state twice; give each its own name");
}

#[tokio::test]
async fn the_topology_prints_as_mermaid() {
    let bench = Bench::new().await;
    let join = bench.keyed().repartition("again").join_table(bench.other.table(Start::Beginning));
    let diagram = bench.app(join.inner("rows", |n, row| n + row)).to_mermaid().unwrap();
    println!("{diagram}");
    for part in ["flowchart", "bench-again-repartition", "join_table", "rows", "other", "out"] {
        assert!(diagram.contains(part), "{diagram}");
    }
}

#[tokio::test]
async fn a_tombstone_without_a_time_deletes_the_newest_version() {
    let bench = Bench::new().await;
    let rows = bench.other.clone().event_time(|&time| at(time), ms(50));
    let lookup = bench.keyed().join_table(rows.table(Start::Beginning)).as_of(ms(1000));
    let mut driver =
        bench.start(&bench.app(lookup.left("rows", |_, row| row.copied()).map(value))).await;
    let mut changes = timed(&[("a", 10, 0), ("a", 100, 0)]);
    changes.push(NewRecord::tombstone("a".into()));
    driver.pipe(&bench.other, changes).await.unwrap();
    assert_eq!(bench.feed(&mut driver, &[("a", 0, 70), ("a", 0, 200)]).await, ["Some(10)", "None"]);
}

#[tokio::test]
async fn the_last_value_of_an_aggregate_is_its_newest_version_whatever_the_disorder() {
    let bench = Bench::new().await;
    let counts = bench.other.clone().disorder(ms(50)).keyed(Start::Beginning).count_by_key("n");
    let lookup = bench.keyed().join_table(counts).as_of(ms(1000));
    let mut driver =
        bench.start(&bench.app(lookup.left("rows", |_, row| row.copied()).map(value))).await;
    driver.pipe(&bench.other, timed(&[("a", 0, 10), ("a", 0, 100), ("a", 0, 60)])).await.unwrap();
    assert_eq!(
        bench.feed(&mut driver, &[("a", 0, 20), ("a", 0, 200)]).await,
        ["Some(1)", "Some(3)"]
    );
}

#[tokio::test]
async fn every_subscriber_gets_a_foreign_change_with_its_event_time() {
    const ROWS: usize = 600;
    let bench = Bench::new().await;
    let [left, right] = [&bench.input, &bench.other].map(|topic| topic.table(Start::Beginning));
    let join = left.join_foreign(right, |number| Some(number.to_string()));
    let mut driver = bench.start(&bench.app(join.inner("j", |_, row| *row))).await;
    let rows = (0..ROWS).map(|key| NewRecord::new(key.to_string(), 1).timestamp(at(5)));
    driver.pipe(&bench.input, rows).await.unwrap();
    driver.pipe(&bench.other, timed(&[("1", 10, 70)])).await.unwrap();
    let results = driver.read(&bench.output).await.unwrap();
    assert_eq!(results.iter().filter(|result| result.timestamp() == at(70)).count(), ROWS);
}

#[tokio::test]
async fn one_time_far_in_the_future_keeps_neither_side_of_a_lookup_waiting() {
    let next_year = Timestamp::now().as_millis() + 365 * 86_400_000;
    for wrong_side in [0, 1] {
        let bench = Bench::new().await;
        let topics = [&bench.input, &bench.other];
        for (side, times) in [[10, 30, 50], [0, 20, 40]].into_iter().enumerate() {
            let mut records = Vec::from(times.map(|time| ("a", time, 0)));
            records.splice(1..1, (side == wrong_side).then_some(("b", next_year, 0)));
            bench.log.create_topic(NewTopic::new(topics[side].name()).partitions(1)).await.unwrap();
            Source::from_iter(timed(&records)).run_with(topics[side].sink()).await.unwrap();
        }
        let [events, rows] = topics.map(|topic| topic.clone().event_time(|&time| at(time), ms(0)));
        let lookup = events.keyed(Start::Beginning).join_table(rows.table(Start::Beginning));
        let app = bench.app(lookup.inner("rows", |event, row| (event, *row)).map(value));
        assert_eq!(bench.run_on(&app, &[]).await, ["(10, 0)", "(30, 20)", "(50, 40)"]);
    }
}

#[tokio::test]
async fn a_lookup_that_would_overtake_the_rows_of_its_table_is_refused() {
    let bench = Bench::new().await;
    let slow = || bench.other.table(Start::Beginning).map_async(4, |row| async { row });
    let app = |table| bench.app(bench.keyed().join_table(table).inner("rows", |_, row| *row));
    let error = app(slow()).to_mermaid().unwrap_err().to_string();
    assert!(error.contains("inside map_async") && error.contains("`repartition`"), "{error}");
    app(slow().repartition("looked-up")).to_mermaid().unwrap();
}
