"""Waiting for a condition, with a deadline that only a fault reaches."""

import time
from collections.abc import Callable, Iterator
from contextlib import closing

from harness.client import Client, Reading, Record

DEADLINE_SECONDS = 120
_PAUSE_SECONDS = 0.01


def attempts(goal: str) -> Iterator[None]:
    """Yields until the caller leaves its loop, and fails if that takes too long."""
    deadline = time.monotonic() + DEADLINE_SECONDS
    while time.monotonic() < deadline:
        yield
        time.sleep(_PAUSE_SECONDS)
    raise TimeoutError(f"gave up waiting for {goal}")


def wait_for(goal: str, is_reached: Callable[[], object]) -> None:
    any(is_reached() for _ in attempts(goal))


def read(client: Client, reading: Reading, count: int) -> list[Record]:
    """Reads at least `count` records, and sorts them by partition alone."""
    records: list[Record] = []
    with closing(client.consumer(reading)) as consumer:
        for _ in attempts(f"{count} records of {reading.topic}"):
            records += consumer.poll().records
            if len(records) >= count:
                break
    return sorted(records, key=lambda record: record.partition)


def values(records: list[Record]) -> list[str | None]:
    return [record.value for record in records]
