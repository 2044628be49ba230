//! Why a command ends early, and the exit status that says so.

use std::io;
use std::path::Path;
use std::process::ExitCode;

use millstream_core::ErrorKind;
use millstream_http::Refusal;

use crate::output::{note, printable};

pub(crate) type Outcome<T = ()> = Result<T, Failure>;

#[derive(Debug)]
pub(crate) enum Failure {
    /// The arguments or settings make no sense.
    Usage(String),
    Failed(String),
    /// The log refused or failed in this way.
    Log(ErrorKind, String),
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

    /// For `map_err` on work with a file.
    pub(crate) fn of_file(action: &str, path: &Path) -> impl Fn(io::Error) -> Self {
        move |cause| Self::Failed(format!("cannot {action} {}: {cause}", path.display()))
    }

    pub(crate) fn interrupted() -> Self {
        Self::Failed("interrupted before it was done".into())
    }

    pub(crate) fn report(self, is_logged: bool) -> ExitCode {
        let (status, problem) = match self {
            Self::Usage(problem) => (2, problem),
            Self::Failed(problem) | Self::Log(_, problem) => (1, problem),
            Self::ClosedPipe => return ExitCode::SUCCESS,
        };
        if is_logged && tracing::enabled!(tracing::Level::ERROR) {
            tracing::error!("{problem}");
        } else {
            note(format_args!("error: {}", printable(&problem)));
        }
        ExitCode::from(status)
    }
}

impl From<millstream_core::Error> for Failure {
    fn from(error: millstream_core::Error) -> Self {
        Self::Log(error.kind(), format!("{error:#}"))
    }
}

impl From<millstream_client::Error> for Failure {
    fn from(error: millstream_client::Error) -> Self {
        Self::Log(millstream_core::Error::from(error.clone()).kind(), error.to_string())
    }
}

impl From<millstream_resources::Error> for Failure {
    fn from(error: millstream_resources::Error) -> Self {
        match error {
            millstream_resources::Error::Invalid(problem) => Self::Failed(problem),
            millstream_resources::Error::Log(error) => error.into(),
        }
    }
}

impl From<Failure> for Refusal {
    fn from(failure: Failure) -> Self {
        let (kind, problem) = match failure {
            Failure::Log(kind, problem) => (kind, problem),
            Failure::Usage(problem) | Failure::Failed(problem) => (ErrorKind::Invalid, problem),
            Failure::ClosedPipe => (ErrorKind::Cancelled, String::new()),
        };
        millstream_core::Error::new(kind, problem).into()
    }
}
