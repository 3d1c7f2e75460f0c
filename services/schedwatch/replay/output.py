"""Writes feed files."""

from pathlib import Path
from typing import BinaryIO, Self

import zstandard

from schedwatch.model.errors import SchedwatchError


class FeedOutput:
    """A new feed file: zstd, unless its name ends in .jsonl. After a crash it can be read up to the last flush."""

    def __init__(self, path: Path) -> None:
        self._path = path
        packer = zstandard.ZstdCompressor(level=9, write_checksum=True)
        self._packer = None if path.suffix == ".jsonl" else packer.compressobj()
        try:
            self._file: BinaryIO = path.open("xb")
        except FileExistsError:
            raise SchedwatchError(f"{path} exists already; choose another name, or remove it") from None
        except OSError as error:
            raise SchedwatchError(f"cannot write {path}: {error.strerror}") from None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._file:
            if self._packer:
                self._put(self._packer.flush())

    def write(self, lines: bytes, *, flush: bool = True) -> None:
        if self._packer:
            lines = self._packer.compress(lines)
            lines += self._packer.flush(zstandard.COMPRESSOBJ_FLUSH_BLOCK) if flush else b""
        self._put(lines)

    def _put(self, data: bytes) -> None:
        try:
            self._file.write(data)
            self._file.flush()
        except OSError as error:
            raise SchedwatchError(f"cannot write {self._path}: {error.strerror}") from None
