//! The general keyed operator.

use millstream_core::Supervision;

use super::*;

#[tokio::test]
async fn values_lists_and_maps_are_kept_apart_by_key_and_survive_a_restore() {
    let bench = Bench::new().await;
    let states = (ValueState::new("last"), ListState::new("all"), MapState::new("seen"));
    let results = bench.keyed().process("memory", states, |cx, (last, all, seen), number: i64| {
        let before: Option<i64> = last.get(cx)?;
        last.set(cx, &number)?;
        all.push(cx, &number)?;
        let times: u8 = seen.get(cx, &number)?.unwrap_or(0);
        seen.insert(cx, &number, &(times + 1))?;
        let list = all.iter(cx)?.collect::<Result<Vec<_>, _>>()?;
        let small = seen.range(cx, -5..5)?.collect::<Result<Vec<_>, _>>()?;
        cx.emit((before, list, small));
        if number == 0 {
            all.clear(cx)?;
            seen.remove(cx, &3)?;
        }
        Ok(())
    });
    let app = bench.app(results.map(value));
    bench.run_on(&app, &[("a", 3, 0), ("ab", 1, 0), ("a", 5, 0)]).await;
    assert_eq!(
        bench.run_on(&app, &[("a", -2, 0), ("a", 0, 0), ("a", -2, 0)]).await,
        [
            "(None, [3], [(3, 1)])",
            "(None, [1], [(1, 1)])",
            "(Some(3), [3, 5], [(3, 1)])",
            "(Some(5), [3, 5, -2], [(-2, 1), (3, 1)])",
            "(Some(-2), [3, 5, -2, 0], [(-2, 1), (0, 1), (3, 1)])",
            "(Some(0), [-2], [(-2, 2), (0, 1)])",
        ]
    );
}

#[tokio::test]
async fn an_entry_expires_after_its_last_write_and_leaves_the_changelog() {
    let bench = Bench::new().await;
    let items = ListState::<i64>::new("items").ttl(ms(100));
    let live = bench.keyed().process("recent", items, |cx, items, number| {
        items.push(cx, &number)?;
        let live = items.iter(cx)?.collect::<Result<Vec<_>, _>>()?;
        cx.emit(live);
        Ok(())
    });
    let mut driver = bench.start(&bench.app(live.map(value))).await;
    let shown = bench.feed(&mut driver, &[("a", 1, 0), ("a", 2, 99), ("a", 3, 100)]).await;
    assert_eq!(shown, ["[1]", "[1, 2]", "[2, 3]"]);

    driver.advance_watermark(at(1000)).await.unwrap();
    assert_eq!(crate::tests::live_entries(&bench.log, "bench-recent-changelog").await, 0);
}

/// A positive number sets a timer for that time, and a negative one cancels it.
fn alarms(bench: &Bench, timer: fn(Timestamp) -> Timer) -> App {
    let alarms = bench.keyed().process_with_timers(
        "alarms",
        (),
        move |cx, (), time| {
            if time > 0 {
                cx.set_timer(timer(at(time)))
            } else {
                cx.cancel_timer(timer(at(-time)))
            }
            Ok(())
        },
        |cx, (), timer| {
            cx.emit(timer.time().as_millis());
            Ok(())
        },
    );
    bench.app(alarms.map(Keyed::into_parts))
}

const ALARMS: [(&str, i64, i64); 5] =
    [("a", 30, 0), ("b", 20, 0), ("a", 30, 0), ("a", 25, 0), ("a", -25, 0)];

#[tokio::test]
async fn timers_of_event_time_fire_once_and_in_order_after_a_restore() {
    let bench = Bench::new().await;
    let app = alarms(&bench, Timer::event_time);
    assert_eq!(bench.run_on(&app, &ALARMS).await, NOTHING);
    assert_eq!(bench.run_on(&app, &[("c", 99, 19)]).await, NOTHING);
    for _ in 0..2 {
        assert_eq!(bench.run_on(&app, &[("c", 99, 30)]).await, [r#"("b", 20)"#, r#"("a", 30)"#]);
    }
}

#[tokio::test]
async fn timers_of_the_clock_ignore_the_watermark() {
    let bench = Bench::new().await;
    let mut driver = bench.start(&alarms(&bench, Timer::clock_time)).await;
    bench.feed(&mut driver, &ALARMS).await;
    driver.advance_watermark(at(1000)).await.unwrap();
    for (step, fired) in [(19, &[][..]), (1, &[r#"("b", 20)"#]), (100, &[r#"("a", 30)"#])] {
        driver.advance_clock(ms(step)).await.unwrap();
        assert_eq!(bench.shown(&mut driver).await, fired);
    }
}

#[tokio::test]
async fn a_timer_of_the_real_clock_fires_with_no_further_input() {
    let bench = Bench::new().await;
    let (app, time) = (alarms(&bench, Timer::clock_time), Timestamp::now().as_millis() + 300);
    bench.log.create_topic(NewTopic::new("in").partitions(1)).await.unwrap();
    Source::from_iter(timed(&[("a", time, 0)])).run_with(bench.input.sink()).await.unwrap();
    let first = bench.output.values(Start::Beginning).run_with(Sink::head());
    app.run_until(&bench.log, first).await.unwrap();
    assert_eq!(bench.all_shown().await, [format!(r#"("a", {time})"#)]);
    assert!(Timestamp::now().as_millis() >= time);
}

#[tokio::test]
async fn a_skipped_element_leaves_no_state_timer_or_output() {
    let bench = Bench::new().await;
    let sums = bench.keyed().process_with_timers(
        "sums",
        ValueState::<i64>::new("sum"),
        |cx, state, number| {
            let sum = state.get(cx)?.unwrap_or(0) + number;
            state.set(cx, &sum)?;
            cx.set_timer(Timer::event_time(at(number)));
            cx.emit(sum);
            assert_ne!(number, 20);
            if number == 30 { Err("no".into()) } else { Ok(()) }
        },
        |cx, _, timer| {
            cx.emit(-timer.time().as_millis());
            Ok(())
        },
    );
    let mut driver = bench.start(&bench.app(sums.supervise(Supervision::Resume).map(value))).await;
    let shown =
        bench.feed(&mut driver, &[("a", 1, 0), ("a", 20, 0), ("a", 30, 0), ("a", 4, 0)]).await;
    assert_eq!(shown, ["1", "5"]);
    driver.advance_watermark(at(100)).await.unwrap();
    assert_eq!(bench.shown(&mut driver).await, ["-1", "-4"]);
}

#[tokio::test]
async fn a_state_type_can_gain_a_field_with_a_default() {
    #[derive(Debug, Default, serde::Serialize, serde::Deserialize, Clone)]
    struct Old {
        sum: i64,
    }
    #[derive(Debug, Default, serde::Serialize, serde::Deserialize, Clone)]
    struct New {
        #[serde(default)]
        count: u8,
        sum: i64,
    }
    let bench = Bench::new().await;
    let old = bench.keyed().aggregate_by_key("sums", Old::default, |it, number| it.sum += number);
    bench.run_on(&bench.app(old), &[("a", 5, 0)]).await;
    let new = bench.keyed().filter(|it| *it.value() > 0).aggregate_by_key(
        "sums",
        New::default,
        |it, number| {
            *it = New { count: it.count + 1, sum: it.sum + number };
        },
    );
    let shown = bench.run_on(&bench.app(new.map(|it| it.into_parts().1)), &[("a", 2, 0)]).await;
    assert_eq!(shown[1], "Some(New { count: 1, sum: 7 })");
}
