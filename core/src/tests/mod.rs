mod bridges;
mod bytes;
mod commits;
mod graphs;
mod memory;
mod model;
mod random_chains;
mod scripted;
mod side_sinks;
mod spine;
mod traps;

use std::time::Duration;

use crate::{Sink, Source};

fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

async fn after_seconds(seconds: u64) -> u64 {
    tokio::time::sleep(secs(seconds)).await;
    seconds
}

async fn all<T: Send + 'static>(source: Source<T>) -> Vec<T> {
    source.run_with(Sink::collect()).await.unwrap()
}

async fn failure<T: Send + 'static>(source: Source<T>) -> crate::Error {
    source.run_with(Sink::ignore()).await.unwrap_err()
}
