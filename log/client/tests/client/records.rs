use std::time::Duration;

use millstream_client::*;
use millstream_protocol::Offset;
use millstream_protocol::batch::{BatchBuilder, Compression, HeaderRef};

use crate::cluster::{Cluster, batch, contents, kind, read_to};

on_both_brokers!(
    lost_responses_lose_and_repeat_nothing,
    a_failed_batch_blocks_its_partition_until_resumed,
    batches_stay_under_their_topics_limit,
    readers_wait_for_neither_long_polls_nor_idle_readers,
    deleted_offsets_and_topics_are_errors,
    records_come_whole_from_the_middle_of_a_batch,
);

async fn lost_responses_lose_and_repeat_nothing(cluster: Cluster) -> Result<()> {
    let (partitions, client) = (cluster.topic(3).await?, cluster.lossy_client(1));
    let config = ProducerOptions::default().compression(Compression::Lz4);
    let producer = client.producer(config.batch_bytes(300).buffer_bytes(8000)).await?;
    let (mut expected, mut deliveries) = (vec![Vec::new(); 3], Vec::new());
    for number in 0..3000u64 {
        let bytes = number.to_be_bytes();
        let record = ProducerRecord::to(&cluster.name).key(&bytes).value(&bytes);
        let numbers = &mut expected[partition_for_key(&bytes, 3).0 as usize];
        deliveries.push((producer.send(record).await?, Offset(numbers.len() as u64)));
        numbers.push(number);
    }
    producer.flush().await?;
    for (delivery, offset) in deliveries {
        assert_eq!(delivery.await?, offset);
    }
    for (partition, numbers) in partitions.iter().zip(expected) {
        assert_eq!(contents(&client, partition).await?, numbers);
    }
    Ok(())
}

async fn a_failed_batch_blocks_its_partition_until_resumed(cluster: Cluster) -> Result<()> {
    let partition = &cluster.topic(1).await?[0];
    let producer = cluster.client.producer(ProducerOptions::default()).await?;
    producer.send_batch(partition, batch([1])).await?.await?;
    let oversized = producer.send_batch(partition, batch(0..100_000)).await?;
    let behind = producer.send_batch(partition, batch([2])).await?;
    assert_eq!(kind(oversized.await), ErrorKind::LimitExceeded);
    assert_eq!(kind(behind.await), ErrorKind::LimitExceeded);
    assert_eq!(kind(producer.send_batch(partition, batch([3])).await), ErrorKind::LimitExceeded);
    producer.resume();
    assert_eq!(producer.send_batch(partition, batch([4])).await?.await?, Offset(1));
    assert_eq!(contents(&cluster.client, partition).await?, [1, 4]);
    Ok(())
}

async fn batches_stay_under_their_topics_limit(cluster: Cluster) -> Result<()> {
    let topic = NewTopic::new(&cluster.name).config("max.message.bytes", "2000");
    cluster.client.create_topic(topic).await?;
    let config = ProducerOptions::default().compression(Compression::Gzip);
    let (producer, mut rng) = (cluster.client.producer(config).await?, fastrand::Rng::with_seed(1));
    let mut noise = [0; 150];
    for _ in 0..499 {
        rng.fill(&mut noise);
        producer.send(ProducerRecord::to(&cluster.name).value(&noise)).await?;
    }
    let last = producer.send(ProducerRecord::to(&cluster.name).value("")).await?;
    assert_eq!(last.await?, Offset(499));
    Ok(())
}

async fn readers_wait_for_neither_long_polls_nor_idle_readers(cluster: Cluster) -> Result<()> {
    let partitions = cluster.topic(5).await?;
    let producer = cluster.client.producer(ProducerOptions::default()).await?;
    let config = FetcherOptions::default().max_wait(Duration::from_secs(3600)).buffer_bytes(1000);
    let fetcher = cluster.client.fetcher(config);
    producer.send_batch(&partitions[0], batch(0..1000)).await?.await?;
    let mut idle = fetcher.read(partitions[0].clone(), Offset(998));
    let mut waiting = Vec::new();
    for partition in &partitions[1..] {
        let mut reader = fetcher.read(partition.clone(), Offset(0));
        assert_eq!(reader.next().await?.high_watermark, Offset(0));
        waiting.push(tokio::spawn(async move { read_to(&mut reader, Offset(1)).await }));
    }
    for (partition, reader) in partitions[1..].iter().zip(waiting).rev() {
        producer.send_batch(partition, batch([7])).await?;
        assert_eq!(reader.await.unwrap()?, [7]);
    }
    assert_eq!(read_to(&mut idle, Offset(1000)).await?, [998, 999]);
    Ok(())
}

async fn deleted_offsets_and_topics_are_errors(cluster: Cluster) -> Result<()> {
    let (client, partitions) = (&cluster.client, cluster.topic(1).await?);
    let partition = &partitions[0];
    client
        .producer(ProducerOptions::default())
        .await?
        .send_batch(partition, batch(0..9))
        .await?
        .await?;
    assert_eq!(
        client.list_offsets(&partitions, OffsetSpec::Time(Timestamp::from_millis(0))).await?
            [partition],
        Offset(0)
    );
    let never = OffsetSpec::Time(Timestamp::from_millis(i64::MAX));
    assert_eq!(client.list_offsets(&partitions, never).await?[partition], Offset(9));
    client.delete_records([(partition.clone(), Offset(6))].into()).await?;
    let fetcher = client.fetcher(FetcherOptions::default());
    let error = fetcher.read(partition.clone(), Offset(2)).next().await.unwrap_err();
    assert_eq!(error.available_offsets(), Some(Offset(6)..Offset(9)), "{error}");

    let mut reader = fetcher.read(partition.clone(), Offset(6));
    assert_eq!(read_to(&mut reader, Offset(9)).await?, [6, 7, 8]);
    client.delete_topic(&cluster.name).await?;
    assert_eq!(kind(reader.next().await), ErrorKind::NotFound);
    cluster.topic(1).await?;
    assert_eq!(kind(reader.next().await), ErrorKind::NotFound);
    Ok(())
}

async fn records_come_whole_from_the_middle_of_a_batch(cluster: Cluster) -> Result<()> {
    let (client, partition) = (&cluster.client, &cluster.topic(1).await?[0]);
    let producer =
        client.producer(ProducerOptions::default().compression(Compression::Zstd)).await?;
    let mut batch = BatchBuilder::new();
    batch.push(1, None, Some(b"skipped"), []);
    batch.push(2, Some(b"key"), None, [HeaderRef { name: b"name", value: Some(b"text") }]);
    producer.send_batch(partition, batch).await?.await?;
    producer
        .send(ProducerRecord::to(&cluster.name).value("").timestamp(Timestamp::from_millis(3)))
        .await?
        .await?;

    let mut reader = client.fetcher(FetcherOptions::default()).read(partition.clone(), Offset(1));
    let records = reader.next().await?.records().collect::<Result<Vec<_>>>()?;
    let fields = |r: FetchedRecord| (r.offset, r.timestamp, r.key, r.value, r.headers);
    let expected = [
        (
            Offset(1),
            Some(Timestamp::from_millis(2)),
            Some("key".into()),
            None,
            vec![("name".into(), Some("text".into()))],
        ),
        (Offset(2), Some(Timestamp::from_millis(3)), None, Some("".into()), vec![]),
    ];
    assert_eq!(Vec::from_iter(records.into_iter().map(fields)), expected);
    Ok(())
}
