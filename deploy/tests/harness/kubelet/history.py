"""What has happened to pods, and what they printed. It outlasts them."""

import time
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from harness.kubelet.mirror import Key
from harness.machine import new_directory

Change = Literal["waiting", "started", "ready", "unready", "stopping", "stopped"]


@dataclass(frozen=True)
class Event:
    time: float
    """By `time.monotonic`."""
    pod: str
    uid: str
    change: Change
    detail: str

    def __str__(self) -> str:
        return f"{self.time:.2f} {self.pod} {self.uid[:8]} {self.change} {self.detail}"


def most_down_at_once(events: list[Event]) -> int:
    down, most = set(), 0
    for event in events:
        if event.change in ("stopping", "stopped"):
            down.add(event.pod)
        elif event.change == "ready":
            down.discard(event.pod)
        most = max(most, len(down))
    return most


class History:
    def __init__(self) -> None:
        self._events: list[tuple[str, Event]] = []
        self._logs = new_directory("logs")

    def note(self, key: Key, uid: str, change: Change, detail: str = "") -> None:
        self._events.append((key[0], Event(time.monotonic(), key[1], uid, change, detail)))

    def events(self, namespace: str) -> list[Event]:
        return [event for where, event in self._events if where == namespace]

    def log_file(self, key: Key) -> Path:
        path = self._logs.joinpath(*key)
        path.parent.mkdir(exist_ok=True)
        path.touch()
        return path

    def logs(self, namespace: str) -> dict[str, str]:
        files = sorted(self._logs.glob(f"{namespace}/*"))
        return {path.name: path.read_text(errors="replace") for path in files}
