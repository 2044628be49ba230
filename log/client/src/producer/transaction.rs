//! Transactions.
//!
//! One takes three round trips in sequence: partitions and the group are enrolled side by side,
//! then records and offsets are written side by side, and then it is ended.

use std::collections::{HashMap, VecDeque};
use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use millstream_protocol::ErrorCode;
use millstream_protocol::batch::Outcome;

use super::Producer;
use super::state::Identity;
use crate::{Error, ErrorKind, GroupOffsets, Membership, Result};

const MAX_QUEUED_OFFSET_COMMITS: usize = 1024;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Phase {
    #[default]
    Closed,
    Open,
    /// Taking no more records, and waiting for those it has.
    Draining,
    /// The commit may have reached the coordinator, so there is no way back.
    Committing,
    Aborting,
    /// Aborted, and waiting for the new epoch under which sequences start again.
    Renewing,
}

/// A chain of requests that runs beside the other, each one request at a time.
#[derive(Clone, Copy)]
pub(super) enum Step {
    Partitions,
    Offsets,
}

pub(super) enum Work {
    Partitions(Vec<usize>),
    Group(Arc<str>),
    Offsets(Membership, GroupOffsets),
}

/// The state of the present transaction. Partitions go by the index of their queue.
#[derive(Default)]
pub(super) struct Transaction {
    phase: Phase,
    /// Whether the coordinator may have heard of it.
    has_started: bool,
    /// Its partitions, and whether each has been enrolled yet.
    partitions: HashMap<usize, bool>,
    to_enrol: Vec<usize>,
    groups: Vec<Arc<str>>,
    offset_work: VecDeque<Work>,
    is_running: [bool; 2],
    failure: Option<Error>,
    is_failure_new: bool,
}

impl Transaction {
    fn check_open(&self) -> Result<()> {
        match (&self.failure, self.phase) {
            (Some(failure), _) => Err(failure.clone()),
            (None, Phase::Open) => Ok(()),
            (None, Phase::Closed) => Err(Error::invalid("no transaction is open; begin one first")),
            (None, _) => Err(Error::invalid("the transaction is being committed")),
        }
    }

    fn check_not_fenced(&self) -> Result<()> {
        let fenced = self.failure.clone().filter(|failure| failure.kind() == ErrorKind::Fenced);
        fenced.map_or(Ok(()), Err)
    }

    pub(super) fn include(&mut self, index: usize) -> Result<()> {
        self.check_open()?;
        self.partitions.entry(index).or_insert_with(|| {
            self.to_enrol.push(index);
            false
        });
        Ok(())
    }

    fn include_group(&mut self, group: &str) -> Result<()> {
        self.check_open()?;
        if self.offset_work.len() >= MAX_QUEUED_OFFSET_COMMITS {
            let message =
                format!("{MAX_QUEUED_OFFSET_COMMITS} sets of offsets are waiting already");
            return Err(Error::new(ErrorKind::LimitExceeded, message));
        }
        if !self.groups.iter().any(|included| **included == *group) {
            self.groups.push(group.into());
            self.offset_work.push_back(Work::Group(group.into()));
        }
        Ok(())
    }

    /// Whether batches of the partition may be sent.
    pub(super) fn admits(&self, index: usize) -> bool {
        self.failure.is_none() && self.partitions.get(&index) == Some(&true)
    }

    pub(super) fn is_idle(&self) -> bool {
        self.to_enrol.is_empty() && self.offset_work.is_empty() && !self.is_failure_new
    }

    pub(super) fn next_work(&mut self) -> Option<Work> {
        let (step, work) =
            if !self.is_running[Step::Partitions as usize] && !self.to_enrol.is_empty() {
                (Step::Partitions, Work::Partitions(std::mem::take(&mut self.to_enrol)))
            } else if !self.is_running[Step::Offsets as usize] {
                (Step::Offsets, self.offset_work.pop_front()?)
            } else {
                return None;
            };
        self.is_running[step as usize] = true;
        self.has_started = true;
        Some(work)
    }

    /// Notes the end of a step, and gives the partitions that may now be sent to.
    pub(super) fn finish(&mut self, step: Step, enrolled: Result<Vec<usize>>) -> Vec<usize> {
        self.is_running[step as usize] = false;
        let enrolled = enrolled.map_err(|error| self.fail(error)).unwrap_or_default();
        self.partitions.extend(enrolled.iter().map(|index| (*index, true)));
        enrolled
    }

    /// Dooms the transaction, and gives the error that all its parts now fail with.
    pub(super) fn fail(&mut self, cause: Error) -> Error {
        // A fenced group member leaves the producer itself able to abort.
        let is_fenced = cause.kind() == ErrorKind::Fenced
            && cause.code() != Some(ErrorCode::FENCED_INSTANCE_ID);
        let failure = match self.failure.take() {
            _ if is_fenced => cause,
            Some(earlier) => earlier,
            None => cause.leading_to(ErrorKind::MustAbort, "the transaction must be aborted"),
        };
        self.to_enrol.clear();
        self.offset_work.clear();
        self.is_failure_new = true;
        self.failure.insert(failure).clone()
    }

    /// A failure that the sender has yet to pass on to the batches.
    pub(super) fn take_new_failure(&mut self) -> Option<Error> {
        std::mem::take(&mut self.is_failure_new).then(|| self.failure.clone()).flatten()
    }
}

impl Producer {
    /// Opens a transaction. This costs nothing until something is sent in it.
    pub fn begin(&self) -> Result<()> {
        self.with_transaction(|transaction| {
            transaction.check_not_fenced()?;
            if transaction.phase != Phase::Closed {
                return Err(Error::invalid(
                    "the last transaction has not been committed or aborted",
                ));
            }
            transaction.phase = Phase::Open;
            Ok(())
        })
    }

    /// Adds a group's offsets to the transaction. They travel beside its records, and
    /// [`commit`](Self::commit) waits for them and reports a refusal.
    ///
    /// The group refuses them if it has moved on without `member`. Keep the
    /// [`MembershipGuard`](crate::MembershipGuard) until the commit returns.
    pub fn send_offsets(&self, member: &Membership, offsets: GroupOffsets) -> Result<()> {
        self.with_transaction(|transaction| {
            if offsets.is_empty() {
                return transaction.check_open();
            }
            transaction.include_group(member.group())?;
            transaction.offset_work.push_back(Work::Offsets(member.clone(), offsets));
            Ok(())
        })
    }

    /// Waits for the transaction's records and offsets, and commits it.
    ///
    /// - [`ErrorKind::MustAbort`]: it did not commit; call [`abort`](Self::abort).
    /// - [`ErrorKind::OutcomeUnknown`], or the future was dropped: call this again, or start a new
    ///   producer with the same id, which settles the transaction one way or the other.
    /// - [`ErrorKind::Fenced`]: this producer is finished. An attempt whose answer was lost may
    ///   still have committed, so take the outcome from the log.
    pub async fn commit(&self) -> Result<()> {
        let _ending = self.0.ending.lock().await;
        self.with_transaction(|transaction| {
            if !matches!(transaction.phase, Phase::Draining | Phase::Committing) {
                transaction.check_open()?;
                transaction.phase = Phase::Draining;
            }
            Ok(())
        })?;
        let identity = self.drain().await?;
        let has_started = self.with_transaction(|transaction| {
            transaction.failure.clone().map_or(Ok(()), Err)?;
            transaction.phase = Phase::Committing;
            Ok(transaction.has_started)
        })?;
        if has_started
            && let Err(error) = self.0.shared.end_transaction(identity, Outcome::Commit).await
        {
            return Err(if error.code() == Some(ErrorCode::INVALID_TXN_STATE) {
                self.note_fencing(
                    error.leading_to(ErrorKind::Fenced, "the broker ended the transaction"),
                )
            } else if error.kind() == ErrorKind::Fenced {
                self.note_fencing(error)
            } else {
                let consequence = "the transaction may or may not have committed; commit again";
                error.leading_to(ErrorKind::OutcomeUnknown, consequence)
            });
        }
        match self.fence_stragglers(identity).await {
            Ok(identity) => self.close_transaction(identity),
            Err(error) => {
                self.close_transaction(identity);
                let consequence = "the last transaction committed, but no other can follow it";
                self.note_fencing(error.leading_to(ErrorKind::Fenced, consequence));
            }
        }
        Ok(())
    }

    /// Under the same epoch, a request that arrives late would be taken for one of the next
    /// transaction, and could commit half of it.
    async fn fence_stragglers(&self, identity: Identity) -> Result<Identity> {
        match self.0.shared.stragglers.load(Ordering::Relaxed) {
            0 => Ok(identity),
            _ => self.0.shared.init_producer_id(Some(identity)).await,
        }
    }

    /// Discards the transaction, if one is open. Deliveries still pending fail.
    ///
    /// After an error other than [`ErrorKind::Fenced`], call it again.
    pub async fn abort(&self) -> Result<()> {
        let _ending = self.0.ending.lock().await;
        let phase = self.with_transaction(|transaction| {
            transaction.check_not_fenced()?;
            match transaction.phase {
                Phase::Committing => {
                    let message = "the transaction may have committed; commit again to find out";
                    return Err(Error::new(ErrorKind::OutcomeUnknown, message));
                }
                Phase::Open | Phase::Draining => {
                    transaction.phase = Phase::Aborting;
                    transaction.fail(Error::new(ErrorKind::MustAbort, "its owner is aborting it"));
                }
                Phase::Closed | Phase::Aborting | Phase::Renewing => {}
            }
            Ok(transaction.phase)
        })?;
        if phase == Phase::Closed {
            return Ok(());
        }
        let mut identity = self.drain().await?;
        let shared = &self.0.shared;
        if self.with_transaction(|transaction| Ok(transaction.has_started))? {
            if phase == Phase::Aborting {
                match shared.end_transaction(identity, Outcome::Abort).await {
                    // No enrolment got through, so there is nothing to end.
                    Err(error) if error.code() == Some(ErrorCode::INVALID_TXN_STATE) => {}
                    ended => ended.map_err(|error| self.note_fencing(error))?,
                }
                self.with_transaction(|transaction| {
                    transaction.phase = Phase::Renewing;
                    Ok(())
                })?;
            }
            // The new epoch closes the gaps in sequences, and fences requests still on their way.
            let renewed = shared.init_producer_id(Some(identity)).await;
            identity = renewed.map_err(|error| self.note_fencing(error))?;
        }
        self.close_transaction(identity);
        Ok(())
    }

    fn with_transaction<T>(&self, act: impl FnOnce(&mut Transaction) -> Result<T>) -> Result<T> {
        let mut state = self.0.shared.state.lock();
        let result = act(state.transaction.as_mut().ok_or_else(not_transactional)?);
        if !state.is_idle() {
            state.wake_sender();
        }
        result
    }

    /// Waits until nothing of the transaction is queued or in flight.
    async fn drain(&self) -> Result<Identity> {
        poll_fn(|cx| {
            let mut state = self.0.shared.state.lock();
            let is_idle = state.is_idle();
            state.poll_progress(cx, is_idle)
        })
        .await?;
        self.0.shared.state.lock().identity.ok_or_else(not_transactional)
    }

    fn note_fencing(&self, error: Error) -> Error {
        if error.kind() == ErrorKind::Fenced {
            let _ = self.with_transaction(|transaction| Ok(transaction.fail(error.clone())));
        }
        error
    }

    fn close_transaction(&self, identity: Identity) {
        let mut state = self.0.shared.state.lock();
        state.identity = Some(identity);
        state.transaction = Some(Transaction::default());
        state.forget_failures();
        self.0.shared.stragglers.store(0, Ordering::Relaxed);
    }
}

fn not_transactional() -> Error {
    Error::invalid("the producer is not transactional; give it a transactional id")
}
