//! The transaction coordinator's rules.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::sync::Arc;

use millstream_cluster::PartitionKey;
use millstream_protocol::{ErrorCode, Offset, ProducerEpoch, ProducerId};

use super::records::{Phase, Producer, Transaction, TransactionRecord};
use crate::clock::{Now, millis};
use crate::coordinator::{Effects, Machine};
use crate::{SessionId, TransactionConfig};

/// The wire's highest epoch. It is kept for fencing, and never handed to a client.
const LAST_EPOCH: ProducerEpoch = ProducerEpoch(i16::MAX as u16);
/// How soon an abort or a marker that could not be stored is tried again.
const RETRY_MS: i64 = 1000;

type Out = Effects<Transactions>;

/// Why a request has no answer yet, or a negative one.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Blocked {
    /// Write the markers of the decided transaction, then ask again.
    OnMarkers,
    /// Ask again with a fresh producer id.
    OnProducerId,
    Refused(ErrorCode),
}

impl From<ErrorCode> for Blocked {
    fn from(code: ErrorCode) -> Self {
        Self::Refused(code)
    }
}

/// A request to become the only producer of a transactional id.
#[derive(Clone, Copy)]
pub(crate) struct Init {
    pub timeout_ms: i32,
    /// Who the caller was, if it is recovering from an error and not starting anew.
    pub expected: Option<Producer>,
    pub session: Option<SessionId>,
}

/// A request to end a transaction.
#[derive(Clone, Copy)]
pub(crate) struct End {
    pub producer: Producer,
    pub commit: bool,
    /// Transaction version 2: a new epoch tells a delayed request from one of the next transaction.
    pub bump_epoch: bool,
}

struct Entry {
    transaction: Transaction,
    durable_through: Offset,
    deadline: Option<i64>,
}

/// The transactional ids of one partition of `__transaction_state`.
pub(crate) struct Transactions {
    config: TransactionConfig,
    entries: BTreeMap<Arc<str>, Entry>,
    deadlines: BTreeSet<(i64, Arc<str>)>,
}

impl Machine for Transactions {
    type Config = TransactionConfig;
    type Record = TransactionRecord;
    type Reply = Infallible;

    fn new(config: TransactionConfig) -> Self {
        Self { config, entries: BTreeMap::new(), deadlines: BTreeSet::new() }
    }

    fn replay(&mut self, record: TransactionRecord, through: Offset, now: Now) {
        let TransactionRecord { id, transaction } = record;
        self.schedule(&id, None);
        let Some(transaction) = transaction else {
            self.entries.remove(&id);
            return;
        };
        let timeout = i64::from(transaction.timeout_ms);
        let delay = match (transaction.phase, transaction.started_ms) {
            (Phase::Ongoing, Some(started)) => {
                Some((started + timeout - now.wall_ms).clamp(0, timeout))
            }
            (Phase::Decided { .. }, _) => Some(RETRY_MS),
            _ => None,
        };
        let entry = Entry { transaction, durable_through: through, deadline: None };
        self.entries.insert(id.clone(), entry);
        self.schedule(&id, delay.map(|delay| now.steady_ms + delay));
    }

    fn resume(&mut self, now: Now) {
        // The predecessor may have died before writing the markers.
        let decided = self.iter().filter(|(_, t)| matches!(t.phase, Phase::Decided { .. }));
        for id in decided.map(|(id, _)| id.clone()).collect::<Vec<_>>() {
            self.schedule(&id, Some(now.steady_ms));
        }
    }

    fn next_deadline(&self) -> Option<i64> {
        self.deadlines.first().map(|(deadline, _)| *deadline)
    }
}

impl Transactions {
    pub(crate) fn get(&self, id: &str) -> Option<&Transaction> {
        self.entries.get(id).map(|entry| &entry.transaction)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (&Arc<str>, &Transaction)> {
        self.entries.iter().map(|(id, entry)| (id, &entry.transaction))
    }

    /// Fences every earlier producer of `id`, aborting what it left open.
    pub(crate) fn init(
        &self,
        id: &str,
        Init { timeout_ms, expected, session }: Init,
        fresh_id: Option<ProducerId>,
        out: &mut Out,
    ) -> Result<Producer, Blocked> {
        if !(1..=millis(self.config.max_timeout)).contains(&timeout_ms.into()) {
            return Err(ErrorCode::INVALID_TRANSACTION_TIMEOUT.into());
        }
        let producer = match self.get(id) {
            None if self.entries.len() >= self.config.max_ids_per_partition => {
                return Err(ErrorCode::POLICY_VIOLATION.into());
            }
            None => first_incarnation(fresh_id)?,
            Some(current) => {
                let is_retry = expected.is_some() && expected == current.previous;
                if expected.is_some_and(|expected| expected != current.producer) && !is_retry {
                    return Err(ErrorCode::PRODUCER_FENCED.into());
                }
                match current.phase {
                    Phase::Decided { .. } => return Err(Blocked::OnMarkers),
                    Phase::Ongoing if is_retry => return Ok(current.producer),
                    Phase::Ongoing => {
                        store(id, fenced(current, expected), out);
                        return Err(Blocked::OnMarkers);
                    }
                    _ if is_retry => usable(current.producer, fresh_id)?,
                    _ => usable(bumped(current.producer), fresh_id)?,
                }
            }
        };
        let transaction = Transaction {
            producer,
            previous: expected,
            session,
            timeout_ms,
            phase: Phase::Empty,
            serial: self.get(id).map_or(0, |earlier| earlier.serial),
            partitions: BTreeSet::new(),
            started_ms: None,
            updated_ms: 0,
        };
        store(id, transaction, out);
        Ok(producer)
    }

    /// Adds `partitions` to the producer's transaction, beginning one if none is open. Returns
    /// its serial.
    pub(crate) fn enrol(
        &self,
        id: &str,
        producer: Producer,
        partitions: &[PartitionKey],
        out: &mut Out,
    ) -> Result<u64, Blocked> {
        let current = self.owned_by(id, producer)?;
        let (serial, started_ms) = match current.phase {
            Phase::Decided { .. } => return Err(Blocked::OnMarkers),
            _ if partitions.is_empty() => return Ok(current.serial),
            _ if self.check_enrolled(id, producer, partitions).is_ok() => return Ok(current.serial),
            Phase::Ongoing => (current.serial, current.started_ms),
            // With the time in it, it still rises if an unclean election has cut this log.
            Phase::Empty | Phase::Complete { .. } => {
                ((current.serial + 1).max(out.now.wall_ms.unsigned_abs()), Some(out.now.wall_ms))
            }
        };
        let mut next = Transaction { phase: Phase::Ongoing, serial, started_ms, ..current.clone() };
        next.partitions.extend(partitions);
        store(id, next, out);
        Ok(serial)
    }

    /// Checks that the producer's open transaction includes `partitions`, and returns its serial
    /// with the offset through which this log must be durable before they take its data.
    pub(crate) fn check_enrolled(
        &self,
        id: &str,
        producer: Producer,
        partitions: &[PartitionKey],
    ) -> Result<(u64, Offset), ErrorCode> {
        let current = self.owned_by(id, producer)?;
        let enrolled = partitions.iter().all(|key| current.partitions.contains(key));
        if current.phase != Phase::Ongoing || !enrolled {
            return Err(ErrorCode::INVALID_TXN_STATE);
        }
        Ok((current.serial, self.entries[id].durable_through))
    }

    /// Decides the open transaction, or repeats the answer to a retry. Returns who the producer
    /// is from now on.
    pub(crate) fn end(
        &self,
        id: &str,
        End { producer, commit, bump_epoch }: End,
        fresh_id: Option<ProducerId>,
        out: &mut Out,
    ) -> Result<Producer, Blocked> {
        let repeat = |current: &Transaction| match current.phase {
            Phase::Decided { commit: decided, .. } | Phase::Complete { commit: decided }
                if decided == commit =>
            {
                Ok(current.producer)
            }
            _ => Err(Blocked::from(ErrorCode::INVALID_TXN_STATE)),
        };
        if let Some(current) = self.get(id)
            && bump_epoch
            && current.previous == Some(producer)
            && current.producer.epoch < LAST_EPOCH
            && matches!(current.phase, Phase::Decided { .. } | Phase::Complete { .. })
        {
            return repeat(current);
        }
        let current = self.owned_by(id, producer)?;
        let marker = if bump_epoch { bumped(producer) } else { producer };
        let phase = match current.phase {
            Phase::Ongoing => Phase::Decided { commit, marker },
            _ if !bump_epoch => return repeat(current),
            Phase::Decided { .. } => return Err(Blocked::OnMarkers),
            _ if commit => return Err(ErrorCode::INVALID_TXN_STATE.into()),
            // The producer cannot know whether a write that failed had enrolled a partition.
            _ => Phase::Complete { commit },
        };
        let next = usable(marker, fresh_id)?;
        let previous = if bump_epoch { Some(producer) } else { current.previous };
        store(id, Transaction { producer: next, previous, phase, ..current.clone() }, out);
        Ok(next)
    }

    /// The transaction if it is decided, with the offset through which this log must be durable
    /// before any marker is written.
    pub(crate) fn decision(&self, id: &str) -> Option<(Transaction, Offset)> {
        let Entry { transaction, durable_through, .. } = self.entries.get(id)?;
        let is_decided = matches!(transaction.phase, Phase::Decided { .. });
        is_decided.then(|| (transaction.clone(), *durable_through))
    }

    /// Notes that every marker of the decided transaction is durable.
    pub(crate) fn complete(&self, id: &str, serial: u64, out: &mut Out) {
        if let Some(current) = self.get(id).filter(|current| current.serial == serial)
            && let Phase::Decided { commit, .. } = current.phase
        {
            let (phase, partitions) = (Phase::Complete { commit }, BTreeSet::new());
            store(id, Transaction { phase, partitions, ..*current }, out);
        }
    }

    /// Aborts the transactions that have timed out. Returns the ids that need markers.
    pub(crate) fn handle_timeouts(&mut self, out: &mut Out) -> Vec<Arc<str>> {
        let now = out.now.steady_ms;
        let due = self.deadlines.iter().take_while(|(deadline, _)| *deadline <= now);
        let due: Vec<_> = due.map(|(_, id)| id.clone()).collect();
        for id in &due {
            self.schedule(id, Some(now + RETRY_MS));
            let current = &self.entries[id].transaction;
            if current.phase == Phase::Ongoing {
                let timeout_ms = current.timeout_ms;
                tracing::info!(
                    transactional_id = &**id,
                    timeout_ms,
                    "aborting a transaction that timed out"
                );
                store(id, fenced(current, Some(current.producer)), out);
            }
        }
        due
    }

    /// Fences the producers of `session`, idle ones too, in case a request of theirs is still on
    /// its way. Returns their ids, which may need markers.
    pub(crate) fn end_session(&self, session: SessionId, out: &mut Out) -> Vec<Arc<str>> {
        let mut ids = Vec::new();
        for (id, current) in self.iter().filter(|(_, t)| t.session == Some(session)) {
            store(id, Transaction { session: None, ..fenced(current, None) }, out);
            ids.push(id.clone());
        }
        ids
    }

    /// Forgets the ids that have long been idle.
    pub(crate) fn expire_ids(&self, out: &mut Out) {
        let cutoff = out.now.wall_ms.saturating_sub(millis(self.config.id_expiration));
        let expired = self.iter().filter(|(_, t)| {
            matches!(t.phase, Phase::Empty | Phase::Complete { .. }) && t.updated_ms <= cutoff
        });
        let forget =
            |(id, _): (&Arc<str>, _)| TransactionRecord { id: id.clone(), transaction: None };
        out.records.extend(expired.map(forget));
    }

    fn owned_by(&self, id: &str, producer: Producer) -> Result<&Transaction, ErrorCode> {
        match self.get(id) {
            Some(current) if current.producer == producer && producer.epoch < LAST_EPOCH => {
                Ok(current)
            }
            Some(current) if current.producer.id == producer.id => Err(ErrorCode::PRODUCER_FENCED),
            _ => Err(ErrorCode::INVALID_PRODUCER_ID_MAPPING),
        }
    }

    fn schedule(&mut self, id: &Arc<str>, deadline: Option<i64>) {
        let Some(entry) = self.entries.get_mut(id) else { return };
        if let Some(old) = std::mem::replace(&mut entry.deadline, deadline) {
            self.deadlines.remove(&(old, id.clone()));
        }
        self.deadlines.extend(deadline.map(|deadline| (deadline, id.clone())));
    }
}

fn store(id: &str, transaction: Transaction, out: &mut Out) {
    let transaction = Some(Transaction { updated_ms: out.now.wall_ms, ..transaction });
    out.records.push(TransactionRecord { id: id.into(), transaction });
}

/// `current` under the next epoch, aborted if it was open.
fn fenced(current: &Transaction, previous: Option<Producer>) -> Transaction {
    let producer = bumped(current.producer);
    let phase = match current.phase {
        Phase::Ongoing => Phase::Decided { commit: false, marker: producer },
        other => other,
    };
    Transaction { producer, previous, phase, ..current.clone() }
}

fn bumped(producer: Producer) -> Producer {
    Producer { epoch: ProducerEpoch(producer.epoch.0 + 1).min(LAST_EPOCH), ..producer }
}

/// `producer`, or a new one if it has run out of epochs.
fn usable(producer: Producer, fresh_id: Option<ProducerId>) -> Result<Producer, Blocked> {
    if producer.epoch < LAST_EPOCH { Ok(producer) } else { first_incarnation(fresh_id) }
}

fn first_incarnation(fresh_id: Option<ProducerId>) -> Result<Producer, Blocked> {
    Ok(Producer { id: fresh_id.ok_or(Blocked::OnProducerId)?, epoch: ProducerEpoch(0) })
}
