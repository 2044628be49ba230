"""A hosts file, in the place of DNS."""

from collections.abc import Iterable
from pathlib import Path

from harness.machine import new_directory


class Names:
    def __init__(self) -> None:
        self.directory = new_directory("names")
        self.publish([])

    def publish(self, records: Iterable[tuple[str, str]]) -> None:
        """Replaces all pairs of a name and an address at once."""
        lines = [f"{address} {name}\n" for name, address in [("localhost", "127.0.0.1"), *records]]
        draft = self.directory / "draft"
        draft.write_text("".join(lines))
        draft.replace(self.directory / "hosts")


def resolve_by(directory: Path, etc: Path) -> None:
    """Has the system with this `etc` look names up in the `Names` that it sees at `directory`."""
    for name in ["hosts", "nsswitch.conf", "host.conf"]:
        (etc / name).unlink(missing_ok=True)
    (etc / "hosts").symlink_to(directory / "hosts")
    (etc / "nsswitch.conf").write_text("hosts: files\n")
    (etc / "host.conf").write_text("multi on\n")
