"""Judges what readers saw against what writers were told."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import Enum, auto

from harness.client import Place, Record


class Outcome(Enum):
    ACKNOWLEDGED = auto()
    """Sent, and committed if it is a transaction."""
    UNKNOWN = auto()
    """The send or the commit failed, so it may or may not have happened."""
    ABORTED = auto()
    """A transaction whose commit was never asked for."""


@dataclass
class Write:
    """One send or one transaction. No two records of a history have the same value."""

    writer: str
    values: list[str]
    is_transaction: bool
    outcome: Outcome
    places: list[Place] = field(default_factory=list)


class Anomaly(Enum):
    LOST = auto()
    DUPLICATED = auto()
    MOVED = auto()
    """A record is not at the offset that its writer was given."""
    REORDERED = auto()
    TORN = auto()
    ABORTED_READ = auto()
    NEVER_WRITTEN = auto()
    DIVERGED = auto()
    """A reader that followed along did not see exactly the final log."""


def anomalies(
    writes: list[Write], log: list[Record], followers: dict[str, list[Record]]
) -> dict[Anomaly, object]:
    """An example of each anomaly, given the final `read_committed` log in offset order."""
    return dict([*_in_log(writes, log), *_of_writes(writes, log), *_of_followers(log, followers)])


def _in_log(writes: list[Write], log: list[Record]) -> Iterator[tuple[Anomaly, object]]:
    sent = [(value, write) for write in writes for value in write.values]
    origins = {value: (rank, write) for rank, (value, write) in enumerate(sent)}
    seen: Counter[str] = Counter()
    latest_ranks: dict[tuple[str, int], int] = {}
    for record in log:
        if record.value not in origins:
            yield Anomaly.NEVER_WRITTEN, record
            continue
        rank, write = origins[record.value]
        seen[record.value] += 1
        if seen[record.value] > 1:
            yield Anomaly.DUPLICATED, record
        elif write.outcome is Outcome.ABORTED:
            yield Anomaly.ABORTED_READ, record
        elif write.outcome is Outcome.ACKNOWLEDGED:
            if rank < latest_ranks.get((write.writer, record.partition), 0):
                yield Anomaly.REORDERED, record
            latest_ranks[write.writer, record.partition] = rank


def _of_writes(writes: list[Write], log: list[Record]) -> Iterator[tuple[Anomaly, object]]:
    first_places = {record.value: (record.partition, record.offset) for record in reversed(log)}
    for write in writes:
        missing = [value for value in write.values if value not in first_places]
        if missing and write.outcome is Outcome.ACKNOWLEDGED:
            yield Anomaly.LOST, missing[0]
        if write.is_transaction and 0 < len(missing) < len(write.values):
            yield Anomaly.TORN, missing[0]
        for value, place in zip(write.values, write.places, strict=False):
            if first_places.get(value, place) != place:
                yield Anomaly.MOVED, (value, place, first_places[value])


def _of_followers(
    log: list[Record], followers: dict[str, list[Record]]
) -> Iterator[tuple[Anomaly, object]]:
    expected = sorted(log, key=lambda record: record.partition)
    for name, records in followers.items():
        seen = sorted(records, key=lambda record: record.partition)
        if seen != expected:
            pairs = zip([*seen, None], [*expected, None], strict=False)
            yield Anomaly.DIVERGED, (name, next(pair for pair in pairs if pair[0] != pair[1]))
