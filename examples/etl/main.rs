//! Reads orders, prices each through a slow and flaky service, and writes them in batches.
//!
//!     cargo run --example etl

use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use millstream::{Backoff, BoxError, Flow, Sink, Source, Supervision};
use tokio::net::{TcpListener, TcpStream};

const CALL_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Clone)]
struct Order {
    product: String,
    quantity: u32,
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    tracing_subscriber::fmt().with_writer(std::io::stderr).init();
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let address = listener.local_addr()?.to_string();
    let _service = Source::tcp_listen(listener).run_with(Sink::try_for_each_async(64, answer));

    let csv = (1..=200).map(|n| format!("product-{},{n}\n", n % 7)).chain(["oops\n".to_owned()]);
    let backoff = Backoff::new(Duration::from_millis(10), Duration::from_secs(1)).max_retries(5);
    let started = Instant::now();
    Source::from_iter(csv)
        .lines(1024)
        .try_map(|line| parse(&line))
        .named("parse")
        // Skips the malformed line. Failures of the stages below still stop the stream.
        .supervise(Supervision::Resume)
        .retry_with_backoff(32, backoff, move |order| total_cents(address.clone(), order))
        .named("price")
        .grouped_within(50, Duration::from_secs(1))
        .run_with(Sink::for_each(|batch: Vec<u32>| {
            println!("stored {} orders worth {} cents", batch.len(), batch.iter().sum::<u32>());
        }))
        .await?;
    println!("200 calls of 100 ms each took {:.1?}", started.elapsed());
    Ok(())
}

fn parse(line: &str) -> Result<Order, BoxError> {
    let (product, quantity) = line.split_once(',').ok_or("expected two fields")?;
    Ok(Order { product: product.to_owned(), quantity: quantity.parse()? })
}

async fn total_cents(address: String, order: Order) -> Result<u32, BoxError> {
    let request = Source::single(format!("{}\n", order.product).into());
    let replies = request.via(Flow::tcp(address)).lines(80);
    let reply = replies.completion_timeout(CALL_TIMEOUT).run_with(Sink::head()).await?;
    Ok(reply.ok_or("the service hung up")?.parse::<u32>()? * order.quantity)
}

/// The mock price service. It takes 100 ms, and is too busy for every tenth call.
async fn answer((socket, _): (TcpStream, std::net::SocketAddr)) -> Result<(), BoxError> {
    static CALLS: AtomicU32 = AtomicU32::new(1);
    let is_busy = CALLS.fetch_add(1, Ordering::Relaxed).is_multiple_of(10);
    let (input, output) = socket.into_split();
    let products = Source::from_reader(input).lines(80).delay(Duration::from_millis(100));
    let prices = products.filter(move |_| !is_busy).map(|name| format!("{}\n", name.len()).into());
    Ok(prices.run_with(Sink::from_writer(output)).await?)
}
