"""A pod's status, as a kubelet reports it."""

from dataclasses import dataclass, field
from datetime import UTC, datetime

from harness.api import Json


class CannotStartError(Exception):
    def __init__(self, message: str, reason: str = "CreateContainerConfigError") -> None:
        super().__init__(message)
        self.reason = reason


def now() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def is_ready(pod: Json) -> bool:
    conditions = pod["status"].get("conditions", [])
    return any(it["type"] == "Ready" and it["status"] == "True" for it in conditions)


@dataclass
class Status:
    container: Json
    host_address: str
    address: str | None = None
    phase: str = "Pending"
    state: Json = field(default_factory=lambda: {"waiting": {"reason": "ContainerCreating"}})
    last_state: Json = field(default_factory=dict)
    starts: int = 0
    has_started: bool = False
    is_ready: bool = False
    readiness_changed: str = field(default_factory=now)
    created: str = field(default_factory=now)

    def to_json(self) -> Json:
        readiness = (str(self.is_ready), self.readiness_changed)
        conditions = {
            "PodScheduled": ("True", self.created),
            "Initialized": ("True", self.created),
            "ContainersReady": readiness,
            "Ready": readiness,
        }
        container = {
            "name": self.container["name"],
            "image": self.container["image"],
            "imageID": "",
            "state": self.state,
            "lastState": self.last_state,
            "restartCount": max(self.starts - 1, 0),
            "started": self.has_started,
            "ready": self.is_ready,
        }
        return {
            "phase": self.phase,
            "hostIP": self.host_address,
            "podIP": self.address,
            "startTime": self.created,
            "conditions": [
                {"type": kind, "status": status, "lastTransitionTime": time}
                for kind, (status, time) in conditions.items()
            ],
            "containerStatuses": [container],
        }
