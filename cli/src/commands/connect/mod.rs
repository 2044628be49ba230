//! `millstream connect`

mod offsets;
mod run;
mod status;

use std::path::PathBuf;

use futures::future::OptionFuture;
use millstream_connect::{ConnectorTypes, Connectors, Kind, Settings};
use millstream_log::Log;

use crate::connection::{Connection, IfMissing};
use crate::failure::{Failure, Outcome};
use crate::listening::Listening;
use crate::output::{Format, Table, note, print};
use crate::signals::{Interrupt, unless_interrupted};

/// Run connectors, which move data between topics and files, databases, HTTP and other logs
#[derive(clap::Args, Debug)]
pub(crate) struct Connect {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Debug, clap::Subcommand)]
enum Action {
    /// Run the connectors in TOML or YAML files
    Run {
        /// The connector files
        #[arg(required = true)]
        file: Vec<PathBuf>,
        /// Stop once each has caught up with what existed at its start
        #[arg(long, value_parser = ["end"])]
        until: Option<String>,
        /// Serve /metrics, /healthz and /readyz here
        #[arg(long, value_name = "HOST:PORT")]
        http: Option<String>,
        #[command(flatten)]
        listening: Listening,
    },
    /// Validate connector files, connect, and name what is missing
    Check {
        /// The connector files
        #[arg(required = true)]
        file: Vec<PathBuf>,
    },
    /// Remove what stopped sources keep in their databases: replication slots and publications
    Release {
        /// The connector files
        #[arg(required = true)]
        file: Vec<PathBuf>,
    },
    /// Run a worker that shares connectors with its group, behind Kafka Connect's REST API
    Worker {
        /// The workers' consumer group
        #[arg(long, env = "MILLSTREAM_CONNECT_GROUP", default_value = "millstream-connect")]
        group: String,
        /// Where to serve the REST API, /metrics, /healthz and /readyz
        #[arg(long, env = "MILLSTREAM_CONNECT_HTTP", default_value = "127.0.0.1:8083")]
        #[arg(value_name = "HOST:PORT")]
        http: String,
        #[command(flatten)]
        listening: Listening,
    },
    /// List the types of connectors, or the settings of one
    Types {
        /// Such as file, or file-sink
        #[arg(value_name = "TYPE")]
        name: Option<String>,
    },
    #[command(flatten)]
    Control(Control),
}

#[derive(Debug, clap::Subcommand)]
enum Control {
    /// Show connectors with their tasks, lag and failures
    Status {
        /// Only this connector
        name: Option<String>,
        #[command(flatten)]
        format: Format,
    },
    /// Restart a connector's tasks now
    Restart {
        /// The connector
        name: String,
        /// Only this task
        #[arg(long)]
        task: Option<u32>,
    },
    /// Have the tasks of a group's connector commit and wait
    Pause(Named),
    /// Take the tasks of a group's connector away, so that its offsets can be changed
    Stop(Named),
    /// Undo a pause or a stop
    Resume(Named),
    /// Forget a connector's config and status. Its offsets stay
    Delete(Named),
    Offsets(offsets::Offsets),
}

#[derive(clap::Args, Debug)]
struct Named {
    /// The connector
    name: String,
}

impl Connect {
    pub(crate) fn is_server(&self) -> bool {
        matches!(self.action, Action::Worker { .. })
    }

    pub(crate) async fn run(self, types: ConnectorTypes, interrupt: Interrupt) -> Outcome {
        match self.action {
            Action::Run { file, until, http, listening } => {
                let listener = OptionFuture::from(http.as_deref().map(|it| listening.bind(it)))
                    .await
                    .transpose()?;
                run::run(&file, until.is_some(), listener, types, &self.connection, interrupt).await
            }
            Action::Check { file } => {
                unless_interrupted(&interrupt, run::check(&file, &types)).await
            }
            Action::Release { file } => {
                unless_interrupted(&interrupt, run::release(&file, &types)).await
            }
            Action::Worker { group, http, listening } => {
                run::serve(&group, listening.bind(&http).await?, types, &self.connection, interrupt)
                    .await
            }
            Action::Types { name } => list_types(&types, name.as_deref()),
            Action::Control(control) => {
                let work = async |log: &Log| unless_interrupted(&interrupt, control.run(log)).await;
                self.connection.with_log(IfMissing::Fail, &interrupt, work).await
            }
        }
    }
}

impl Control {
    async fn run(self, log: &Log) -> Outcome {
        let connectors = Connectors::open(log).await?;
        let (done, name) = match self {
            Self::Status { name: None, format } => {
                return format.print(&connectors.list().await?, |all| status::for_people(all));
            }
            Self::Status { name: Some(name), format } => {
                return format.print(&connectors.status(&name).await?, |it| {
                    status::for_people(std::slice::from_ref(it))
                });
            }
            Self::Offsets(command) => return command.run(&connectors).await,
            Self::Restart { name, task } => {
                (connectors.restart(&name, task).await.map(|()| "Restarting")?, name)
            }
            Self::Pause(Named { name }) => {
                (connectors.pause(&name).await.map(|()| "Pausing")?, name)
            }
            Self::Stop(Named { name }) => {
                (connectors.stop(&name).await.map(|()| "Stopping")?, name)
            }
            Self::Resume(Named { name }) => {
                (connectors.resume(&name).await.map(|()| "Resuming")?, name)
            }
            Self::Delete(Named { name }) => {
                (connectors.delete(&name).await.map(|()| "Deleted")?, name)
            }
        };
        note(format_args!("{done} {name}"));
        Ok(())
    }
}

fn list_types(types: &ConnectorTypes, name: Option<&str>) -> Outcome {
    let mut plugins = Vec::from_iter(types.all());
    plugins.sort_by_key(|it| (it.type_name, it.kind == Kind::Sink));
    let Some(name) = name else {
        let mut table = Table::new(["TYPE", "KIND", "GUARANTEE"]);
        for plugin in plugins {
            let is_exact = plugin.guarantee == millstream_connect::Guarantee::ExactlyOnce;
            table.row([
                &plugin.type_name,
                &plugin.kind,
                &if is_exact { "exactly once" } else { "at least once" },
            ]);
        }
        return print(table);
    };
    plugins.retain(|it| it.type_name == name || it.class() == name);
    if plugins.is_empty() {
        return Err(Failure::Failed(format!(
            "there is no type {name}; see `millstream connect types`"
        )));
    }
    let own = plugins
        .iter()
        .map(|it| format!("## The {} {}\n\n{}\n", it.kind, it.type_name, it.settings));
    print(format_args!("{}## Every connector\n\n{}", String::from_iter(own), Settings::common()))
}
