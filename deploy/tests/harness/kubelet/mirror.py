"""Copies of the API server's objects, kept up to date by watches."""

import threading
from collections.abc import Callable
from http.client import HTTPException

from harness.api import Api, Json

Key = tuple[str, str]
"""An object's namespace and name."""


def key_of(found: Json) -> Key:
    return found["metadata"].get("namespace", ""), found["metadata"]["name"]


class Mirror:
    def __init__(self, api: Api) -> None:
        self._api = api
        self._objects: dict[str, dict[Key, Json]] = {}
        self._is_stopped = False

    def follow(self, plural: str, changed: Callable[[Json], None] = lambda _: None) -> None:
        """Calls `changed` with each object that comes, changes or goes."""
        threading.Thread(target=self._follow, args=(plural, changed), daemon=True).start()

    def all(self, plural: str) -> list[Json]:
        return list(self._objects.get(plural, {}).values())

    def version(self, plural: str, key: Key) -> str | None:
        found = self._objects.get(plural, {}).get(key)
        return found["metadata"]["resourceVersion"] if found else None

    def stop(self) -> None:
        self._is_stopped = True

    def _follow(self, plural: str, changed: Callable[[Json], None]) -> None:
        try:
            while not self._is_stopped:
                self._list_and_watch(plural, changed)
        except (OSError, HTTPException):
            if not self._is_stopped:
                raise

    def _list_and_watch(self, plural: str, changed: Callable[[Json], None]) -> None:
        path = self._api.path(plural)
        listed = self._api.request("GET", path)
        before = self.all(plural)
        objects = self._objects[plural] = {key_of(found): found for found in listed["items"]}
        for found in [*(old for old in before if key_of(old) not in objects), *listed["items"]]:
            changed(found)
        for event in self._api.watch(path, listed["metadata"]["resourceVersion"]):
            if event["type"] == "ERROR" or self._is_stopped:
                return
            found = event["object"]
            if event["type"] == "DELETED":
                del objects[key_of(found)]
            else:
                objects[key_of(found)] = found
            changed(found)
