//! Closing, lateness and times that are wrong.

use super::*;

const DAY_MS: i64 = 86_400_000;

#[tokio::test]
async fn a_window_closes_once_after_its_grace_and_later_elements_go_to_the_side() {
    let bench = Bench::new().await;
    let windows = bench.keyed().window(Tumbling::of(ms(100)).grace(ms(20))).on_close();
    let sums = windows.late_to(bench.other.sink()).reduce("sums", |a, b| a + b);
    let mut driver = bench.start(&bench.app(sums.map(extent))).await;

    assert_eq!(
        bench.feed(&mut driver, &[("a", 1, 10), ("a", 2, 119), ("a", 4, 99)]).await,
        NOTHING
    );
    assert_eq!(
        bench.feed(&mut driver, &[("b", 8, 120), ("a", 16, 99)]).await,
        ["(0, 100, Some(5))"]
    );
    let late = driver.read(&bench.other).await.unwrap();
    assert!(matches!(&late[..], [it] if it.value() == Some(&16) && it.timestamp() == at(99)));
    assert_eq!(driver.summary().unwrap().late, 1);

    driver.advance_watermark(at(220)).await.unwrap();
    assert_eq!(bench.shown(&mut driver).await, ["(100, 200, Some(2))", "(100, 200, Some(8))"]);
}

#[tokio::test]
async fn an_element_counts_in_those_of_its_windows_that_are_still_open() {
    let bench = Bench::new().await;
    let counts = bench.keyed().window(Hopping::of(ms(100), ms(50))).on_close().count("counts");
    let mut driver = bench.start(&bench.app(counts.map(extent))).await;
    assert_eq!(bench.feed(&mut driver, &[("a", 0, 100), ("a", 0, 60)]).await, NOTHING);
    driver.advance_watermark(at(200)).await.unwrap();
    assert_eq!(bench.shown(&mut driver).await, ["(50, 150, Some(2))", "(100, 200, Some(1))"]);
    assert_eq!(driver.summary().unwrap().late, 1);
}

#[tokio::test]
async fn sessions_that_merge_are_retracted() {
    let bench = Bench::new().await;
    let counts = bench.keyed().window(Session::with_gap(ms(10)).grace(ms(100))).count("visits");
    let mut driver = bench.start(&bench.app(counts.map(extent))).await;
    let apart = bench.feed(&mut driver, &[("a", 0, 100), ("a", 0, 120)]).await;
    assert_eq!(apart, ["(100, 100, Some(1))", "(120, 120, Some(1))"]);
    let merged = bench.feed(&mut driver, &[("a", 0, 110)]).await;
    assert_eq!(merged, ["(100, 100, None)", "(120, 120, None)", "(100, 120, Some(3))"]);
}

#[tokio::test]
async fn elements_are_put_in_order_of_time_and_a_late_one_passes_at_once() {
    let bench = Bench::new().await;
    let mut driver =
        bench.start(&bench.app(bench.keyed().in_time_order("s", ms(10)).map(value))).await;
    let records = [("a", 1, 20), ("b", 2, 10), ("a", 3, 15), ("b", 4, 15)];
    assert_eq!(bench.feed(&mut driver, &records).await, NOTHING);
    assert_eq!(bench.feed(&mut driver, &[("a", 5, 30)]).await, ["2", "3", "4"]);
    assert_eq!(bench.feed(&mut driver, &[("a", 6, 20), ("a", 7, 19)]).await, ["7"]);
    driver.advance_watermark(at(41)).await.unwrap();
    assert_eq!(bench.shown(&mut driver).await, ["1", "6", "5"]);
}

#[tokio::test]
async fn one_time_far_in_the_future_makes_nothing_late_even_across_a_restart() {
    let next_year = Timestamp::now().as_millis() + 365 * DAY_MS;
    for wrong in [400 * DAY_MS, next_year] {
        let bench = Bench::new().await;
        let input = bench.input.clone().event_time(|&time| at(time), Duration::ZERO);
        let counts = input.keyed(Start::Beginning).window(Tumbling::of(ms(100))).on_close();
        let app = bench.app(counts.count("counts").map(extent));
        assert_eq!(bench.run_on(&app, &[("a", 1, 0), ("a", wrong, 0)]).await, NOTHING);
        assert_eq!(bench.run_on(&app, &[("a", 2, 0), ("a", 100, 0)]).await, ["(0, 100, Some(2))"]);
    }
}

#[tokio::test]
async fn only_a_drain_closes_the_last_window() {
    let bench = Bench::new().await;
    let app =
        bench.app(bench.keyed().window(Sliding::of(ms(10))).on_close().count("n").map(extent));
    assert_eq!(bench.run_on(&app, &[("a", 0, 50)]).await, NOTHING);
    for _ in 0..2 {
        app.drain(&bench.log).await.unwrap();
        assert_eq!(bench.all_shown().await, ["(40, 50, Some(1))"]);
    }
}

#[tokio::test]
async fn more_windows_than_one_commit_holds_close_together() {
    let bench = Bench::new().await;
    let mut app = bench.app(bench.keyed().window(Session::with_gap(ms(5))).on_close().count("n"));
    let mut driver = bench.start(app.memory_budget(1 << 20)).await;
    let records = (0..3000).map(|key| NewRecord::new(key.to_string(), 0).timestamp(at(1)));
    driver.pipe(&bench.input, records).await.unwrap();
    driver.advance_watermark(at(7)).await.unwrap();
    assert_eq!(bench.shown(&mut driver).await.len(), 3000);
}

#[tokio::test]
async fn a_partition_that_is_ahead_does_not_make_deduplication_forget_for_one_that_is_behind() {
    let bench = Bench::new().await;
    bench.log.create_topic(NewTopic::new("in").partitions(2)).await.unwrap();
    let firsts = bench.input.values(Start::Beginning).key_by("by-id", |_| 1);
    let mut driver = bench.start(&bench.app(firsts.deduplicate("seen", ms(50)).map(value))).await;
    for (partition, time) in [(0, 100), (0, 1000), (0, 2000), (1, 101)] {
        let record = NewRecord::value(time).timestamp(at(time)).partition(partition);
        driver.pipe(&bench.input, [record]).await.unwrap();
    }
    assert_eq!(bench.shown(&mut driver).await, ["100", "1000", "2000"]);
}

#[tokio::test]
async fn a_longer_grace_reopens_no_window() {
    let bench = Bench::new().await;
    let app = |grace| {
        let windows = bench.keyed().window(Tumbling::of(ms(100)).grace(ms(grace))).on_close();
        bench.app(windows.count("counts").map(extent))
    };
    let first = "(0, 100, Some(2))";
    assert_eq!(bench.run_on(&app(0), &[("a", 0, 1), ("a", 0, 2), ("a", 0, 150)]).await, [first]);
    let records = [("a", 0, 3), ("a", 0, 650), ("a", 0, 160), ("a", 0, 700)];
    assert_eq!(bench.run_on(&app(500), &records).await, [first, "(100, 200, Some(2))"]);
}

#[tokio::test]
async fn a_clock_timer_gives_its_outputs_a_time_before_there_is_a_watermark() {
    let bench = Bench::new().await;
    bench.log.create_topic(NewTopic::new("in").partitions(2)).await.unwrap();
    let alarms = bench.keyed().repartition("again").process_with_timers(
        "alarms",
        (),
        |cx, (), _| {
            cx.set_timer(Timer::clock_time(at(250)));
            Ok(())
        },
        |cx, (), _| {
            cx.emit(());
            Ok(())
        },
    );
    let counts = alarms.window(Tumbling::of(ms(100))).count("counts");
    let mut driver = bench.start(&bench.app(counts.map(extent))).await;
    assert_eq!(bench.feed(&mut driver, &[("a", 0, 1)]).await, NOTHING);
    driver.advance_clock(ms(250)).await.unwrap();
    assert_eq!(bench.shown(&mut driver).await, ["(200, 300, Some(1))"]);
}

#[tokio::test]
async fn a_run_that_stopped_amid_closing_windows_is_finished_by_the_next_version() {
    for keeps_windows in [true, false] {
        let bench = Bench::new().await;
        let app = |fails_at: Option<&'static str>| {
            let counts = bench.keyed().window(Session::with_gap(ms(5))).on_close().count("n");
            let mut app = bench.app(counts.map(move |count| {
                assert_ne!(Some(count.key().key().as_str()), fails_at);
            }));
            app.memory_budget(1 << 20);
            app
        };
        let mut driver = bench.start(&app(Some("2900"))).await;
        let record = |key| NewRecord::new(format!("{key:04}"), 0).timestamp(at(1));
        driver.pipe(&bench.input, (0..3000).map(record)).await.unwrap();
        driver.advance_watermark(at(7)).await.unwrap_err();
        let committed = bench.all_shown().await.len();
        assert!((1..2900).contains(&committed), "{committed}");

        let (next, expected) = match keeps_windows {
            true => (app(None), 3000),
            false => (bench.app(bench.keyed()), committed),
        };
        let shown = tokio::time::timeout(ms(30_000), bench.run_on(&next, &[])).await;
        assert_eq!(shown.expect("it hangs").len(), expected);
    }
}
