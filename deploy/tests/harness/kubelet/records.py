"""The names of Services and their pods. With no proxy, a Service's name leads to its pods."""

from collections.abc import Iterator

from harness.api import Json
from harness.kubelet.mirror import key_of
from harness.kubelet.status import is_ready


def records(services: list[Json], pods: list[Json]) -> Iterator[tuple[str, str]]:
    for service in services:
        namespace, name = key_of(service)
        for pod in filter(lambda pod: is_endpoint(service, pod), pods):
            hosts = [name]
            if service["spec"].get("clusterIP") == "None" and pod["spec"].get("subdomain") == name:
                hosts.append(f"{pod['spec'].get('hostname')}.{name}")
            for host in hosts:
                for suffix in ["svc", "svc.cluster.local"]:
                    yield f"{host}.{namespace}.{suffix}", pod["status"]["podIP"]


def is_endpoint(service: Json, pod: Json) -> bool:
    selector, metadata = service["spec"].get("selector"), pod["metadata"]
    is_serving = is_ready(pod) and "deletionTimestamp" not in metadata
    return bool(
        selector
        and metadata["namespace"] == service["metadata"]["namespace"]
        and selector.items() <= metadata.get("labels", {}).items()
        and "podIP" in pod["status"]
        and pod["status"]["phase"] not in ("Succeeded", "Failed")
        and (is_serving or service["spec"].get("publishNotReadyAddresses"))
    )
