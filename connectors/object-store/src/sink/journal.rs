//! Commits a partition's objects together.
//!
//! They are uploaded under temporary names. Creating the journal's next entry commits them, and
//! only one task can, since it is created only if it is absent. Then they are copied to their own
//! names, which whoever comes next finishes after a crash.

use std::ops::Range;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use millstream_connect::kit::decode_whole;
use millstream_connect::kit::fenced;
use millstream_connect::{Claim, Mark, SinkPart};
use millstream_core::{Error, ErrorKind};
use object_store::path::Path;
use object_store::{ObjectStoreExt, PutMode};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::store::{self, Store, failure};

const VERSION: u32 = 1;
const REQUESTS_AT_ONCE: usize = 8;

#[derive(Serialize, Deserialize)]
struct Entry {
    version: u32,
    connector: String,
    first_offset: u64,
    mark: Mark,
    /// Names the upload.
    upload: Uuid,
    objects: Vec<String>,
    /// Those of an earlier pass that these overlap.
    replaces: Vec<String>,
    /// The entries whose objects exist, in order of their offsets: up to this one, and after it.
    behind: Vec<Range<u64>>,
    ahead: Vec<Range<u64>>,
}

pub(super) struct Journal {
    store: Store,
    connector: String,
    folder: String,
    next: u64,
    behind: Vec<Range<u64>>,
    ahead: Vec<Range<u64>>,
}

fn path(text: &str) -> Result<Path, Error> {
    Path::parse(text).map_err(|cause| Error::new(ErrorKind::Codec, cause))
}

fn unless_missing(result: object_store::Result<()>) -> Result<(), Error> {
    match result {
        Err(object_store::Error::NotFound { .. }) => Ok(()),
        other => other.map_err(failure),
    }
}

async fn for_each<T, F: Future<Output = Result<(), Error>>>(
    items: Vec<T>,
    work: impl Fn(T) -> F,
) -> Result<(), Error> {
    stream::iter(Vec::from_iter(items.into_iter().map(work)))
        .buffer_unordered(REQUESTS_AT_ONCE)
        .try_collect()
        .await
}

impl Journal {
    pub(super) async fn open(
        store: Store,
        connector: String,
        claim: &mut Claim,
    ) -> Result<Self, Error> {
        let folder = format!("_millstream/{}/{}", claim.topic(), claim.partition());
        let mut journal =
            Self { store, connector, folder, next: 0, behind: Vec::new(), ahead: Vec::new() };
        journal.next = journal.count().await?;
        let Some(number) = journal.next.checked_sub(1) else {
            return journal.discard_uploads().await.map(|()| journal);
        };
        let last = journal.entry(number).await?;
        if last.connector != journal.connector {
            let problem = format!(
                "the sink {} writes {} there; choose another",
                last.connector,
                claim.topic()
            );
            return Err(millstream_connect::bad_setting("url", problem));
        }
        journal.publish(number, &last).await?;
        journal.discard_uploads().await?;
        (journal.behind, journal.ahead) = (last.behind, last.ahead);
        if !claim.start().is_of_same_topic(&last.mark) {
            let problem = format!(
                "the objects of {} come from an earlier topic of that name; choose another `url`",
                claim.topic()
            );
            return Err(Error::new(ErrorKind::Invalid, problem));
        } else if !claim.resume_from(last.mark) {
            journal.begin_replay(claim).await?;
        }
        Ok(journal)
    }

    fn entry_path(&self, number: u64) -> Result<Path, Error> {
        path(&format!("{}/{number:012}.json", self.folder))
    }

    fn upload_path(&self, number: u64, upload: Uuid, index: usize) -> Result<Path, Error> {
        path(&format!("{}/uploads/{number}-{}-{index}", self.folder, upload.simple()))
    }

    /// Entries have no gaps, so a few looks find the end of any number of them.
    async fn count(&self) -> Result<u64, Error> {
        let (mut count, mut step, mut is_growing) = (0, 1, true);
        while step > 0 {
            let is_there =
                store::read(&self.store, &self.entry_path(count + step - 1)?).await?.is_some();
            count += if is_there { step } else { 0 };
            is_growing &= is_there;
            step = if is_growing { 2 * step } else { step / 2 };
        }
        Ok(count)
    }

    async fn entry(&self, number: u64) -> Result<Entry, Error> {
        let path = self.entry_path(number)?;
        let missing = || Error::new(ErrorKind::Codec, format!("{path} is missing"));
        decode_whole(
            VERSION,
            path.as_ref(),
            &store::read(&self.store, &path).await?.ok_or_else(missing)?,
        )
    }

    /// Deletes those that have been published or can never be. One for the next entry may still
    /// be another task's to commit.
    async fn discard_uploads(&self) -> Result<(), Error> {
        let uploads: Vec<_> = self
            .store
            .list(Some(&path(&format!("{}/uploads", self.folder))?))
            .try_collect()
            .await
            .map_err(failure)?;
        let number = |path: &Path| path.filename()?.split('-').next()?.parse::<u64>().ok();
        let old = uploads
            .into_iter()
            .map(|it| it.location)
            .filter(|it| number(it).is_some_and(|it| it < self.next));
        for_each(Vec::from_iter(old), |path| async move {
            unless_missing(self.store.delete(&path).await)
        })
        .await
    }

    /// Objects are replaced whole, so a replay starts where one does.
    async fn begin_replay(&mut self, claim: &mut Claim) -> Result<(), Error> {
        let (start, mut all) = (
            claim.start().offset(),
            Vec::from_iter(self.behind.drain(..).chain(self.ahead.drain(..))).into_iter(),
        );
        for Range { start: first, end } in all.by_ref() {
            let (mut low, mut high) = (first, end);
            while low < high {
                let middle = low.midpoint(high);
                (low, high) = if self.entry(middle).await?.mark.offset() <= start {
                    (middle + 1, high)
                } else {
                    (low, middle)
                };
            }
            if low < end {
                let overlapped = self.entry(low).await?;
                if overlapped.first_offset < start && !claim.move_to(overlapped.first_offset) {
                    // The log has lost its first records, so it stays.
                    claim.move_to(overlapped.mark.offset());
                    low += 1;
                }
                self.behind.push(first..low);
                self.ahead.push(low..end);
                break;
            }
            self.behind.push(first..end);
        }
        self.ahead.extend(all);
        [&mut self.behind, &mut self.ahead]
            .into_iter()
            .for_each(|it| it.retain(|it| !it.is_empty()));
        Ok(())
    }

    pub(super) async fn commit(
        &mut self,
        part: &SinkPart<'_>,
        objects: Vec<(String, Bytes)>,
    ) -> Result<(), Error> {
        let (number, upload, mut replaces) = (self.next, Uuid::new_v4(), Vec::new());
        while let Some(next) = self.ahead.first().map(|it| it.start) {
            let old = self.entry(next).await?;
            if old.first_offset >= part.mark.offset() {
                break;
            }
            replaces.extend(
                old.objects.into_iter().filter(|old| objects.iter().all(|(new, _)| new != old)),
            );
            self.ahead[0].start += 1;
            self.ahead.retain(|range| !range.is_empty());
        }
        match self.behind.last_mut().filter(|range| range.end == number) {
            Some(range) => range.end += 1,
            None => self.behind.push(number..number + 1),
        }
        let (objects, contents): (Vec<_>, Vec<_>) = objects.into_iter().unzip();
        let journal = &*self;
        for_each(Vec::from_iter(contents.into_iter().enumerate()), |(index, content)| async move {
            journal
                .store
                .put(&journal.upload_path(number, upload, index)?, content.into())
                .await
                .map(drop)
                .map_err(failure)
        })
        .await?;

        let (first_offset, mark, behind, ahead) =
            (part.first_offset, part.mark, self.behind.clone(), self.ahead.clone());
        let entry = Entry {
            version: VERSION,
            connector: self.connector.clone(),
            first_offset,
            mark,
            upload,
            objects,
            replaces,
            behind,
            ahead,
        };
        let json = serde_json::to_vec(&entry).expect("it is plain data");
        match self
            .store
            .put_opts(&self.entry_path(number)?, json.into(), PutMode::Create.into())
            .await
        {
            Err(object_store::Error::AlreadyExists { .. }) => {
                return Err(fenced(&part.topic, part.partition));
            }
            created => drop(created.map_err(failure)?),
        }
        self.next += 1;
        self.publish(number, &entry).await
    }

    /// An upload that is gone has been published, so this can be repeated.
    async fn publish(&self, number: u64, entry: &Entry) -> Result<(), Error> {
        for_each(entry.replaces.clone(), |old| async move {
            unless_missing(self.store.delete(&path(&old)?).await)
        })
        .await?;
        for_each(Vec::from_iter(0..entry.objects.len()), |index| async move {
            let upload = self.upload_path(number, entry.upload, index)?;
            // Not every server says "not found" for a copy of what is missing.
            let moved = async {
                self.store.head(&upload).await?;
                self.store.rename(&upload, &Path::parse(&entry.objects[index])?).await
            };
            unless_missing(moved.await)
        })
        .await
    }
}
