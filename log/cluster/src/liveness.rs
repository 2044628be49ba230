//! The active controller's record of which nodes it hears from.
//!
//! Times are milliseconds on any steady clock.

use std::collections::BTreeMap;

use millstream_protocol::NodeId;

#[derive(Clone, Copy, Debug)]
struct Heard {
    at_ms: i64,
    /// The version of the metadata at that time.
    version: u64,
}

/// When each node last proved that it works, during one term of one controller.
#[derive(Debug)]
pub struct Liveness {
    since_ms: i64,
    heard: BTreeMap<NodeId, Heard>,
}

impl Liveness {
    /// Gives every node the benefit of the doubt from `now_ms` on.
    pub fn new(now_ms: i64) -> Self {
        Self { since_ms: now_ms, heard: BTreeMap::new() }
    }

    /// Notes that `node` is known to have been silent since before this controller took over.
    pub fn silent_since(&mut self, node: NodeId, at_ms: i64) {
        self.heard.entry(node).or_insert(Heard { at_ms, version: 0 });
    }

    /// Takes in a heartbeat of a node that has version `has` of metadata that is at `current`.
    ///
    /// It counts only if the node has caught up with what there was at its last one that counted.
    /// A node that can send but not receive would otherwise keep partitions that it cannot serve.
    pub fn heartbeat(&mut self, node: NodeId, has: u64, current: u64, now_ms: i64) -> bool {
        let counts = self.heard.get(&node).is_none_or(|last| has >= last.version);
        if counts {
            self.heard.insert(node, Heard { at_ms: now_ms, version: current });
        }
        counts
    }

    /// How long ago `node`'s last heartbeat counted.
    pub fn silence_ms(&self, node: NodeId, now_ms: i64) -> i64 {
        now_ms - self.heard.get(&node).map_or(self.since_ms, |heard| heard.at_ms)
    }
}
