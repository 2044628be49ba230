use bytes::{Bytes, BytesMut};
use fastrand::Rng;
use kafka_protocol::protocol::StrBytes;
use kafka_protocol::records as peer;

use super::*;
use crate::{LeaderEpoch, Offset, ProducerEpoch, ProducerId};

const LIMIT: usize = 1 << 20;
const PRODUCER: BatchProducer =
    BatchProducer { id: ProducerId(7), epoch: ProducerEpoch(3), base_sequence: 40 };

/// Random records in the form of the `kafka-protocol` crate, numbered as one batch of `PRODUCER`.
fn random_records(rng: &mut Rng, max_field_bytes: usize) -> Vec<peer::Record> {
    let field = |rng: &mut Rng| {
        let size = if rng.u8(..8) == 0 { rng.usize(..max_field_bytes) } else { rng.usize(..20) };
        let bytes: Bytes = (0..size).map(|_| rng.u8(b'a'..b'e')).collect();
        (rng.u8(..5) > 0).then_some(bytes)
    };
    let record = |index| peer::Record {
        transactional: true,
        control: false,
        delete_horizon: false,
        partition_leader_epoch: -1,
        producer_id: 7,
        producer_epoch: 3,
        timestamp_type: peer::TimestampType::Creation,
        offset: index,
        sequence: 40 + index as i32,
        // The other encoder counts from the earliest timestamp, and ours from the first.
        timestamp: 1_700_000_000_000 + index.min(1) * rng.i64(0..1_000_000),
        key: field(rng),
        value: field(rng),
        headers: (0..rng.u8(..3)).map(|n| (StrBytes::from(format!("h{n}")), field(rng))).collect(),
    };
    (0..70).map(record).collect::<Vec<_>>().drain(..rng.usize(1..=70)).collect()
}

fn builder_of(records: &[peer::Record]) -> BatchBuilder {
    let mut builder = BatchBuilder::new();
    for record in records {
        let headers = record.headers.iter();
        let headers = headers
            .map(|(name, value)| HeaderRef { name: name.as_bytes(), value: value.as_deref() });
        let (key, value) = (record.key.as_deref(), record.value.as_deref());
        let predicted = builder.size_with(record.timestamp, key, value, headers.clone());
        builder.push(record.timestamp, key, value, headers);
        assert_eq!(builder.size_bytes(), predicted);
    }
    builder
}

fn batch_of(records: &[peer::Record], compression: Compression) -> Batch {
    builder_of(records).finish(compression, Some(PRODUCER), true)
}

fn peer_encode(records: &[peer::Record], compression: Compression) -> Bytes {
    use peer::Compression::*;
    let compression = [None, Gzip, Snappy, Lz4, Zstd][compression as usize];
    let mut bytes = BytesMut::new();
    let options = peer::RecordEncodeOptions { version: 2, compression };
    peer::RecordBatchEncoder::encode(&mut bytes, records, &options).unwrap();
    bytes.freeze()
}

fn peer_decode(batch: &Batch) -> Vec<peer::Record> {
    peer::RecordBatchDecoder::decode(&mut batch.bytes().clone()).unwrap().records
}

fn assert_holds(batch: &Batch, expected: &[peer::Record]) {
    let mut records = batch.records(LIMIT).unwrap();
    for expected in expected {
        let record = records.next().unwrap().unwrap();
        assert_eq!(
            (record.offset.0 as i64, record.timestamp),
            (expected.offset, expected.timestamp)
        );
        assert_eq!(record.key, expected.key.as_deref());
        assert_eq!(record.value.map(|value| record.share(value)), expected.value);
        let headers =
            expected.headers.iter().map(|(key, value)| (key.as_bytes(), value.as_deref()));
        assert!(record.headers.map(|header| (header.name, header.value)).eq(headers));
    }
    assert!(records.next().is_none());
}

/// A batch with a valid checksum around any header and body.
fn forge(mut header: BatchHeader, body: &[u8]) -> Batch {
    let mut bytes = [&[0; HEADER_BYTES], body].concat();
    header.seal(&mut bytes);
    Batch::parse(bytes.into()).unwrap()
}

fn body(batch: &Batch) -> &[u8] {
    &batch.bytes()[HEADER_BYTES..]
}

#[test]
fn another_implementation_reads_what_we_write_and_we_read_what_it_writes() {
    for seed in 0..12 {
        // Large fields take the codecs past their first block.
        let records =
            random_records(&mut Rng::with_seed(seed), if seed < 2 { 40_000 } else { 300 });
        for compression in Compression::ALL {
            assert_eq!(peer_decode(&batch_of(&records, compression)), records, "{compression}");
            let mut theirs = Batch::parse(peer_encode(&records, compression)).unwrap();
            theirs.validate_records(LIMIT).unwrap();
            assert_eq!((theirs.compression(), theirs.producer()), (compression, Some(PRODUCER)));
            assert_holds(&theirs, &records);
            assert_holds(&theirs.recompress(Compression::Lz4, LIMIT).unwrap(), &records);
        }
        let ours = batch_of(&records, Compression::None);
        assert_eq!(ours.bytes(), &peer_encode(&records, Compression::None));
    }
}

#[test]
fn raw_snappy_is_read_as_well_as_framed() {
    let records = random_records(&mut Rng::with_seed(1), 300);
    let plain = batch_of(&records, Compression::None);
    let raw = snap::raw::Encoder::new().compress_vec(body(&plain)).unwrap();
    assert_holds(
        &forge(BatchHeader { compression: Compression::Snappy, ..*plain }, &raw),
        &records,
    );
}

#[test]
fn lz4_blocks_are_independent() {
    let batch = batch_of(&random_records(&mut Rng::with_seed(1), 40_000), Compression::Lz4);
    assert_eq!(body(&batch)[..4], [0x04, 0x22, 0x4d, 0x18]);
    assert_ne!(body(&batch)[4] & 0x20, 0);
}

#[test]
fn decompression_stops_exactly_at_its_limit() {
    let mut builder = BatchBuilder::new();
    builder.push(0, None, Some(&[0; 200_000]), []);
    let size = builder.size_bytes() - HEADER_BYTES;
    for &compression in &Compression::ALL[1..] {
        let batch = builder.clone().finish(compression, None, false);
        assert_eq!(batch.records(size).unwrap().buffer().len(), size);
        assert_eq!(batch.records(size - 1).unwrap_err(), BatchError::TooLarge { limit: size - 1 });
    }
}

#[test]
fn a_short_snappy_block_does_not_get_the_memory_it_claims() {
    let header =
        BatchHeader { compression: Compression::Snappy, record_count: 1, ..Default::default() };
    let error = forge(header, &[0xff, 0xff, 0xff, 0xff, 0x07]).records(usize::MAX).unwrap_err();
    assert!(error.to_string().contains("too short"), "{error}");
}

#[test]
fn absorbing_equals_pushing_and_stays_within_its_bound() {
    for seed in 0..50 {
        let mut rng = Rng::with_seed(seed);
        let mut records = random_records(&mut rng, 100);
        records.iter_mut().for_each(|record| record.timestamp = rng.i64(..) >> rng.u8(..64));
        let (front, back) = records.split_at(rng.usize(..=records.len()));
        let (mut merged, back) = (builder_of(front), builder_of(back));
        let bound = merged.max_size_after_absorbing(&back);
        merged.absorb(back);
        assert!(merged.size_bytes() <= bound);
        let merged = merged.finish(Compression::None, Some(PRODUCER), true);
        assert_eq!(merged, batch_of(&records, Compression::None));
        assert_holds(&merged, &records);
    }
}

#[test]
fn stamps_leave_a_valid_batch() {
    let batch = batch_of(&random_records(&mut Rng::with_seed(2), 100), Compression::Zstd);
    let producer = BatchProducer { id: ProducerId(9), epoch: ProducerEpoch(1), base_sequence: 0 };
    let stamped =
        batch.restamp(producer).with_log_append_time(555).with_offset(Offset(100), LeaderEpoch(4));
    assert_eq!(Batch::parse(stamped.bytes().clone()).unwrap(), stamped);
    let first = &peer_decode(&stamped)[0];
    assert_eq!((first.offset, first.partition_leader_epoch, first.producer_id), (100, 4, 9));
    assert_eq!(first.timestamp_type, peer::TimestampType::LogAppend);
    let mut records = stamped.records(LIMIT).unwrap();
    records.skip_to(stamped.last_offset());
    let last = records.next().unwrap().unwrap();
    assert_eq!((last.offset, last.timestamp), (stamped.last_offset(), 555));
}

#[test]
fn compacting_a_batch_keeps_offsets_timestamps_and_its_range() {
    let mut records = random_records(&mut Rng::with_seed(3), 100);
    let batch = batch_of(&records, Compression::Gzip);
    let kept = batch.retain(LIMIT, |record| record.offset.0 % 3 == 1).unwrap();
    let kept = kept.with_delete_horizon(1_800_000_000_000, LIMIT).unwrap();
    records.retain(|record| record.offset % 3 == 1);
    assert_holds(&kept, &records);
    assert_eq!(kept.delete_horizon(), Some(1_800_000_000_000));
    assert!(peer_decode(&kept).iter().map(|r| r.timestamp).eq(records.iter().map(|r| r.timestamp)));
    let empty = batch.retain(LIMIT, |_| false).unwrap();
    assert_eq!(peer_decode(&empty), []);
    for left in [kept, empty] {
        assert_eq!(
            (left.next_offset(), left.last_sequence()),
            (batch.next_offset(), batch.last_sequence())
        );
    }
}

#[test]
fn markers_have_the_layout_that_kafka_gives_them() {
    for (outcome, kind, serial) in [(Outcome::Abort, 0, None), (Outcome::Commit, 1, Some(5))] {
        let marker = Marker { outcome, coordinator_epoch: 258, serial };
        let batch = Batch::marker(ProducerId(7), ProducerEpoch(3), marker, 9);
        assert_eq!(batch.as_marker(), Some(marker));
        let record = &peer_decode(&batch)[0];
        assert!(record.control && record.transactional);
        assert_eq!(record.key.as_deref(), Some(&[0, 0, 0, kind][..]));
        assert_eq!(record.value.as_deref(), Some(&[0, 0, 0, 0, 1, 2][..]));
    }
}

#[test]
fn sequences_wrap_to_zero() {
    assert_eq!(sequence_after(i32::MAX, 1), 0);
    assert_eq!(sequence_after(i32::MAX - 1, 5), 3);
}

#[test]
fn validation_refuses_batches_that_contradict_themselves() {
    let records = random_records(&mut Rng::with_seed(3), 100);
    let good = batch_of(&records, Compression::None);
    let (count, delta) = (good.record_count, good.last_offset_delta);
    let mut swapped = records.clone();
    swapped.swap(1, 2);
    let marker = Marker { outcome: Outcome::Commit, coordinator_epoch: 0, serial: None };
    let bad = [
        forge(BatchHeader { record_count: count - 1, ..*good }, body(&good)),
        forge(
            BatchHeader { record_count: count - 1, last_offset_delta: delta - 1, ..*good },
            body(&good),
        ),
        forge(
            BatchHeader { record_count: count + 1, last_offset_delta: delta + 1, ..*good },
            body(&good),
        ),
        forge(BatchHeader { producer: None, ..*good }, body(&good)),
        forge(*good, &peer_encode(&swapped, Compression::None)[HEADER_BYTES..]),
        good.restamp(BatchProducer { base_sequence: -1, ..PRODUCER }),
        good.with_delete_horizon(0, LIMIT).unwrap(),
        BatchBuilder::new().finish(Compression::None, None, false),
        Batch::marker(ProducerId(7), ProducerEpoch(3), marker, 9),
    ];
    for (case, mut batch) in bad.into_iter().enumerate() {
        assert!(
            matches!(batch.validate_records(LIMIT), Err(BatchError::Invalid(_))),
            "case {case}"
        );
    }
}

#[test]
fn validation_corrects_the_latest_timestamp_and_reports_missing_keys() {
    let records = random_records(&mut Rng::with_seed(3), 100);
    let good = batch_of(&records, Compression::None);
    let mut batch = forge(BatchHeader { max_timestamp: -1, ..*good }, body(&good));
    let summary = batch.validate_records(LIMIT).unwrap();
    assert_eq!(batch, good);
    let first_without_key = records.iter().position(|record| record.key.is_none());
    assert_eq!(summary.first_without_key, first_without_key.map(|index| index as u32));
    assert_eq!(summary.min_timestamp, records[0].timestamp);
}

#[test]
fn fetched_bytes_split_into_batches_and_a_cut_off_one_is_ignored() {
    let batch = batch_of(&random_records(&mut Rng::with_seed(4), 30)[..1], Compression::None);
    let size = batch.size_bytes();
    let fetched = Bytes::from(batch.bytes().repeat(3));
    for cut in 0..=fetched.len() {
        let batches: Result<Vec<_>, _> = Batches::new(fetched.slice(..cut)).collect();
        assert_eq!(batches.unwrap(), vec![batch.clone(); cut / size]);
    }
    let mut damaged = fetched.to_vec();
    damaged[2 * size - 1] ^= 1;
    let results: Vec<_> = Batches::new(damaged.into()).collect();
    assert!(matches!(results[..], [Ok(_), Err(BatchError::Checksum { .. })]));
    assert!(matches!(Batch::parse(fetched), Err(BatchError::Invalid(_))));
}

#[test]
fn mutated_batches_never_panic_and_those_that_validate_can_be_read() {
    crate::seeds().for_each(mutate_batches);
}

fn mutate_batches(seed: u64) {
    println!("seed {seed}");
    let mut rng = Rng::with_seed(seed);
    let originals =
        Compression::ALL.map(|compression| batch_of(&random_records(&mut rng, 30), compression));
    let mut accepted = 0;
    for _ in 0..10_000 {
        let mut bytes = originals[rng.usize(..originals.len())].bytes().to_vec();
        for _ in 0..rng.u8(1..4) {
            let at = if rng.bool() {
                rng.usize(..bytes.len())
            } else {
                rng.usize(..bytes.len().min(90))
            };
            match rng.u8(..8) {
                0 => bytes.truncate(at + 1),
                1 => bytes[at..].iter_mut().take(10).for_each(|byte| *byte = 0xff),
                _ => bytes[at] = rng.u8(..),
            }
        }
        Batches::trusted(bytes.clone().into()).flatten().for_each(|batch| _ = batch.as_marker());
        // A fresh checksum lets the damage reach the codecs and the records.
        let Ok(header) = BatchHeader::parse(&bytes) else { continue };
        let mut batch = forge(header, &bytes[HEADER_BYTES..]);
        if batch.validate_records(LIMIT).is_ok() {
            let kept = batch.retain(LIMIT, |record| record.headers.count() == record.headers.len());
            assert_eq!(kept.unwrap(), batch);
            accepted += 1;
        }
    }
    assert!(accepted > 100, "only {accepted} mutations got through");
}
