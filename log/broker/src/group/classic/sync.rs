//! The second half of a rebalance: the leader's assignment is stored and handed out.

use millstream_protocol::ErrorCode;
use millstream_protocol::messages::{SyncGroupRequest, SyncGroupResponse};

use super::{Claim, ClassicGroup, State, Waiting};
use crate::coordinator::Ticket;
use crate::group::machine::{Out, Reply};

pub(super) fn refusal(error_code: ErrorCode) -> Reply {
    Reply::Sync(SyncGroupResponse { error_code, ..Default::default() })
}

impl ClassicGroup {
    /// Answers `ticket` with the member's assignment, once the leader has made it.
    pub(crate) fn sync(&mut self, request: &SyncGroupRequest, ticket: Ticket, out: &mut Out) {
        if let Err(code) = self.await_assignment(request, ticket, out) {
            return out.replies.push((ticket, refusal(code)));
        }
        if self.state == State::Assigning && request.member_id == self.leader {
            self.members.values_mut().for_each(|member| member.profile.assignment.clear());
            for assigned in &request.assignments {
                if let Some(member) = self.members.get_mut(&assigned.member_id) {
                    member.profile.assignment = assigned.assignment.to_vec();
                }
            }
            let (generation, members) = (self.generation, self.members.len());
            tracing::info!(group = &*self.id, %generation, members, "rebalanced");
            self.state = State::Stable;
            self.store(out);
        }
        if self.state == State::Stable {
            self.hand_out_assignments(out);
        }
    }

    fn await_assignment(
        &mut self,
        request: &SyncGroupRequest,
        ticket: Ticket,
        out: &mut Out,
    ) -> Result<(), ErrorCode> {
        let differs =
            |given: &Option<String>, ours: &str| given.as_ref().is_some_and(|it| it != ours);
        let is_inconsistent = differs(&request.protocol_type, &self.protocol_type)
            || differs(&request.protocol_name, &self.protocol);
        let is_joining = matches!(self.state, State::Joining { .. });
        let member = self.current_member(Claim {
            member_id: &request.member_id,
            instance_id: request.group_instance_id.as_deref(),
            generation: request.generation_id,
        })?;
        if is_inconsistent {
            return Err(ErrorCode::INCONSISTENT_GROUP_PROTOCOL);
        }
        if is_joining {
            return Err(ErrorCode::REBALANCE_IN_PROGRESS);
        }
        member.interrupt(&request.member_id, ErrorCode::REBALANCE_IN_PROGRESS, out);
        member.waiting = Some(Waiting::Sync(ticket));
        member.sync_deadline = None;
        Ok(())
    }

    fn hand_out_assignments(&mut self, out: &mut Out) {
        for member in self.members.values_mut() {
            let Some(Waiting::Sync(ticket)) = member.waiting.take() else { continue };
            member.keep_alive(out.now);
            let response = SyncGroupResponse {
                protocol_type: Some(self.protocol_type.clone()),
                protocol_name: Some(self.protocol.clone()),
                assignment: member.profile.assignment.clone().into(),
                ..Default::default()
            };
            out.replies.push((ticket, Reply::Sync(response)));
        }
    }
}
