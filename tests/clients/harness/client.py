"""What the tests ask of a client library."""

import time
from dataclasses import dataclass, field
from typing import Literal, Protocol

GroupProtocol = Literal["eager", "cooperative", "consumer"]
"""The classic protocol's two ways to rebalance, and KIP-848."""

Place = tuple[int, int]
"""A partition and an offset."""

BY_KEY = -1
POLL_SECONDS = 0.05
HEARTBEAT_MS = 200
_NOW_MS = int(time.time() * 1000)


class ClientError(Exception):
    """A library's own error, as text."""


@dataclass(frozen=True)
class Record:
    value: str | None
    partition: int = 0
    key: str | None = None
    headers: tuple[tuple[str, str], ...] = ()
    timestamp: int = _NOW_MS
    offset: int = -1


@dataclass(frozen=True)
class Reading:
    """How to read a topic: in a group, or else its first `count` partitions from the beginning."""

    topic: str
    count: int = 1
    group: str | None = None
    protocol: GroupProtocol = "eager"
    instance_id: str | None = None
    uncommitted: bool = False


@dataclass(frozen=True)
class Copy:
    """One transaction that copies `count` records and commits the group's offsets with them."""

    topic: str
    target: str
    group: str
    transactional_id: str
    count: int
    commit: bool


@dataclass
class Polled:
    records: list[Record] = field(default_factory=list)
    assigned: set[int] = field(default_factory=set)
    revocations: int = 0
    """How many partitions the group has taken from this member so far."""


class Producer(Protocol):
    def send(self, topic: str, records: list[Record]) -> list[Place]:
        """Returns once every record is acknowledged."""

    def begin(self) -> None: ...
    def commit(self) -> None: ...
    def abort(self) -> None: ...
    def close(self) -> None: ...


class Consumer(Protocol):
    def poll(self) -> Polled: ...
    def commit(self) -> None: ...
    def close(self) -> None: ...


class Client(Protocol):
    def producer(self, compression: str = "none", transactional_id: str | None = None) -> Producer:
        """An idempotent producer. One with an id has fenced its predecessors on return."""

    def consumer(self, reading: Reading) -> Consumer: ...
    def copy(self, copy: Copy) -> None: ...
    def create_topic(self, topic: str, count: int, configs: dict[str, str]) -> None: ...
    def topics(self) -> dict[str, int]:
        """Every topic's number of partitions."""

    def grow_topic(self, topic: str, count: int) -> None: ...
    def set_configs(self, topic: str, configs: dict[str, str]) -> None: ...
    def overrides(self, topic: str) -> dict[str, str]:
        """The configs that are set on the topic itself."""

    def trim(self, topic: str, count: int) -> None:
        """Deletes the first `count` records of partition 0."""

    def delete_topic(self, topic: str) -> None: ...
    def groups(self) -> list[str]: ...
    def member_count(self, group: str) -> int: ...
    def group_offsets(self, group: str) -> dict[int, int]: ...
    def delete_group(self, group: str) -> None: ...
    def close(self) -> None: ...


def to_bytes(text: str | None) -> bytes | None:
    return None if text is None else text.encode()


def to_text(data: bytes | None) -> str | None:
    return None if data is None else data.decode()
