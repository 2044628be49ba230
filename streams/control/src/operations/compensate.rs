//! Makes a compacted output's table what it was at a savepoint, by appending the difference.
//!
//! Whole tables are compared, since a key deleted long ago has left no trace in the topic's tail.

use std::collections::{HashMap, HashSet};
use std::hash::{BuildHasher, RandomState};

use millstream_client::{Client, OffsetSpec};
use millstream_core::Error;
use millstream_protocol::{Offset, TopicPartition};

use super::saved::Saved;
use super::writer::{Body, Writer};
use crate::OutputEffect;
use crate::format::savepoint::Key;
use millstream_log::topics::{self, Stretch};

/// A partition whose keys take more memory is compared in several passes.
pub(super) const MAX_KEY_BYTES: usize = 256 << 20;

/// The last record of a key, on either side.
#[derive(Clone, Copy)]
struct Row {
    digest: u64,
    offset: Offset,
    timestamp: Option<millstream_log::Timestamp>,
}

#[derive(Default)]
struct Sides {
    saved: Option<Row>,
    current: Option<Row>,
}

/// The keys whose hash leaves `remainder` when divided by `divisor`.
#[derive(Clone, Copy)]
struct Slice {
    divisor: u64,
    remainder: u64,
}

struct Comparison<'a> {
    saved: &'a Saved,
    part: u32,
    at: TopicPartition,
    saved_partition: u32,
    end: Offset,
    hasher: &'a RandomState,
    max_key_bytes: usize,
}

/// Restores the table in the part with this index, or without a `writer` only counts the changes.
pub(super) async fn restore_table(
    client: &Client,
    saved: &Saved,
    part: u32,
    mut writer: Option<&mut Writer>,
    max_key_bytes: usize,
) -> Result<OutputEffect, Error> {
    let table = &saved.contents.parts[part as usize];
    let ends =
        topics::offsets(client, &Vec::from_iter(table.partitions()), OffsetSpec::Latest).await?;
    let (hasher, mut rewritten, mut deleted) = (&RandomState::new(), 0, 0);
    for (at, end) in ends {
        let saved_partition = table.first_partition + at.partition.0;
        let comparison =
            Comparison { saved, part, at, saved_partition, end, hasher, max_key_bytes };
        let mut slices = vec![Slice { divisor: 1, remainder: 0 }];
        while let Some(slice @ Slice { divisor, remainder }) = slices.pop() {
            let Some(differences) = comparison.differences(slice).await? else {
                let half = |remainder| Slice { divisor: 2 * divisor, remainder };
                slices.extend([half(remainder), half(remainder + divisor)]);
                continue;
            };
            let saved_rows = differences.values().filter(|sides| sides.saved.is_some()).count();
            rewritten += saved_rows as u64;
            deleted += (differences.len() - saved_rows) as u64;
            if let Some(writer) = writer.as_deref_mut() {
                comparison.undo(differences, writer).await?;
            }
        }
    }
    Ok(OutputEffect::Restored { rewritten, deleted })
}

impl Comparison<'_> {
    /// The keys in `slice` whose values differ, or `None` if it has too many keys to tell.
    async fn differences(&self, slice: Slice) -> Result<Option<HashMap<Vec<u8>, Sides>>, Error> {
        let (mut keys, mut key_bytes) = (HashMap::<Vec<u8>, Sides>::new(), 0);
        for is_saved in [true, false] {
            let mut records = match is_saved {
                true => self.saved.read(self.saved_partition),
                false => Stretch::new(&self.saved.fetcher, &self.at, Offset(0)..self.end),
            };
            while let Some(record) = records.next().await? {
                let key = record.key.as_deref();
                let key = if is_saved { self.saved_key(key)? } else { key };
                let is_in =
                    |key: &&[u8]| self.hasher.hash_one(key) % slice.divisor == slice.remainder;
                let Some(key) = key.filter(is_in) else { continue };
                let sides = keys.entry(key.to_vec()).or_insert_with(|| {
                    key_bytes += key.len() + 2 * size_of::<(Vec<u8>, Sides)>();
                    Sides::default()
                });
                let row = record.value.as_ref().map(|value| Row {
                    digest: self.hasher.hash_one(value),
                    offset: record.offset,
                    timestamp: record.timestamp,
                });
                *(if is_saved { &mut sides.saved } else { &mut sides.current }) = row;
                if key_bytes > self.max_key_bytes && keys.len() > 1 {
                    return Ok(None);
                }
            }
        }
        keys.retain(|_, it| it.saved.map(|row| row.digest) != it.current.map(|row| row.digest));
        Ok(Some(keys))
    }

    fn saved_key<'k>(&self, key: Option<&'k [u8]>) -> Result<Option<&'k [u8]>, Error> {
        Ok(match Key::decode(key)? {
            Key::Row { part, key } if part == self.part => Some(key),
            _ => None,
        })
    }

    /// Every record keeps an old timestamp, since the present would close windows downstream.
    async fn undo(
        &self,
        differences: HashMap<Vec<u8>, Sides>,
        writer: &mut Writer,
    ) -> Result<(), Error> {
        let mut wanted = HashSet::new();
        for (key, Sides { saved, current }) in differences {
            if let Some(saved) = saved {
                wanted.insert(saved.offset);
            } else {
                let body =
                    Body { timestamp: current.and_then(|it| it.timestamp), ..Body::default() };
                writer.write(&self.at, Some(&key), body).await?;
            }
        }
        let mut records = self.saved.read(self.saved_partition);
        while !wanted.is_empty()
            && let Some(record) = records.next().await?
        {
            if wanted.remove(&record.offset) {
                let key = self.saved_key(record.key.as_deref())?;
                writer.write(&self.at, key, Body::from(&record)).await?;
            }
            writer.commit_if_due().await?;
        }
        writer.commit().await
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use millstream_client::{FetcherOptions, NewTopic};
    use millstream_log::Log;
    use millstream_protocol::PartitionId;

    use super::*;
    use crate::AppControl;
    use crate::board::Poster;
    use crate::format::{Manifest, Section};

    type Table = BTreeMap<u8, u8>;

    /// Writes random changes to `table`, and to the topic that holds it.
    async fn change(table: &mut Table, at: &TopicPartition, writer: &mut Writer, seed: u64) {
        let mut random = fastrand::Rng::with_seed(seed);
        for _ in 0..300 {
            let (key, value) =
                (random.u8(..), Some([random.u8(..3)]).filter(|_| random.u8(..4) > 0));
            match value {
                Some([value]) => table.insert(key, value),
                None => table.remove(&key),
            };
            let body = Body { value: value.as_ref().map(|it| &it[..]), ..Body::default() };
            writer.write(at, Some(&[key]), body).await.unwrap();
        }
        writer.commit().await.unwrap();
    }

    #[tokio::test]
    async fn a_table_too_large_for_one_pass_is_restored_with_one_record_for_each_difference() {
        let log = Log::in_memory().await.unwrap();
        let app = AppControl::new(&log, "app");
        let (client, at) = (app.client(), TopicPartition::new("table", PartitionId(0)));
        let topic = NewTopic::new("table").partitions(1).config("cleanup.policy", "compact");
        client.create_topic(topic).await.unwrap();
        let sections = vec![Section { outputs: vec!["table".into()], ..Section::default() }];
        let manifest = Manifest { sections, ..Manifest::default() };
        Poster::open(client, "app").await.unwrap().post(&manifest).await.unwrap();

        let (mut writer, mut then) = (Writer::open(client, "test").await.unwrap(), Table::new());
        change(&mut then, &at, &mut writer, 1).await;
        app.save("s").await.unwrap();
        let mut now = then.clone();
        change(&mut now, &at, &mut writer, 2).await;

        let saved = Saved::open(&app, &app.read().await.unwrap().0, "s").await.unwrap();
        let effect = restore_table(client, &saved, 0, Some(&mut writer), 4096).await.unwrap();
        let rewritten =
            then.iter().filter(|&(key, value)| now.get(key) != Some(value)).count() as u64;
        let deleted = now.keys().filter(|key| !then.contains_key(key)).count() as u64;
        assert_eq!(effect, OutputEffect::Restored { rewritten, deleted });

        let ends = topics::offsets(client, std::slice::from_ref(&at), OffsetSpec::Latest).await;
        let fetcher = client.fetcher(FetcherOptions::default());
        let mut records = Stretch::new(&fetcher, &at, Offset(0)..ends.unwrap()[&at]);
        let mut read = BTreeMap::new();
        while let Some(record) = records.next().await.unwrap() {
            read.insert(record.key.unwrap()[0], record.value.map(|value| value[0]));
        }
        assert_eq!(Table::from_iter(read.into_iter().filter_map(|(k, v)| Some((k, v?)))), then);
    }
}
