//! Topics, users, ACLs and quotas as a file declares them, and the changes that bring a log there.
//!
//! This crate is internal to Millstream: depend on `millstream` instead.

mod change;
mod current;
mod declared;
mod file;
mod plan;
mod values;

pub use change::Change;
pub use current::is_managed_elsewhere;
pub use declared::{Declared, DeclaredQuota, DeclaredTopic, DeclaredUser, Grant};
pub use file::FileFormat;
pub use plan::Plan;
pub use values::{Password, Rate, Text};

/// Why a declaration was not met.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// It cannot be, as it stands.
    #[error("{0}")]
    Invalid(String),
    /// The log refused, or did not answer.
    #[error(transparent)]
    Log(#[from] millstream_client::Error),
}

fn invalid(problem: impl Into<String>) -> Error {
    Error::Invalid(problem.into())
}
