use millstream_client::*;
use millstream_protocol::Offset;

use crate::cluster::{Cluster, batch, contents, kind};

on_both_brokers!(
    only_commits_show_despite_lost_responses,
    a_successor_fences_and_aborts,
    a_stale_member_cannot_commit,
);

async fn producer(client: &Client, id: &str) -> Result<Producer> {
    client.producer(ProducerOptions::default().transactional_id(id)).await
}

async fn only_commits_show_despite_lost_responses(cluster: Cluster) -> Result<()> {
    let (client, name, partitions) = (&cluster.client, &cluster.name, cluster.topic(2).await?);
    let producer = producer(&cluster.lossy_client(2), name).await?;
    let offsets = |number| GroupOffsets::from([(partitions[0].clone(), Offset(number).into())]);
    for number in 0..30 {
        producer.begin()?;
        for partition in &partitions {
            producer.send_batch(partition, batch([number])).await?;
        }
        producer.send_offsets(&Membership::outside(name.as_str()), offsets(number))?;
        match number % 3 {
            0 => producer.commit().await?,
            1 => producer.flush().await.and(producer.abort().await)?,
            _ => producer.abort().await?,
        }
    }
    for partition in &partitions {
        assert_eq!(contents(client, partition).await?, Vec::from_iter((0..30).step_by(3)));
    }
    assert_eq!(client.stable_committed_offsets(name, &partitions).await?, offsets(27));
    Ok(())
}

async fn a_successor_fences_and_aborts(cluster: Cluster) -> Result<()> {
    let (client, name, partitions) = (&cluster.client, &cluster.name, cluster.topic(1).await?);
    let (partition, zombie) = (&partitions[0], producer(client, name).await?);
    zombie.begin()?;
    zombie.send_batch(partition, batch([1])).await?.await?;
    let blocker = &client.describe_producers(&partitions).await?[partition][0];
    assert_eq!(blocker.open_transaction_start, Some(Offset(0)));
    assert_eq!(client.describe_transaction(name).await?.partitions, partitions);
    assert!(client.list_transactions().await?.iter().any(|t| t.producer_id == blocker.id));

    let successor = producer(client, name).await?;
    assert_eq!(kind(zombie.commit().await), ErrorKind::Fenced);
    successor.begin()?;
    successor.send_batch(partition, batch([2])).await?;
    successor.commit().await?;
    assert_eq!(contents(client, partition).await?, [2]);
    Ok(())
}

async fn a_stale_member_cannot_commit(cluster: Cluster) -> Result<()> {
    let (client, name, partition) = (&cluster.client, &*cluster.name, &cluster.topic(1).await?[0]);
    let mut member = client.join_group(GroupOptions::new(name, [name]));
    member.next_event().await?;
    let stale = Membership::clone(&*member.handle().hold().await?);
    member.handle().request_rebalance();
    member.next_event().await?;

    let producer = producer(client, name).await?;
    for (number, membership) in [(1, &stale), (2, &*member.handle().hold().await?)] {
        producer.begin()?;
        producer.send_batch(partition, batch([number])).await?;
        producer.send_offsets(membership, [(partition.clone(), Offset(number).into())].into())?;
        if let Err(error) = producer.commit().await {
            assert_eq!(
                (error.kind(), error.root_kind()),
                (ErrorKind::MustAbort, ErrorKind::NotMember)
            );
            producer.abort().await?;
        }
    }
    assert_eq!(contents(client, partition).await?, [2]);
    Ok(())
}
