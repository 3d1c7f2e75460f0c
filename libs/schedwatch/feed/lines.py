from collections.abc import Iterator

import zstandard

from schedwatch.model.codec import UnreadableError

MAX_LINE_BYTES = 256 * 2**20
# Small steps bound what one step can unpack to, and what damage can take with it.
_PACKED_STEP = 256


def split_lines(text: bytes) -> list[bytes]:
    """At each newline. For long lines this is many times faster than `bytes.split`."""
    lines, start = [], 0
    while (end := text.find(b"\n", start)) >= 0:
        lines.append(text[start:end])
        start = end + 1
    return [*lines, text[start:]]


class LineSplitter:
    """Splits a stream of bytes, plain or zstd, into lines."""

    def __init__(self) -> None:
        self._packed: bool | None = None
        self._frame: zstandard.ZstdDecompressionObj | None = None
        self._partial = bytearray()

    @property
    def rest(self) -> bytes:
        """What has come since the last line end."""
        return bytes(self._partial)

    @property
    def in_frame(self) -> bool:
        """Whether the writer of a zstd stream has yet to close it."""
        return self._frame is not None

    def feed(self, chunk: bytes) -> Iterator[bytes]:
        if self._packed is None:
            self._packed = chunk.startswith(zstandard.FRAME_HEADER)
        for text in self._unpack(chunk) if self._packed else (chunk,):
            first, *others = split_lines(text)
            # A writer that keeps its place in a file that was cut leaves a hole of zeros.
            self._partial += first if self._partial else first.lstrip(b"\0")
            if len(self._partial) > MAX_LINE_BYTES:
                raise UnreadableError(f"it is longer than {MAX_LINE_BYTES >> 20} MiB, which is the limit")
            if others:
                whole, self._partial = bytes(self._partial), bytearray(others.pop())
                yield whole
                yield from others

    def _unpack(self, chunk: bytes) -> Iterator[bytes]:
        for start in range(0, len(chunk), _PACKED_STEP):
            step = chunk[start : start + _PACKED_STEP]
            while step:
                frame = self._frame = self._frame or zstandard.ZstdDecompressor().decompressobj()
                try:
                    text = frame.decompress(step)
                except zstandard.ZstdError as error:
                    raise UnreadableError(f"the zstd data is damaged ({error})") from None
                step = frame.unused_data
                if frame.eof:
                    self._frame = None
                yield text
