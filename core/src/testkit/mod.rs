//! Tools for testing streams: virtual time, and probes that control demand.
//!
//! Virtual time jumps to the next timer whenever every task is waiting, so a test of an hour-long
//! timeout takes no time. Inside `#[tokio::test(start_paused = true)]` it is there already.

mod probes;

pub use probes::{SinkProbe, SourceProbe, probe, sink_probe, source_probe};

use crate::{Error, Sink, Source};

/// Runs `test` to its end on one thread, in virtual time.
///
/// # Panics
/// Inside another tokio runtime.
///
/// ```
/// # use {millstream_core::*, std::time::Duration};
/// testkit::run(async { tokio::time::sleep(Duration::from_secs(3600)).await });
/// ```
pub fn run<F: Future>(test: F) -> F::Output {
    let mut builder = tokio::runtime::Builder::new_current_thread();
    let runtime = builder.enable_all().start_paused(true).build();
    runtime.expect("the test's runtime should start").block_on(test)
}

/// The elements of a finite source, or its failure. It runs as in [`run`].
pub fn try_collect<T: Send + 'static, M: Send + 'static>(
    source: Source<T, M>,
) -> Result<Vec<T>, Error> {
    run(async { source.run_with(Sink::collect()).await })
}

/// The elements of a finite source. It runs as in [`run`].
///
/// # Panics
/// If the source fails.
#[track_caller]
pub fn collect<T: Send + 'static, M: Send + 'static>(source: Source<T, M>) -> Vec<T> {
    try_collect(source).expect("the stream should complete")
}
