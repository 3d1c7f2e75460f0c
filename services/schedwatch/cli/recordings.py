"""What the commands that read a recording share."""

import sys
import time
from collections.abc import Iterator
from pathlib import Path

from schedwatch.cli.output import warn
from schedwatch.config import Config
from schedwatch.replay import FeedFile, RecordedLine, read_recording

_MAX_PROBLEMS = 50


class ProblemPrinter:
    """Prints the first few problems with a file, and counts them all."""

    def __init__(self) -> None:
        self.count = 0

    def __call__(self, problem: str) -> None:
        self.count += 1
        if self.count <= _MAX_PROBLEMS:
            warn(problem if self.count < _MAX_PROBLEMS else "further problems with this file are not shown")


def open_recording(file: Path, cluster: str | None, config: Config) -> tuple[FeedFile, Iterator[RecordedLine]]:
    """Lines that name no cluster belong to --cluster, to the only configured one, or to the file's name."""
    feed = FeedFile(file, ProblemPrinter())
    stem = file.name.partition(".")[0].strip("-") or "feed"
    name = cluster or (config.clusters[0].name if len(config.clusters) == 1 else stem)
    return feed, read_recording(feed, name, cluster)


class Progress:
    """Shows on stderr how much of a long file is read: in place on a terminal, and a line now and then elsewhere."""

    def __init__(self, file: FeedFile) -> None:
        self._file, self._in_place, self._shown = file, sys.stderr.isatty(), False
        self._due = time.monotonic() + (1 if self._in_place else 5)

    def tick(self) -> None:
        if time.monotonic() >= self._due:
            self._due = time.monotonic() + (0.25 if self._in_place else 10)
            share = f" ({self._file.share_read:.0%})" if self._file.share_read else ""
            text = f"read {self._file.line_number:,} lines{share}"
            print(text, end="\r" if self._in_place else "\n", file=sys.stderr, flush=True)
            self._shown = self._in_place

    def clear(self) -> None:
        if self._shown:
            print("\x1b[K", end="", file=sys.stderr, flush=True)
            self._shown = False
