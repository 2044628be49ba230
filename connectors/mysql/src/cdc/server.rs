//! The server, and where its binlog stands.

use std::sync::Arc;

use millstream_connect::Reporter;
use millstream_connect_cdc::{Capture, Database, Gap, Outcome, Survey, Table, TableName};
use mysql_async::prelude::Queryable;
use mysql_async::{BinlogStreamRequest, Conn};

use super::MysqlCdc;
use super::catalog::Facts;
use super::gtid::GtidSet;
use super::reader::TableReader;
use super::stream::{HEARTBEAT, Place, Stream};
use super::survey::survey;
use crate::connection::failure;

/// Has MariaDB send its own GTID events.
const MARIADB_CAPABILITY: u8 = 4;

pub(super) struct Server {
    settings: MysqlCdc,
    connection: Conn,
    facts: Arc<Facts>,
    reporter: Reporter,
    readable: Vec<TableName>,
}

impl Server {
    pub(super) async fn connect(
        settings: MysqlCdc,
        capture: Arc<Capture>,
        reporter: Reporter,
    ) -> Outcome<Self> {
        let mut connection = settings.connect().await?;
        let facts = Arc::new(Facts::learn(&mut connection, capture).await?);
        Ok(Self { settings, connection, facts, reporter, readable: Vec::new() })
    }
}

impl Database for Server {
    type Place = Place;
    type Cut = GtidSet;
    type Reader = TableReader;
    type Stream = Stream;

    async fn survey(&mut self) -> Outcome<Survey> {
        survey(&mut self.connection, &self.facts, &mut self.readable).await
    }

    /// The binlog has every table.
    async fn publish(&mut self, _: &[&Table]) -> Outcome<Vec<String>> {
        Ok(Vec::new())
    }

    /// That the binlog has been purged shows only once it is asked for.
    async fn resume(&mut self, place: &Place) -> Outcome {
        let executed = self.facts.executed(&mut self.connection).await?;
        match executed.includes(&place.gtids) {
            true => Ok(()),
            false => Err(Gap::error(format_args!(
                "the server has the transactions {executed:.200}, which lack some of the log's {:.200}",
                place.gtids
            ))),
        }
    }

    async fn begin(&mut self, _: bool) -> Outcome<Place> {
        let gtids = match self.facts.is_mariadb {
            // Its variable runs ahead of what can be read.
            true => super::reader::mariadb_view(&mut self.connection).await?,
            false => self.facts.executed(&mut self.connection).await?,
        };
        self.connection.query_drop("COMMIT").await.map_err(failure)?;
        Ok(Place::after(gtids))
    }

    async fn is_settled(&mut self) -> Outcome<bool> {
        Ok(true)
    }

    /// A plain user cannot see locks, but waits for one only a second.
    async fn is_locked(&mut self, _: &Table) -> Outcome<bool> {
        Ok(false)
    }

    async fn reader(&self) -> Outcome<TableReader> {
        Ok(TableReader::new(
            self.settings.connect().await?,
            self.settings.clone(),
            self.facts.clone(),
        ))
    }

    async fn stream(&mut self, from: Place) -> Outcome<Stream> {
        let (mut connection, nanos) = (self.settings.connect().await?, HEARTBEAT.as_nanos());
        let mut setup =
            format!("SET @master_heartbeat_period = {nanos}, @source_heartbeat_period = {nanos}");
        let mut request =
            BinlogStreamRequest::new(self.settings.server_id.unwrap_or(fastrand::u32(1 << 30..)));
        if self.facts.is_mariadb {
            setup += &format!(
                ", @mariadb_slave_capability = {MARIADB_CAPABILITY}, @slave_connect_state = '{}'",
                from.gtids
            );
        } else {
            request = request.with_gtid().with_gtid_set(from.gtids.sids()?);
        }
        connection.query_drop(setup).await.map_err(failure)?;
        let binlog = connection.get_binlog_stream(request).await.map_err(failure)?;
        let (catalog, gauge) = (self.settings.connect().await?, self.settings.connect().await?);
        Ok(Stream::new(binlog, (catalog, gauge), self.facts.clone(), self.reporter.clone(), from))
    }
}
