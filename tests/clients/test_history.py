"""The history check finds each anomaly that is planted, and nothing else."""

import pytest

from harness.client import Record
from harness.history import Anomaly, Outcome, Write, anomalies

WRITES = [
    Write("plain", ["a", "b"], False, Outcome.ACKNOWLEDGED),
    Write("plain", ["c", "d"], False, Outcome.UNKNOWN),
    Write("atomic", ["e", "f"], True, Outcome.ACKNOWLEDGED),
    Write("atomic", ["g", "h"], True, Outcome.UNKNOWN),
    Write("atomic", ["x", "y"], True, Outcome.ABORTED),
]


def log_of(values: str) -> list[Record]:
    return [Record(value, offset=offset) for offset, value in enumerate(values)]


@pytest.mark.parametrize(
    ("log", "expected"),
    [
        ("abef", set()),
        ("aebcfdgh", set()),
        ("abcef", set()),
        ("aef", {Anomaly.LOST}),
        ("ab", {Anomaly.LOST}),
        ("abe", {Anomaly.LOST, Anomaly.TORN}),
        ("abefh", {Anomaly.TORN}),
        ("ababef", {Anomaly.DUPLICATED}),
        ("abccef", {Anomaly.DUPLICATED}),
        ("baef", {Anomaly.REORDERED}),
        ("abefxy", {Anomaly.ABORTED_READ}),
        ("abefz", {Anomaly.NEVER_WRITTEN}),
    ],
)
def test_judges_the_final_log(log: str, expected: set[Anomaly]) -> None:
    assert set(anomalies(WRITES, log_of(log), {"follower": log_of(log)})) == expected


@pytest.mark.parametrize("seen", ["abe", "abeff", "abefgh", "aebf"])
def test_finds_a_follower_that_saw_something_else(seen: str) -> None:
    assert set(anomalies(WRITES, log_of("abef"), {"follower": log_of(seen)})) == {Anomaly.DIVERGED}


def test_finds_a_record_away_from_its_acknowledged_offset() -> None:
    writes = [Write("plain", ["a", "b"], False, Outcome.ACKNOWLEDGED, [(0, 0), (0, 2)])]
    assert set(anomalies(writes, log_of("ab"), {})) == {Anomaly.MOVED}
