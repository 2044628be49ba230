//! Starts, bounds and cursors.

use std::time::Duration;

use futures::{StreamExt, TryStreamExt};
use millstream_client::{ProducerOptions, ProducerRecord};
use millstream_core::ErrorKind;
use millstream_log::*;

use crate::fixture::*;

on_both_logs!(
    starts_and_bounds_select_exactly_their_records,
    a_source_from_the_end_gives_only_new_records,
    the_cursor_of_every_record_resumes_after_it,
    only_committed_records_are_read_or_counted,
    a_cursor_that_retention_has_overtaken_is_an_error_unless_skipped,
    each_partition_has_a_source_whose_bounds_are_fixed_together,
    tombstones_and_records_without_keys_are_in_the_views_that_can_hold_them,
);

in_virtual_time!(
    a_bound_ahead_of_the_log_is_waited_for,
    the_starting_offset_is_waited_for_in_a_shorter_partition,
    retention_can_overtake_a_stalled_reader,
    added_partitions_are_read_from_their_beginning,
    a_starting_time_ahead_of_the_log_is_waited_for,
);

async fn starts_and_bounds_select_exactly_their_records(fixture: Fixture) -> Outcome {
    let topic = fixture.numbers(3, 0..12).await?;
    let (at, between) = (|text| Start::At(cursor(text)), time_of(4) + Duration::from_millis(1));
    let cases: [(ReadOptions, &[u64]); _] = [
        (to_end(Start::Beginning), &[0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11]),
        (to_end(Start::End), &[]),
        (to_end(Start::Offset(3)), &[9, 10, 11]),
        (to_end(Start::Offset(4)), &[]),
        (to_end(at("0:4,1:3,2:2")), &[8, 10, 11]),
        (to_end(at("0:4,2:4")), &[1, 4, 7, 10]),
        (to_end(Start::Time(time_of(8))), &[8, 9, 10, 11]),
        (to_end(Start::Time(time_of(99))), &[]),
        (to_end(Start::Last(1)), &[9, 10, 11]),
        (to_end(Start::Last(0)), &[]),
        (to_end(Start::Last(u64::MAX).partitions([1])), &[1, 4, 7, 10]),
        (to_end(Start::Offset(2).partitions([2, 0, 2])), &[6, 8, 9, 11]),
        (to_end(at("0:1,1:3").partitions([1])), &[10]),
        (Start::Offset(1).until(Until::Offset(2)), &[3, 4, 5]),
        (Start::Offset(3).until(Until::Offset(1)), &[]),
        (Start::Beginning.until(Until::At(cursor("0:1,2:2"))), &[0, 2, 5]),
        (Start::Time(between).until(Until::Time(time_of(9))), &[5, 6, 7, 8]),
    ];
    for (options, expected) in cases {
        assert_eq!(sorted(topic.values(options.clone())).await?, expected, "{options:?}");
    }
    Ok(())
}

async fn a_source_from_the_end_gives_only_new_records(fixture: Fixture) -> Outcome {
    let (topic, seen) = (fixture.numbers(1, 0..5).await?, Seen::default());
    let _following = topic.values(Start::End).run_with(seen.sink());
    // Nothing says when it has found the end, so write until it shows.
    let mut next = 5;
    eventually(async || {
        next += 1;
        append(&topic, next - 1..next).await?;
        Ok(seen.len() > 0)
    })
    .await?;
    let first = seen.sorted()[0];
    seen.wait_for((next - first) as usize).await?;
    assert!(first >= 5);
    assert_eq!(seen.sorted(), Vec::from_iter(first..next));
    Ok(())
}

async fn the_cursor_of_every_record_resumes_after_it(fixture: Fixture) -> Outcome {
    let topic = fixture.numbers(3, 0..7).await?;
    append(&topic, 7..11).await?;
    append(&topic, 11..20).await?;
    // A reader that has to wait after each record moves between partitions within their batches.
    let records = topic.records(to_end(Start::Offset(1)));
    let records = collect(records.throttle(1, Duration::from_millis(1))).await?;
    assert_eq!(records.len(), 17);
    for (index, record) in records.iter().enumerate() {
        let place = record.offset() * 3 + u64::from(record.partition());
        assert_eq!((record.topic(), record.value()), (topic.name(), Some(&place)));

        let mut rest: Vec<_> =
            records[index + 1..].iter().flat_map(Record::value).copied().collect();
        rest.sort_unstable();
        let resumed = to_end(cursor(&record.cursor().to_string()));
        assert_eq!(sorted(topic.values(resumed)).await?, rest, "after {}", record.cursor());
    }
    Ok(())
}

async fn only_committed_records_are_read_or_counted(fixture: Fixture) -> Outcome {
    let (topic, name) = (fixture.numbers(1, 0..0).await?, fixture.name.as_str());
    let config = ProducerOptions::default().transactional_id(name);
    let producer = fixture.log.client().producer(config).await?;
    for number in 0..=6 {
        producer.begin()?;
        producer.send(ProducerRecord::to(name).value(&number.to_string())).await?.await?;
        match number {
            0 | 2 | 3 => producer.commit().await?,
            6 => {}
            _ => producer.abort().await?,
        }
    }
    assert_eq!(sorted(topic.values(Start::Last(2).until(Until::Offset(12)))).await?, [2, 3]);

    let mut reading = topic.values(to_end(Start::Beginning)).into_stream();
    assert_eq!(reading.by_ref().take(3).try_collect::<Vec<_>>().await?, [0, 2, 3]);
    producer.commit().await?;
    assert_eq!(reading.try_collect::<Vec<_>>().await?, [6]);
    Ok(())
}

async fn a_cursor_that_retention_has_overtaken_is_an_error_unless_skipped(
    fixture: Fixture,
) -> Outcome {
    let topic = fixture.numbers(1, 0..8).await?;
    fixture.log.trim_topic(topic.name(), &cursor("0:5")).await?;
    for start in [Start::At(cursor("0:2")), Start::Offset(2)] {
        let deleted = "offset 2 has been deleted; the earliest is 5";
        assert_fails(sorted(topic.values(start.clone())).await, ErrorKind::OutOfRange, deleted);
        assert_eq!(sorted(topic.values(to_end(start.skip_deleted()))).await?, [5, 6, 7]);
    }
    assert_eq!(sorted(topic.values(to_end(Start::Beginning))).await?, [5, 6, 7]);
    let all_deleted = Start::Offset(2).skip_deleted().until(Until::Offset(4));
    assert_eq!(sorted(topic.values(all_deleted)).await?, [0; 0]);
    Ok(())
}

async fn each_partition_has_a_source_whose_bounds_are_fixed_together(fixture: Fixture) -> Outcome {
    let topic = fixture.numbers(3, 0..7).await?;
    type Partition = (u32, &'static [u64]);
    let cases: [(ReadOptions, &[Partition]); _] = [
        (Start::Offset(3).into(), &[(0, &[]), (1, &[]), (2, &[])]),
        (Start::Beginning.into(), &[(0, &[0, 3, 6]), (1, &[1, 4]), (2, &[2, 5])]),
        (Start::Last(1).partitions([2, 0]), &[(0, &[6]), (2, &[5])]),
    ];
    let mut listed = Vec::new();
    for (options, expected) in cases {
        listed.push((collect(topic.per_partition(to_end(options))).await?, expected));
    }
    append(&topic, 7..20).await?;
    for (sources, expected) in listed {
        assert_eq!(sources.len(), expected.len());
        for ((partition, source), (id, values)) in sources.into_iter().zip(expected) {
            let read = collect(source.filter_map(Record::into_value)).await?;
            assert_eq!((partition, read.as_slice()), (*id, *values));
        }
    }
    Ok(())
}

async fn tombstones_and_records_without_keys_are_in_the_views_that_can_hold_them(
    fixture: Fixture,
) -> Outcome {
    let topic = fixture.numbers(1, 0..0).await?.keys(BigEndian);
    let written = [NewRecord::new(1, 10), NewRecord::tombstone(1), NewRecord::value(30)];
    millstream_core::Source::from_iter(written).run_with(topic.sink()).await?;

    let all = || to_end(Start::Beginning);
    let records = collect(topic.records(all()).map(Record::into_parts)).await?;
    assert_eq!(records, [(Some(1), Some(10)), (Some(1), None), (None, Some(30))]);
    assert_eq!(collect(topic.values(all())).await?, [10, 30]);
    assert_eq!(collect(topic.keyed(all()).map(Keyed::into_parts)).await?, [(1, 10)]);
    Ok(())
}

async fn a_bound_ahead_of_the_log_is_waited_for(fixture: Fixture) -> Outcome {
    let (topic, seen) = (fixture.numbers(2, 0..3).await?, Seen::default());
    let reading = topic.values(Start::Beginning.until(Until::Offset(3))).run_with(seen.sink());
    seen.wait_for(3).await?;
    append(&topic, 3..9).await?;
    reading.await?;
    assert_eq!(seen.sorted(), [0, 1, 2, 3, 4, 5]);

    let soon = Timestamp::now() + Duration::from_millis(20);
    assert_eq!(sorted(topic.values(Start::Offset(4).until(Until::Time(soon)))).await?, [8]);
    assert!(Timestamp::now() >= soon);
    Ok(())
}

async fn the_starting_offset_is_waited_for_in_a_shorter_partition(fixture: Fixture) -> Outcome {
    let (topic, seen) = (fixture.numbers(2, 0..0).await?, Seen::default());
    append(&topic, 0..1).await?;
    append(&topic, 2..3).await?;
    assert_eq!(topic.cursor(Start::Offset(1)).await?, cursor("0:1,1:0"));
    let _following = topic.values(Start::Offset(1)).run_with(seen.sink());
    seen.wait_for(1).await?;
    append(&topic, 1..2).await?;
    append(&topic, 3..4).await?;
    seen.wait_for(2).await?;
    assert_eq!(seen.sorted(), [2, 3]);
    Ok(())
}

/// It also shows that a stalled reader fetches only a little way ahead.
async fn retention_can_overtake_a_stalled_reader(fixture: Fixture) -> Outcome {
    let topic: Topic<(), Vec<u8>> = fixture.log.topic("large", Raw);
    fixture.log.create_topic(NewTopic::new("large").partitions(1)).await?;
    let values = millstream_core::Source::repeat(vec![0; 10_000]).take(1000);
    values.run_with(topic.value_sink()).await?;

    let offsets = |options| topic.records(to_end(options)).map(|record| record.offset());
    let mut readers = [
        Start::Beginning.into(),
        Start::Beginning.skip_deleted(),
        Start::Beginning.group("g").at_most_once(),
    ]
    .map(|options: ReadOptions| offsets(options).into_stream());
    for reader in &mut readers {
        assert_eq!(reader.try_next().await?, Some(0));
    }
    tokio::time::sleep(Duration::from_secs(60)).await;
    fixture.log.trim_topic("large", &cursor("0:900")).await?;

    let [strict, skipping, member] = readers.map(TryStreamExt::try_collect::<Vec<_>>);
    assert_fails(strict.await, ErrorKind::OutOfRange, "the earliest is 900");
    assert_fails(member.await, ErrorKind::OutOfRange, "the earliest is 900");
    let (fetched, kept): (Vec<_>, Vec<_>) = skipping.await?.into_iter().partition(|&at| at < 900);
    assert!(fetched.len() < 400, "{fetched:?}");
    assert_eq!(kept, Vec::from_iter(900..1000));
    Ok(())
}

async fn added_partitions_are_read_from_their_beginning(fixture: Fixture) -> Outcome {
    let (topic, seen) = (fixture.numbers(1, 0..4).await?, Seen::default());
    let _following = topic.values(Start::Last(1)).run_with(seen.sink());
    seen.wait_for(1).await?;
    fixture.log.grow_topic(topic.name(), 2).await?;
    append(&topic, 4..10).await?;
    seen.wait_for(7).await?;
    assert_eq!(seen.sorted(), [3, 4, 5, 6, 7, 8, 9]);
    Ok(())
}

async fn a_starting_time_ahead_of_the_log_is_waited_for(fixture: Fixture) -> Outcome {
    let topic = fixture.numbers(2, 0..2).await?;
    let options = || Start::Time(time_of(7)).until(Until::Offset(6));
    let split = topic.per_partition(options()).flat_map_merge(2, |(_, records)| records);
    let writing = async {
        for numbers in [2..4, 4..10, 0..2] {
            tokio::time::sleep(Duration::from_secs(1)).await;
            append(&topic, numbers).await?;
        }
        Ok(())
    };
    let (whole, split) = (topic.values(options()), split.filter_map(Record::into_value));
    let (whole, split, ()) = futures::try_join!(sorted(whole), sorted(split), writing)?;
    // Once a partition has begun, an older record is read like any other.
    assert_eq!([whole, split], [[0, 1, 7, 8, 9]; 2]);
    Ok(())
}
