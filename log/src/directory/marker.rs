//! `millstream.toml`, the file that makes a directory a log.

use std::collections::BTreeMap;
use std::fs::{self, File, Permissions};
use std::io::{self, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use millstream_broker::{Broker, BrokerConfig};
use millstream_client::millis;
use millstream_core::{Error, ErrorKind};
use millstream_storage::{OsDisk, replace_file};
use serde::{Deserialize, Serialize};

use super::{IfMissing, failed};

/// The file that makes a directory a log.
pub const MARKER: &str = "millstream.toml";
/// Starts the name of a marker that is still being written, or whose writer crashed.
const DRAFT_PREFIX: &str = ".millstream.toml.";
/// What a file system or a file browser leaves in a directory that its user sees as empty.
const HARMLESS: [&str; 2] = ["lost+found", ".DS_Store"];
const FORMAT_VERSION: u32 = 1;
const MAX_MARKER_BYTES: u64 = 64 * 1024;

/// Broker-wide configs under Kafka's names.
type Defaults = BTreeMap<String, String>;

/// It holds what the directory was last served with. Under the built-in settings, a command that
/// only looks at a stopped server's directory could delete what that one was told to keep.
#[derive(Deserialize, PartialEq, Serialize)]
struct Marker {
    format_version: u32,
    /// Its owner is a node of a cluster, which other processes reach by its address.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    clustered: bool,
    #[serde(default, skip_serializing_if = "Defaults::is_empty")]
    defaults: Defaults,
    expiry: Option<Expiry>,
}

#[derive(Deserialize)]
struct Head {
    format_version: u32,
}

#[derive(Deserialize, PartialEq, Serialize)]
struct Expiry {
    offsets_ms: i64,
    producers_ms: i64,
    transactional_ids_ms: i64,
}

impl Expiry {
    fn of(config: &BrokerConfig) -> Self {
        Self {
            offsets_ms: millis(config.groups.offsets_retention),
            producers_ms: millis(config.producer_id_expiration),
            transactional_ids_ms: millis(config.transactions.id_expiration),
        }
    }
}

impl Marker {
    fn of(config: &BrokerConfig) -> Self {
        let built_in = Expiry::of(&BrokerConfig::default());
        let expiry = Some(Expiry::of(config)).filter(|expiry| *expiry != built_in);
        let (clustered, defaults) = (config.cluster.is_some(), config.defaults.clone());
        Self { format_version: FORMAT_VERSION, clustered, defaults, expiry }
    }

    fn into_config(self) -> BrokerConfig {
        let mut config = BrokerConfig { defaults: self.defaults, ..BrokerConfig::default() };
        if let Some(expiry) = self.expiry {
            let span = |millis: i64| Duration::from_millis(millis.unsigned_abs());
            config.groups.offsets_retention = span(expiry.offsets_ms);
            config.producer_id_expiration = span(expiry.producers_ms);
            config.transactions.id_expiration = span(expiry.transactional_ids_ms);
        }
        config
    }

    fn text(&self) -> String {
        let toml = toml::to_string(self).expect("TOML holds any number and strings");
        format!("# This directory is a Millstream log.\n{toml}")
    }
}

/// Makes sure that `path` is a log that this release can open, and returns its absolute path.
///
/// Nothing is written to a directory that holds anything else.
pub(super) fn prepare(path: &Path, if_missing: IfMissing) -> Result<PathBuf, Error> {
    // A creator writes the marker before anything else. So look for strangers first: if one is a
    // racing creator's file, its marker is there by the time it is read.
    let stranger = first_stranger(path).map_err(failed("open", path))?;
    if read(path)?.is_none() {
        let shown = path.display();
        if let Some(name) = stranger {
            let problem = format!(
                "{shown} is not a Millstream log: it holds {name:?} and no {MARKER}. \
                 Give a log's directory, or a new or empty one"
            );
            return Err(Error::new(ErrorKind::Invalid, problem));
        }
        if if_missing == IfMissing::Refuse {
            return Err(Error::new(ErrorKind::NotFound, format!("there is no log at {shown}")));
        }
        create(path).map_err(failed("create a log at", path))?;
        read(path)?;
    }
    path.canonicalize().map_err(failed("open", path))
}

fn first_stranger(path: &Path) -> io::Result<Option<String>> {
    let entries = match fs::read_dir(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        entries => entries?,
    };
    for entry in entries {
        let name = entry?.file_name().to_string_lossy().into_owned();
        if !HARMLESS.contains(&name.as_str()) && !name.starts_with(DRAFT_PREFIX) {
            return Ok(Some(name));
        }
    }
    Ok(None)
}

/// The built-in settings, but for those that `directory` keeps from when it was last served.
pub(super) fn served_config(directory: &Path) -> Result<BrokerConfig, Error> {
    let gone = || format!("the log at {} has been removed", directory.display());
    let config =
        read(directory)?.ok_or_else(|| Error::new(ErrorKind::Invalid, gone()))?.into_config();
    let node_id = Broker::stored_node_id(&OsDisk::new(), directory).unwrap_or(config.node_id);
    Ok(BrokerConfig { node_id, ..config })
}

/// Refuses a directory whose owner has only some of the log, and so takes no attachments.
pub(super) fn check_attachable(directory: &Path) -> Result<(), Error> {
    if read(directory)?.is_some_and(|marker| marker.clustered) {
        let problem = format!(
            "{} is served as one node of a cluster: give the cluster's HOST:PORT instead",
            directory.display()
        );
        return Err(Error::new(ErrorKind::Invalid, problem));
    }
    Ok(())
}

/// Records the settings of the server that holds the lock of `directory`.
pub(super) fn set_served_config(directory: &Path, config: &BrokerConfig) -> Result<(), Error> {
    let (path, marker) = (directory.join(MARKER), Marker::of(config));
    if read(directory)?.as_ref() == Some(&marker) {
        return Ok(());
    }
    replace_file(&OsDisk::new(), &path, marker.text().as_bytes()).map_err(failed("write", &path))
}

/// The marker, if there is one. One that this release cannot accept is an error.
fn read(directory: &Path) -> Result<Option<Marker>, Error> {
    let path = directory.join(MARKER);
    let mut text = Vec::new();
    match File::open(&path).and_then(|file| file.take(MAX_MARKER_BYTES).read_to_end(&mut text)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        read => read.map_err(failed("read", &path))?,
    };
    let shown = directory.display();
    // The version comes first, since the rest of a newer format may look like damage.
    let read = toml::from_slice(&text).and_then(|Head { format_version }| match format_version {
        FORMAT_VERSION => toml::from_slice(&text).map(Ok),
        other => Ok(Err(other)),
    });
    let problem = match read {
        Ok(Ok(marker)) => return Ok(Some(marker)),
        Ok(Err(format_version)) => format!(
            "the log at {shown} has format version {format_version}, and this release reads \
             version {FORMAT_VERSION}: upgrade Millstream"
        ),
        Err(error) => format!(
            "{shown} is not a Millstream log, or its {MARKER} is damaged: {}",
            error.message()
        ),
    };
    Err(Error::new(ErrorKind::Invalid, problem))
}

/// Puts a whole marker in place in one step, unless a racing creator has.
fn create(path: &Path) -> io::Result<()> {
    let path = std::path::absolute(path)?;
    let new_levels = path.ancestors().take_while(|level| !level.exists()).count();
    fs::create_dir_all(&path)?;
    let mut draft = tempfile::Builder::new()
        .prefix(DRAFT_PREFIX)
        .permissions(Permissions::from_mode(0o666))
        .tempfile_in(&path)?;
    draft.as_file_mut().write_all(Marker::of(&BrokerConfig::default()).text().as_bytes())?;
    draft.as_file().sync_all()?;
    if let Err(refused) = draft.persist_noclobber(path.join(MARKER))
        && refused.error.kind() != io::ErrorKind::AlreadyExists
    {
        return Err(refused.error);
    }
    // Sync the parents of new directories too, or a power cut can take the whole log.
    path.ancestors().take(new_levels + 1).try_for_each(|level| File::open(level)?.sync_all())
}
