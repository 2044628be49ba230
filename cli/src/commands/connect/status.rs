//! Connectors and their tasks, for people.

use millstream_connect::{ConnectorStatus, State, TaskStatus};

use crate::output::{Table, joined, printable};

pub(super) fn for_people(connectors: &[ConnectorStatus]) -> String {
    let mut table = Table::new([
        "CONNECTOR",
        "TYPE",
        "TASK",
        "STATE",
        "WORKER",
        "RECORDS",
        "DEAD LETTERS",
        "LAG",
    ]);
    let mut remarks = String::new();
    for ConnectorStatus { name, kind, type_name, state: own_state, tasks, .. } in connectors {
        let type_name = format!("{type_name} {kind}");
        if tasks.is_empty() {
            table.row([name, &type_name, &"", own_state, &"", &"", &"", &""]);
        }
        for TaskStatus {
            id, state, worker_id, trace, records, dead_letters, lag, figures, ..
        } in tasks
        {
            let state = if *state == State::Unassigned && *own_state == State::Stopped {
                own_state
            } else {
                state
            };
            table.row([
                name,
                &type_name,
                id,
                state,
                worker_id,
                records,
                dead_letters,
                &joined(lag),
            ]);
            if !figures.is_empty() {
                let each = figures
                    .iter()
                    .map(|(name, value)| format!("{} {value}", name.replace('_', " ")));
                remarks += &format!(
                    "\n{name} task {id}: {}\n",
                    printable(&Vec::from_iter(each).join(", "))
                );
            }
            remarks.extend(trace.iter().map(|trace| {
                format!("\n{name} task {id}: {}\n", super::run::printable_lines(trace))
            }));
        }
    }
    format!("{table}{remarks}")
}
