//! Captures a shop's orders and customers from PostgreSQL, keeps revenue by country, and writes it
//! back to a table, live: `shop [--seconds N]`.
//!
//! When an order changes or a customer moves, the totals follow. It runs on a throw-away server.

mod database;

use std::time::Duration;

use clap::Parser;
use database::Database;
use millstream::BoxError;
use millstream::connect::{
    Change, Config, ConnectorTypes, Kind, PostgresCdc, PostgresSink, Worker,
};
use millstream::prelude::*;
use serde::{Deserialize, Serialize};

/// Keeps revenue by country in PostgreSQL, while a made-up shop trades.
#[derive(Parser)]
#[command(name = "shop")]
struct Options {
    /// How long the shop trades.
    #[arg(long, default_value_t = 10)]
    seconds: u64,
}

#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
struct Id {
    id: i32,
}

#[derive(Clone, Serialize, Deserialize)]
struct Order {
    customer: i32,
    cents: i64,
}

#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
struct Customer {
    country: String,
}

#[derive(Clone, Default, Serialize, Deserialize)]
struct Revenue {
    cents: i64,
}

fn app(log: &Log) -> App {
    let orders: Topic<Id, Change<Order>> = log.topic("shop.public.orders", Json).keys(Json);
    let customers: Topic<Id, Change<Customer>> =
        log.topic("shop.public.customers", Json).keys(Json);
    let mut app = App::new("revenue");
    app.add(
        Change::table(&orders, Start::Beginning)
            .join_foreign(Change::table(&customers, Start::Beginning), |order| {
                Some(Id { id: order.customer })
            })
            .inner("sales", |order, customer| (customer.clone(), order.cents))
            .regroup("by-country", |_, sale| sale)
            .aggregate(
                "totals",
                Revenue::default,
                |total, cents| total.cents += cents,
                |total, cents| total.cents -= cents,
            )
            .to(log.topic("revenue", Json).keys(Json).sink()),
    );
    app
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    tracing_subscriber::fmt()
        .with_max_level(tracing::Level::WARN)
        .with_writer(std::io::stderr)
        .init();
    let (options, database, log) =
        (Options::parse(), Database::start().await?, Log::in_memory().await?);
    let connectors = [
        Config::new(Kind::Source, "shop", "postgres-cdc")
            .set("url", &database.url)
            .set("tables", "orders,customers"),
        Config::new(Kind::Sink, "back", "postgres")
            .set("url", &database.url)
            .set("topics", "revenue"),
    ];
    let worker =
        Worker::new(&log, ConnectorTypes::new().source::<PostgresCdc>().sink::<PostgresSink>());
    // The first copy creates the topics that the app reads.
    worker.run_to_end(&connectors[..1]).await?;

    let (stop, app) = (tokio::sync::SetOnce::new(), app(&log));
    let trading = async {
        let traded = tokio::select! {
            traded = database.trade(Duration::from_secs(options.seconds)) => traded,
            _ = tokio::signal::ctrl_c() => Ok(()),
        };
        _ = stop.set(());
        traded
    };
    let working = async {
        Ok(tokio::try_join!(
            worker.run_until(&connectors, stop.wait()),
            app.run_until(&log, stop.wait())
        )?)
    };
    tokio::try_join!(trading, working).map(drop)
}
