use millstream_history::Isolation::{ReadCommitted, ReadUncommitted};
use millstream_history::{History, Kind, OpenTransaction, Process};

use crate::{assert_finds, start};

/// A transaction that has written to two partitions and moved a group's offset from 5 to 6.
fn written() -> (History, OpenTransaction, Process) {
    let (history, writer, reader) = start();
    writer.commit_offset("group", "input", 5).succeeded();
    let transaction = writer.begin();
    transaction.send("a", 10).succeeded(0);
    transaction.send("b", 11).succeeded(0);
    transaction.commit_offset("group", "input", 6).succeeded();
    (history, transaction, reader)
}

/// Ends a history with each of the transaction's three effects there or not.
fn finish(history: &History, [first, second, offset]: [bool; 3]) {
    history.final_read("a", first.then_some((0, 10)));
    history.final_read("b", second.then_some((0, 11)));
    let fetch = history.process("last").fetch_stable_offset("group", "input");
    fetch.returned(Some(5 + u64::from(offset)));
}

#[test]
fn an_unknown_commit_takes_effect_wholly_or_not_at_all() {
    for bits in 0..8 {
        let (history, transaction, _) = written();
        drop(transaction.commit());
        finish(&history, [1, 2, 4].map(|bit| bits & bit != 0));
        match bits {
            0 | 7 => assert_finds(&history, &[]),
            _ => assert_finds(&history, &[Kind::TornTransaction]),
        }
    }
}

#[test]
fn an_acknowledged_commit_takes_effect_wholly() {
    use Kind::{CommittedOffsetRegress, TornTransaction, Unseen};
    let cases: [(_, &[Kind]); 4] = [
        ([true; 3], &[]),
        ([true, false, true], &[Unseen, TornTransaction]),
        ([true, true, false], &[TornTransaction, CommittedOffsetRegress]),
        ([false; 3], &[Unseen, CommittedOffsetRegress]),
    ];
    for (effects, expected) in cases {
        let (history, transaction, _) = written();
        transaction.commit().succeeded();
        finish(&history, effects);
        assert_finds(&history, expected);
    }
}

#[test]
fn an_aborted_refused_or_open_transaction_has_no_effect() {
    let refuse = |transaction: OpenTransaction| transaction.commit().failed();
    let cases: [(_, &[Kind]); 3] = [
        ([false; 3], &[]),
        ([true; 3], &[Kind::AbortedRead]),
        ([false, false, true], &[Kind::AbortedRead]),
    ];
    for end in [OpenTransaction::abort, refuse, drop] {
        for (effects, expected) in cases {
            let (history, transaction, _) = written();
            end(transaction);
            finish(&history, effects);
            assert_finds(&history, expected);
        }
    }
}

#[test]
fn only_read_uncommitted_is_given_a_value_before_its_commit_is_asked_for() {
    let cases: [(_, &[Kind]); 2] = [(ReadUncommitted, &[]), (ReadCommitted, &[Kind::AbortedRead])];
    for (isolation, expected) in cases {
        let (history, transaction, reader) = written();
        reader.polled(isolation, "a", [(0, 10)]);
        transaction.commit().succeeded();
        finish(&history, [true; 3]);
        assert_finds(&history, expected);
    }
}

#[test]
fn an_offset_must_not_be_fetched_before_its_commit_is_asked_for() {
    let (history, transaction, reader) = written();
    reader.fetch_offset("group", "input").returned(Some(6));
    transaction.commit().succeeded();
    finish(&history, [true; 3]);
    assert_finds(&history, &[Kind::AbortedRead]);
}

#[test]
fn effects_may_come_before_the_acknowledgement_and_markers_after_it() {
    let (history, transaction, reader) = written();
    let commit = transaction.commit();
    reader.polled(ReadCommitted, "a", [(0, 10)]);
    commit.succeeded();
    reader.fetch_offset("group", "input").returned(Some(5));
    finish(&history, [true; 3]);
    assert_finds(&history, &[]);
}

#[test]
fn an_offset_that_a_retry_commits_again_does_not_tear_the_first_attempt() {
    let (history, transaction, retrier) = written();
    drop(transaction.commit());
    let retry = retrier.begin();
    retry.commit_offset("group", "input", 6).succeeded();
    retry.commit().succeeded();
    finish(&history, [false, false, true]);
    assert_finds(&history, &[]);
}

#[test]
fn transactions_may_interleave() {
    let (history, writer, reader) = start();
    let (one, other) = (writer.begin(), history.process("other").begin());
    one.send("a", 10).succeeded(0);
    other.send("a", 11).succeeded(1);
    one.send("a", 12).succeeded(2);
    other.commit().succeeded();
    one.commit().succeeded();
    let log = [(0, 10), (1, 11), (2, 12)];
    reader.polled(ReadCommitted, "a", log);
    history.final_read("a", log);
    assert_finds(&history, &[]);
}
