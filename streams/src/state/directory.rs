//! The directory that holds one instance's identity and state.

use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use millstream_core::{Error, ErrorKind};
use millstream_log::versioned::decode_whole;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

const VERSION: u32 = 1;
const IDENTITY_FILE: &str = "instance.json";

/// Instances of one app that can share a machine.
const MAX_INSTANCES: u32 = 1024;

#[derive(Serialize, Deserialize)]
struct Identity {
    version: u32,
    /// Names the instance in its group and as a producer, so that a restart takes its old place.
    #[serde(default)]
    instance: Uuid,
}

/// A state directory, locked for as long as this lives.
pub(crate) struct StateDirectory {
    path: PathBuf,
    instance: Uuid,
    lock: File,
    released: CancellationToken,
}

impl StateDirectory {
    /// Locks the first free one of `app_directory/0`, `app_directory/1` and so on.
    pub(crate) fn lock_first_free(app_directory: &Path) -> Result<Self, Error> {
        for number in 0..MAX_INSTANCES {
            let path = app_directory.join(number.to_string());
            let locked = Self::try_lock(&path).map_err(|cause| {
                let problem = format!("cannot use the state directory {}: {cause}", path.display());
                Error::new(ErrorKind::Io, problem)
            })?;
            if let Some(directory) = locked {
                return Ok(directory);
            }
        }
        let place = app_directory.display();
        let problem = format!("{MAX_INSTANCES} instances already keep their state in {place}");
        Err(Error::new(ErrorKind::LimitExceeded, problem))
    }

    fn try_lock(path: &Path) -> io::Result<Option<Self>> {
        fs::create_dir_all(path)?;
        let lock = File::create(path.join("lock"))?;
        match lock.try_lock() {
            Ok(()) => {
                let (instance, released) = (identify(path)?, CancellationToken::new());
                Ok(Some(Self { instance, path: path.to_owned(), lock, released }))
            }
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error),
        }
    }

    pub(crate) fn instance(&self) -> Uuid {
        self.instance
    }

    /// Resolves once the lock is free again.
    pub(crate) fn released(&self) -> impl Future<Output = ()> + use<> {
        self.released.clone().cancelled_owned()
    }

    pub(crate) fn database_path(&self) -> PathBuf {
        self.path.join("rocksdb")
    }
}

impl Drop for StateDirectory {
    fn drop(&mut self) {
        // A child process being spawned may share the descriptor, and would keep the lock.
        _ = self.lock.unlock();
        self.released.cancel();
    }
}

fn identify(directory: &Path) -> io::Result<Uuid> {
    let path = directory.join(IDENTITY_FILE);
    let stored = match fs::read(&path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => None,
        // A file torn by a crash costs only the instance's place in its group.
        bytes => Some(bytes?).filter(|it| serde_json::from_slice::<IgnoredAny>(it).is_ok()),
    };
    match stored {
        Some(bytes) => {
            let identity = decode_whole::<Identity>(VERSION, IDENTITY_FILE, &bytes);
            identity.map(|it| it.instance).map_err(io::Error::other)
        }
        None => {
            let identity = Identity { version: VERSION, instance: Uuid::new_v4() };
            let mut file = File::create(&path)?;
            file.write_all(&serde_json::to_vec(&identity)?)?;
            file.sync_all()?;
            Ok(identity.instance)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_second_instance_takes_the_next_directory_and_a_restart_keeps_its_identity() {
        let app = tempfile::tempdir().unwrap();
        let first = StateDirectory::lock_first_free(app.path()).unwrap();
        let second = StateDirectory::lock_first_free(app.path()).unwrap();
        assert_eq!(second.path, app.path().join("1"));
        assert_ne!(first.instance(), second.instance());

        let instance = first.instance();
        drop(first);
        assert_eq!(StateDirectory::lock_first_free(app.path()).unwrap().instance(), instance);
    }

    #[test]
    fn a_newer_format_is_refused() {
        let app = tempfile::tempdir().unwrap();
        fs::create_dir(app.path().join("0")).unwrap();
        fs::write(app.path().join("0").join(IDENTITY_FILE), r#"{"version":2,"instance":7}"#)
            .unwrap();
        let error = StateDirectory::lock_first_free(app.path()).err().unwrap();
        assert!(error.to_string().contains("needs a newer Millstream"), "{error}");
    }
}
