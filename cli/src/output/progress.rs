//! A progress bar that shows only on a terminal, and only once the work turns out to be long.

use std::io::{self, IsTerminal};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};
use tokio::task::JoinHandle;

const QUIET_START: Duration = Duration::from_millis(400);
const REDRAW_INTERVAL: Duration = Duration::from_millis(100);

/// Dropping it clears the bar.
pub(crate) struct Progress {
    bar: ProgressBar,
    drawing: Option<JoinHandle<()>>,
}

impl Progress {
    pub(crate) fn of_bytes(total: Option<u64>) -> Self {
        Self::new(total, "{bytes}/{total_bytes}  {bytes_per_sec}", "{bytes}  {bytes_per_sec}")
    }

    pub(crate) fn of_records(total: Option<u64>) -> Self {
        Self::new(total, "{human_pos}/{human_len} records", "{human_pos} records")
    }

    pub(crate) fn hidden() -> Self {
        Self { bar: ProgressBar::hidden(), drawing: None }
    }

    fn new(total: Option<u64>, with_total: &str, without_total: &str) -> Self {
        if !io::stderr().is_terminal() {
            return Self::hidden();
        }
        let template = match total {
            Some(_) => format!("{{wide_bar}} {with_total}  {{eta}} left"),
            None => format!("{{spinner}} {without_total}  {{elapsed}}"),
        };
        let style = ProgressStyle::with_template(&template).expect("the templates are valid");
        let bar = ProgressBar::with_draw_target(total, ProgressDrawTarget::hidden());
        let bar = bar.with_style(style);
        let shown = bar.clone();
        let drawing = tokio::spawn(async move {
            tokio::time::sleep(QUIET_START).await;
            shown.set_draw_target(ProgressDrawTarget::stderr());
            while !shown.is_finished() {
                shown.tick();
                tokio::time::sleep(REDRAW_INTERVAL).await;
            }
        });
        Self { bar, drawing: Some(drawing) }
    }

    /// Whether measuring the progress is of any use.
    pub(crate) fn is_shown(&self) -> bool {
        self.drawing.is_some()
    }

    /// A handle for whoever does the work.
    pub(crate) fn bar(&self) -> ProgressBar {
        self.bar.clone()
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if let Some(drawing) = &self.drawing {
            drawing.abort();
        }
        self.bar.finish_and_clear();
    }
}
