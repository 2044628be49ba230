//! The slot and the publication.

use std::sync::Arc;

use millstream_connect::Reporter;
use millstream_connect_cdc::{Capture, Database, Gap, Lag, Outcome, Survey, Table, TableName};
use millstream_core::{Error, ErrorKind};
use tokio_util::task::AbortOnDropHandle;
use uuid::Uuid;

use super::PostgresCdc;
use super::catalog::Catalog;
use super::reader::TableReader;
use super::snapshot::{Lsn, Snapshot};
use super::stream::{Place, Stream};
use super::survey::{creation, full_name, survey};
use super::wire::Wire;
use crate::connection::{connect, quoted};

const FAILOVER_VERSION: i32 = 170_000;

pub(super) struct Server {
    settings: PostgresCdc,
    catalog: Arc<Catalog>,
    slot: String,
    /// Whether the slot goes with its connection, since nothing keeps a position in it.
    is_temporary: bool,
    /// The connection that made the slot, and the name of the slot's snapshot. That lasts until
    /// the connection is next used.
    exported: Option<(Wire, String)>,
    /// Transactions before this one may have changes that the stream lacks.
    horizon: Option<String>,
    lag: Lag,
    _gauge: AbortOnDropHandle<()>,
}

impl Server {
    pub(super) async fn connect(
        settings: PostgresCdc,
        capture: Arc<Capture>,
        reporter: Reporter,
        is_temporary: bool,
    ) -> Outcome<Self> {
        let connection = connect(&settings.url, settings.tls_ca.as_deref()).await?;
        let (catalog, lag) = (Arc::new(Catalog::new(connection, capture).await?), Lag::default());
        let slot = match is_temporary {
            true => format!("millstream_{}", Uuid::new_v4().simple()),
            false => settings.slot(),
        };
        let gauge =
            tokio::spawn(keep_measuring(catalog.clone(), slot.clone(), lag.clone(), reporter));
        let (exported, horizon, _gauge) = (None, None, AbortOnDropHandle::new(gauge));
        Ok(Self { settings, catalog, slot, is_temporary, exported, horizon, lag, _gauge })
    }

    async fn wire(&self, replicates: bool) -> Outcome<Wire> {
        Wire::open(&self.settings.url, self.settings.tls_ca.as_deref(), replicates).await
    }

    /// Where the slot has been confirmed to, if it exists; and then `None` if it has lost its WAL.
    async fn confirmed(&self) -> Outcome<Option<Option<Lsn>>> {
        let query = "SELECT CASE WHEN wal_status <> 'lost' THEN confirmed_flush_lsn::text END, \
            confirmed_flush_lsn IS NULL FROM pg_replication_slots WHERE slot_name = $1";
        let Some(row) = self.catalog.rows(query, &[&self.slot]).await?.pop() else {
            return Ok(None);
        };
        if row.get(1) {
            return Err(millstream_connect::kit::outage(format!(
                "the slot {} is being created",
                self.slot
            )));
        }
        row.get::<_, Option<&str>>(0).map(Lsn::parse).transpose().map(Some)
    }

    async fn drop_slot(&self) -> Outcome {
        self.catalog.row("SELECT pg_drop_replication_slot($1)", &[&self.slot]).await.map(drop)
    }

    /// Drops the slot, and a publication with the default name, since others may use any other.
    /// Says which there were.
    pub(super) async fn release(&self) -> Outcome<Vec<String>> {
        let (publication, mut released) = (self.settings.publication(), Vec::new());
        let query = "SELECT (SELECT active FROM pg_replication_slots WHERE slot_name = $1 AND database = current_database()), \
            EXISTS (SELECT FROM pg_publication WHERE pubname = $2)";
        let row = self.catalog.row(query, &[&self.slot, &publication]).await?;
        match row.get(0) {
            Some(true) => {
                let problem = format!("the slot {} is in use; stop the connector first", self.slot);
                return Err(Error::new(ErrorKind::Invalid, problem));
            }
            Some(false) => {
                released.push(self.drop_slot().await.map(|()| format!("the slot {}", self.slot))?)
            }
            None => {}
        }
        if row.get(1) && self.settings.publication.is_none() {
            self.catalog.execute(&format!("DROP PUBLICATION {}", quoted(&publication))).await?;
            released.push(format!("the publication {publication}"));
        }
        Ok(released)
    }

    /// A table that stayed published could not lose its key without its updates failing.
    async fn unpublish_others(&self) -> Outcome {
        let query = "SELECT nspname::text, relname::text FROM pg_publication p JOIN pg_publication_rel ON prpubid = p.oid \
            JOIN pg_class c ON c.oid = prrelid JOIN pg_namespace n ON n.oid = relnamespace \
            WHERE pubname = $1 AND pg_has_role(pubowner, 'USAGE')";
        let publication = self.settings.publication();
        for row in self.catalog.rows(query, &[&publication]).await? {
            let name = TableName { schema: row.get(0), table: row.get(1) };
            if !self.catalog.capture.selects(&name) {
                self.alter_publication("DROP", &name).await?;
            }
        }
        Ok(())
    }

    /// Gives the error if it must be tried again later, as when the table is locked.
    async fn alter_publication(&self, verb: &str, table: &TableName) -> Outcome<Option<Error>> {
        let (publication, table) = (quoted(&self.settings.publication()), full_name(table));
        let statement = format!("ALTER PUBLICATION {publication} {verb} TABLE ONLY {table}");
        match self.catalog.execute(&statement).await {
            Err(error) if error.kind() == ErrorKind::Unavailable => Ok(Some(error)),
            other => other.map(|()| None),
        }
    }

    /// Has copies wait for the transactions that are running now.
    async fn unsettle(&mut self) -> Outcome {
        // A snapshot's `xmax` is past only the transactions that have ended.
        self.horizon =
            Some(self.catalog.row("SELECT pg_current_xact_id()::text", &[]).await?.get(0));
        Ok(())
    }
}

/// It goes on while the task waits for the log, which is when the figures matter most.
async fn keep_measuring(catalog: Arc<Catalog>, slot: String, lag: Lag, reporter: Reporter) {
    let query = "SELECT greatest(pg_current_wal_flush_lsn() - confirmed_flush_lsn, 0)::int8, \
        greatest(pg_current_wal_flush_lsn() - restart_lsn, 0)::int8 FROM pg_replication_slots WHERE slot_name = $1";
    loop {
        for row in catalog.rows(query, &[&slot]).await.unwrap_or_default() {
            lag.report(&reporter, row.get::<_, i64>(0) as u64);
            reporter.figure("wal_held_bytes", row.get::<_, i64>(1) as u64);
        }
        tokio::time::sleep(Lag::INTERVAL).await;
    }
}

impl Database for Server {
    type Place = Place;
    type Cut = Snapshot;
    type Reader = TableReader;
    type Stream = Stream;

    async fn survey(&mut self) -> Outcome<Survey> {
        survey(&self.catalog, &self.slot, &self.settings.publication(), self.settings.publish).await
    }

    async fn publish(&mut self, tables: &[&Table]) -> Outcome<Vec<String>> {
        let (name, mut waiting) = (self.settings.publication(), Vec::new());
        let query = "SELECT FROM pg_publication WHERE pubname = $1";
        if self.catalog.rows(query, &[&name]).await?.is_empty() {
            let list = tables.iter().map(|it| format!("ONLY {}", full_name(&it.name)));
            self.catalog.execute(&creation(&name, &Vec::from_iter(list).join(", "))).await?;
            return self.unsettle().await.map(|()| waiting);
        }
        for Table { name, .. } in tables {
            let obstacle = self.alter_publication("ADD", name).await?;
            waiting.extend(obstacle.map(|it| format!("{name} waits to be published: {it}")));
        }
        let PostgresCdc { slot, publication, publish, .. } = &self.settings;
        // With other names, or with no log, the publication may serve other readers too.
        if slot.is_none() && publication.is_none() && *publish && !self.is_temporary {
            self.unpublish_others().await?;
        }
        if waiting.len() < tables.len() {
            self.unsettle().await?;
        }
        Ok(waiting)
    }

    async fn resume(&mut self, place: &Place) -> Outcome {
        let (slot, stored) = (&self.slot, place.lsn);
        let end = Lsn::parse(
            self.catalog.row("SELECT pg_current_wal_flush_lsn()::text", &[]).await?.get(0),
        )?;
        let cause = match self.confirmed().await? {
            None => format!("the slot {slot} is gone"),
            Some(None) => {
                format!("the slot {slot} fell further behind than max_slot_wal_keep_size")
            }
            Some(Some(confirmed)) if confirmed > stored => {
                format!("the slot {slot} has been moved to {confirmed}, past the log's {stored}")
            }
            Some(Some(_)) if end < stored => {
                format!("the server's WAL ends at {end}, before the log's {stored}")
            }
            Some(Some(_)) => return self.unsettle().await,
        };
        Err(Gap::error(cause))
    }

    async fn begin(&mut self, is_after_gap: bool) -> Outcome<Place> {
        match self.confirmed().await? {
            Some(Some(lsn)) if !is_after_gap => {
                return self.unsettle().await.map(|()| Place::at(lsn));
            }
            Some(None) if !is_after_gap => {
                return Err(Gap::error(format_args!("the slot {} has lost its WAL", self.slot)));
            }
            Some(_) => self.drop_slot().await?,
            None => {}
        }
        let version = self.catalog.version;
        let (lifetime, options) = match (self.is_temporary, version >= FAILOVER_VERSION) {
            (true, _) => ("TEMPORARY ", "EXPORT_SNAPSHOT"),
            (false, true) => ("", "(SNAPSHOT 'export', FAILOVER true)"),
            (false, false) => ("", "EXPORT_SNAPSHOT"),
        };
        let mut wire = self.wire(true).await?;
        let command = format!(
            "CREATE_REPLICATION_SLOT {} {lifetime}LOGICAL pgoutput {options}",
            quoted(&self.slot)
        );
        let [_, lsn, snapshot] = wire.run(&command).await?;
        (self.exported, self.horizon) = (Some((wire, snapshot)), None);
        Lsn::parse(&lsn).map(Place::at)
    }

    async fn is_settled(&mut self) -> Outcome<bool> {
        let query = "SELECT pg_snapshot_xmin(pg_current_snapshot()) > $1::text::xid8";
        if let Some(horizon) = &self.horizon
            && self.catalog.row(query, &[horizon]).await?.get(0)
        {
            self.horizon = None;
        }
        Ok(self.horizon.is_none())
    }

    /// A queue behind `CREATE INDEX CONCURRENTLY` may be waiting for the copy's own view. The read
    /// then joins it, so that the server sees the circle and lets the read go first.
    async fn is_locked(&mut self, table: &Table) -> Outcome<bool> {
        let query = "SELECT FROM pg_locks JOIN pg_database d ON d.oid = database \
            WHERE relation = $1 AND mode = 'AccessExclusiveLock' AND datname = current_database() \
            AND (granted OR NOT EXISTS (SELECT FROM pg_locks WHERE locktype = 'virtualxid' AND NOT granted))";
        Ok(!self.catalog.rows(query, &[&table.id]).await?.is_empty())
    }

    async fn reader(&self) -> Outcome<TableReader> {
        let exported = self.exported.as_ref().map(|(_, name)| name.clone());
        Ok(TableReader::new(self.wire(false).await?, self.catalog.clone(), exported))
    }

    async fn stream(&mut self, from: Place) -> Outcome<Stream> {
        let mut wire = match self.exported.take() {
            Some((wire, _)) => wire,
            None => self.wire(true).await?,
        };
        let (slot, publication) =
            (quoted(&self.slot), quoted(&self.settings.publication()).replace('\'', "''"));
        let options = format!("proto_version '1', publication_names '{publication}'");
        wire.ask(&format!("START_REPLICATION SLOT {slot} LOGICAL {} ({options})", from.lsn))
            .await?;
        while wire.incoming.next().await?.0 != b'W' {}
        Ok(Stream::new(wire, self.catalog.clone(), from, self.lag.clone()))
    }
}
