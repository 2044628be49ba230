//! Tells an app to pass over one record.
//!
//! Moving the group's offset would also pass over what the task had read before that record and
//! not yet committed. So the record is only named, and the task leaves it out when it gets there.

use std::collections::BTreeSet;

use millstream_client::{FetcherOptions, GroupOffsets};
use millstream_core::{Error, ErrorKind, Origin};
use millstream_protocol::Offset;

use super::describe;
use crate::board::{Board, Poster};
use crate::format::{Failure, RecordAt, Skip};
use crate::{AppControl, invalid};
use millstream_log::topics::{self, Stretch};

/// A task looks through its own at each record.
const MAX_PENDING_SKIPS: usize = 100;

pub(crate) async fn run(app: &AppControl, record: Option<Origin>) -> Result<Origin, Error> {
    let (client, name) = (app.client(), &app.name);
    let (board, manifest) = app.read().await?;
    board.check_no_operation()?;
    let committed = client.committed_offsets(name, None).await?;
    let record = match record {
        Some(origin) => RecordAt::from(&origin),
        None => culprit(app, &board, &committed).await?,
    };

    let (at, offset) = (record.topic_partition(), Offset(record.offset));
    if !manifest.input_partitions().contains(&at) {
        return Err(invalid(format!("no task of the app {name} reads {at}")));
    }
    if is_passed(&record, &committed) {
        return Err(invalid(format!("the app {name} is already past {record}")));
    }
    let kept = topics::readable(client, std::slice::from_ref(&at)).await?;
    let fetcher = client.fetcher(FetcherOptions::default());
    if !kept[&at].contains(&offset)
        || Stretch::new(&fetcher, &at, offset..offset + 1).next().await?.is_none()
    {
        return Err(Error::new(ErrorKind::NotFound, format!("there is no record at {record}")));
    }
    if board.names::<Skip>().count() >= MAX_PENDING_SKIPS {
        let problem = format!(
            "{MAX_PENDING_SKIPS} records are already waiting to be skipped; run the app past them"
        );
        return Err(Error::new(ErrorKind::LimitExceeded, problem));
    }
    let origin = Origin::new(&record.topic, record.partition, record.offset);
    let skip = Skip { record };
    Poster::open(client, name).await?.post_named(&skip.name(), &skip).await?;
    Ok(origin)
}

fn is_passed(record: &RecordAt, committed: &GroupOffsets) -> bool {
    committed.get(&record.topic_partition()).is_some_and(|it| it.offset.0 > record.offset)
}

/// The one record that stalls a task or stopped an instance, and still lies ahead.
async fn culprit(
    app: &AppControl,
    board: &Board,
    committed: &GroupOffsets,
) -> Result<RecordAt, Error> {
    let instances = describe::instances(app, board).await?;
    let stalls = instances.into_iter().flat_map(|instance| instance.status.stalls);
    let mut records: BTreeSet<_> = stalls.filter_map(|stall| stall.record).collect();
    records.extend(board.get::<Failure>()?.and_then(|failure| failure.record));
    records.retain(|record| !is_passed(record, committed));
    let skips = board.all::<Skip>()?;
    let (skipped, open): (Vec<_>, Vec<_>) =
        records.into_iter().partition(|record| skips.values().any(|it| it.record == *record));

    let advice = "name a record with --topic, --partition and --offset";
    match (&open[..], &skipped[..]) {
        ([record], _) | ([], [record, ..]) => Ok(record.clone()),
        ([], []) => {
            Err(invalid(format!("no record is known to hold the app {} up; {advice}", app.name)))
        }
        _ => {
            let all = open.iter().map(ToString::to_string).collect::<Vec<_>>().join("; ");
            Err(invalid(format!("several records hold the app {} up ({all}); {advice}", app.name)))
        }
    }
}
