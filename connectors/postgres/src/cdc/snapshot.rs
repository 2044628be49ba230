//! Places in the WAL, and which transactions a snapshot includes.

use std::fmt;

use millstream_connect_cdc::Outcome;
use serde::{Deserialize, Serialize};

use super::wire::garbled;

/// Ids wrap around. One that is further ahead of a snapshot than this is really far behind it.
const MAX_IDS_AHEAD: u32 = 1 << 30;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct Lsn(pub(super) u64);

impl Lsn {
    pub(super) fn parse(text: &str) -> Outcome<Self> {
        let (high, low) = text.split_once('/').ok_or_else(|| garbled(()))?;
        let [high, low] = [high, low].map(|it| u64::from_str_radix(it, 16).map_err(garbled));
        Ok(Self(high? << 32 | low?))
    }
}

impl fmt::Display for Lsn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:X}/{:X}", self.0 >> 32, self.0 as u32)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Snapshot {
    /// The first id that it does not include, and those before which were still running.
    pub(super) xmax: u32,
    running: Vec<u32>,
    /// Everything that it includes had committed by here.
    pub(super) lsn: Lsn,
}

impl Snapshot {
    /// From the text of `pg_current_snapshot()`.
    pub(super) fn parse(text: &str, lsn: Lsn) -> Outcome<Self> {
        let ids = text.split([':', ',']).skip(1).filter(|id| !id.is_empty());
        let mut ids = ids.map(|id| id.parse::<u64>().map(|id| id as u32).map_err(garbled));
        let xmax = ids.next().ok_or_else(|| garbled(()))??;
        Ok(Self { xmax, running: ids.collect::<Outcome<_>>()?, lsn })
    }

    pub(super) fn includes(&self, xid: u32) -> bool {
        xid.wrapping_sub(self.xmax) >= MAX_IDS_AHEAD && !self.running.contains(&xid)
    }
}
