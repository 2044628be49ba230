use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::{BoxFuture, pending};
use millstream_client::*;
use millstream_protocol::Offset;

use crate::cluster::{Cluster, InProcess, kind};

on_both_brokers!(topics_are_created_grown_and_deleted, groups_keep_offsets_until_deleted);

async fn topics_are_created_grown_and_deleted(cluster: Cluster) -> Result<()> {
    let (client, name) = (&cluster.client, &cluster.name);
    let created = client.create_topic(NewTopic::new(name).config("retention.ms", "-1")).await?;
    assert_eq!(kind(client.create_topic(NewTopic::new(name)).await), ErrorKind::AlreadyExists);
    assert_eq!(kind(client.create_topic(NewTopic::new("a/b")).await), ErrorKind::Invalid);
    assert_eq!(client.grow_topic(name, 3).await?.partition_count(), 3);
    assert!(client.list_topics().await?.iter().any(|topic| topic.id == created.id));

    let resource = ConfigResource::Topic(name.clone());
    let is_overridden = async || {
        let configs = client.describe_configs(&resource).await.unwrap();
        configs.iter().any(|c| c.name == "retention.ms" && c.source == ConfigSource::Topic)
    };
    assert!(is_overridden().await);
    client.alter_configs(&resource, vec![ConfigChange::unset("retention.ms")]).await?;
    while is_overridden().await {}

    client.delete_topic(name).await?;
    assert_eq!(kind(client.describe_topic(name).await), ErrorKind::NotFound);
    assert_ne!(client.ensure_topic(NewTopic::new(name)).await?.id, created.id);
    Ok(())
}

async fn groups_keep_offsets_until_deleted(cluster: Cluster) -> Result<()> {
    let (client, group, partitions) = (&cluster.client, &cluster.name, cluster.topic(2).await?);
    let offsets = [(partitions[1].clone(), CommittedOffset::new(Offset(7), "note"))].into();
    client.commit_offsets(group, &offsets).await?;
    assert_eq!(client.committed_offsets(group, None).await?, offsets);
    assert_eq!(client.stable_committed_offsets(group, &partitions).await?, offsets);
    assert!(client.list_groups().await?.iter().any(|listed| listed.name == *group));
    client.delete_group(group).await?;
    assert_eq!(kind(client.describe_group(group).await), ErrorKind::NotFound);
    Ok(())
}

struct Silent;

impl Transport for Silent {
    fn connect<'a>(&'a self, _: Option<&'a str>) -> BoxFuture<'a, std::io::Result<Connection>> {
        pending().boxed()
    }

    fn describe(&self) -> String {
        "silent:9092".into()
    }
}

#[tokio::test(start_paused = true)]
async fn every_caller_learns_within_15_seconds_that_the_cluster_is_silent() {
    let client = Client::new(Silent, ClientOptions::default());
    let calls = futures::future::join_all((0..50).map(|_| client.describe_topic("any")));
    for result in tokio::time::timeout(Duration::from_secs(15), calls).await.unwrap() {
        let error = result.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Unavailable);
        assert!(error.to_string().contains("silent:9092"), "{error}");
    }
}

struct BootstrapOnly(Arc<InProcess>);

impl Transport for BootstrapOnly {
    fn connect<'a>(&'a self, to: Option<&'a str>) -> BoxFuture<'a, std::io::Result<Connection>> {
        match to {
            None => self.0.connect(None),
            Some(_) => async { Err(std::io::ErrorKind::ConnectionRefused.into()) }.boxed(),
        }
    }

    fn describe(&self) -> String {
        self.0.describe()
    }
}

#[tokio::test(start_paused = true)]
async fn a_broker_that_advertises_a_dead_address_is_unreachable() {
    let client = Client::new(BootstrapOnly(InProcess::start().await.0), ClientOptions::default());
    let created = client.create_topic(NewTopic::new("any"));
    let created = tokio::time::timeout(Duration::from_secs(15), created).await.unwrap();
    assert_eq!(kind(created), ErrorKind::Unavailable);
}
