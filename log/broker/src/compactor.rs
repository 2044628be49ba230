//! A thread that runs passes of compaction.
//!
//! An allocator keeps what a thread frees for that thread. Passes that ran on whichever thread was
//! idle would in time leave each of them holding a key map's worth of memory.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::{OnceLock, mpsc};
use std::thread;

type Pass = Box<dyn FnOnce() + Send>;

/// Its thread starts with the first pass, and ends when this is dropped.
#[derive(Default)]
pub(crate) struct Compactor(OnceLock<mpsc::SyncSender<Pass>>);

impl Compactor {
    /// Blocks until `pass` has had its turn.
    pub(crate) fn run<R: Send + 'static>(&self, pass: impl FnOnce() -> R + Send + 'static) -> R {
        let passes = self.0.get_or_init(|| {
            let (passes, waiting) = mpsc::sync_channel::<Pass>(0);
            thread::spawn(move || waiting.into_iter().for_each(|pass| pass()));
            passes
        });
        let (done, outcome) = mpsc::sync_channel(1);
        _ = passes.send(Box::new(move || _ = done.send(catch_unwind(AssertUnwindSafe(pass)))));
        outcome.recv().expect("the thread outlasts a panic").unwrap_or_else(|it| resume_unwind(it))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_pass_runs_on_one_thread_even_after_a_panic() {
        let compactor = Compactor::default();
        let first = compactor.run(|| thread::current().id());
        assert!(catch_unwind(AssertUnwindSafe(|| compactor.run(|| panic!("a bug")))).is_err());
        assert_eq!(compactor.run(|| thread::current().id()), first);
        assert_ne!(first, thread::current().id());
    }
}
