"""A namespace of the test cluster, and all that a test does in it."""

import base64
import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from signal import Signals
from typing import ClassVar, Self
from urllib.parse import quote

from harness.api import Json
from harness.cluster import Cluster
from harness.commands import run
from harness.kubelet.history import Event
from harness.kubelet.status import is_ready
from harness.waiting import wait_until

_EVIDENCE_LINES = 60


class Namespace:
    """It enforces the restricted Pod Security level, and exists within a `with`."""

    in_use: ClassVar[list["Namespace"]] = []

    def __init__(self, cluster: Cluster, name: str) -> None:
        self.cluster = cluster
        self.name = name
        self._api = cluster.api
        self._kubelet = cluster.kubelet

    def __enter__(self) -> Self:
        labels = {f"pod-security.kubernetes.io/{it}": "restricted" for it in ["enforce", "warn"]}
        metadata = {"name": self.name, "labels": labels}
        self._api.request("POST", self._api.path("namespaces"), {"metadata": metadata})
        wait_until("pods can be made", lambda: self.find("serviceaccounts", "default"))
        self.in_use.append(self)
        return self

    def __exit__(self, *_: object) -> None:
        self.in_use.remove(self)
        self._kubelet.abandon(self.name)
        self._api.attempt("DELETE", self._api.path("namespaces", name=self.name))
        self.cluster.control_plane.check_running()

    def kubectl(self, *arguments: str, stdin: str = "") -> str:
        return run("kubectl", "--namespace", self.name, *arguments, stdin=stdin)

    def helm(self, *arguments: str | Path, values: Json | None = None) -> str:
        given = [] if values is None else ["--values", "-"]
        command = ["helm", "--namespace", self.name, *map(str, arguments), *given]
        return run(*command, stdin=json.dumps(values))

    def apply(self, manifest: str | Json) -> str:
        text = manifest if isinstance(manifest, str) else json.dumps(manifest)
        return self.kubectl("apply", "--filename", "-", stdin=text)

    def get(self, plural: str, name: str) -> Json:
        return self._api.request("GET", self._api.path(plural, self.name, name))

    def find(self, plural: str, name: str) -> Json | None:
        return self._api.find(self._api.path(plural, self.name, name))

    def all(self, plural: str, selector: str = "") -> list[Json]:
        path = f"{self._api.path(plural, self.name)}?labelSelector={quote(selector)}"
        return list(self._api.request("GET", path)["items"])

    def patch(self, plural: str, name: str, changes: Json) -> Json:
        return self._api.request("PATCH", self._api.path(plural, self.name, name), changes)

    def delete(self, plural: str, name: str) -> None:
        """Does not wait for the object to be gone."""
        self._api.request("DELETE", self._api.path(plural, self.name, name))

    def secret(self, name: str) -> dict[str, str]:
        data = self.get("secrets", name).get("data", {})
        return {key: base64.b64decode(value).decode() for key, value in data.items()}

    def ready_pods(self, selector: str = "") -> list[str]:
        """Leaves out those that are being deleted."""
        pods = [pod["metadata"] for pod in self.all("pods", selector) if is_ready(pod)]
        named = [pod for pod in pods if pod["uid"] in self._kubelet.ready]
        return [pod["name"] for pod in named if "deletionTimestamp" not in pod]

    def await_ready(self, count: int, selector: str = "") -> list[str]:
        def exactly() -> list[str] | None:
            pods = self.ready_pods(selector)
            return pods if len(pods) == count else None

        return wait_until(f"{count} pods are ready {selector}", exactly)

    def exec(self, pod: str, *command: str, stdin: str = "") -> str:
        return self._kubelet.pod(self.name, pod).exec(*command, stdin=stdin)

    def signal(self, pod: str, signal: Signals) -> None:
        self._kubelet.pod(self.name, pod).signal(signal)

    @contextmanager
    def holding(self, pod: str) -> Iterator[None]:
        """Meanwhile no pod of this name starts or restarts. One that runs goes on."""
        self._kubelet.held.add((self.name, pod))
        try:
            yield
        finally:
            self._kubelet.held.remove((self.name, pod))

    def logs(self, pod: str) -> str:
        """Of every run of every pod that has had this name."""
        return self._kubelet.history.logs(self.name).get(pod, "")

    def history(self) -> list[Event]:
        return self._kubelet.history.events(self.name)

    def evidence(self) -> Iterator[tuple[str, str]]:
        """Titled texts for the report of a failure."""
        warnings = ["get", "events", "--field-selector", "type=Warning"]
        yield f"pods in {self.name}", self.kubectl("get", "pods", "--output", "wide")
        yield f"warnings in {self.name}", self.kubectl(*warnings)
        yield f"history of {self.name}", "\n".join(map(str, self.history()[-_EVIDENCE_LINES:]))
        for pod, log in self._kubelet.history.logs(self.name).items():
            yield f"log of {pod}", "\n".join(log.splitlines()[-_EVIDENCE_LINES:])
