//! A program that has the log, and no apps.

use millstream::prelude::*;

#[tokio::main]
async fn main() -> Result<(), Error> {
    let log = Log::open("./data").await?;
    let numbers: Topic<(), u32> = log.topic("numbers", Json);
    Source::from_iter(1..=3).run_with(numbers.value_sink()).await?;
    let replayed = numbers.values(Start::Offset(1).until(Until::End));
    assert_eq!(replayed.run_with(Sink::collect()).await?, [2, 3]);
    log.close().await
}
