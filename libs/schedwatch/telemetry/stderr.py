"""Standard error that never fails its writer and, for a process that runs for long, never makes it wait."""

import io
import os
import select
import threading
from collections import deque
from collections.abc import Callable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer

_MAX_WAITING_BYTES = 2**20


class DirectStderr(io.RawIOBase):
    """Writes at once. It counts the lines that a full disk or a closed pipe refuses; `report` words that count."""

    def __init__(self, descriptor: int, report: Callable[[int], str]) -> None:
        self._descriptor, self._report = descriptor, report
        self._lost = 0
        self._mid_line = False

    def writable(self) -> bool:
        return True

    def fileno(self) -> int:
        return self._descriptor

    def isatty(self) -> bool:
        return os.isatty(self._descriptor)

    def write(self, data: "ReadableBuffer") -> int:
        self._deliver(lines := bytes(data))
        return len(lines)

    def _deliver(self, lines: bytes) -> None:
        if self._lost and self._send(b"\n" * self._mid_line + f"{self._report(self._lost)}\n".encode()):
            self._lost = 0
        if self._lost or not self._send(lines):
            self._lost += lines.count(b"\n")

    def _send(self, data: bytes) -> bool:
        while data:
            try:
                sent = os.write(self._descriptor, data)
            except BlockingIOError:
                # Whoever shares the descriptor has made it non-blocking.
                select.select([], [self._descriptor], [])
            except OSError:
                return False
            else:
                self._mid_line, data = not data[:sent].endswith(b"\n"), data[sent:]
        return True


class QueuedStderr(DirectStderr):
    """Writes from a thread. While the reader is stalled, lines wait up to a limit, and are then dropped."""

    def __init__(self, descriptor: int, report: Callable[[int], str]) -> None:
        super().__init__(descriptor, report)
        # A number stands for that many dropped lines.
        self._waiting: deque[bytes | int] = deque()
        self._size = 0
        self._busy = False
        self._changed = threading.Condition()
        threading.Thread(target=self._work, name="stderr", daemon=True).start()

    def write(self, data: "ReadableBuffer") -> int:
        lines = bytes(data)
        with self._changed:
            if self._size < _MAX_WAITING_BYTES:
                self._waiting.append(lines)
                self._size += len(lines)
            elif isinstance(last := self._waiting[-1], int):
                self._waiting[-1] = last + lines.count(b"\n")
            else:
                self._waiting.append(lines.count(b"\n"))
            self._changed.notify_all()
        return len(lines)

    def drain(self, seconds: float) -> None:
        with self._changed:
            self._changed.wait_for(lambda: not (self._waiting or self._busy), seconds)

    def _work(self) -> None:
        while True:
            with self._changed:
                self._busy = False
                self._changed.notify_all()
                self._changed.wait_for(lambda: self._waiting)
                self._busy, item = True, self._waiting.popleft()
                if isinstance(item, int):
                    self._lost, item = self._lost + item, b""
                self._size -= len(item)
            self._deliver(item)
