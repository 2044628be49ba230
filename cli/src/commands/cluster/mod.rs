//! `millstream cluster`

mod consent;
mod drain;
mod elect;
mod local;
mod members;
mod moves;
mod rebalance;
mod recover;
mod report;
pub(crate) mod status;
mod throttle;
mod waiting;

use millstream_client::Client;
use millstream_log::{Log, host};
use millstream_placement::Survey;
use millstream_protocol::NodeId;

pub(super) use self::rebalance::set_replica_count;
pub(super) use self::throttle::Throttle;
use crate::connection::{Connection, IfMissing};
use crate::failure::{Failure, Outcome};
use crate::output::joined;
use crate::signals::{Interrupt, unless_interrupted};

/// Show a cluster's health, move its replicas and change its nodes, or start one to try out
#[derive(clap::Args, Debug)]
pub(crate) struct Cluster {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Debug, clap::Subcommand)]
enum Action {
    #[command(flatten)]
    Online(Online),
    Recover(recover::Recover),
    Local(local::Local),
}

/// What is asked of a running cluster.
#[derive(Debug, clap::Subcommand)]
enum Online {
    Status(status::Status),
    Rebalance(rebalance::Rebalance),
    Drain(drain::Drain),
    Elect(elect::Elect),
    /// Change which nodes vote for the controller and keep the metadata
    #[command(subcommand)]
    Voters(members::Voters),
    Remove(members::Remove),
}

impl Cluster {
    pub(crate) fn is_server(&self) -> bool {
        matches!(self.action, Action::Local(_))
    }

    pub(crate) async fn run(self, interrupt: Interrupt) -> Outcome {
        match self.action {
            Action::Online(action) => {
                let connection = self.connection.with_timeout_of_at_least(action.patience());
                let work = async |log: &Log| action.run(host::client(log), &interrupt).await;
                connection.with_log(IfMissing::Fail, &interrupt, work).await
            }
            Action::Recover(recover) => unless_interrupted(&interrupt, recover.run()).await,
            Action::Local(local) => local.run(interrupt).await,
        }
    }
}

impl Online {
    /// A cluster that is waited for may not be there yet.
    fn patience(&self) -> std::time::Duration {
        match self {
            Self::Status(status) => status.wait.unwrap_or_default(),
            _ => Default::default(),
        }
    }

    async fn run(self, client: &Client, interrupt: &Interrupt) -> Outcome {
        match self {
            Self::Status(status) => unless_interrupted(interrupt, status.run(client)).await,
            Self::Rebalance(rebalance) => rebalance.run(client, interrupt).await,
            Self::Drain(drain) => drain.run(client, interrupt).await,
            Self::Elect(elect) => unless_interrupted(interrupt, elect.run(client)).await,
            Self::Voters(voters) => unless_interrupted(interrupt, voters.run(client)).await,
            Self::Remove(remove) => unless_interrupted(interrupt, remove.run(client)).await,
        }
    }
}

fn parse_node(text: &str) -> Result<NodeId, &'static str> {
    let id = text.parse::<i32>().ok().and_then(|id| u32::try_from(id).ok());
    id.map(NodeId).ok_or("expected a node's id, as `cluster status` shows it")
}

fn check_node(survey: &Survey, node: NodeId) -> Outcome {
    let known = survey.node_ids();
    if known.contains(&node) {
        return Ok(());
    }
    Err(Failure::Failed(format!("there is no node {node}; the nodes are {}", joined(known))))
}
