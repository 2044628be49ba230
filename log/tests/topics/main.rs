//! Topics as sources and sinks.

/// Runs each `async fn(Fixture)` in memory in virtual time, and against Apache Kafka.
macro_rules! on_both_logs {
    ($($name:ident),* $(,)?) => {$(
        mod $name {
            use crate::fixture::Fixture;

            #[tokio::test(start_paused = true)]
            async fn in_memory() {
                Fixture::in_memory().await.run(super::$name).await;
            }

            #[tokio::test]
            #[ignore = "needs Apache Kafka at MILLSTREAM_TEST_KAFKA"]
            async fn kafka() {
                Fixture::kafka().await.run(super::$name).await;
            }
        }
    )*};
}

/// Runs each `async fn(Fixture)` in memory only, where long waits take no time.
macro_rules! in_virtual_time {
    ($($name:ident),* $(,)?) => {$(
        mod $name {
            #[tokio::test(start_paused = true)]
            async fn in_memory() {
                crate::fixture::Fixture::in_memory().await.run(super::$name).await;
            }
        }
    )*};
}

mod bad_input;
mod codecs;
mod fixture;
mod groups;
mod kills;
mod patterns;
mod reading;
mod writing;
