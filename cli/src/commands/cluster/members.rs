//! `millstream cluster voters` and `millstream cluster remove`

use millstream_client::Client;
use millstream_placement::Survey;
use millstream_protocol::NodeId;

use super::{check_node, parse_node};
use crate::failure::{Failure, Outcome};
use crate::output::{counted, joined, note};

#[derive(Debug, clap::Subcommand)]
pub(super) enum Voters {
    /// Give a running node a vote
    Add {
        /// The node's id
        #[arg(value_parser = parse_node)]
        node: NodeId,
    },
    /// Take a node's vote away. It stays a broker
    Remove {
        /// The node's id
        #[arg(value_parser = parse_node)]
        node: NodeId,
    },
}

impl Voters {
    pub(super) async fn run(self, client: &Client) -> Outcome {
        match self {
            Self::Add { node } => client.add_voter(node).await?,
            Self::Remove { node } => client.remove_voter(node).await?,
        }
        let voters = client.describe_quorum().await?.voters;
        let spare = match voters.len().saturating_sub(1) / 2 {
            0 => "none".into(),
            count => count.to_string(),
        };
        let voters = joined(voters.iter().map(|voter| voter.id));
        note(format_args!("The voters are now {voters}; the cluster can lose {spare} of them"));
        Ok(())
    }
}

/// Forget a node that has been drained and stopped for good
#[derive(clap::Args, Debug)]
pub(super) struct Remove {
    /// The node's id
    #[arg(value_parser = parse_node)]
    node: NodeId,
}

impl Remove {
    pub(super) async fn run(self, client: &Client) -> Outcome {
        let node = self.node;
        let survey = Survey::take(client).await?;
        check_node(&survey, node)?;
        // Kafka would go ahead regardless.
        let mut obstacles = Vec::new();
        let moving = client.list_reassignments().await?;
        let leaving = moving.values().filter(|moving| moving.removing.contains(&node)).count();
        if let count @ 1.. = survey.replicas_on(node) + leaving {
            let replicas = counted(count as u64, "replica");
            obstacles.push(format!("it holds {replicas}, so run `cluster drain {node}`"));
        }
        if client.describe_quorum().await?.voters.iter().any(|voter| voter.id == node) {
            obstacles.push(format!("it is a voter, so run `cluster voters remove {node}`"));
        }
        if survey.brokers.iter().any(|broker| broker.id == node && !broker.is_fenced) {
            obstacles.push("it is running, so stop it".into());
        }
        if !obstacles.is_empty() {
            let obstacles = obstacles.join("; ");
            return Err(Failure::Failed(format!("cannot remove node {node} yet: {obstacles}")));
        }
        client.unregister_broker(node).await?;
        note(format_args!("Removed node {node}"));
        Ok(())
    }
}
