"""Reads and writes feed files."""

import os
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import BinaryIO, Self

import zstandard

from schedwatch.ingest.schedulers.feed.format import parse_line
from schedwatch.ingest.schedulers.feed.lines import LineSplitter
from schedwatch.ingest.schedulers.feed.state import FeedState
from schedwatch.ingest.schedulers.feed.writer import FeedWriter
from schedwatch.model.codec import NewerVersionError, UnreadableError
from schedwatch.model.errors import SchedwatchError
from schedwatch.model.observation import Observation

_CHUNK = 2**16
_MAX_CLUSTERS = 10_000
_MAX_BAD_LINES_IN_A_ROW = 10


class FeedFile:
    """The lines of a feed file. Problems go to `complain`, each with its line number."""

    def __init__(self, path: Path, complain: Callable[[str], None]) -> None:
        self.path, self._complain = path, complain
        self.line_number = 0
        # Whether anything but an unfinished last line was lost.
        self.damaged = False
        self.share_read = 0.0

    def complain(self, problem: str, *, damage: bool = False) -> None:
        self.damaged |= damage
        self._complain(f"{self.path}, line {self.line_number}: {problem}")

    def __iter__(self) -> Iterator[bytes]:
        splitter = LineSplitter()
        try:
            with sys.stdin.buffer if str(self.path) == "-" else self.path.open("rb") as file:
                size, read = os.fstat(file.fileno()).st_size, 0
                while chunk := file.read(_CHUNK):
                    read += len(chunk)
                    self.share_read = read / size if size else 0
                    for line in splitter.feed(chunk):
                        self.line_number += 1
                        if line.strip(b" \t\r\xef\xbb\xbf"):
                            yield line
        except OSError as error:
            raise SchedwatchError(f"cannot read {self.path}: {error.strerror}") from None
        except UnreadableError as error:
            self.line_number += 1
            self.complain(f"{error}; nothing from here on can be read", damage=True)
            return
        yield from self._ending(splitter)

    def _ending(self, splitter: LineSplitter) -> Iterator[bytes]:
        if splitter.rest.strip():
            self.line_number += 1
            try:
                parse_line(splitter.rest)
            except UnreadableError as error:
                if not splitter.rest.rstrip().endswith(b"}") or splitter.in_frame:
                    self.complain(f"the file is cut short in this line, which is left out: {error}")
                    return
            yield splitter.rest
        if splitter.in_frame:
            self.complain("the file ends here without being closed: it is cut short, or is still being written")


class FleetState:
    """Turns a file's lines into observations, cluster by cluster."""

    def __init__(self, default_cluster: str) -> None:
        self._default_cluster = default_cluster
        self._states: dict[str, FeedState] = {}

    def apply(self, text: bytes) -> tuple[Observation, list[str]]:
        """Raises UnreadableError. Also returns the lesser problems of the line."""
        line, unknown_keys = parse_line(text)
        cluster = line.cluster or self._default_cluster
        if cluster not in self._states:
            if len(self._states) >= _MAX_CLUSTERS or len(cluster) > 100:
                raise UnreadableError(f"the limits are {_MAX_CLUSTERS:,} clusters, with names of 100 characters")
            self._states[cluster] = FeedState(cluster)
        state = self._states[cluster]
        observation = state.apply(line)
        state.ignore(unknown_keys, "a line")
        return observation, state.problems


def read_sessions(file: FeedFile, default_cluster: str) -> Iterator[tuple[bytes, Observation]]:
    """Each good line, with what it shows. A bad one is reported, and the rest go on."""
    fleet, good_lines, bad_run = FleetState(default_cluster), 0, 0
    for text in file:
        try:
            observation, problems = fleet.apply(text)
        except NewerVersionError as error:
            raise SchedwatchError(f"{file.path}, line {file.line_number}: {error}") from None
        except UnreadableError as error:
            file.complain(str(error), damage=True)
            if not good_lines and (bad_run := bad_run + 1) >= _MAX_BAD_LINES_IN_A_ROW:
                break
            continue
        for problem in problems:
            file.complain(problem, damage=" is refused: " in problem)
        good_lines += 1
        yield text, observation
    if not good_lines:
        raise SchedwatchError(f"{file.path} holds no line of a feed; each line must be one JSON object with `at`")


def read_observations(file: FeedFile, default_cluster: str) -> Iterator[Observation]:
    return (observation for _, observation in read_sessions(file, default_cluster))


class Recorder:
    """Every line is flushed whole, so the file can be read up to its last line after a crash."""

    def __init__(self, path: Path, *, compress: bool = True) -> None:
        self._path, self._writer = path, FeedWriter()
        self._packer = zstandard.ZstdCompressor(level=9, write_checksum=True).compressobj() if compress else None
        try:
            self._file: BinaryIO = path.open("xb")
        except FileExistsError:
            raise SchedwatchError(f"{path} exists already; choose another name, or remove it") from None
        except OSError as error:
            raise SchedwatchError(f"cannot write {path}: {error.strerror}") from None
        self.lines = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._file:
            if self._packer:
                self._put(self._packer.flush())

    def write(self, observation: Observation) -> None:
        data = self._writer.line(observation)
        if self._packer:
            data = self._packer.compress(data) + self._packer.flush(zstandard.COMPRESSOBJ_FLUSH_BLOCK)
        self._put(data)
        self.lines += 1

    def _put(self, data: bytes) -> None:
        try:
            self._file.write(data)
            self._file.flush()
        except OSError as error:
            raise SchedwatchError(f"cannot write {self._path}: {error.strerror}") from None
