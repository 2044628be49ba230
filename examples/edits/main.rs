//! Totals wiki edits by channel and hour, exactly once: `edits [FILE] [--log LOG]`.
//!
//! Each run appends what is new in FILE, if given, and then counts on from where the last run ended
//! or was killed.

mod input;
mod report;
mod sample;

use std::time::Duration;

use millstream::prelude::*;
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
struct Edit {
    time: Timestamp,
    channel: String,
    added: u64,
}

#[derive(Clone, Default, Serialize, Deserialize)]
struct Totals {
    edits: u64,
    added: u64,
}

#[tokio::main]
async fn main() -> Result<(), Error> {
    let options = input::options();
    let log = Log::open(&options.log).await?; // A directory is embedded; host:port is a cluster.
    input::load(&log, options.file.as_deref()).await?;

    let edits = log.topic("edits", Json).event_time(|e: &Edit| e.time, Duration::from_secs(60));
    let totals = log.topic("edit-totals", Json).keys(Json);
    log.ensure_topic(NewTopic::new(totals.name()).config("cleanup.policy", "compact")).await?;

    let mut app = App::new("edit-totals");
    app.add(
        edits
            .values(Start::Beginning)
            .key_by("by-channel", |edit| edit.channel.clone())
            .window(Tumbling::hours(1))
            .aggregate("per-hour", Totals::default, |totals, edit| {
                totals.edits += 1;
                totals.added += edit.added;
            })
            .to(totals.sink()),
    );
    if let Some(topic) = &options.dead_letters {
        app.dead_letters(topic);
    }
    let summary = app.run_to_end(&log).await?;

    let updates = totals.keyed(Start::Beginning.until(Until::End));
    report::print(updates, &summary).await?;
    log.close().await
}
