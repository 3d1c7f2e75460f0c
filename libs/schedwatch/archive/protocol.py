"""Where the history is kept."""

from pathlib import Path
from typing import Protocol

from schedwatch.model.errors import SchedwatchError


class ArchiveError(SchedwatchError):
    """The history cannot be read or written, and trying again at once would not help."""


class ClosedError(ArchiveError):
    """The history is another user's."""

    def __init__(self, path: Path) -> None:
        super().__init__(f"this user may not read {path}; the history is private to the account that keeps it")


class Archive(Protocol):
    """Files that only grow, each named FOLDER/FILE. A call raises ArchiveError, or OutageError while NATS is away."""

    async def room_for(self, wanted: int) -> int:
        """For the writer: how many of these bytes it may take."""

    async def append(self, name: str, data: bytes, *, new: bool) -> int:
        """Returns the room that it takes. Readers see it at once. Unless it may be `new`, the file must be there."""

    async def seal(self, name: str) -> None:
        """Nothing more is appended for now."""

    async def read(self, name: str) -> bytes:
        """Empty if it is gone."""

    async def names(self, folder: str = "") -> list[str]:
        """In one folder, or in all."""

    async def sizes(self) -> dict[str, int]:
        """The room that each takes. For the writer, which may first have to seal what another has left."""

    async def delete(self, name: str) -> None: ...
