//! The files of one partition, and the record of how much of them counts.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use millstream_connect::kit::decode_whole;
use millstream_connect::kit::{fenced, io_failure};
use millstream_connect::{Claim, Mark};
use millstream_core::Error;
use millstream_log::Timestamp;
use serde::{Deserialize, Serialize};

use super::FileSink;
use super::encode::Piece;

const VERSION: u32 = 1;
const OWN_DIRECTORY: &str = ".millstream";

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct State {
    version: u32,
    connector: String,
    /// One more for each task that has claimed the partition.
    owner: u64,
    mark: Option<Mark>,
    /// The latest file of each topic.
    files: BTreeMap<String, OpenFile>,
    /// Files that are being created, and count only once this is empty again.
    pending: Vec<PathBuf>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct OpenFile {
    /// Within the sink's directory.
    path: PathBuf,
    bytes: u64,
    created: Timestamp,
    columns: Vec<String>,
}

pub(super) struct Partition {
    settings: Arc<FileSink>,
    topic: String,
    number: u32,
    state_path: PathBuf,
    state: State,
}

fn sync_directory_of(path: &Path) -> io::Result<()> {
    File::open(path.parent().expect("it is in the sink's directory"))?.sync_all()
}

fn unless_missing<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

impl Partition {
    /// Takes back whatever was written after the last commit.
    pub(super) fn claim(
        settings: Arc<FileSink>,
        connector: &str,
        claim: &mut Claim,
    ) -> Result<Self, Error> {
        let (topic, number) = (claim.topic().to_owned(), claim.partition());
        let state_path =
            settings.path.join(OWN_DIRECTORY).join(&topic).join(format!("{number}.json"));
        let state = State {
            version: VERSION,
            connector: connector.into(),
            owner: 0,
            mark: None,
            files: BTreeMap::new(),
            pending: Vec::new(),
        };
        let mut partition = Self { settings, topic, number, state_path, state };
        let _lock = partition.lock()?;
        partition.state = partition.stored()?.unwrap_or(partition.state.clone());
        if partition.state.connector != connector {
            let Self { state: State { connector, .. }, topic, .. } = &partition;
            let problem = format!("the sink {connector} writes {topic} there; choose another");
            return Err(millstream_connect::bad_setting("path", problem));
        }
        partition.recover().map_err(|cause| partition.failed(&cause))?;
        if !partition.state.mark.is_some_and(|mark| claim.resume_from(mark)) {
            partition.state.files.clear();
        }
        partition.state.owner += 1;
        partition.store().map_err(|cause| partition.failed(&cause))?;
        Ok(partition)
    }

    fn failed(&self, cause: &io::Error) -> Error {
        io_failure(format_args!("cannot write in {}", self.settings.path.display()), cause)
    }

    /// It is held only while writing, so a task that is frozen elsewhere holds nobody up.
    fn lock(&self) -> Result<File, Error> {
        let lock = || {
            fs::create_dir_all(self.state_path.parent().expect("it has one"))?;
            let file = File::create(self.state_path.with_extension("lock"))?;
            file.try_lock().map(|()| file).map_err(io::Error::from)
        };
        lock().map_err(|cause| self.failed(&cause))
    }

    fn stored(&self) -> Result<Option<State>, Error> {
        let Some(bytes) =
            unless_missing(fs::read(&self.state_path)).map_err(|cause| self.failed(&cause))?
        else {
            return Ok(None);
        };
        decode_whole(VERSION, &self.state_path.display().to_string(), &bytes).map(Some)
    }

    fn store(&self) -> io::Result<()> {
        let temporary = self.state_path.with_extension("new");
        fs::write(&temporary, serde_json::to_vec(&self.state)?)?;
        File::open(&temporary)?.sync_all()?;
        fs::rename(temporary, &self.state_path)?;
        // The directories above it are new the first time.
        self.state_path
            .ancestors()
            .take(if self.state.mark.is_none() { 3 } else { 1 })
            .try_for_each(sync_directory_of)
    }

    fn recover(&mut self) -> io::Result<()> {
        for path in self.state.pending.drain(..) {
            unless_missing(fs::remove_file(self.settings.path.join(path)))?;
        }
        for OpenFile { path, bytes, .. } in self.state.files.values() {
            let file =
                unless_missing(File::options().write(true).open(self.settings.path.join(path)))?;
            if let Some(file) = file.filter(|it| it.metadata().is_ok_and(|it| it.len() > *bytes)) {
                file.set_len(*bytes).and_then(|()| file.sync_all())?;
            }
        }
        Ok(())
    }

    /// The size and columns of the file that `topic` goes on in. One that someone has moved or
    /// changed is left alone.
    pub(super) fn open_file(&self, topic: &str) -> Option<(usize, &[String])> {
        let (OpenFile { path, bytes, created, columns }, settings) =
            (self.state.files.get(topic)?, &self.settings);
        let is_due = *bytes >= settings.rotate_size.0 as u64
            || settings.rotate_after.is_some_and(|age| *created + age.0 <= Timestamp::now());
        let is_ours = path.extension().is_some_and(|it| it == settings.format.extension())
            && fs::metadata(settings.path.join(path)).is_ok_and(|file| file.len() == *bytes);
        Some((if is_ours && !is_due { *bytes as usize } else { 0 }, columns))
    }

    pub(super) fn append(&mut self, pieces: Vec<Piece>, mark: Mark) -> Result<(), Error> {
        let _lock = self.lock()?;
        if self.stored()?.as_ref() != Some(&self.state) {
            return Err(fenced(&self.topic, self.number));
        }
        self.write(pieces, mark).map_err(|cause| self.failed(&cause))
    }

    fn write(&mut self, pieces: Vec<Piece>, mark: Mark) -> io::Result<()> {
        for piece in pieces.iter().filter(|piece| piece.is_new) {
            self.state.pending.push(self.free_name(piece));
        }
        if !self.state.pending.is_empty() {
            self.store()?;
        }
        let mut names = std::mem::take(&mut self.state.pending).into_iter();
        for Piece { topic, is_new, columns, bytes, .. } in pieces {
            if let Some(path) = is_new.then(|| names.next()).flatten() {
                let full = self.settings.path.join(&path);
                fs::create_dir_all(full.parent().expect("it is in its topic's directory"))?;
                File::create_new(&full)?;
                full.ancestors().take(2).try_for_each(sync_directory_of)?;
                self.state.files.insert(
                    topic.to_string(),
                    OpenFile { path, bytes: 0, created: Timestamp::now(), columns },
                );
            }
            let open = self.state.files.get_mut(&*topic).expect("it is new, or was found");
            let file = File::options().write(true).open(self.settings.path.join(&open.path))?;
            file.write_all_at(&bytes, open.bytes)?;
            file.sync_data()?;
            open.bytes += bytes.len() as u64;
        }
        self.state.mark = Some(mark);
        self.store()
    }

    /// A replay keeps the files of earlier passes, and numbers its own.
    fn free_name(&self, piece: &Piece) -> PathBuf {
        let (Self { topic, number, settings, .. }, offset) = (self, piece.first_offset);
        let mut names = (1..).map(|pass| {
            let pass = if pass == 1 { String::new() } else { format!("+{pass}") };
            Path::new(&*piece.topic).join(format!(
                "{topic:.200}+{number}+{offset:012}{pass}.{}",
                settings.format.extension()
            ))
        });
        names
            .find(|name| !self.state.pending.contains(name) && !settings.path.join(name).exists())
            .expect("they never end")
    }
}
