//! `sessions/`, where each process proves that it is alive by holding a lock.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use millstream_broker::{Broker, SessionId};
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::lock::FileLock;

const SESSIONS: &str = "sessions";
const CHECK_INTERVAL: Duration = Duration::from_millis(50);
const RETRY_DELAY: Duration = Duration::from_secs(1);

/// One opening of a directory. It ends when this is dropped or the process dies.
#[derive(Debug)]
pub(super) struct Session {
    pub(super) id: SessionId,
    path: PathBuf,
    _lock: FileLock,
}

impl Session {
    pub(super) fn begin(directory: &Path) -> io::Result<Self> {
        let sessions = directory.join(SESSIONS);
        fs::create_dir_all(&sessions)?;
        // The owner may sweep the file away between its creation and its locking.
        loop {
            let id = SessionId::random();
            let path = sessions.join(id.to_string());
            if let Some(lock) = FileLock::try_new(File::create_new(&path)?)?
                && path.try_exists()?
            {
                return Ok(Self { id, path, _lock: lock });
            }
        }
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        _ = fs::remove_file(&self.path);
    }
}

/// The owner's watch over the other sessions, which ends those whose process is gone.
pub(super) struct SessionWatch {
    sessions: PathBuf,
    watched: Mutex<BTreeSet<SessionId>>,
    added: Notify,
}

impl SessionWatch {
    /// Ends every dead session that the broker or the directory remembers, and watches the rest.
    pub(super) async fn start(directory: &Path, broker: &Broker, own: Option<SessionId>) -> Self {
        let sessions = directory.join(SESSIONS);
        let files = fs::read_dir(&sessions).into_iter().flatten().flatten();
        let mut watched: BTreeSet<SessionId> =
            files.filter_map(|file| file.file_name().to_str()?.parse().ok()).collect();
        // Topics stay usable when a coordinator's partition is damaged.
        match broker.sessions().await {
            Ok(remembered) => watched.extend(remembered),
            Err(error) => tracing::warn!("cannot look for the sessions of dead processes: {error}"),
        }
        watched.retain(|id| Some(*id) != own);
        let watch = Self { sessions, watched: Mutex::new(watched), added: Notify::new() };
        watch.end_dead(broker).await;
        watch
    }

    /// Has `id` checked at once, and from then on until it ends.
    pub(super) fn add(&self, id: SessionId) {
        self.watched.lock().insert(id);
        self.added.notify_one();
    }

    /// Waits until there is something to check, which is never while there are no other sessions.
    pub(super) async fn check_is_due(&self) {
        if self.watched.lock().is_empty() {
            self.added.notified().await;
        } else {
            _ = tokio::time::timeout(CHECK_INTERVAL, self.added.notified()).await;
        }
    }

    pub(super) async fn end_dead(&self, broker: &Broker) {
        let dead: Vec<_> = self.watched.lock().extract_if(.., |id| self.sweep(*id)).collect();
        let mut failure = None;
        for id in dead {
            if let Err(error) = broker.end_session(id).await {
                self.watched.lock().insert(id);
                failure = Some(error);
            }
        }
        if let Some(error) = failure {
            tracing::warn!("cannot end the session of a dead process: {error}");
            tokio::time::sleep(RETRY_DELAY).await;
        }
    }

    /// Removes the file of a dead session, and says whether it is dead. When in doubt it is not.
    fn sweep(&self, id: SessionId) -> bool {
        let path = self.sessions.join(id.to_string());
        match File::open(&path).and_then(FileLock::try_new) {
            Ok(Some(_held_while_removing)) => {
                _ = fs::remove_file(&path);
                true
            }
            Ok(None) => false,
            Err(error) => error.kind() == io::ErrorKind::NotFound,
        }
    }
}
