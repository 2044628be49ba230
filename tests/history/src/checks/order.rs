//! Whether each producer and consumer moved through a partition in order.

use std::collections::{BTreeMap, HashMap};

use super::index::{FINAL_READER, Index, Place, acknowledged_place};
use crate::{Isolation, Kind, Operation, Outcome, Record, Report};

/// Finds skips and non-monotonic polls.
pub(super) fn check_polls(index: &Index, report: &mut Report) {
    let (committed, appended) = known_records(index);
    let mut positions: HashMap<(&str, &str), Option<u64>> = HashMap::new();
    for operation in index.operations {
        match operation {
            Operation::Seek(seek) => {
                positions.insert((&seek.process, &seek.partition), seek.offset);
            }
            Operation::Poll(poll) => {
                let due = match poll.isolation {
                    Isolation::ReadCommitted => &committed,
                    Isolation::ReadUncommitted => &appended,
                };
                let (reader, partition) = (poll.process.as_str(), poll.partition.as_str());
                let position = positions.entry((reader, partition)).or_default();
                let due = due.get(partition);
                follow(reader, partition, &poll.records, position, due, report);
            }
            // What the final read passes over is reported as lost.
            Operation::FinalRead(read) => {
                let (partition, records) = (&read.partition, &read.records);
                follow(FINAL_READER, partition, records, &mut None, None, report);
            }
            _ => {}
        }
    }
}

/// Each partition's values by offset.
type Logs<'a> = HashMap<&'a str, BTreeMap<u64, u64>>;

/// The records known to be committed, and those known to be in the log at all.
fn known_records<'a>(index: &Index<'a>) -> (Logs<'a>, Logs<'a>) {
    let (mut committed, mut appended) = (Logs::new(), Logs::new());
    let mut add = |place: Place<'a>, value, is_committed: bool| {
        let logs = [Some(&mut appended), is_committed.then_some(&mut committed)];
        for logs in logs.into_iter().flatten() {
            let log = logs.entry(place.partition).or_default();
            log.insert(place.offset, value);
        }
    };
    // Only what somebody read, so that a lost value is not also every consumer's skip.
    for read in &index.reads {
        let is_committed = read.isolation == Isolation::ReadCommitted;
        let has_lasted = index.is_in_final_read(read.value);
        add(read.place, read.value, is_committed && has_lasted);
    }
    // No `read_committed` consumer vouches for these.
    for send in index.sends.iter().filter(|send| !index.is_promised(send)) {
        if let Some(place) = acknowledged_place(send) {
            add(place, send.value, false);
        }
    }
    (committed, appended)
}

fn follow(
    reader: &str,
    partition: &str,
    records: &[Record],
    position: &mut Option<u64>,
    due: Option<&BTreeMap<u64, u64>>,
    report: &mut Report,
) {
    for &(offset, _) in records {
        let Some(expected) = position.replace(offset.saturating_add(1)) else {
            continue;
        };
        let place = Place { partition, offset };
        if offset < expected {
            let detail = format!("{reader} was at offset {expected}, and next got {place}");
            report.add(Kind::NonMonotonicPoll, detail);
        } else if let Some((missed, value)) = due.and_then(|due| due.range(expected..offset).next())
        {
            let detail = format!(
                "{reader} was at offset {expected} and next got {place}, \
                 passing over value {value} at offset {missed}"
            );
            report.add(Kind::Skip, detail);
        }
    }
}

/// Finds non-monotonic sends. One whose outcome is unknown may land after its successors.
pub(super) fn check_sends(index: &Index, report: &mut Report) {
    let mut latest: HashMap<(&str, &str), Record> = HashMap::new();
    for send in &index.sends {
        let read = || Some(index.first_committed_read(send.value)?.place);
        if send.outcome == Outcome::Succeeded
            && let Some(place) = acknowledged_place(send).or_else(read)
            && let Some((earlier_offset, earlier_value)) =
                latest.insert((&send.process, place.partition), (place.offset, send.value))
            && place.offset < earlier_offset
        {
            let detail = format!(
                "{} sent value {earlier_value} to offset {earlier_offset}, then {} to {place}",
                send.process, send.value
            );
            report.add(Kind::NonMonotonicSend, detail);
        }
    }
}
