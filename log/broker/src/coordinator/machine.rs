//! What the group and transaction coordinators have in common as state machines.

use millstream_cluster::versioned::FormatError;
use millstream_protocol::Offset;

use crate::clock::Now;

/// The longest group id, transactional id or member name. Old protocol versions cannot carry much
/// more, and a member id is made longer than the name it begins with.
pub(crate) const MAX_NAME_BYTES: usize = 32_000;

/// Names a request whose answer has to wait for other events.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Ticket(pub u64);

/// What a handler asks of its driver: store the records as one batch and replay them, then give
/// the replies once the records are durable.
pub(crate) struct Effects<M: Machine> {
    pub now: Now,
    pub records: Vec<M::Record>,
    pub replies: Vec<(Ticket, M::Reply)>,
}

impl<M: Machine> Effects<M> {
    pub(crate) fn at(now: Now) -> Self {
        Self { now, records: Vec::new(), replies: Vec::new() }
    }
}

/// A record of a compacted internal topic.
pub(crate) trait StoredRecord: Sized {
    /// The key, and the value unless it is a tombstone.
    fn encode(&self) -> (Vec<u8>, Option<Vec<u8>>);

    fn decode(key: &[u8], value: Option<&[u8]>) -> Result<Self, FormatError>;
}

/// The state of one partition of an internal topic. It has no I/O and no clock.
pub(crate) trait Machine: Sized + Send + 'static {
    type Config: Copy + Send + Sync;
    type Record: StoredRecord;
    type Reply: Send;

    fn new(config: Self::Config) -> Self;

    /// The only way that durable state changes. The record is durable once `through` is.
    fn replay(&mut self, record: Self::Record, through: Offset, now: Now);

    /// Every stored record has been replayed, and requests are about to arrive.
    fn resume(&mut self, _now: Now) {}

    /// A record that a handler asked for could not be stored, and its replies became errors.
    fn abandon(&mut self, _record: Self::Record, _now: Now) {}

    /// When, in steady time, something may next time out.
    fn next_deadline(&self) -> Option<i64>;
}
