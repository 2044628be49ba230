//! Whether the right values are in the log, once each and where they were said to be.

use std::collections::{HashMap, HashSet};

use super::index::{Index, Place, Read, acknowledged_place};
use crate::{Isolation, Kind, Outcome, Report, Write};

/// Finds duplicates, inconsistent offsets, aborted reads and values that nobody sent.
pub(super) fn check_reads(index: &Index, report: &mut Report) {
    let mut claims = Claims::default();
    for send in &index.sends {
        if let Some(place) = acknowledged_place(send) {
            claims.add(place, send.value, &send.process, report);
        }
    }
    let mut first_reads: HashMap<u64, &Read> = HashMap::new();
    let mut sightings = HashSet::new();
    let mut forbidden = HashSet::new();
    for read in &index.reads {
        let (reader, place, value) = (read.reader, read.place, read.value);
        let send = index.send_of(value);
        if let Some(send) = send
            && let Some(reason) = why_forbidden(index, send, read)
            && forbidden.insert(value)
        {
            let writer = &send.process;
            let detail = format!("{reader} got {writer}'s value {value} at {place}, but {reason}");
            report.add(Kind::AbortedRead, detail);
        }
        if !sightings.insert((place, value)) {
            continue;
        }
        claims.add(place, value, reader, report);
        let first = *first_reads.entry(value).or_insert(read);
        if first.place != place {
            let detail = format!(
                "{} got value {value} at {}, and {reader} got it at {place}",
                first.reader, first.place
            );
            report.add(Kind::Duplicate, detail);
        }
        if send.is_none() {
            let detail = format!("{reader} got value {value} at {place}, which nobody sent");
            report.add(Kind::NeverWritten, detail);
        }
    }
    for send in &index.sends {
        let Some(read) = first_reads.get(&send.value) else {
            continue;
        };
        let expected = match acknowledged_place(send) {
            Some(place) if !sightings.contains(&(place, send.value)) => place.to_string(),
            _ if read.place.partition != send.partition => send.partition.clone(),
            _ => continue,
        };
        let detail = format!(
            "{} sent value {} to {expected}, but {} got it at {}",
            send.process, send.value, read.reader, read.place
        );
        report.add(Kind::InconsistentOffset, detail);
    }
}

fn why_forbidden(index: &Index, send: &Write, read: &Read) -> Option<String> {
    match send.transaction {
        Some(_) if read.isolation == Isolation::ReadUncommitted => None,
        _ if send.outcome == Outcome::Failed => Some("its send failed".to_owned()),
        transaction => index.why_hidden(transaction?, read.time),
    }
}

/// The first value that each offset was said to hold, and to whom.
#[derive(Default)]
struct Claims<'a>(HashMap<Place<'a>, (u64, &'a str)>);

impl<'a> Claims<'a> {
    fn add(&mut self, place: Place<'a>, value: u64, witness: &'a str, report: &mut Report) {
        let (first_value, first_witness) = *self.0.entry(place).or_insert((value, witness));
        if first_value != value {
            let detail = format!(
                "{place} holds value {first_value} for {first_witness} and {value} for {witness}"
            );
            report.add(Kind::InconsistentOffset, detail);
        }
    }
}

/// Finds lost and unseen values.
pub(super) fn check_sends(index: &Index, report: &mut Report) {
    let mut furthest_reads: HashMap<&str, u64> = HashMap::new();
    for read in &index.reads {
        // An open transaction holds the final read back, but not a `read_uncommitted` consumer.
        if read.isolation == Isolation::ReadCommitted {
            let furthest = furthest_reads.entry(read.place.partition).or_default();
            *furthest = read.place.offset.max(*furthest);
        }
    }
    for send in &index.sends {
        let (writer, value) = (&send.process, send.value);
        if index.is_in_final_read(value) {
            continue;
        }
        if let Some(Read { reader, place, .. }) = index.first_committed_read(value) {
            // A value that should never have been read is not missed.
            if may_take_effect(index, send) {
                let detail = format!(
                    "{reader} got {writer}'s value {value} at {place}, but the final read lacks it"
                );
                report.add(Kind::LostWrite, detail);
            }
        } else if index.is_promised(send) {
            let furthest = furthest_reads.get(send.partition.as_str());
            let place = acknowledged_place(send);
            let kind = match (place, furthest) {
                (Some(place), Some(&furthest)) if furthest >= place.offset => Kind::LostWrite,
                _ => Kind::Unseen,
            };
            let place = place.map_or(send.partition.clone(), |place| place.to_string());
            let extent = furthest.map_or("nothing was read there".to_owned(), |offset| {
                format!("reads reached offset {offset} without it")
            });
            let detail = format!("{writer}'s value {value} was acknowledged at {place}; {extent}");
            report.add(kind, detail);
        }
    }
}

fn may_take_effect(index: &Index, send: &Write) -> bool {
    let may_commit = |id| index.why_hidden(id, u64::MAX).is_none();
    send.outcome != Outcome::Failed && send.transaction.is_none_or(may_commit)
}
