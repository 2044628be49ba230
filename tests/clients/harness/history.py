"""Records what clients did and saw, for `check-history`. tests/history defines the format."""

import itertools
import json
import subprocess
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness.client import Record
from harness.programs import CHECK_HISTORY

Operation = dict[str, Any]


@dataclass(frozen=True)
class Verdict:
    anomalies: set[str]
    """Their kinds, such as "lost write"."""
    report: str


class History:
    """The operations on one topic. Record each before attempting it: it starts out unknown."""

    def __init__(self) -> None:
        self._operations: list[Operation] = []
        self._clock = itertools.count()
        self._numbers: dict[str | None, int] = {}

    def now(self) -> int:
        """Greater than every earlier reading, in any thread."""
        return next(self._clock)

    def new_record(self, partition: int, padding: int = 0) -> Record:
        number = self.now()
        value = f"{number} {'.' * padding}"
        self._numbers[value] = number
        return Record(value, partition)

    def number_of(self, record: Record) -> int:
        """When the record was made. A damaged value gets a number that nobody sent."""
        return self._numbers[record.value] if record.value in self._numbers else self.now()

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
        send.update(outcome="succeeded", offset=None if offset is None or offset < 0 else offset)

    def begin(self, process: str) -> Operation:
        return self._add("transaction", process=process, id=self.now(), ending="open")

    def abort(self, transaction: Operation) -> None:
        transaction["ending"] = "aborted"

    def commit(self, transaction: Operation) -> None:
        transaction["ending"] = {"unknown": {"asked": self.now()}}

    def committed(self, transaction: Operation) -> None:
        asked = transaction["ending"]["unknown"]
        transaction["ending"] = {"committed": {**asked, "ended": self.now()}}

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
        commit.update(outcome="succeeded", ended=self.now())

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
        path.write_text("".join(json.dumps(operation) + "\n" for operation in self._operations))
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
        operation = {"type": kind, **fields}
        self._operations.append(operation)
        return operation
