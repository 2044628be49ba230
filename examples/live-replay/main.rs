//! Writes a random number to a topic twice a second, and replays the topic in a web page:
//! `live-replay [--log LOG] [--port PORT]`.

mod replay;
mod web;

use std::net::Ipv4Addr;
use std::time::Duration;

use clap::Parser;
use millstream::prelude::*;
use tokio::net::TcpListener;

const TOPIC: &str = "random-numbers";

/// Writes random numbers to a topic, and replays them in a web page.
#[derive(Parser)]
#[command(name = "live-replay")]
struct Options {
    /// A directory, or a cluster's HOST:PORT.
    #[arg(long, env = "MILLSTREAM_LOG", default_value = "./millstream-data")]
    log: String,
    /// The page's port on 127.0.0.1. With 0, any free one.
    #[arg(long, default_value_t = 3000)]
    port: u16,
}

#[tokio::main]
async fn main() -> Result<(), Error> {
    let Options { log, port } = Options::parse();
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await.map_err(|cause| {
        Error::new(ErrorKind::Io, format!("cannot use port {port}: {cause}; try --port 0"))
    })?;

    let log = Log::open(&log).await?;
    log.ensure_topic(NewTopic::new(TOPIC).partitions(3)).await?;
    let numbers: Topic<(), u32> = log.topic(TOPIC, Json).round_robin();

    let stop = KillSwitch::new();
    let mut writing = Source::tick(Duration::from_millis(500))
        .map(|_| fastrand::u32(..1000))
        .shared_kill_switch(&stop)
        .run_with(numbers.value_sink());

    eprintln!("open http://{}", listener.local_addr()?);
    tokio::select! {
        failed = &mut writing => return failed,
        served = axum::serve(listener, web::routes(numbers, stop.clone())) => served?,
        interrupted = tokio::signal::ctrl_c() => interrupted?,
    }
    stop.shutdown();
    writing.await?;
    log.close().await
}
