use millstream_history::{Kind, Pending, Process};

use crate::{assert_finds, start};

fn commit(process: &Process, offset: u64) -> Pending {
    process.commit_offset("group", "a", offset)
}

fn fetch(process: &Process, answer: impl Into<Option<u64>>) {
    process.fetch_offset("group", "a").returned(answer.into());
}

#[test]
fn a_fetch_must_not_return_less_than_the_last_acknowledged_commit() {
    for stale in [None, Some(5)] {
        let (history, writer, reader) = start();
        commit(&writer, 5).succeeded();
        commit(&writer, 6).succeeded();
        fetch(&reader, stale);
        assert_finds(&history, &[Kind::CommittedOffsetRegress]);
    }
}

#[test]
fn a_fetch_must_not_go_back_on_an_earlier_fetch() {
    let (history, writer, reader) = start();
    commit(&writer, 5).succeeded();
    drop(commit(&writer, 6));
    fetch(&reader, 6);
    fetch(&reader, 5);
    assert_finds(&history, &[Kind::CommittedOffsetRegress]);
}

#[test]
fn a_group_may_rewind_and_repeat_itself() {
    let (history, writer, reader) = start();
    fetch(&reader, None);
    for offset in [5, 6, 5, 5, 2] {
        commit(&writer, offset).succeeded();
        fetch(&reader, offset);
    }
    assert_finds(&history, &[]);
    fetch(&reader, 6);
    assert_finds(&history, &[Kind::CommittedOffsetRegress]);
}

#[test]
fn overlapping_operations_take_effect_in_either_order() {
    for answer in [5, 6] {
        let (history, writer, reader) = start();
        let early = reader.fetch_offset("group", "a");
        let slow = commit(&writer, 5);
        commit(&reader, 6).succeeded();
        slow.succeeded();
        early.returned(None);
        fetch(&reader, answer);
        assert_finds(&history, &[]);
    }
}

#[test]
fn an_unknown_commit_may_take_effect_late() {
    let (history, writer, reader) = start();
    drop(commit(&writer, 5));
    commit(&writer, 6).succeeded();
    fetch(&reader, 6);
    fetch(&reader, 5);
    assert_finds(&history, &[]);
}

#[test]
fn groups_and_partitions_are_separate() {
    let (history, writer, reader) = start();
    commit(&writer, 5).succeeded();
    reader.fetch_offset("other", "a").returned(None);
    reader.fetch_offset("group", "b").returned(None);
    assert_finds(&history, &[]);
}

#[test]
fn a_failed_commit_must_not_be_fetched() {
    let (history, writer, reader) = start();
    commit(&writer, 5).failed();
    fetch(&reader, 5);
    assert_finds(&history, &[Kind::AbortedRead]);
}

#[test]
fn an_offset_must_not_be_fetched_before_anybody_commits_it() {
    let (history, writer, reader) = start();
    fetch(&reader, 5);
    commit(&writer, 5).succeeded();
    assert_finds(&history, &[Kind::NeverWritten]);
}
