//! `--throttle`

use std::collections::BTreeMap;

use millstream_client::Client;
use millstream_placement::throttle::{self, Copying};
use millstream_protocol::TopicPartition;
use millstream_resources::Rate;

use crate::failure::Outcome;
use crate::output::note;

#[derive(clap::Args, Clone, Copy, Debug)]
pub(crate) struct Throttle {
    /// The most that each node sends or receives for the copies, such as 500000 or 20MiB
    #[arg(id = "throttle", long = "throttle", value_name = "BYTES_PER_S")]
    rate: Option<Rate>,
}

impl Throttle {
    pub(super) async fn impose(
        self,
        client: &Client,
        moves: &BTreeMap<TopicPartition, Copying>,
    ) -> Outcome {
        match self.rate {
            Some(Rate(rate)) => Ok(throttle::impose(client, rate, moves).await?),
            None => Ok(()),
        }
    }
}

pub(super) async fn lift(client: &Client) -> Outcome {
    if throttle::lift(client).await? {
        note("Removed the throttle");
    }
    Ok(())
}
