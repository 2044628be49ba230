"""The container that a pod asks for."""

from harness.api import Json
from harness.container import Settings
from harness.images import find_image
from harness.kubelet import probes
from harness.kubelet.status import CannotStartError
from harness.kubelet.volumes import Volumes


def container_settings(pod: Json, volumes: Volumes) -> Settings:
    spec = pod["spec"]
    container, *others = spec["containers"]
    if others or "initContainers" in spec or "lifecycle" in container:
        raise CannotStartError("the test kubelet runs one container in a pod, without hooks")
    if any("httpGet" not in container[kind] for kind in probes.KINDS if kind in container):
        raise CannotStartError("the test kubelet has only httpGet probes")
    if (image := find_image(container["image"])) is None:
        raise CannotStartError(f"there is no image {container['image']}", "ErrImagePull")
    security = spec.get("securityContext", {}) | container.get("securityContext", {})
    user = security.get("runAsUser", image.user)
    if user == 0 and security.get("runAsNonRoot"):
        raise CannotStartError("the container would run as root")
    return Settings(
        image=image,
        hostname=spec.get("hostname", pod["metadata"]["name"]),
        user=user,
        group=security.get("runAsGroup", 0 if "runAsUser" in security else image.group),
        more_groups=[security["fsGroup"]] if "fsGroup" in security else [],
        mounts=volumes.prepare(),
        is_read_only=security.get("readOnlyRootFilesystem", False),
        directory=container.get("workingDir"),
    )
