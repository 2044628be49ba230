//! Why a resource is not ready.

use millstream_client::ErrorKind;
use millstream_placement::Obstacle;

pub(crate) type Outcome<T = ()> = Result<T, Problem>;

/// The `reason` of a `Ready` condition that is false.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Reason {
    /// The spec cannot be met, and nothing of it has been done.
    Impossible,
    /// Something that it needs is not there yet.
    Waiting,
    Scaling,
    Rolling,
    /// The next restart is not safe.
    Blocked,
    /// Kubernetes, the cluster or a task has reported an error.
    Failed,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Problem {
    pub(crate) reason: Reason,
    pub(crate) message: String,
}

impl Problem {
    pub(crate) fn new(reason: Reason, message: impl ToString) -> Self {
        Self { reason, message: message.to_string() }
    }

    pub(crate) fn impossible(message: impl ToString) -> Self {
        Self::new(Reason::Impossible, message)
    }

    pub(crate) fn waiting(message: impl ToString) -> Self {
        Self::new(Reason::Waiting, message)
    }

    pub(crate) fn failed(message: impl ToString) -> Self {
        Self::new(Reason::Failed, message)
    }
}

impl From<kube::Error> for Problem {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) if matches!(status.code, 400 | 422) => {
                Self::impossible(&status.message)
            }
            // A value that does not fit its field is reported as a fault of the server's.
            kube::Error::Api(status)
                if status.message.starts_with("failed to convert")
                    || status.message.starts_with("failed to create typed patch") =>
            {
                Self::impossible(&status.message)
            }
            kube::Error::Api(status) if status.code == 409 => Self::waiting(&status.message),
            kube::Error::Api(status) => Self::failed(format!("Kubernetes: {}", status.message)),
            other => Self::failed(format!("Kubernetes: {other}")),
        }
    }
}

impl From<millstream_client::Error> for Problem {
    fn from(error: millstream_client::Error) -> Self {
        match error.kind() {
            ErrorKind::Invalid | ErrorKind::LimitExceeded => Self::impossible(error),
            ErrorKind::Unauthorized => Self::failed(format!(
                "{error}; put the cluster's admin Secret back as it was, or delete it and then restart the nodes one at a time"
            )),
            ErrorKind::Unavailable | ErrorKind::TimedOut => Self::waiting(error),
            _ => Self::failed(error),
        }
    }
}

impl From<millstream_resources::Error> for Problem {
    fn from(error: millstream_resources::Error) -> Self {
        match error {
            millstream_resources::Error::Invalid(problem) => Self::impossible(problem),
            millstream_resources::Error::Log(error) => error.into(),
        }
    }
}

impl From<Obstacle> for Problem {
    fn from(obstacle: Obstacle) -> Self {
        Self::waiting(obstacle)
    }
}
