//! The command line, and loading the topic `edits`.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use clap::Parser;
use encoding_rs_io::DecodeReaderBytes;
use flate2::read::MultiGzDecoder;
use millstream::prelude::*;
use tokio::sync::mpsc;

/// What fits in a topic with the default `max.message.bytes`.
const MAX_LINE_BYTES: usize = 1_048_000;

/// Totals wiki edits by channel and hour.
#[derive(Parser)]
#[command(name = "edits")]
pub(crate) struct Options {
    /// Edits to append first, as JSON Lines, gzipped if named *.gz. Without it, a new log gets a
    /// sample.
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

/// Appends `file`, or the sample if there is neither a file nor a topic yet.
pub(crate) async fn load(log: &Log, file: Option<&Path>) -> Result<(), Error> {
    let input = file.map(|path| open(path).map_err(|cause| in_file(path, cause))).transpose()?;
    let topic = NewTopic::new("edits").partitions(4).config("retention.ms", "-1");
    let is_new = log.ensure_topic(topic).await?;
    let edits = log.topic("edits", Text).value_sink();
    match file.zip(input) {
        Some((path, input)) => {
            let (sender, mut receiver) = mpsc::channel(1024);
            let reading = tokio::task::spawn_blocking(move || send_lines(input, &sender));
            let lines = futures::stream::poll_fn(move |cx| receiver.poll_recv(cx));
            Source::from_stream(lines).run_with(edits).await?;
            reading.await.expect("reading does not panic").map_err(|cause| in_file(path, cause))
        }
        None if is_new => Source::from_iter(crate::sample::edits(3)).run_with(edits).await,
        None => Ok(()),
    }
}

fn open(path: &Path) -> io::Result<Box<dyn Read + Send>> {
    let file = File::open(path)?;
    let is_gzip = path.extension().is_some_and(|extension| extension == "gz");
    Ok(if is_gzip { Box::new(MultiGzDecoder::new(file)) } else { Box::new(file) })
}

fn send_lines(input: impl Read, lines: &mpsc::Sender<String>) -> io::Result<()> {
    let mut input = BufReader::new(DecodeReaderBytes::new(input));
    let mut appended = 0;
    for number in 1.. {
        let stop = |problem| {
            io::Error::other(format!("line {number} {problem}; {appended} edits were appended"))
        };
        let mut line = String::new();
        let read = (&mut input).take(MAX_LINE_BYTES as u64 + 2).read_line(&mut line);
        if read.map_err(|cause| stop(format!("cannot be read: {cause}")))? == 0 {
            break;
        }
        line.truncate(line.trim_end_matches(['\r', '\n']).len());
        if line.len() > MAX_LINE_BYTES {
            return Err(stop(format!("is over the limit of {MAX_LINE_BYTES} bytes")));
        }
        if !line.trim().is_empty() {
            lines.blocking_send(line).map_err(io::Error::other)?;
            appended += 1;
        }
    }
    Ok(())
}

fn in_file(path: &Path, cause: io::Error) -> Error {
    Error::new(ErrorKind::Io, format!("{}: {cause}", path.display()))
}
