"""The default StorageClass, `test`. Its volumes are directories, each tied to a zone."""

import shutil
from pathlib import Path

from harness.api import Api, Json
from harness.kubelet.nodes import ZONE, Node
from harness.machine import SCRATCH

_CLASS = "test"
_PROVISIONER = "millstream.test/directory"


def directory_of(claim: Json) -> Path:
    return SCRATCH / f"pvc-{claim['metadata']['uid']}"


class Provisioner:
    def __init__(self, api: Api, nodes: dict[str, Node]) -> None:
        self._api = api
        self._nodes = nodes
        default = {"storageclass.kubernetes.io/is-default-class": "true"}
        storage_class = {
            "metadata": {"name": _CLASS, "annotations": default},
            "provisioner": _PROVISIONER,
            "volumeBindingMode": "WaitForFirstConsumer",
            "allowVolumeExpansion": True,
        }
        api.request("POST", api.path("storageclasses"), storage_class)

    def provide(self, claim: Json) -> None:
        metadata, spec, directory = claim["metadata"], claim["spec"], directory_of(claim)
        node = metadata.get("annotations", {}).get("volume.kubernetes.io/selected-node")
        is_ours = spec.get("storageClassName") == _CLASS
        if not is_ours or not node or "volumeName" in spec or directory.exists():
            return
        directory.mkdir()
        in_zone = {"key": ZONE, "operator": "In", "values": [self._nodes[node].zone]}
        volume = {
            "metadata": {
                "name": directory.name,
                "annotations": {"pv.kubernetes.io/provisioned-by": _PROVISIONER},
            },
            "spec": {
                "storageClassName": _CLASS,
                "capacity": spec["resources"]["requests"],
                "accessModes": spec["accessModes"],
                "claimRef": {key: metadata[key] for key in ["namespace", "name", "uid"]},
                "persistentVolumeReclaimPolicy": "Delete",
                "local": {"path": str(directory)},
                "nodeAffinity": {
                    "required": {"nodeSelectorTerms": [{"matchExpressions": [in_zone]}]}
                },
            },
        }
        self._api.request("POST", self._api.path("persistentvolumes"), volume)

    def reclaim(self, volume: Json) -> None:
        directory = SCRATCH / volume["metadata"]["name"]
        if volume["status"].get("phase") == "Released" and directory.exists():
            shutil.rmtree(directory)
            self._api.attempt("DELETE", self._api.path("persistentvolumes", name=directory.name))
