//! Compares each sensor reading with its moving average, in a graph that fans out and in again.
//!
//!     cargo run --example graph

use millstream::{Error, Flow, Sink, Source};

#[tokio::main]
async fn main() -> Result<(), Error> {
    let with_average = Flow::<f64, f64>::new().graph(|graph, readings| {
        let [raw, smooth] = graph.broadcast(readings);
        let average = smooth.stateful_map(20.0, |average, reading| {
            *average += (reading - *average) / 8.0;
            *average
        });
        raw.zip(average.named("average"))
    });

    let report = Sink::graph(|graph, pairs: Source<(f64, f64)>| {
        let [usual, spikes] =
            graph.partition(pairs, |(reading, average)| usize::from(reading - average > 5.0));
        usual.to(Sink::count()).and(spikes.map(|(reading, _)| reading).to(Sink::collect()))
    });

    let readings = (1..=100).map(|n| if n % 40 == 0 { 35.0 } else { 20.0 + f64::from(n % 3) });
    let pipeline = Source::from_iter(readings).named("sensor").via(with_average).to(report);
    println!("{}", pipeline.to_mermaid());

    let (usual, spikes) = pipeline.run().await?;
    println!("{usual} usual readings, and these spikes: {spikes:?}");
    Ok(())
}
