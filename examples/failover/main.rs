//! Writes numbers to a replicated topic while you kill its nodes, then checks that each is there once.
//!
//!     millstream cluster local
//!     cargo run --example failover -- --log 127.0.0.1:9092,127.0.0.1:9093,127.0.0.1:9094

use std::time::{Duration, Instant};

use clap::Parser;
use millstream::BoxError;
use millstream::client::*;

const NOTABLE_WAIT: Duration = Duration::from_millis(250);

#[derive(Parser)]
struct Arguments {
    /// The cluster, as HOST:PORT,…
    #[arg(long, env = "MILLSTREAM_LOG")]
    log: String,
    /// How many numbers to write, at up to a hundred a second
    #[arg(long, default_value_t = 3000)]
    count: u64,
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let Arguments { log, count } = Arguments::parse();
    let client = Client::connect(&log, ClientOptions::default()).await?;
    let topic = client.ensure_topic(NewTopic::new("failover").partitions(1).replicas(3)).await?;
    let partition = TopicPartition::new(topic.name, PartitionId(0));
    let leader = async || {
        let leader = client.describe_topic(&partition.topic).await?.partitions[0].leader;
        Ok::<_, Error>(leader.map_or("no node".into(), |node| format!("node {node}")))
    };

    // The producer follows the leader and retries. Brokers drop what they already have.
    let producer = client.producer(ProducerOptions::default()).await?;
    let mut offsets = Vec::new();
    eprintln!("Writing to {}. Kill it, start it again, and kill the next", leader().await?);
    for number in 0..count {
        let (began, value) = (Instant::now(), number.to_string());
        offsets
            .push(producer.send(ProducerRecord::to(&partition.topic).value(&value)).await?.await?);
        let waited = began.elapsed();
        if waited > NOTABLE_WAIT {
            eprintln!("{number} waited {waited:.1?}, and {} leads", leader().await?);
        }
        tokio::time::sleep(Duration::from_millis(10)).await;
    }

    let (Some(&first), Some(&last)) = (offsets.first(), offsets.last()) else { return Ok(()) };
    let mut reader = client.fetcher(FetcherOptions::default()).read(partition.clone(), first);
    let mut values = Vec::new();
    while reader.position() <= last {
        for record in reader.next().await?.records() {
            values.push(record?.value.unwrap_or_default());
        }
    }
    if !values.into_iter().eq((0..count).map(|number| number.to_string())) {
        return Err("the topic holds something else; is another program writing to it?".into());
    }
    println!("All {count} numbers are there, once each and in order");
    Ok(())
}
