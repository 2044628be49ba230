//! Keeps an app from running while its topics and offsets are changed.
//!
//! Holding its group shows that no instance has tasks, and keeps it so while the tool lives. The
//! operation's notice keeps it so if the tool dies.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use millstream_client::{GroupEvent, GroupHandle, GroupMember, GroupOffsets, GroupOptions};
use millstream_core::{Error, ErrorKind};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};
use uuid::Uuid;

use super::writer::Writer;
use crate::board::{self, Board, Poster};
use crate::format::{Epoch, Failure, Manifest, Operation, Skip};
use crate::group::{AppAssignor, Application, Claim, Decision, Profile, Verdict};
use crate::{AppControl, invalid};
use millstream_log::topics::{self, unless_missing};

const SESSION_TIMEOUT: Duration = Duration::from_secs(10);
/// Long enough for the group to notice that an earlier tool was killed.
const PATIENCE: Duration = Duration::from_secs(12);
const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// An app that nothing else is working on.
pub(super) struct Held<'a> {
    app: &'a AppControl,
    group: GroupHandle,
    pub(super) board: Board,
    pub(super) manifest: Manifest,
    /// Final: no transaction that could change them is open.
    pub(super) committed: GroupOffsets,
    pub(super) poster: Poster,
    pub(super) writer: Writer,
}

/// Runs `work` as the only member of the app's group. `purpose` is a noun, such as `a rewind`.
pub(super) async fn while_held<'a, T, F: Future<Output = Result<T, Error>>>(
    app: &'a AppControl,
    purpose: &str,
    work: impl FnOnce(Held<'a>) -> F,
) -> Result<T, Error> {
    let (_, manifest) = app.read().await?;
    wait_for_empty_group(app, purpose).await?;

    let claim = Some(Claim { id: Uuid::new_v4(), purpose: purpose.into() });
    let application = Application::new(Profile { claim, ..Profile::default() });
    let application = Arc::new(Mutex::new(application));
    // Kafka expires a group's offsets in the topics that it does not subscribe to.
    let topics = manifest.inputs().map(|input| input.topic.as_str());
    let config = GroupOptions::new(app.name.as_str(), topics.collect::<Vec<_>>())
        .session_timeout(SESSION_TIMEOUT)
        .assignor(AppAssignor::new(application.clone()));
    let mut member = app.client().join_group(config);
    let worked = async {
        next_grant(&mut member).await?;
        application.lock().holds_claim = true;
        let group = member.handle().clone();
        tokio::select! {
            worked = async { work(Held::new(app, group).await?).await } => worked,
            Err(error) = keep_granted(&mut member) => Err(error),
        }
    };
    let worked = worked.await;
    let left = member.leave().await.map_err(Error::from);
    worked.and_then(|worked| left.map(|()| worked))
}

async fn wait_for_empty_group(app: &AppControl, purpose: &str) -> Result<(), Error> {
    let (name, began) = (&app.name, Instant::now());
    loop {
        let group = unless_missing(app.client().describe_group(name).await)?;
        let members = group.map(|group| group.members).unwrap_or_default();
        // Instances are static members, and tools are not.
        match members.iter().filter(|member| member.instance_id.is_some()).count() {
            0 if members.is_empty() => return Ok(()),
            0 if began.elapsed() < PATIENCE => sleep(POLL_INTERVAL).await,
            0 => return Err(invalid(format!("another command is working on the app {name}"))),
            count => {
                return Err(invalid(format!(
                    "the app {name} is running on {count} instance{}; stop it before {purpose} \
                     (one that was killed counts until its session times out)",
                    if count == 1 { "" } else { "s" },
                )));
            }
        }
    }
}

async fn next_grant(member: &mut GroupMember) -> Result<(), Error> {
    loop {
        if let GroupEvent::Assigned(assignment) = member.next_event().await? {
            let decision = Decision::decode(assignment.user_data.as_ref());
            return match decision.map_err(|cause| Error::new(ErrorKind::Codec, cause))?.verdict {
                Verdict::Refused(reason) | Verdict::Waits(reason) => Err(invalid(reason)),
                Verdict::Admitted => Ok(()),
                Verdict::Succeeds => Err(invalid("an instance of the app still has tasks")),
            };
        }
    }
}

async fn keep_granted(member: &mut GroupMember) -> Result<Infallible, Error> {
    loop {
        next_grant(member).await?;
    }
}

impl<'a> Held<'a> {
    async fn new(app: &'a AppControl, group: GroupHandle) -> Result<Self, Error> {
        let (client, name) = (app.client(), &app.name);
        let writer = Writer::open(client, &board::partition_of(name).topic).await?;
        let (board, manifest) = app.read().await?;
        // An instance that was killed may have left its last commit undecided.
        let mut inputs = Vec::new();
        for input in manifest.inputs() {
            inputs.extend(topics::partitions(client, &input.topic).await?);
        }
        client.stable_committed_offsets(name, &inputs).await?;
        let committed = client.committed_offsets(name, None).await?;
        let poster = Poster::open(client, name).await?;
        Ok(Self { app, group, board, manifest, committed, poster, writer })
    }

    /// From here until [`finish`](Self::finish), the app refuses to start.
    pub(super) async fn begin(&self, command: String) -> Result<(), Error> {
        self.poster.post(&Operation { command }).await?;
        self.poster.post(&Epoch { id: Uuid::new_v4() }).await
    }

    /// Commits `offsets`, forgets what went wrong on the way being left, and lets the app start.
    pub(super) async fn finish(
        mut self,
        manifest: &Manifest,
        offsets: GroupOffsets,
    ) -> Result<(), Error> {
        self.writer.commit_offsets(&self.group, offsets).await?;
        for name in Vec::from_iter(self.board.names::<Skip>()) {
            self.poster.remove_named::<Skip>(name).await?;
        }
        self.poster.remove::<Failure>().await?;
        self.poster.post(manifest).await?;
        self.poster.remove::<Operation>().await
    }

    /// Deletes `topic` if it exists, and says whether it did.
    pub(super) async fn delete_topic(&self, topic: &str) -> Result<bool, Error> {
        let (client, name, began) = (self.app.client(), &self.app.name, Instant::now());
        let existed = unless_missing(client.delete_topic(topic).await)?.is_some();
        // The group's offsets in it go a moment later, and would take newer ones with them.
        while existed && self.committed.keys().any(|at| *at.topic == *topic) {
            let committed = client.committed_offsets(name, None).await?;
            if committed.keys().all(|at| *at.topic != *topic) {
                break;
            }
            if began.elapsed() > PATIENCE {
                let problem = format!("group {name} still has offsets in the deleted {topic}");
                return Err(Error::new(ErrorKind::TimedOut, problem));
            }
            sleep(POLL_INTERVAL).await;
        }
        Ok(existed)
    }
}
