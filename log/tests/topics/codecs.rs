//! Codecs at work in streams: the stock ones, and those that fail, panic or wait.

use std::fmt::Debug;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use bytes::Bytes;
use millstream_core::{BoxError, ErrorKind, Sink, Source, Supervision};
use millstream_log::*;

use crate::fixture::*;

in_virtual_time!(
    each_codec_round_trips_keys_and_values,
    a_record_that_does_not_decode_is_named,
    a_codecs_error_keeps_its_type_and_its_causes,
    supervision_drops_what_a_codec_fails_or_panics_on,
    a_codec_can_wait_without_losing_or_reordering_records,
    a_wait_that_fails_is_no_fault_of_the_record,
    a_codec_that_is_never_ready_can_be_cancelled,
);

/// Checks that `value` is stored as `bytes` and read back, as a key and as a value.
async fn round_trip<T>(log: &Log, codec: impl Codec<T> + Copy, value: T, bytes: &[u8]) -> Outcome
where
    T: Clone + Debug + PartialEq + Send + Sync + 'static,
{
    log.create_topic("once").await?;
    let topic = log.topic("once", codec).keys(codec);
    Source::single((value.clone(), value.clone())).run_with(topic.sink()).await?;
    let read = collect(topic.keyed(to_end(Start::Beginning)).map(Keyed::into_parts)).await?;
    assert_eq!(read, [(value.clone(), value)]);

    let raw: Topic<Vec<u8>, Vec<u8>> = log.topic("once", Raw).keys(Raw);
    let stored = collect(raw.keyed(to_end(Start::Beginning)).map(Keyed::into_parts)).await?;
    assert_eq!(stored, [(bytes.to_vec(), bytes.to_vec())]);
    Ok(log.delete_topic("once").await?)
}

async fn each_codec_round_trips_keys_and_values(Fixture { log, .. }: Fixture) -> Outcome {
    round_trip(&log, Raw, Bytes::from_static(&[0, 255]), &[0, 255]).await?;
    round_trip(&log, Raw, Bytes::new(), &[]).await?;
    round_trip(&log, Text, "né".to_owned(), "né".as_bytes()).await?;
    round_trip(&log, Text, String::new(), &[]).await?;
    round_trip(&log, BigEndian, -2_i32, &[255, 255, 255, 254]).await?;
    round_trip(&log, BigEndian, 258_i64, &[0, 0, 0, 0, 0, 0, 1, 2]).await?;
    round_trip(&log, Json, vec![Some(1), None], b"[1,null]").await?;
    round_trip(&log, Postcard, (300_u32, true), &[0xac, 0x02, 1]).await
}

async fn a_record_that_does_not_decode_is_named(fixture: Fixture) -> Outcome {
    let topic = fixture.numbers(2, 0..4).await?;
    let text = fixture.log.topic(topic.name(), Text).keys(Text);
    let bad = NewRecord::new("key".to_owned(), "{".to_owned()).partition(1);
    Source::single(bad).run_with(text.sink()).await?;

    let place = "in values, at topic t partition 1 offset 2: the value does not decode: ";
    assert_fails(sorted(topic.values(Start::Beginning)).await, ErrorKind::Codec, place);
    let keyed: Topic<i64, String> = fixture.log.topic(topic.name(), Text).keys(BigEndian);
    let problem = "the key does not decode: i64 takes 8 bytes, not 3";
    assert_fails(collect(keyed.records(Start::Beginning)).await, ErrorKind::Codec, problem);
    Ok(())
}

/// JSON, after a check that may object to the number.
struct Checked<F>(F);

impl<F: Fn(u64) -> Result<(), BoxError> + Send + Sync + 'static> Codec<u64> for Checked<F> {
    fn encode(&self, number: &u64, output: &mut Vec<u8>) -> Result<(), BoxError> {
        Json.encode(number, output)?;
        self.0(*number)
    }

    fn decode(&self, bytes: &[u8]) -> Result<u64, BoxError> {
        let number = Json.decode(bytes)?;
        self.0(number).map(|()| number)
    }
}

fn checked(
    fixture: &Fixture,
    check: impl Fn(u64) -> Result<(), BoxError> + Send + Sync + 'static,
) -> Numbers {
    fixture.log.topic(&fixture.name, Checked(check))
}

#[derive(Debug, thiserror::Error)]
#[error("no schema")]
struct NoSchema(#[source] std::fmt::Error);

async fn a_codecs_error_keeps_its_type_and_its_causes(fixture: Fixture) -> Outcome {
    fixture.numbers(1, 0..1).await?;
    let topic = checked(&fixture, |_| Err(NoSchema(std::fmt::Error).into()));
    let read = topic.values(Start::Beginning).run_with(Sink::ignore());
    for stream in [read, Source::single(1).run_with(topic.value_sink())] {
        let error = stream.await.unwrap_err();
        assert!(error.downcast_ref::<NoSchema>().is_some(), "{error}");
        assert!(format!("{error:#}").ends_with(&format!("code: no schema: {}", std::fmt::Error)));
    }
    Ok(())
}

async fn supervision_drops_what_a_codec_fails_or_panics_on(fixture: Fixture) -> Outcome {
    let plain = fixture.numbers(1, 0..4).await?;
    let picky = checked(&fixture, |number| match number {
        1 => Err("not one".into()),
        2 => panic!("not two"),
        _ => Ok(()),
    });
    let read = picky.values(to_end(Start::Beginning)).supervise(Supervision::Resume);
    assert_eq!(collect(read).await?, [0, 3]);
    let records = || Source::from_iter(0..4).map(NewRecord::value);
    records().run_with(picky.sink().supervise(Supervision::Resume)).await?;
    collect(records().via(picky.flow().supervise(Supervision::Resume))).await?;
    assert_eq!(collect(plain.values(to_end(Start::Offset(4)))).await?, [0, 3, 0, 3]);

    let write = |number| Source::single(number).run_with(picky.value_sink());
    assert_fails(write(1).await, ErrorKind::Codec, "the value does not encode: not one");
    assert_fails(write(2).await, ErrorKind::Panicked, "not two");
    assert_fails(collect(picky.values(Start::Offset(2))).await, ErrorKind::Panicked, "offset 2");
    Ok(())
}

async fn a_codec_can_wait_without_losing_or_reordering_records(fixture: Fixture) -> Outcome {
    fixture.numbers(1, 0..0).await?;
    // As if every three numbers had a schema, of which one fits in the cache.
    let cached = Arc::new(AtomicU64::new(u64::MAX));
    let topic = checked(&fixture, move |number| {
        let (cached, schema) = (cached.clone(), number / 3);
        if cached.load(SeqCst) == schema {
            return Ok(());
        }
        Err(NotReady::until(async move {
            tokio::time::sleep(Duration::from_secs(1)).await;
            cached.store(schema, SeqCst);
            Ok(())
        })
        .into())
    });
    Source::from_iter(0..10).run_with(topic.value_sink()).await?;
    collect(Source::from_iter(10..20).map(NewRecord::value).via(topic.flow())).await?;
    assert_eq!(collect(topic.values(to_end(Start::Beginning))).await?, Vec::from_iter(0..20));
    Ok(())
}

async fn a_wait_that_fails_is_no_fault_of_the_record(fixture: Fixture) -> Outcome {
    fixture.numbers(1, 0..1).await?;
    let topic = checked(&fixture, |_| Err(NotReady::until(async { Err("down".into()) }).into()));
    let read = topic.values(Start::Beginning).supervise(Supervision::Resume);
    assert_fails(collect(read).await, ErrorKind::Failed, "down");
    let written = Source::single(1).run_with(topic.value_sink().supervise(Supervision::Resume));
    assert_fails(written.await, ErrorKind::Failed, "down");
    Ok(())
}

async fn a_codec_that_is_never_ready_can_be_cancelled(fixture: Fixture) -> Outcome {
    fixture.numbers(1, 0..1).await?;
    let asked = Seen::default();
    let counter = asked.clone();
    let topic = checked(&fixture, move |number| {
        counter.add(number);
        assert!(counter.len() < 100_000, "a stream does not yield");
        Err(NotReady::until(async { Ok(()) }).into())
    });
    let streams = [
        topic.values(Start::Beginning).run_with(Sink::ignore()),
        Source::single(1).run_with(topic.value_sink()),
        Source::single(NewRecord::value(2)).via(topic.flow()).run_with(Sink::ignore()),
    ];
    // Virtual time stands still while anything spins.
    while (0..3).any(|number| !asked.sorted().contains(&number)) {
        tokio::time::advance(Duration::from_millis(10)).await;
    }
    drop(streams);
    tokio::time::sleep(Duration::from_secs(1)).await;
    assert!(asked.len() < 100_000);
    Ok(())
}
