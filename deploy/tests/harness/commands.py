"""Running a program to its end."""

import shlex
import subprocess

_MAX_SECONDS = 180


class CommandError(AssertionError):
    """A program exited with a failure. The message has all that it printed."""


def run(*command: str, stdin: str = "") -> str:
    pipe = subprocess.PIPE
    return finish(subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe), stdin)


def finish(process: subprocess.Popen[bytes], stdin: str) -> str:
    """Returns the standard output of a process that has three pipes, if it succeeds."""
    try:
        output, errors = process.communicate(stdin.encode(), _MAX_SECONDS)
    finally:
        process.kill()
    if process.returncode != 0:
        assert isinstance(process.args, list | tuple)
        command = shlex.join(map(str, process.args))
        printed = (output + errors).decode(errors="replace")
        raise CommandError(f"{command} exited with {process.returncode}:\n{printed}")
    return output.decode()
