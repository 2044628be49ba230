//! Moving partitions between nodes.

use millstream_protocol::{ErrorCode, NodeId};

use super::{Controller, Decision};
use crate::{MetadataRecord, Node, PartitionKey, Refusal, is_internal_topic};

/// How many replicas the internal topics get, as nodes become available.
pub const INTERNAL_COPIES: usize = 3;

impl Controller<'_> {
    /// Moves a partition to `target`, or with `None` calls its move off.
    pub fn reassign(&self, key: PartitionKey, target: Option<&[NodeId]>) -> Decision {
        self.revise(key, |state| {
            let target = match (target, &state.reassignment) {
                (Some(target), _) => target.to_vec(),
                (None, Some(moving)) => moving.original.clone(),
                (None, None) => {
                    let code = ErrorCode::NO_REASSIGNMENT_IN_PROGRESS;
                    return Err(Refusal::new(code, "the partition is not being moved"));
                }
            };
            self.check_assignment(std::slice::from_ref(&target), target.len())?;
            let was_complete = state.complete_replicas().next().is_some();
            state.reassign(target);
            if was_complete && state.complete_replicas().next().is_none() {
                let message = "that would drop the only replicas that hold all committed records; \
                               wait until another is in sync";
                return Err(Refusal::new(ErrorCode::INVALID_REPLICA_ASSIGNMENT, message));
            }
            Ok(())
        })
    }

    /// Adds replicas to internal topics that have fewer than the running nodes allow.
    pub fn grow_internal_topics(&self) -> Vec<MetadataRecord> {
        let running = self.metadata.open_nodes().filter(|node| node.is_active()).count();
        let internal = self.metadata.topics().filter(|topic| is_internal_topic(&topic.name));
        let short = internal.flat_map(|topic| topic.keyed_partitions()).filter(|(_, state)| {
            state.reassignment.is_none() && state.replicas.len() < running.min(INTERNAL_COPIES)
        });
        let (mut placer, mut records) = (None, Vec::new());
        for (key, state) in short {
            let mut target = state.replicas.clone();
            let placer = placer.get_or_insert_with(|| self.placer(Node::is_active));
            placer.extend(&mut target, INTERNAL_COPIES);
            records.extend(self.reassign(key, Some(&target)).unwrap_or_default());
        }
        records
    }
}
