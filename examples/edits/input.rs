//! The command line, and loading the topic `edits`.

use std::io;
use std::path::{Path, PathBuf};

use clap::Parser;
use millstream::connect::{Config, ConnectorTypes, FileSource, Kind, Worker};
use millstream::prelude::*;

/// Totals wiki edits by channel and hour.
#[derive(Parser)]
#[command(name = "edits")]
pub(crate) struct Options {
    /// Edits as JSON Lines, gzipped or not, of which those not yet in the log are appended first.
    /// Without it, a new log gets a sample.
    pub(crate) file: Option<PathBuf>,
    /// A directory, or a cluster's HOST:PORT.
    #[arg(long, env = "MILLSTREAM_LOG", default_value = "./millstream-data")]
    pub(crate) log: String,
    /// Sends records that are not edits to this topic, instead of stopping.
    #[arg(long, value_name = "TOPIC")]
    pub(crate) dead_letters: Option<String>,
}

pub(crate) fn options() -> Options {
    tracing_subscriber::fmt().with_max_level(tracing::Level::WARN).with_writer(io::stderr).init();
    Options::parse()
}

/// Appends what is new in `file`, or the sample if there is neither a file nor a topic yet.
pub(crate) async fn load(log: &Log, file: Option<&Path>) -> Result<(), Error> {
    let in_file =
        |path: &Path, cause| Error::new(ErrorKind::Io, format!("{}: {cause}", path.display()));
    let file =
        file.map(|path| path.canonicalize().map_err(|cause| in_file(path, cause))).transpose()?;
    let topic = NewTopic::new("edits").partitions(4).config("retention.ms", "-1");
    let is_new = log.ensure_topic(topic).await?;
    match file {
        Some(path) => {
            // As text, so that it is the app that finds a line that is no edit.
            let source = Config::new(Kind::Source, "edits-file", "file")
                .set("path", path.display().to_string().replace("${", "$${"))
                .set("format", "text")
                .set("max_line", "1MB")
                .set("topic", "edits");
            let worker = Worker::new(log, ConnectorTypes::new().source::<FileSource>());
            worker.run_to_end(&[source]).await.map(drop)
        }
        None if is_new => {
            let edits = log.topic("edits", Text).value_sink();
            Source::from_iter(crate::sample::edits(3)).run_with(edits).await
        }
        None => Ok(()),
    }
}
