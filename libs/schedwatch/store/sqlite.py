import sqlite3
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from schedwatch.model.errors import ConfigError, OutageError
from schedwatch.store.protocol import DEFAULT_LIFETIME, Change

IN_MEMORY = Path(":memory:")

_SCHEMA = """
PRAGMA synchronous = NORMAL;
PRAGMA wal_autocheckpoint = 500;
CREATE TABLE IF NOT EXISTS entries (key TEXT PRIMARY KEY, expires REAL NOT NULL, value BLOB NOT NULL);
CREATE TABLE IF NOT EXISTS items (position INTEGER PRIMARY KEY, queue TEXT NOT NULL, value BLOB NOT NULL);
CREATE INDEX IF NOT EXISTS items_by_queue ON items (queue, position);
CREATE TABLE IF NOT EXISTS clock (only INTEGER PRIMARY KEY, wall REAL NOT NULL, own REAL NOT NULL);
"""
# Values expire on the file's own clock, which follows the wall clock forward only, and by no more than this at a time.
# So a clock that jumps can neither wipe the state nor make a dead process's lease last.
_LONGEST_STEP_SECONDS = 3600
_NOTE_CLOCK_SECONDS, _PURGE_SECONDS = 10, 600
_PUT = "INSERT INTO entries VALUES (?1, ?2, ?3) ON CONFLICT (key) DO UPDATE SET expires = ?2, value = ?3"
_LOCAL_FILE_SYSTEMS = ("btrfs", "ext2", "ext3", "ext4", "f2fs", "overlay", "tmpfs", "xfs", "zfs")


def is_local(folder: Path, mounts: str) -> bool:
    """`mounts` is the text of /proc/mounts, in which a later line hides an earlier one."""
    points = {point.replace("\\040", " "): kind for _, point, kind, *_ in map(str.split, mounts.splitlines())}
    kind = next((points[str(each)] for each in (folder, *folder.parents) if str(each) in points), "")
    return kind in _LOCAL_FILE_SYSTEMS


def _journal_mode(folder: Path) -> str:
    """WAL needs memory that every reader shares, which NFS and Lustre cannot give. A rollback journal is slower."""
    mounts = Path("/proc/mounts")
    return "WAL" if mounts.exists() and is_local(folder.resolve(), mounts.read_text(errors="replace")) else "TRUNCATE"


class SqliteStore:
    """The store that needs no server, in one SQLite file."""

    def __init__(self, path: Path) -> None:
        self._path, self._purge_at = path, 0.0
        try:
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            if path != IN_MEMORY and not path.exists():
                # It holds every user's jobs.
                path.touch(0o600)
            self._db = sqlite3.connect(path, isolation_level=None)
            # Most values take several KiB, and each page costs system calls. A file that exists keeps its size of page.
            self._db.execute("PRAGMA page_size = 16384")
            # The mode cannot change while another process has the file open in the old one.
            with suppress(sqlite3.OperationalError):
                self._db.execute(f"PRAGMA journal_mode = {_journal_mode(path.parent)}")
            self._db.executescript(_SCHEMA)
        except (OSError, sqlite3.Error) as error:
            raise ConfigError(f"cannot open {path} ({error}); set state_dir to a folder you can write") from None

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        try:
            with self._db:
                yield self._db
        except sqlite3.Error as error:
            raise OutageError(f"{self._path}: {error}") from None

    def _clock(self, *, note: bool = False) -> float:
        wall = time.time()
        # A file of format 1 has no clock. It starts from the last poll, so that an old file opens whole.
        noted, own = self._db.execute("SELECT wall, own FROM clock").fetchone() or (0, self._last_write(wall))
        own += min(max(wall - noted, 0), _LONGEST_STEP_SECONDS) if noted else 0
        if note and not 0 <= wall - noted < _NOTE_CLOCK_SECONDS:
            self._db.execute("REPLACE INTO clock VALUES (1, ?, ?)", (wall, own))
        return float(own)

    def _last_write(self, default: float) -> float:
        (latest,) = self._db.execute("SELECT max(expires) FROM entries WHERE key LIKE 'poll:%'").fetchone()
        return min(latest - DEFAULT_LIFETIME.total_seconds() + _LONGEST_STEP_SECONDS, default) if latest else default

    def _value(self, key: str, now: float) -> bytes | None:
        row = self._db.execute("SELECT value FROM entries WHERE key = ? AND expires > ?", (key, now)).fetchone()
        return row[0] if row else None

    async def get(self, *keys: str) -> list[bytes | None]:
        with self._transaction():
            now = self._clock()
            return [self._value(key, now) for key in keys]

    async def keys(self, prefix: str) -> list[str]:
        query = "SELECT key FROM entries WHERE key >= ? AND key < ? AND expires > ? ORDER BY key"
        with self._transaction() as db:
            return [key for (key,) in db.execute(query, (prefix, prefix + "\U0010ffff", self._clock()))]

    async def head(self, queue: str, count: int) -> list[bytes]:
        query = "SELECT value FROM items WHERE queue = ? ORDER BY position LIMIT ?"
        with self._transaction() as db:
            return [value for (value,) in db.execute(query, (queue, count))]

    async def length(self, queue: str) -> int:
        with self._transaction() as db:
            return int(db.execute("SELECT count(*) FROM items WHERE queue = ?", (queue,)).fetchone()[0])

    async def commit(self, change: Change) -> bool:
        with self._transaction() as db:
            db.execute("BEGIN IMMEDIATE")
            now = self._clock(note=True)
            if any(self._value(key, now) != value for key, value in change.expect.items()):
                return False
            if time.monotonic() >= self._purge_at:
                self._purge_at = time.monotonic() + _PURGE_SECONDS
                db.execute("DELETE FROM entries WHERE expires <= ?", (now,))
                # An older file has it, and every write would have to keep it up.
                db.execute("DROP INDEX IF EXISTS entries_by_expiry")
            for key, value in change.put.items():
                db.execute(_PUT, (key, now + change.lifetimes.get(key, DEFAULT_LIFETIME).total_seconds(), value))
            for key in change.delete:
                db.execute("DELETE FROM entries WHERE key = ?", (key,))
            for item in change.append:
                db.execute("INSERT INTO items (queue, value) VALUES (?, ?)", item)
            for item in change.remove:
                db.execute(
                    "DELETE FROM items WHERE position ="
                    " (SELECT position FROM items WHERE queue = ? AND value = ? ORDER BY position LIMIT 1)",
                    item,
                )
            return True

    async def aclose(self) -> None:
        self._db.close()
