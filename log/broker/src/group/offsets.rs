//! Committed offsets, plain and transactional.

use std::collections::BTreeSet;

use millstream_cluster::{Metadata, PartitionKey};
use millstream_protocol::batch::{Marker, Outcome};
use millstream_protocol::{ErrorCode, ProducerId};

use super::machine::{Groups, Out};
use super::records::{Ended, GroupId, GroupRecord, OffsetMap};
use crate::clock::millis;

/// Who a request says that it comes from.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Claim<'a> {
    pub member_id: &'a str,
    pub instance_id: Option<&'a str>,
    /// The member's epoch under the consumer protocol.
    pub generation: i32,
}

impl Claim<'_> {
    /// Whether this is someone outside the group who may commit its offsets all the same.
    pub(super) fn is_outsider_allowed(&self, is_empty: bool, transactional: bool) -> bool {
        let is_anonymous = self.member_id.is_empty() && self.instance_id.is_none();
        self.generation < 0 && (is_empty || is_anonymous && transactional)
    }
}

/// How offsets are committed.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Committer {
    /// At once, in a version that may or may not know of member epochs.
    Consumer { knows_epochs: bool },
    /// With this producer's open transaction.
    Transaction(ProducerId),
}

impl Committer {
    pub(super) fn producer(self) -> Option<ProducerId> {
        match self {
            Self::Consumer { .. } => None,
            Self::Transaction(producer) => Some(producer),
        }
    }
}

impl Groups {
    /// Commits `offsets`, or holds them for an open transaction.
    pub(crate) fn commit(
        &mut self,
        id: &str,
        claim: Claim<'_>,
        committer: Committer,
        offsets: OffsetMap,
        out: &mut Out,
    ) -> Result<(), ErrorCode> {
        self.check_room_for(id)?;
        let producer = committer.producer();
        if let Some(group) = self.consumer(id) {
            group.check_commit(claim, committer)?;
        } else if let Some(group) = self.classic_mut(id) {
            group.check_commit(claim, producer.is_some(), out.now)?;
        } else if claim.generation >= 0 {
            return Err(match committer {
                Committer::Consumer { knows_epochs: true } => ErrorCode::GROUP_ID_NOT_FOUND,
                _ => ErrorCode::ILLEGAL_GENERATION,
            });
        }
        let id = GroupId::from(id);
        match producer {
            None => {
                self.supersede_pending(&id, |key| offsets.contains_key(key), out);
                store(&id, offsets, out);
            }
            Some(producer) => {
                let mut held =
                    self.pending.get(&(producer, id.clone())).cloned().unwrap_or_default();
                held.extend(offsets);
                out.records.push(GroupRecord::PendingOffsets(id, producer, Some(held)));
            }
        }
        Ok(())
    }

    /// Applies or drops the offsets of a transaction, all in one batch. Doing it twice is harmless.
    pub(crate) fn end_transaction(&self, producer: ProducerId, marker: Marker, out: &mut Out) {
        if let Some(serial) = marker.serial {
            if self.has_ended(producer, serial) {
                return;
            }
            let ended = Ended { serial, stored_ms: out.now.wall_ms };
            out.records.push(GroupRecord::Ended(producer, Some(ended)));
        }
        let from_producer = self.pending.range((producer, GroupId::from(""))..);
        for ((_, id), offsets) in from_producer.take_while(|((owner, _), _)| *owner == producer) {
            if marker.outcome == Outcome::Commit {
                store(id, offsets.clone(), out);
            }
            out.records.push(GroupRecord::PendingOffsets(id.clone(), producer, None));
        }
    }

    pub(crate) fn has_ended(&self, producer: ProducerId, serial: u64) -> bool {
        self.ended.get(&producer).is_some_and(|ended| ended.serial >= serial)
    }

    pub(crate) fn offsets(&self, id: &str) -> Option<&OffsetMap> {
        self.groups.get(id).map(|group| &group.offsets)
    }

    /// The partitions whose offsets an open transaction may yet change.
    pub(crate) fn unstable_partitions(&self, id: &str) -> BTreeSet<PartitionKey> {
        let of_group = self.pending.iter().filter(|((_, group), _)| **group == *id);
        of_group.flat_map(|(_, offsets)| offsets.keys().copied()).collect()
    }

    /// Deletes the offsets of `partitions`, given with their topics' names. Returns the topics
    /// that were spared because the group still reads them.
    pub(crate) fn delete_offsets(
        &self,
        id: &str,
        partitions: &[(&str, PartitionKey)],
        metadata: &Metadata,
        out: &mut Out,
    ) -> Result<BTreeSet<String>, ErrorCode> {
        let (id, group) = self.groups.get_key_value(id).ok_or(ErrorCode::GROUP_ID_NOT_FOUND)?;
        let subscribed = group.subscribed_topics(metadata).ok_or(ErrorCode::NON_EMPTY_GROUP)?;
        let unread = partitions.iter().filter(|(topic, _)| !subscribed.contains(*topic));
        let doomed: BTreeSet<_> = unread.map(|(_, key)| *key).collect();
        self.supersede_pending(id, |key| doomed.contains(key), out);
        let committed = doomed.into_iter().filter(|key| group.offsets.contains_key(key));
        out.records.extend(committed.map(|key| GroupRecord::Offset(id.clone(), key, None)));
        Ok(subscribed)
    }

    /// Removes offsets that are long unused or whose topic is gone, and groups left with nothing.
    pub(crate) fn expire_offsets(&self, metadata: &Metadata, out: &mut Out) {
        let cutoff = out.now.wall_ms.saturating_sub(millis(self.config.offsets_retention));
        let long_ended = self.ended.iter().filter(|(_, ended)| ended.stored_ms <= cutoff);
        out.records.extend(long_ended.map(|(producer, _)| GroupRecord::Ended(*producer, None)));
        let in_transaction: BTreeSet<_> = self.pending.keys().map(|(_, id)| id).collect();
        for (id, group) in self.groups.iter().filter(|(id, _)| !in_transaction.contains(id)) {
            let emptied_lately =
                group.is_empty() && group.stored_ms().is_some_and(|at| at > cutoff);
            let subscribed = group.subscribed_topics(metadata).filter(|_| !emptied_lately);
            let mut kept = 0;
            for (key, offset) in &group.offsets {
                let is_expired = metadata.topic_by_id(key.topic).is_none_or(|topic| {
                    let is_unread =
                        subscribed.as_ref().is_some_and(|it| !it.contains(&*topic.name));
                    is_unread && offset.expires && offset.committed_ms <= cutoff
                });
                if is_expired {
                    out.records.push(GroupRecord::Offset(id.clone(), *key, None));
                } else {
                    kept += 1;
                }
            }
            if kept == 0 && group.is_empty() && group.classic.is_unused() {
                group.forget_membership(id, out);
            }
        }
    }

    /// Takes partitions out of open transactions, so that a later change is not undone by an
    /// earlier one committing.
    pub(super) fn supersede_pending(
        &self,
        id: &GroupId,
        is_superseded: impl Fn(&PartitionKey) -> bool,
        out: &mut Out,
    ) {
        for ((producer, group), offsets) in &self.pending {
            if group == id && offsets.keys().any(&is_superseded) {
                let mut rest = offsets.clone();
                rest.retain(|key, _| !is_superseded(key));
                out.records.push(GroupRecord::PendingOffsets(id.clone(), *producer, Some(rest)));
            }
        }
    }
}

fn store(id: &GroupId, offsets: OffsetMap, out: &mut Out) {
    let record = |(key, offset)| GroupRecord::Offset(id.clone(), key, Some(offset));
    out.records.extend(offsets.into_iter().map(record));
}
