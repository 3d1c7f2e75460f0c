"""Finds a configuration's own state file in a default folder, which other configurations may share."""

import os
import socket
import sqlite3
from collections.abc import Collection
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path

from schedwatch.model.hashing import digest
from schedwatch.state import keys

_HOST = "host "


@dataclass(frozen=True)
class StateFiles:
    """Beside each state file, a `.owner` file names its configuration: a file or, where there is none, a host."""

    folder: Path
    namespace: str
    config_file: Path | None
    clusters: Collection[str]

    @property
    def _owner(self) -> str:
        return self.config_file.name if self.config_file else _HOST + socket.gethostname()

    def find(self) -> Path:
        first = self.folder / f"{self.namespace}.sqlite3"
        owners = {file: _owner_of(file) for file in (first, *sorted(self.folder.glob(f"{self.namespace}.*.sqlite3")))}
        own = (file for file, owner in owners.items() if owner == self._owner)
        left = (file for file, owner in owners.items() if self._is_gone(owner) and self._fits(file))
        return next(own, None) or next(left, None) or first.with_suffix(f".{digest(self._owner)[:8]}.sqlite3")

    def claim(self, file: Path) -> None:
        if _owner_of(file) != self._owner:
            # The store says so if the folder cannot be written.
            with suppress(OSError):
                file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                file.with_suffix(".owner").write_bytes(os.fsencode(self._owner))

    def _is_gone(self, owner: str) -> bool:
        """Its file was renamed, or the state is from before there were owners."""
        if not owner or owner.startswith(_HOST) or self.config_file is None:
            return not owner
        earlier = self.config_file.with_name(owner)
        return not earlier.exists() or earlier.samefile(self.config_file)

    def _fits(self, file: Path) -> bool:
        """Whether it has one of our clusters, or none yet."""
        with suppress(sqlite3.Error), closing(sqlite3.connect(f"{file.absolute().as_uri()}?mode=rw", uri=True)) as db:
            rows = db.execute("SELECT key FROM entries WHERE key GLOB ?", (keys.last_poll.prefix + "*",))
            polled = {key for (key,) in rows}
            return not polled or not polled.isdisjoint(map(keys.last_poll, self.clusters))
        return True


def _owner_of(file: Path) -> str:
    try:
        return os.fsdecode(file.with_suffix(".owner").read_bytes())
    except OSError:
        return ""
