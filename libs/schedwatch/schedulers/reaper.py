"""Ends the commands that are still running if this process is killed, and so cannot end them itself.

A shell waits at the far end of a pipe, and is told the current process groups whenever they change.
The kernel closes the pipe when we die, however we die.
"""

from contextlib import suppress
from functools import cache
from subprocess import DEVNULL, PIPE, Popen

_SCRIPT = """
while read -r line; do groups=$line; done
[ -n "$groups" ] || exit
for group in $groups; do kill -TERM -$group; done
sleep 1
for group in $groups; do kill -KILL -$group; done
"""

_groups: set[int] = set()


def watch(group: int) -> None:
    _groups.add(group)
    _tell()


def forget(group: int) -> None:
    _groups.discard(group)
    _tell()


def _tell() -> None:
    # Without a shell, as in a minimal container, commands must still run.
    with suppress(OSError):
        pipe = _shell().stdin
        assert pipe
        pipe.write(" ".join(map(str, _groups)).encode() + b"\n")


@cache
def _shell() -> "Popen[bytes]":
    # It must not hold our output open, nor get a signal that is meant for our group.
    return Popen(
        ["/bin/sh", "-c", _SCRIPT],
        bufsize=0,
        stdin=PIPE,
        stdout=DEVNULL,
        stderr=DEVNULL,
        env={},
        start_new_session=True,
    )
