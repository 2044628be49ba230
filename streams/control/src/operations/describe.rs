//! Puts an app's description together from its group, its offsets and its control topic.

use millstream_client::{Client, GroupOffsets, MemberDescription, OffsetSpec};
use millstream_core::host::NO_TIME;
use millstream_core::{Error, ErrorKind};
use millstream_log::Timestamp;
use millstream_protocol::{PartitionId, TopicPartition};

use crate::board::Board;
use crate::format::savepoint::Savepoint;
use crate::format::{Failure, Manifest, Operation, Progress, Section, Skip, Status, Task};
use crate::{
    AppControl, AppDescription, AppState, FailureDescription, InputDescription,
    InstanceDescription, RestoreDescription, SavepointDescription, StandbyDescription,
    TaskDescription,
};
use millstream_log::topics::{self, Offsets, unless_missing};

pub(super) struct Instance {
    id: String,
    member: MemberDescription,
    pub(super) status: Status,
}

/// The group says who is there, since an instance that is killed leaves its status behind.
pub(super) async fn instances(app: &AppControl, board: &Board) -> Result<Vec<Instance>, Error> {
    let group = unless_missing(app.client().describe_group(&app.name).await)?;
    let mut instances = Vec::new();
    for member in group.into_iter().flat_map(|group| group.members) {
        if let Some(id) = member.instance_id.clone() {
            instances.push(Instance { status: board.named(&id)?.unwrap_or_default(), id, member });
        }
    }
    instances.sort_by(|a, b| a.id.cmp(&b.id));
    Ok(instances)
}

pub(crate) async fn run(app: &AppControl) -> Result<AppDescription, Error> {
    let (board, manifest) = app.read().await?;
    let instances = instances(app, &board).await?;
    let positions = Positions::find(app.client(), &app.name, &manifest).await?;
    let mut tasks = Vec::new();
    for (index, section) in manifest.sections.iter().enumerate() {
        for partition in 0..section.tasks {
            let task = Task { section: index, partition };
            tasks.push(describe_task(task, section, &instances, &positions)?);
        }
    }

    let savepoints = board.all()?.into_iter().map(|(name, Savepoint { time, contents })| {
        SavepointDescription { name, time, records: contents.map(|it| it.records) }
    });
    let mut savepoints: Vec<_> = savepoints.collect();
    savepoints.sort_by_key(|savepoint| savepoint.time);
    let (failure, operation) = (board.get::<Failure>()?, board.get::<Operation>()?);
    let state = match () {
        () if operation.is_some() => AppState::Blocked,
        () if tasks.iter().any(|task| task.stall.is_some()) => AppState::Stalled,
        () if !instances.is_empty() => AppState::Running,
        () if failure.as_ref().is_some_and(|failure| !failure.is_over) => AppState::Failed,
        () => AppState::Stopped,
    };
    let instance = |Instance { id, member, status }| InstanceDescription {
        id,
        address: status.address,
        host: member.host,
        waiting: status.waiting,
    };
    Ok(AppDescription {
        name: app.name.clone(),
        state,
        lag: tasks.iter().flat_map(|task| &task.inputs).filter_map(|input| input.lag).sum(),
        instances: instances.into_iter().map(instance).collect(),
        tasks,
        savepoints,
        skips: board.all()?.into_values().map(|Skip { record }| record.to_string()).collect(),
        last_failure: failure.map(|Failure { time, instance, message, is_over, .. }| {
            FailureDescription { time, instance: instance.to_string(), message, is_over }
        }),
        operation: operation.map(|operation| operation.command),
        mermaid: manifest.mermaid,
    })
}

fn describe_task(
    task: Task,
    section: &Section,
    instances: &[Instance],
    positions: &Positions,
) -> Result<TaskDescription, Error> {
    let at = |topic: &str| TopicPartition::new(topic, PartitionId(task.partition));
    let partitions: Vec<_> = section.inputs.iter().map(|input| at(&input.topic)).collect();
    let owns =
        |it: &&Instance| partitions.first().is_some_and(|at| it.member.partitions.contains(at));
    let owner = instances.iter().find(owns);
    let status = owner.map(|owner| &owner.status);
    let standby = |instance: &Instance| {
        let standby = instance.status.standbys.iter().find(|standby| standby.task == task)?;
        let (lag, is_warming_up) = (standby.lag, standby.is_warming_up);
        Some(StandbyDescription { instance: instance.id.clone(), lag, is_warming_up })
    };
    let restoring = status.and_then(|status| status.restoring.iter().find(|it| it.task == task));
    let stall = status.and_then(|status| status.stalls.iter().find(|it| it.task == task));
    Ok(TaskDescription {
        section: task.section,
        partition: task.partition,
        owner: owner.map(|owner| owner.id.clone()),
        inputs: partitions.iter().map(|at| positions.describe(at)).collect::<Result<_, _>>()?,
        stores: section.stores.iter().map(|store| store.name.clone()).collect(),
        standbys: instances.iter().filter(|it| !owns(it)).filter_map(standby).collect(),
        restoring: restoring.map(|it| RestoreDescription { done: it.done, total: it.total }),
        stall: stall.map(|stall| stall.cause.clone()),
    })
}

struct Positions {
    committed: GroupOffsets,
    firsts: Offsets,
    ends: Offsets,
}

impl Positions {
    async fn find(client: &Client, app: &str, manifest: &Manifest) -> Result<Self, Error> {
        // Asking about a partition that is offline or deleted would keep the others waiting.
        let mut online = Vec::new();
        for input in manifest.inputs() {
            let Some(topic) = topics::find(client, &input.topic).await? else { continue };
            let led = topic.partitions.iter().filter(|partition| partition.leader.is_some());
            online.extend(led.map(|partition| TopicPartition {
                topic: topic.name.clone(),
                partition: partition.id,
            }));
        }
        Ok(Self {
            committed: client.committed_offsets(app, None).await?,
            firsts: topics::offsets(client, &online, OffsetSpec::Earliest).await?,
            ends: topics::offsets(client, &online, OffsetSpec::Latest).await?,
        })
    }

    fn describe(&self, at: &TopicPartition) -> Result<InputDescription, Error> {
        let (committed, end) = (self.committed.get(at), self.ends.get(at));
        let progress = Progress::decode_listed(committed.map_or("", |it| &it.metadata))
            .map_err(|cause| Error::new(ErrorKind::Codec, format!("{at}: {cause}")))?;
        let offset = committed.map(|committed| committed.offset.0);
        let next = offset.max(self.firsts.get(at).map(|first| first.0));
        Ok(InputDescription {
            topic: at.topic.to_string(),
            offset,
            end_offset: end.map(|end| end.0),
            lag: end.zip(next).map(|(end, next)| end.0.saturating_sub(next)),
            watermark: Some(progress.lowest())
                .filter(|&it| it != NO_TIME)
                .map(Timestamp::from_millis),
        })
    }
}
