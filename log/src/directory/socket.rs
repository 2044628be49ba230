//! The Unix socket through which other processes attach, and the greeting that opens a connection.
//!
//! Each side first sends `MILLSTRM` and its greeting version as a big-endian `u16`. The attaching
//! side follows that with its session id as a big-endian `u128`. Kafka's frames come next.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use millstream_broker::SessionId;
use tempfile::TempDir;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{UnixListener, UnixStream};

const SOCKET: &str = "socket";
const MAGIC: [u8; 8] = *b"MILLSTRM";
const GREETING_VERSION: u16 = 1;
/// `sun_path` holds 104 bytes on macOS and 108 on Linux, with the closing zero.
const MAX_SOCKET_PATH_BYTES: usize = 103;

/// Listens in `directory`, whose lock the caller holds.
pub(super) fn listen(directory: &Path) -> io::Result<UnixListener> {
    remove(directory);
    let listener = UnixListener::bind(&ShortPath::to_socket_in(directory)?.path)?;
    fs::set_permissions(directory.join(SOCKET), Permissions::from_mode(0o600))?;
    Ok(listener)
}

/// Removes the socket of `directory`, whose lock the caller holds.
pub(super) fn remove(directory: &Path) {
    _ = fs::remove_file(directory.join(SOCKET));
}

/// Connects to the owner of `directory`, and waits for it to answer.
pub(super) async fn attach(directory: &Path, session: SessionId) -> io::Result<UnixStream> {
    let short = ShortPath::to_socket_in(directory)?;
    let mut stream = UnixStream::connect(&short.path).await?;
    drop(short);
    stream.write_all(&[&greeting()[..], &session.0.to_be_bytes()].concat()).await?;
    expect_greeting(&mut stream).await?;
    Ok(stream)
}

/// Whether [`attach`] failed because the owner is starting, leaving or gone.
pub(super) fn is_between_owners(error: &io::Error) -> bool {
    use io::ErrorKind::*;
    matches!(
        error.kind(),
        NotFound
            | ConnectionRefused
            | ConnectionReset
            | NotConnected
            | BrokenPipe
            | UnexpectedEof
            | WouldBlock
    )
}

/// Greets a process that has connected, and returns its session and a description of it.
pub(super) async fn admit(stream: &mut UnixStream) -> io::Result<(SessionId, String)> {
    // The socket's mode says the same, but only from a moment after it is bound.
    let peer = stream.peer_cred()?;
    if peer.uid() != 0 && peer.uid() != rustix::process::geteuid().as_raw() {
        let problem = format!("user {} does not own this log", peer.uid());
        return Err(io::Error::new(io::ErrorKind::PermissionDenied, problem));
    }
    stream.write_all(&greeting()).await?;
    expect_greeting(stream).await?;
    let session = SessionId(stream.read_u128().await?);
    Ok((session, peer.pid().map_or("a local process".into(), |pid| format!("pid {pid}"))))
}

fn greeting() -> Vec<u8> {
    [&MAGIC[..], &GREETING_VERSION.to_be_bytes()].concat()
}

async fn expect_greeting(stream: &mut UnixStream) -> io::Result<()> {
    let problem = if stream.read_u64().await?.to_be_bytes() != MAGIC {
        "the other end of the socket is not Millstream".into()
    } else {
        match stream.read_u16().await? {
            GREETING_VERSION => return Ok(()),
            version => format!(
                "the other process attaches by version {version} and this one by version \
                 {GREETING_VERSION}: run the same release of Millstream in both"
            ),
        }
    };
    Err(io::Error::new(io::ErrorKind::InvalidData, problem))
}

/// A path to a directory's socket that fits a socket address, valid while this lives.
struct ShortPath {
    path: PathBuf,
    _open_directory: Option<File>,
    _link_directory: Option<TempDir>,
}

impl ShortPath {
    fn to_socket_in(directory: &Path) -> io::Result<Self> {
        let path = directory.join(SOCKET);
        if path.as_os_str().len() <= MAX_SOCKET_PATH_BYTES {
            Ok(Self { path, _open_directory: None, _link_directory: None })
        } else if cfg!(target_os = "linux") && Path::new("/proc/self/fd").is_dir() {
            let open = File::open(directory)?;
            let path = format!("/proc/self/fd/{}/{SOCKET}", open.as_raw_fd()).into();
            Ok(Self { path, _open_directory: Some(open), _link_directory: None })
        } else {
            Self::through_link(directory)
        }
    }

    fn through_link(directory: &Path) -> io::Result<Self> {
        // Not `$TMPDIR`, which can itself be too long.
        let private = Permissions::from_mode(0o700);
        let links = tempfile::Builder::new().permissions(private).tempdir_in("/tmp")?;
        let link = links.path().join("log");
        symlink(directory, &link)?;
        Ok(Self { path: link.join(SOCKET), _open_directory: None, _link_directory: Some(links) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn long_directory(root: &TempDir) -> PathBuf {
        let directory = root.path().join("d".repeat(200));
        fs::create_dir(&directory).unwrap();
        directory
    }

    #[tokio::test]
    async fn a_long_path_is_reached_through_a_link_that_is_then_removed() {
        let root = tempfile::tempdir().unwrap();
        let directory = long_directory(&root);
        let _listener = listen(&directory).unwrap();
        let short = ShortPath::through_link(&directory).unwrap();
        let path = short.path.clone();
        UnixStream::connect(&path).await.unwrap();
        drop(short);
        assert!(!path.exists());
        let mode = fs::metadata(directory.join(SOCKET)).unwrap().permissions().mode();
        assert_eq!(mode & 0o777, 0o600);
    }

    #[tokio::test]
    async fn an_owner_of_another_version_is_refused_by_name() {
        let root = tempfile::tempdir().unwrap();
        let listener = listen(root.path()).unwrap();
        let owner = async {
            let (mut stream, _) = listener.accept().await.unwrap();
            stream.write_all(b"MILLSTRM\0\x07").await.unwrap();
            stream
        };
        let (attached, _stream) = tokio::join!(attach(root.path(), SessionId(1)), owner);
        let error = attached.unwrap_err();
        assert!(error.to_string().contains("by version 7"), "{error}");
        assert!(!is_between_owners(&error));
    }
}
