"""Collects a scheduler's reply, which can run to hundreds of megabytes."""

import mmap
from collections.abc import AsyncIterable
from tempfile import SpooledTemporaryFile

from schedwatch.model.errors import PollError

Body = bytes | mmap.mmap

_MAX_REPLY_BYTES = 4 * 2**30
_IN_MEMORY_BYTES = 16 * 2**20


async def spool(what: str, chunks: AsyncIterable[bytes]) -> Body:
    """A large one goes to a file and is mapped, so that it costs page cache and not heap."""
    try:
        with SpooledTemporaryFile(_IN_MEMORY_BYTES) as file:
            async for chunk in chunks:
                file.write(chunk)
                if file.tell() > _MAX_REPLY_BYTES:
                    raise PollError(f"{what} is larger than {_MAX_REPLY_BYTES >> 30} GiB, which is the limit")
            if file.tell() > _IN_MEMORY_BYTES:
                file.flush()
                return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
            file.seek(0)
            return file.read()
    except OSError as error:
        raise PollError(f"cannot keep {what} ({error.strerror}); make room in TMPDIR") from None
