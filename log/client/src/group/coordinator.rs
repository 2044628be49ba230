//! A member's own connection to its coordinator, where a waiting join holds up nobody else.

use std::time::Duration;

use millstream_protocol::messages::{HeartbeatRequest, LeaveGroupRequest, MemberIdentity};
use millstream_protocol::{ApiRequest, ErrorCode};
use tokio::time::{Instant, sleep_until};

use super::Membership;
use crate::cluster::{Link, Retry, Target};
use crate::{Client, Error, ErrorKind, Result};

pub(super) struct Coordinator {
    client: Client,
    target: Target,
    link: Option<Link>,
    heartbeat_interval: Duration,
    next_heartbeat: Instant,
}

impl Coordinator {
    pub(super) fn new(client: Client, target: Target, heartbeat_interval: Duration) -> Self {
        Self { client, target, link: None, heartbeat_interval, next_heartbeat: Instant::now() }
    }

    /// Sends `request` until the code that `code_of` finds in the response is not a retriable one.
    pub(super) async fn request<R: ApiRequest>(
        &mut self,
        request: R,
        wait: Duration,
        code_of: fn(&R::Response) -> ErrorCode,
    ) -> Result<R::Response> {
        let mut retry = Retry::new();
        loop {
            let error = match self.attempt(request.clone(), wait).await {
                Ok(response) if !code_of(&response).is_retriable() => return Ok(response),
                Ok(response) => Error::from_code(code_of(&response), None),
                Err(error) => error,
            };
            if self.client.has_moved(&self.target, &error) {
                self.link = None;
            }
            retry.pause(&self.client, error).await?;
        }
    }

    async fn attempt<R: ApiRequest>(&mut self, request: R, wait: Duration) -> Result<R::Response> {
        // Taken out, so that a request dropped halfway takes its connection with it.
        let mut link = match self.link.take() {
            Some(link) => link,
            None => Link::open(&self.client, self.client.locate(&self.target).await?).await?,
        };
        let response = link.call(request, wait).await?;
        self.link = Some(link);
        Ok(response)
    }

    /// Heartbeats until the coordinator has something to say.
    pub(super) async fn heartbeat(&mut self, member: &Membership) -> Error {
        let request = HeartbeatRequest {
            group_id: member.group().into(),
            generation_id: member.wire_generation(),
            member_id: member.member_id().into(),
            group_instance_id: member.instance_id().map(Into::into),
        };
        loop {
            sleep_until(self.next_heartbeat).await;
            self.next_heartbeat = Instant::now() + self.heartbeat_interval;
            let response = self.request(request.clone(), Duration::ZERO, |r| r.error_code).await;
            if let Err(error) = response.and_then(|response| accept(response.error_code)) {
                return error;
            }
        }
    }

    pub(super) async fn leave(&mut self, member: &Membership) -> Result<()> {
        if member.member_id().is_empty() && member.instance_id().is_none() {
            return Ok(());
        }
        let identity = MemberIdentity {
            member_id: member.member_id().into(),
            group_instance_id: member.instance_id().map(Into::into),
            reason: None,
        };
        let group_id = member.group().into();
        let request = LeaveGroupRequest { group_id, members: vec![identity], ..Default::default() };
        let response = self.request(request, Duration::ZERO, |r| r.error_code).await?;
        let codes = response.members.iter().map(|member| member.error_code);
        match codes.chain([response.error_code]).try_for_each(accept) {
            // It is out of the group already.
            Err(error) if matches!(error.kind(), ErrorKind::NotMember | ErrorKind::Fenced) => {
                Ok(())
            }
            left => left,
        }
    }
}

pub(super) fn accept(code: ErrorCode) -> Result<()> {
    if code.is_ok() { Ok(()) } else { Err(Error::from_code(code, None)) }
}
