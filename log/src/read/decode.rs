//! The views of a topic's records: whole, by value, by key and value, and as a table.

use std::sync::Arc;

use millstream_core::host::{NO_TIME, Stamp};
use millstream_protocol::batch::RecordRef;

use super::lane::Lane;
use super::reader::Decode;
use super::time::{Times, Watermarker};
use crate::codec::CodecError;
use crate::record::{Place, keyed};
use crate::topic::Format;
use crate::update::update;
use crate::{Cursor, Header, Keyed, Record, Timestamp, Update};

pub(crate) struct Decoder<K, V> {
    format: Format<K, V>,
    watermarker: Watermarker,
}

impl<K: 'static, V: 'static> Decoder<K, V> {
    pub(crate) fn new(format: &Format<K, V>) -> Self {
        Self { format: format.clone(), watermarker: Watermarker::new(format.time) }
    }

    #[inline]
    fn key(&self, record: &RecordRef<'_>) -> Result<Option<K>, CodecError> {
        let Some(bytes) = record.key.filter(|_| self.format.has_keys) else { return Ok(None) };
        let key = self.format.key.decode_shared(bytes, record.buffer());
        key.map(Some).map_err(|error| CodecError::about("the key does not decode", error))
    }

    /// Decodes the value, and takes the event time from it.
    #[inline]
    fn value(
        &mut self,
        record: &RecordRef<'_>,
        times: &mut Times,
        stamp: &mut Stamp,
    ) -> Result<Option<V>, CodecError> {
        let value =
            record.value.map(|bytes| self.format.value.decode_shared(bytes, record.buffer()));
        let value = value
            .transpose()
            .map_err(|error| CodecError::about("the value does not decode", error))?;
        stamp.watermark = times.watermarks[0];
        stamp.time = match (&self.format.time_of, &value) {
            (Some(time_of), Some(value)) => time_of(value).as_millis(),
            // A tombstone's timestamp is on another clock, and must not close windows. Having no
            // watermark tells a versioned table that its time is only a stand-in.
            (Some(_), None) => {
                stamp.time = std::mem::replace(&mut stamp.watermark, NO_TIME);
                return Ok(None);
            }
            (None, _) => record.timestamp,
        };
        self.watermarker.observe(stamp.time, record.offset.0, times);
        Ok(value)
    }
}

pub(crate) struct Values<K, V>(pub(crate) Decoder<K, V>);

impl<K: Send + 'static, V: Send + 'static> Decode for Values<K, V> {
    type Out = V;

    #[inline]
    fn decode(
        &mut self,
        record: &RecordRef<'_>,
        times: &mut Times,
        stamp: &mut Stamp,
    ) -> Result<Option<V>, CodecError> {
        self.0.value(record, times, stamp)
    }
}

pub(crate) struct KeyedValues<K, V>(pub(crate) Decoder<K, V>);

impl<K: Send + 'static, V: Send + 'static> Decode for KeyedValues<K, V> {
    type Out = Keyed<K, V>;

    #[inline]
    fn decode(
        &mut self,
        record: &RecordRef<'_>,
        times: &mut Times,
        stamp: &mut Stamp,
    ) -> Result<Option<Keyed<K, V>>, CodecError> {
        let Some(key) = self.0.key(record)? else { return Ok(None) };
        Ok(self.0.value(record, times, stamp)?.map(|value| keyed(key, value)))
    }
}

pub(crate) struct Updates<K, V>(pub(crate) Decoder<K, V>);

impl<K: Send + 'static, V: Send + 'static> Decode for Updates<K, V> {
    type Out = Update<K, V>;

    #[inline]
    fn decode(
        &mut self,
        record: &RecordRef<'_>,
        times: &mut Times,
        stamp: &mut Stamp,
    ) -> Result<Option<Update<K, V>>, CodecError> {
        let Some(key) = self.0.key(record)? else { return Ok(None) };
        Ok(Some(update(key, self.0.value(record, times, stamp)?)))
    }
}

pub(crate) struct WholeRecords<K, V> {
    decoder: Decoder<K, V>,
    cursor_names_topics: bool,
    place: Option<Arc<Place>>,
}

impl<K, V> WholeRecords<K, V> {
    pub(crate) fn new(decoder: Decoder<K, V>, cursor_names_topics: bool) -> Self {
        Self { decoder, cursor_names_topics, place: None }
    }
}

impl<K: Send + 'static, V: Send + 'static> Decode for WholeRecords<K, V> {
    type Out = Record<K, V>;

    fn begin(&mut self, lanes: &[Lane], current: usize) {
        let cursor_names_topics = self.cursor_names_topics;
        let mut cursor = Cursor::default();
        for lane in lanes {
            let topic = cursor_names_topics.then(|| lane.partition().topic.clone());
            cursor.set_in(topic, lane.partition().partition.0, lane.progress().position.0);
        }
        let here = lanes[current].partition();
        let (topic, partition) = (here.topic.clone(), here.partition.0);
        self.place = Some(Arc::new(Place { topic, partition, cursor, cursor_names_topics }));
    }

    #[inline]
    fn decode(
        &mut self,
        record: &RecordRef<'_>,
        times: &mut Times,
        stamp: &mut Stamp,
    ) -> Result<Option<Record<K, V>>, CodecError> {
        let headers = record.headers.map(|header| Header {
            name: String::from_utf8_lossy(header.name).into_owned(),
            value: header.value.map(|value| record.share(value)),
        });
        Ok(Some(Record {
            key: self.decoder.key(record)?,
            value: self.decoder.value(record, times, stamp)?,
            headers: headers.collect(),
            timestamp: Timestamp::from_millis(record.timestamp),
            offset: record.offset.0,
            place: self.place.clone().expect("`begin` comes first"),
        }))
    }
}
