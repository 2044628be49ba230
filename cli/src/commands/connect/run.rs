//! The commands that run connectors, or try to.

use std::path::PathBuf;
use std::time::Duration;

use futures::future::join_all;
use millstream_connect::{Config, ConnectorTypes, Kind, Worker};
use millstream_http::Listener;
use millstream_log::Log;

use crate::connection::{Connection, IfMissing};
use crate::failure::{Failure, Outcome};
use crate::output::{counted, note, print, printable};
use crate::signals::Interrupt;

const CHECK_TIMEOUT: Duration = Duration::from_secs(60);

fn read(files: &[PathBuf]) -> Outcome<Vec<Config>> {
    Ok(files.iter().map(Config::from_file).collect::<Result<Vec<_>, _>>()?.concat())
}

pub(super) async fn run(
    files: &[PathBuf],
    stops_at_end: bool,
    listener: Option<Listener>,
    types: ConnectorTypes,
    connection: &Connection,
    interrupt: Interrupt,
) -> Outcome {
    let configs = read(files)?;
    configs.iter().try_for_each(|config| types.validate(config))?;
    let work = async |log: &Log| {
        let worker = Worker::new(log, types);
        let metrics = match listener {
            Some(listener) => Some(worker.serve_metrics(&configs, listener).await?),
            None => None,
        };
        metrics.iter().for_each(|it| note(format_args!("The metrics are at {}", it.url())));
        let summary = match stops_at_end {
            true => worker.run_to_end_or(&configs, interrupt.clone()).await?,
            false => {
                note(format_args!(
                    "Running {}. Ctrl-C stops",
                    counted(configs.len() as u64, "connector")
                ));
                worker.run_until(&configs, interrupt.clone()).await?
            }
        };
        for config in &configs {
            let (records, letters) =
                (summary.records(config.name()), summary.dead_letters(config.name()));
            let letters = if letters > 0 {
                format!(", and {}", counted(letters, "dead letter"))
            } else {
                String::new()
            };
            note(format_args!(
                "{} {}: {}{letters}",
                config.kind(),
                config.name(),
                counted(records, "record")
            ));
        }
        if stops_at_end && interrupt.peek().is_some() {
            Err(Failure::interrupted())
        } else {
            Ok(())
        }
    };
    connection.with_log(IfMissing::Create, &interrupt, work).await
}

pub(super) async fn check(files: &[PathBuf], types: &ConnectorTypes) -> Outcome {
    let configs = read(files)?;
    let outcomes =
        join_all(configs.iter().map(|it| tokio::time::timeout(CHECK_TIMEOUT, types.check(it))))
            .await;
    let mut failed = 0;
    for (index, (config, outcome)) in configs.iter().zip(outcomes).enumerate() {
        let name = format!("{} {}", config.kind(), config.name());
        let line = match outcome {
            _ if configs[..index].iter().any(|it| it.name() == config.name()) => {
                Err(format!("{name}: another connector has this name"))
            }
            Ok(Ok(())) => Ok(format!("{name}: ok")),
            Ok(Err(error)) => Err(error.to_string()),
            Err(_) => Err(format!("{name}: no answer in {CHECK_TIMEOUT:?}")),
        };
        failed += usize::from(line.is_err());
        print(format_args!("{}\n", printable_lines(&line.unwrap_or_else(|problem| problem))))?;
    }
    match failed {
        0 => Ok(()),
        _ => Err(Failure::Failed(format!(
            "{failed} of {} would fail",
            counted(configs.len() as u64, "connector")
        ))),
    }
}

pub(super) async fn release(files: &[PathBuf], types: &ConnectorTypes) -> Outcome {
    for config in read(files)?.iter().filter(|it| it.kind() == Kind::Source) {
        match &types.release(config).await?[..] {
            [] => note(format_args!("source {}: there is nothing to remove", config.name())),
            removed => {
                note(format_args!("source {}: removed {}", config.name(), removed.join(" and ")))
            }
        }
    }
    Ok(())
}

/// A message keeps its line breaks.
pub(super) fn printable_lines(text: &str) -> String {
    Vec::from_iter(text.lines().map(printable)).join("\n")
}

pub(super) async fn serve(
    group: &str,
    listener: Listener,
    types: ConnectorTypes,
    connection: &Connection,
    interrupt: Interrupt,
) -> Outcome {
    let (address, url) = (listener.address, listener.url());
    let work = async |log: &Log| {
        let mut worker = Worker::new(log, types);
        if address.ip().is_unspecified() {
            worker = worker.id(&format!(
                "{}:{}",
                rustix::system::uname().nodename().to_string_lossy(),
                address.port()
            ));
        }
        tracing::info!("serving the REST API at {url} for the group {group}");
        Ok(worker.serve(group, listener, interrupt.clone()).await?)
    };
    connection.with_log(IfMissing::Create, &interrupt, work).await
}
