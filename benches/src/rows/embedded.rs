//! Appending to an embedded log and replaying it, beside the bare system calls.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::path::Path;

use bytes::Bytes;
use crc_fast::{CrcAlgorithm, checksum};
use millstream::prelude::*;

use super::Row;
use crate::measure::{Case, Clock, Report, Sample, Side, Stopwatch};
use crate::process::{run_side, settle_disk};
use crate::{Options, Result};

pub(super) const ROW: Row = Row { name: "embedded", run, side };

const TOTAL_BYTES: u64 = 1 << 30;
/// What the plain side writes between syncs, and reads at a time: the size of a record batch.
const BLOCK_BYTES: usize = 1 << 20;

fn run(options: &Options) -> Result<Vec<Report>> {
    let scratch = tempfile::tempdir_in(&options.scratch)?;
    let mut reports = Vec::new();
    for record_bytes in [1024, 100] {
        let blocks = (TOTAL_BYTES / options.shrink).div_ceil(BLOCK_BYTES as u64).to_string();
        let side = |action: &str, name: &str| {
            let path = scratch.path().join(name);
            run_side(ROW.name, &[&action, &path, &blocks, &record_bytes.to_string()])
        };
        let write = |action: &str, name: &str| {
            _ = fs::remove_dir_all(scratch.path().join(name));
            settle_disk(scratch.path())?;
            side(action, name)
        };
        let case = |work: &str, sides| Case {
            name: format!("Embedded {work}, {record_bytes} B records"),
            unit: "MB",
            clock: Clock::Wall,
            sides,
        };
        let appends = vec![
            Side::new("Millstream", || write("append", "log")),
            Side::new("write + fdatasync", || write("write", "plain")).target(0.7),
        ];
        reports.push(case("append", appends).measure(options)?);
        let replays = vec![
            Side::new("Millstream", || side("replay", "log")),
            Side::new("read + CRC-32C", || side("read", "plain")).target(0.5),
        ];
        reports.push(case("replay", replays).measure(options)?);
    }
    Ok(reports)
}

fn side(arguments: &[String]) -> Result<Sample> {
    let [action, directory, blocks, record_bytes] = arguments else {
        return Err("wrong arguments".into());
    };
    let (directory, blocks, record_bytes) =
        (Path::new(directory), blocks.parse()?, record_bytes.parse()?);
    let mut block = vec![0; BLOCK_BYTES];
    fastrand::Rng::with_seed(1).fill(&mut block);
    let records = blocks * BLOCK_BYTES / record_bytes;
    match action.as_str() {
        "write" => write_plainly(directory, &block, blocks),
        "read" => read_plainly(directory, &block, blocks),
        "append" => append(directory, block[..record_bytes].to_vec().leak(), records),
        _ => replay(directory, &block[..record_bytes], records),
    }
}

fn megabytes(bytes: usize) -> f64 {
    bytes as f64 / 1e6
}

fn write_plainly(directory: &Path, block: &[u8], blocks: usize) -> Result<Sample> {
    fs::create_dir(directory)?;
    let mut file = File::create(directory.join("data"))?;
    let stopwatch = Stopwatch::start();
    for _ in 0..blocks {
        file.write_all(block)?;
        file.sync_data()?;
    }
    Ok(stopwatch.stop(megabytes(blocks * block.len())))
}

fn read_plainly(directory: &Path, block: &[u8], blocks: usize) -> Result<Sample> {
    let mut file = File::open(directory.join("data"))?;
    let (expected, mut buffer) = (checksum(CrcAlgorithm::Crc32Iscsi, block), block.to_vec());
    let stopwatch = Stopwatch::start();
    for _ in 0..blocks {
        file.read_exact(&mut buffer)?;
        if checksum(CrcAlgorithm::Crc32Iscsi, &buffer) != expected {
            return Err("read back other bytes than were written".into());
        }
    }
    Ok(stopwatch.stop(megabytes(blocks * block.len())))
}

#[tokio::main]
async fn append(directory: &Path, value: &'static [u8], records: usize) -> Result<Sample> {
    let log = Log::open(directory).await?;
    log.create_topic(NewTopic::new("bench").partitions(1)).await?;
    let values = Source::from_iter(std::iter::repeat_n(Bytes::from_static(value), records));
    let stopwatch = Stopwatch::start();
    values.run_with(log.topic("bench", Raw).value_sink()).await?;
    let sample = stopwatch.stop(megabytes(records * value.len()));
    log.close().await?;
    Ok(sample)
}

#[tokio::main]
async fn replay(directory: &Path, value: &[u8], records: usize) -> Result<Sample> {
    let log = Log::open_existing(directory).await?;
    let values = log.topic("bench", Raw).values(Start::Beginning.until(Until::End));
    let first_byte = value[0];
    let matching = values.filter(move |read: &Bytes| read[0] == first_byte);
    let stopwatch = Stopwatch::start();
    let bytes = matching.run_with(Sink::fold(0, |bytes, read: Bytes| bytes + read.len())).await?;
    if bytes != records * value.len() {
        return Err(format!("replayed {bytes} bytes of {}", records * value.len()).into());
    }
    Ok(stopwatch.stop(megabytes(bytes)))
}
