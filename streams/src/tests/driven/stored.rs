//! The operators of plain streams, in an app.

use std::collections::BTreeSet;
use std::sync::Arc;

use parking_lot::Mutex;

use super::*;

/// Each must give the same in an app that is restored from its changelog halfway.
#[tokio::test]
async fn operators_with_state_carry_on_where_they_stopped() {
    type Operator = fn(Source<i64>) -> Source<String>;
    fn text<T: std::fmt::Debug + Send + 'static>(source: Source<T>) -> Source<String> {
        source.map(|it| format!("{it:?}"))
    }
    let operators: [Operator; 11] = [
        |it| text(it.scan(0, |sum, n| sum + n).stored::<i64>("s")),
        |it| text(it.try_scan_async(0, |sum, n| async move { Ok(sum + n) }).stored::<i64>("s")),
        |it| text(it.fold(0, |sum, n| sum + n).stored::<i64>("s")),
        |it| text(it.reduce(|sum, n| sum + n).stored::<i64>("s")),
        |it| text(it.stateful_map(0, std::mem::replace).stored::<i64>("s")),
        |it| text(it.zip_with_index().stored::<()>("s")),
        |it| text(it.sliding(3, 2).stored::<i64>("s")),
        |it| text(it.intersperse(0).stored::<()>("s")),
        |it| text(it.drop(3).stored::<()>("s")),
        |it| text(it.drop_while(|n| n % 2 == 1).stored::<()>("s")),
        |it| {
            let bytes =
                it.map(|n| bytes::Bytes::from(if n == 3 { "\n".into() } else { n.to_string() }));
            text(bytes.lines(100).stored::<()>("s"))
        },
    ];
    for (index, operator) in operators.into_iter().enumerate() {
        let plain = text(operator(Source::from_iter(1..=6))).run_with(Sink::collect());
        let bench = Bench::new().await;
        let app = bench.app(operator(bench.input.values(Start::Beginning)));
        bench.run_on(&app, &[("", 1, 0), ("", 2, 0)]).await;
        bench.run_on(&app, &[("", 3, 0), ("", 4, 0), ("", 5, 0), ("", 6, 0)]).await;
        app.drain(&bench.log).await.unwrap();
        assert_eq!(bench.all_shown().await, plain.await.unwrap(), "operator {index}");
    }
}

#[tokio::test]
async fn state_that_is_not_stored_or_has_another_type_is_refused() {
    let bench = Bench::new().await;
    let sums = || bench.input.values(Start::Beginning).scan(0, |sum, n| sum + n);
    let cases =
        [(sums(), "follow it with `stored`"), (sums().stored::<String>("s"), "name its type")];
    for (source, advice) in cases {
        let error = TestDriver::start(&bench.app(source), &bench.log).await.unwrap_err();
        assert!(error.to_string().contains(advice), "{error}");
    }
}

#[tokio::test]
async fn operators_that_drain_or_flush_lose_nothing() {
    let bench = Bench::new().await;
    let numbers = bench
        .input
        .values(Start::Beginning)
        .map_async_unordered(4, |n| async move { n })
        .map_async_partitioned(4, |n| n % 2, |n| async move { n })
        .grouped(7)
        .flat_map_merge(2, Source::from_iter)
        .grouped_within(5, ms(1))
        .map_concat(|group| group)
        .delay(ms(1))
        .async_boundary()
        .batch(3, |n| vec![n], Vec::push)
        .map_concat(|group| group)
        .graph(|graph, numbers| {
            let [even, odd] = graph.partition(numbers, |n| (n % 2) as usize);
            even.merge(odd)
        });
    let mut driver = bench.start(&bench.app(numbers)).await;
    driver.pipe_values(&bench.input, 0..100).await.unwrap();
    let mut shown =
        Vec::from_iter(bench.shown(&mut driver).await.iter().map(|it| it.parse::<i64>().unwrap()));
    shown.sort_unstable();
    assert_eq!(shown, Vec::from_iter(0..100));
}

#[tokio::test]
async fn idempotency_keys_differ_between_elements_and_repeat_after_a_crash() {
    let (bench, calls) = (Bench::new().await, Arc::new(Mutex::new(Vec::new())));
    let app = |fails_at: i64| {
        let calls = calls.clone();
        let elements = bench.input.values(Start::Beginning).map_concat(|n| [n, -n]);
        let mut app =
            bench.app(elements.with_idempotency_key("charge").try_map(move |(key, n)| {
                calls.lock().push((key, n));
                if n == fails_at { Err("crash".into()) } else { Ok(n) }
            }));
        app.commit_interval(Duration::from_secs(5));
        app
    };
    bench.log.create_topic(NewTopic::new("in").partitions(1)).await.unwrap();
    Source::from_iter([1, 2]).run_with(bench.input.value_sink()).await.unwrap();
    app(-2).run_to_end(&bench.log).await.unwrap_err();
    app(0).run_to_end(&bench.log).await.unwrap();

    let calls = calls.lock();
    assert!(calls.len() > 4, "{calls:?}");
    assert_eq!(BTreeSet::from_iter(calls.iter()).len(), 4, "{calls:?}");
    assert_eq!(BTreeSet::from_iter(calls.iter().map(|(key, _)| key)).len(), 4);
}

#[tokio::test]
async fn idempotency_keys_are_refused_after_an_operator_that_depends_on_timing() {
    let bench = Bench::new().await;
    let app = bench.app(bench.keyed().count_by_key("counts").with_idempotency_key("charge"));
    assert!(app.to_mermaid().unwrap_err().to_string().contains("put a `key_by` between"));
}

#[tokio::test]
async fn idempotency_keys_are_refused_where_a_records_elements_can_change_places() {
    let bench = Bench::new().await;
    let numbers = || bench.input.values(Start::Beginning);
    let keyed = |source: Source<i64>| bench.app(source.with_idempotency_key("k")).to_mermaid();
    let both_signs = || numbers().map_concat(|n| [n, -n]);
    let reordered = [
        both_signs().map_async_unordered(2, async |n| n),
        both_signs().flat_map_merge(2, Source::single),
        numbers().graph(|graph, numbers| {
            let [plain, negated] = graph.broadcast(numbers);
            plain.merge(negated.map_async(2, async |n| -n))
        }),
    ];
    for source in reordered {
        assert!(keyed(source).unwrap_err().to_string().contains("depends on timing"));
    }
    keyed(numbers().merge(bench.other.values(Start::Beginning))).unwrap();
}

#[tokio::test]
async fn several_inputs_merge_and_each_record_chooses_its_output() {
    let bench = Bench::new().await;
    let all = bench.input.values(Start::Beginning).merge(bench.other.values(Start::Beginning));
    let by_sign = bench.log.topics_matching("sign-*", Json).keys(Text);
    let route = |(_, n): &(String, i64)| format!("sign-{}", if *n < 0 { "minus" } else { "plus" });
    let mut app = App::new("bench");
    app.add(all.map(|n| (String::new(), n)).to(by_sign.routed_sink(route)));
    let mut driver = bench.start(&app).await;
    driver.pipe_values(&bench.input, [1, -2]).await.unwrap();
    driver.pipe_values(&bench.other, [-3, 4]).await.unwrap();
    for (topic, expected) in [("sign-plus", [1, 4]), ("sign-minus", [-2, -3])] {
        let records = driver.read(&bench.log.topic::<i64>(topic, Json)).await.unwrap();
        assert_eq!(Vec::from_iter(records.iter().map(|it| *it.value().unwrap())), expected);
    }
}
