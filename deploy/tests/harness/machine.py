"""What the tests are given, and how they are kept apart from the rest of the machine."""

import os
import socket
import tempfile
from pathlib import Path

from harness import linux

DEPLOY = Path(__file__).parents[2]
PROGRAMS = Path(os.environ["TEST_PROGRAMS"])
SCRATCH = Path(os.environ["TEST_SCRATCH"])


def isolate() -> None:
    """Gives this process a scratch directory, an /etc and an environment of its own."""
    interfaces = [name for _, name in socket.if_nameindex()]
    assert os.getpid() == 1, "run the tests with scripts/test-deploy"
    assert "eth0" not in interfaces, "run the tests with scripts/test-deploy"
    os.umask(0o022)
    linux.mount("tmpfs", SCRATCH)
    layers = f"lowerdir=/etc,upperdir={new_directory('etc')},workdir={new_directory('etc')}"
    linux.mount("overlay", Path("/etc"), layers)
    kept = {name: os.environ[name] for name in os.environ if name.startswith(("PATH", "PYTEST"))}
    os.environ.clear()
    os.environ.update(kept, HOME=str(new_directory("home")))


def new_directory(name: str) -> Path:
    directory = Path(tempfile.mkdtemp(prefix=f"{name}-", dir=SCRATCH))
    directory.chmod(0o755)
    return directory
