//! Copies that are made piece by piece, in turns with the stream.

use std::sync::Arc;
use std::time::Duration;

use millstream_connect::Message;
use millstream_connect::kit::outage;

use crate::copy::{Copying, FIRST_READ_ROWS, UNSETTLED, WRITERS_DELAY};
use crate::{ChangeStream, Copier, Database, Outcome, Reader, Spool, Table, Tables};

/// The value and the headers of an event with no key.
type Withheld = (Vec<u8>, Vec<(Vec<u8>, Option<Vec<u8>>)>);

/// What came of a turn.
pub(crate) enum Turn {
    /// Nothing can be copied for this long.
    Waits(Duration),
    Copied,
    Finished,
}

pub(crate) struct LateCopies<D: Database> {
    copying: Arc<Copying>,
    /// The tables that are still to be copied, the next first.
    pub(crate) uncopied: Vec<Table>,
    reader: Option<D::Reader>,
    read_rows: usize,
    keyless: Option<Keyless<D::Cut>>,
}

/// The copy of a table without a key, which is all from one view. No event can replace another
/// there, so its changes wait to follow its rows, and count as part of its copy.
struct Keyless<C> {
    table: Table,
    topic: String,
    copier: Copier<C>,
    changes: Spool<Withheld>,
}

impl<D: Database> LateCopies<D> {
    pub(crate) fn new(copying: Arc<Copying>) -> Self {
        let (uncopied, reader, keyless) = Default::default();
        Self { copying, uncopied, reader, read_rows: FIRST_READ_ROWS, keyless }
    }

    /// Takes the tables that a survey has found to need a copy.
    pub(crate) fn set(&mut self, uncopied: Vec<Table>, tables: &Tables<D::Cut>) {
        self.uncopied = uncopied;
        let Some(Keyless { table, .. }) = &self.keyless else { return };
        match self.uncopied.iter().position(|it| it.name == table.name) {
            Some(place) if tables.is_withheld(table) => self.uncopied[..=place].rotate_right(1),
            _ => (self.keyless, self.reader) = (None, None),
        }
    }

    pub(crate) fn report(&self, tables: &Tables<D::Cut>) {
        let done = self.uncopied.iter().filter_map(|it| Some(tables.state(it).copy?.rows));
        self.copying.report(&self.uncopied, done.sum());
    }

    /// Gives back the events that need not wait for a copy.
    pub(crate) async fn withhold(&mut self, mut events: Vec<Message>) -> Outcome<Vec<Message>> {
        if let Some(Keyless { topic, changes, .. }) = &mut self.keyless {
            for event in Vec::from_iter(events.extract_if(.., |it| *it.topic == **topic)) {
                let headers = event.headers.into_iter();
                let headers = headers.map(|(name, value)| (name.into(), value.map(Vec::from)));
                changes.push(&(event.value.unwrap_or_default().into(), headers.collect())).await?;
            }
        }
        Ok(events)
    }

    /// Copies some rows, from a view that is no older than the events before it. With a key, changes
    /// that follow may be older, but the last of a row is its latest. All events must have been sent.
    pub(crate) async fn take_turn(
        &mut self,
        database: &mut D,
        stream: &mut D::Stream,
        tables: &mut Tables<D::Cut>,
    ) -> Outcome<Turn> {
        let (table, waits) = (self.uncopied[0].clone(), Ok(Turn::Waits(Duration::ZERO)));
        if self.keyless.is_none() && !database.is_settled().await? {
            self.copying.reporter.waiting(UNSETTLED);
            return waits;
        } else if database.is_locked(&table).await? {
            self.copying.reporter.waiting(format!("{} is locked", table.name));
            return waits;
        }
        let reader = match &mut self.reader {
            Some(reader) => reader,
            none => none.insert(database.reader().await?),
        };
        let has_more = if let Some(Keyless { copier, .. }) = &mut self.keyless {
            let has_more = copier.read(reader, copier.read_rows() / 4 + 1).await?;
            tables.set(&table, copier.pause().await?);
            if !has_more {
                reader.close().await?;
                self.finish_keyless(tables).await?;
            }
            has_more
        } else {
            let Some(view) = reader.open(&table, !table.is_keyed).await? else {
                self.copying.reporter.waiting(format!("{} is being written to", table.name));
                return Ok(Turn::Waits(WRITERS_DELAY));
            };
            if view.shape.is_keyed() != table.is_keyed {
                return Err(outage(format!("the key of {} has changed", table.name)));
            } else if view.cut.as_ref().is_some_and(|cut| !stream.is_within(cut)) {
                return reader.close().await.and(waits);
            }
            let mut copier = Copier::new(self.copying.clone(), view, tables.state(&table), false)?;
            if !table.is_keyed {
                tables.set(&table, copier.pause().await?);
                let topic = self.copying.capture.topic(&table.name);
                self.keyless = Some(Keyless { table, topic, copier, changes: Spool::new()? });
                return Ok(Turn::Copied);
            }
            let has_more = copier.read(reader, self.read_rows).await?;
            tables.set(&table, copier.finish(None, !has_more).await?);
            self.read_rows = copier.read_rows() / 4 + 1;
            reader.close().await.map(|()| has_more)?
        };
        if !has_more {
            self.uncopied.remove(0);
            self.read_rows = FIRST_READ_ROWS;
            self.reader.take_if(|_| self.uncopied.is_empty());
        }
        self.report(tables);
        Ok(if has_more { Turn::Copied } else { Turn::Finished })
    }

    async fn finish_keyless(&mut self, tables: &mut Tables<D::Cut>) -> Outcome {
        let Keyless { table, topic, mut copier, changes } =
            self.keyless.take().expect("one is being copied");
        let (topic, mut changes) = (Arc::<str>::from(topic), changes.rewind().await?);
        while let Some((value, headers)) = changes.next().await? {
            let mut event = Message::for_shared(topic.clone(), value);
            let headers = headers.into_iter().map(|(name, it)| (name.into(), it.map(Into::into)));
            event.headers.extend(headers);
            copier.append(event).await?;
        }
        copier.finish(None, true).await.map(|state| tables.set(&table, state))
    }
}
