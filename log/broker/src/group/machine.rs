//! The groups of one partition of `__consumer_offsets`: their life cycle and their timers.

use std::collections::{BTreeMap, BTreeSet};

use millstream_protocol::messages::{JoinGroupResponse, SyncGroupResponse};
use millstream_protocol::{ErrorCode, Offset, ProducerId};

use super::classic::ClassicGroup;
use super::records::{GroupId, GroupRecord, OffsetMap, StoredClassicGroup};
use crate::clock::Now;
use crate::coordinator::{Effects, MAX_NAME_BYTES, Machine};
use crate::{GroupConfig, SessionId};

pub(crate) type Out = Effects<Groups>;

/// The answer to a request that waited for other members.
#[derive(Debug)]
pub(crate) enum Reply {
    Join(JoinGroupResponse),
    Sync(SyncGroupResponse),
}

/// A group's offsets, which are the same under every protocol, and its membership, which is not.
pub(super) struct Group {
    pub offsets: OffsetMap,
    pub classic: ClassicGroup,
    pub stored: Option<StoredClassicGroup>,
    /// Never later than the group's next timeout. Heartbeats leave it alone.
    wake_at: Option<i64>,
}

pub(crate) struct Groups {
    pub(super) config: GroupConfig,
    pub(super) groups: BTreeMap<GroupId, Group>,
    /// The offsets of open transactions.
    pub(super) pending: BTreeMap<(ProducerId, GroupId), OffsetMap>,
    wake_ups: BTreeSet<(i64, GroupId)>,
}

impl Machine for Groups {
    type Config = GroupConfig;
    type Record = GroupRecord;
    type Reply = Reply;

    fn new(config: GroupConfig) -> Self {
        Self {
            config,
            groups: BTreeMap::new(),
            pending: BTreeMap::new(),
            wake_ups: BTreeSet::new(),
        }
    }

    fn replay(&mut self, record: GroupRecord, _through: Offset, _now: Now) {
        match record {
            GroupRecord::Offset(id, partition, Some(offset)) => {
                self.entry(&id).offsets.insert(partition, offset);
            }
            GroupRecord::Offset(id, partition, None) => {
                self.entry(&id).offsets.remove(&partition);
                self.drop_if_vacant(&id);
            }
            GroupRecord::PendingOffsets(id, producer, Some(offsets)) => {
                self.pending.insert((producer, id), offsets);
            }
            GroupRecord::PendingOffsets(id, producer, None) => {
                self.pending.remove(&(producer, id));
            }
            GroupRecord::ClassicGroup(id, stored) => {
                self.entry(&id).stored = stored;
                self.drop_if_vacant(&id);
            }
        }
    }

    fn resume(&mut self, now: Now) {
        for id in self.groups.keys().cloned().collect::<Vec<_>>() {
            let group = self.entry(&id);
            if let Some(stored) = group.stored.clone() {
                group.classic = ClassicGroup::restore(id.clone(), stored, now);
            }
            self.schedule(&id);
        }
    }

    fn abandon(&mut self, record: GroupRecord, now: Now) {
        if let GroupRecord::ClassicGroup(id, Some(_)) = record
            && let Some(group) = self.groups.get_mut(&id)
        {
            // Nobody waits in a stable group, so this has no effects to carry out.
            group.classic.abandon_assignment(&mut Effects::at(now));
            self.schedule(&id);
        }
    }

    fn next_deadline(&self) -> Option<i64> {
        self.wake_ups.first().map(|(at, _)| *at)
    }
}

impl Groups {
    pub(crate) fn classic(&self, id: &str) -> Option<&ClassicGroup> {
        self.groups.get(id).map(|group| &group.classic)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (&GroupId, &ClassicGroup)> {
        self.groups.iter().map(|(id, group)| (id, &group.classic))
    }

    /// For changes that can only postpone the group's timeouts.
    pub(crate) fn classic_mut(&mut self, id: &str) -> Option<&mut ClassicGroup> {
        self.groups.get_mut(id).map(|group| &mut group.classic)
    }

    /// Changes the membership of group `id`. A group that does not exist has no members.
    pub(crate) fn with_classic<R>(
        &mut self,
        id: &str,
        change: impl FnOnce(&mut ClassicGroup, &GroupConfig) -> R,
    ) -> R {
        let (id, config) = (GroupId::from(id), self.config);
        let result = change(&mut self.entry(&id).classic, &config);
        self.schedule(&id);
        self.drop_if_vacant(&id);
        result
    }

    /// Checks that group `id` exists or may be created.
    pub(crate) fn check_room_for(&self, id: &str) -> Result<(), ErrorCode> {
        if id.len() > MAX_NAME_BYTES {
            Err(ErrorCode::INVALID_GROUP_ID)
        } else if self.groups.len() >= self.config.max_groups_per_partition
            && !self.groups.contains_key(id)
        {
            Err(ErrorCode::POLICY_VIOLATION)
        } else {
            Ok(())
        }
    }

    pub(crate) fn delete(&self, id: &str, out: &mut Out) -> Result<(), ErrorCode> {
        let (id, group) = self.groups.get_key_value(id).ok_or(ErrorCode::GROUP_ID_NOT_FOUND)?;
        if !group.classic.is_empty() {
            return Err(ErrorCode::NON_EMPTY_GROUP);
        }
        self.supersede_pending(id, |_| true, out);
        out.records
            .extend(group.offsets.keys().map(|key| GroupRecord::Offset(id.clone(), *key, None)));
        out.records.push(GroupRecord::ClassicGroup(id.clone(), None));
        Ok(())
    }

    pub(crate) fn handle_timeouts(&mut self, out: &mut Out) {
        let due = self.wake_ups.iter().take_while(|(at, _)| *at <= out.now.steady_ms);
        for id in due.map(|(_, id)| id.clone()).collect::<Vec<_>>() {
            self.with_classic(&id, |group, _| group.handle_timeouts(out));
        }
    }

    pub(crate) fn sessions(&self) -> impl Iterator<Item = SessionId> {
        self.groups.values().flat_map(|group| group.classic.sessions())
    }

    pub(crate) fn end_session(&mut self, session: SessionId, out: &mut Out) {
        let affected = self.iter().filter(|(_, group)| group.sessions().any(|it| it == session));
        for id in affected.map(|(id, _)| id.clone()).collect::<Vec<_>>() {
            self.with_classic(&id, |group, _| group.end_session(session, out));
        }
    }

    fn entry(&mut self, id: &GroupId) -> &mut Group {
        self.groups.entry(id.clone()).or_insert_with(|| Group {
            offsets: OffsetMap::new(),
            classic: ClassicGroup::new(id.clone()),
            stored: None,
            wake_at: None,
        })
    }

    fn drop_if_vacant(&mut self, id: &GroupId) {
        let group = self.entry(id);
        if group.offsets.is_empty() && group.stored.is_none() && group.classic.is_unused() {
            self.schedule(id);
            self.groups.remove(id);
        }
    }

    fn schedule(&mut self, id: &GroupId) {
        let group = self.entry(id);
        let wake_at = group.classic.next_deadline();
        if let Some(old) = std::mem::replace(&mut group.wake_at, wake_at) {
            self.wake_ups.remove(&(old, id.clone()));
        }
        self.wake_ups.extend(wake_at.map(|at| (at, id.clone())));
    }
}
