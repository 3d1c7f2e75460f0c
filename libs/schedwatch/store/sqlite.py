"""The store in one SQLite file."""

import sqlite3
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from schedwatch.model.errors import ConfigError, OutageError
from schedwatch.store import KEEP, Change

_SCHEMA = """
PRAGMA journal_mode = WAL;
PRAGMA synchronous = NORMAL;
CREATE TABLE IF NOT EXISTS entries (key TEXT PRIMARY KEY, expires REAL NOT NULL, value BLOB NOT NULL);
CREATE INDEX IF NOT EXISTS entries_by_expiry ON entries (expires);
CREATE TABLE IF NOT EXISTS items (position INTEGER PRIMARY KEY, queue TEXT NOT NULL, value BLOB NOT NULL);
CREATE INDEX IF NOT EXISTS items_by_queue ON items (queue, position);
"""


class SqliteStore:
    def __init__(self, path: Path) -> None:
        self._path = path
        try:
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._db = sqlite3.connect(path, isolation_level=None)
            self._db.executescript(_SCHEMA)
        except (OSError, sqlite3.Error) as error:
            raise ConfigError(f"cannot open {path} ({error}); set state_dir to a folder you can write") from None

    @contextmanager
    def _guarded(self) -> Iterator[sqlite3.Connection]:
        try:
            with self._db:
                yield self._db
        except sqlite3.Error as error:
            raise OutageError(f"{self._path}: {error}") from None

    def _value(self, key: str) -> bytes | None:
        row = self._db.execute("SELECT value FROM entries WHERE key = ? AND expires > ?", (key, time.time())).fetchone()
        return row[0] if row else None

    async def get(self, *keys: str) -> list[bytes | None]:
        with self._guarded():
            return [self._value(key) for key in keys]

    async def keys(self, prefix: str) -> list[str]:
        query = "SELECT key FROM entries WHERE key >= ? AND key < ? AND expires > ? ORDER BY key"
        with self._guarded() as db:
            return [key for (key,) in db.execute(query, (prefix, prefix + "\U0010ffff", time.time()))]

    async def head(self, queue: str, count: int) -> list[bytes]:
        query = "SELECT value FROM items WHERE queue = ? ORDER BY position LIMIT ?"
        with self._guarded() as db:
            return [value for (value,) in db.execute(query, (queue, count))]

    async def length(self, queue: str) -> int:
        with self._guarded() as db:
            return int(db.execute("SELECT count(*) FROM items WHERE queue = ?", (queue,)).fetchone()[0])

    async def commit(self, change: Change) -> bool:
        now = time.time()
        with self._guarded() as db:
            db.execute("BEGIN IMMEDIATE")
            if any(self._value(key) != value for key, value in change.expect.items()):
                return False
            db.execute("DELETE FROM entries WHERE expires <= ?", (now,))
            for key, value in change.put.items():
                expires = now + change.lifetimes.get(key, KEEP).total_seconds()
                db.execute("REPLACE INTO entries VALUES (?, ?, ?)", (key, expires, value))
            db.executemany("DELETE FROM entries WHERE key = ?", [(key,) for key in change.delete])
            db.executemany("INSERT INTO items (queue, value) VALUES (?, ?)", change.append)
            db.executemany(
                "DELETE FROM items WHERE position ="
                " (SELECT position FROM items WHERE queue = ? AND value = ? ORDER BY position LIMIT 1)",
                change.remove,
            )
            return True

    async def close(self) -> None:
        self._db.close()
