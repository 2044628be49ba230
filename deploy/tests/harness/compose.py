"""The services of deploy/compose.yaml, started as Compose itself reads them."""

import json
import os
from contextlib import ExitStack

from harness.api import Json
from harness.commands import run
from harness.container import Container, Mount, Settings
from harness.forwarding import forwarding
from harness.images import Image, find_image
from harness.machine import DEPLOY, new_directory
from harness.names import Names
from harness.network import Network
from harness.waiting import wait_until

_HONOURED = {"image", "environment", "ports", "volumes", "read_only", "healthcheck"}
_HONOURED |= {"command", "entrypoint"}
_FOR_THE_ENGINE = {"build", "pull_policy", "restart", "stop_grace_period", "cap_drop", "networks"}


class Project:
    """The services' names resolve only in containers. The tests are on the host."""

    def __init__(self, network: Network, running: ExitStack) -> None:
        file = str(DEPLOY / "compose.yaml")
        config = json.loads(run("docker-compose", "--file", file, "config", "--format", "json"))
        self.services: dict[str, Json] = config["services"]
        self._network = network
        self._running = running
        self._names = Names()
        self._logs = new_directory("logs")
        self._volumes = {name: new_directory(name) for name in config["volumes"]}
        self.containers = {name: self._create(name) for name in self.services}
        self._names.publish((name, it.address) for name, it in self.containers.items())

    def start(self, name: str) -> None:
        service, image = self.services[name], _image(self.services[name])
        command = service["entrypoint"] or image.entrypoint
        arguments = service["command"] or ([] if service["entrypoint"] else image.command)
        self.containers[name].start(command + arguments, self._logs / name)

    def kill(self, name: str) -> None:
        self.containers[name].kill_all()

    def check_health(self, name: str) -> bool:
        kind, *command = self.services[name]["healthcheck"]["test"]
        assert kind == "CMD"
        self.containers[name].exec(*command)
        return True

    def await_healthy(self) -> None:
        wait_until("all are healthy", lambda: all(map(self.check_health, self.services)))

    def another_container(self) -> Container:
        """A client's, on the project's network."""
        return self._container(Settings(Image(), "client", user=1000, group=1000))

    def logs(self) -> str:
        return "".join(f"== {path.name}\n{path.read_text()}" for path in self._logs.iterdir())

    def _create(self, name: str) -> Container:
        service, image = self.services[name], _image(self.services[name])
        assert service.keys() <= _HONOURED | _FOR_THE_ENGINE
        mounts = [Mount(self._volumes[it["source"]], it["target"]) for it in service["volumes"]]
        for mount in mounts:
            # A new volume gets the owner of the image's directory, or else root.
            if mount.target == image.directory:
                os.chown(mount.source, image.user, image.group)
        is_read_only = service.get("read_only", False)
        container = self._container(
            Settings(image, name, image.user, image.group, mounts=mounts, is_read_only=is_read_only)
        )
        container.environment |= service["environment"]
        for port in service["ports"]:
            published = port["host_ip"], int(port["published"])
            self._running.enter_context(forwarding(published, (container.address, port["target"])))
        return container

    def _container(self, settings: Settings) -> Container:
        container = Container(self._network, self._names, settings)
        self._running.callback(container.remove)
        return container


def _image(service: Json) -> Image:
    image = find_image(service["image"])
    assert image, f"there is no image {service['image']}"
    return image
