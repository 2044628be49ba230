"""Records what clients did and saw, for `check-history`. tests/history defines the format."""

import json
import subprocess
import threading
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness.client import Record
from harness.programs import CHECK_HISTORY

Operation = dict[str, Any]

_MAX_AUTHORS = 64
_TICKING = threading.Lock()


@dataclass(frozen=True)
class Verdict:
    anomalies: set[str]
    """Their kinds, such as "lost write"."""
    report: str


class History:
    """The operations on one topic. Record each before attempting it: it starts out unknown."""

    def __init__(self, author: int = 0) -> None:
        self._operations: dict[int, Operation] = {}
        self._author = author
        self._latest_tick = 0
        self._branches = 0
        self.on_change: Callable[[Operation], None] = self.merge

    def branch(self) -> "History":
        """An empty history for another process, whose changes are to be merged into this one."""
        self._branches += 1
        assert self._branches < _MAX_AUTHORS
        return History(self._branches)

    def merge(self, operation: Operation) -> None:
        self._operations[operation["serial"]] = operation

    def now(self) -> int:
        """Greater than every earlier reading, in any thread or branch."""
        with _TICKING:
            self._latest_tick = max(time.monotonic_ns(), self._latest_tick + 1)
            return self._latest_tick * _MAX_AUTHORS + self._author

    def new_record(self, partition: int, padding: int = 0) -> Record:
        return Record(_value_of(self.now(), padding), partition)

    def number_of(self, record: Record) -> int:
        """When the record was made. A damaged value gets a number that nobody sent."""
        match (record.value or "").split(" "):
            case [number, padding, _] if number.isdecimal() and padding.isdecimal():
                if record.value == _value_of(int(number), int(padding)):
                    return int(number)
        return self.now()

    def send(self, process: str, record: Record, transaction: Operation | None = None) -> Operation:
        return self._add(
            "send",
            process=process,
            partition=str(record.partition),
            value=self.number_of(record),
            transaction=transaction["id"] if transaction else None,
            outcome="unknown",
        )

    def sent(self, send: Operation, offset: int | None) -> None:
        # A broker may acknowledge a retry without knowing the original's offset.
        known = None if offset is None or offset < 0 else offset
        self._update(send, outcome="succeeded", offset=known)

    def begin(self, process: str) -> Operation:
        return self._add("transaction", process=process, id=self.now(), ending="open")

    def abort(self, transaction: Operation) -> None:
        self._update(transaction, ending="aborted")

    def commit(self, transaction: Operation) -> None:
        self._update(transaction, ending={"unknown": {"asked": self.now()}})

    def committed(self, transaction: Operation) -> None:
        asked = transaction["ending"]["unknown"]
        self._update(transaction, ending={"committed": {**asked, "ended": self.now()}})

    def commit_offset(
        self, group: str, partition: int, offset: int, transaction: Operation | None = None
    ) -> Operation:
        return self._add(
            "offset_commit",
            process=group,
            group=group,
            partition=str(partition),
            offset=offset,
            transaction=transaction["id"] if transaction else None,
            outcome="unknown",
            began=self.now(),
        )

    def committed_offset(self, commit: Operation) -> None:
        self._update(commit, outcome="succeeded", ended=self.now())

    def fetched_offset(self, group: str, partition: int, offset: int, began: int) -> None:
        """The answer to a fetch with `require_stable`, which is negative for "no offset"."""
        self._add(
            "offset_fetch",
            process=group,
            group=group,
            partition=str(partition),
            require_stable=True,
            offset=offset if offset >= 0 else None,
            began=began,
            ended=self.now(),
        )

    def seek(self, process: str, partitions: Iterable[int], offset: int | None) -> None:
        for partition in partitions:
            self._add("seek", process=process, partition=str(partition), offset=offset)

    def polled(self, process: str, records: list[Record], uncommitted: bool = False) -> None:
        isolation = "read_uncommitted" if uncommitted else "read_committed"
        self._add_reads("poll", records, process=process, isolation=isolation)

    def final_read(self, records: list[Record]) -> None:
        self._add_reads("final_read", records)

    def check(self, directory: Path) -> Verdict:
        """Leaves the history in `directory`, to look into when a test fails."""
        path = directory / "history.jsonl"
        with path.open("w") as file:
            for operation in self._operations.values():
                fields = {name: it for name, it in operation.items() if name != "serial"}
                print(json.dumps(fields), file=file)
        ended = subprocess.run([CHECK_HISTORY, path], capture_output=True, text=True, check=False)
        headings = [line for line in ended.stdout.splitlines()[1:] if not line.startswith(" ")]
        assert ended.returncode == (1 if headings else 0), ended.stderr
        return Verdict({line.split(":")[0] for line in headings}, f"{path}: {ended.stdout}")

    def assert_clean(self, directory: Path) -> None:
        verdict = self.check(directory)
        print(verdict.report)
        assert not verdict.anomalies, verdict.report

    def _add_reads(self, kind: str, records: list[Record], **fields: object) -> None:
        by_partition: dict[int, list[tuple[int, int]]] = {}
        for record in records:
            pair = (record.offset, self.number_of(record))
            by_partition.setdefault(record.partition, []).append(pair)
        for partition, pairs in by_partition.items():
            self._add(kind, partition=str(partition), records=pairs, ended=self.now(), **fields)

    def _add(self, kind: str, **fields: object) -> Operation:
        return self._update({"type": kind, "serial": self.now()}, **fields)

    def _update(self, operation: Operation, **fields: object) -> Operation:
        operation.update(fields)
        self.on_change(operation)
        return operation


def _value_of(number: int, padding: int) -> str:
    return f"{number} {padding} {'.' * padding}"
