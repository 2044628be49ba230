//! One suite for our broker in process, and for the Apache Kafka at `MILLSTREAM_TEST_KAFKA`.

/// Runs each `async fn(Cluster)` against both.
macro_rules! on_both_brokers {
    ($($name:ident),* $(,)?) => {$(
        mod $name {
            use crate::cluster::Cluster;

            #[tokio::test]
            async fn embedded() {
                Cluster::embedded().await.run(super::$name).await;
            }

            #[tokio::test]
            #[ignore = "needs Apache Kafka at MILLSTREAM_TEST_KAFKA"]
            async fn kafka() {
                Cluster::kafka().run(super::$name).await;
            }
        }
    )*};
}

mod admin;
mod cluster;
mod failover;
mod groups;
mod outages;
mod records;
mod stragglers;
mod transactions;
