//! Turns lines into record batches, on the thread that reads them.

use std::borrow::Cow;
use std::io::Read;
use std::time::Duration;

use indicatif::HumanCount;
use millstream_client::partition_for_key;
use millstream_log::Timestamp;
use millstream_protocol::PartitionId;
use millstream_protocol::batch::{BatchBuilder, HeaderRef};
use millstream_schemas::AsJson;
use tokio::sync::mpsc;

use super::input::{Lines, Next, decoded};
use super::keys::Keys;

const MAX_BATCH_BYTES: usize = 256 << 10;
const MAX_ROUND_BYTES: usize = 8 << 20;
/// How much goes to one partition, at least, before records without keys move to the next.
const MIN_TURN_BYTES: usize = 16 << 10;
/// Ctrl-C also kills a pipe's writer, in mid-line. This lets the signal win the race with that line.
const UNFINISHED_LINE_DELAY: Duration = Duration::from_millis(50);

/// One batch for each partition that a run of lines goes to. Stopping between rounds leaves the
/// topic with exactly the lines up to some point.
pub(super) struct Round {
    pub(super) batches: Vec<(PartitionId, BatchBuilder)>,
    pub(super) last_line: u64,
}

/// How lines become the records of one topic.
pub(super) struct Plan {
    pub(super) input_name: String,
    pub(super) topic: String,
    pub(super) partition_count: u32,
    pub(super) partition: Option<u32>,
    pub(super) keys: Keys,
    /// What turns the JSON of keys and of values into a registry's wire format.
    pub(super) codecs: [Option<AsJson>; 2],
    pub(super) headers: Vec<(String, String)>,
    pub(super) empty_is_tombstone: bool,
    pub(super) max_record_bytes: usize,
    /// Whether reading may wait, so that what has been read should be sent first.
    pub(super) may_wait: bool,
}

impl Plan {
    /// The size to fill batches to. It leaves room for compression that makes them larger.
    pub(super) fn batch_bytes(&self) -> usize {
        MAX_BATCH_BYTES.min(self.max_record_bytes / 8 * 7)
    }

    /// Reads to the end, to the first bad line, or until nobody takes rounds any more.
    pub(super) fn read(
        &self,
        input: impl Read + 'static,
        rounds: mpsc::Sender<Round>,
    ) -> Result<(), String> {
        let mut open = OpenRound {
            batches: vec![BatchBuilder::new(); self.partition_count as usize],
            bytes: 0,
            last_line: 0,
            turn: fastrand::usize(..self.partition_count as usize),
            turn_bytes: 0,
            rounds,
        };
        let outcome = self.fill(input, &mut open);
        if outcome.is_ok() && self.may_wait && open.bytes > 0 {
            std::thread::sleep(UNFINISHED_LINE_DELAY);
        }
        open.send();
        outcome
    }

    fn fill(&self, input: impl Read + 'static, open: &mut OpenRound) -> Result<(), String> {
        let unreadable = |error| format!("cannot read {}: {error}", self.input_name);
        let mut lines = Lines::new(decoded(input).map_err(unreadable)?, self.max_record_bytes);
        let mut read_at = None;
        loop {
            let pushed = match lines.next().map_err(unreadable)? {
                Next::Line(line) => {
                    self.push(line, read_at.get_or_insert_with(Timestamp::now).as_millis(), open)
                }
                Next::TooLong => Err(self.too_long()),
                Next::Drained if !open.rounds.is_closed() => {
                    if self.may_wait {
                        open.send();
                    }
                    read_at = None;
                    continue;
                }
                Next::Drained | Next::End => return Ok(()),
            };
            let number = lines.number();
            pushed.map_err(|problem| format!("line {number} of {} {problem}", self.input_name))?;
            open.last_line = number;
        }
    }

    fn push(&self, line: &[u8], time: i64, open: &mut OpenRound) -> Result<(), String> {
        let (key, value) = self.keys.split(line, self.codecs[0].is_some())?;
        let value = Some(value).filter(|value| !(self.empty_is_tombstone && value.is_empty()));
        let (key, value) = (self.encode(0, key.as_deref())?, self.encode(1, value)?);
        let (key, value) = (key.as_deref(), value.as_deref());
        let headers = (self.headers.iter()).map(|(name, value)| HeaderRef {
            name: name.as_bytes(),
            value: Some(value.as_bytes()),
        });
        let by_key = || key.map(|key| partition_for_key(key, self.partition_count).0);
        let chosen = self.partition.or_else(by_key).map(|partition| partition as usize);

        let batch = &open.batches[chosen.unwrap_or(open.turn)];
        if open.bytes >= MAX_ROUND_BYTES
            || batch.would_exceed(self.batch_bytes(), time, key, value, headers.clone())
        {
            let alone = BatchBuilder::new().size_with(time, key, value, headers.clone());
            if alone > self.max_record_bytes {
                return Err(self.too_long());
            }
            open.send();
        }
        let batch = &mut open.batches[chosen.unwrap_or(open.turn)];
        let before = batch.size_bytes();
        batch.push(time, key, value, headers);
        open.bytes += batch.size_bytes() - before;
        Ok(())
    }

    #[inline]
    fn encode<'a>(
        &self,
        part: usize,
        text: Option<&'a [u8]>,
    ) -> Result<Option<Cow<'a, [u8]>>, String> {
        let Some((codec, json)) = self.codecs[part].as_ref().zip(text) else {
            return Ok(text.map(Cow::from));
        };
        let (mut bytes, name) = (Vec::new(), ["key", "value"][part]);
        codec
            .write(json, &mut bytes)
            .map_err(|problem| format!("has a {name} that does not fit its schema: {problem}"))?;
        Ok(Some(bytes.into()))
    }

    fn too_long(&self) -> String {
        format!(
            "makes a record over the limit of {} bytes; to raise it, run \
             `millstream topic alter {} --config max.message.bytes=N`",
            HumanCount(self.max_record_bytes as u64),
            self.topic
        )
    }
}

struct OpenRound {
    batches: Vec<BatchBuilder>,
    bytes: usize,
    last_line: u64,
    /// The partition that records without keys go to, and what it has had.
    turn: usize,
    turn_bytes: usize,
    rounds: mpsc::Sender<Round>,
}

impl OpenRound {
    fn send(&mut self) {
        if self.bytes == 0 {
            return;
        }
        self.turn_bytes += std::mem::take(&mut self.bytes);
        if self.turn_bytes >= MIN_TURN_BYTES {
            (self.turn, self.turn_bytes) = ((self.turn + 1) % self.batches.len(), 0);
        }
        let filled = (0..).zip(&mut self.batches).filter(|(_, batch)| !batch.is_empty());
        let batches = filled.map(|(number, batch)| (PartitionId(number), std::mem::take(batch)));
        // The receiver is gone only if the command is ending, which `fill` notices.
        _ = self
            .rounds
            .blocking_send(Round { batches: batches.collect(), last_line: self.last_line });
    }
}
