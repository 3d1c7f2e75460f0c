"""Reads feed files."""

import os
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from schedwatch.feed import FeedState, Line, LineSplitter, is_blank, is_cut_short, parse_line
from schedwatch.model.codec import NewerVersionError, UnreadableError
from schedwatch.model.errors import SchedwatchError
from schedwatch.model.observation import Observation
from schedwatch.model.words import listing

_CHUNK = 2**16
_MAX_CLUSTERS = 10_000
_MAX_BAD_LINES_AT_THE_START = 10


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
                        if not is_blank(line):
                            yield line
        except OSError as error:
            raise SchedwatchError(f"cannot read {self.path}: {error.strerror}") from None
        except UnreadableError as error:
            self.line_number += 1
            self.complain(f"{error}; nothing from here on can be read", damage=True)
            return
        yield from self._ending(splitter)

    def _ending(self, splitter: LineSplitter) -> Iterator[bytes]:
        if not is_blank(splitter.rest):
            self.line_number += 1
            if is_cut_short(splitter.rest):
                self.complain("the file is cut short in this line, which is left out")
                return
            yield splitter.rest
        if splitter.in_frame:
            self.complain("the file ends here without being closed: it is cut short, or is still being written")


@dataclass(frozen=True)
class RecordedLine:
    """One good line of a feed file, with the observation that it gives. The debugger calls it a session."""

    number: int
    text: bytes
    line: Line
    observation: Observation
    # The state that gave the observation. It moves on with the next line of its cluster.
    state: FeedState


def read_recording(file: FeedFile, default_cluster: str, only: str | None = None) -> Iterator[RecordedLine]:
    """A bad line is reported, and the rest go on."""
    states: dict[str, FeedState] = {}
    bad_lines, cause = 0, "each line must be one JSON object with `at`"
    for text in file:
        try:
            parsed = parse_line(text)
            cluster = parsed.line.cluster or default_cluster
            if cluster not in states:
                if len(states) >= _MAX_CLUSTERS or len(cluster) > 100:
                    raise UnreadableError(f"the limits are {_MAX_CLUSTERS:,} clusters, with names of 100 characters")
                states[cluster] = FeedState(cluster)
            if only not in (None, cluster):
                continue
            state = states[cluster]
            observation = state.apply(parsed)
        except NewerVersionError as error:
            raise SchedwatchError(f"{file.path}, line {file.line_number}: {error}") from None
        except UnreadableError as error:
            file.complain(str(error), damage=True)
            cause = cause if bad_lines else f"in line {file.line_number}, {error}"
            if not states and (bad_lines := bad_lines + 1) >= _MAX_BAD_LINES_AT_THE_START:
                break
            continue
        for problem in state.problems:
            file.complain(problem, damage=state.refused_any)
        yield RecordedLine(file.line_number, text, parsed.line, observation, state)
    if not states:
        raise SchedwatchError(f"{file.path} holds no line of a feed; {cause}")
    if only and only not in states:
        raise SchedwatchError(f"{file.path} has no cluster {only}; it has {listing(sorted(states))}")
