"""Each append is a zstd frame with its own checksum. So a file is whole after any of them, and damage shows."""

from collections.abc import Iterator
from dataclasses import dataclass

import zstandard

_STEP = 2**14


def frame(data: bytes) -> bytes:
    return zstandard.ZstdCompressor(level=3, write_checksum=True).compress(data)


@dataclass
class Frames:
    """The contents of a file's frames. Once they have been read, it says what was wrong."""

    data: bytes
    # Whether the frames after a damaged one are of any use.
    independent: bool = True
    damaged: bool = False
    # A frame that is being written looks like this too.
    cut_short: bool = False

    def __iter__(self) -> Iterator[bytes]:
        zstd, view, start = zstandard.ZstdDecompressor(), memoryview(self.data), 0
        while 0 <= start < len(view):
            unpacker, parts, end = zstd.decompressobj(), [], start
            try:
                while end < len(view) and not unpacker.eof:
                    parts.append(unpacker.decompress(step := view[end : end + _STEP]))
                    end += len(step)
            except zstandard.ZstdError:
                self.damaged = True
            if unpacker.eof:
                start = end - len(unpacker.unused_data)
                yield b"".join(parts)
                continue
            start = self.data.find(zstandard.FRAME_HEADER, start + 1)
            self.cut_short, self.damaged = start < 0, self.damaged or start >= 0
            if not self.independent:
                return
