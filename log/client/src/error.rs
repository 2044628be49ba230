//! The client's one error type.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use millstream_protocol::{ErrorCode, Offset};

/// The result of a client call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, for deciding what to do about it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// No broker answers.
    Unavailable,
    /// The cluster answers, but did not do what was asked in time.
    TimedOut,
    /// The topic, partition, group, transaction or node does not exist, or no longer does.
    NotFound,
    /// The topic exists already, or the node is a voter already.
    AlreadyExists,
    /// The offset is not in the partition. See [`Error::available_offsets`].
    OutOfRange,
    /// A record or batch is over a size limit.
    LimitExceeded,
    /// An argument, a setting or the order of calls is wrong.
    Invalid,
    /// The login or a certificate is refused, or no ACL allows this.
    Unauthorized,
    /// The broker is too old for this.
    Unsupported,
    /// Data is damaged, or a response makes no sense.
    Corrupt,
    /// The broker's disk is full or failing. If it was a sync that failed, the write may survive.
    Storage,
    /// The group has moved on without this member, which no longer owns its partitions.
    NotMember,
    /// A successor has taken over this producer or static member, or the producer's transaction
    /// timed out. Only a new one can go on.
    Fenced,
    /// The transaction cannot commit. After aborting it, the producer can begin another.
    MustAbort,
    /// The write or commit may or may not have happened. Retry a commit; never abort it.
    OutcomeUnknown,
    /// The task behind the handle has stopped, as when its runtime shuts down.
    Closed,
    /// The broker refused for another reason. See [`Error::code`].
    Refused,
}

/// A failure with its kind, and a message that includes its causes. Cheap to clone.
#[derive(Clone)]
pub struct Error(Arc<Details>);

#[derive(Clone)]
struct Details {
    kind: ErrorKind,
    root_kind: ErrorKind,
    message: String,
    code: Option<ErrorCode>,
    available_offsets: Option<Range<Offset>>,
    retriable: bool,
}

impl Error {
    /// An error that is not retried. Assignors fail with one.
    #[doc(hidden)]
    pub fn new(kind: ErrorKind, message: impl fmt::Display) -> Self {
        crate::stream_error::keep_kinds_when_boxed();
        Self(Arc::new(Details {
            kind,
            root_kind: kind,
            message: message.to_string(),
            code: None,
            available_offsets: None,
            retriable: false,
        }))
    }

    /// What went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The kind of the first cause: why a transaction must abort, say, or an outcome is unknown.
    pub fn root_kind(&self) -> ErrorKind {
        self.0.root_kind
    }

    /// The broker's error code, if a broker's answer is the cause.
    pub fn code(&self) -> Option<ErrorCode> {
        self.0.code
    }

    /// The partition's earliest and latest offsets, for [`ErrorKind::OutOfRange`] in a read.
    pub fn available_offsets(&self) -> Option<Range<Offset>> {
        self.0.available_offsets.clone()
    }

    pub(crate) fn invalid(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Invalid, message)
    }

    pub(crate) fn closed(what: &str) -> Self {
        Self::new(ErrorKind::Closed, format_args!("the {what} has stopped"))
    }

    pub(crate) fn unanswered(subject: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Corrupt, format_args!("the broker's response leaves out {subject}"))
    }

    /// A failure that a later attempt may not meet.
    pub(crate) fn transient(kind: ErrorKind, message: impl fmt::Display) -> Self {
        Self::new(kind, message).edit(|details| details.retriable = true)
    }

    pub(crate) fn out_of_range(message: impl fmt::Display, available: Range<Offset>) -> Self {
        Self::new(ErrorKind::OutOfRange, message).edit(|details| {
            details.code = Some(ErrorCode::OFFSET_OUT_OF_RANGE);
            details.available_offsets = Some(available);
        })
    }

    pub(crate) fn from_code(code: ErrorCode, detail: Option<&str>) -> Self {
        let (kind, meaning) = classify(code);
        let message = match detail.filter(|detail| !detail.is_empty()).or(meaning) {
            Some(detail) => format!("{} ({code})", detail.trim_end_matches('.')),
            None => format!("the broker answered {code}"),
        };
        let advice = match code {
            ErrorCode::INVALID_TIMESTAMP => {
                "; raise the topic's message.timestamp.after.max.ms or \
                 message.timestamp.before.max.ms"
            }
            _ => "",
        };
        Self::new(kind, message + advice).edit(|details| {
            details.code = Some(code);
            details.retriable = code.is_retriable() || code == ErrorCode::CONCURRENT_TRANSACTIONS;
        })
    }

    pub(crate) fn is_retriable(&self) -> bool {
        self.0.retriable
    }

    pub(crate) fn context(self, context: impl fmt::Display) -> Self {
        self.edit(|details| details.message = format!("{context}: {}", details.message))
    }

    /// Makes this the cause of a final error of another kind.
    pub(crate) fn leading_to(self, kind: ErrorKind, consequence: impl fmt::Display) -> Self {
        self.context(consequence).edit(|details| (details.kind, details.retriable) = (kind, false))
    }

    pub(crate) fn permanent(self) -> Self {
        self.edit(|details| details.retriable = false)
    }

    /// For answers from metadata: a leader that lacks a topic may be behind, but metadata is not.
    pub(crate) fn final_if_missing(self) -> Self {
        if self.kind() == ErrorKind::NotFound { self.permanent() } else { self }
    }

    fn edit(mut self, edit: impl FnOnce(&mut Details)) -> Self {
        edit(Arc::make_mut(&mut self.0));
        self
    }
}

/// Turns a code in a response, with the broker's message if any, into a result about `subject`.
pub(crate) fn check(
    code: ErrorCode,
    detail: Option<&str>,
    subject: impl fmt::Display,
) -> Result<()> {
    if code.is_ok() { Ok(()) } else { Err(Error::from_code(code, detail).context(subject)) }
}

/// The gravest of the failures among a response's partitions: a final one before a retriable one.
pub(crate) fn check_all<S: fmt::Display>(
    codes: impl IntoIterator<Item = (S, ErrorCode)>,
) -> Result<()> {
    let gravest = codes
        .into_iter()
        .filter(|(_, code)| code.is_error())
        .min_by_key(|(_, code)| (*code == ErrorCode::OPERATION_NOT_ATTEMPTED, code.is_retriable()));
    gravest.map_or(Ok(()), |(subject, code)| check(code, None, subject))
}

fn classify(code: ErrorCode) -> (ErrorKind, Option<&'static str>) {
    use {ErrorCode as Code, ErrorKind as Kind};
    let (kind, meaning) = match code {
        Code::UNKNOWN_TOPIC_OR_PARTITION
        | Code::UNKNOWN_TOPIC_ID
        | Code::GROUP_ID_NOT_FOUND
        | Code::TRANSACTIONAL_ID_NOT_FOUND => (Kind::NotFound, "it does not exist"),
        Code::BROKER_ID_NOT_REGISTERED => (Kind::NotFound, "the cluster has no such node"),
        Code::VOTER_NOT_FOUND => (Kind::NotFound, "it is not a voter"),
        Code::DUPLICATE_VOTER => (Kind::AlreadyExists, "it is a voter already"),
        Code::TOPIC_ALREADY_EXISTS => (Kind::AlreadyExists, "it exists already"),
        Code::OFFSET_OUT_OF_RANGE => (Kind::OutOfRange, "the offset is out of range"),
        Code::MESSAGE_TOO_LARGE | Code::RECORD_LIST_TOO_LARGE => {
            (Kind::LimitExceeded, "the batch is larger than the topic's max.message.bytes")
        }
        Code::OFFSET_METADATA_TOO_LARGE | Code::INVALID_COMMIT_OFFSET_SIZE => {
            (Kind::LimitExceeded, "the offsets' metadata is over the broker's limit")
        }
        Code::INVALID_TOPIC_EXCEPTION => (
            Kind::Invalid,
            "a topic's name takes 1 to 249 letters, digits, dots, dashes and underscores",
        ),
        Code::INVALID_SESSION_TIMEOUT | Code::INVALID_TRANSACTION_TIMEOUT => {
            (Kind::Invalid, "the timeout is outside the range that the broker allows")
        }
        Code::INCONSISTENT_GROUP_PROTOCOL => {
            (Kind::Invalid, "its other members use another assignor")
        }
        Code::INVALID_PARTITIONS
        | Code::INVALID_REPLICATION_FACTOR
        | Code::INVALID_REPLICA_ASSIGNMENT
        | Code::INVALID_CONFIG
        | Code::INVALID_GROUP_ID
        | Code::INVALID_RECORD
        | Code::INVALID_TIMESTAMP
        | Code::INVALID_REQUEST => return (Kind::Invalid, None),
        Code::TOPIC_AUTHORIZATION_FAILED
        | Code::GROUP_AUTHORIZATION_FAILED
        | Code::CLUSTER_AUTHORIZATION_FAILED
        | Code::TRANSACTIONAL_ID_AUTHORIZATION_FAILED => {
            (Kind::Unauthorized, "no ACL allows it; see `millstream acl`")
        }
        Code::SASL_AUTHENTICATION_FAILED
        | Code::UNSUPPORTED_SASL_MECHANISM
        | Code::ILLEGAL_SASL_STATE => (Kind::Unauthorized, "the login is refused"),
        Code::SECURITY_DISABLED => (Kind::Unsupported, "the cluster has ACLs off"),
        Code::RESOURCE_NOT_FOUND => (Kind::NotFound, "it does not exist"),
        Code::UNACCEPTABLE_CREDENTIAL => return (Kind::Invalid, None),
        Code::UNSUPPORTED_VERSION => return (Kind::Unsupported, None),
        Code::CORRUPT_MESSAGE => (Kind::Corrupt, "the broker found a damaged batch"),
        Code::KAFKA_STORAGE_ERROR => (Kind::Storage, "the broker's disk is full or failing"),
        Code::UNKNOWN_MEMBER_ID | Code::ILLEGAL_GENERATION | Code::REBALANCE_IN_PROGRESS => {
            (Kind::NotMember, "the group has rebalanced without this member")
        }
        Code::FENCED_INSTANCE_ID => (Kind::Fenced, "another member has the same instance id"),
        Code::PRODUCER_FENCED | Code::INVALID_PRODUCER_EPOCH => (
            Kind::Fenced,
            "the transaction timed out, or a newer producer has the same transactional id",
        ),
        Code::INVALID_PRODUCER_ID_MAPPING => (Kind::Fenced, "the transactional id has expired"),
        Code::NON_EMPTY_GROUP => (Kind::Refused, "it still has members; stop them first"),
        Code::UNSTABLE_OFFSET_COMMIT => (Kind::Refused, "an open transaction holds its offset"),
        Code::NOT_ENOUGH_REPLICAS | Code::NOT_ENOUGH_REPLICAS_AFTER_APPEND => (
            Kind::Refused,
            "fewer replicas are in sync than min.insync.replicas; start the brokers that are down",
        ),
        Code::NOT_CONTROLLER => (Kind::Refused, "no controller takes the request"),
        Code::PREFERRED_LEADER_NOT_AVAILABLE => {
            (Kind::Refused, "its preferred leader is down or not in sync")
        }
        Code::ELIGIBLE_LEADERS_NOT_AVAILABLE => (Kind::Refused, "none of its replicas can lead"),
        Code::REQUEST_TIMED_OUT => return (Kind::TimedOut, None),
        _ => return (Kind::Refused, None),
    };
    (kind, Some(meaning))
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.message)
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {}", self.0.kind, self.0.message)
    }
}

impl std::error::Error for Error {}
