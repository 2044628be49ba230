//! Closures that fail or panic.

use millstream_core::{Rejected, Supervision};

use super::*;

fn checked_sums(bench: &Bench, supervision: Supervision) -> App {
    let sums = bench.keyed().repartition("again").aggregate_by_key(
        "sums",
        || 0,
        |sum, number| {
            *sum += number;
            assert_ne!(*number, 13, "unlucky");
        },
    );
    let mut app = bench.app(sums.supervise(supervision).map(|sum| sum.into_parts().1));
    app.dead_letters("dead");
    app
}

const NUMBERS: [(&str, i64, i64); 3] = [("a", 1, 0), ("a", 13, 0), ("a", 2, 0)];

#[tokio::test]
async fn a_panic_stops_the_app_by_default() {
    let bench = Bench::new().await;
    let mut driver = bench.start(&checked_sums(&bench, Supervision::Stop)).await;
    let error = driver.pipe(&bench.input, timed(&NUMBERS)).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Panicked);
    assert!(error.to_string().contains("unlucky"), "{error}");
    assert_eq!(driver.settle().await.unwrap_err().kind(), ErrorKind::Panicked);
}

#[tokio::test]
async fn a_panic_halfway_through_an_aggregate_is_taken_back() {
    for (supervision, letters) in [(Supervision::Resume, 0), (Supervision::DeadLetter, 1)] {
        let bench = Bench::new().await;
        let mut driver = bench.start(&checked_sums(&bench, supervision)).await;
        assert_eq!(bench.feed(&mut driver, &NUMBERS).await.last().unwrap(), "Some(3)");
        assert_eq!(driver.summary().unwrap().dead_letters, letters);
        let dead =
            driver.read(&bench.log.topic::<Vec<u8>>("dead", millstream_log::Raw)).await.unwrap();
        assert_eq!(dead.len() as u64, letters);
    }
}

#[tokio::test]
async fn a_rejected_call_makes_a_dead_letter_of_its_record() {
    let bench = Bench::new().await;
    let call = |number| async move {
        if number == 13 { Err(Rejected::new("unlucky").into()) } else { Ok(number) }
    };
    let called = bench.input.values(Start::Beginning).call(4, ms(1000), call);
    let mut app = bench.app(called.supervise(Supervision::DeadLetter));
    assert!(app.to_mermaid().unwrap_err().to_string().contains("`App::dead_letters`"));
    let mut driver = bench.start(app.dead_letters("dead")).await;
    assert_eq!(bench.feed(&mut driver, &NUMBERS).await, ["1", "2"]);

    let dead: Numbers = bench.log.topic("dead", Json).keys(Text);
    let [letter] = &driver.read(&dead).await.unwrap()[..] else { panic!("not one") };
    assert_eq!((letter.key().unwrap().as_str(), letter.value()), ("a", Some(&13)));
    assert_eq!(letter.header("__connect.errors.offset").unwrap(), "1");
    assert!(letter.header("__connect.errors.exception.message").unwrap().ends_with(b"unlucky"));
}

#[tokio::test]
async fn a_rejection_needs_only_a_topic_for_dead_letters_and_a_panic_needs_more() {
    let reason = std::sync::Arc::new("unlucky".to_owned());
    let call = async move |number| match number {
        13 => Err(millstream_core::Error::from(Rejected::new(reason.as_str())).into()),
        0 => panic!("zero"),
        _ => Ok(number),
    };
    let called =
        |bench: &Bench| bench.input.values(Start::Beginning).call(4, ms(1000), call.clone());

    let bench = Bench::new().await;
    let mut driver = bench.start(&bench.app(called(&bench))).await;
    let error = driver.pipe(&bench.input, timed(&NUMBERS)).await.unwrap_err().to_string();
    let advice = "unlucky; to set such records aside, name a topic with `App::dead_letters`";
    assert!(error.ends_with(advice), "{error}");

    let bench = Bench::new().await;
    let mut driver = bench.start(bench.app(called(&bench)).dead_letters("dead")).await;
    assert_eq!(bench.feed(&mut driver, &NUMBERS).await, ["1", "2"]);
    let dead: Numbers = bench.log.topic("dead", Json).keys(Text);
    let letter = millstream_log::DeadLetter::of(&driver.read(&dead).await.unwrap()[0]);
    assert_eq!(letter.origin.unwrap().offset(), 1);
    assert!(letter.cause.unwrap().ends_with("unlucky"));
    let error = driver.pipe(&bench.input, [("a", 0)]).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Panicked);
}

#[tokio::test]
async fn at_least_once_gives_the_same_outputs_with_no_transaction_in_their_topic() {
    let bench = Bench::new().await;
    let mut app = bench.app(bench.input.values(Start::Beginning));
    for _ in 0..2 {
        bench.run_on(app.at_least_once(), &NUMBERS[..1]).await;
    }
    assert_eq!(bench.all_shown().await, ["1", "1"]);
    let topic = bench.log.describe_topic("out").await.unwrap();
    assert_eq!(topic.partitions[0].offsets, Some(0..2));
}

#[tokio::test]
async fn an_aggregate_of_rows_cannot_skip_what_it_would_later_subtract() {
    let bench = Bench::new().await;
    let groups = bench.input.table(Start::Beginning).regroup("all", |_, number| ((), number));
    let sums = groups.aggregate("sum", || 0, |sum, n| *sum += 100 / (n - 13), |_, _| ());
    let mut driver = bench.start(&bench.app(sums.supervise(Supervision::Resume))).await;
    let error = driver.pipe(&bench.input, timed(&NUMBERS)).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Panicked);
}
