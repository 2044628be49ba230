"""What the Dockerfiles say that their images hold and run."""

import json
import shlex
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path

from harness.commands import run
from harness.machine import DEPLOY, PROGRAMS

_STAGES = {
    "millstream": ("Dockerfile", "millstream"),
    "millstream-operator": ("Dockerfile", "operator"),
    "edits": ("examples/edits/Dockerfile", "edits"),
}


@dataclass(frozen=True)
class Image:
    entrypoint: list[str] = field(default_factory=list)
    command: list[str] = field(default_factory=list)
    environment: dict[str, str] = field(
        default_factory=lambda: {"PATH": "/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"}
    )
    user: int = 0
    group: int = 0
    directory: str = "/"
    files: dict[str, Path] = field(default_factory=dict)
    """By their paths in the image: programs, and the libraries that this build of them needs."""


def find_image(reference: str) -> Image | None:
    """Any registry and any tag will do."""
    name = reference.partition("@")[0].rpartition("/")[2].partition(":")[0]
    return _read(*_STAGES[name]) if name in _STAGES else None


@cache
def _read(dockerfile: str, wanted: str) -> Image:
    stages: dict[str, Image] = {}
    stage = ""
    for line in (DEPLOY / dockerfile).read_text().replace("\\\n", " ").splitlines():
        instruction, _, rest = line.partition(" ")
        if instruction == "FROM":
            base, _, stage = rest.split()
            stages[stage] = stages.get(base, Image())
        elif instruction and not instruction.startswith("#"):
            stages[stage] = _apply(stages[stage], instruction, rest)
    return stages[wanted]


def _apply(image: Image, instruction: str, rest: str) -> Image:
    match instruction:
        case "ENTRYPOINT":
            return replace(image, entrypoint=json.loads(rest))
        case "CMD":
            return replace(image, command=json.loads(rest))
        case "ENV":
            added = dict(pair.split("=", 1) for pair in shlex.split(rest))
            return replace(image, environment=image.environment | added)
        case "USER":
            user, group = map(int, rest.split(":"))
            return replace(image, user=user, group=group)
        case "WORKDIR":
            return replace(image, directory=rest)
        case "COPY" if rest.startswith("--from="):
            _, source, target = rest.split()
            program = PROGRAMS / Path(source).name
            return replace(image, files=image.files | {target: program} | _libraries(program))
        case "COPY" | "RUN" | "EXPOSE":
            return image
    raise NotImplementedError(f"the tests do not know the instruction {instruction}")


def _libraries(program: Path) -> dict[str, Path]:
    """Those outside the system's directories, such as a prebuilt RocksDB."""
    paths = [word for word in run("ldd", str(program)).split() if word.startswith("/")]
    return {path: Path(path) for path in paths if not path.startswith(("/lib", "/usr/lib"))}
