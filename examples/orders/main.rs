//! Enriches orders with their customers, and totals revenue by country and hour:
//! `orders [--log LOG] [--follow]`.
//!
//! An order gets its customer as they were when it was placed, however late it is processed.

mod shop;

use std::collections::BTreeMap;
use std::time::Duration;

use clap::Parser;
use millstream::prelude::*;
use shop::{Sale, Shop};

/// Enriches orders with their customers. A new log gets a sample of both.
#[derive(Parser)]
#[command(name = "orders")]
struct Options {
    /// A directory, or a cluster's HOST:PORT.
    #[arg(long, env = "MILLSTREAM_LOG", default_value = "./millstream-data")]
    log: String,
    /// Keeps running until Ctrl-C. Start several, and they share the work.
    #[arg(long)]
    follow: bool,
}

fn app(shop: &Shop) -> App {
    let mut app = App::new("orders");
    app.add(
        shop.orders
            .values(Start::Beginning)
            .key_by("by-customer", |order| order.customer)
            .join_table(shop.customers.table(Start::Beginning))
            .as_of(Duration::from_hours(24))
            .left("customers", |order, customer| Sale { order, customer: customer.cloned() })
            .map(|sale| sale.into_parts().1)
            .also_to(shop.sales.value_sink())
            // The key of an order with no customer is `None`, which aggregates leave out.
            .key_by("by-country", |sale| Some(sale.customer.as_ref()?.country.clone()))
            .window(Tumbling::hours(1))
            .aggregate("revenue", || 0, |cents, sale| *cents += sale.order.cents)
            .to(shop.revenue.sink()),
    );
    app.standbys(1);
    app
}

#[tokio::main]
async fn main() -> Result<(), Error> {
    tracing_subscriber::fmt()
        .with_max_level(tracing::Level::WARN)
        .with_writer(std::io::stderr)
        .init();
    let options = Options::parse();
    let log = Log::open(&options.log).await?;
    let (shop, is_new) = Shop::open(&log).await?;
    if is_new {
        Source::from_iter(shop::customers()).run_with(shop.customers.sink()).await?;
        Source::from_iter(shop::orders(0..1000)).run_with(shop.orders.value_sink()).await?;
    }

    if options.follow {
        app(&shop).run_until(&log, tokio::signal::ctrl_c()).await?;
    } else {
        app(&shop).run_to_end(&log).await?;
        let updates = shop.revenue.keyed(Start::Beginning.until(Until::End)).map(Keyed::into_parts);
        println!("{:<20}  {:<7} {:>12}", "HOUR", "COUNTRY", "CENTS");
        for (window, cents) in BTreeMap::from_iter(updates.run_with(Sink::collect()).await?) {
            let country = window.key().as_deref().unwrap_or_default().escape_debug().to_string();
            println!("{:<20}  {country:<7} {cents:>12}", window.start());
        }
    }
    log.close().await
}
