//! Counts votes, and serves the counts over HTTP from the app's own state:
//! `queries [--log LOG] [--port PORT]`.
//!
//! Start it on two ports. Each instance holds some of the counts, and redirects for the rest.
//!
//! ```sh
//! curl -X POST localhost:3001/votes/tea
//! curl -L localhost:3002/votes/tea
//! ```

use std::net::Ipv4Addr;

use axum::Router;
use axum::extract::{Path, State};
use axum::http::{StatusCode, Uri};
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::get;
use clap::Parser;
use millstream::Stores;
use millstream::prelude::*;
use tokio::net::TcpListener;

/// Counts votes, and serves the counts at /votes/CHOICE.
#[derive(Parser)]
#[command(name = "queries")]
struct Options {
    /// A directory, or a cluster's HOST:PORT.
    #[arg(long, env = "MILLSTREAM_LOG", default_value = "./millstream-data")]
    log: String,
    /// The port on 127.0.0.1. With 0, any free one.
    #[arg(long, default_value_t = 3001)]
    port: u16,
}

type Poll = State<(Topic<String, ()>, Stores)>;

async fn vote(State((votes, _)): Poll, Path(choice): Path<String>) -> Response {
    let voted = Source::single((choice, ())).run_with(votes.sink()).await;
    voted.map_or_else(failed, |()| StatusCode::ACCEPTED.into_response())
}

async fn count(State((_, stores)): Poll, Path(choice): Path<String>, uri: Uri) -> Response {
    let answer = async {
        let owner = stores.owner("counts", &choice).await?;
        if let Some(address) = owner.address().filter(|_| !owner.is_local()) {
            let there = format!("http://{address}{}", uri.path());
            return Ok(Redirect::temporary(&there).into_response());
        }
        let count: Option<u64> = stores.get("counts", &choice).await?;
        Ok(format!("{}\n", count.unwrap_or(0)).into_response())
    };
    answer.await.unwrap_or_else(failed)
}

fn failed(error: Error) -> Response {
    let status = match error.kind() {
        ErrorKind::Unavailable => StatusCode::SERVICE_UNAVAILABLE, // Its task is moving.
        _ => StatusCode::INTERNAL_SERVER_ERROR,
    };
    (status, format!("{error}\n")).into_response()
}

#[tokio::main]
async fn main() -> Result<(), Error> {
    let Options { log, port } = Options::parse();
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await.map_err(|cause| {
        Error::new(ErrorKind::Io, format!("cannot use port {port}: {cause}; try --port 0"))
    })?;
    let (log, address) = (Log::open(&log).await?, listener.local_addr()?.to_string());
    log.ensure_topic(NewTopic::new("votes").partitions(4)).await?;
    let votes = log.topic("votes", Json).keys(Text);

    let mut app = App::new("poll");
    app.add(votes.keyed(Start::Beginning).count_by_key("counts").to(Sink::ignore()));
    app.advertise(&address).standbys(1);

    let routes = Router::new().route("/votes/{choice}", get(count).post(vote));
    eprintln!("serving at {address}");
    tokio::select! {
        stopped = app.run_until(&log, tokio::signal::ctrl_c()) => stopped.map(drop)?,
        served = axum::serve(listener, routes.with_state((votes, app.stores()))) => served?,
    }
    log.close().await
}
