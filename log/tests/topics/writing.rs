//! Partitioning, what a record keeps, and acknowledgements.

use std::collections::BTreeSet;
use std::time::Duration;

use futures::{SinkExt, TryStreamExt};
use millstream_core::{ErrorKind, Overflow, Source};
use millstream_log::*;

use crate::fixture::*;

on_both_logs!(
    keys_go_where_javas_producer_puts_them,
    records_go_in_turn_or_where_they_are_told,
    headers_and_timestamps_are_kept,
    the_flow_emits_where_each_record_went,
    a_record_over_the_topics_limit_is_refused,
);

in_virtual_time!(
    a_missing_topic_is_created,
    a_lone_record_is_written_without_waiting_for_more,
    records_without_keys_reach_every_partition,
    running_writers_use_added_partitions,
);

/// The partition of each value, in ascending order of values.
async fn partitions<K: Send + 'static>(topic: &Topic<K, u64>) -> Outcome<Vec<u32>> {
    let mut records = collect(topic.records(to_end(Start::Beginning))).await?;
    records.sort_by_key(|record| record.value().copied());
    Ok(records.iter().map(Record::partition).collect())
}

async fn keys_go_where_javas_producer_puts_them(fixture: Fixture) -> Outcome {
    let topic = fixture.numbers(7, 0..0).await?.keys(Text);
    // What `Utils.murmur2` gives in Java.
    let hashes = [("21", -973_932_308), ("foobar", -790_332_482), ("abc", 479_470_107)];
    let pairs = hashes.map(|(key, _)| key.to_owned()).into_iter().zip(0..);
    Source::from_iter(pairs).run_with(topic.sink()).await?;
    assert_eq!(partitions(&topic).await?, hashes.map(|(_, hash)| (hash & i32::MAX) as u32 % 7));
    Ok(())
}

async fn records_go_in_turn_or_where_they_are_told(fixture: Fixture) -> Outcome {
    let topic = fixture.numbers(3, 0..0).await?.keys(Json);
    let in_turn = topic.clone().round_robin();
    Source::from_iter(0..6).map(|n| (0, n)).run_with(in_turn.sink()).await?;
    let custom = topic.clone().partition_by(|key: Option<&u32>, _, count| count - key.unwrap());
    Source::from_iter([(1, 6), (3, 7)]).run_with(custom.sink()).await?;
    Source::single(NewRecord::new(1, 8).partition(1)).run_with(custom.sink()).await?;

    let went = partitions(&topic).await?;
    assert!(went[..6].windows(2).all(|pair| pair[1] == (pair[0] + 1) % 3), "{went:?}");
    assert_eq!(went[6..], [2, 0, 1]);

    let missing = "there is no partition 3: the topic has 3";
    for record in [NewRecord::new(0, 9), NewRecord::new(1, 9).partition(3)] {
        let written = Source::single(record).run_with(custom.sink()).await;
        assert_fails(written, ErrorKind::NotFound, missing);
    }
    Ok(())
}

async fn headers_and_timestamps_are_kept(fixture: Fixture) -> Outcome {
    let (topic, before) = (fixture.numbers(1, 0..0).await?, Timestamp::now());
    let dated = NewRecord::value(1).timestamp(time_of(1));
    let written = [dated.header("h", "1").header("é", "").header("h", "2"), NewRecord::value(2)];
    Source::from_iter(written).run_with(topic.sink()).await?;
    let first = || Start::Beginning.until(Until::Offset(1));
    topic.records(first()).run_with(topic.sink()).await?;
    topic.values(first()).map(|n| n + 2).run_with(topic.value_sink()).await?;
    let timed = topic.clone().event_time(|n| time_of(n + 50), Duration::ZERO);
    timed.values(first()).run_with(topic.value_sink()).await?;

    let records = collect(topic.records(to_end(Start::Beginning))).await?;
    let [original, undated, copy, derived, retimed] = &records[..] else { panic!("{records:?}") };
    let headers: Vec<_> = original.headers().iter().map(|h| (h.name(), h.value())).collect();
    assert_eq!(
        headers,
        [("h", Some(&"1".into())), ("é", Some(&"".into())), ("h", Some(&"2".into()))]
    );
    assert_eq!((original.header("h"), original.header("x")), (Some(&"2".into()), None));
    assert_eq!(copy.headers(), original.headers());
    let times = [original, copy, derived, retimed].map(Record::timestamp);
    assert_eq!(times, [1, 1, 1, 51].map(time_of));
    assert!((before..=Timestamp::now()).contains(&undated.timestamp()));
    Ok(())
}

async fn the_flow_emits_where_each_record_went(fixture: Fixture) -> Outcome {
    // More than may be unacknowledged at once.
    const COUNT: u64 = 5000;
    let topic = fixture.numbers(3, 0..0).await?.keys(Json);
    let appended = collect(Source::from_iter(0..COUNT).map(|n| (n, n)).via(topic.flow())).await?;

    let records = collect(topic.records(to_end(Start::Beginning))).await?;
    assert_eq!((records.len(), appended.len()), (COUNT as usize, COUNT as usize));
    for record in records {
        let told = appended[*record.value().unwrap() as usize];
        assert_eq!((told.partition(), told.offset()), (record.partition(), record.offset()));
    }
    Ok(())
}

async fn a_record_over_the_topics_limit_is_refused(fixture: Fixture) -> Outcome {
    let settings = NewTopic::new(&fixture.name).partitions(1).config("max.message.bytes", 1000);
    fixture.log.create_topic(settings).await?;
    let topic: Topic<(), Vec<u8>> = fixture.log.topic(&fixture.name, Raw);
    let sized = |bytes| Source::repeat(NewRecord::value(vec![7; bytes])).take(20);

    sized(400).run_with(topic.sink()).await?;
    collect(sized(400).via(topic.flow())).await?;
    let (kind, advice) = (ErrorKind::LimitExceeded, "raise the topic's max.message.bytes");
    assert_fails(sized(1000).run_with(topic.sink()).await, kind, advice);
    assert_fails(collect(sized(1000).via(topic.flow())).await, kind, advice);
    assert_eq!(topic.cursor(Start::End).await?, cursor("0:40"));
    Ok(())
}

async fn a_missing_topic_is_created(fixture: Fixture) -> Outcome {
    Source::single(7).run_with(fixture.topic().value_sink()).await?;
    assert_eq!(sorted(fixture.topic().values(to_end(Start::Beginning))).await?, [7]);
    Ok(())
}

async fn a_lone_record_is_written_without_waiting_for_more(fixture: Fixture) -> Outcome {
    let topic = fixture.numbers(1, 0..0).await?;
    let mut input = topic.value_sink().into_sink()?;
    let mut output = topic.values(Start::Beginning).into_stream();
    for number in 0..3 {
        input.send(number).await?;
        assert_eq!(output.try_next().await?, Some(number));
    }
    Ok(())
}

async fn records_without_keys_reach_every_partition(fixture: Fixture) -> Outcome {
    let topic = fixture.numbers(3, 0..0).await?;
    let slowly = Source::from_iter(0..3).throttle(1, Duration::from_secs(1));
    slowly.run_with(topic.value_sink()).await?;
    assert_eq!(topic.cursor(Start::End).await?, cursor("0:1,1:1,2:1"));

    let appended = collect(Source::from_iter(0..1000).map(NewRecord::value).via(topic.flow()));
    let used: BTreeSet<_> = appended.await?.iter().map(Appended::partition).collect();
    assert_eq!(used, [0, 1, 2].into());
    Ok(())
}

async fn running_writers_use_added_partitions(fixture: Fixture) -> Outcome {
    let topic = fixture.numbers(1, 0..0).await?.partition_by(|_, _, count| count - 1);
    let records = Source::queue(1, Overflow::Backpressure).map(NewRecord::value);
    let both = records.also_to(topic.sink()).via(topic.flow());
    let (queue, writing) = both.to(millstream_core::Sink::ignore()).start()?;
    for (number, total) in [(0, 2), (1, 3)] {
        assert!(queue.offer(number).await.is_accepted());
        tokio::time::sleep(Duration::from_secs(10)).await;
        fixture.log.grow_topic(topic.name(), total).await?;
        tokio::time::sleep(Duration::from_secs(10)).await;
    }
    queue.complete();
    writing.await?;
    assert_eq!(partitions(&topic).await?, [0, 0, 1, 1]);
    Ok(())
}
