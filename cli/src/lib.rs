//! The `millstream` command.
//!
//! This crate is internal to Millstream: depend on `millstream` instead.

mod commands;
mod connection;
mod console;
mod credentials;
mod failure;
mod listening;
mod output;
mod position;
mod registry;
mod signals;

use std::io::{self, IsTerminal};
use std::process::ExitCode;

use clap::Parser;
use millstream_connect::ConnectorTypes;
use millstream_connect_file::{FileSink, FileSource};
use millstream_connect_http::{HttpSink, HttpSource};
use millstream_connect_mirror::Mirror;
use millstream_connect_mysql::{MysqlCdc, MysqlSink};
use millstream_connect_object_store::{ObjectStoreSink, ObjectStoreSource};
use millstream_connect_postgres::{PostgresCdc, PostgresSink};
use tracing::level_filters::LevelFilter;

use crate::commands::Command;
use crate::failure::{Failure, Outcome};

/// Stream processing with a Kafka-compatible log built in
#[derive(Debug, Parser)]
#[command(name = "millstream", version, max_term_width = 100)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
    /// What to log: off, error, warn, info, debug or trace [default: info for servers, else warn]
    #[arg(long, global = true, value_name = "LEVEL", env = "MILLSTREAM_LOG_LEVEL")]
    #[arg(hide_short_help = true, display_order = 1000)]
    log_level: Option<LevelFilter>,
    /// How to write the log: text, or json for one object a line
    #[arg(long, global = true, value_name = "FORMAT", env = "MILLSTREAM_LOG_FORMAT")]
    #[arg(hide_short_help = true, display_order = 1000, value_parser = ["text", "json"], default_value = "text")]
    log_format: String,
    /// Stop when standard input closes, as it does when the process that started this one ends
    #[arg(long, global = true, hide = true)]
    supervised: bool,
}

/// The connectors of the `millstream` command.
pub fn built_in() -> ConnectorTypes {
    ConnectorTypes::new()
        .source::<FileSource>()
        .sink::<FileSink>()
        .source::<HttpSource>()
        .sink::<HttpSink>()
        .source::<Mirror>()
        .source::<MysqlCdc>()
        .sink::<MysqlSink>()
        .source::<ObjectStoreSource>()
        .sink::<ObjectStoreSink>()
        .source::<PostgresCdc>()
        .sink::<PostgresSink>()
}

/// Runs the `millstream` command with these connectors. It starts a runtime and a logger of its own.
pub fn main(types: ConnectorTypes) -> ExitCode {
    let Arguments { command, log_level, log_format, supervised } = Arguments::parse();
    let logger = tracing_subscriber::fmt()
        .with_max_level(log_level.unwrap_or(if command.is_server() {
            LevelFilter::INFO
        } else {
            LevelFilter::WARN
        }))
        .with_writer(io::stderr)
        .with_ansi(io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none())
        .with_target(false)
        .log_internal_errors(false);
    let is_json = log_format == "json";
    if is_json {
        logger.json().flatten_event(true).with_writer(|| output::JsonLog).init()
    } else {
        logger.init()
    }
    run(command, types, supervised).map_or_else(|it| it.report(is_json), |()| ExitCode::SUCCESS)
}

fn run(command: Command, types: ConnectorTypes, is_supervised: bool) -> Outcome {
    let runtime = tokio::runtime::Runtime::new()
        .map_err(|error| Failure::Failed(format!("cannot start threads: {error}")))?;
    let outcome =
        runtime.block_on(async { command.run(types, signals::interrupt(is_supervised)?).await });
    // A thread may still be waiting for a pipe or a name server, and nothing needs its answer.
    runtime.shutdown_background();
    outcome
}
