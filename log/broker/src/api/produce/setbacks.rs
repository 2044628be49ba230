//! Keeps a passing refusal from looking like a gap in a producer's sequence.
//!
//! If a partition takes writes again between two pipelined batches, the second is out of order.
//! Told so, librdkafka numbers its unanswered batches anew, and duplicates any that had landed.

use millstream_protocol::ErrorCode;
use parking_lot::Mutex;

/// Longer than it takes to read the batches behind a refused one.
const MEMORY_MS: i64 = 5000;

/// When one connection was last refused for a reason that passes, and with which code.
#[derive(Default)]
pub(crate) struct Setbacks(Mutex<Option<(i64, ErrorCode)>>);

impl Setbacks {
    /// The code to answer with in place of `code`.
    pub(super) fn explain(&self, code: ErrorCode, now_ms: i64) -> ErrorCode {
        let mut last = self.0.lock();
        match (code, *last) {
            (ErrorCode::NOT_LEADER_OR_FOLLOWER | ErrorCode::NOT_ENOUGH_REPLICAS, _) => {
                last.insert((now_ms, code)).1
            }
            (ErrorCode::OUT_OF_ORDER_SEQUENCE_NUMBER, Some((at_ms, cause)))
                if now_ms - at_ms < MEMORY_MS =>
            {
                cause
            }
            _ => code,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_gap_just_after_a_refusal_is_put_down_to_that() {
        let (gap, moved) =
            (ErrorCode::OUT_OF_ORDER_SEQUENCE_NUMBER, ErrorCode::NOT_LEADER_OR_FOLLOWER);
        let setbacks = Setbacks::default();
        let answers = [(gap, 0), (moved, 10), (gap, 20), (gap, 10 + MEMORY_MS)];
        assert_eq!(answers.map(|(code, ms)| setbacks.explain(code, ms)), [gap, moved, moved, gap]);
    }
}
