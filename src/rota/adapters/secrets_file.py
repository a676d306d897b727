"""Users' secrets on one machine, in a file beside the database that only its owner can read."""

import sqlite3
import threading
from contextlib import closing
from pathlib import Path
from typing import Any

from rota.adapters import private_files
from rota.core.errors import Unavailable

_SCHEMA = """CREATE TABLE IF NOT EXISTS secrets (
    user TEXT, name TEXT, value TEXT NOT NULL, PRIMARY KEY (user, name)) WITHOUT ROWID"""
_BUSY_SECONDS = 10


class SecretsFile:
    """The file is made by the first `put`, and is open only during a call."""

    def __init__(self, database: str) -> None:
        self._store = Path(database).resolve()
        self._path = Path(f"{self._store}{private_files.SECRETS}")
        self._memory = _connect(database) if database == ":memory:" else None
        self._lock = threading.Lock()

    def get(self, user: str, name: str) -> str | None:
        rows = self._execute("SELECT value FROM secrets WHERE user = ? AND name = ?", user, name)
        return str(rows[0][0]) if rows else None

    def put(self, user: str, name: str, value: str) -> None:
        self._execute("REPLACE INTO secrets VALUES (?, ?, ?)", user, name, value, creates=True)

    def names(self, user: str) -> list[str]:
        rows = self._execute("SELECT name FROM secrets WHERE user = ? ORDER BY name", user)
        return [name for (name,) in rows]

    def delete(self, user: str, *names: str) -> int:
        found = set(self.names(user)).intersection(names)
        for name in found:
            self._execute("DELETE FROM secrets WHERE user = ? AND name = ?", user, name)
        return len(found)

    def _execute(self, statement: str, *values: str, creates: bool = False) -> list[Any]:
        try:
            with self._lock:
                if self._memory is not None:
                    return self._memory.execute(statement, values).fetchall()
                if creates:
                    private_files.create(self._path)
                    private_files.protect_store(self._store)
                elif not self._path.exists():
                    return []
                with closing(_connect(str(self._path))) as db:
                    return db.execute(statement, values).fetchall()
        except (OSError, sqlite3.Error) as error:
            raise Unavailable(f"cannot use the secrets in {self._path}: {error}") from error


def _connect(path: str) -> sqlite3.Connection:
    db = sqlite3.connect(path, _BUSY_SECONDS, isolation_level=None, check_same_thread=False)
    # A value that is replaced or deleted is overwritten, not left in a free page.
    db.execute("PRAGMA secure_delete = ON")
    db.execute(_SCHEMA)
    return db
