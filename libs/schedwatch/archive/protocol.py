"""Where the history is kept."""

from typing import Protocol

from schedwatch.model.errors import SchedwatchError


class ArchiveError(SchedwatchError):
    """The history cannot be read or written, and trying again at once would not help."""


class ClosedError(ArchiveError):
    """The history is another user's."""


class Archive(Protocol):
    """Files that only grow, each named FOLDER/FILE. A call raises ArchiveError, or OutageError while NATS is away."""

    async def append(self, name: str, data: bytes, *, new: bool) -> None:
        """Readers see it at once. Unless it may be `new`, the file must be there already."""

    async def seal(self, name: str) -> None:
        """Nothing more is appended for now."""

    async def read(self, name: str) -> bytes:
        """Empty if it is gone."""

    async def names(self, folder: str = "") -> list[str]:
        """In one folder, or in all."""

    async def sizes(self) -> dict[str, int]:
        """For the writer, which may first have to seal what another has left."""

    async def delete(self, name: str) -> None: ...
