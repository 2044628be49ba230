//! The messages of `pgoutput`, and the replies that let the slot advance.

use std::collections::{HashMap, VecDeque};
use std::io::Write;
use std::sync::Arc;
use std::time::Duration;

use bytes::{Buf, BufMut};
use millstream_connect::kit::outage;
use millstream_connect_cdc::{
    Cells, ChangeStream, Events, Lag, Outcome, Provenance, TableName, Tables, now_micros,
};
use postgres_protocol::message::frontend;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

use super::catalog::{Attribute, Catalog, Layout};
use super::snapshot::{Lsn, Snapshot};
use super::wire::{Incoming, Outgoing, Wire, garbled, take_text, take_value};

/// The server's times count from the year 2000.
const EPOCH_MICROS: i64 = 946_684_800_000_000;
/// Well within any `wal_sender_timeout`.
const REPLY_INTERVAL: Duration = Duration::from_millis(500);
const CLOSE_TIMEOUT: Duration = Duration::from_secs(2);
/// A commit is streamed a moment before it is visible, and these are remembered to check for that.
const RECENT_TRANSACTIONS: usize = 10_000;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Place {
    /// The log has every transaction that committed before here.
    pub(super) lsn: Lsn,
    /// Of one that is split: where it committed, and how many of its changes the log has.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    within: Option<(Lsn, u64)>,
}

impl Place {
    pub(super) fn at(lsn: Lsn) -> Self {
        Self { lsn, within: None }
    }
}

struct Relation {
    layout: Layout,
    /// Whether each column is in its replica identity.
    identifies: Vec<bool>,
}

struct Transaction {
    commit: Lsn,
    xid: u32,
    changes: u64,
    /// How much of the provenance is the same for all its changes.
    common_bytes: usize,
}

impl Transaction {
    fn is_in(&self, cut: &Snapshot) -> bool {
        self.commit < cut.lsn && cut.includes(self.xid)
    }
}

pub(super) struct Stream {
    incoming: Incoming,
    confirmed: watch::Sender<Lsn>,
    replying: AbortOnDropHandle<Outcome>,
    catalog: Arc<Catalog>,
    /// `None` for those that are not captured.
    relations: HashMap<u32, Option<Relation>>,
    /// As of the last commit or keepalive.
    place: Place,
    last_commit: Option<Lsn>,
    transaction: Option<Transaction>,
    recent: VecDeque<u32>,
    end: Lsn,
    lag: Lag,
    /// The database's time at `place`, and whether nothing has come since the last keepalive.
    micros: i64,
    is_quiet: bool,
    provenance: Provenance,
    rows: [Cells; 2],
}

/// Confirms what the log has committed, and keeps the connection alive however slow the log is.
async fn keep_replying(mut outgoing: Outgoing, mut confirmed: watch::Receiver<Lsn>) -> Outcome {
    let mut is_news = false;
    loop {
        let lsn = *confirmed.borrow_and_update();
        outgoing.send(|it| status(lsn, !is_news, it)).await?;
        is_news = match timeout(REPLY_INTERVAL, confirmed.changed()).await {
            Ok(Err(_)) => break,
            changed => changed.is_ok(),
        };
    }
    let terminate = |output: &mut _| {
        frontend::terminate(output);
        Ok(())
    };
    outgoing.send(terminate).await
}

fn status(Lsn(lsn): Lsn, wants_reply: bool, output: &mut bytes::BytesMut) -> std::io::Result<()> {
    let mut body = vec![b'r'];
    [lsn; 3].into_iter().for_each(|it| body.put_u64(it));
    body.put_i64(now_micros() - EPOCH_MICROS);
    body.put_u8(wants_reply.into());
    frontend::CopyData::new(&body[..]).map(|message| message.write(output))
}

impl Stream {
    pub(super) fn new(wire: Wire, catalog: Arc<Catalog>, place: Place, lag: Lag) -> Self {
        let (confirmed, to_send) = watch::channel(place.lsn);
        Self {
            incoming: wire.incoming,
            confirmed,
            replying: AbortOnDropHandle::new(tokio::spawn(keep_replying(wire.outgoing, to_send))),
            catalog,
            relations: HashMap::new(),
            place,
            last_commit: None,
            transaction: None,
            recent: VecDeque::new(),
            end: Lsn(0),
            lag,
            micros: now_micros(),
            is_quiet: false,
            provenance: Provenance::default(),
            rows: Default::default(),
        }
    }

    fn keep_alive(&mut self, mut body: &[u8]) -> Result<(), bytes::TryGetError> {
        let (sent, micros) = (Lsn(body.try_get_u64()?), body.try_get_i64()? + EPOCH_MICROS);
        // A transaction that was split in an earlier run commits after here, and has yet to come.
        if self.transaction.is_none() && self.place.within.is_none() {
            self.place.lsn = self.place.lsn.max(sent);
            if std::mem::replace(&mut self.is_quiet, true) {
                self.micros = micros;
            }
        }
        Ok(())
    }

    fn begin(&mut self, mut body: &[u8]) -> Result<(), bytes::TryGetError> {
        let (commit, micros, xid) =
            (Lsn(body.try_get_u64()?), body.try_get_i64()?, body.try_get_u32()?);
        (self.micros, self.is_quiet) = (micros + EPOCH_MICROS, false);
        self.provenance.set_time(self.micros);
        let output = &mut self.provenance.0;
        _ = match self.last_commit {
            Some(Lsn(last)) => write!(output, r#","txId":{xid},"sequence":"[\"{last}\",\""#),
            None => write!(output, r#","txId":{xid},"sequence":"[null,\""#),
        };
        self.transaction =
            Some(Transaction { commit, xid, changes: 0, common_bytes: output.len() });
        if self.recent.len() == RECENT_TRANSACTIONS {
            self.recent.pop_front();
        }
        self.recent.push_back(xid);
        Ok(())
    }

    fn commit(&mut self, mut body: &[u8]) -> Result<(), bytes::TryGetError> {
        let (_flags, commit, end) =
            (body.try_get_u8()?, Lsn(body.try_get_u64()?), Lsn(body.try_get_u64()?));
        self.place =
            Place { lsn: end, within: self.place.within.filter(|&(split, _)| split > commit) };
        (self.transaction, self.last_commit) = (None, Some(end));
        Ok(())
    }

    /// The columns are those of the message's own moment. It lacks the key's order, and with a full
    /// replica identity the key itself, so that is today's or the topic's if either fits.
    async fn describe(&mut self, mut body: &[u8], tables: &mut Tables<Snapshot>) -> Outcome {
        let id = body.try_get_u32().map_err(garbled)?;
        let name =
            TableName { schema: take_text(&mut body)?.into(), table: take_text(&mut body)?.into() };
        let (now, transaction) =
            (name.to_string(), self.transaction.as_ref().ok_or_else(|| garbled(()))?);
        // It may have its old name back before any survey, without the changes made meanwhile.
        tables.give_up(|name, own| own == id && name != now, |cut| transaction.is_in(cut));
        if !self.catalog.capture.selects(&name) {
            self.relations.insert(id, None);
            return Ok(());
        }
        let (today, key) = self.catalog.table(id).await?;
        let (identity, count) =
            (body.try_get_u8().map_err(garbled)?, body.try_get_u16().map_err(garbled)?);
        let (mut attributes, mut identifies) = (Vec::new(), Vec::new());
        for _ in 0..count {
            identifies.push(body.try_get_u8().map_err(garbled)? == 1);
            let name = take_text(&mut body)?.to_owned();
            let (type_id, modifier) =
                (body.try_get_u32().map_err(garbled)?, body.try_get_i32().map_err(garbled)?);
            let is_required = today.iter().any(|it| it.name == name && it.is_required);
            attributes.push(Attribute { name, type_id, modifier, is_required });
        }
        let marked = attributes.iter().zip(&identifies).filter(|(_, is_marked)| **is_marked);
        let marked = Vec::from_iter(marked.map(|(it, _)| it.name.clone()));
        let is_full = identity == b'f';
        let fits = |key: &&[String]| {
            let is_all = if is_full { !key.is_empty() } else { key.len() == marked.len() };
            is_all && key.iter().all(|part| marked.contains(part))
        };
        let key = [&key, tables.key(&name)].into_iter().find(fits);
        let key = key.unwrap_or(if is_full { &[] } else { &marked });
        let layout = self.catalog.layout(&name, attributes, key).await?;
        self.relations.insert(id, Some(Relation { layout, identifies }));
        Ok(())
    }

    fn change(
        &mut self,
        (action, Lsn(lsn)): (u8, Lsn),
        mut body: &[u8],
        tables: &mut Tables<Snapshot>,
        events: &mut Events,
    ) -> Outcome {
        let transaction = self.transaction.as_mut().ok_or_else(|| garbled(()))?;
        transaction.changes += 1;
        let &mut Transaction { commit, changes, common_bytes, .. } = transaction;
        if self.place.within.is_some_and(|(split, done)| split == commit && changes <= done) {
            return Ok(());
        }
        self.provenance.0.truncate(common_bytes);
        _ = write!(self.provenance.0, r#"{lsn}\"]","lsn":{lsn}"#);
        let mut admitted = |id: u32| {
            let relation = self.relations.get(&id).ok_or_else(|| garbled(()))?.as_ref();
            let is_in = |cut: &Snapshot| transaction.is_in(cut);
            Outcome::Ok(relation.filter(|it| tables.admits(&it.layout.shape, id, is_in)))
        };
        let number = body.try_get_u32().map_err(garbled)?;
        if action == b'T' {
            body.try_get_u8().map_err(garbled)?;
            for _ in 0..number {
                if let Some(relation) = admitted(body.try_get_u32().map_err(garbled)?)? {
                    events.truncate(&relation.layout.shape, &self.provenance);
                }
            }
            return Ok(());
        }
        let Some(relation) = admitted(number)? else { return Ok(()) };
        let ([old, new], shape) = (&mut self.rows, &relation.layout.shape);
        let first = body.try_get_u8().map_err(garbled)?;
        if first != b'N' {
            relation.read(&mut body, first == b'K', None, old)?;
        }
        if action == b'D' {
            events.change(shape, (Some(old), None), &self.provenance);
            return Ok(());
        } else if first != b'N' {
            body.try_get_u8().map_err(garbled)?;
        }
        relation.read(&mut body, false, (first != b'N').then_some((old, first == b'K')), new)?;
        match (action, first) {
            (b'U', b'N') => events.update(shape, new, &self.provenance),
            _ => {
                events.change(shape, ((first != b'N').then_some(old), Some(new)), &self.provenance)
            }
        }
        Ok(())
    }
}

impl Relation {
    /// Reads a row, which has only its replica identity if it `is_partial`. The same goes for
    /// `old`, from which a large value that has not changed is taken.
    fn read(
        &self,
        body: &mut &[u8],
        is_partial: bool,
        old: Option<(&Cells, bool)>,
        row: &mut Cells,
    ) -> Outcome {
        row.clear();
        if usize::from(body.try_get_u16().map_err(garbled)?) != self.identifies.len() {
            return Err(garbled(()));
        }
        for (place, (column, &identifies)) in
            self.layout.columns.iter().zip(&self.identifies).enumerate()
        {
            let form = body.try_get_u8().map_err(garbled)?;
            let text = if form == b't' { take_value(body)? } else { None };
            match (form, old) {
                _ if !column.is_needed => {}
                _ if is_partial && !identifies => {
                    column.kind.write_missing(column.is_required, &mut row.json)
                }
                // A partition that logs less than its table has null for it in the old row.
                (b'u', Some((old, is_partial)))
                    if (identifies || !is_partial) && old.get(place) != b"null" =>
                {
                    row.json.extend_from_slice(old.get(place))
                }
                (b'u', _) => column.kind.write_unavailable(&mut row.json),
                _ => self.layout.write(column, text, &mut row.json)?,
            }
            row.end_cell();
        }
        Ok(())
    }
}

impl ChangeStream<Place, Snapshot> for Stream {
    async fn wait(&mut self) -> Outcome {
        self.incoming.fill().await
    }

    async fn step(&mut self, tables: &mut Tables<Snapshot>, events: &mut Events) -> Outcome<bool> {
        let Some((tag, message)) = self.incoming.arrived()? else { return Ok(false) };
        match (tag, &message[..]) {
            (b'd', [b'k', body @ ..]) => self.keep_alive(body).map_err(garbled)?,
            (b'd', [b'w', rest @ ..]) => {
                let (header, rest) = rest.split_first_chunk::<24>().ok_or_else(|| garbled(()))?;
                match rest {
                    [b'B', body @ ..] => self.begin(body).map_err(garbled)?,
                    [b'C', body @ ..] => self.commit(body).map_err(garbled)?,
                    [b'R', body @ ..] => self.describe(body, tables).await?,
                    &[action @ (b'I' | b'U' | b'D' | b'T'), ref body @ ..] => {
                        self.change((action, Lsn((&header[..]).get_u64())), body, tables, events)?
                    }
                    _ => {}
                }
            }
            (b'c' | b'C', _) => return Err(outage("the server has ended the stream")),
            _ => {}
        }
        Ok(true)
    }

    fn is_between(&self) -> bool {
        self.transaction.is_none()
    }

    fn place(&self) -> Place {
        let now = self.transaction.as_ref().map(|it| (it.commit, it.changes));
        Place { lsn: self.place.lsn, within: self.place.within.max(now) }
    }

    fn is_within(&self, cut: &Snapshot) -> bool {
        // The rest of a split transaction is still to come, and the cut may have to hide it.
        self.place.within.is_none() && self.recent.iter().all(|&xid| cut.includes(xid))
    }

    fn confirmation(&self) -> Box<dyn FnOnce() + Send> {
        let (confirmed, lsn, lag, micros) =
            (self.confirmed.clone(), self.place.lsn, self.lag.clone(), self.micros);
        Box::new(move || {
            confirmed.send_replace(lsn);
            lag.reach(micros);
        })
    }

    async fn mark_end(&mut self) -> Outcome {
        let end = self.catalog.row("SELECT pg_current_wal_flush_lsn()::text", &[]).await?;
        Lsn::parse(end.get(0)).map(|end| self.end = end)
    }

    fn is_at_end(&self) -> bool {
        self.place.lsn >= self.end
    }

    async fn close(self) {
        let Self { mut incoming, confirmed, replying, .. } = self;
        drop(confirmed);
        // The server hangs up once it has read the last confirmation and let the slot go.
        let closed = async {
            _ = replying.await;
            while incoming.next().await.is_ok() {}
        };
        _ = timeout(CLOSE_TIMEOUT, closed).await;
    }
}
