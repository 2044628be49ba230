//! The first half of a rebalance: members join, and a protocol and a leader are chosen.

use millstream_protocol::messages::{JoinGroupResponse, JoinGroupResponseMember};
use millstream_protocol::{ErrorCode, Generation};

use super::{ClassicGroup, Member, State, Waiting, with_reason};
use crate::GroupConfig;
use crate::clock::millis;
use crate::coordinator::Ticket;
use crate::group::machine::{Out, Reply};
use crate::group::records::MemberProfile;

/// Choosing a protocol compares every member's list with every other's.
const MAX_PROTOCOLS: usize = 64;

/// A request to join.
#[derive(Clone, Debug)]
pub(crate) struct Join {
    pub version: i16,
    /// Empty for a newcomer.
    pub member_id: String,
    /// A unique id to give a newcomer.
    pub fresh_id: String,
    pub protocol_type: String,
    pub profile: MemberProfile,
    pub reason: Option<String>,
}

pub(super) fn refusal(error_code: ErrorCode, member_id: &str) -> Reply {
    Reply::Join(JoinGroupResponse { error_code, member_id: member_id.into(), ..Default::default() })
}

impl ClassicGroup {
    /// Answers `ticket`, now or when the rebalance has gathered every member.
    pub(crate) fn join(&mut self, join: Join, ticket: Ticket, config: &GroupConfig, out: &mut Out) {
        let member_id = join.member_id.clone();
        if let Err(code) = self.admit(join, ticket, config, out) {
            out.replies.push((ticket, refusal(code, &member_id)));
        }
    }

    fn admit(
        &mut self,
        join: Join,
        ticket: Ticket,
        config: &GroupConfig,
        out: &mut Out,
    ) -> Result<(), ErrorCode> {
        let timeouts = millis(config.min_session_timeout)..=millis(config.max_session_timeout);
        if !timeouts.contains(&join.profile.session_timeout_ms.into()) {
            return Err(ErrorCode::INVALID_SESSION_TIMEOUT);
        }
        if !self.speaks_with(&join) {
            return Err(ErrorCode::INCONSISTENT_GROUP_PROTOCOL);
        }
        let instance_id = join.profile.instance_id.as_deref();
        if instance_id.is_none() && self.offered_ids.remove(&join.member_id).is_some() {
            self.add(join.member_id.clone(), join, ticket, config, out);
        } else if !join.member_id.is_empty() {
            self.rejoin(join, ticket, out)?;
        } else if let Some(old_id) = instance_id.and_then(|id| self.static_members.get(id)) {
            self.replace_static(old_id.clone(), join, ticket, out);
        } else if self.members.len() + self.offered_ids.len() >= config.max_members {
            return Err(ErrorCode::GROUP_MAX_SIZE_REACHED);
        } else if instance_id.is_none() && join.version >= 4 {
            // A client that times out and retries would otherwise leave a ghost member each time.
            let lapses_at = out.now.steady_ms + i64::from(join.profile.session_timeout_ms);
            out.replies.push((ticket, refusal(ErrorCode::MEMBER_ID_REQUIRED, &join.fresh_id)));
            self.offered_ids.insert(join.fresh_id, lapses_at);
        } else {
            self.add(join.fresh_id.clone(), join, ticket, config, out);
        }
        Ok(())
    }

    fn speaks_with(&self, join: &Join) -> bool {
        let protocols = &join.profile.protocols;
        !join.protocol_type.is_empty()
            && (self.members.is_empty() || join.protocol_type == self.protocol_type)
            && protocols.len() <= MAX_PROTOCOLS
            && protocols.iter().any(|(name, _)| self.everyone_supports(name))
    }

    fn everyone_supports(&self, protocol: &str) -> bool {
        self.members.values().all(|member| member.metadata(protocol).is_some())
    }

    fn add(
        &mut self,
        member_id: String,
        join: Join,
        ticket: Ticket,
        config: &GroupConfig,
        out: &mut Out,
    ) {
        let cause = with_reason(&format!("member {member_id} joined"), join.reason.as_deref());
        let delayed = out.now.steady_ms.saturating_add(millis(config.initial_rebalance_delay));
        if let State::Joining { not_before: Some(not_before), deadline } = &mut self.state {
            *not_before = delayed.min(*deadline);
        }
        let not_before = self.is_empty().then_some(delayed);
        self.protocol_type = join.protocol_type;
        let waiting = Some(Waiting::Join(ticket));
        self.insert(member_id, Member { waiting, ..Member::new(join.profile, out.now) });
        self.begin_rebalance(&cause, not_before, out);
        self.finish_joining_if_ready(out);
    }

    fn rejoin(&mut self, join: Join, ticket: Ticket, out: &mut Out) -> Result<(), ErrorCode> {
        let Join { member_id, mut profile, reason, .. } = join;
        // The leader of a stable group joins again to have the partitions assigned anew.
        let has_lost_reply = match self.state {
            State::Assigning => true,
            State::Stable => member_id != self.leader,
            State::Empty | State::Joining { .. } => false,
        };
        let member = self.member(&member_id, profile.instance_id.as_deref())?;
        let is_unchanged = member.profile.protocols == profile.protocols;
        member.interrupt(&member_id, ErrorCode::REBALANCE_IN_PROGRESS, out);
        member.keep_alive(out.now);
        if has_lost_reply && is_unchanged {
            out.replies.push((ticket, Reply::Join(self.welcome(&member_id))));
            return Ok(());
        }
        profile.instance_id = member.profile.instance_id.take();
        member.profile = profile;
        member.waiting = Some(Waiting::Join(ticket));
        let event = if is_unchanged { "asked for a rebalance" } else { "changed its subscription" };
        let cause = with_reason(&format!("member {member_id} {event}"), reason.as_deref());
        self.begin_rebalance(&cause, None, out);
        self.finish_joining_if_ready(out);
        Ok(())
    }

    /// A restarted static member takes its old place, without a rebalance if possible.
    fn replace_static(&mut self, old_id: String, join: Join, ticket: Ticket, out: &mut Out) {
        let Join { fresh_id: member_id, mut profile, version, .. } = join;
        let old = self.remove(&old_id, ErrorCode::FENCED_INSTANCE_ID, out);
        profile.assignment = old.map(|old| old.profile.assignment).unwrap_or_default();
        let was_leader = self.leader == old_id;
        if was_leader {
            self.leader = member_id.clone();
        }
        self.insert(member_id.clone(), Member::new(profile, out.now));
        if self.state == State::Stable && self.choose_protocol() == self.protocol {
            let mut response = self.welcome(&member_id);
            if was_leader && version >= 9 {
                response.skip_assignment = true;
            } else if was_leader {
                // Told that it leads, an older client would assign partitions that nobody takes.
                (response.leader, response.members) = (old_id, Vec::new());
            }
            self.store(out);
            out.replies.push((ticket, Reply::Join(response)));
            return;
        }
        self.members
            .entry(member_id.clone())
            .and_modify(|m| m.waiting = Some(Waiting::Join(ticket)));
        self.begin_rebalance(&format!("static member {member_id} restarted"), None, out);
        self.finish_joining_if_ready(out);
    }

    pub(super) fn finish_joining_if_ready(&mut self, out: &mut Out) {
        let State::Joining { not_before, deadline } = self.state else { return };
        let now = out.now.steady_ms;
        if not_before.is_some_and(|at| now < at) && !self.members.is_empty() {
            return;
        }
        self.state = State::Joining { not_before: None, deadline };
        if now < deadline && self.members.values().any(|member| member.waiting.is_none()) {
            return;
        }
        // A static member keeps its place until its session times out.
        for late in self.member_ids(|m| m.waiting.is_none() && m.profile.instance_id.is_none()) {
            tracing::info!(
                group = &*self.id,
                member = late,
                "dropping a member that did not rejoin in time"
            );
            self.remove(&late, ErrorCode::UNKNOWN_MEMBER_ID, out);
        }
        let joined = self.member_ids(|member| member.waiting.is_some());
        let deadline = self.rebalance_deadline(out.now);
        if joined.is_empty() && !self.members.is_empty() {
            self.state = State::Joining { not_before: None, deadline };
            return;
        }
        self.generation = Generation(self.generation.0 % i32::MAX as u32 + 1);
        if !joined.contains(&self.leader) {
            self.leader = joined.first().cloned().unwrap_or_default();
        }
        self.protocol = self.choose_protocol();
        if joined.is_empty() {
            self.state = State::Empty;
            return self.store(out);
        }
        self.state = State::Assigning;
        for member_id in joined {
            let response = self.welcome(&member_id);
            let member = self.members.get_mut(&member_id).expect("it has just joined");
            if let Some(Waiting::Join(ticket)) = member.waiting.take() {
                out.replies.push((ticket, Reply::Join(response)));
            }
            member.keep_alive(out.now);
            member.sync_deadline = Some(deadline);
        }
    }

    /// Each member votes for its favourite among the protocols that all support.
    fn choose_protocol(&self) -> String {
        let Some(leader) = self.members.get(&self.leader) else { return String::new() };
        let offered = leader.profile.protocols.iter().map(|(name, _)| name);
        let mut tally: Vec<_> =
            offered.filter(|name| self.everyone_supports(name)).map(|name| (name, 0)).collect();
        for member in self.members.values() {
            let mut preferences = member.profile.protocols.iter();
            if let Some(choice) =
                preferences.find_map(|(name, _)| tally.iter().position(|(n, _)| *n == name))
            {
                tally[choice].1 += 1;
            }
        }
        // The last maximum wins, so reversing lets the leader's order break ties.
        let winner = tally.into_iter().rev().max_by_key(|(_, votes)| *votes);
        winner.map(|(name, _)| name.clone()).unwrap_or_default()
    }

    fn welcome(&self, member_id: &str) -> JoinGroupResponse {
        let members = self.members.iter().map(|(id, member)| JoinGroupResponseMember {
            member_id: id.clone(),
            group_instance_id: member.profile.instance_id.clone(),
            metadata: member.shared_metadata(&self.protocol),
        });
        JoinGroupResponse {
            generation_id: self.generation.0 as i32,
            protocol_type: Some(self.protocol_type.clone()),
            protocol_name: Some(self.protocol.clone()),
            leader: self.leader.clone(),
            member_id: member_id.into(),
            members: if member_id == self.leader { members.collect() } else { Vec::new() },
            ..Default::default()
        }
    }
}
