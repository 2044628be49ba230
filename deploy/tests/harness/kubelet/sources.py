"""Where a pod's variables and files come from: Secrets, ConfigMaps and its own fields."""

import base64
import re
from typing import Any

from harness.api import Api, Json
from harness.kubelet.status import CannotStartError


def read_data(api: Api, pod: Json, plural: str, reference: Json) -> dict[str, bytes]:
    name = reference.get("name") or reference["secretName"]
    found = api.find(api.path(plural, pod["metadata"]["namespace"], name))
    if found is None:
        if reference.get("optional"):
            return {}
        raise CannotStartError(f"{plural}/{name} not found")
    decode = base64.b64decode if plural == "secrets" else str.encode
    return {key: decode(value) for key, value in found.get("data", {}).items()}


def pick(data: dict[str, bytes], key: str, reference: Json) -> bytes | None:
    if key not in data and not reference.get("optional"):
        raise CannotStartError(f"there is no key {key} in {reference}")
    return data.get(key)


def read_field(pod: Json, path: str) -> str:
    if subscript := re.fullmatch(r"metadata\.(labels|annotations)\['(.+)'\]", path):
        return str(pod["metadata"].get(subscript[1], {}).get(subscript[2], ""))
    value: Any = pod
    for step in path.split("."):
        value = value[step]
    return str(value)
