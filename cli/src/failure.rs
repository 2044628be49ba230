//! Why a command ends early, and the exit status that says so.

use std::io;
use std::process::ExitCode;

use crate::output::{note, printable};

pub(crate) type Outcome<T = ()> = Result<T, Failure>;

#[derive(Debug)]
pub(crate) enum Failure {
    /// The arguments or settings make no sense.
    Usage(String),
    Failed(String),
    /// Whoever read standard output has seen enough, which is no error.
    ClosedPipe,
}

impl Failure {
    /// The failure of a write to standard output.
    pub(crate) fn of_output(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::BrokenPipe => Self::ClosedPipe,
            _ => Self::Failed(format!("cannot write to standard output: {error}")),
        }
    }

    pub(crate) fn interrupted() -> Self {
        Self::Failed("interrupted before it was done".into())
    }

    pub(crate) fn report(self) -> ExitCode {
        let (status, problem) = match self {
            Self::Usage(problem) => (2, problem),
            Self::Failed(problem) => (1, problem),
            Self::ClosedPipe => return ExitCode::SUCCESS,
        };
        note(format_args!("error: {}", printable(&problem)));
        ExitCode::from(status)
    }
}

impl From<millstream_core::Error> for Failure {
    fn from(error: millstream_core::Error) -> Self {
        Self::Failed(format!("{error:#}"))
    }
}

impl From<millstream_client::Error> for Failure {
    fn from(error: millstream_client::Error) -> Self {
        Self::Failed(error.to_string())
    }
}
