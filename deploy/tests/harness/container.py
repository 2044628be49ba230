"""A container without an engine: namespaces, a root directory, and processes started in them.

The namespaces belong to one thread, which starts every process. The machine's own /usr stands in
for the base image.
"""

import os
import shutil
import socket
import subprocess
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from harness import linux
from harness.commands import finish
from harness.images import Image
from harness.machine import new_directory
from harness.names import Names, resolve_by
from harness.network import Network

_SYSTEM = ["usr", "bin", "sbin", "lib", "lib64"]


@dataclass(frozen=True)
class Mount:
    source: Path
    target: str
    is_read_only: bool = False


@dataclass(frozen=True)
class Settings:
    image: Image
    hostname: str
    user: int
    group: int
    more_groups: Sequence[int] = ()
    mounts: Sequence[Mount] = ()
    is_read_only: bool = False
    directory: str | None = None


class Container:
    def __init__(self, network: Network, names: Names, settings: Settings) -> None:
        self.environment = dict(settings.image.environment)
        self._settings = settings
        self._root = new_directory("root")
        self._inside = ThreadPoolExecutor(max_workers=1)
        self._processes: list[subprocess.Popen[bytes]] = []
        self.address = self._inside.submit(self._enter, network, names).result()

    def start(self, command: Sequence[str], log: Path) -> subprocess.Popen[bytes]:
        with log.open("ab") as output:
            return self._spawn(command, subprocess.DEVNULL, output)

    def exec(self, *command: str, stdin: str = "") -> str:
        return finish(self._spawn(command, subprocess.PIPE, subprocess.PIPE), stdin)

    def kill_all(self) -> None:
        for process in self._processes:
            process.kill()
            process.wait()

    def remove(self) -> None:
        self.kill_all()
        self._inside.shutdown()
        # Its mounts were never visible from here, so this reaches nothing behind them.
        shutil.rmtree(self._root)

    def _spawn(
        self, command: Sequence[str], stdin: int, output: int | IO[bytes]
    ) -> subprocess.Popen[bytes]:
        settings = self._settings

        def spawn() -> subprocess.Popen[bytes]:
            return subprocess.Popen(
                command,
                stdin=stdin,
                stdout=output,
                stderr=output,
                env={"HOSTNAME": settings.hostname, "HOME": "/"} | self.environment,
                cwd=settings.directory or settings.image.directory,
                user=settings.user,
                group=settings.group,
                extra_groups=settings.more_groups,
                start_new_session=True,
            )

        process = self._inside.submit(spawn).result()
        self._processes.append(process)
        return process

    def _enter(self, network: Network, names: Names) -> str:
        linux.unshare(linux.NEW_NETWORK | linux.NEW_MOUNTS | linux.NEW_HOSTNAME)
        address = network.plug_in()
        socket.sethostname(self._settings.hostname)
        self._lay_out_image(names)
        mounts = sorted(self._settings.mounts, key=lambda mount: mount.target)
        for mount in mounts:
            linux.bind(mount.source, self._path(mount.target))
        # Only now: a mount cannot be made read-only while a file written through it is open, as it
        # may still be in a child that another thread has forked.
        linux.bind(self._root, self._root)
        for mount in mounts:
            if mount.is_read_only:
                linux.make_read_only(self._path(mount.target))
        if self._settings.is_read_only:
            linux.make_read_only(self._root)
        os.chroot(self._root)
        return address

    def _lay_out_image(self, names: Names) -> None:
        image = self._settings.image
        for name in _SYSTEM:
            source = Path("/", name)
            if source.is_symlink():
                self._path(name).symlink_to(source.readlink())
            elif source.exists():
                linux.bind(source, self._path(name))
                linux.make_read_only(self._path(name))
        linux.mount("tmpfs", self._path("usr/local"), "mode=755")
        for target, source in image.files.items():
            linux.bind(source, self._path(target))
        for shared in ["/proc", "/dev/null", "/dev/urandom"]:
            linux.bind(Path(shared), self._path(shared))
        linux.bind(names.directory, self._path("etc/names"))
        resolve_by(Path("/etc/names"), self._path("etc"))
        self._path("tmp").mkdir(exist_ok=True)
        self._path("tmp").chmod(0o1777)
        if image.directory != "/":
            self._path(image.directory).mkdir(parents=True)
            os.chown(self._path(image.directory), image.user, image.group)

    def _path(self, inside: str) -> Path:
        return self._root / inside.lstrip("/")
