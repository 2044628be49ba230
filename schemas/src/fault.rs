//! Why a registry refuses, with the codes that stock clients know.

use std::fmt;

use millstream_core::{Error, ErrorKind};
use serde::{Deserialize, Serialize};

pub(crate) const NO_SUBJECT: u32 = 40401;
pub(crate) const NO_VERSION: u32 = 40402;
pub(crate) const NO_SCHEMA: u32 = 40403;
pub(crate) const SUBJECT_IS_DELETED: u32 = 40404;
pub(crate) const SUBJECT_IS_NOT_DELETED: u32 = 40405;
pub(crate) const VERSION_IS_DELETED: u32 = 40406;
pub(crate) const VERSION_IS_NOT_DELETED: u32 = 40407;
pub(crate) const NO_LEVEL: u32 = 40408;
pub(crate) const NO_MODE: u32 = 40409;
pub(crate) const INCOMPATIBLE: u32 = 409;
pub(crate) const INVALID_SCHEMA: u32 = 42201;
pub(crate) const INVALID_VERSION: u32 = 42202;
pub(crate) const INVALID_LEVEL: u32 = 42203;
pub(crate) const INVALID_MODE: u32 = 42204;
pub(crate) const NOT_PERMITTED: u32 = 42205;
pub(crate) const IS_REFERENCED: u32 = 42206;
pub(crate) const INVALID_SUBJECT: u32 = 42208;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Fault {
    pub error_code: u32,
    pub message: String,
}

impl Fault {
    pub(crate) fn status(&self) -> u16 {
        (if self.error_code > 999 { self.error_code / 100 } else { self.error_code }) as u16
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Fault {}

pub(crate) fn fault(error_code: u32, message: impl Into<String>) -> Error {
    let fault = Fault { error_code, message: message.into() };
    let kind = match fault.status() {
        401 | 403 => ErrorKind::Unauthorized,
        404 => ErrorKind::NotFound,
        408 | 429 | 500.. => ErrorKind::Unavailable,
        _ => ErrorKind::Invalid,
    };
    Error::new(kind, fault)
}
