"""Writes feed files, such that one that was cut off does not look whole."""

import os
import secrets
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Self

import zstandard

from schedwatch.model.errors import SchedwatchError


class FeedOutput:
    """A new feed file: zstd, unless its name ends in .jsonl. After a crash it can be read up to the last flush.

    With `all_or_nothing` it is written under another name, and gets its own once it is whole.
    """

    def __init__(self, path: Path, *, all_or_nothing: bool = False) -> None:
        self._path, self._is_empty = path, True
        self.is_packed, self._zstd = path.suffix != ".jsonl", zstandard.ZstdCompressor(level=9, write_checksum=True)
        self._packer, self._ending = self._zstd.compressobj() if self.is_packed else None, b""
        with self._writing():
            self._require_new()
            self._draft = path.with_name(f"{path.name}.{secrets.token_hex(4)}.part") if all_or_nothing else None
            # With no buffer, closing it cannot fail on what a full disk has already refused.
            self._file = (self._draft or path).open("xb", buffering=0)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        try:
            if not failure:
                self._finish()
        finally:
            if not self._file.closed:
                self._abandon()
            if self._draft:
                self._draft.unlink(missing_ok=True)

    def write(self, lines: bytes, *, flush: bool = True) -> None:
        if self._packer:
            lines = self._packer.compress(lines)
            lines += self._packer.flush(zstandard.COMPRESSOBJ_FLUSH_BLOCK) if flush else b""
        self._put(lines)

    def new_frame(self) -> int:
        """Returns the offset from which what follows can be unpacked."""
        if self._packer and not self._is_empty:
            self._put(self._packer.flush())
            self._packer = self._zstd.compressobj()
        return self._file.tell()

    def end_with(self, frame: bytes) -> None:
        self._ending = frame

    def _put(self, data: bytes) -> None:
        with self._writing():
            while data:
                data = data[self._file.write(data) :]
                self._is_empty = False

    def _finish(self) -> None:
        with self._writing():
            if self._packer:
                self._put(self._packer.flush() + self._ending)
            # A network file system may tell of a full disk only now.
            os.fsync(self._file.fileno())
            self._file.close()
            if self._draft:
                self._require_new()
                self._draft.rename(self._path)

    def _abandon(self) -> None:
        with suppress(OSError), self._file:
            if self._is_empty and not self._draft:
                self._path.unlink()
            elif not self._packer:
                # Plain text has no frame to leave open, so it is left in the middle of a line.
                self._file.write(b"{")

    def _require_new(self) -> None:
        if os.path.lexists(self._path):
            raise SchedwatchError(f"{self._path} exists already; choose another name, or remove it")

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise SchedwatchError(f"cannot write {self._path}: {error.strerror}") from None


def in_open_pieces(lines: Iterable[bytes]) -> Iterator[bytes]:
    """The same bytes, in pieces that end within a line. Whenever the writer is killed, a reader sees the cut."""
    rest = b""
    for line in lines:
        yield rest + line[:1]
        rest = line[1:]
    yield rest
