//! Everything that a cluster runs on, with one seed as its only source of chance.

mod cluster;
mod health;
mod replicas;
mod socket;
mod wires;

use std::cell::Cell;
use std::fmt;
use std::sync::Once;
use std::time::Duration;

pub(crate) use cluster::{Cluster, DATA_DIR, Status, client_address, peer_address, voters};
pub(crate) use health::within;
pub(crate) use replicas::segment_files;
use tokio::time::Instant;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::time::FormatTime;
pub(crate) use wires::{Site, Wires};

/// What every wall clock reads at the start.
pub(crate) const START_MS: i64 = 1_800_000_000_000;

/// Runs `story` on one thread, where time passes only while everything waits.
pub(crate) fn simulate<T>(seed: u64, story: impl Future<Output = T>) -> T {
    fastrand::seed(seed);
    let mut builder = tokio::runtime::Builder::new_current_thread();
    builder.enable_time().start_paused(true);
    #[cfg(tokio_unstable)]
    builder.rng_seed(tokio::runtime::RngSeed::from_bytes(&seed.to_le_bytes()));
    notice_panics();
    let ending = builder.build().unwrap().block_on(async {
        let level = std::env::var("MILLSTREAM_LOG_LEVEL")
            .map_or(LevelFilter::OFF, |it| it.parse().unwrap());
        let log =
            tracing_subscriber::fmt().with_max_level(level).with_ansi(false).with_test_writer();
        let _log =
            tracing::subscriber::set_default(log.with_timer(Elapsed(Instant::now())).finish());
        story.await
    });
    assert!(!HAS_PANICKED.take(), "a task panicked");
    ending
}

thread_local!(static HAS_PANICKED: Cell<bool> = const { Cell::new(false) });

/// Tokio swallows the panics of tasks that nobody waits for.
fn notice_panics() {
    static HOOKED: Once = Once::new();
    HOOKED.call_once(|| {
        let print = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            HAS_PANICKED.set(true);
            print(panic);
        }));
    });
}

struct Elapsed(Instant);

impl FormatTime for Elapsed {
    fn format_time(&self, out: &mut Writer<'_>) -> fmt::Result {
        write!(out, "{:7.3}", self.0.elapsed().as_secs_f64())
    }
}

pub(crate) async fn pause_ms(ms: u64) {
    tokio::time::sleep(Duration::from_millis(ms)).await;
}

pub(crate) fn one_in(times: u32) -> bool {
    fastrand::u32(..times) == 0
}

pub(crate) fn any_of<T: Clone>(choices: &[T]) -> T {
    choices[fastrand::usize(..choices.len())].clone()
}
