"""The index at the end of a long recording, by which the debugger enters it anywhere.

Such a file is a row of segments. Each is a zstd frame, and begins each cluster with a full line. The index is in a
frame that zstd skips.
"""

import os
import struct
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from copy import copy
from datetime import datetime
from itertools import chain
from pathlib import Path

import msgspec
from msgspec import Struct

from schedwatch.feed import ExactLine, after_lines, failed_poll, read_exact
from schedwatch.model.codec import UnreadableError
from schedwatch.model.observation import Observation
from schedwatch.replay.pipeline import Rules
from schedwatch.replay.recording import FeedFile, RecordedLine, Target, read_recording

_SKIPPED_FRAME, _FOOTER, _MARK = 0x184D2A50, struct.Struct("<I8s"), b"segments"

_Numbered = tuple[int, ExactLine]


class Segment(Struct, array_like=True):
    """Where a segment begins, and its first line that has a line of each of its clusters before it."""

    offset: int
    number: int
    ready_number: int
    ready_at: datetime


def index_frame(segments: list[Segment]) -> bytes:
    index = msgspec.json.encode(segments)
    return struct.pack("<II", _SKIPPED_FRAME, len(index) + _FOOTER.size) + index + _FOOTER.pack(len(index), _MARK)


def read_index(path: Path) -> list[Segment]:
    """Empty if it has none."""
    with suppress(OSError, ValueError, struct.error):
        # To open a pipe would take its lines away.
        if str(path) != "-" and path.is_file():
            with path.open("rb") as file:
                file.seek(-_FOOTER.size, os.SEEK_END)
                size, mark = _FOOTER.unpack(file.read())
                if mark == _MARK:
                    file.seek(-_FOOTER.size - size, os.SEEK_END)
                    return msgspec.json.decode(file.read(size), type=list[Segment])
    return []


class RecordedFile:
    """A recording or any other feed file. Only a long recording has an index."""

    def __init__(
        self, file: FeedFile, default_cluster: str, only: str | None, rules_of: Callable[[str], Rules]
    ) -> None:
        self._file, self._default_cluster, self._only, self._rules_of = file, default_cluster, only, rules_of

    def __str__(self) -> str:
        return str(self._file.path)

    @property
    def damaged(self) -> bool:
        return self._file.damaged

    @property
    def share_read(self) -> float:
        return self._file.share_read

    def lines(self) -> Iterator[RecordedLine]:
        return read_recording(self._file, self._default_cluster, self._only)

    # A file knows nothing of the time before it.
    lines_afresh = lines

    def lines_before(self, target: Target) -> Iterator[RecordedLine] | None:
        # With a reader of its own, because the last one goes on if this comes to nothing.
        reader = copy(self._file)
        if lines := _lines_before(reader, target, self._only, self._rules_of):
            self._file = reader
        return lines


def _lines_before(
    file: FeedFile, target: Target, only: str | None, rules_of: Callable[[str], Rules]
) -> Iterator[RecordedLine] | None:
    """From each cluster's last checkpoint before the target. None if there is none that these rules would give."""
    segments = [each for each in read_index(file.path) if not target.precedes(each.ready_number, each.ready_at)]
    if not segments:
        return None
    lines, head, following = _exact_lines(file, segments[-1], only), list[_Numbered](), list[_Numbered]()
    for number, line in lines:
        if target.precedes(number, line.at):
            following.append((number, line))
            break
        head.append((number, line))
    checkpoints = {line.cluster: (number, line.checkpoint) for number, line in head[:-1] if line.checkpoint}
    if not checkpoints or any(each.rules != rules_of(name).digest for name, (_, each) in checkpoints.items()):
        return None
    return _observed(chain(head, following, lines), {name: number for name, (number, _) in checkpoints.items()})


def _exact_lines(file: FeedFile, segment: Segment, only: str | None) -> Iterator[_Numbered]:
    for text in file.lines_from(segment.offset, segment.number):
        try:
            line = read_exact(text)
        except UnreadableError as error:
            file.complain(str(error), damage=True)
            continue
        if only in (None, line.cluster):
            yield file.line_number, line


def _observed(lines: Iterator[_Numbered], starts: dict[str, int]) -> Iterator[RecordedLine]:
    good: dict[str, Observation | None] = {}
    skipped, last_start = defaultdict(list), max(starts.values())
    for number, line in lines:
        skipped[cluster := line.cluster].append(line)
        if number >= starts.get(cluster, 0):
            last = good[cluster] = after_lines(good.get(cluster), skipped.pop(cluster))
            observation = last if last and line.error is None else failed_poll(line)
            yield RecordedLine(number, observation, checkpoint=line.checkpoint, good=last, lead_in=number <= last_start)
