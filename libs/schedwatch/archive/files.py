import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from schedwatch.archive.protocol import ArchiveError, ClosedError

# The state is on the same disk, and the watching stops without it.
_SPARE_BYTES, _SPARE_SHARE = 256 * 2**20, 0.1


class FileArchive:
    """The history in a folder, which is private to its account."""

    def __init__(self, root: Path) -> None:
        self._root = root

    async def room_for(self, wanted: int) -> int:
        return wanted

    async def append(self, name: str, data: bytes, *, new: bool) -> int:
        path = self._root / name
        with _failing("write", path):
            for folder in (self._root, path.parent) if new else ():
                folder.mkdir(mode=0o700, exist_ok=True)
            disk = shutil.disk_usage(path.parent)
            if disk.free - len(data) < min(_SPARE_BYTES, disk.total * _SPARE_SHARE):
                raise ArchiveError(f"the disk of {self._root} is nearly full; make room, or lower history.max_size")
            with os.fdopen(os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT * new, 0o600), "ab", 0) as file:
                size, rest = file.tell(), data
                try:
                    while rest:
                        rest = rest[file.write(rest) :]
                except OSError:
                    # Half a frame would look like damage.
                    file.truncate(size) if size else path.unlink()
                    raise
        return len(data)

    async def seal(self, name: str) -> None:
        pass

    async def read(self, name: str) -> bytes:
        with _failing("read", self._root / name), suppress(FileNotFoundError):
            return (self._root / name).read_bytes()
        return b""

    async def names(self, folder: str = "") -> list[str]:
        # On a disk of its own there is a lost+found, which only root may list.
        folders = [folder] if folder else [each for each in _listed(self._root) if each != "lost+found"]
        return [f"{each}/{file}" for each in folders for file in _listed(self._root / each)]

    async def sizes(self) -> dict[str, int]:
        sizes = {}
        for name in await self.names():
            with _failing("read", self._root), suppress(FileNotFoundError):
                sizes[name] = os.stat(f"{self._root}/{name}").st_size  # noqa: PTH116 (several times as quick)
        return sizes

    async def delete(self, name: str) -> None:
        with _failing("delete", self._root / name):
            (self._root / name).unlink(missing_ok=True)


def _listed(folder: Path) -> list[str]:
    with _failing("read", folder), suppress(FileNotFoundError, NotADirectoryError):
        return os.listdir(folder)  # noqa: PTH208
    return []


@contextmanager
def _failing(action: str, path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if action == "read" and isinstance(error, PermissionError):
            raise ClosedError(path) from None
        raise ArchiveError(f"cannot {action} {path}: {error.strerror}") from None
