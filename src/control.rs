//! Inspecting, saving and replaying apps, as `millstream app` does. It needs no RocksDB.
//!
//! ```no_run
//! use millstream::control::{AppControl, Rewind};
//! use millstream::{Error, Log};
//!
//! # #[tokio::main] async fn main() -> Result<(), Error> {
//! let app = AppControl::new(&Log::open("./data").await?, "edit-totals");
//! app.save("before-v2").await?;
//! // The new version turns out to be wrong, and is stopped.
//! app.rewind(Rewind::to("before-v2")).await?;
//! # Ok(()) }
//! ```

pub use millstream_control::{
    AppControl, AppDescription, AppState, FailureDescription, InputDescription,
    InstanceDescription, Move, Output, OutputEffect, Replay, Reset, RestoreDescription, Rewind,
    SavepointDescription, StandbyDescription, TaskDescription,
};
