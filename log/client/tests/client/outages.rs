use std::time::Duration;

use millstream_client::*;
use millstream_protocol::Offset;

use crate::cluster::{InProcess, batch, contents, kind, read_to};

#[tokio::test(flavor = "multi_thread")]
async fn writers_and_readers_carry_on_across_power_cuts() -> Result<()> {
    let (broker, cluster) = InProcess::start().await;
    let partition = &cluster.topic(1).await?[0];
    let producer = cluster.client.producer(ProducerOptions::default().batch_bytes(100)).await?;
    let fetcher = cluster.client.fetcher(FetcherOptions::default());
    let mut reader = fetcher.read(partition.clone(), Offset(0));
    for number in 0..500 {
        let delivery = producer.send_batch(partition, batch([number])).await?;
        if number % 50 == 40 {
            delivery.await?;
        } else if number % 50 == 49 {
            broker.cut_power(number);
            broker.restart().await;
        }
    }
    assert_eq!(read_to(&mut reader, Offset(500)).await?, Vec::from_iter(0..500));
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn an_unanswered_commit_cannot_be_aborted_but_can_be_retried() -> Result<()> {
    let (broker, cluster) = InProcess::start().await;
    let partition = &cluster.topic(1).await?[0];
    let producer =
        cluster.client.producer(ProducerOptions::default().transactional_id("t")).await?;
    producer.begin()?;
    producer.send_batch(partition, batch([1])).await?.await?;
    broker.cut_power(1);
    let error = producer.commit().await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::OutcomeUnknown);
    assert_eq!(error.root_kind(), ErrorKind::Unavailable);
    assert_eq!(kind(producer.abort().await), ErrorKind::OutcomeUnknown);
    broker.restart().await;
    producer.commit().await?;
    assert_eq!(contents(&cluster.client, partition).await?, [1]);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_dropped_member_cannot_commit_until_it_has_acknowledged_the_loss() -> Result<()> {
    let (_broker, cluster) = InProcess::start().await;
    let (name, partitions) = (&*cluster.name, cluster.topic(2).await?);
    let config = || GroupOptions::new(name, [name]).rebalance_timeout(Duration::from_secs(20));
    let mut slow = cluster.client.join_group(config());
    slow.next_event().await?;
    let overdue_commit = slow.handle().hold().await?;
    let mut other = cluster.client.join_group(config());
    other.next_event().await?;

    let GroupEvent::Lost(loss) = slow.next_event().await? else { panic!("not lost") };
    drop(overdue_commit);
    assert_eq!(Vec::from_iter(loss.partitions().clone()), partitions);
    assert_eq!(kind(slow.handle().hold().await), ErrorKind::NotMember);
    loss.acknowledge();
    assert!(matches!(slow.next_event().await?, GroupEvent::Assigned(_)));
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn an_outage_is_still_one_after_a_closure_has_boxed_it() {
    let (broker, cluster) = InProcess::start().await;
    broker.cut_power(1);
    let client = cluster.client.clone();
    let described = millstream_core::Source::from_iter(["t"]).try_map_async(1, async move |name| {
        Ok(client.describe_topic(name).await?.partitions.len())
    });
    let error = described.run_with(millstream_core::Sink::ignore()).await.unwrap_err();
    assert_eq!(error.kind(), millstream_core::ErrorKind::Unavailable);
    assert_eq!(error.downcast_ref().map(Error::kind), Some(ErrorKind::Unavailable));
}
