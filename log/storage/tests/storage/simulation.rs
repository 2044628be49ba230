//! Random operations and faults, checked against the [`Model`].
//!
//! `SEEDS=1000..5000` runs other seeds; a failure prints its own, with the steps that led to it.

use std::ops::Range;

use fastrand::Rng;
use millstream_protocol::batch::{Batch, BatchBuilder, Compression, Outcome, sequence_after};
use millstream_protocol::{LeaderEpoch, Offset, ProducerId};
use millstream_storage::{
    CleanupPolicy, CompactionBounds, CompactionOutcome, CompactionPlan, LogConfig,
};
use millstream_storage::{
    MemoryDisk, PartitionLog, ReadPlan, ReadRequest, StorageError, SyncOutcome, SyncTicket,
};

use crate::fixture::{files, marker, open, producer, request, try_open};
use crate::model::Model;

const STEPS: usize = 200;
type Step = Result<(), StorageError>;

/// Work that was begun with the log held and goes on across other steps.
#[derive(Default)]
struct Pending {
    /// With the start offset that it will make durable.
    ticket: Option<(SyncTicket, Offset)>,
    synced: Option<SyncOutcome>,
    read: Option<(ReadPlan, ReadRequest, Model)>,
    compaction: Option<CompactionPlan>,
    compacted: Option<CompactionOutcome>,
}

struct World {
    rng: Rng,
    disk: MemoryDisk,
    config: LogConfig,
    log: PartitionLog,
    model: Model,
    /// What the log holds instead if the step that failed took effect.
    otherwise: Option<Model>,
    pending: Pending,
    epoch: LeaderEpoch,
    now_ms: i64,
    /// Whether a failed sync has dropped writes that can still be read.
    has_dropped_writes: bool,
}

#[test]
fn a_log_with_retention_matches_its_model_through_crashes() {
    simulate(&[CleanupPolicy::Delete]);
}

#[test]
fn a_compacted_log_matches_its_model_through_crashes() {
    simulate(&[CleanupPolicy::Compact, CleanupPolicy::Compact, CleanupPolicy::CompactAndDelete]);
}

fn simulate(policies: &[CleanupPolicy]) {
    for seed in seeds() {
        println!("seed {seed}");
        let mut world = World::new(seed, policies);
        (0..STEPS).for_each(|_| world.step());
        world.finish();
    }
}

fn seeds() -> Range<u64> {
    let Ok(range) = std::env::var("SEEDS") else { return 0..150 };
    let (first, end) = range.split_once("..").expect("SEEDS looks like 0..100");
    first.parse().unwrap()..end.parse().unwrap()
}

impl World {
    fn new(seed: u64, policies: &[CleanupPolicy]) -> Self {
        let mut rng = Rng::with_seed(seed);
        let config = LogConfig {
            cleanup_policy: *rng.choice(policies).unwrap(),
            segment_bytes: 1 << rng.u8(9..15),
            segment_ms: rng.u64(200..3000),
            retention_ms: rng.bool().then(|| rng.u64(300..2000)),
            retention_bytes: rng.bool().then(|| rng.u64(2000..20_000)),
            delete_retention_ms: rng.u64(..200),
            min_compaction_lag_ms: rng.u64(..2) * 100,
            min_cleanable_dirty_ratio: rng.f64() / 4.0,
            max_key_map_bytes: 1 << rng.u8(7..12),
            index_interval_bytes: 1 << rng.u8(..11),
            checkpoint_interval_bytes: 1 << rng.u8(..12),
            ..LogConfig::default()
        };
        let disk = MemoryDisk::new();
        Self {
            log: open(&disk, &config),
            rng,
            disk,
            config,
            model: Model::default(),
            otherwise: None,
            pending: Pending::default(),
            epoch: LeaderEpoch(0),
            now_ms: 0,
            has_dropped_writes: false,
        }
    }

    fn step(&mut self) {
        self.now_ms += self.rng.i64(0..20);
        let (name, operation): (_, fn(&mut Self) -> Step) = match self.rng.u8(..100) {
            0..40 => ("append", Self::append),
            40..44 => ("retry", Self::retry),
            44..57 => ("sync", Self::sync),
            57..66 => ("advance", Self::advance_high_watermark),
            66..69 => ("roll", |world| world.log.roll()),
            69..71 => ("trim", Self::trim),
            71..74 => ("truncate", Self::truncate),
            74..78 => ("maintain", Self::maintain),
            78..94 if self.config.cleanup_policy.compacts() => ("compact", Self::compact),
            78..94 => ("read", Self::read),
            94..96 => ("close", Self::close),
            _ => return self.restart(),
        };
        // Those that change several files are the likeliest to go wrong half way.
        let fault_percent = if ["roll", "truncate", "compact"].contains(&name) { 25 } else { 8 };
        let is_faulty = self.arm_fault(fault_percent);
        let result = operation(self);
        println!(
            "  {name}: {result:?}, now {}..{}",
            self.log.start_offset(),
            self.log.end_offset()
        );
        let is_dead = self.disarm_fault() || self.log.is_offline();
        assert!(is_faulty || result.is_ok() || name == "compact", "{result:?}");
        if self.log.is_offline() {
            assert!(matches!(self.log.sync(), Err(StorageError::Offline { .. })));
        }
        if is_dead || name == "close" {
            return self.restart();
        }
        self.otherwise = None;
        self.model.durable_end = self.model.durable_end.max(self.log.synced_offset());
        self.model.check_state(&self.log);
        if self.rng.u8(..12) == 0 {
            self.model.check_content(&self.log, self.now_ms, &mut self.rng);
        }
    }

    fn arm_fault(&mut self, percent: u8) -> bool {
        let is_faulty = self.rng.u8(..100) < percent;
        let delay = if self.rng.bool() { self.rng.u64(..3) } else { self.rng.u64(..18) };
        match self.rng.u8(..4) {
            _ if !is_faulty => {}
            0 => self.disk.set_capacity(Some(self.disk.used_bytes() + self.rng.u64(..400))),
            1 => {
                self.disk.fail_sync_after(delay / 4);
                self.has_dropped_writes = true;
            }
            _ => self.disk.halt_after(delay),
        }
        is_faulty
    }

    /// Gives whether the process was killed.
    fn disarm_fault(&mut self) -> bool {
        let was_halted = self.disk.is_halted();
        self.disk.heal();
        self.disk.set_capacity(None);
        was_halted
    }

    fn append(&mut self) -> Step {
        self.epoch.0 += u32::from(self.rng.u8(..15) == 0);
        let batch = self.random_batch();
        let placed = batch.with_offset(self.model.end, self.epoch);
        let mut after = self.model.clone();
        after.push(placed.clone(), self.now_ms);
        self.otherwise = Some(after.clone());
        if self.rng.u8(..5) == 0 {
            self.log.append_replicated(&placed, self.now_ms)?;
        } else {
            let appended = self.log.append(&batch, self.epoch, self.now_ms)?;
            assert_eq!((appended.base_offset, appended.is_duplicate), (self.model.end, false));
        }
        self.model = after;
        Ok(())
    }

    /// A batch that the log should accept. Producers 1 and 2 use transactions, and 0 does not.
    fn random_batch(&mut self) -> Batch {
        let rng = &mut self.rng;
        let mut builder = BatchBuilder::new();
        for _ in 0..rng.u8(1..5) {
            let size = if rng.u8(..10) == 0 { rng.usize(..1500) } else { rng.usize(..40) };
            let value = (rng.u8(..4) > 0).then(|| vec![rng.u8(..); size]);
            let key = [rng.u8(..24)];
            builder.push(self.now_ms + rng.i64(0..200), Some(&key), value.as_deref(), []);
        }
        let compression = if rng.u8(..10) == 0 { Compression::Zstd } else { Compression::None };
        let id = rng.u64(..4);
        if id == 3 {
            return builder.finish(compression, None, false);
        }
        let known = self.model.producer(ProducerId(id));
        let is_new_epoch = rng.u8(..12) == 0;
        let epoch = known.map_or(0, |known| known.epoch.0 + u16::from(is_new_epoch));
        if id > 0 && known.is_some() && rng.u8(..5) < 2 {
            let outcome = if rng.bool() { Outcome::Commit } else { Outcome::Abort };
            return marker(id, epoch, outcome, self.epoch.0 as i32);
        }
        let sequence = match known {
            Some(known) => known
                .last_sequence
                .filter(|_| !is_new_epoch)
                .map_or(0, |last| sequence_after(last, 1)),
            None => i32::MAX - 5,
        };
        builder.finish(compression, producer(id, epoch, sequence), id > 0)
    }

    fn retry(&mut self) -> Step {
        let Some(known) = self.model.producer(ProducerId(self.rng.u64(..3))) else { return Ok(()) };
        let sent = self.model.batches_of(known.id).rev().filter(|batch| !batch.is_control());
        let age = self.rng.usize(..7);
        let Some(original) = sent.into_iter().nth(age) else { return Ok(()) };
        let result = self.log.append(original, self.epoch, self.now_ms);
        if age < 5 && original.producer().unwrap().epoch == known.epoch {
            let appended = result?;
            assert_eq!(
                (appended.base_offset, appended.is_duplicate),
                (original.base_offset(), true)
            );
        } else {
            assert!(matches!(result, Err(StorageError::Refused(_))), "{result:?}");
        }
        Ok(())
    }

    fn sync(&mut self) -> Step {
        if let Some(outcome) = self.pending.synced.take() {
            self.log.finish_sync(outcome)?;
        } else if let Some((ticket, start)) = self.pending.ticket.take() {
            let outcome = ticket.run();
            if self.rng.bool() {
                self.pending.synced = Some(outcome);
            } else {
                self.log.finish_sync(outcome)?;
                self.model.durable_start = self.model.durable_start.max(start);
            }
        } else if self.rng.bool() {
            self.pending.ticket = self.log.begin_sync().map(|ticket| (ticket, self.model.start));
        } else {
            assert_eq!(self.log.sync()?, self.model.end);
            self.model.mark_durable();
        }
        Ok(())
    }

    /// The high watermark may pass what is synced, as it does for a topic that opts out of fsync.
    fn advance_high_watermark(&mut self) -> Step {
        let newest = self.model.batches().rev().take(4).map(|batch| batch.next_offset());
        let chosen = self.rng.choice(newest.collect::<Vec<_>>()).unwrap_or_default();
        self.model.high_watermark = self.model.high_watermark.max(chosen);
        self.log.advance_high_watermark(self.model.high_watermark);
        Ok(())
    }

    fn trim(&mut self) -> Step {
        let offset = Offset(self.rng.u64(..=self.model.high_watermark.0));
        let start = self.model.start.max(offset);
        assert_eq!(self.log.trim(offset)?, start);
        self.model.start = start;
        Ok(())
    }

    fn truncate(&mut self) -> Step {
        // What was committed is cut only by an unclean election, and compaction cannot be undone.
        let is_unclean = !self.config.cleanup_policy.compacts() && self.rng.u8(..4) == 0;
        let lowest = if is_unclean { 0 } else { self.model.high_watermark.max(self.model.start).0 };
        let offset = Offset(self.rng.u64(lowest..=self.model.end.0));
        if offset == self.model.end {
            return Ok(());
        }
        let mut after = self.model.clone();
        after.cut(offset);
        if offset < self.model.start {
            after =
                Model { start: offset, end: offset, high_watermark: offset, ..Model::default() };
        }
        after.mark_durable();
        self.otherwise = Some(after.clone());
        assert_eq!(self.log.truncate(offset)?, after.end);
        self.model = after;
        if let Some((_, start)) = &mut self.pending.ticket {
            *start = Offset(0);
        }
        Ok(())
    }

    fn maintain(&mut self) -> Step {
        let result = self.log.maintain(self.model.high_watermark, self.now_ms);
        let deleted = self.model.start..self.log.start_offset();
        let config = &self.config;
        let has_enough_left =
            config.retention_bytes.is_some_and(|bytes| self.log.size_bytes() >= bytes);
        for entry in
            self.model.entries.iter().filter(|entry| deleted.contains(&entry.batch.last_offset()))
        {
            let is_old =
                config.retention_ms.is_some_and(|ms| self.now_ms - entry.appended_ms >= ms as i64);
            let is_committed = entry.batch.next_offset() <= self.model.high_watermark;
            assert!(config.cleanup_policy.deletes() && is_committed);
            // Under compaction the batch may be long gone, and only its gap is deleted.
            assert!(has_enough_left || is_old || config.cleanup_policy.compacts());
        }
        self.model.start = deleted.end;
        result
    }

    fn read(&mut self) -> Step {
        if let Some((plan, request, then)) = self.pending.read.take() {
            // Whatever happened since, it sees the log as it was when planned, or is told to retry.
            return match plan.run() {
                Err(StorageError::Superseded) => Ok(()),
                fetched => fetched.map(|fetched| then.check_fetch(request, fetched)),
            };
        }
        let from = Offset(self.rng.u64(self.model.start.0..=self.model.end.0));
        let until = Offset(self.rng.u64(from.0..=self.model.end.0 + 20));
        let at_least_one_batch = self.rng.bool();
        let request =
            ReadRequest { at_least_one_batch, ..request(from..until, 1 << self.rng.u8(4..14)) };
        self.model.check_fetch(request, self.log.read(request)?);
        self.pending.read = Some((self.log.plan_read(request)?, request, self.model.clone()));
        Ok(())
    }

    fn compact(&mut self) -> Step {
        if let Some(outcome) = self.pending.compacted.take() {
            let result = self.log.finish_compaction(outcome);
            assert!(!matches!(result, Err(StorageError::Corrupt { .. })), "{result:?}");
            return result.map(drop);
        }
        match self.pending.compaction.take() {
            Some(plan) => self.pending.compacted = Some(plan.run(|| self.rng.u16(..300) > 0)),
            None => self.pending.compaction = self.plan_compaction(),
        }
        if self.pending.compacted.is_some() && self.rng.bool() { self.compact() } else { Ok(()) }
    }

    fn plan_compaction(&mut self) -> Option<CompactionPlan> {
        let stable = self.log.last_stable_offset(self.model.high_watermark);
        let bounds =
            CompactionBounds { last_stable_offset: stable, cleaned_by_all_replicas: stable };
        self.log.plan_compaction(bounds, self.now_ms)
    }

    fn close(&mut self) -> Step {
        self.pending = Pending::default();
        std::mem::replace(&mut self.log, open(&MemoryDisk::new(), &self.config)).close()?;
        self.model.mark_durable();
        Ok(())
    }

    /// Kills the process, perhaps with the power, perhaps again while it recovers.
    fn restart(&mut self) {
        self.pending = Pending::default();
        let mut is_exact = !self.has_dropped_writes;
        self.log = loop {
            if self.rng.bool() {
                self.disk = self.disk.crash(self.rng.u64(..));
                (is_exact, self.has_dropped_writes) = (false, false);
            }
            let is_faulty = self.arm_fault(30);
            let opened = try_open(&self.disk, &self.config, self.now_ms);
            let was_halted = self.disarm_fault();
            match opened {
                Ok(log) if !was_halted => break log,
                Err(error @ StorageError::Corrupt { .. }) => panic!("{error}"),
                other => assert!(is_faulty, "{other:?}"),
            }
        };
        let (start, end) = (self.log.start_offset(), self.log.end_offset());
        println!("  restart, exact {is_exact}: {start}..{end}");
        if let Some(other) = self.otherwise.take()
            && end == other.end
            && (start == other.start || end > self.model.end)
        {
            self.model = other;
        }
        let model = &mut self.model;
        assert!(
            !is_exact || (start, end) == (model.start, model.end),
            "a kill alone lost something"
        );
        assert!(end >= model.durable_end, "lost synced records");
        model.cut(end);
        assert!((model.durable_start..=model.start).contains(&start), "the start offset moved");
        model.start = start;
        model.mark_durable();
        model.check_state(&self.log);
        model.check_content(&self.log, self.now_ms, &mut self.rng);
    }

    /// Without faults, compaction comes to rest and no file is left over.
    fn finish(mut self) {
        self.restart();
        self.log.roll().unwrap();
        self.model.high_watermark = self.model.end;
        for pass in 0.. {
            assert!(pass < 1000, "compaction never ends");
            self.now_ms += 200;
            let Some(plan) = self.plan_compaction() else { break };
            self.log.finish_compaction(plan.run(|| true)).unwrap().unwrap();
        }
        self.log.sync().unwrap();
        self.model.check_content(&self.log, self.now_ms, &mut self.rng);
        assert_eq!(files(&self.disk, ".log").len(), self.log.segment_count());
    }
}
