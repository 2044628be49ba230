"""The life of one pod, from its binding to its deletion, in a thread of its own."""

import math
import subprocess
import threading
import time
from dataclasses import dataclass
from signal import Signals

from harness.api import Api, Json
from harness.container import Container, Settings
from harness.kubelet.environment import command_line, variables
from harness.kubelet.history import Change, History
from harness.kubelet.mirror import Key, Mirror, key_of
from harness.kubelet.nodes import Node
from harness.kubelet.probes import Probes
from harness.kubelet.settings import container_settings
from harness.kubelet.status import CannotStartError, Status, now
from harness.kubelet.volumes import Volumes
from harness.names import Names
from harness.network import Network

_TICK_SECONDS = 0.1
_RETRY_SECONDS = 0.5
_MAX_BACK_OFF_SECONDS = 4
_MAX_MESSAGE_BYTES = 2048


@dataclass(frozen=True)
class Surroundings:
    api: Api
    network: Network
    names: Names
    nodes: dict[str, Node]
    mirror: Mirror
    history: History
    held: set[Key]


class Pod:
    def __init__(self, surroundings: Surroundings, declared: Json, is_abandoned: bool) -> None:
        self.key = key_of(declared)
        self._around = surroundings
        self._declared = declared
        self._uid = declared["metadata"]["uid"]
        self._spec = declared["spec"]["containers"][0]
        self._path = surroundings.api.path("pods", *self.key)
        self._status = Status(self._spec, surroundings.nodes[declared["spec"]["nodeName"]].address)
        self._reported: Json = {}
        self._volumes = Volumes(surroundings.api, surroundings.mirror, declared)
        self._log = surroundings.history.log_file(self.key)
        self._sandbox: tuple[Settings, Container] | None = None
        self._process: subprocess.Popen[bytes] | None = None
        self._is_abandoned = is_abandoned
        self._is_forgotten = False
        self._is_ending = threading.Event()
        self.update(declared)
        self._thread = threading.Thread(target=self._live, daemon=True)
        self._thread.start()

    def update(self, declared: Json) -> None:
        self._declared = declared
        if "deletionTimestamp" in declared["metadata"]:
            self._is_ending.set()

    def abandon(self) -> None:
        """Kills it for good, and leaves its object to whoever deletes it."""
        self._is_abandoned = True

    def forget(self) -> None:
        """Kills it, since its object is gone."""
        self._is_abandoned = self._is_forgotten = True
        self._is_ending.set()

    def join(self) -> None:
        self._thread.join()

    def exec(self, *command: str, stdin: str) -> str:
        assert self._sandbox, f"{self.key[1]} has no container"
        self._running()
        return self._sandbox[1].exec(*command, stdin=stdin)

    def signal(self, signal: Signals) -> None:
        self._running().send_signal(signal)

    def _running(self) -> subprocess.Popen[bytes]:
        assert self._process, f"{self.key[1]} has not started"
        assert self._process.poll() is None, f"{self.key[1]} is not running"
        return self._process

    def _live(self) -> None:
        pause = 0.0
        while not self._is_ending.wait(pause) and not self._is_abandoned:
            try:
                self._run_once()
            except CannotStartError as error:
                pause = _RETRY_SECONDS
                self._wait(error.reason, str(error))
                continue
            if self._is_ending.is_set() or not self._should_restart():
                break
            pause = min(_RETRY_SECONDS * self._status.starts, _MAX_BACK_OFF_SECONDS)
            self._status.last_state = self._status.state
            self._wait("CrashLoopBackOff", "back-off restarting failed container")
        if not self._is_abandoned:
            self._status.phase = "Succeeded" if self._has_succeeded() else "Failed"
            self._report()
        if self._sandbox:
            self._sandbox[1].remove()
        self._volumes.remove()
        self._is_ending.wait()
        if not self._is_forgotten:
            options = {"gracePeriodSeconds": 0, "preconditions": {"uid": self._uid}}
            self._around.api.attempt("DELETE", self._path, options)

    def _run_once(self) -> None:
        if self.key in self._around.held:
            reason = "CrashLoopBackOff" if self._status.starts else "ContainerCreating"
            raise CannotStartError("the test holds it back", reason)
        if self._sandbox is None:
            settings = container_settings(self._declared, self._volumes)
            self._sandbox = settings, Container(self._around.network, self._around.names, settings)
            self._status.address = self._sandbox[1].address
            self._report()
        settings, container = self._sandbox
        self._volumes.refresh()
        known = variables(self._around.api, self._declared | {"status": self._status.to_json()})
        container.environment = settings.image.environment | known
        started, log_start = now(), self._log.stat().st_size
        try:
            command = command_line(self._spec, settings.image, known)
            self._process = container.start(command, self._log)
        except OSError as error:
            raise CannotStartError(str(error), "RunContainerError") from error
        self._note("started", container.address)
        self._status.phase, self._status.state = "Running", {"running": {"startedAt": started}}
        self._status.starts += 1
        code = self._supervise(self._process, Probes(self._spec, container.address))
        container.kill_all()
        self._status.has_started = False
        self._set_ready(False)
        self._note("stopped", str(code))
        self._status.state = {"terminated": self._termination(code, started, log_start)}

    def _supervise(self, process: subprocess.Popen[bytes], probes: Probes) -> int:
        kill_at = math.inf
        while process.poll() is None:
            if self._is_abandoned or time.monotonic() > kill_at:
                process.kill()
                break
            if kill_at == math.inf and (self._is_ending.is_set() or probes.has_failed):
                self._note("stopping", "a probe failed" if probes.has_failed else "deleted")
                kill_at = time.monotonic() + self._grace_seconds()
                process.terminate()
            self._volumes.refresh()
            probes.poll()
            self._status.has_started = probes.has_started
            self._set_ready(probes.is_ready)
            self._report()
            time.sleep(_TICK_SECONDS)
        code = process.wait()
        return code if code >= 0 else 128 - code

    def _grace_seconds(self) -> int:
        declared = self._declared["spec"]["terminationGracePeriodSeconds"]
        return int(self._declared["metadata"].get("deletionGracePeriodSeconds", declared))

    def _termination(self, code: int, started: str, log_start: int) -> Json:
        reason = "Error" if code else "Completed"
        ended = {"exitCode": code, "reason": reason, "startedAt": started, "finishedAt": now()}
        if code and self._spec["terminationMessagePolicy"] == "FallbackToLogsOnError":
            tail = self._log.read_bytes()[log_start:][-_MAX_MESSAGE_BYTES:]
            ended["message"] = tail.decode(errors="replace")
        return ended

    def _has_succeeded(self) -> bool:
        return bool(self._status.state.get("terminated", {}).get("exitCode") == 0)

    def _should_restart(self) -> bool:
        policy = self._declared["spec"]["restartPolicy"]
        return policy == "Always" or (policy == "OnFailure" and not self._has_succeeded())

    def _wait(self, reason: str, message: str) -> None:
        state = {"waiting": {"reason": reason, "message": message}}
        if state != self._status.state:
            self._note("waiting", f"{reason}: {message}")
        self._status.state = state
        self._report()

    def _set_ready(self, is_ready: bool) -> None:
        if is_ready != self._status.is_ready:
            self._status.is_ready, self._status.readiness_changed = is_ready, now()
            self._note("ready" if is_ready else "unready")

    def _report(self) -> None:
        status = self._status.to_json()
        if status != self._reported and not self._is_abandoned:
            changes = {"metadata": {"uid": self._uid}, "status": status}
            self._around.api.attempt("PATCH", f"{self._path}/status", changes)
            self._reported = status

    def _note(self, change: Change, detail: str = "") -> None:
        self._around.history.note(self.key, self._uid, change, detail)
