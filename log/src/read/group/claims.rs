//! At most once: what is fetched is claimed, by committing past it, before any of it is emitted.

use std::time::Duration;

use futures::FutureExt;
use millstream_client::Handover;
use millstream_core::Error;
use millstream_core::host::Cx;

use super::offsets::Ledger;
use crate::read::lane::Lane;
use crate::read::step::{Step, finish};
use crate::topics::Offsets;

const RETRY_DELAY: Duration = Duration::from_secs(1);

/// The commit under way, which ends with the offsets that it has claimed.
#[derive(Default)]
pub(super) struct Claims(Step<Offsets>);

impl Claims {
    /// Claims what has been fetched, and then lets it be read.
    pub(super) fn poll(
        &mut self,
        group: &Ledger,
        lanes: &mut [Lane],
        cx: &mut Cx,
    ) -> Result<(), Error> {
        let held =
            lanes.iter().filter(|lane| lane.has_begun() && lane.fetched_to() > lane.released_to);
        let held: Offsets =
            held.map(|lane| (lane.partition().clone(), lane.fetched_to())).collect();
        if self.0.is_none() && !held.is_empty() {
            let group = group.clone();
            let claiming = async move {
                if group.commit(&held).await? {
                    return Ok(held);
                }
                // The event that says that the partitions are lost is on its way, and drops this.
                tokio::time::sleep(RETRY_DELAY).await;
                Ok(Offsets::new())
            };
            self.0 = Some(claiming.boxed());
        }
        let claimed = finish(&mut self.0, cx)?.unwrap_or_default();
        for lane in lanes {
            lane.released_to = claimed.get(lane.partition()).copied().unwrap_or(lane.released_to);
        }
        Ok(())
    }

    /// Lets partitions go once what was claimed beyond `positions` has been given back.
    pub(super) fn hand_over(&mut self, group: Ledger, positions: Offsets, handover: Handover) {
        let giving_back = self.give_back(group, positions);
        self.0 = Some(giving_back.inspect(|_| handover.acknowledge()).boxed());
    }

    /// Moves the group back to `positions`, the first records that were never emitted.
    pub(super) fn give_back(
        &mut self,
        group: Ledger,
        positions: Offsets,
    ) -> impl Future<Output = Result<Offsets, Error>> + use<> {
        let earlier = self.0.take();
        async move {
            // A claim that landed afterwards would undo this.
            let claimed = match earlier {
                Some(claiming) => claiming.await?,
                None => Offsets::new(),
            };
            group.commit(&positions).await?;
            Ok(claimed)
        }
    }
}
