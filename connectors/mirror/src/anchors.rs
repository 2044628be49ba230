//! Which offset in a copy stands for an offset in the original.
//!
//! Offsets differ, since the copy has its own transaction markers and none of the original's gaps.
//! But both hold the same committed records in the same order, so from a pair of offsets that are
//! known to match, counting records translates any later one exactly.

use millstream_client::{Client, FetcherOptions};
use millstream_core::Error;
use millstream_log::topics::Stretch;
use millstream_protocol::{Offset, TopicPartition};
use serde::{Deserialize, Serialize};

/// The anchors get sparser with age, so that this many cover any length.
const MAX_ANCHORS: usize = 64;

/// Every record before the first offset, in the original, is before the second in the copy, and
/// no other is.
pub(crate) type Anchor = (u64, u64);

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Anchors(Vec<Anchor>);

impl Anchors {
    pub(crate) fn add(&mut self, anchor: Anchor) {
        self.0.retain(|&(original, _)| original < anchor.0);
        self.0.push(anchor);
        if self.0.len() > MAX_ANCHORS {
            let gap_for_its_age = |index: usize| {
                (self.0[index + 1].0 - self.0[index - 1].0) as f64
                    / (anchor.0 - self.0[index].0) as f64
            };
            let least_missed =
                (1..MAX_ANCHORS).min_by(|&a, &b| gap_for_its_age(a).total_cmp(&gap_for_its_age(b)));
            self.0.remove(least_missed.expect("there are many"));
        }
    }

    pub(crate) fn last(&self) -> Option<Anchor> {
        self.0.last().copied()
    }

    /// The last at or before `offset`, or else the first.
    pub(crate) fn before(&self, offset: u64) -> Option<Anchor> {
        self.0.iter().rfind(|(original, _)| *original <= offset).or(self.0.first()).copied()
    }
}

/// Reads both from `anchor` until the original reaches `offset`, and gives the anchor there.
///
/// Where the two part ways, as after compaction or a transform, it stops at the last record that
/// matched. A group then repeats records, and misses none.
pub(crate) async fn translate(
    (source, original): (&Client, &TopicPartition),
    (target, copy): (&Client, &TopicPartition),
    mut anchor: Anchor,
    (offset, copy_end): (u64, u64),
) -> Result<Anchor, Error> {
    let stretch = |client: &Client, at, from, to| {
        Stretch::new(&client.fetcher(FetcherOptions::default()), at, Offset(from)..Offset(to))
    };
    let (mut originals, mut copies) =
        (stretch(source, original, anchor.0, offset), stretch(target, copy, anchor.1, copy_end));
    while let Some(record) = originals.next().await? {
        let is_same = |it: &millstream_client::FetchedRecord| {
            (&it.key, &it.value, it.timestamp) == (&record.key, &record.value, record.timestamp)
        };
        let Some(copied) = copies.next().await?.filter(is_same) else { return Ok(anchor) };
        anchor = (record.offset.0 + 1, copied.offset.0 + 1);
    }
    Ok((anchor.0.max(offset), anchor.1))
}
