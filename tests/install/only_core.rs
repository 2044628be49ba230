//! A program that has only streams in memory.

use millstream::prelude::*;

#[tokio::main]
async fn main() -> Result<(), Error> {
    let odd = Source::from_iter(1..=9).filter(|number| number % 2 == 1);
    assert_eq!(odd.run_with(Sink::count()).await?, 5);
    Ok(())
}
