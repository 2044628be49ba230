//! An aggregate whose rows take ten times the memory budget, and are touched in no order.

use std::path::Path;

use millstream::prelude::*;
use millstream::{BigEndian, Pipeline};
use rocksdb::{BlockBasedOptions, Cache, DB, DBCompressionType, WriteBatch, WriteOptions};
use serde::{Deserialize, Serialize};

use super::LARGE_STATE;
use super::arena::{Arena, RawRecord, Records};
use super::digest::{Digest, Expected};
use super::sides::Job;
use crate::measure::{Case, Clock, Report, Sample, Side, Stopwatch};
use crate::process::{run_side, settle_disk};
use crate::{Options, Result};

/// Also the name of its input.
pub(super) const JOB: &str = "touches";
pub(super) const ROW_BYTES: u64 = 1000;

const BUDGET_BYTES: u64 = 64 << 20;
const MIN_BUDGET_BYTES: u64 = 1 << 20;
const STATE_BUDGETS: u64 = 10;
/// Each row is written, and later read and written again.
const PASSES: u64 = 2;
/// A round takes minutes.
const MAX_ROUNDS: u32 = 3;
const ODD_MULTIPLIER: u64 = 0x9e37_79b9_7f4a_7c15;

#[derive(Clone, Default, Serialize, Deserialize)]
struct Row {
    touches: u64,
    filler: String,
}

/// ASCII that LZ4 cannot shorten.
fn filler(seed: u64) -> Vec<u8> {
    let (mut filler, mut word) = (vec![0; ROW_BYTES as usize], seed);
    for bytes in filler.as_chunks_mut().0 {
        word = word.wrapping_mul(ODD_MULTIPLIER).wrapping_add(1);
        *bytes = ((word ^ word >> 32) & 0x7f7f_7f7f_7f7f_7f7f).to_be_bytes();
    }
    filler
}

/// Counts each key's touches, and replaces its filler at each.
pub(super) fn pipeline(log: &Log, output: &str) -> Pipeline {
    let touches: Topic<u64, u64> = log.topic(JOB, BigEndian).keys(BigEndian);
    touches
        .keyed(Start::Beginning)
        .aggregate_by_key("rows", Row::default, |row, &seed| {
            row.touches += 1;
            row.filler = String::from_utf8(filler(seed)).expect("it is ASCII");
        })
        .map(|row| row.map_value(|row| row.touches))
        .to(log.topic(output, BigEndian).keys(BigEndian).sink())
}

/// Spreads consecutive numbers over all keys.
pub(super) fn key_of(row: u64) -> u64 {
    row.wrapping_mul(ODD_MULTIPLIER)
}

pub(super) fn touch(row: u64) -> RawRecord {
    NewRecord::new(key_of(row).to_be_bytes().into(), row.to_be_bytes().into())
}

fn touched_rows(rows: u64) -> impl Iterator<Item = u64> + Clone {
    (0..PASSES).flat_map(move |_| 0..rows)
}

fn touches(rows: u64) -> impl Records {
    touched_rows(rows).map(touch)
}

pub(super) fn run(options: &Options) -> Result<Vec<Report>> {
    let arena = Arena::shared(options)?;
    let budget_bytes = (BUDGET_BYTES / options.shrink).max(MIN_BUDGET_BYTES);
    let rows = (STATE_BUDGETS * budget_bytes).div_ceil(ROW_BYTES);
    arena.load(JOB, touches(rows))?;
    let add = |sum: Digest, row| sum.with(&key_of(row).to_be_bytes(), &PASSES.to_be_bytes());
    let expected = Expected::Table((0..rows).fold(Digest::default(), add));
    let (records, budget) = (PASSES * rows, budget_bytes.try_into()?);
    let mut sides =
        Job { name: JOB, records, expected, budget_bytes: Some(budget) }.sides(options, 2.0)?;
    sides.push(Side::new("RocksDB alone", || {
        let directory = tempfile::tempdir_in(&options.scratch)?;
        settle_disk(directory.path())?;
        run_side(LARGE_STATE.name, &[&directory.path(), &rows.to_string(), &budget.to_string()])
    }));
    let [state, budget] = [rows * ROW_BYTES, budget_bytes].map(|bytes| bytes / 1_000_000);
    let name = format!("{state} MB of state on a budget of {budget} MB");
    let case = Case { name, unit: "records", clock: Clock::Wall, sides };
    let report = case.measure_rounds(options.rounds.min(MAX_ROUNDS))?;
    arena.unload(JOB).and(Ok(vec![report]))
}

/// The same reads and writes on one thread, with no log of any kind.
pub(super) fn rocksdb_alone(arguments: &[String]) -> Result<Sample> {
    const BATCH_ROWS: usize = 500;
    let [directory, rows, budget] = arguments else { return Err("wrong arguments".into()) };
    let (rows, stopwatch): (u64, _) = (rows.parse()?, Stopwatch::start());
    let database = open_rocksdb(Path::new(directory), budget.parse()?)?;
    let (mut batch, mut unlogged, mut total) = (WriteBatch::default(), WriteOptions::default(), 0);
    unlogged.disable_wal(true);
    for row in touched_rows(rows) {
        let key = key_of(row).to_be_bytes();
        let old = database.get_pinned(key)?;
        let touches =
            1 + old.and_then(|old| old.first_chunk().copied()).map_or(0, u64::from_be_bytes);
        total += touches;
        batch.put(key, [&touches.to_be_bytes()[..], &filler(row)].concat());
        if batch.len() == BATCH_ROWS || row == rows - 1 {
            database.write_opt(std::mem::take(&mut batch), &unlogged)?;
        }
    }
    if total != rows * (1..=PASSES).sum::<u64>() {
        return Err("RocksDB gave the wrong counts".into());
    }
    stopwatch.stop((PASSES * rows) as f64).with_own_peak()
}

fn open_rocksdb(directory: &Path, budget_bytes: usize) -> Result<DB> {
    let (mut options, mut table) = (rocksdb::Options::default(), BlockBasedOptions::default());
    table.set_block_cache(&Cache::new_lru_cache(budget_bytes / 2));
    table.set_bloom_filter(10.0, false);
    table.set_cache_index_and_filter_blocks(true);
    options.set_block_based_table_factory(&table);
    options.set_compression_type(DBCompressionType::None);
    options.set_write_buffer_size(budget_bytes / 4);
    options.create_if_missing(true);
    Ok(DB::open(&options, directory)?)
}
