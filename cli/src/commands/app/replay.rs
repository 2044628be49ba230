//! What a rewind or a reset did, and what that means for whoever reads the app's outputs.

use millstream_control::{Move, Output, OutputEffect, Replay};

use crate::failure::Outcome;
use crate::output::{Format, Table, counted, joined, note, printable};

pub(super) fn show(replay: &Replay, is_dry_run: bool, format: Format) -> Outcome {
    if is_dry_run {
        note("Dry run: nothing is changed");
    }
    format.print(replay, |replay| {
        let mut table = Table::new(["TOPIC", "PARTITION", "FROM", "TO"]);
        for Move { topic, partition, from, to, .. } in &replay.moves {
            table.row([topic, partition, &joined(from), &joined(to)]);
        }
        table
    })?;
    let Replay { restored_stores, emptied_stores, outputs, .. } = replay;
    let mut remarks = Vec::new();
    if !restored_stores.is_empty() {
        remarks.push(format!("State goes back to the savepoint: {}", restored_stores.join(", ")));
    }
    if !emptied_stores.is_empty() {
        let stores = emptied_stores.join(", ");
        remarks
            .push(format!("warning: state is emptied, so aggregates restart from zero: {stores}"));
    }
    remarks.extend(outputs.iter().map(explain));
    remarks.iter().for_each(|remark| note(printable(remark)));
    Ok(())
}

fn explain(Output { topic, effect, .. }: &Output) -> String {
    match *effect {
        OutputEffect::Restored { rewritten, deleted, .. } => format!(
            "The table in {topic} goes back too: {} rewritten, {} deleted",
            counted(rewritten, "key"),
            counted(deleted, "key"),
        ),
        OutputEffect::Kept => format!(
            "warning: the table in {topic} stays as it is, so keys that the replay does not write \
             keep their values"
        ),
        _ => format!(
            "warning: {topic} is not compacted, so its records stay and its readers will also get \
             the replay's"
        ),
    }
}
