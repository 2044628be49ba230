//! What a produce accepts and refuses.

use millstream_protocol::ErrorCode;
use millstream_protocol::batch::{Batches, Compression};
use millstream_protocol::messages::*;

use crate::harness::{Harness, START_MS};
use crate::requests::*;

#[tokio::test(start_paused = true)]
async fn batches_are_served_in_the_codec_they_came_in() {
    let (_harness, mut client) = Harness::with_topic(&[]).await;
    for (codec, offset) in Compression::ALL.into_iter().zip(0..) {
        assert_eq!(client.send(one_record(START_MS, None, b"value", codec)).await, Ok(offset));
    }
    let answer = client.fetch(fetch_request(0, 0, READ_UNCOMMITTED)).await;
    let codecs: Vec<_> =
        Batches::new(answer.records).map(|batch| batch.unwrap().compression()).collect();
    assert_eq!(codecs, Compression::ALL);
}

#[tokio::test(start_paused = true)]
async fn a_topic_can_prescribe_the_codec_and_the_timestamp() {
    let configs = [("compression.type", "lz4"), ("message.timestamp.type", "LogAppendTime")];
    let (_harness, mut client) = Harness::with_topic(&configs).await;
    let response =
        client.call_at(PLAIN_PRODUCE, one_record(5, None, b"value", Compression::Gzip)).await;
    assert_eq!(response.responses[0].partition_responses[0].log_append_time_ms, START_MS);

    let answer = client.fetch(fetch_request(0, 0, READ_UNCOMMITTED)).await;
    let stored = Batches::new(answer.records).next().unwrap().expect("a valid checksum");
    assert_eq!((stored.compression(), stored.max_timestamp()), (Compression::Lz4, START_MS));
    assert!(stored.has_log_append_time());
}

#[tokio::test(start_paused = true)]
async fn bad_batches_are_refused_and_leave_nothing() {
    let configs = [
        ("cleanup.policy", "compact"),
        ("max.message.bytes", "1000"),
        ("message.timestamp.after.max.ms", "10"),
    ];
    let (_harness, mut client) = Harness::with_topic(&configs).await;
    let good = || one_record(START_MS, Some(b"key"), b"value", Compression::None);
    let edited = |edit: fn(&mut TopicProduceData)| {
        let mut request = good();
        edit(&mut request.topic_data[0]);
        request
    };
    let flip_last_byte: fn(&mut TopicProduceData) = |topic| {
        let mut bytes = topic.partition_data[0].records.to_vec();
        *bytes.last_mut().unwrap() ^= 1;
        topic.partition_data[0].records = bytes.into();
    };
    let cases = [
        (one_record(START_MS, None, b"value", Compression::None), ErrorCode::INVALID_RECORD),
        (
            one_record(START_MS, Some(b"key"), &[0; 1000], Compression::None),
            ErrorCode::MESSAGE_TOO_LARGE,
        ),
        (
            one_record(START_MS + 11, Some(b"key"), b"value", Compression::None),
            ErrorCode::INVALID_TIMESTAMP,
        ),
        (ProduceRequest { acks: 2, ..good() }, ErrorCode::INVALID_REQUIRED_ACKS),
        (edited(flip_last_byte), ErrorCode::CORRUPT_MESSAGE),
        (edited(|topic| topic.partition_data[0].records.clear()), ErrorCode::INVALID_RECORD),
        (edited(|topic| topic.partition_data[0].index = -1), ErrorCode::UNKNOWN_TOPIC_OR_PARTITION),
        (edited(|topic| topic.name = "other".into()), ErrorCode::UNKNOWN_TOPIC_OR_PARTITION),
        (
            edited(|topic| topic.name = "__consumer_offsets".into()),
            ErrorCode::INVALID_TOPIC_EXCEPTION,
        ),
    ];
    for (request, expected) in cases {
        assert_eq!(client.send(request).await, Err(expected));
    }
    assert_eq!(client.send(good()).await, Ok(0));
}

#[tokio::test(start_paused = true)]
async fn a_retry_of_the_last_five_batches_gets_its_original_offset_after_a_crash() {
    let (harness, mut client) = Harness::with_topic(&[]).await;
    let producer = client.init_producer(None).await.unwrap();
    for sequence in 0..6 {
        assert_eq!(client.send(producer.request(0, sequence, &["x"])).await, Ok(sequence.into()));
    }
    let harness = harness.crash(1).await;
    let mut client = harness.client();
    for sequence in 1..6 {
        assert_eq!(client.send(producer.request(0, sequence, &["x"])).await, Ok(sequence.into()));
    }
    assert_eq!(
        client.send(producer.request(0, 7, &["gap"])).await,
        Err(ErrorCode::OUT_OF_ORDER_SEQUENCE_NUMBER)
    );
    assert_eq!(client.read_all(0, READ_UNCOMMITTED).await.len(), 6);
    assert!(client.init_producer(None).await.unwrap().id > producer.id, "ids are never reused");
}

#[tokio::test(start_paused = true)]
async fn without_acks_there_is_no_response_and_a_failure_closes_the_connection() {
    let (harness, mut client) = Harness::with_topic(&[]).await;
    let unacknowledged =
        |partition| ProduceRequest { acks: 0, ..produce_request(partition, batch(&["x"])) };
    assert_eq!(client.try_call(PLAIN_PRODUCE, unacknowledged(0)).await.unwrap(), None);
    assert!(client.try_call(PLAIN_PRODUCE, unacknowledged(9)).await.is_err());
    assert!(client.try_call(PLAIN_PRODUCE, unacknowledged(0)).await.is_err());
    assert_eq!(harness.client().produce(0, &["y"]).await, Ok(1));
}

#[tokio::test(start_paused = true)]
async fn calls_take_effect_in_order_however_their_futures_are_treated() {
    let harness = Harness::start().await;
    let mut client = harness.client();
    let topics = Some(vec![MetadataRequestTopic { name: Some("t".into()), ..Default::default() }]);
    drop(client.call(MetadataRequest { topics, ..Default::default() }));
    // More calls than a task's cooperative budget covers.
    let mut sent: Vec<_> = (0..300)
        .map(|_| client.call_at(PLAIN_PRODUCE, produce_request(0, batch(&["x"]))))
        .collect();
    assert_eq!(client.offset_for(0, -1, READ_UNCOMMITTED).await.offset, 300);
    while let Some(answer) = sent.pop() {
        assert_eq!(base_offset(answer.await), Ok(sent.len() as i64));
    }
}

#[tokio::test(start_paused = true)]
async fn sequences_wrap_and_only_five_batches_are_remembered() {
    let (_harness, mut client) = Harness::with_topic(&[]).await;
    let producer = client.init_producer(None).await.unwrap();
    let mut send = async |sequence| client.send(producer.request(0, sequence, &["x"])).await;
    for (sequence, offset) in [i32::MAX - 1, i32::MAX, 0, 1, 2, 3].into_iter().zip(0..) {
        assert_eq!(send(sequence).await, Ok(offset));
    }
    assert_eq!(send(i32::MAX).await, Ok(1));
    assert_eq!(send(i32::MAX - 1).await, Err(ErrorCode::OUT_OF_ORDER_SEQUENCE_NUMBER));
}
