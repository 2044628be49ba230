"""A container's HTTP probes.

Startup and readiness are asked more often than declared, to keep tests short. A container is still
never killed sooner than a kubelet would kill it.
"""

import ssl
import time
from contextlib import closing
from http.client import HTTPConnection, HTTPException, HTTPSConnection

from harness.api import Json

KINDS = ["startupProbe", "readinessProbe", "livenessProbe"]

_SECONDS_WHILE_UNREADY = 0.25
_SECONDS_WHILE_READY = 1.0

# A kubelet does not check certificates either.
_TLS = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
_TLS.check_hostname = False
_TLS.verify_mode = ssl.CERT_NONE


class Probes:
    """For one run of a container."""

    def __init__(self, container: Json, address: str) -> None:
        self._startup, self._readiness, self._liveness = (
            _Probe(container, container[kind], address) if kind in container else None
            for kind in KINDS
        )
        self.has_started = self._startup is None
        self.is_ready = False
        self.has_failed = False

    def poll(self) -> None:
        if self._startup and not self.has_started:
            self.has_started = self._startup.ask_every(_SECONDS_WHILE_UNREADY)
            self.has_failed = not self.has_started and self._startup.is_overdue()
        if not self.has_started:
            return
        if self._readiness is None:
            self.is_ready = True
        else:
            pause = _SECONDS_WHILE_READY if self.is_ready else _SECONDS_WHILE_UNREADY
            has_passed = self._readiness.ask_every(pause)
            self.is_ready = has_passed or (self.is_ready and not self._readiness.has_given_up())
        if self._liveness:
            self._liveness.ask_every(self._liveness.period)
            self.has_failed = self._liveness.has_given_up()


class _Probe:
    def __init__(self, container: Json, declared: Json, address: str) -> None:
        self.period: int = declared["periodSeconds"]
        self._threshold: int = declared["failureThreshold"]
        self._timeout = declared["timeoutSeconds"]
        self._request = declared["httpGet"]
        self._address = address
        named = {port.get("name"): port["containerPort"] for port in container.get("ports", [])}
        self._port = int(named.get(self._request["port"], self._request["port"]))
        self._first: float = time.monotonic() + declared.get("initialDelaySeconds", 0)
        self._next = self._first
        self._failures = 0

    def ask_every(self, seconds: float) -> bool:
        """Whether it was due, and passed."""
        if time.monotonic() < self._next:
            return False
        self._failures = 0 if self._passes() else self._failures + 1
        self._next = time.monotonic() + seconds
        return self._failures == 0

    def has_given_up(self) -> bool:
        return self._failures >= self._threshold

    def is_overdue(self) -> bool:
        return time.monotonic() > self._first + self.period * self._threshold

    def _passes(self) -> bool:
        connection = (
            HTTPSConnection(self._address, self._port, timeout=self._timeout, context=_TLS)
            if self._request["scheme"] == "HTTPS"
            else HTTPConnection(self._address, self._port, timeout=self._timeout)
        )
        try:
            with closing(connection):
                connection.request("GET", self._request["path"])
                return 200 <= connection.getresponse().status < 400
        except (OSError, HTTPException):
            return False
