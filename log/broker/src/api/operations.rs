//! What a client is told that it may do. There is no authorization, so that is everything.

/// A set of Kafka's ACL operations, with one bit for each operation's code.
#[derive(Clone, Copy)]
pub(super) struct Operations(i32);

const READ: i32 = 1 << 3;
const WRITE: i32 = 1 << 4;
const CREATE: i32 = 1 << 5;
const DELETE: i32 = 1 << 6;
const ALTER: i32 = 1 << 7;
const DESCRIBE: i32 = 1 << 8;
const CLUSTER_ACTION: i32 = 1 << 9;
const CONFIGS: i32 = 1 << 10 | 1 << 11;
const IDEMPOTENT_WRITE: i32 = 1 << 12;
const NOT_ASKED: i32 = i32::MIN;

pub(super) const TOPIC: Operations =
    Operations(READ | WRITE | CREATE | DELETE | ALTER | DESCRIBE | CONFIGS);
pub(super) const GROUP: Operations = Operations(READ | DELETE | DESCRIBE | CONFIGS);
pub(super) const CLUSTER: Operations =
    Operations(CREATE | ALTER | DESCRIBE | CLUSTER_ACTION | CONFIGS | IDEMPOTENT_WRITE);

impl Operations {
    pub(super) fn if_asked(self, is_asked: bool) -> i32 {
        if is_asked { self.0 } else { NOT_ASKED }
    }
}
