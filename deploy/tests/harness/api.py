"""A client of the API server, with an administrator's rights. It is far cheaper than kubectl."""

import json
import ssl
import threading
from collections.abc import Iterator
from contextlib import closing
from http.client import HTTPResponse, HTTPSConnection
from pathlib import Path
from typing import Any

from harness.network import GATEWAY

Json = dict[str, Any]

PORT = 6443


class ApiError(AssertionError):
    def __init__(self, request: str, status: int, answer: str) -> None:
        super().__init__(f"{request}: {status} {answer}")
        self.status = status


class Api:
    def __init__(self, ca: Path, token: str) -> None:
        self._tls = ssl.create_default_context(cafile=ca)
        self._token = token
        self._local = threading.local()
        self._resources: dict[str, tuple[str, bool]] = {}

    def path(self, plural: str, namespace: str | None = None, name: str | None = None) -> str:
        if plural not in self._resources:
            self._discover()
        assert plural in self._resources, f"the API server has no {plural}"
        prefix, is_namespaced = self._resources[plural]
        scope = f"/namespaces/{namespace}" if namespace and is_namespaced else ""
        return f"{prefix}{scope}/{plural}" + (f"/{name}" if name else "")

    def request(self, method: str, path: str, body: Json | None = None) -> Json:
        """A PATCH is a JSON merge patch."""
        if not hasattr(self._local, "connection"):
            self._local.connection = HTTPSConnection(GATEWAY, PORT, context=self._tls, timeout=60)
        try:
            response = self._send(self._local.connection, method, path, body)
        except (ConnectionError, ssl.SSLEOFError):
            # The server closes connections that have been idle.
            self._local.connection.close()
            response = self._send(self._local.connection, method, path, body)
        answer: Json = json.load(response)
        return answer

    def find(self, path: str) -> Json | None:
        return self.attempt("GET", path)

    def attempt(self, method: str, path: str, body: Json | None = None) -> Json | None:
        """Gives nothing if the object is gone or going, or is not the one of `body`'s uid."""
        try:
            return self.request(method, path, body)
        except ApiError as error:
            is_another = error.status == 422 and "metadata.uid" in str(error)
            is_going = error.status == 403 and "NamespaceTerminating" in str(error)
            if error.status in (404, 409) or is_another or is_going:
                return None
            raise

    def watch(self, path: str, version: str) -> Iterator[Json]:
        with closing(HTTPSConnection(GATEWAY, PORT, context=self._tls)) as connection:
            query = f"{path}?watch=true&resourceVersion={version}"
            yield from map(json.loads, self._send(connection, "GET", query, None))

    def _send(
        self, connection: HTTPSConnection, method: str, path: str, body: Json | None
    ) -> HTTPResponse:
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        headers = {"Authorization": f"Bearer {self._token}", "Content-Type": kind}
        connection.request(method, path, None if body is None else json.dumps(body), headers)
        response = connection.getresponse()
        if response.status >= 300:
            raise ApiError(f"{method} {path}", response.status, response.read().decode())
        return response

    def _discover(self) -> None:
        groups = self.request("GET", "/apis")["groups"]
        prefixes = [f"/apis/{group['preferredVersion']['groupVersion']}" for group in groups]
        for prefix in ["/api/v1", *prefixes]:
            for resource in (self.find(prefix) or {}).get("resources", []):
                self._resources.setdefault(resource["name"], (prefix, resource["namespaced"]))
