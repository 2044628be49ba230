//! An app's description, in tables.

use millstream_control::{
    AppDescription, FailureDescription, InputDescription, RestoreDescription, SavepointDescription,
    StandbyDescription, TaskDescription,
};

use crate::output::{Table, joined, printable};

/// Enough of an instance's id to tell it from the others.
const SHORT_ID_CHARS: usize = 8;

pub(super) fn summary(apps: &[AppDescription]) -> Table<6> {
    let mut table = Table::new(["APP", "STATE", "INSTANCES", "TASKS", "LAG", "SAVEPOINTS"]);
    for AppDescription { name, state, instances, tasks, lag, savepoints, .. } in apps {
        table.row([name, state, &instances.len(), &tasks.len(), lag, &savepoints.len()]);
    }
    table
}

pub(super) fn savepoints(savepoints: &[SavepointDescription]) -> Table<3> {
    let mut table = Table::new(["SAVEPOINT", "TIME", "RECORDS"]);
    for SavepointDescription { name, time, records, .. } in savepoints {
        table.row([name, time, &records.map_or("unfinished".into(), |count| count.to_string())]);
    }
    table
}

pub(super) fn for_people(app: &AppDescription) -> String {
    let mut parts = vec![summary(std::slice::from_ref(app)).to_string(), tasks(app).to_string()];
    if !app.instances.is_empty() {
        parts.push(instances(app).to_string());
    }
    if !app.savepoints.is_empty() {
        parts.push(savepoints(&app.savepoints).to_string());
    }
    let remarks: String = remarks(app).iter().map(|it| format!("{}\n", printable(it))).collect();
    parts.extend((!remarks.is_empty()).then_some(remarks));
    parts.join("\n")
}

fn short(id: &str) -> String {
    format!("{id:.SHORT_ID_CHARS$}")
}

fn name(task: &TaskDescription) -> String {
    format!("{}.{}", task.section, task.partition)
}

fn tasks(app: &AppDescription) -> Table<8> {
    let heading = ["TASK", "INPUT", "OFFSET", "LAG", "WATERMARK", "OWNER", "STATUS", "STANDBYS"];
    let mut table = Table::new(heading);
    for task in &app.tasks {
        let status = match (task.restoring, &task.stall, &task.owner) {
            (Some(RestoreDescription { done, total, .. }), ..) => {
                format!("restoring {}%", done.saturating_mul(100) / total.max(1))
            }
            (_, Some(_), _) => "stalled".into(),
            (.., Some(_)) => "running".into(),
            _ => String::new(),
        };
        let standbys = joined(task.standbys.iter().map(|standby| {
            let StandbyDescription { instance, lag, is_warming_up, .. } = standby;
            let purpose = if *is_warming_up { "warming up, " } else { "" };
            format!("{} ({purpose}lag {lag})", short(instance))
        }));
        let owner = joined(task.owner.as_deref().map(short));
        for InputDescription { topic, offset, lag, watermark, .. } in &task.inputs {
            let watermark = match watermark {
                Some(time) if time.as_millis() == i64::MAX => "drained".into(),
                time => joined(time),
            };
            let [offset, lag] = [offset, lag].map(joined);
            table.row([&name(task), topic, &offset, &lag, &watermark, &owner, &status, &standbys]);
        }
    }
    table
}

fn instances(app: &AppDescription) -> Table<5> {
    let mut table = Table::new(["INSTANCE", "HOST", "ADDRESS", "TASKS", "STANDBYS"]);
    for instance in &app.instances {
        let id = &instance.id;
        let owned = app.tasks.iter().filter(|task| task.owner.as_ref() == Some(id)).count();
        let standbys = app.tasks.iter().flat_map(|task| &task.standbys);
        let standbys = standbys.filter(|standby| standby.instance == *id).count();
        table.row([id, &instance.host, &joined(&instance.address), &owned, &standbys]);
    }
    table
}

fn remarks(app: &AppDescription) -> Vec<String> {
    let mut remarks = Vec::new();
    remarks.extend(app.operation.iter().map(|command| {
        format!("`millstream {command}` has not finished; if it was interrupted, run it again")
    }));
    remarks.extend(app.instances.iter().filter_map(|instance| {
        Some(format!(
            "Instance {} waits, because {}",
            short(&instance.id),
            instance.waiting.as_ref()?
        ))
    }));
    remarks.extend(
        app.tasks
            .iter()
            .filter_map(|it| Some(format!("Task {} is stalled: {}", name(it), it.stall.as_ref()?))),
    );
    remarks.extend(app.last_failure.iter().map(|failure| {
        let FailureDescription { time, instance, message, is_over, .. } = failure;
        let since = if *is_over { ", and it has run well since" } else { "" };
        format!("Last failure, at {time} on {}{since}: {message}", short(instance))
    }));
    remarks.extend(app.skips.iter().map(|record| format!("To be skipped: {record}")));
    remarks
}
