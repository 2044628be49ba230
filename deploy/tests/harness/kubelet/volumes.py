"""A pod's volumes, as directories."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from harness.api import Api, Json
from harness.container import Mount
from harness.kubelet.mirror import Mirror
from harness.kubelet.provisioner import directory_of
from harness.kubelet.sources import pick, read_data, read_field
from harness.kubelet.status import CannotStartError
from harness.machine import new_directory

_PROJECTED = ["secret", "configMap", "downwardAPI", "projected"]
_PLURALS = {"secret": "secrets", "configMap": "configmaps"}


class Volumes:
    def __init__(self, api: Api, mirror: Mirror, pod: Json) -> None:
        self._api = api
        self._mirror = mirror
        self._pod = pod
        self._namespace = pod["metadata"]["namespace"]
        self._group: int | None = pod["spec"].get("securityContext", {}).get("fsGroup")
        self._declared = {volume["name"]: volume for volume in pod["spec"].get("volumes", [])}
        self._directory = new_directory("volumes")
        self._versions: dict[str, list[str | None]] = {}

    def prepare(self) -> list[Mount]:
        mounts = []
        for mount in self._pod["spec"]["containers"][0].get("volumeMounts", []):
            if mount.keys() - {"name", "mountPath", "readOnly"}:
                raise CannotStartError(f"the test kubelet cannot mount {mount}")
            name = mount["name"]
            source = self._prepare(self._declared[name])
            is_read_only = mount.get("readOnly", False) or name in self._versions
            mounts.append(Mount(source, mount["mountPath"], is_read_only))
        return mounts

    def refresh(self) -> None:
        for name, versions in self._versions.items():
            if versions != self._versions_of(self._declared[name]):
                # When a source is deleted, its files stay.
                with suppress(CannotStartError):
                    self._project(self._declared[name])

    def remove(self) -> None:
        shutil.rmtree(self._directory)

    def _prepare(self, volume: Json) -> Path:
        directory: Path = self._directory / volume["name"]
        directory.mkdir(exist_ok=True)
        if claim := volume.get("persistentVolumeClaim"):
            path = self._api.path("persistentvolumeclaims", self._namespace, claim["claimName"])
            if (found := self._api.find(path)) is None:
                raise CannotStartError(f"{path} not found", "ContainerCreating")
            directory = directory_of(found)
            # As on a new ext4 disk.
            (directory / "lost+found").mkdir(0o700, exist_ok=True)
            if self._group is not None:
                os.chown(directory, -1, self._group)
                directory.chmod(0o2775)
        elif "emptyDir" in volume:
            directory.chmod(0o777)
        elif volume.keys() & _PROJECTED:
            self._project(volume)
        else:
            raise CannotStartError(f"the test kubelet has no volumes like {volume}")
        return directory

    def _project(self, volume: Json) -> None:
        """All files change at once, by way of one link, as they do under a kubelet."""
        self._versions[volume["name"]] = self._versions_of(volume)
        files = [file for kind, source in _sources(volume) for file in self._files(kind, source)]
        default_mode = next(volume[kind] for kind in _PROJECTED if kind in volume)["defaultMode"]
        directory = self._directory / volume["name"]
        contents = Path(tempfile.mkdtemp(prefix="..", dir=directory))
        contents.chmod(0o755)
        for item, data in files:
            path, mode = contents / item["path"], item.get("mode", default_mode)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(data)
            os.chown(path, 0, self._group or 0)
            path.chmod(mode if self._group is None else mode | 0o440)
        (directory / "..next").symlink_to(contents.name)
        (directory / "..next").replace(directory / "..data")
        names = {path.name for path in contents.iterdir()}
        shown = {path.name for path in directory.iterdir() if not path.name.startswith("..")}
        for name in names - shown:
            (directory / name).symlink_to(f"..data/{name}")
        for name in shown - names:
            (directory / name).unlink()

    def _files(self, kind: str, source: Json) -> Iterator[tuple[Json, bytes]]:
        if kind == "serviceAccountToken":
            yield source, self._token(source).encode()
        elif kind == "downwardAPI":
            for item in source["items"]:
                yield item, read_field(self._pod, item["fieldRef"]["fieldPath"]).encode()
        else:
            data = read_data(self._api, self._pod, _PLURALS[kind], source)
            for item in source.get("items") or [{"key": key, "path": key} for key in data]:
                if (value := pick(data, item["key"], source)) is not None:
                    yield item, value

    def _token(self, source: Json) -> str:
        metadata, account = self._pod["metadata"], self._pod["spec"]["serviceAccountName"]
        bound = {"kind": "Pod", "name": metadata["name"], "uid": metadata["uid"]}
        spec = {"expirationSeconds": source["expirationSeconds"], "boundObjectRef": bound}
        path = self._api.path("serviceaccounts", self._namespace, f"{account}/token")
        if (answer := self._api.attempt("POST", path, {"spec": spec})) is None:
            raise CannotStartError(f"there is no token for {account}", "ContainerCreating")
        return str(answer["status"]["token"])

    def _versions_of(self, volume: Json) -> list[str | None]:
        return [
            self._mirror.version(
                _PLURALS[kind], (self._namespace, source.get("name") or source["secretName"])
            )
            for kind, source in _sources(volume)
            if kind in _PLURALS
        ]


def _sources(volume: Json) -> list[tuple[str, Json]]:
    sources = volume["projected"]["sources"] if "projected" in volume else [volume]
    return [(kind, it) for source in sources for kind, it in source.items() if kind != "name"]
