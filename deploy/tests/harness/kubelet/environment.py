"""A container's variables and command line."""

import re

from harness.api import PORT, Api, Json
from harness.images import Image
from harness.kubelet.sources import pick, read_data, read_field
from harness.kubelet.status import CannotStartError
from harness.network import GATEWAY

_PLURALS = {"secret": "secrets", "configMap": "configmaps"}


def variables(api: Api, pod: Json) -> dict[str, str]:
    """Those that the pod sets. The image's own take no part in expansion."""
    container = pod["spec"]["containers"][0]
    found = {"KUBERNETES_SERVICE_HOST": GATEWAY, "KUBERNETES_SERVICE_PORT": str(PORT)}
    for source in container.get("envFrom", []):
        for kind, plural in _PLURALS.items():
            if reference := source.get(f"{kind}Ref"):
                for key, data in read_data(api, pod, plural, reference).items():
                    found[source.get("prefix", "") + key] = data.decode()
    for variable in container.get("env", []):
        if "valueFrom" not in variable:
            found[variable["name"]] = expand(variable.get("value", ""), found)
        elif (value := _look_up(api, pod, variable["valueFrom"])) is not None:
            found[variable["name"]] = value
    return found


def command_line(container: Json, image: Image, known: dict[str, str]) -> list[str]:
    command, arguments = (
        [expand(word, known) for word in container.get(key, [])] for key in ["command", "args"]
    )
    return command + arguments if command else image.entrypoint + (arguments or image.command)


def expand(text: str, known: dict[str, str]) -> str:
    """`$$` is a dollar, and a reference to an unknown variable stays as it is."""
    return re.sub(
        r"\$\$|\$\(([^)]*)\)", lambda it: "$" if it[0] == "$$" else known.get(it[1], it[0]), text
    )


def _look_up(api: Api, pod: Json, source: Json) -> str | None:
    if "fieldRef" in source:
        return read_field(pod, source["fieldRef"]["fieldPath"])
    for kind, plural in _PLURALS.items():
        if reference := source.get(f"{kind}KeyRef"):
            value = pick(read_data(api, pod, plural, reference), reference["key"], reference)
            return None if value is None else value.decode()
    raise CannotStartError(f"the test kubelet has no variables from {source}")
