//! Writes a long run of records in short transactions.
//!
//! Its transactional id is what stops an earlier attempt at the same work that is still alive.

use std::time::Duration;

use bytes::Bytes;
use millstream_client::{
    Client, GroupHandle, GroupOffsets, Producer, ProducerOptions, ProducerRecord,
};
use millstream_core::Error;
use millstream_protocol::TopicPartition;
use millstream_protocol::batch::HeaderRef;
use tokio::time::Instant;

/// How long a writer that was killed holds readers up.
const TRANSACTION_TIMEOUT: Duration = Duration::from_secs(20);
const COMMIT_INTERVAL: Duration = Duration::from_secs(2);

/// All of a record but its key and place.
#[derive(Clone, Copy, Default)]
pub(super) struct Body<'a> {
    pub(super) value: Option<&'a [u8]>,
    pub(super) timestamp: Option<millstream_log::Timestamp>,
    pub(super) headers: &'a [(Bytes, Option<Bytes>)],
}

impl<'a> From<&'a millstream_client::FetchedRecord> for Body<'a> {
    fn from(record: &'a millstream_client::FetchedRecord) -> Self {
        Self {
            value: record.value.as_deref(),
            timestamp: record.timestamp,
            headers: &record.headers,
        }
    }
}

pub(super) struct Writer {
    producer: Producer,
    open_since: Option<Instant>,
}

impl Writer {
    pub(super) async fn open(client: &Client, id: &str) -> Result<Self, Error> {
        let config = ProducerOptions::default()
            .transactional_id(id)
            .transaction_timeout(TRANSACTION_TIMEOUT);
        Ok(Self { producer: client.producer(config).await?, open_since: None })
    }

    pub(super) async fn write(
        &mut self,
        to: &TopicPartition,
        key: Option<&[u8]>,
        body: Body<'_>,
    ) -> Result<(), Error> {
        self.begin()?;
        let headers =
            body.headers.iter().map(|(name, value)| HeaderRef { name, value: value.as_deref() });
        let headers: Vec<_> = headers.collect();
        let mut record = ProducerRecord::to(&to.topic).partition(to.partition).headers(&headers);
        record = key.map_or(record, |key| record.key(key));
        record = body.value.map_or(record, |value| record.value(value));
        record = body.timestamp.map_or(record, |timestamp| record.timestamp(timestamp));
        self.producer.send(record).await?;
        self.commit_if_due().await
    }

    /// Commits `offsets` for the group, together with whatever has yet to be committed.
    pub(super) async fn commit_offsets(
        &mut self,
        group: &GroupHandle,
        offsets: GroupOffsets,
    ) -> Result<(), Error> {
        let membership = group.hold().await?;
        if !offsets.is_empty() {
            self.begin()?;
            self.producer.send_offsets(&membership, offsets)?;
        }
        self.commit().await
    }

    /// To be called regularly during long reads, which would otherwise outlast the transaction.
    pub(super) async fn commit_if_due(&mut self) -> Result<(), Error> {
        match self.open_since {
            Some(since) if since.elapsed() >= COMMIT_INTERVAL => self.commit().await,
            _ => Ok(()),
        }
    }

    pub(super) async fn commit(&mut self) -> Result<(), Error> {
        if self.open_since.take().is_some() {
            self.producer.commit().await?;
        }
        Ok(())
    }

    fn begin(&mut self) -> Result<(), Error> {
        if self.open_since.is_none() {
            self.producer.begin()?;
            self.open_since = Some(Instant::now());
        }
        Ok(())
    }
}
