//! `millstream cluster recover`

use std::path::PathBuf;

use millstream_broker::Recovery;
use millstream_log::serving::recover_quorum;

use super::consent::confirm_loss;
use crate::failure::Outcome;
use crate::output::{Table, counted, joined, note, print};

const WHAT_IS_LOST: &str = "\
Every change of the metadata that had not reached this node will be lost for good. A topic created
since then is forgotten, and removed from any node that comes back. If this node was cut off before
the others failed, so are the records written meanwhile, even if they were acknowledged.
The other nodes must be stopped: if most voters still run, there will be two clusters.
To lose nothing, bring back enough of the other voters instead.";

/// Rebuild the quorum from one stopped node, when most voters are lost for good
#[derive(clap::Args, Debug)]
pub(super) struct Recover {
    /// The directory of the node that survives. Of several, take the one that ran last
    #[arg(long, value_name = "DIR")]
    data: PathBuf,
    /// Only say what may be lost
    #[arg(long)]
    dry_run: bool,
    /// Accept that loss without being asked
    #[arg(long, conflicts_with = "dry_run")]
    yes: bool,
}

impl Recover {
    pub(super) async fn run(self) -> Outcome {
        let found = recover_quorum(&self.data, true).await?;
        describe(&found)?;
        if self.dry_run {
            return Ok(());
        }
        if !self.yes {
            confirm_loss().await?;
        }
        recover_quorum(&self.data, false).await?;
        note(format_args!(
            "\nNode {} is now the only voter. Start it as before, then the other nodes, with their \
             old directories or empty ones.\nA partition that stays offline needs `millstream \
             cluster elect --unclean`",
            found.node
        ));
        Ok(())
    }
}

fn describe(Recovery { node, others, complete, behind, absent, .. }: &Recovery) -> Outcome {
    note(format_args!(
        "Node {node} was in a cluster with nodes {}. When it last heard, it was in sync in {} of {}",
        joined(others),
        complete.len(),
        counted((complete.len() + behind.len() + absent.len()) as u64, "partition"),
    ));
    if behind.len() + absent.len() > 0 {
        let mut table = Table::new(["TOPIC", "PARTITION", "UNLESS ANOTHER DISK SURVIVES"]);
        for (partitions, fate) in [(behind, "its latest records are lost"), (absent, "all is lost")]
        {
            partitions.iter().for_each(|it| table.row([&it.topic, &it.partition, &fate]));
        }
        print(table)?;
    }
    note(format_args!("\n{WHAT_IS_LOST}"));
    Ok(())
}
