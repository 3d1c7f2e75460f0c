"""Ends the commands that still run if we are killed."""

import os
from contextlib import suppress
from subprocess import DEVNULL, PIPE, Popen

# It sleeps on its input, which the kernel closes when we die, however we die. Only then does it read the pipe that it
# has in place of an output, in which we keep the process groups. So a command's start and end never wake it.
_SCRIPT = """
read -r line
while read -r line; do groups=$line; done <&1
[ -n "$groups" ] || exit
for group in $groups; do kill -TERM -$group; done
sleep 1
for group in $groups; do kill -KILL -$group; done
"""


class _Groups:
    """The process groups of the commands that run."""

    def __init__(self) -> None:
        self._groups: set[str] = set()
        self._reaper: Popen[bytes] | None = None
        self._pipe: tuple[int, int] | None = None
        self._bytes_in_pipe = 0

    def __len__(self) -> int:
        return len(self._groups)

    def add(self, group: int) -> None:
        self._groups.add(str(group))
        self._tell()

    def discard(self, group: int) -> None:
        self._groups.discard(str(group))
        self._tell()

    def _tell(self) -> None:
        # Without a shell, as in a minimal container, commands must still run.
        with suppress(OSError):
            reading, writing = self._pipe or self._start()
            # The new line goes in before the old one is taken out, so that there is always one.
            old, line = self._bytes_in_pipe, " ".join(self._groups).encode() + b"\n"
            try:
                self._bytes_in_pipe += os.write(writing, line)
            finally:
                self._bytes_in_pipe -= len(os.read(reading, old))

    def _start(self) -> tuple[int, int]:
        reading, writing = self._pipe = os.pipe()
        os.set_blocking(writing, False)
        # It must not hold our output open, nor get a signal that is meant for our group.
        argv = ["/bin/sh", "-c", _SCRIPT]
        self._reaper = Popen(argv, stdin=PIPE, stdout=reading, stderr=DEVNULL, env={}, start_new_session=True)
        return self._pipe


RUNNING_GROUPS = _Groups()
