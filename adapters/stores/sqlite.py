"""Notes in a SQLite file, which the workers on one host can share."""

import asyncio
import sqlite3
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

from gistline.policies.memory import MOST_NOTES_PER_KEY, Counts, StoreError

T = TypeVar("T")

# Append only: a file at version n has had the first n applied.
MIGRATIONS = [
    [
        "CREATE TABLE notes (id INTEGER PRIMARY KEY, key BLOB NOT NULL, created INTEGER NOT NULL, value BLOB NOT NULL)",
        "CREATE INDEX notes_by_key ON notes (key)",
    ],
    [
        "CREATE TABLE counts (key BLOB, kind INTEGER, total INTEGER NOT NULL, created INTEGER NOT NULL, "
        "PRIMARY KEY (key, kind)) WITHOUT ROWID",
        "CREATE INDEX counts_by_age ON counts (created)",
    ],
]
_APPLICATION_ID = 0x47495354
_LOCK_WAIT_SECONDS = 0.5
_KEYS_PER_QUERY = 500
_TRIM_EVERY_BYTES = 2**16
_TRIM_BATCH = 200
_COUNT_BYTES = 64


class SqliteStore:
    """Runs on the event loop: a query costs less than a hop to a thread, and a lock is waited for by sleeping."""

    def __init__(self, path: Path, max_age_days: float, max_megabytes: float) -> None:
        self._path = path
        self._max_age, self._max_bytes = max_age_days * 86400, max_megabytes * 2**20
        self._written_since_trim = 0
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.touch(mode=0o600)
            self._db = sqlite3.connect(path, timeout=10, check_same_thread=False, isolation_level=None)
            self._migrate()
            self._trim()
            self._db.execute("PRAGMA busy_timeout = 0")
        except (sqlite3.Error, OSError) as error:
            raise StoreError(f"Cannot open the state file {path}: {error}") from None

    async def read(self, keys: Sequence[bytes]) -> Mapping[bytes, Sequence[bytes]]:
        def select() -> dict[bytes, list[bytes]]:
            found: dict[bytes, list[bytes]] = {}
            oldest = time.time() - self._max_age
            for start in range(0, len(keys), _KEYS_PER_QUERY):
                batch = keys[start : start + _KEYS_PER_QUERY]
                marks = ",".join("?" * len(batch))
                query = f"SELECT key, value FROM notes WHERE key IN ({marks}) AND created > ? ORDER BY key, id"
                for key, value in self._db.execute(query, (*batch, oldest)):
                    found.setdefault(key, []).append(value)
            return found

        return await self._run(select)

    async def append(self, rows: Sequence[tuple[bytes, bytes]]) -> None:
        def insert() -> None:
            with self._db:
                self._db.execute("BEGIN IMMEDIATE")
                self._db.executemany(
                    "INSERT INTO notes (key, created, value) SELECT ?1, ?2, ?3 "
                    f"WHERE (SELECT count(*) FROM notes WHERE key = ?1) < {MOST_NOTES_PER_KEY}",
                    [(key, int(time.time()), value) for key, value in rows],
                )
                self._trim_after(sum(len(value) for _, value in rows))

        await self._run(insert)

    async def counts(self, keys: Sequence[bytes]) -> Sequence[Counts]:
        query = "SELECT kind, total FROM counts WHERE key = ?"
        return await self._run(lambda: [dict(self._db.execute(query, (key,))) for key in keys])

    async def count(self, additions: Mapping[bytes, Counts]) -> None:
        now = int(time.time())
        rows = [(key, kind, total, now) for key, counts in additions.items() for kind, total in counts.items()]

        def add() -> None:
            with self._db:
                self._db.execute("BEGIN IMMEDIATE")
                self._db.executemany(
                    "INSERT INTO counts VALUES (?, ?, ?, ?) ON CONFLICT DO UPDATE SET total = total + ?3", rows
                )
                self._trim_after(_COUNT_BYTES * len(rows))

        await self._run(add)

    async def close(self) -> None:
        self._db.close()

    async def _run(self, operation: Callable[[], T]) -> T:
        deadline = time.monotonic() + _LOCK_WAIT_SECONDS
        while True:
            try:
                return operation()
            except sqlite3.Error as error:
                is_locked = getattr(error, "sqlite_errorcode", 0) & 0xFF == sqlite3.SQLITE_BUSY
                if not is_locked or time.monotonic() > deadline:
                    raise StoreError(f"{self._path}: {error}") from None
            await asyncio.sleep(0.002)

    def _pragma(self, name: str) -> int:
        return int(self._db.execute(f"PRAGMA {name}").fetchone()[0])

    def _migrate(self) -> None:
        db = self._db
        with db:
            db.execute("BEGIN IMMEDIATE")
            version = self._pragma("user_version")
            if self._pragma("application_id") != _APPLICATION_ID and self._pragma("schema_version"):
                raise sqlite3.DatabaseError("it is another program's database")
            if version > len(MIGRATIONS):
                raise sqlite3.DatabaseError(f"it has format {version}, from a newer gistline")
            for migration in MIGRATIONS[version:]:
                for statement in migration:
                    db.execute(statement)
            db.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
            db.execute(f"PRAGMA user_version = {len(MIGRATIONS)}")
        db.execute("PRAGMA journal_mode = WAL")
        db.execute("PRAGMA synchronous = NORMAL")

    def _trim_after(self, written: int) -> None:
        self._written_since_trim += written
        if self._written_since_trim > _TRIM_EVERY_BYTES:
            self._trim()

    def _trim(self) -> None:
        """Deletes the oldest notes first. Their results then go upstream whole again."""
        self._written_since_trim = 0
        oldest = f"DELETE FROM notes WHERE id IN (SELECT id FROM notes ORDER BY id LIMIT {_TRIM_BATCH})"
        while self._db.execute(f"{oldest} AND created <= ?", (time.time() - self._max_age,)).rowcount:
            pass
        aged = "DELETE FROM counts WHERE key IN (SELECT key FROM counts WHERE created <= ?)"  # a key's sums go together
        self._db.execute(aged, (time.time() - self._max_age,))
        page_size = self._pragma("page_size")
        while (self._pragma("page_count") - self._pragma("freelist_count")) * page_size > self._max_bytes:
            if not self._db.execute(oldest).rowcount and not self._db.execute(aged, (time.time(),)).rowcount:
                break
