//! One module for each command.

mod acl;
mod app;
mod apply;
mod backup;
mod bench;
mod certs;
pub(crate) mod cluster;
mod completions;
mod connect;
mod console;
mod consume;
mod data;
mod dead_letters;
pub(crate) mod group;
mod produce;
mod schema;
mod serve;
pub(crate) mod topic;
mod user;

use millstream_connect::ConnectorTypes;

use crate::failure::Outcome;
use crate::signals::Interrupt;

#[derive(Debug, clap::Subcommand)]
pub(crate) enum Command {
    Produce(produce::Produce),
    Consume(consume::Consume),
    Topic(topic::Topic),
    Group(group::Group),
    App(app::App),
    Connect(connect::Connect),
    DeadLetters(dead_letters::DeadLetters),
    Schema(schema::Schemas),
    Cluster(cluster::Cluster),
    Serve(serve::Serve),
    Console(console::Console),
    User(user::User),
    Acl(acl::Acl),
    Certs(certs::Certs),
    Apply(apply::Apply),
    Export(apply::Export),
    Backup(backup::Backup),
    Restore(backup::Restore),
    Data(data::Data),
    Bench(bench::Bench),
    Completions(completions::Completions),
}

impl Command {
    pub(crate) fn is_server(&self) -> bool {
        match self {
            Self::Cluster(command) => command.is_server(),
            Self::Connect(command) => command.is_server(),
            other => matches!(other, Self::Serve(_) | Self::Console(_)),
        }
    }

    pub(crate) async fn run(self, types: ConnectorTypes, interrupt: Interrupt) -> Outcome {
        match self {
            Self::Produce(command) => command.run(interrupt).await,
            Self::Consume(command) => command.run(interrupt).await,
            Self::Topic(command) => command.run(interrupt).await,
            Self::Group(command) => command.run(interrupt).await,
            Self::App(command) => command.run(interrupt).await,
            Self::Connect(command) => command.run(types, interrupt).await,
            Self::DeadLetters(command) => command.run(interrupt).await,
            Self::Cluster(command) => command.run(interrupt).await,
            Self::Schema(command) => command.run(interrupt).await,
            Self::Serve(command) => command.run(interrupt).await,
            Self::Console(command) => command.run(interrupt).await,
            Self::User(command) => command.run(interrupt).await,
            Self::Acl(command) => command.run(interrupt).await,
            Self::Apply(command) => command.run(interrupt).await,
            Self::Export(command) => command.run(interrupt).await,
            Self::Backup(command) => command.run(interrupt).await,
            Self::Restore(command) => command.run(interrupt).await,
            Self::Data(command) => command.run(interrupt).await,
            Self::Certs(command) => command.run(),
            Self::Bench(command) => command.run(interrupt).await,
            Self::Completions(command) => command.run(),
        }
    }
}

fn parse_pair(text: &str) -> Result<(String, String), &'static str> {
    let pair = text.split_once('=').filter(|(key, _)| !key.is_empty());
    pair.map(|(key, value)| (key.into(), value.into())).ok_or("expected KEY=VALUE")
}

fn parse_separator(text: &str) -> Result<String, &'static str> {
    match text {
        "" => Err("a separator cannot be empty"),
        // A tab is hard to type into a shell.
        r"\t" => Ok("\t".into()),
        _ => Ok(text.into()),
    }
}
