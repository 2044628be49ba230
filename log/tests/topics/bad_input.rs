//! What makes no sense fails at once, with the reason.

use std::time::Duration;

use millstream_core::ErrorKind::{Invalid, NotFound, OutOfRange};
use millstream_core::{Backoff, Sink, Source, Supervision};
use millstream_log::*;

use crate::fixture::*;

in_virtual_time!(
    nonsense_is_refused_without_asking_the_log,
    what_the_log_does_not_have_is_named,
    operators_that_could_lose_records_are_refused_in_a_group,
    a_topic_deleted_while_it_is_read_is_an_error,
    supervision_does_not_hide_that_partitions_cannot_be_listed,
    failures_of_the_log_name_their_stage,
);

async fn nonsense_is_refused_without_asking_the_log(fixture: Fixture) -> Outcome {
    fixture.log.close().await?;
    let (topic, start) = (fixture.topic(), || Start::Beginning);
    let pattern = |text| fixture.log.topics_matching::<u64>(text, Json);
    for (topic, options, problem) in [
        (&topic, start().partitions([]), "at least one partition"),
        (&topic, start().group(""), "a group needs a name"),
        (&topic, start().group("g").partitions([0]), "none can be chosen"),
        (&topic, to_end(start()).at_most_once(), "needs a `group`"),
        (&topic, start().group("g").commit_interval(Duration::ZERO), "more than zero"),
        (&topic, cursor("u/0:1").into(), "the cursor names topic u"),
        (&topic, start().until(Until::At(cursor("u/0:1"))), "the cursor names topic u"),
        (&pattern("t*"), cursor("u/0:1").into(), "the cursor names topic u"),
        (&pattern("t*"), cursor("0:1").into(), "the cursor names no topic"),
        (&pattern("^t.+$"), start().into(), "not a regular expression"),
        (&pattern(""), start().into(), "no topic can match"),
    ] {
        assert_fails(sorted(topic.values(options.clone())).await, Invalid, problem);
        assert_fails(topic.cursor(options).await, Invalid, problem);
    }

    assert_fails(collect(topic.keyed(start())).await, Invalid, "a codec for its `keys`");
    let split = |topic: &Numbers, options| topic.per_partition(options).to(Sink::ignore()).start();
    assert_fails(split(&topic, fixture.member()), Invalid, "map_async_partitioned");
    assert_fails(split(&pattern("*"), start().into()), Invalid, "instead of a pattern");
    assert_fails(split(&topic, start().partitions([])), Invalid, "at least one partition");
    let record = || Source::single(NewRecord::value(1));
    assert_fails(
        record().run_with(pattern("*").sink()).await,
        Invalid,
        "a pattern is not one topic",
    );
    assert_fails(
        collect(record().via(pattern("*").flow())).await,
        Invalid,
        "a pattern is not one topic",
    );
    Ok(())
}

async fn what_the_log_does_not_have_is_named(fixture: Fixture) -> Outcome {
    let (topic, log) = (fixture.numbers(2, 0..5).await?, &fixture.log);
    let (missing, unmatched) = (log.topic("missing", Json), log.topics_matching("u*", Json));
    for (topic, options, kind, problem) in [
        (&missing, Start::Beginning.into(), NotFound, "missing"),
        (&missing, fixture.member(), NotFound, "missing"),
        (&unmatched, fixture.member(), NotFound, "no topic matches u*"),
        (&topic, Start::End.partitions([2]), NotFound, "no partition 2, only 0 to 1"),
        (&topic, cursor("2:0").into(), NotFound, "the cursor names partition 2"),
        (&topic, Start::End.until(Until::At(cursor("5:1"))), NotFound, "names partition 5"),
        (&topic, Start::Offset(4).into(), OutOfRange, "the latest is 3"),
        (&topic, Start::Offset(u64::MAX).into(), OutOfRange, "the latest is 3"),
        (&topic, to_end(cursor("1:3")), OutOfRange, "offset 3 is past the end; the latest is 2"),
        (&topic, Start::At(cursor("1:3")).skip_deleted(), OutOfRange, "past the end"),
    ] {
        assert_fails(sorted(topic.values(options)).await, kind, problem);
    }
    let written = Source::single(1).run_with(log.topic("no spaces", Json).value_sink()).await;
    assert_fails(written, Invalid, "no spaces");
    assert_eq!(log.list_topics().await?, ["t"]);
    Ok(())
}

async fn operators_that_could_lose_records_are_refused_in_a_group(fixture: Fixture) -> Outcome {
    let source = fixture.numbers(1, 0..3).await?.values(fixture.member());
    assert_fails(sorted(source.clone().take(1)).await, Invalid, "in take");
    assert_fails(collect(source.clone()).await, Invalid, "in collect");
    let backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(1)).max_retries(1);
    let restarting = Source::restart_source(backoff, move || source.clone());
    assert_fails(sorted(restarting).await, Invalid, "run the whole pipeline again");
    Ok(())
}

async fn a_topic_deleted_while_it_is_read_is_an_error(fixture: Fixture) -> Outcome {
    let (topic, seen) = (fixture.numbers(1, 0..1).await?, Seen::default());
    let readers = [Start::Beginning.into(), fixture.member()]
        .map(|it| topic.values(it).run_with(seen.sink()));
    seen.wait_for(2).await?;
    fixture.log.delete_topic(topic.name()).await?;
    for reader in readers {
        assert_eq!(reader.await.unwrap_err().kind(), NotFound);
    }
    Ok(())
}

async fn supervision_does_not_hide_that_partitions_cannot_be_listed(fixture: Fixture) -> Outcome {
    let missing = fixture.topic().per_partition(Start::Beginning).supervise(Supervision::Resume);
    assert_fails(collect(missing).await, NotFound, "in per_partition: ");
    Ok(())
}

async fn failures_of_the_log_name_their_stage(fixture: Fixture) -> Outcome {
    let (topic, misnamed) = (fixture.numbers(1, 0..1).await?, fixture.log.topic("a b", Json));
    let reading = |options| topic.values(options).named("n").run_with(Sink::ignore());
    let slowly = || Source::repeat(NewRecord::value(1)).throttle(1, Duration::from_secs(1));
    let sinking = |topic: &Numbers| slowly().run_with(topic.sink().named("n"));
    let flowing = |topic: &Numbers| slowly().via(topic.flow().named("n")).run_with(Sink::ignore());
    let streams = [
        ("n (values)", reading(Start::Offset(99).into())),
        ("n (values)", reading(Start::Beginning.into())),
        ("n (values)", reading(fixture.member())),
        ("n (sink)", sinking(&misnamed)),
        ("n (sink)", sinking(&topic)),
        ("n (flow)", flowing(&misnamed)),
        ("n (flow)", flowing(&topic)),
    ];
    tokio::time::sleep(Duration::from_secs(10)).await;
    fixture.log.delete_topic(topic.name()).await?;
    for (stage, stream) in streams {
        let error = stream.await.unwrap_err();
        assert_eq!(error.stage(), Some(stage), "{error}");
    }
    Ok(())
}
