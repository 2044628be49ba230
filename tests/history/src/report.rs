//! What the checks found.

use std::fmt;

const MAX_EXAMPLES_PER_KIND: usize = 5;

/// A way for a history to be wrong. Offset gaps and interleaved transactions are not among them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    /// The final read lacks a value that was read before, or one that was acknowledged though the
    /// log has been read as far as its offset.
    LostWrite,
    /// The final read stops short of an acknowledged value.
    Unseen,
    /// One send was read at two offsets.
    Duplicate,
    /// Sends or reads disagree about the value at an offset, or about where a value is.
    InconsistentOffset,
    /// A value or an offset was read from a failed request, or from an aborted or open transaction.
    AbortedRead,
    /// A consumer passed over a value that its isolation level gives it.
    Skip,
    /// A consumer's offsets repeated or fell without a seek or a reassignment.
    NonMonotonicPoll,
    /// A producer's later send to a partition got a lower offset.
    NonMonotonicSend,
    /// Only some of a transaction's sends and offset commits took effect.
    TornTransaction,
    /// A fetch returned an older commit than one already acknowledged or fetched.
    CommittedOffsetRegress,
    /// A value was read that nobody sent, or an offset fetched that nobody had committed.
    NeverWritten,
    /// The test recorded something impossible, such as two sends of one value.
    MalformedHistory,
}

impl fmt::Display for Kind {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::LostWrite => "lost write",
            Self::Unseen => "unseen",
            Self::Duplicate => "duplicate",
            Self::InconsistentOffset => "inconsistent offset",
            Self::AbortedRead => "aborted read",
            Self::Skip => "skip",
            Self::NonMonotonicPoll => "non-monotonic poll",
            Self::NonMonotonicSend => "non-monotonic send",
            Self::TornTransaction => "torn transaction",
            Self::CommittedOffsetRegress => "committed offset regress",
            Self::NeverWritten => "never written",
            Self::MalformedHistory => "malformed history",
        })
    }
}

/// One thing that should not have happened.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Anomaly {
    /// Which check it fails.
    pub kind: Kind,
    /// The processes, values and offsets involved.
    pub detail: String,
}

/// How much a history holds. An empty one has no anomalies, so tests should look at this too.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Totals {
    /// Sends, whatever their outcome.
    pub sends: usize,
    /// Sends that were acknowledged, and whose transaction's commit was too, if they had one.
    pub acknowledged_sends: usize,
    /// Transactions, however they ended.
    pub transactions: usize,
    /// Transactions whose commit was acknowledged.
    pub committed_transactions: usize,
    /// Records that polls returned.
    pub polled_records: usize,
    /// Offset commits, whatever their outcome.
    pub offset_commits: usize,
    /// Offset fetches that were answered.
    pub offset_fetches: usize,
    /// Records in the final read.
    pub final_records: usize,
}

/// The verdict on a history. It displays as its totals and a few examples of each kind of anomaly.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Report {
    /// Ordered by kind, and the same whenever the history is.
    pub anomalies: Vec<Anomaly>,
    /// How much was checked.
    pub totals: Totals,
}

impl Report {
    /// Whether no check found anything.
    pub fn is_clean(&self) -> bool {
        self.anomalies.is_empty()
    }

    /// The kinds found, each once.
    pub fn kinds(&self) -> Vec<Kind> {
        self.by_kind().map(|anomalies| anomalies[0].kind).collect()
    }

    pub(crate) fn add(&mut self, kind: Kind, detail: String) {
        self.anomalies.push(Anomaly { kind, detail });
    }

    fn by_kind(&self) -> impl Iterator<Item = &[Anomaly]> {
        self.anomalies.chunk_by(|one, next| one.kind == next.kind)
    }
}

impl fmt::Display for Totals {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            formatter,
            "{} of {} sends acknowledged, {} of {} transactions committed, {} records polled, \
             {} offset commits, {} offset fetches, {} records in the final read",
            self.acknowledged_sends,
            self.sends,
            self.committed_transactions,
            self.transactions,
            self.polled_records,
            self.offset_commits,
            self.offset_fetches,
            self.final_records,
        )
    }
}

impl fmt::Display for Report {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}", self.totals)?;
        for anomalies in self.by_kind() {
            write!(formatter, "\n{}: {}", anomalies[0].kind, anomalies.len())?;
            for anomaly in anomalies.iter().take(MAX_EXAMPLES_PER_KIND) {
                write!(formatter, "\n  {}", anomaly.detail)?;
            }
        }
        Ok(())
    }
}
