//! Counts earthquakes by network and day, when their reports come up to a week late:
//! `earthquakes [--grace-hours HOURS] [--log LOG]`.
//!
//! Load the topic with `millstream produce earthquakes FILE`, as JSON lines with `net`, `mag` and
//! `time` in milliseconds. Each grace period is an app of its own, so they can be compared.

use std::collections::BTreeMap;
use std::time::Duration;

use clap::Parser;
use millstream::prelude::*;
use serde::{Deserialize, Serialize};

/// Counts the topic `earthquakes` by network and day. A new log gets a sample.
#[derive(Parser)]
#[command(name = "earthquakes")]
struct Options {
    /// How long after a day's end a report still counts.
    #[arg(long, value_name = "HOURS", default_value_t = 24)]
    grace_hours: u16,
    /// A directory, or a cluster's HOST:PORT.
    #[arg(long, env = "MILLSTREAM_LOG", default_value = "./millstream-data")]
    log: String,
}

#[derive(Clone, Serialize, Deserialize)]
struct Quake {
    time: i64,
    net: String,
    mag: f64,
}

#[derive(Clone, Default, Serialize, Deserialize)]
struct Day {
    count: u64,
    max_mag: Option<f64>,
}

#[tokio::main]
async fn main() -> Result<(), Error> {
    let Options { grace_hours, log } = Options::parse();
    let (log, name) = (Log::open(&log).await?, format!("earthquakes-{grace_hours}h"));
    let time = |quake: &Quake| Timestamp::from_millis(quake.time);
    let quakes = log.topic("earthquakes", Json).event_time(time, Duration::ZERO);
    let days = log.topic(&format!("{name}-days"), Json).keys(Json);
    let late = log.topic(&format!("{name}-late"), Json).keys(Text);
    for output in [days.name(), late.name()] {
        log.ensure_topic(NewTopic::new(output).config("retention.ms", "-1")).await?;
    }
    let input = NewTopic::new(quakes.name()).partitions(1).config("retention.ms", "-1");
    if log.ensure_topic(input).await? {
        Source::from_iter(sample()).run_with(quakes.value_sink()).await?;
    }

    let mut app = App::new(&name);
    app.add(
        quakes
            .values(Start::Beginning)
            .key_by("by-network", |quake| quake.net.clone())
            .window(Tumbling::days(1).grace(Duration::from_hours(grace_hours.into())))
            .on_close()
            .late_to(late.sink())
            .aggregate("per-day", Day::default, |day, quake| {
                day.count += 1;
                day.max_mag = Some(quake.mag.max(day.max_mag.unwrap_or(quake.mag)));
            })
            .to(days.sink()),
    );
    // The input is complete, so the last days close too.
    app.drain(&log).await?;

    let all = || Start::Beginning.until(Until::End);
    let days = days.keyed(all()).map(Keyed::into_parts).run_with(Sink::collect()).await?;
    for (window, Day { count, max_mag }) in BTreeMap::<Windowed<String>, _>::from_iter(days) {
        let (net, start) = (window.key(), window.start().to_string());
        let day = start.split('T').next();
        println!(
            "{}",
            serde_json::json!({ "net": net, "day": day, "count": count, "max_mag": max_mag })
        );
    }
    let count = late.values(all()).run_with(Sink::count()).await?;
    eprintln!("reports that came too late, in the topic {}: {count}", late.name());
    log.close().await
}

/// Made up: one an hour for four days, of which a tenth are reported two days late.
fn sample() -> Vec<Quake> {
    let mut random = fastrand::Rng::with_seed(2018);
    let quake = |hour: i64| Quake {
        time: 1_517_356_800_000 + 3_600_000 * if hour % 10 == 9 { hour - 48 } else { hour },
        net: ["north", "south"][random.usize(..2)].into(),
        mag: f64::from(random.u8(..60)) / 10.0,
    };
    (0..96).map(quake).collect()
}
