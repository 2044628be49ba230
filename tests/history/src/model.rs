//! The operations of a history, which are also its format as JSON.

use serde::{Deserialize, Serialize};

/// A reading of one clock that all processes share and that never runs backwards. Only the order of
/// readings matters.
pub type Time = u64;

/// An offset and the value there.
pub type Record = (u64, u64);

/// One thing that a process did. Each process's operations are listed in the order that it began
/// them; those of different processes may be mixed in any way.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
#[expect(missing_docs, reason = "each variant's type describes it")]
pub enum Operation {
    Send(Write),
    Transaction(Transaction),
    Poll(Poll),
    Seek(Seek),
    OffsetCommit(OffsetCommit),
    OffsetFetch(OffsetFetch),
    FinalRead(FinalRead),
}

/// What a process was told about a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    /// It was acknowledged.
    Succeeded,
    /// No attempt at it can ever take effect.
    Failed,
    /// It may have taken effect, or may yet.
    Unknown,
}

/// One record, sent by an idempotent producer with `acks=all`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Write {
    /// The producer.
    pub process: String,
    /// Any name for a topic's partition.
    pub partition: String,
    /// No other send of the history has it.
    pub value: u64,
    /// The id of the transaction that it is part of.
    pub transaction: Option<u64>,
    /// Of the send itself, whatever became of its transaction.
    pub outcome: Outcome,
    /// The offset that the acknowledgement gave, if it gave one.
    pub offset: Option<u64>,
}

/// A transaction, which its sends and offset commits refer to.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Transaction {
    /// The producer.
    pub process: String,
    /// No other transaction of the history has it.
    pub id: u64,
    /// How far it got.
    pub ending: Ending,
}

/// How far a transaction got.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Ending {
    /// Neither a commit nor an abort was asked for.
    Open,
    /// An abort was asked for instead of a commit, or the commit failed for certain.
    Aborted,
    /// A commit was asked for, and may have taken effect.
    Unknown {
        /// Before the commit was asked for.
        asked: Time,
    },
    /// The commit was acknowledged.
    Committed {
        /// Before the commit was asked for.
        asked: Time,
        /// After the acknowledgement.
        ended: Time,
    },
}

/// Whether a consumer is given the records of open and aborted transactions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Isolation {
    /// It is not.
    ReadCommitted,
    /// It is.
    ReadUncommitted,
}

/// What a consumer was given from one partition.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Poll {
    /// The consumer.
    pub process: String,
    /// Where the records are from.
    pub partition: String,
    /// The consumer's isolation level.
    pub isolation: Isolation,
    /// In the order given.
    pub records: Vec<Record>,
    /// After the records were given.
    pub ended: Time,
}

/// A consumer moved. Until its first seek it may start anywhere.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Seek {
    /// The consumer.
    pub process: String,
    /// The partition that it moved in.
    pub partition: String,
    /// Where it reads next, or nothing if a reassignment left that to the group.
    pub offset: Option<u64>,
}

/// A commit of a group's offset. Offsets may repeat or fall, but distinct ones let more be checked.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct OffsetCommit {
    /// Who committed.
    pub process: String,
    /// The consumer group.
    pub group: String,
    /// The partition that the offset is in.
    pub partition: String,
    /// The offset committed.
    pub offset: u64,
    /// The id of the transaction that it is part of.
    pub transaction: Option<u64>,
    /// Of the request itself, whatever became of its transaction.
    pub outcome: Outcome,
    /// Before the request.
    pub began: Time,
    /// After the answer, if there was one.
    pub ended: Option<Time>,
}

/// A fetch of a group's offset that was answered.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct OffsetFetch {
    /// Who asked.
    pub process: String,
    /// The consumer group.
    pub group: String,
    /// The partition asked about.
    pub partition: String,
    /// Without it the answer may lag behind a committed transaction, whose markers come later.
    pub require_stable: bool,
    /// The answer, or nothing for "no offset".
    pub offset: Option<u64>,
    /// Before the request.
    pub began: Time,
    /// After the answer.
    pub ended: Time,
}

/// A whole partition under `read_committed`, once faults are healed and transactions settled.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct FinalRead {
    /// The partition read.
    pub partition: String,
    /// In the order given.
    pub records: Vec<Record>,
    /// After the last record was given.
    pub ended: Time,
}
